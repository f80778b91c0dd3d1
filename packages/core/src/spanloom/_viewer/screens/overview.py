"""The overview: what was spent and what went wrong, in all and over time."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal

from msgspec import Struct, structs

from spanloom._queries.comparison import period_before
from spanloom._reports.formats import duration
from spanloom._runs.days import zone_named
from spanloom._runs.labels import FINDING, in_labels
from spanloom._runs.sums import Row
from spanloom._schema.errors import SettingError
from spanloom._schema.events import to_micros, to_time
from spanloom._schema.queries import CostQuery, RunQuery
from spanloom._schema.run import FAILED
from spanloom._schema.sinks import Store
from spanloom._schema.sums import CALL_KEYS, Grouping, Percentiles, Tally
from spanloom._viewer.screens.budgets import Budgets, budgets
from spanloom._viewer.screens.releases import Releases, releases
from spanloom._viewer.screens.scores import ScoreChart, score_charts
from spanloom._viewer.screens.sums import Sums, add_up, only, score_sums, sums

_MOST_SERIES = 8
_MOST_ROWS = 6
_MOST_SCORES = 12

_MINUTE = timedelta(minutes=1)
_HOUR = timedelta(hours=1)
_DAY = timedelta(days=1)
_WEEK = timedelta(weeks=1)
_STEPS = (_MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 3 * _HOUR, _DAY, _WEEK)
_MOST_BARS = 40
_MOST_DAYS = 93

_OF_SPEND = ("errors", "calls", "unpriced", "usd")
_OF_TILES = ("runs", *_OF_SPEND)
_OF_ALL = (*_OF_TILES, "input_tokens", "output_tokens")


class OverviewOptions(Struct, frozen=True):
    by: Literal["model", "provider", "release", "project", "user", "agent", "node"] = "model"
    zone: str = "UTC"
    offset: str = "UTC"
    """Stands in for a zone that this machine does not know by its name."""


class Totals(Struct, frozen=True):
    sums: Sums
    run_ms: tuple[float | None, float | None]
    """p50 and p95 of the runs that have ended."""
    run_times: list[str]
    since: datetime | None
    until: datetime | None


class Series(Struct, frozen=True):
    """The sums of one key: in all, and in each bar if it is drawn over time."""

    key: str | None
    total: Sums
    points: list[Sums]


class Overview(Struct, frozen=True, kw_only=True):
    now: Totals
    before: Totals | None
    starts: list[datetime]
    """Of the bars."""
    step_seconds: float
    points: list[Sums]
    by: str
    spend: list[Series]
    """The most expensive keys, and those that only failed."""
    others: Series | None
    """What they leave. Only its calls, their cost and its failures are known."""
    tools: list[Series]
    errors: list[Series]
    lost_runs: int
    findings: list[Series]
    scores: list[ScoreChart]
    uninspected: int
    releases: Releases
    budgets: Budgets


def overview(store: Store, runs: RunQuery, options: OverviewOptions) -> Overview:
    """Add up the matching runs, in all and for each bar of the charts."""
    zone = _known_zone(options)
    until = runs.until or datetime.now(UTC)
    since = min(runs.since or _first_start(store, runs) or until, until)
    step = _step_for(until - since)
    edges = _edges(since, until, step, zone_named(zone))
    edge_micros = tuple(map(to_micros, edges))
    bars = len(edges) + 1

    problems = [
        Grouping("tool", order="errors", limit=_MOST_ROWS, figures=("count", "errors")),
        Grouping("error", order="runs", limit=_MOST_ROWS, figures=("runs",)),
        Grouping(FINDING, order="runs", limit=_MOST_ROWS, figures=("runs",)),
    ]
    # The whole and its parts are one sum, so that they agree while runs arrive.
    spending = [Grouping(None, edge_micros, figures=_OF_ALL)]
    spending += _spend_groupings(options.by, edge_micros)
    # A database answers two questions at once in little more than the time of one.
    with ThreadPoolExecutor(2) as pool:
        spent = pool.submit(add_up, store, runs, spending)
        by_release = pool.submit(releases, store, runs)
        inspected = pool.submit(add_up, store, runs, problems, timed=True)
        before = pool.submit(_before, store, runs, zone)
        scores = pool.submit(score_sums, store, runs, edge_micros)

    of_all, *of_keys = spent.result().rows
    whole = only(of_all)
    listed, rest = _spend(options.by, whole, *of_keys)
    found = inspected.result()
    tools, errors, findings = found.rows
    return Overview(
        now=_totals(runs, whole, found.run_ms),
        before=before.result(),
        starts=[since, *edges],
        step_seconds=step.total_seconds(),
        points=_series(whole, bars).points,
        by=options.by,
        spend=[_series(row, bars) for row in listed],
        others=_series(rest, bars) if _is_worth_a_row(rest) else None,
        tools=[_series(row) for row in tools if row.total.errors],
        errors=list(map(_series, errors)),
        lost_runs=_count_lost(store, runs) if whole.total.errors else 0,
        findings=list(map(_series, findings)),
        scores=score_charts(scores.result(), bars)[:_MOST_SCORES],
        uninspected=found.uninspected,
        releases=by_release.result(),
        budgets=budgets(store, runs.project),
    )


def _known_zone(options: OverviewOptions) -> str:
    """Choose the reader's zone. Browsers still give some by names that many systems dropped."""
    try:
        zone_named(options.zone)
    except SettingError:
        return options.offset
    return options.zone


def _first_start(store: Store, runs: RunQuery) -> datetime | None:
    [rows] = add_up(store, runs, [Grouping(figures=("first_at",))]).rows
    return to_time(rows[0].total.first_at) if rows else None


def _step_for(length: timedelta) -> timedelta:
    """Choose the shortest time for a bar with which the chart has not too many."""
    for step in _STEPS:
        most = _MOST_DAYS if step == _DAY else _MOST_BARS
        if length / step <= most:
            return step
    return _WEEK * math.ceil(length / (_WEEK * _MOST_BARS))


def _edges(
    since: datetime, until: datetime, step: timedelta, zone: tzinfo | None
) -> list[datetime]:
    """List where each bar after the first begins, by the reader's clock. Weeks begin on Monday."""
    at = since.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    if step < _DAY:
        # Days follow the clock on the wall. Hours do not, or one would come twice.
        at = at.astimezone(UTC)
    elif step > _DAY:
        at -= _DAY * at.weekday()
    edges = []
    at += step
    while at < until:
        if at > since:
            edges.append(at.astimezone(UTC))
        at += step
    return edges


def _count_lost(store: Store, runs: RunQuery) -> int:
    """Count the runs whose process died. They have failed, but hold no error."""
    # Among the failed runs, an index finds them.
    failed = in_labels(structs.replace(runs, status=runs.status or FAILED))
    if failed.status not in (None, "lost"):
        return 0
    lost = structs.replace(failed, status="lost")
    [rows] = add_up(store, lost, [Grouping(figures=("runs",))]).rows
    return only(rows).total.runs


def _spend_groupings(by: str, edges: tuple[int, ...]) -> list[Grouping]:
    """Ask for the spending of each key. Only users may be too many to get them all."""
    if by == "user":
        most = Grouping(by, edges, limit=_MOST_SERIES + 1, figures=_OF_SPEND)
        return [most, Grouping("without", edges, figures=_OF_SPEND)]
    return [Grouping(by, edges, figures=_OF_SPEND)]


def _spend(
    by: str, whole: Row, rows: list[Row], without: Sequence[Row] = ()
) -> tuple[list[Row], Row]:
    """Choose the rows to list, and work out what they leave."""
    rows = [*rows, *(_unnamed(row) for row in without if row.total.key == by)]
    unlabelled = [_rest(whole, rows)] if by == "release" else []
    ranked = sorted(filter(_is_worth_a_row, rows), key=_most_expensive_first)
    # No filter finds the runs without a release, so they must not be among "all others".
    listed = list(filter(_is_worth_a_row, unlabelled))
    listed += ranked[: _MOST_SERIES - len(listed)]
    listed.sort(key=_most_expensive_first)
    rest = _rest(whole, listed)
    if by in CALL_KEYS:
        # These rows count the spans that failed, where the whole counts runs.
        errors = sum(row.total.errors for row in ranked[_MOST_SERIES:])
        rest = rest._replace(total=structs.replace(rest.total, errors=errors))
    return listed, rest


def _is_worth_a_row(row: Row) -> bool:
    return bool(row.total.calls or row.total.usd or row.total.errors)


def _unnamed(row: Row) -> Row:
    return row._replace(total=structs.replace(row.total, key=None))


def _most_expensive_first(row: Row) -> float:
    if row.total.usd is None:
        return math.inf
    return -round(row.total.usd, 9)


def _rest(whole: Row, listed: list[Row]) -> Row:
    """Work out what the listed rows leave of the whole."""
    periods = {}
    for bar, total in whole.periods.items():
        periods[bar] = _less(total, [row.periods[bar] for row in listed if bar in row.periods])
    return Row(_less(whole.total, [row.total for row in listed]), periods)


def _less(total: Tally, parts: list[Tally]) -> Tally:
    calls = total.calls - sum(part.calls for part in parts)
    usd = round((total.usd or 0) - sum(part.usd or 0 for part in parts), 9)
    unpriced = max(total.unpriced - sum(part.unpriced for part in parts), 0)
    errors = total.errors - sum(part.errors for part in parts)
    is_unknown = unpriced > 0 and usd <= 0
    return Tally(calls=calls, errors=errors, unpriced=unpriced, usd=None if is_unknown else usd)


def _series(row: Row, bars: int = 0) -> Series:
    points = [sums(row.periods.get(bar, Tally())) for bar in range(bars)]
    return Series(row.total.key, sums(row.total), points)


def _totals(runs: RunQuery, whole: Row, run_ms: Percentiles) -> Totals:
    times = list(map(duration, run_ms))
    return Totals(sums(whole.total), run_ms, times, runs.since, runs.until)


def _before(store: Store, runs: RunQuery, zone: str) -> Totals | None:
    """Add up the period before that of `runs`, if they have one."""
    try:
        earlier = period_before(CostQuery(runs=runs, zone=zone)).runs
    except SettingError:
        return None
    found = add_up(store, earlier, [Grouping(figures=_OF_TILES)], timed=True)
    return _totals(earlier, only(found.rows[0]), found.run_ms)
