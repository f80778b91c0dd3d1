"""Several sums over the same runs, by key and by period, as an overview needs them."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, structs

from spanloom._runs.costs import Percentiles, percentiles
from spanloom._runs.labels import FINDING, finding_labels, labels_of
from spanloom._runs.sums import SPAN_GROUPINGS, Key, Sums, parts, whole
from spanloom._schema.events import to_micros
from spanloom._schema.run import Run
from spanloom._schema.sinks import RunQuery


class Grouping(Struct, frozen=True):
    """How to part some runs into the rows of a sum."""

    by: str | None = None
    """One of model, agent, node, tool and project, or a label's name. None makes one row."""
    edges: tuple[int, ...] = ()
    """Where each period after the first begins, in microseconds."""
    order: str = "usd"
    """The field of `Tally` that ranks the keys: usd, runs, errors or last_at."""
    limit: int | None = None
    """Of keys."""


class TallyQuery(Struct, frozen=True):
    runs: RunQuery
    groupings: list[Grouping]
    timed: bool = False
    """Whether p50 and p95 of the runs' durations are wanted."""

    @property
    def inspects(self) -> bool:
        return any(each.by == FINDING for each in self.groupings)


class Tally(Struct, frozen=True):
    """The sums of one key in one period."""

    key: str | None = None
    detail: str | None = None
    """A session's project."""
    period: int = 0
    first_at: int = 0
    last_at: int = 0
    """The starts of the first and the last run, in microseconds."""
    runs: int = 0
    count: int = 0
    """Of spans for a model, agent, node or tool, and otherwise of runs."""
    errors: int = 0
    """How many of those failed or were lost."""
    calls: int = 0
    unpriced: int = 0
    usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    def __add__(self, other: "Tally") -> "Tally":
        pairs = zip(structs.astuple(self)[5:], structs.astuple(other)[5:], strict=True)
        sums = (a if b is None else b if a is None else a + b for a, b in pairs)
        times = min(self.first_at, other.first_at), max(self.last_at, other.last_at)
        return Tally(self.key, self.detail, self.period, *times, *sums)


SUMMED = Tally.__struct_fields__[6:]


class Tallied(Struct, frozen=True):
    """A store's answer for some groupings."""

    tallies: list[list[Tally]]
    """For each grouping, in any order. Keys past its limit may be among them."""
    run_ms: Percentiles = (None, None)
    """p50 and p95 of the runs' durations, by nearest rank, if they were asked for."""
    uninspected: int = 0
    """At most this many runs are missing from the findings, since the index has not come so far."""


class Row(Struct, frozen=True):
    total: Tally
    periods: dict[int, Tally]


class Ranked(Struct, frozen=True):
    rows: list[list[Row]]
    """For each grouping, the largest first."""
    run_ms: Percentiles
    uninspected: int


class Tallies:
    """Collects the answer to a `TallyQuery`, from whole runs and from a database's sums."""

    def __init__(self, query: TallyQuery) -> None:
        self._query = query
        self.cells: list[defaultdict[Key, dict[int, Tally]]] = [
            defaultdict(dict) for _ in query.groupings
        ]
        self.run_ms: list[float] = []

    def add(self, place: int, tallies: Iterable[Tally]) -> None:
        for tally in tallies:
            periods = self.cells[place][tally.key, tally.detail]
            known = periods.get(tally.period)
            periods[tally.period] = known + tally if known else tally

    def add_runs(self, runs: Iterable[Run]) -> "Tallies":
        """They need their content if the query `inspects`."""
        for run in runs:
            if self._query.timed and run.duration_ms is not None:
                self.run_ms.append(run.duration_ms)
            for place, grouping in enumerate(self._query.groupings):
                self.add(place, _tallies(run, grouping))
        return self

    def result(self, run_ms: Percentiles | None = None, uninspected: int = 0) -> Tallied:
        found = [[t for periods in each.values() for t in periods.values()] for each in self.cells]
        return Tallied(found, run_ms or percentiles(self.run_ms), uninspected)


def _tallies(run: Run, grouping: Grouping) -> Iterator[Tally]:
    at = to_micros(run.started_at)
    period = bisect.bisect(grouping.edges, at)
    for key, sums in _shares(run, grouping.by):
        yield Tally(*key, period, at, at, 1, *(getattr(sums, name) for name in SUMMED))


def _shares(run: Run, by: str | None) -> list[tuple[Key, Sums]]:
    if by in SPAN_GROUPINGS:
        return [((key, None), part.sums) for _, key, part in parts(run, [by])]
    if by in (None, "project"):
        return [((by and run.project, None), whole(run).sums)]
    labels = finding_labels(run) if by == FINDING else labels_of(run)
    project = run.project if by == "session" else None
    return [((value, project), whole(run).sums) for name, value in labels if name == by]


def ranked(groupings: list[Grouping], found: Tallied) -> Ranked:
    rows = [_rows(*pair) for pair in zip(groupings, found.tallies, strict=True)]
    return Ranked(rows, found.run_ms, found.uninspected)


def _rows(grouping: Grouping, tallies: list[Tally]) -> list[Row]:
    def place(row: Row) -> tuple[Any, ...]:
        size = getattr(row.total, grouping.order)
        if grouping.order == "usd":
            size = -1 if size is None else round(size * 1e9)
        return -size, row.total.key or "", row.total.key is not None, row.total.detail or ""

    cells: defaultdict[Key, dict[int, Tally]] = defaultdict(dict)
    for tally in tallies:
        cells[tally.key, tally.detail][tally.period] = tally
    rows = []
    for periods in cells.values():
        first, *rest = periods.values()
        rows.append(Row(structs.replace(sum(rest, first), period=0), periods))
    return sorted(rows, key=place)[: grouping.limit]
