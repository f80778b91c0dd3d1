"""Add up runs in the index."""

import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from spanloom import MemorySink, Usage
from spanloom.stores import (
    Aggregate,
    CostQuery,
    CostReport,
    Grouping,
    RunQuery,
    ScoreSum,
    SessionAggregate,
    Tallied,
    Tally,
    cost_row,
    label_filters,
    queryable,
    utc_offsets,
)
from spanloom_clickhouse import _percentiles
from spanloom_clickhouse._database import Database, Row
from spanloom_clickhouse._events import EPOCH
from spanloom_clickhouse._finding import RUNS, Where
from spanloom_clickhouse._percentiles import UNKNOWN
from spanloom_clickhouse._tables import METADATA, SPAN_GROUPINGS

_OF_COSTS = ("calls", "unpriced", "usd", *Usage.__struct_fields__)
_OF_AGGREGATES = (*Aggregate.__struct_fields__[3:-1], "usd")
_OF_TALLIES = ("count", "errors", "calls", "unpriced", "usd", "input_tokens", "output_tokens")
_BY_COST = "ifNull(round(sum({}usd) * 1e9), -1)"
# More would be found in nearly every granule.
_FEW_SESSIONS = 200
_RANKS = {"usd": _BY_COST, "runs": "count()", "errors": "sum(errors)", "last_at": "max(started_at)"}


class _Groups:
    """Tells rows apart by `key` and `owner`, which is a session's project."""

    def __init__(self, by: str | None, where: Where, unlabelled_too: bool = False) -> None:
        self._by = by
        self.source, self.prefix, key = RUNS, "", "project" if by else "NULL"
        if by in SPAN_GROUPINGS:
            self.source, self.prefix, key = f"{RUNS} ARRAY JOIN {by}", f"{by}.", f"{by}.key"
        elif by and by != "project" and unlabelled_too and by != "tag":
            key = f"arrayElementOrNull({where.values_of(by)}, 1)"
        elif by and by != "project":
            values = where.values_of(by)
            key = f"if(empty({values}), NULL, value)" if unlabelled_too else "value"
            self.source += f" {'LEFT' * unlabelled_too} ARRAY JOIN {values} AS value"
        owner = "if(key IS NULL, NULL, project)" if by == "session" else "NULL"
        self.keys = f"{key} AS key, {owner} AS owner"

    def keep_largest(self, where: Where, rank: str, limit: int) -> None:
        """Leaves out the keys that cannot be among the first `limit`."""
        largest = (
            f"SELECT {self.keys} FROM {self.source} {where} GROUP BY key, owner"
            f" ORDER BY {rank}, key, owner LIMIT {min(int(limit), sys.maxsize)}"
        )
        # The engine works out a repeated subquery once.
        found = f"(SELECT (groupArray(key), countIf(key IS NULL) > 0) FROM ({largest}))"
        keys, has_none = f"{found}.1", f"{found}.2"
        where.tests.append(f"if(key IS NULL, {has_none}, key IN (SELECT arrayJoin({keys})))")
        if self._by == "session" and limit <= _FEW_SESSIONS:
            where.tests.append(f"indexHint({has_none} OR hasAny(session, {keys}))")

    def sums(self, names: tuple[str, ...]) -> str:
        return ", ".join(f"sum({self.prefix}{name})" for name in names)


def aggregate(db: Database, by: str, scope: RunQuery, seconds: int | None) -> list[Aggregate]:
    if by not in (*SPAN_GROUPINGS, "project", "session"):
        return []
    groups, step = _Groups(by, where := Where(scope)), int(seconds or 0) * 10**6
    period = f"intDiv(started_at, {step}) * {step}" if step else "NULL"
    rows = db.rows(
        f"SELECT {groups.keys}, {period} AS period, max(started_at), {groups.sums(_OF_AGGREGATES)}"
        f" FROM {groups.source} {where} GROUP BY key, owner, period",
        **where.values,
    )
    found = []
    for key, project, *numbers in rows:
        times = (at if at is None else EPOCH + timedelta(microseconds=at) for at in numbers[:2])
        fields: list[Any] = [key, *times, *(each or 0 for each in numbers[2:])]
        fields += [project] * (by == "session")
        found.append((SessionAggregate if by == "session" else Aggregate)(*fields))
    return found


def _day(db: Database, zone: str) -> str:
    [(first, last)] = db.rows("SELECT min(started_at), max(started_at) FROM spanloom_runs")
    offsets = reversed(utc_offsets(zone, first // 10**6, last // 10**6))
    cases = "".join(f"started_at >= {at * 10**6}, {ahead * 10**6}, " for at, ahead in offsets)
    return f"toDate32(fromUnixTimestamp64Micro(started_at + multiIf({cases}0), 'UTC'))"


def costs(db: Database, query: CostQuery) -> CostReport:
    # This also refuses an unknown grouping or zone.
    nothing = queryable(MemorySink()).costs(query)
    by, where = query.by, Where(query.runs)
    [(sources, damaged, *sums)] = db.rows(
        "SELECT groupUniqArrayArray(sources), sum(damaged), count(),"
        f" {_Groups(None, where).sums(_OF_COSTS)} FROM {RUNS} {where}",
        **where.values,
    )
    if not sums[0]:
        return nothing
    if by.startswith(METADATA):
        [(by, _)], _ = label_filters(RunQuery(metadata=((by.removeprefix(METADATA), ""),)))
    groups = _Groups(None if by == "day" else by, where, unlabelled_too=True)
    keys = f"{_day(db, query.zone)} AS key, NULL AS owner" if by == "day" else groups.keys
    prefix = groups.prefix
    spent = f"count(), {groups.sums(_OF_COSTS)}"
    if prefix:
        # Quicker than to drop the parts without calls, whose other figures are all NULL.
        spent = f"countIf({prefix}calls > 0), sum({prefix}calls),"
        spent += f" sumIf({prefix}unpriced, {prefix}calls > 0), {groups.sums(_OF_COSTS[2:])}"
    arrays, fits = f"{prefix}call_ms", sums[1] <= _percentiles.MOST_IN_MEMORY
    if query.limit is not None and (by == "session" or not (fits or prefix or by == "day")):
        # With so many rows or calls, a second pass is quicker than percentiles for every row.
        rank = f"sum(calls) = 0, {_BY_COST.format('')} DESC, key IS NOT NULL"
        groups.keep_largest(where, rank, query.limit)
    rows = db.rows(
        f"SELECT {keys}, {_percentiles.in_memory(arrays) if fits else 'NULL'}, {spent}"
        f" FROM {groups.source} {where} GROUP BY key, owner HAVING sum({prefix}calls) > 0"
        f" ORDER BY {_BY_COST.format(prefix)} DESC, key NULLS FIRST, owner"
        + ("" if query.limit is None else f" LIMIT {min(int(query.limit), sys.maxsize)}"),
        **where.values,
    )
    if not fits:
        times = _percentiles.on_disk(db, arrays, keys, groups.source, where)
        rows = [(*row[:2], times.get(tuple(row[:2]), UNKNOWN), *row[3:]) for row in rows]
    total = _spent(sums)
    return CostReport(
        [
            cost_row(key and str(key), owner, times=ms, total_usd=total["usd"], **_spent(own))
            for key, owner, ms, *own in rows
        ],
        cost_row(None, None, times=UNKNOWN, total_usd=total["usd"], **total),
        sorted(sources),
        damaged,
    )


def _spent(sums: Row) -> dict[str, Any]:
    runs, calls, unpriced, usd, *tokens = sums
    usage = None if tokens[0] is None else Usage(*tokens)
    return {"runs": runs, "calls": calls, "usage": usage, "usd": usd, "complete": not unpriced}


def _period(edges: Sequence[int]) -> str:
    return f"arrayCount(edge -> edge <= started_at, {list(map(int, edges))})" if edges else "0"


def scores(db: Database, query: RunQuery, edges: Sequence[int]) -> list[ScoreSum]:
    where = Where(query)
    rows = db.rows(
        f"SELECT s.name, toBool(s.is_bool), s.label, {_period(edges)} AS period,"
        f" count(), sum(s.number), min(s.number) FROM {RUNS} ARRAY JOIN score AS s"
        f" {where} GROUP BY s.name, s.is_bool, s.label, period",
        **where.values,
    )
    return [ScoreSum(*row) for row in rows]


def tally(db: Database, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
    found = []
    for grouping in groupings:
        groups = _Groups(grouping.by, where := Where(runs))
        if grouping.limit is not None and grouping.by and not groups.prefix:
            groups.keep_largest(where, f"{_RANKS[grouping.order].format('')} DESC", grouping.limit)
        period = _period(grouping.edges)
        sql = (
            f"SELECT {groups.keys}, {period} AS period, min(started_at), max(started_at), count(),"
            f" {groups.sums(_OF_TALLIES)} FROM {groups.source} {where} GROUP BY key, owner, period"
        )
        found.append([Tally(*row) for row in db.rows(sql, **where.values) if row[5]])
    return Tallied(found, _run_ms(db, runs) if timed else UNKNOWN)


def _run_ms(db: Database, runs: RunQuery) -> Any:
    (where := Where(runs)).add("by_duration >= {}", 0)
    [(count,)] = db.rows(f"SELECT count() FROM {RUNS} {where}", **where.values)
    if count > _percentiles.MOST_IN_MEMORY:
        found = _percentiles.on_disk(db, "[by_duration]", _Groups(None, where).keys, RUNS, where)
        return found.get((None, None), UNKNOWN)
    sql = f"SELECT {_percentiles.in_memory('[by_duration]')} FROM {RUNS} {where}"
    return tuple(db.rows(sql, **where.values)[0][0])
