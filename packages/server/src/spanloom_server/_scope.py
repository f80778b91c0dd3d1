"""The part of the store that a request may see. Routes get no other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fastapi import HTTPException
from msgspec import structs

from spanloom import Event, Mark, Run, RunSummary, SpanSummary, Store, viewer
from spanloom.records import ScoreRecord
from spanloom.stores import (
    Aggregate,
    ApiKey,
    BudgetAnswer,
    BudgetReport,
    BudgetStatus,
    BudgetStore,
    CostQuery,
    CostReport,
    ErasingStore,
    Grouping,
    Patch,
    QueryStore,
    RunQuery,
    SpanQuery,
    SqlStore,
    Tallied,
    ValueStore,
    count_foreign_scores,
    finding_kinds,
    load_runs,
    queryable,
    separate_projects,
    story_of,
)

_FLUSH_SECONDS = 30


@dataclass
class Scope:
    """The store, narrowed to the key's project. Without a key, the whole of it."""

    _store: Store
    key: ApiKey | None

    # Reading

    def search(self, query: RunQuery) -> list[RunSummary]:
        return queryable(self._store).search(self._narrowed(query))

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        narrowed = structs.replace(query, runs=self._narrowed(query.runs))
        return queryable(self._store).search_spans(narrowed)

    def costs(self, query: CostQuery) -> CostReport:
        narrowed = structs.replace(query, runs=self._narrowed(query.runs))
        return queryable(self._store).costs(narrowed)

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        return queryable(self._store).tally(self._narrowed(runs), groupings, timed)

    def aggregate(self, by: str, project: str | None = None, **filters: Any) -> list[Aggregate]:
        return self._store.aggregate(by, project=self._project(project), **filters)

    def screen(self, name: str, query: RunQuery, options: Mapping[str, str]) -> object:
        return viewer.screen_view(self._store, name, self._narrowed(query), options)

    def finding_kinds(self, run_ids: Sequence[str]) -> dict[str, list[str] | None]:
        """List the kinds of each run's findings, or give None for a run too large to inspect."""
        return finding_kinds(self._store, list(filter(None, map(self._find, run_ids))))

    def project_of(self, run_id: str) -> str | None:
        found = self._find(run_id)
        return found.project if found else None

    def run(self, run_id: str) -> Run:
        found = self._find(run_id)
        return self.load([found] if found else [])[0]

    def named(self, prefix: str) -> RunSummary:
        """Find the one run whose id begins so, as the commands do."""
        found = []
        if prefix.isalnum():
            found = self.search(RunQuery(id_prefix=prefix.lower(), limit=2))
        if not found:
            raise HTTPException(404, "there is no such run")
        if len(found) > 1:
            raise HTTPException(404, f"several runs begin with {prefix}; give more of the id")
        return found[0]

    def story_of(self, run: RunSummary) -> list[RunSummary]:
        return story_of(self._store, run)

    def load(self, found: list[RunSummary]) -> list[Run]:
        runs = list(load_runs(self._store, found))
        if not runs:
            raise HTTPException(404, "there is no such run")
        return runs

    def story_summaries(self, run_id: str) -> list[RunSummary]:
        found = self._find(run_id)
        return self.story_of(found) if found else []

    def events(self, run_id: str, content: bool) -> list[Event]:
        if not self._find_stored(run_id):
            return []
        return self._own(self._store.events(run_id, content=content))

    def holding(self, spellings: Sequence[str]) -> list[str]:
        """List the runs that brought stored text with one of the spellings."""
        if not isinstance(self._store, QueryStore):
            return []
        found = sorted(set(self._store.holding(spellings)))
        return [run_id for run_id in found if self._find_stored(run_id)]

    # Writing

    def add(self, events: list[Event]) -> None:
        """Store events, and return only once they are committed."""
        self._claim(events)
        try:
            if isinstance(self._store, SqlStore):
                self._store.ingest(events)
            else:
                self._store.emit(events)
        except ValueError as error:
            raise HTTPException(409, str(error)) from None
        if not self._store.flush(_FLUSH_SECONDS):
            raise HTTPException(503, "the store has not confirmed the batch")

    def count_foreign_scores(self, added: list[Event]) -> int:
        """Count the scores that `add` has left out, since their run is another project's."""
        with_spans = {(e.project, e.run_id) for e in added if not isinstance(e, Mark)}
        alone = [event for event in added if (event.project, event.run_id) not in with_spans]
        return count_foreign_scores(alone, self._owners)

    def _owners(self, run_ids: list[str]) -> dict[str, str]:
        """Give the project of each of these runs that holds more than scores."""
        return {
            run_id: event.project
            for run_id in run_ids
            for event in self._store.events(run_id, content=False)
            if not ScoreRecord.matches(event)
        }

    def add_score(self, score: Mark) -> None:
        """Store a score, unless its run belongs to another project."""
        self._claim([score])
        kept, _ = separate_projects([score], self._owners, self._store.events, is_shared=False)
        if not kept:
            raise HTTPException(404, "there is no such run in this key's project")
        self.add([score])

    def patch(self, patch: Patch) -> None:
        def edit(stored: list[Event]) -> list[Event]:
            return [*patch.apply(self._own(stored)), *self._foreign(stored)]

        self._claim(patch.events)
        run_ids = [run_id for run_id in patch.replaced if self._find_stored(run_id)]
        self._store.rewrite(run_ids, edit)

    # Erasing

    @property
    def remembers_erasures(self) -> bool:
        return isinstance(self._store, ErasingStore)

    def delete(self, run_ids: Sequence[str]) -> int:
        """Delete the runs that are in scope, and return how many those were."""
        found = list(filter(None, map(self._find_stored, dict.fromkeys(run_ids))))
        # Other projects' scores may wait under the same id, and those must stay.
        shared = {run.id for run in found if self.key and run.status == "awaited"}
        if shared:
            self._store.rewrite(sorted(shared), self._foreign)
        self._store.delete([run.id for run in found if run.id not in shared])
        return len(found)

    def delete_user(self, user_id: str, project: str | None) -> list[RunSummary]:
        if isinstance(self._store, ErasingStore):
            return self._store.delete_user(user_id, self._project(project))
        found = self.search(RunQuery(user_id=user_id, project=project))
        self._store.delete([run.id for run in found])
        return found

    def erased(self, runs: Sequence[tuple[str, str]]) -> dict[str, bool]:
        if isinstance(self._store, ErasingStore):
            return self._store.erased(self._as_stored(runs))
        return {}

    def restore(self, runs: Sequence[tuple[str, str]]) -> None:
        if isinstance(self._store, ErasingStore):
            self._store.restore(self._as_stored(runs))

    # Shared values

    def shared_values(self, prefix: str) -> dict[str, str]:
        if not isinstance(self._store, ValueStore):
            return {}
        found = self._store.shared_values(self._folder + prefix)
        return {name.removeprefix(self._folder): value for name, value in found.items()}

    def swap_value(self, name: str, old: str | None, new: str | None) -> bool:
        if not isinstance(self._store, ValueStore):
            raise HTTPException(400, "this store keeps no shared values; use SQLite or PostgreSQL")
        return self._store.swap_value(self._folder + name, old, new)

    # Shared budgets

    def spend(self, reports: list[BudgetReport]) -> list[BudgetAnswer]:
        if self.key:
            reports = [structs.replace(each, project=self.key.project) for each in reports]
        return self._budget_store().spend(reports)

    def budgets(self, project: str | None) -> list[BudgetStatus]:
        return self._budget_store().budgets(self._project(project))

    def scrub_budgets(self, text: str, project: str | None) -> None:
        if isinstance(self._store, BudgetStore):
            self._store.scrub_budgets(text, self._project(project))

    def _budget_store(self) -> BudgetStore:
        if not isinstance(self._store, BudgetStore):
            raise HTTPException(400, "its store keeps no budgets; use SQLite or PostgreSQL")
        return self._store

    # Narrowing to the key's project

    @property
    def _folder(self) -> str:
        """What the names of the key's shared values begin with."""
        return f"projects/{quote(self.key.project, safe='')}/" if self.key else ""

    def _project(self, asked: str | None) -> str | None:
        if self.key is None:
            return asked
        if asked not in (None, self.key.project):
            raise HTTPException(403, "this key is for another project")
        return self.key.project

    def _narrowed(self, query: RunQuery) -> RunQuery:
        return structs.replace(query, project=self._project(query.project))

    def _find(self, run_id: str, status: str | None = None) -> RunSummary | None:
        if not run_id.isalnum():
            return None
        found = self.search(RunQuery(id_prefix=run_id, status=status, limit=1))
        return found[0] if found and found[0].id == run_id else None

    def _find_stored(self, run_id: str) -> RunSummary | None:
        """Find a run, or the scores that wait for it, which can be erased too."""
        return self._find(run_id) or self._find(run_id, "awaited")

    def _own(self, events: list[Event]) -> list[Event]:
        """Keep the key's events. Until a run arrives, its id may hold several projects' scores."""
        return [event for event in events if self._is_own(event)]

    def _foreign(self, events: list[Event]) -> list[Event]:
        return [event for event in events if not self._is_own(event)]

    def _is_own(self, event: Event) -> bool:
        return self.key is None or event.project == self.key.project

    def _claim(self, events: Sequence[Event]) -> None:
        """Put the events in the key's project, whichever they name."""
        if self.key:
            for event in events:
                event.project = self.key.project

    def _as_stored(self, runs: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """Give pairs of project and run id the project that `_claim` gives their events."""
        if self.key is None:
            return list(runs)
        return [(self.key.project, run_id) for _, run_id in runs]
