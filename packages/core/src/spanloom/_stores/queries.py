"""Questions across runs, for any store. Every total is a view of one sum, `tally`."""

import abc
import itertools
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Protocol

from msgspec import structs

from spanloom._runs.assembly import assemble, summarize
from spanloom._runs.costs import cost_groupings, cost_report
from spanloom._runs.labels import in_labels
from spanloom._runs.order import after, unpaged
from spanloom._runs.search import first_runs, first_spans, matching, matching_spans, needs_content
from spanloom._runs.sums import inspects, tally_runs
from spanloom._schema.events import to_time
from spanloom._schema.queries import (
    Aggregate,
    CostQuery,
    CostReport,
    RunQuery,
    SessionAggregate,
    SpanQuery,
    SpanSummary,
)
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.sinks import QueryStore, Store
from spanloom._schema.sums import (
    SPAN_KEYS,
    USUAL_FIGURES,
    Grouping,
    OverviewStore,
    ScoreSum,
    Tallied,
    Tally,
)

_KNOWN_TO_EVERY_STORE = ("id_prefix", "project", "session_id", "status", "since", "until", "text")
_OF_AGGREGATES = (
    "last_at",
    "count",
    "errors",
    "ended",
    "duration_ms",
    "calls",
    "unpriced",
    "input_tokens",
    "output_tokens",
    "usd",
)
_PAGE = 5000


class SumStore(abc.ABC):
    """The base of a store that adds up runs itself. Write `tally`, and the other sums follow."""

    @abc.abstractmethod
    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        """Add up the matching runs for each grouping, as `tally_runs` does.

        `timed` asks for the percentiles of the runs' durations too.
        """

    def costs(self, query: CostQuery) -> CostReport:
        """Add up model calls, with the most expensive row first."""
        groupings = cost_groupings(query)
        return cost_report(groupings, self.tally(unpaged(query.runs), groupings, False))

    def score_sums(self, runs: RunQuery, edges: Sequence[int]) -> list[ScoreSum]:
        """Add up scores. `edges` says where each period after the first begins."""
        grouping = Grouping(edges=tuple(edges), figures=("scores",))
        [tallies] = self.tally(runs, [grouping], False).tallies
        return [each for tally in tallies for each in tally.scores]

    def aggregate(
        self,
        by: str,
        *,
        project: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        seconds: int | None = None,
    ) -> list[Aggregate]:
        """Add up by model, agent, node, tool, project or session, in periods of `seconds`."""
        runs = RunQuery(project=project, since=since, until=until)
        return aggregates(by, seconds, lambda groupings: self.tally(runs, groupings, False))


def aggregates(
    by: str, seconds: int | None, tally: Callable[[list[Grouping]], Tallied]
) -> list[Aggregate]:
    """Answer `Store.aggregate` by asking for the sum of its runs."""
    if by not in (*SPAN_KEYS, "project", "session"):
        return []
    grouping = Grouping(by, figures=_OF_AGGREGATES, seconds=int(seconds or 0))
    [tallies] = tally([grouping]).tallies
    return [_as_aggregate(each, grouping.seconds) for each in tallies]


def _as_aggregate(tally: Tally, seconds: int | None) -> Aggregate:
    fields = (
        tally.key,
        to_time(tally.period * seconds * 10**6) if seconds else None,
        to_time(tally.last_at),
        tally.count,
        tally.errors,
        tally.ended,
        tally.duration_ms,
        tally.calls,
        tally.unpriced,
        tally.input_tokens or 0,
        tally.output_tokens or 0,
        tally.usd or 0.0,
    )
    if tally.detail is None:
        return Aggregate(*fields)
    return SessionAggregate(*fields, tally.detail)


class Queries(Protocol):
    """What `queryable` gives."""

    def search(self, query: RunQuery) -> list[RunSummary]: ...

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]: ...

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied: ...

    def costs(self, query: CostQuery) -> CostReport: ...

    def score_sums(self, runs: RunQuery, edges: Sequence[int]) -> list[ScoreSum]: ...


def queryable(store: Store) -> Queries:
    """Give any store a `search`, `search_spans`, `costs` and `tally` that take every filter."""
    # This comes first since it is far quicker than to check a protocol.
    if isinstance(store, SumStore) and hasattr(store, "search_spans"):
        return store
    if isinstance(store, QueryStore):
        return _OfQueryStore(store)
    return _OfPlainStore(store)


class _OfPlainStore(SumStore):
    """Asks the store only what every `Store` knows, and reads each run for the rest."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def search(self, query: RunQuery) -> list[RunSummary]:
        if query == structs.replace(_basic(query), before=query.before, limit=query.limit):
            return self._store.search(query)
        most = query.limit if query.sort == "started" else None
        return first_runs(query, map(summarize, itertools.islice(self._runs(query), most)))

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        return first_spans(query, matching_spans(query, self._runs(unpaged(query.runs))))

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        return tally_runs(self._runs(runs, inspects(groupings)), groupings, timed)

    def _runs(self, query: RunQuery, with_content: bool = False) -> Iterator[Run]:
        for known in self._store.search(structs.replace(_basic(query), words=query.words)):
            events = self._store.events(known.id, content=with_content or needs_content(query))
            for run in matching(query, [events]):
                run.resumes = known.resumes
                yield run


def _basic(query: RunQuery) -> RunQuery:
    query = in_labels(query)
    return RunQuery(**{name: getattr(query, name) for name in _KNOWN_TO_EVERY_STORE})


class _OfQueryStore(SumStore):
    """Asks a `QueryStore` or `OverviewStore` what its protocol has, and reads runs for the rest."""

    def __init__(self, store: QueryStore) -> None:
        self._store = store

    def search(self, query: RunQuery) -> list[RunSummary]:
        return self._store.search(in_labels(query))

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        return self._store.search_spans(structs.replace(query, runs=in_labels(query.runs)))

    def costs(self, query: CostQuery) -> CostReport:
        if query.then_by or query.by in ("provider", "release"):
            return super().costs(query)
        return self._store.costs(structs.replace(query, runs=in_labels(query.runs)))

    def score_sums(self, runs: RunQuery, edges: Sequence[int]) -> list[ScoreSum]:
        found = None
        if isinstance(self._store, OverviewStore):
            found = self._store.score_sums(in_labels(runs), edges)
        return super().score_sums(runs, edges) if found is None else found

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        found = None
        if isinstance(self._store, OverviewStore) and all(map(_is_of_an_overview, groupings)):
            found = self._store.tally(in_labels(runs), list(map(_plain, groupings)), timed)
        return found or tally_runs(self._runs(runs, inspects(groupings)), groupings, timed)

    def _runs(self, query: RunQuery, with_content: bool) -> Iterator[Run]:
        query = structs.replace(query, limit=_PAGE)
        while page := self.search(query):
            for known in page:
                events = self._store.events(known.id, content=with_content)
                if events:
                    yield assemble(events)
            query = after(query, page[-1])


def _plain(grouping: Grouping) -> Grouping:
    """Keep the fields that an `OverviewStore` knows. It works out all the usual figures."""
    return Grouping(grouping.by, grouping.edges, grouping.order, grouping.limit)


def _is_of_an_overview(grouping: Grouping) -> bool:
    if grouping.by in ("provider", "day") or not set(grouping.figures) <= set(USUAL_FIGURES):
        return False
    return structs.replace(grouping, figures=USUAL_FIGURES) == _plain(grouping)
