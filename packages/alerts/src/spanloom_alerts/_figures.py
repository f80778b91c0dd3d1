"""Measure a rule's metric, and find what is usual for it."""

import math
import statistics
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import structs

from spanloom import Store
from spanloom.stores import Grouping, RunQuery, Tally, queryable
from spanloom_alerts._rules import SCORE, SUMS, Rule

_DAY = timedelta(days=1)
_WEEK = timedelta(days=7)
_FEWEST_SAMPLES = 2
_OF_CALLS = ("model", "provider")
_JUDGES = "judges"
_FIGURES = ("runs", "failed_runs", "calls", "unpriced", "usd", "duration_ms")


class Group(NamedTuple):
    """The runs with one value of a rule's `by`, or with none, all of the rule's runs."""

    key: str | None = None
    project: str | None = None
    """Of a session, since two projects may use one id."""


class Reading(NamedTuple):
    """A group's figure in one window, beside its limit."""

    value: float | None
    limit: float | None
    """None if there is too little to judge by."""
    is_breach: bool = False
    usual: float | None = None
    is_complete: bool = True
    """False for a cost that is a lower bound."""


def narrowed(runs: RunQuery, by: str | None, group: Group) -> RunQuery:
    """Choose a group's runs. No filter tells a provider's."""
    if by is None or group.key is None or by == "provider":
        return runs
    if by == "project":
        return structs.replace(runs, project=group.key)
    if by == "day":
        start = datetime.fromisoformat(f"{group.key}T00:00Z")
        since = max(start, runs.since or start)
        return structs.replace(runs, since=since, until=min(start + _DAY, runs.until or start))
    labels = (*runs.labels, (by, group.key))
    return structs.replace(runs, labels=labels, project=group.project or runs.project)


def tallies(store: Store, runs: RunQuery, by: str | None, metric: str) -> dict[Group, Tally]:
    """Add up runs for each value of `by`, with the figures that the metric needs."""
    figures = list(_FIGURES)
    if metric.startswith(SCORE):
        figures.append("scores")
    if metric == "p95_ms" and by in _OF_CALLS:
        figures.append("call_ms")
    grouping = Grouping(by, figures=tuple(figures))
    [found] = queryable(store).tally(runs, [grouping], False).tallies
    return {
        Group(each.key, each.detail): each
        for each in found
        if each.runs and (each.key or by is None)
    }


def score_sum(tally: Tally, metric: str) -> tuple[float, int]:
    """Return the total of the metric's scores, with true as 1, and their number."""
    scores = [s for s in tally.scores if SCORE + s.name == metric and s.total is not None]
    return sum(each.total or 0 for each in scores), sum(each.count for each in scores)


class Meter:
    """Measures one rule in the window that ends `now`."""

    def __init__(self, store: Store, rule: Rule, now: datetime) -> None:
        self._store = store
        self._rule = rule
        self._now = now

    def window(self, back: timedelta = timedelta()) -> RunQuery:
        """Choose the rule's runs in its window, or in one that ended so much earlier."""
        until = self._now - back
        return self._rule.where.query(until - self._rule.length, until)

    def readings(self, firing: set[Group]) -> dict[Group, Reading]:
        """Judge each group that has runs, or whose alert is `firing`, or that may be silent."""
        rule = self._rule
        found = self._tallies(self.window())
        groups = {*found, *firing}
        if rule.by is None:
            groups.add(Group())
        elif rule.watches_for_silence:
            lately = rule.where.query(self._now - rule.length - max(_WEEK, rule.length), self._now)
            known = self._tallies(lately).items()
            groups = {group for group, tally in known if tally.runs >= rule.min_runs} | firing
        earlier = [(runs, self._tallies(runs)) for runs in self.usual_windows()]
        return {group: self._reading(group, found.get(group, Tally()), earlier) for group in groups}

    def usual_windows(self) -> list[RunQuery]:
        """List the same time in each of the last four weeks, or in a young store, seven days."""
        rule = self._rule
        if rule.times_usual is None:
            return []
        for period, count in (_WEEK, 4), (_DAY, 7):
            step = period * math.ceil(rule.length / period)
            windows = [self.window(step * number) for number in range(1, count + 1)]
            windows = list(filter(self._was_recording, windows))
            if len(windows) >= _FEWEST_SAMPLES:
                return windows
        return []

    def _was_recording(self, window: RunQuery) -> bool:
        """Tell whether the store has a run from before a window."""
        before = RunQuery(project=window.project, until=window.since, limit=1)
        return bool(queryable(self._store).search(before))

    def _tallies(self, runs: RunQuery) -> dict[Group, Tally]:
        """Add up the rule's runs. Those of `spanloom judge` cost money, but are not the app's."""
        rule = self._rule
        found = tallies(self._store, runs, rule.by, rule.metric)
        if rule.metric in ("runs", "failure_rate") and runs.release is None:
            of_judges = structs.replace(runs, release=_JUDGES)
            for group, judges in tallies(self._store, of_judges, rule.by, rule.metric).items():
                both = found.pop(group, judges)
                if both.runs > judges.runs:
                    failed = both.failed_runs - judges.failed_runs
                    found[group] = Tally(runs=both.runs - judges.runs, failed_runs=failed)
        return found

    def _reading(
        self, group: Group, tally: Tally, earlier: list[tuple[RunQuery, dict[Group, Tally]]]
    ) -> Reading:
        """Judge one group. `earlier` holds the sums of the usual windows."""
        rule = self._rule
        is_complete = rule.metric != "cost" or not tally.unpriced
        count = score_sum(tally, rule.metric)[1] if rule.score_name else tally.runs
        if count < rule.min_runs and not rule.watches_for_silence:
            is_zero = not tally.runs and rule.metric in SUMS
            return Reading(value=0 if is_zero else None, limit=None)
        value = self._value(group, tally, self.window())
        usual = None
        limit = rule.below if rule.above is None else rule.above
        if rule.times_usual is not None:
            usual = self._usual(group, earlier)
            limit = None if usual is None else usual * rule.times_usual
        # A lower bound does not show that a cost is below anything.
        if value is None or limit is None or (rule.watches_for_less and not is_complete):
            return Reading(value, None, is_complete=is_complete)
        is_breach = value < limit if rule.watches_for_less else value > limit
        return Reading(value, limit, is_breach, usual, is_complete)

    def _usual(
        self, group: Group, earlier: list[tuple[RunQuery, dict[Group, Tally]]]
    ) -> float | None:
        """Take the median of the earlier windows in which the group had runs."""
        values = [self._value(group, of[group], runs) for runs, of in earlier if group in of]
        known = [value for value in values if value is not None]
        if known:
            return statistics.median(known)
        # Nobody knows what is usual for a new user. For all runs, it is usual to have none.
        is_usually_quiet = earlier and not values and self._rule.by is None
        return 0 if is_usually_quiet and self._rule.metric in SUMS else None

    def _value(self, group: Group, tally: Tally, runs: RunQuery) -> float | None:
        """Work out the metric for a group, of whose `runs` the tally is the sum."""
        match self._rule.metric:
            case "cost":
                return round(tally.usd or 0, 10)
            case "runs":
                return tally.runs
            case "unpriced_calls":
                return tally.unpriced
            case "failure_rate":
                return tally.failed_runs / tally.runs if tally.runs else None
            case "p95_ms" if self._rule.by in _OF_CALLS:
                return tally.call_ms[1]
            case "p95_ms":
                own = narrowed(runs, self._rule.by, group)
                return queryable(self._store).tally(own, [Grouping()], True).run_ms[1]
        total, count = score_sum(tally, self._rule.metric)
        return round(total / count, 10) if count else None
