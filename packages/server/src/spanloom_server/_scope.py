"""The part of the store that a request may see. Routes get no other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException
from msgspec import structs

from spanloom import Event, Mark, Run, RunSummary, SpanSummary, Store, viewer
from spanloom.stores import (
    Aggregate,
    ApiKey,
    CostQuery,
    CostReport,
    ErasingStore,
    Patch,
    QueryStore,
    RunQuery,
    SpanQuery,
    SqlStore,
    load_runs,
    queryable,
    separate_projects,
    story_of,
)

_NO_SUCH_RUN = "there is no such run"
_MOST_SPANS_INSPECTED = 5000


@dataclass
class Scope:
    """The store, narrowed to the key's project. Without a key, the whole of it."""

    _store: Store
    key: ApiKey | None

    def _project(self, asked: str | None) -> str | None:
        if self.key and asked not in (None, self.key.project):
            raise HTTPException(403, "this key is for another project")
        return self.key.project if self.key else asked

    def _narrowed(self, query: RunQuery) -> RunQuery:
        return structs.replace(query, project=self._project(query.project))

    def search(self, query: RunQuery) -> list[RunSummary]:
        return queryable(self._store).search(self._narrowed(query))

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        narrowed = structs.replace(query, runs=self._narrowed(query.runs))
        return queryable(self._store).search_spans(narrowed)

    def costs(self, query: CostQuery) -> CostReport:
        return queryable(self._store).costs(structs.replace(query, runs=self._narrowed(query.runs)))

    def screen(self, name: str, query: RunQuery, options: Mapping[str, str]) -> object:
        return viewer.screen_view(self._store, name, self._narrowed(query), options)

    def finding_kinds(self, run_ids: Sequence[str]) -> dict[str, list[str] | None]:
        runs = [run for each in run_ids if (run := self._find(each))]
        small = load_runs(self._store, (r for r in runs if r.span_count <= _MOST_SPANS_INSPECTED))
        kinds = {run.id: sorted({each.kind for each in run.findings}) for run in small}
        return {run.id: kinds.get(run.id) for run in runs}

    def aggregate(self, by: str, project: str | None = None, **filters: Any) -> list[Aggregate]:
        return self._store.aggregate(by, project=self._project(project), **filters)

    def _find(self, run_id: str, status: str | None = None) -> RunSummary | None:
        query = RunQuery(id_prefix=run_id, status=status, limit=1)
        found = self.search(query) if run_id.isalnum() else []
        return found[0] if found and found[0].id == run_id else None

    def _stored(self, run_id: str) -> RunSummary | None:
        """Scores that wait for their run can be erased too."""
        return self._find(run_id) or self._find(run_id, "awaited")

    def _load(self, run_id: str, choose: Callable[[RunSummary], list[RunSummary]]) -> list[Run]:
        if (found := self._find(run_id)) and (runs := list(load_runs(self._store, choose(found)))):
            return runs
        raise HTTPException(404, _NO_SUCH_RUN)

    def project_of(self, run_id: str) -> str | None:
        return found.project if (found := self._find(run_id)) else None

    def run(self, run_id: str) -> Run:
        return self._load(run_id, lambda found: [found])[0]

    def story(self, run_id: str) -> list[Run]:
        return self._load(run_id, lambda found: story_of(self._store, found))

    def story_summaries(self, run_id: str) -> list[RunSummary]:
        found = self._find(run_id)
        return story_of(self._store, found) if found else []

    def events(self, run_id: str, content: bool) -> list[Event]:
        found = self._store.events(run_id, content=content) if self._stored(run_id) else []
        # Until a run arrives, its id may hold the scores of several projects.
        return [event for event in found if self._is_own(event)]

    def _own(self, events: list[Event]) -> list[Event]:
        if self.key:
            for event in events:
                event.project = self.key.project
        return events

    def add(self, events: list[Event]) -> None:
        try:
            store = self._store
            (store.ingest if isinstance(store, SqlStore) else store.emit)(self._own(events))
        except ValueError as error:
            raise HTTPException(409, str(error)) from None
        if not self._store.flush(30):
            raise HTTPException(503, "the store has not confirmed the batch")

    def add_score(self, score: Mark) -> None:
        def owners(run_ids: list[str]) -> dict[str, str]:
            asked = (RunQuery(id_prefix=run_id, limit=1) for run_id in run_ids)
            return {run.id: run.project for query in asked for run in self._store.search(query)}

        kept, _ = separate_projects(self._own([score]), owners, self._store.events, is_shared=False)
        if not kept:
            raise HTTPException(404, "there is no such run in this key's project")
        self.add([score])

    def holding(self, spellings: Sequence[str]) -> list[str]:
        found = self._store.holding(spellings) if isinstance(self._store, QueryStore) else []
        return [run_id for run_id in sorted(set(found)) if self._stored(run_id)]

    def patch(self, patch: Patch) -> None:
        def edit(stored: list[Event]) -> list[Event]:
            # Until a run arrives, its id may hold the scores of several projects.
            ours = [event for event in stored if self._is_own(event)]
            return [*patch.apply(ours), *(event for event in stored if not self._is_own(event))]

        self._own(patch.events)
        self._store.rewrite([run_id for run_id in patch.replaced if self._stored(run_id)], edit)

    def _is_own(self, event: Event) -> bool:
        return not self.key or event.project == self.key.project

    @property
    def remembers_erasures(self) -> bool:
        return isinstance(self._store, ErasingStore)

    def delete(self, run_ids: Sequence[str]) -> int:
        found = [run for run_id in dict.fromkeys(run_ids) if (run := self._stored(run_id))]
        shared = {run.id for run in found if self.key and run.status == "awaited"}
        if shared:
            self._store.rewrite(sorted(shared), lambda old: [e for e in old if not self._is_own(e)])
        self._store.delete([run.id for run in found if run.id not in shared])
        return len(found)

    def delete_user(self, user_id: str, project: str | None) -> list[RunSummary]:
        if isinstance(self._store, ErasingStore):
            return self._store.delete_user(user_id, self._project(project))
        found = self.search(RunQuery(user_id=user_id, project=project))
        self._store.delete([run.id for run in found])
        return found

    def _own_runs(self, runs: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """As their events will be stored: a key decides the project."""
        return [(self.key.project if self.key else project, run_id) for project, run_id in runs]

    def erased(self, runs: Sequence[tuple[str, str]]) -> dict[str, bool]:
        if isinstance(self._store, ErasingStore):
            return self._store.erased(self._own_runs(runs))
        return {}

    def restore(self, runs: Sequence[tuple[str, str]]) -> None:
        if isinstance(self._store, ErasingStore):
            self._store.restore(self._own_runs(runs))
