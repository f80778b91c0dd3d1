"""The grouped sum in plain Python. Every store's answer must equal this one."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from spanloom._runs.days import day_of, offsets_of
from spanloom._runs.labels import FINDING, as_key, finding_labels, labels_of
from spanloom._runs.scores import counted_scores
from spanloom._runs.totals import is_fully_priced, is_paid_for, lost_something
from spanloom._runs.tree import owner_of
from spanloom._schema.events import to_micros
from spanloom._schema.run import FAILED_STATUSES, Run
from spanloom._schema.span import Span, Usage
from spanloom._schema.sums import SPAN_KEYS, Grouping, Percentiles, ScoreSum, Tallied, Tally

Values = tuple[str | None, ...]
"""The value of each of some keys."""

_MOST_SORTED = 3000
_NO_USAGE = dict.fromkeys(Usage.__struct_fields__)


# What one run adds to a sum


class Part(NamedTuple):
    """The figures of a run, or of those of its spans that go into one row."""

    figures: dict[str, Any]
    """By the names of the fields of `Tally`."""
    call_ms: list[float]
    """How long each call took that has ended."""

    @property
    def has_spent(self) -> bool:
        return bool(self.figures["calls"]) or self.figures["usd"] is not None


def whole(run: Run) -> Part:
    """Work out the figures of a whole run."""
    return Parts(run).whole(lost_something(run))


def parts(run: Run, keys: Sequence[str], is_damaged: bool) -> dict[Values, Part]:
    """Part a run by one of `SPAN_KEYS`, or by any of `CALL_KEYS`."""
    return Parts(run).by(keys, is_damaged)


class Parts:
    """Parts one run in several ways, and reads each span's keys only once."""

    def __init__(self, run: Run) -> None:
        self._spans = run.spans
        self._paid = list(filter(is_paid_for, run.spans))
        self._by_id = {span.id: span for span in run.spans}
        self._owners: dict[str, dict[str | None, str | None]] = {
            "agent": {None: None},
            "node": {None: None},
        }
        self._of_paid: dict[str, list[str | None]] = {}
        """By key, the value of each span that is paid for."""
        self._spent: dict[tuple[int, ...], Part] = {}
        """By their places among those spans: what some have cost. Most parts share theirs."""

    def whole(self, is_damaged: bool) -> Part:
        return self._part(self._spans[:1], range(len(self._paid)), is_damaged)

    def by(self, keys: Sequence[str], is_damaged: bool) -> dict[Values, Part]:
        """Part the run by one of `SPAN_KEYS`, or by any of `CALL_KEYS`."""
        kind = keys[0] if len(keys) == 1 and keys[0] in SPAN_KEYS else "model"
        counted: defaultdict[Values, list[Span]] = defaultdict(list)
        paid: defaultdict[Values, list[int]] = defaultdict(list)
        if kind != "model":
            for span in self._spans:
                if span.kind == kind:
                    counted[(self._value(span, kind),)].append(span)
        for place, values in enumerate(zip(*map(self._values_of_paid, keys), strict=True)):
            span = self._paid[place]
            if span.kind == kind == "model":
                counted[values].append(span)
            # A tool's row has what it costs itself, and no model call.
            if kind != "tool" or values != (None,):
                paid[values].append(place)
        return {each: self._part(counted[each], paid[each], is_damaged) for each in counted | paid}

    def _part(self, counted: list[Span], paid: Iterable[int], is_damaged: bool) -> Part:
        places = tuple(paid)
        if places not in self._spent:
            self._spent[places] = _spending([self._paid[place] for place in places])
        spent, call_ms = self._spent[places]
        errors = 0
        durations = []
        for span in counted:
            errors += span.status in FAILED_STATUSES
            if span.duration_ms is not None:
                durations.append(span.duration_ms)
        figures = spent.copy()
        figures["damaged"] = int(is_damaged)
        figures["unpriced"] = spent["unpriced"] or int(is_damaged)
        figures["count"] = len(counted)
        figures["errors"] = errors
        figures["ended"] = len(durations)
        figures["duration_ms"] = math.fsum(durations)
        return Part(figures, call_ms)

    def _values_of_paid(self, key: str) -> list[str | None]:
        if key not in self._of_paid:
            self._of_paid[key] = [self._value(span, key) for span in self._paid]
        return self._of_paid[key]

    def _value(self, span: Span, key: str) -> str | None:
        """Tell a span's model, agent, node, tool or provider."""
        if key == "model":
            found = span.model
        elif key == "tool":
            found = None if span.kind == "model" else self._tool_around(span)
        elif key == "provider":
            found = _provider(span)
        else:
            found = owner_of(span, key, self._by_id, self._owners[key])
        return found and as_key(found)

    def _tool_around(self, span: Span | None) -> str | None:
        """Name the innermost tool that is, or holds, a span."""
        while span is not None and span.kind != "tool":
            span = self._by_id.get(span.parent_id or "")
        return span.name if span else None


def _provider(span: Span) -> str | None:
    if span.kind != "model":
        return span.billing.provider if span.billing else None
    # The price data is slow to load, and most sums do without it.
    from spanloom._calls.prices.catalog import provider_of

    return provider_of(span)


def _spending(paid: list[Span]) -> Part:
    """Work out the figures of what some spans cost."""
    calls = unpriced = 0
    costs = []
    usages = []
    call_ms = []
    for span in paid:
        unpriced += not is_fully_priced(span)
        if span.cost_usd is not None:
            costs.append(span.cost_usd)
        if span.kind == "model":
            calls += 1
            if span.usage is not None:
                usages.append(structs.astuple(span.usage))
            if span.duration_ms is not None:
                call_ms.append(span.duration_ms)
    figures = {
        "runs": 1,
        "calls": calls,
        "timed": len(call_ms),
        "unpriced": unpriced,
        "usd": round(math.fsum(costs), 15) if costs else None,
        **_NO_USAGE,
    }
    if usages:
        figures.update(zip(_NO_USAGE, map(sum, zip(*usages, strict=True)), strict=True))
    return Part(figures, call_ms)


# Adding up


class Place(NamedTuple):
    """Where a `Tally` stands in its sum."""

    key: str | None
    second_key: str | None
    detail: str | None
    period: int


class GroupedSum:
    """Collects the tallies of one grouping, from whole runs and from a database's sums."""

    def __init__(self, grouping: Grouping) -> None:
        self.grouping = grouping
        self.tallies: dict[Place, Tally] = {}
        self.call_ms: defaultdict[Place, list[float]] = defaultdict(list)
        self.percentiles: dict[Place, Percentiles] = {}
        """Of the places whose durations were too many to hold in `call_ms`."""
        self.price_sources: set[str] = set()
        self._scores: defaultdict[Place, dict[object, ScoreSum]] = defaultdict(dict)
        self._numbers = grouping.numbers
        self._offsets = offsets_of(grouping.zone)

    def add(self, place: Place, numbers: dict[str, Any]) -> None:
        """Add numbers, by the names of the fields of `Tally`."""
        key, second_key, detail, period = place
        tally = Tally(key, detail, period, second_key=second_key, **numbers)
        known = self.tallies.get(place)
        self.tallies[place] = known + tally if known else tally

    def add_scores(self, place: Place, more: ScoreSum) -> None:
        """Add some scores of one name and value."""
        if not self._numbers and place not in self.tallies:
            self.add(place, {})
        # The numbers 0 and 1 are kept apart, since they may be meant as false and true.
        verdict = more.least if not more.is_bool and are_verdicts(more) else None
        alike = more.name, more.is_bool, more.label, verdict
        known = self._scores[place].get(alike)
        self._scores[place][alike] = _added_scores(known, more) if known else more

    def add_run(self, run: Run) -> None:
        """Add a run to each of its rows. For findings, it needs its content."""
        wanted = self.grouping.figures
        started_at = to_micros(run.started_at)
        of_run = {
            "first_at": started_at,
            "last_at": started_at,
            "failed_runs": int(run.status in FAILED_STATUSES),
        }
        scores = counted_scores(run) if "scores" in wanted else []
        if "price_sources" in wanted:
            self.price_sources.update(run.price_sources)
        for place, part in self._shares(run, self._period_of(started_at)):
            figures = part.figures | of_run
            if self._numbers:
                self.add(place, {name: figures[name] for name in self._numbers})
            if "call_ms" in wanted:
                self.call_ms[place] += part.call_ms
            for score, number, label in scores:
                is_bool = type(score.value) is bool
                one = ScoreSum(score.name, is_bool, label, place.period, 1, number, number)
                self.add_scores(place, one)

    def _period_of(self, started_at: int) -> int:
        if self.grouping.seconds:
            return started_at // (self.grouping.seconds * 10**6)
        return bisect.bisect(self.grouping.edges, started_at)

    def _shares(self, run: Run, period: int) -> Iterator[tuple[Place, Part]]:
        """Give each row that the run is in, with the part of it that goes there."""
        keys = self.grouping.keys
        part_keys = self.grouping.part_keys
        run_keys = [key for key in keys if key not in part_keys]
        run_values = list(itertools.product(*(self._values_of(run, key) for key in run_keys)))
        for part_values, part in self._parts_of(run).items():
            for values in run_values:
                named = dict(zip([*part_keys, *run_keys], [*part_values, *values], strict=True))
                key, second_key, *_ = *(named[key] for key in keys), None, None
                project = None if named.get("session") is None else run.project
                yield Place(key, second_key, project, period), part

    def _parts_of(self, run: Run) -> dict[Values, Part]:
        if not self.grouping.part_keys:
            return {(): whole(run)}
        found = parts(run, self.grouping.part_keys, lost_something(run))
        if self.grouping.only_with_calls:
            return {values: part for values, part in found.items() if part.has_spent}
        return found

    def _values_of(self, run: Run, key: str) -> Sequence[str | None]:
        if key == "project":
            return [run.project]
        if key == "day":
            return [day_of(run.started_at, self._offsets)]
        labels = finding_labels(run) if key == FINDING else labels_of(run)
        values = [value for name, value in labels if name == as_key(key)]
        if not values and self.grouping.with_unlabelled:
            return [None]
        return values

    def result(self) -> list[Tally]:
        """List the tallies, with their percentiles, scores and price sources."""
        found = []
        for place, tally in self.tallies.items():
            is_idle = not tally.calls and tally.usd is None and not tally.failed_runs
            if self.grouping.only_with_calls and is_idle:
                continue
            more: dict[str, Any] = {}
            if "call_ms" in self.grouping.figures:
                more["call_ms"] = self.percentiles.get(place) or percentiles(self.call_ms[place])
            if place in self._scores:
                more["scores"] = tuple(self._scores[place].values())
            if self.price_sources:
                more["price_sources"] = tuple(sorted(self.price_sources))
            found.append(structs.replace(tally, **more) if more else tally)
        return found


def are_verdicts(scores: ScoreSum) -> bool:
    """Tell whether some scores are bools, or else all 0 or all 1."""
    if scores.is_bool:
        return True
    return (scores.least, scores.total) in ((0, 0), (1, scores.count))


def _added_scores(one: ScoreSum, other: ScoreSum) -> ScoreSum:
    both = structs.replace(one, count=one.count + other.count)
    if one.total is None or other.total is None:
        return both
    least = min(one.least or 0.0, other.least or 0.0)
    return structs.replace(both, total=one.total + other.total, least=least)


def inspects(groupings: Iterable[Grouping]) -> bool:
    """Tell whether a sum needs the runs' findings, and so their content."""
    return any(FINDING in grouping.keys for grouping in groupings)


def add_runs(runs: Iterable[Run], sums: Sequence[GroupedSum], timed: bool) -> list[float]:
    """Add the runs to each sum. If `timed`, return the durations of those that have ended."""
    run_ms = []
    for run in runs:
        if timed and run.duration_ms is not None:
            run_ms.append(run.duration_ms)
        for each in sums:
            each.add_run(run)
    return run_ms


def tally_runs(runs: Iterable[Run], groupings: list[Grouping], timed: bool = False) -> Tallied:
    """Add up whole runs, as `SumStore.tally` must."""
    sums = [GroupedSum(grouping) for grouping in groupings]
    run_ms = add_runs(runs, sums, timed)
    return Tallied([each.result() for each in sums], percentiles(run_ms))


# Ranking


class Row(NamedTuple):
    """The sums of one key: in all, and in each period."""

    total: Tally
    periods: dict[int, Tally]


def ranked(grouping: Grouping, tallies: Iterable[Tally]) -> list[Tally]:
    """Put tallies in the grouping's order, the largest first, and keep as many as it asks for."""

    def rank(tally: Tally) -> tuple[Any, ...]:
        size = getattr(tally, grouping.order)
        if grouping.order == "usd":
            # Whole nanodollars do not depend on the order in which they were added.
            size = -1 if size is None else round(size * 1e9)
        return (
            -size,
            tally.key is not None,
            tally.key,
            tally.second_key is not None,
            tally.second_key,
            tally.detail,
        )

    return sorted(tallies, key=rank)[: grouping.limit]


def ranked_rows(grouping: Grouping, tallies: Iterable[Tally]) -> list[Row]:
    """Gather each key's periods into a row, and rank the rows by their totals."""
    periods: defaultdict[Values, dict[int, Tally]] = defaultdict(dict)
    for tally in tallies:
        periods[tally.key, tally.second_key, tally.detail][tally.period] = tally
    totals_of_keys = []
    for of_key in periods.values():
        first, *rest = of_key.values()
        totals_of_keys.append(structs.replace(sum(rest, first), period=0))
    return [
        Row(total, periods[total.key, total.second_key, total.detail])
        for total in ranked(grouping, totals_of_keys)
    ]


def percentile_ranks(count: int) -> tuple[int, int]:
    """Tell where p50 and p95 stand in a sorted list. By nearest rank, each was really measured."""
    return math.ceil(count * 50 / 100) - 1, math.ceil(count * 95 / 100) - 1


def percentiles(times: list[float]) -> Percentiles:
    """Find p50 and p95. This may reorder the list."""
    if not times:
        return None, None
    middle, high = percentile_ranks(len(times))
    if len(times) > _MOST_SORTED:
        # A sample tells where the two lie, so that only the times near them are sorted.
        sample = sorted(times[:: len(times) // 1000])
        low, above, top = (sample[len(sample) * percent // 100] for percent in (45, 55, 92))
        upper = [ms for ms in times if ms >= low]
        near = sorted([ms for ms in upper if ms <= above])
        last = sorted([ms for ms in upper if ms >= top])
        among_near = middle - len(times) + len(upper)
        among_last = high - len(times) + len(last)
        if 0 <= among_near < len(near) and among_last >= 0:
            return near[among_near], last[among_last]
    times.sort()
    return times[middle], times[high]
