"""The grouped sum in ClickHouse."""

from collections import defaultdict
from typing import Any

from spanloom import Usage
from spanloom.stores import Grouping, RunQuery, ScoreSum, Tallied, Tally, label_filters, utc_offsets
from spanloom_clickhouse._database import Database, Row
from spanloom_clickhouse._filters import RUNS, Where
from spanloom_clickhouse._tables import METADATA

MOST_IN_MEMORY = 10_000_000
"""Past this many durations, the engine sorts them on disk."""

_PLACE = "key, second_key, owner, period"
_UNKNOWN = None, None
# A part of a run that has no calls adds nothing to these.
_OF_CALLS = ("calls", "timed", "usd", *Usage.__struct_fields__)
# More would be found in nearly every granule.
_FEW_SESSIONS = 200
_MICROS_TO_1970 = 62_135_596_800 * 10**6
# Just under p50 and p95, which makes them go by nearest rank.
_LEVELS = "0.499999999999, 0.949999999999"
_ZERO_OR_ONE = "if(s.is_bool = 0 AND s.number IN (0, 1), s.number, NULL)"
_SPILLING = "max_bytes_before_external_sort = 80000000, max_bytes_ratio_before_external_sort = 0"


def is_indexed(db: Database, runs: RunQuery, groupings: list[Grouping]) -> bool:
    """Tell whether the index has all that these sums need. Runs of format 2 lack `call`."""
    if not any(map(_needs_calls, groupings)):
        return True
    if not db.is_upgraded:
        return False
    where = Where(runs)
    where.tests.append("calls > 0 AND empty(call.names)")
    return not db.rows(f"SELECT 1 FROM {RUNS} {where} LIMIT 1", **where.values)


def _needs_calls(grouping: Grouping) -> bool:
    return len(grouping.part_keys) > 1 or "provider" in grouping.keys


def tally(db: Database, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
    """Add up the matching runs for each grouping."""
    found = []
    call_count = None
    for grouping in groupings:
        if "call_ms" in grouping.figures and call_count is None:
            [total] = _tallies(db, runs, Grouping(figures=("timed",)), True) or [Tally()]
            call_count = total.timed
        found.append(_tallies(db, runs, grouping, (call_count or 0) <= MOST_IN_MEMORY))
        if not grouping.keys and "timed" in grouping.figures:
            call_count = sum(each.timed for each in found[-1])
    return Tallied(found, _run_ms(db, runs) if timed else _UNKNOWN)


class _Groups:
    """Tells the rows of a sum apart, by `_PLACE`. The `owner` is a session's project."""

    def __init__(self, db: Database, runs: RunQuery, grouping: Grouping) -> None:
        self.grouping = grouping
        self.where = Where(runs)
        self.source = RUNS
        self.prefix = ""
        """Of the columns that are added up: those of the run, or of a part of it."""
        if grouping.part_keys:
            self._join_parts()
        self.has_spent = f"({self.prefix}calls > 0 OR {self.prefix}usd IS NOT NULL)"
        self.label: str | None = None
        """The alias of a key that is a label, if any."""
        columns = {"key": "NULL", "second_key": "NULL", "owner": "NULL"}
        for alias, key in zip(("key", "second_key"), grouping.keys, strict=False):
            columns[alias] = self._key(db, key, alias)
            if key == "session":
                columns["owner"] = f"if({alias} IS NULL, NULL, project)"
        self.keys = ", ".join(f"{column} AS {alias}" for alias, column in columns.items())
        self.place = f"{self.keys}, {_period(grouping)} AS period"

    def _join_parts(self) -> None:
        nested = self.grouping.part_keys[0]
        if _needs_calls(self.grouping):
            nested = "call"
            self.where.add("call.names = {}", ",".join(self.grouping.part_keys))
        self.source += f" ARRAY JOIN {nested}"
        self.prefix = f"{nested}."

    def _key(self, db: Database, key: str, alias: str) -> str:
        if key in self.grouping.part_keys:
            return self.prefix + ("key", "second_key")[self.grouping.part_keys.index(key)]
        if key == "project":
            return "project"
        if key == "day":
            return _day(db, self.grouping.zone)
        self.label = self.label or alias
        values = self.where.values_of(_as_indexed(key))
        has_only_one = key in ("user", "session", "release") or key.startswith(METADATA)
        if self.grouping.with_unlabelled and has_only_one:
            return f"arrayElementOrNull({values}, 1)"
        if self.grouping.with_unlabelled:
            self.source += f" LEFT ARRAY JOIN {values} AS {alias}_value"
            return f"if(empty({values}), NULL, {alias}_value)"
        self.source += f" ARRAY JOIN {values} AS {alias}_value"
        return f"{alias}_value"

    def aggregate(self, figure: str) -> str:
        """Write the aggregate for one of the numbers of a `Tally`."""
        function, column = {
            "runs": ("sum", "1"),
            "first_at": ("min", "started_at"),
            "last_at": ("max", "started_at"),
            "damaged": ("sum", "damaged"),
            "failed_runs": ("sum", "errors"),
            "timed": ("sum", f"length({self.prefix}call_ms)"),
        }.get(figure, ("sum", self.prefix + figure))
        if self.grouping.only_with_calls and self.prefix and figure not in _OF_CALLS:
            # This is quicker than to drop the parts without calls.
            return f"{function}If({column}, {self.has_spent})"
        return f"{function}({column})"

    def select(self, what: list[str], groups: str) -> str:
        sql = f"SELECT {', '.join(what)} FROM {self.source} {self.where} GROUP BY {groups}"
        if self.grouping.only_with_calls:
            is_kept = self.has_spent if self.prefix else f"{self.has_spent} OR errors > 0"
            sql += f" HAVING countIf({is_kept}) > 0"
        return sql

    def order(self) -> str:
        """Write the clause that keeps the grouping's first keys."""
        size = self.aggregate(self.grouping.order)
        if self.grouping.order == "usd":
            size = f"ifNull(round({size} * 1e9), -1)"
        ties = "key NULLS FIRST, second_key NULLS FIRST, owner"
        return f" ORDER BY {size} DESC, {ties} LIMIT {self.grouping.limit}"

    def keep_largest(self, alias: str) -> None:
        """Leave out the values of one key that cannot be among the grouping's first."""
        largest = self.select([self.keys], "key, second_key, owner") + self.order()
        # The engine works out a repeated subquery once.
        found = f"(SELECT (groupArray({alias}), countIf({alias} IS NULL) > 0) FROM ({largest}))"
        values = f"{found}.1"
        has_none = f"{found}.2"
        is_listed = f"{alias} IN (SELECT arrayJoin({values}))"
        self.where.tests.append(f"if({alias} IS NULL, {has_none}, {is_listed})")
        if self.grouping.by == "session" and (self.grouping.limit or 0) <= _FEW_SESSIONS:
            self.where.tests.append(f"indexHint({has_none} OR hasAny(session, {values}))")


def _as_indexed(label: str) -> str:
    """Give a label's name as the index has it, which shortens a long one."""
    [(name, _)], _ = label_filters(RunQuery(labels=((label, ""),)))
    return name


def _day(db: Database, zone: str) -> str:
    [(first, last)] = db.rows("SELECT min(started_at), max(started_at) FROM spanloom_runs")
    offsets = reversed(utc_offsets(zone, first // 10**6, last // 10**6))
    cases = "".join(f"started_at >= {since * 10**6}, {ahead * 10**6}, " for since, ahead in offsets)
    return f"toDate32(fromUnixTimestamp64Micro(started_at + multiIf({cases}0), 'UTC'))"


def _period(grouping: Grouping) -> str:
    if grouping.seconds:
        length = grouping.seconds * 10**6
        # Division rounds towards zero, so the count starts before any run.
        earlier = _MICROS_TO_1970 // length + 1
        return f"intDiv(started_at + {earlier * length}, {length}) - {earlier}"
    if grouping.edges:
        return f"arrayCount(edge -> edge <= started_at, {list(map(int, grouping.edges))})"
    return "toInt8(0)"


def _tallies(db: Database, runs: RunQuery, grouping: Grouping, fits: bool) -> list[Tally]:
    """Work out one grouping. `fits` says whether its calls' durations fit in memory."""
    groups = _Groups(db, runs, grouping)
    has_periods = bool(grouping.edges or grouping.seconds)
    # With so many rows or calls, a second pass is quicker than all the figures of every row.
    is_costly = has_periods or grouping.by == "session" or not fits
    if grouping.limit is not None and groups.label and is_costly:
        groups.keep_largest(groups.label)

    figures = {name: groups.aggregate(name) for name in grouping.numbers}
    call_ms = f"{groups.prefix}call_ms"
    if "call_ms" in grouping.figures and fits:
        figures["call_ms"] = _percentiles_in_memory(call_ms)
    if "price_sources" in grouping.figures:
        figures["price_sources"] = "arraySort(groupUniqArrayArray(sources))"
    rows: dict[Row, dict[str, Any]] = {}
    if figures:
        sql = groups.select([groups.place, *figures.values()], _PLACE)
        if grouping.limit is not None and not has_periods:
            sql += groups.order()
        for row in db.rows(sql, **groups.where.values):
            rows[tuple(row[:4])] = dict(zip(figures, row[4:], strict=True))
        rows = {place: found for place, found in rows.items() if found["runs"]}

    if "call_ms" in grouping.figures and not fits:
        times = _percentiles_on_disk(db, groups, call_ms)
        for place, found in rows.items():
            found["call_ms"] = times.get(place, _UNKNOWN)
    if "scores" in grouping.figures:
        for place, scores in _scores(db, groups).items():
            if place in rows or not figures:
                rows.setdefault(place, {})["scores"] = scores
    return [_as_tally(place, found) for place, found in rows.items()]


def _as_tally(place: Row, figures: dict[str, Any]) -> Tally:
    key, second_key, project, period = place
    for name in figures.keys() & {"call_ms", "scores", "price_sources"}:
        figures[name] = tuple(figures[name])
    # A day comes as a date.
    return Tally(
        key and str(key), project, period, second_key=second_key and str(second_key), **figures
    )


def _scores(db: Database, groups: _Groups) -> dict[Row, list[ScoreSum]]:
    where = f"{groups.where} AND notEmpty(score.name)"
    if groups.grouping.only_with_calls and groups.prefix:
        where += f" AND {groups.has_spent}"
    rows = db.rows(
        f"SELECT {groups.place}, s.name, toBool(s.is_bool), s.label,"
        f" count(), sum(s.number), min(s.number) FROM {groups.source} ARRAY JOIN score AS s"
        f" {where} GROUP BY {_PLACE}, s.name, s.is_bool, s.label, {_ZERO_OR_ONE}",
        **groups.where.values,
    )
    found: defaultdict[Row, list[ScoreSum]] = defaultdict(list)
    for *place, name, is_bool, label, count, total, least in rows:
        found[tuple(place)].append(ScoreSum(name, is_bool, label, place[3], count, total, least))
    return found


def _run_ms(db: Database, runs: RunQuery) -> Any:
    """Find the percentiles of the runs' durations."""
    groups = _Groups(db, runs, Grouping())
    where = groups.where
    where.add("by_duration >= {}", 0)
    [(count,)] = db.rows(f"SELECT count() FROM {RUNS} {where}", **where.values)
    if count > MOST_IN_MEMORY:
        [found] = _percentiles_on_disk(db, groups, "[by_duration]").values() or [_UNKNOWN]
        return found
    sql = f"SELECT {_percentiles_in_memory('[by_duration]')} FROM {RUNS} {where}"
    [(found,)] = db.rows(sql, **where.values)
    return tuple(found)


def _percentiles_in_memory(arrays: str) -> str:
    """Write the aggregate for the exact p50 and p95 of arrays of durations."""
    both = f"quantilesExactArray({_LEVELS})({arrays})"
    return f"if(sum(length({arrays})) > 0, {both}, [NULL, NULL])"


def _percentiles_on_disk(db: Database, groups: _Groups, arrays: str) -> dict[Row, Any]:
    """Find the same for each place, by a sort that may spill to disk."""
    each = (
        f"SELECT {groups.place}, toString(({_PLACE})) AS place, arrayJoin({arrays}) AS ms"
        f" FROM {groups.source} {groups.where}"
    )
    middle, high = (f"anyIf(ms, nth = intDiv(total * {percent} + 99, 100))" for percent in (50, 95))
    rows = db.rows(
        f"""SELECT {_PLACE}, {middle}, {high} FROM (
            SELECT *, row_number() OVER (PARTITION BY place ORDER BY ms) AS nth FROM ({each})
        ) AS sorted JOIN (SELECT place, count() AS total FROM ({each}) GROUP BY place) AS counted
        USING place GROUP BY {_PLACE} SETTINGS {_SPILLING}, query_plan_join_swap_table = 0""",
        **groups.where.values,
    )
    return {tuple(row[:4]): tuple(row[4:]) for row in rows}
