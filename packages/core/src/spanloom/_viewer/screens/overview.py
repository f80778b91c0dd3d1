"""The overview: what was spent and what went wrong, in all and over time."""

import contextlib
from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs

from spanloom._queries.comparing import period_before
from spanloom._queries.tallying import score_sums, tally
from spanloom._reports.formats import duration
from spanloom._runs.days import zone_named
from spanloom._runs.tallies import Grouping, Ranked, Row, Tally, TallyQuery
from spanloom._runs.traits import FINDING
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import CostQuery
from spanloom._schema.sinks import RunQuery, Store
from spanloom._schema.times import to_micros, to_time
from spanloom._viewer.screens import periods
from spanloom._viewer.screens.options import Options
from spanloom._viewer.screens.scores import ScoreChart, score_charts
from spanloom._viewer.screens.sums import Sums, only, sums

_MOST_SERIES, _MOST_ROWS, _MOST_SCORES = 8, 6, 12


class Totals(Struct, frozen=True):
    sums: Sums
    run_ms: tuple[float | None, float | None]
    """p50 and p95 of the runs that have ended."""
    run_times: list[str]
    since: datetime | None
    until: datetime | None


class Line(Struct, frozen=True):
    key: str | None
    total: Sums
    points: list[Sums] = []


class Overview(Struct, frozen=True, kw_only=True):
    now: Totals
    before: Totals | None
    starts: list[datetime]
    """Of the bars."""
    step_seconds: float
    points: list[Sums]
    by: str
    spend: list[Line]
    """The most expensive keys."""
    others: Line | None
    """What they leave. Only its calls and their cost are known."""
    tools: list[Line]
    errors: list[Line]
    findings: list[Line]
    scores: list[ScoreChart]
    uninspected: int


def overview(store: Store, runs: RunQuery, options: Options) -> Overview:
    zone, by = _known_zone(options), options.by
    until = runs.until or datetime.now(UTC)
    since = min(runs.since or _first_start(store, runs) or until, until)
    edges = periods.edges(since, until, zone_named(zone))
    bars = tuple(map(to_micros, edges))
    groupings = [
        Grouping(None, bars),
        Grouping(by, bars, limit=_MOST_SERIES + 1),
        Grouping("tool", order="errors", limit=_MOST_ROWS),
        Grouping("error", order="runs", limit=_MOST_ROWS),
        Grouping(FINDING, order="runs", limit=_MOST_ROWS),
        *[Grouping("without", bars)] * (by == "user"),
    ]
    found = tally(store, TallyQuery(runs, groupings, timed=True))
    whole, spend, tools, errors, findings, *lacking = found.rows
    spend += [_unnamed(row) for rows in lacking for row in rows if row.total.key == by]
    spend.sort(key=lambda row: 1 if row.total.usd is None else -round(row.total.usd, 9))

    def points(row: Row) -> list[Sums]:
        return [sums(row.periods.get(bar, Tally())) for bar in range(len(bars) + 1)]

    paid = [row for row in spend if row.total.calls][:_MOST_SERIES]
    rest = _rest(only(whole), paid)
    return Overview(
        now=_totals(runs, found),
        before=_before(store, runs, zone),
        starts=[since, *edges],
        step_seconds=periods.step_for(until - since) / timedelta(seconds=1),
        points=points(only(whole)),
        by=by,
        spend=[Line(row.total.key, sums(row.total), points(row)) for row in paid],
        others=Line(None, sums(rest.total), points(rest)) if rest.total.calls else None,
        tools=_lines([row for row in tools if row.total.errors]),
        errors=_lines(errors),
        findings=_lines(findings),
        scores=score_charts(score_sums(store, runs, bars), len(bars) + 1)[:_MOST_SCORES],
        uninspected=found.uninspected,
    )


def _known_zone(options: Options) -> str:
    """Browsers still give some zones by names that many systems have dropped."""
    with contextlib.suppress(SettingError):
        zone_named(options.zone)
        return options.zone
    return options.offset


def _first_start(store: Store, runs: RunQuery) -> datetime | None:
    [rows] = tally(store, TallyQuery(runs, [Grouping()])).rows
    return to_time(rows[0].total.first_at) if rows else None


def _rest(whole: Row, listed: list[Row]) -> Row:
    def less(total: Tally, parts: list[Tally]) -> Tally:
        calls = total.calls - sum(part.calls for part in parts)
        usd = round((total.usd or 0) - sum(part.usd or 0 for part in parts), 9)
        unpriced = max(total.unpriced - sum(part.unpriced for part in parts), 0)
        return Tally(calls=calls, unpriced=unpriced, usd=usd if usd > 0 or not unpriced else None)

    bars = {
        bar: less(total, [row.periods[bar] for row in listed if bar in row.periods])
        for bar, total in whole.periods.items()
    }
    return Row(less(whole.total, [row.total for row in listed]), bars)


def _unnamed(row: Row) -> Row:
    return structs.replace(row, total=structs.replace(row.total, key=None))


def _lines(rows: list[Row]) -> list[Line]:
    return [Line(row.total.key, sums(row.total)) for row in rows]


def _totals(runs: RunQuery, found: Ranked) -> Totals:
    times = list(map(duration, found.run_ms))
    return Totals(sums(only(found.rows[0]).total), found.run_ms, times, runs.since, runs.until)


def _before(store: Store, runs: RunQuery, zone: str) -> Totals | None:
    try:
        earlier = period_before(CostQuery(runs=runs, zone=zone)).runs
    except SettingError:
        return None
    return _totals(earlier, tally(store, TallyQuery(earlier, [Grouping()], timed=True)))
