"""The overview: what was spent and what went wrong, in all and over time."""

import math
from datetime import UTC, datetime, timedelta, tzinfo

from msgspec import Struct, structs

from spanloom._queries.comparison import period_before
from spanloom._reports.formats import duration
from spanloom._runs.days import zone_named
from spanloom._runs.labels import FINDING
from spanloom._runs.sums import Row
from spanloom._schema.errors import SettingError
from spanloom._schema.events import to_micros, to_time
from spanloom._schema.queries import CostQuery, RunQuery
from spanloom._schema.sinks import Store
from spanloom._schema.sums import Grouping, Tally
from spanloom._viewer.screens.options import Options
from spanloom._viewer.screens.scores import ScoreChart, score_charts
from spanloom._viewer.screens.sums import Ranked, Sums, add_up, only, score_sums, sums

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
    """The most expensive keys."""
    others: Series | None
    """What they leave. Only its calls and their cost are known."""
    tools: list[Series]
    errors: list[Series]
    findings: list[Series]
    scores: list[ScoreChart]
    uninspected: int


def overview(store: Store, runs: RunQuery, options: Options) -> Overview:
    """Add up the matching runs, in all and for each bar of the charts."""
    zone = _known_zone(options)
    until = runs.until or datetime.now(UTC)
    since = min(runs.since or _first_start(store, runs) or until, until)
    step = _step_for(until - since)
    edges = _edges(since, until, step, zone_named(zone))
    edge_micros = tuple(map(to_micros, edges))
    bars = len(edges) + 1

    groupings = [
        Grouping(None, edge_micros),
        Grouping(options.by, edge_micros, limit=_MOST_SERIES + 1),
        Grouping("tool", order="errors", limit=_MOST_ROWS),
        Grouping("error", order="runs", limit=_MOST_ROWS),
        Grouping(FINDING, order="runs", limit=_MOST_ROWS),
    ]
    if options.by == "user":
        groupings.append(Grouping("without", edge_micros))
    found = add_up(store, runs, groupings, timed=True)
    whole, spend, tools, errors, findings = found.rows[:5]
    if options.by == "user":
        spend += [_unnamed(row) for row in found.rows[5] if row.total.key == "user"]

    spend.sort(key=_most_expensive_first)
    listed = [row for row in spend if row.total.calls or row.total.usd][:_MOST_SERIES]
    rest = _rest(only(whole), listed)
    return Overview(
        now=_totals(runs, found),
        before=_before(store, runs, zone),
        starts=[since, *edges],
        step_seconds=step.total_seconds(),
        points=_series(only(whole), bars).points,
        by=options.by,
        spend=[_series(row, bars) for row in listed],
        others=_series(rest, bars) if rest.total.calls or rest.total.usd else None,
        tools=[_series(row) for row in tools if row.total.errors],
        errors=list(map(_series, errors)),
        findings=list(map(_series, findings)),
        scores=score_charts(score_sums(store, runs, edge_micros), bars)[:_MOST_SCORES],
        uninspected=found.uninspected,
    )


def _known_zone(options: Options) -> str:
    """Choose the reader's zone. Browsers still give some by names that many systems dropped."""
    try:
        zone_named(options.zone)
    except SettingError:
        return options.offset
    return options.zone


def _first_start(store: Store, runs: RunQuery) -> datetime | None:
    [rows] = add_up(store, runs, [Grouping()]).rows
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
    is_unknown = unpriced > 0 and usd <= 0
    return Tally(calls=calls, unpriced=unpriced, usd=None if is_unknown else usd)


def _series(row: Row, bars: int = 0) -> Series:
    points = [sums(row.periods.get(bar, Tally())) for bar in range(bars)]
    return Series(row.total.key, sums(row.total), points)


def _totals(runs: RunQuery, found: Ranked) -> Totals:
    times = list(map(duration, found.run_ms))
    return Totals(sums(only(found.rows[0]).total), found.run_ms, times, runs.since, runs.until)


def _before(store: Store, runs: RunQuery, zone: str) -> Totals | None:
    """Add up the period before that of `runs`, if they have one."""
    try:
        earlier = period_before(CostQuery(runs=runs, zone=zone)).runs
    except SettingError:
        return None
    return _totals(earlier, add_up(store, earlier, [Grouping()], timed=True))
