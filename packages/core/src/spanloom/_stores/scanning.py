"""Questions across runs, for a store that cannot answer them itself."""

import itertools
from collections.abc import Iterator

from msgspec import structs

from spanloom._runs.assembly import summarize
from spanloom._runs.costs import Costs
from spanloom._runs.order import unpaged
from spanloom._runs.search import first_runs, first_spans, matching, matching_spans, needs_content
from spanloom._schema.queries import CostQuery, CostReport, QueryStore, SpanQuery, SpanSummary
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.sinks import RunQuery, Store

_KNOWN_TO_EVERY_STORE = ("id_prefix", "project", "session_id", "status", "since", "until", "text")


def _basic(query: RunQuery) -> RunQuery:
    return RunQuery(**{name: getattr(query, name) for name in _KNOWN_TO_EVERY_STORE})


class Scanner:
    """Asks the store only what every `Store` knows, and reads each run for the rest."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def _runs(self, query: RunQuery) -> Iterator[Run]:
        for known in self._store.search(structs.replace(_basic(query), words=query.words)):
            events = self._store.events(known.id, content=needs_content(query))
            for run in matching(query, [events]):
                run.resumes = known.resumes
                yield run

    def search(self, query: RunQuery) -> list[RunSummary]:
        if query == structs.replace(_basic(query), before=query.before, limit=query.limit):
            return self._store.search(query)
        most = query.limit if query.sort == "started" else None
        return first_runs(query, map(summarize, itertools.islice(self._runs(query), most)))

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        return first_spans(query, matching_spans(query, self._runs(unpaged(query.runs))))

    def costs(self, query: CostQuery) -> CostReport:
        return Costs(query).add_runs(self._runs(unpaged(query.runs))).report()


def queryable(store: Store) -> QueryStore | Scanner:
    """Give any store a `search`, `search_spans` and `costs` that take every filter."""
    return store if isinstance(store, QueryStore) else Scanner(store)
