"""The grouped sum in SQL. The index gives the runs that it has, and Python adds the others."""

import heapq
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

import msgspec
from msgspec import structs

from spanloom._runs.assembly import assemble
from spanloom._runs.days import utc_offsets
from spanloom._runs.labels import as_key
from spanloom._runs.search import needs_content
from spanloom._runs.sums import (
    GroupedSum,
    Place,
    add_runs,
    inspects,
    percentile_ranks,
    percentiles,
    tally_runs,
)
from spanloom._schema.events import to_micros
from spanloom._schema.queries import METADATA, RunQuery
from spanloom._schema.run import Run
from spanloom._schema.sums import Grouping, Percentiles, ScoreSum, Tallied, Tally
from spanloom._stores.sql import filters, replies
from spanloom._stores.sql.database import Row, SqlTransaction, as_str
from spanloom._stores.sql.event_rows import load, runs_named
from spanloom._stores.sql.filters import Where
from spanloom._stores.sql.tables import SUMMED_COLUMNS

# Past this many calls or runs the database sorts their durations, on disk if it must.
_MOST_SORTED_HERE = 500_000
_MICROS_A_DAY = 86_400_000_000
_DAYS_TO_1970 = (date(1970, 1, 1) - date.min).days
_FAILED_RUNS = "SELECT run FROM labels WHERE name = 'outcome' AND value = 'failed'"
_ZERO_OR_ONE = "CASE WHEN s.is_bool = 0 AND s.number IN (0, 1) THEN s.number END"
_decode_times = msgspec.json.Decoder(list[float]).decode


def tally(db: SqlTransaction, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
    """Add up the matching runs for each grouping."""
    lacks_calls = any(map(_needs_call_sums, groupings)) and not _has_all_call_sums(db)
    if lacks_calls or not filters.is_exact(runs):
        every = filters.read_all(db, runs)
        return tally_runs(_inspectable(db, runs, every, groupings), groupings, timed)

    sums = [GroupedSum(grouping) for grouping in groupings]
    unlisted = _inspectable(db, runs, filters.unanswered(db, runs), groupings)
    unlisted_ms = add_runs(unlisted, sums, timed)
    listed = without_idle_bounds(db, runs)
    total = None
    for each in sums:
        _add_listed(db, listed, each, total)
        if not each.grouping.keys and "timed" in each.grouping.figures:
            total = sum(each.tallies.values(), Tally())
    return Tallied(
        [each.result() for each in sums],
        _run_ms(db, listed, unlisted_ms) if timed else (None, None),
        count_uninspected(db, runs, groupings),
    )


def without_idle_bounds(db: SqlTransaction, runs: RunQuery) -> RunQuery:
    """Drop the ends of a period that leave out no run of the index.

    SQLite would follow the index by time, and seek each run, where one pass is quicker.
    """
    first, last = _first_and_last(db)
    if runs.since and to_micros(runs.since) <= first:
        runs = structs.replace(runs, since=None)
    if runs.until and to_micros(runs.until) > last:
        runs = structs.replace(runs, until=None)
    return runs


def _first_and_last(db: SqlTransaction) -> tuple[int, int]:
    """Give the starts of the oldest and the newest run in the index."""
    [(first, last)] = db.run(
        "SELECT (SELECT min(started_at) FROM run_rows), (SELECT max(started_at) FROM run_rows)"
    )
    return first or 0, last or 0


def count_uninspected(db: SqlTransaction, runs: RunQuery, groupings: list[Grouping]) -> int:
    """Count the runs whose findings a sum needs, and the index still lacks."""
    if not inspects(groupings) or needs_content(runs):
        return 0
    return filters.count_in_scope(db, runs, filters.WITHOUT_WORDS)


def _needs_call_sums(grouping: Grouping) -> bool:
    return len(grouping.part_keys) > 1 or "provider" in grouping.keys


def _has_all_call_sums(db: SqlTransaction) -> bool:
    """Runs of format 2 have none until they have been read again."""
    return db.has_table("call_sums") and not replies.last_unread(db)


def _inspectable(
    db: SqlTransaction, query: RunQuery, runs: Iterator[Run], groupings: list[Grouping]
) -> Iterator[Run]:
    """Give the runs, with their content if a grouping needs that."""
    if needs_content(query) or not inspects(groupings):
        yield from runs
        return
    for run in runs:
        yield from map(assemble, load(db, runs_named(db, [run.id]), content=True))


def _has_few_calls(db: SqlTransaction, runs: RunQuery, total: Tally | None) -> bool:
    """Tell whether the calls are few enough to sort here. An earlier total may know how many."""
    if total:
        return total.timed <= _MOST_SORTED_HERE
    where = filters.where_listed(db, runs)
    [(count,)] = db.run(f"SELECT sum(r.timed) FROM run_rows r {where}", where.values)
    return (count or 0) <= _MOST_SORTED_HERE


# How rows are told apart


class _Key(NamedTuple):
    """One key of a grouping, in SQL."""

    columns: list[str]
    read: Callable[..., str | None]
    """Gives the key's value for those columns."""
    join: str = ""
    test: str = ""
    label: object = None
    """The value for the `?` in `test`."""


_NO_KEY = _Key([], lambda: None)


def _keys_in_sql(db: SqlTransaction, grouping: Grouping, key: str, alias: str) -> list[_Key]:
    """Give a key's ways to find its rows, each of which takes a pass of its own."""
    if key == "project":
        return [_Key(["r.project"], as_str)]
    if key == "day":
        return [_Key([_day(db, grouping.zone)], _read_day)]
    if key in grouping.part_keys and _needs_call_sums(grouping):
        return [_Key([f"(r.{key} IS NOT NULL)", f"r.{key}"], _read_if_keyed)]
    if key in grouping.part_keys:
        return [_Key(["r.keyed", "r.key"], _read_if_keyed)]
    name = db.text(as_key(key))
    join = f" JOIN labels {alias} ON {alias}.run = r.run"
    labelled = _Key([f"{alias}.value"], as_str, join, f"{alias}.name = ?", name)
    if not grouping.with_unlabelled or _is_on_every_run(db, key):
        return [labelled]
    # They are added up apart, so that the others can be read in the order of an index.
    lacks = "NOT EXISTS (SELECT 1 FROM labels l WHERE l.run = r.run AND l.name = ?)"
    return [labelled, _NO_KEY._replace(test=lacks, label=name)]


def _is_on_every_run(db: SqlTransaction, label: str) -> bool:
    """Tell whether no run lacks a label. A count shows that, if a run can have only one value."""
    if label not in ("user", "session", "release") and not label.startswith(METADATA):
        return False
    counts = "SELECT (SELECT count(*) FROM labels WHERE name = ?), (SELECT count(*) FROM run_rows)"
    [(labelled, every)] = db.run(counts, [db.text(as_key(label))])
    return bool(labelled == every)


def _read_if_keyed(is_keyed: int, value: object) -> str | None:
    return as_str(value) if is_keyed else None


def _day(db: SqlTransaction, zone: str) -> str:
    """Write the number of a run's day. It counts from the year 1, as division rounds to zero."""
    first, last = _first_and_last(db)
    offsets = utc_offsets(zone, first // 10**6, last // 10**6)
    cases = " ".join(
        f"WHEN r.started_at >= {since * 10**6} THEN {ahead * 10**6}"
        for since, ahead in reversed(offsets)
    )
    return f"(r.started_at + {_DAYS_TO_1970 * _MICROS_A_DAY} + CASE {cases} END) / {_MICROS_A_DAY}"


def _read_day(number: int) -> str:
    return date.fromordinal(min(max(number + 1, 1), date.max.toordinal())).isoformat()


def _period(grouping: Grouping) -> str | None:
    """Write the number of a run's period, or give None if there is only one."""
    if grouping.seconds:
        length = grouping.seconds * 10**6
        # Division rounds towards zero, so the count starts before any run.
        earlier = _DAYS_TO_1970 * _MICROS_A_DAY // length + 1
        return f"(r.started_at + {earlier * length}) / {length} - {earlier}"
    return _period_among(grouping.edges, 0) if grouping.edges else None


def _period_among(edges: Sequence[int], first: int) -> str:
    """Write a binary search, so that many periods cost little more than few."""
    if not edges:
        return str(first)
    half = len(edges) // 2
    before = _period_among(edges[:half], first)
    after = _period_among(edges[half + 1 :], first + half + 1)
    return f"CASE WHEN r.started_at < {int(edges[half])} THEN {before} ELSE {after} END"


class _Pass:
    """One pass over the index. Its table `r` has a row for each run, or each part of a run."""

    def __init__(
        self,
        db: SqlTransaction,
        runs: RunQuery,
        grouping: Grouping,
        keys: Sequence[_Key],
        with_figures: bool = True,
    ) -> None:
        self.grouping = grouping
        self._db = db
        self._keys = keys
        self._source, self._values, self._where = _source(db, runs, grouping, with_figures)
        self._joins = "".join(key.join for key in keys)
        for key in keys:
            self._where.add(key.test, key.label)
        self.key_columns = [column for key in keys for column in key.columns]
        named = zip(grouping.keys, keys, strict=True)
        self._has_project = any(name == "session" and key.columns for name, key in named)
        if self._has_project:
            self.key_columns.append("r.project")
        self.period = _period(grouping)
        self.columns = [*self.key_columns, self.period] if self.period else self.key_columns
        self.label_index = next((index for index, key in enumerate(keys) if key.join), None)
        """Which of the keys is a label, if any."""
        self._readers = _readers(keys)
        self._wanted_labels: list[object] | None = None

    def place(self, row: Row) -> Place:
        """Read the `columns`, with which each row begins."""
        first, second = self._readers
        return Place(
            first(row),
            second(row),
            as_str(row[len(self.key_columns) - 1]) if self._has_project else None,
            row[len(self.key_columns)] if self.period else 0,
        )

    def select(
        self, what: Sequence[str], also_by: Sequence[str] = (), tables: str = "{}", end: str = ""
    ) -> list[Row]:
        """Give for each group its `columns`, then `also_by`, then the aggregates `what`."""
        sql, values = self.statement([*self.columns, *also_by], what, tables)
        if self._wanted_labels is None:
            return self._db.run(f"{sql} {end}", values)
        return self._db.among(sql, self._wanted_labels, values)

    def statement(
        self, groups: list[str], what: Sequence[str], tables: str = "{}"
    ) -> tuple[str, Row]:
        """Write a SELECT, with its values. In `tables`, `{}` stands for the pass's own."""
        source = tables.replace("{}", self._source) + self._joins
        sql = f"SELECT {', '.join([*groups, *what])} FROM {source} {self._where}"
        if groups and what:
            sql += f" GROUP BY {_positions(groups)}"
        return sql, [*self._values, *self._where.values]

    def keep(self, test: str) -> None:
        """Add a test for the rows of the statements from now on."""
        self._where.tests.insert(0, test)

    def order(self) -> str:
        """Write the clause that keeps the grouping's first keys, as `ranked` does."""
        size = _aggregate(self.grouping, self.grouping.order)
        if self.grouping.order == "usd":
            size = f"coalesce(round({size} * 1e9), -1)"
        ranks = [f"{size} DESC", _positions(self.key_columns)]
        if self.grouping.only_with_calls and not self.grouping.part_keys:
            ranks.insert(0, "(sum(r.calls) = 0 AND count(r.usd) = 0 AND sum(r.errors) = 0)")
        return f"ORDER BY {', '.join(ranks)} LIMIT {self.grouping.limit}"

    def keep_largest(self, index: int, unlisted: list[Place]) -> None:
        """Leave out the values of the label at `index` that cannot be among the first keys."""
        sql, values = self.statement(self.key_columns, ["count(*)"])
        column = self._keys[index].columns[0]
        position = self.key_columns.index(column)
        largest = {as_str(row[position]) for row in self._db.run(f"{sql} {self.order()}", values)}
        # A run that is not in the index can lift any key to the top.
        self.keep_labels(index, unlisted, largest)

    def keep_labels(self, index: int, places: Iterable[Place], more: Iterable[str] = ()) -> None:
        """Keep only the values of the label at `index` that these places have, and some more."""
        values = {place.second_key if index else place.key for place in places}.union(more)
        self._wanted_labels = [self._db.text(each) for each in values if each is not None]
        self._where.add(f"{self._keys[index].columns[0]} {{}}")

    @property
    def is_narrowed(self) -> bool:
        return self._wanted_labels is not None


def _readers(keys: Sequence[_Key]) -> list[Callable[[Row], str | None]]:
    """Make the functions that read a row's first key and its second."""

    def reader(key: _Key, first: int) -> Callable[[Row], str | None]:
        read = key.read
        columns = slice(first, first + len(key.columns))
        return lambda row: read(*row[columns])

    one, other, *_ = *keys, _NO_KEY, _NO_KEY
    return [reader(one, 0), reader(other, len(one.columns))]


def _positions(columns: Sequence[str]) -> str:
    return ", ".join(str(number + 1) for number in range(len(columns)))


def _source(
    db: SqlTransaction, runs: RunQuery, grouping: Grouping, with_figures: bool
) -> tuple[str, Row, Where]:
    """Choose the table `r`. Give it, the values that it needs, and the filters on it."""
    if not grouping.part_keys:
        return "run_rows r", [], filters.where_listed(db, runs)
    if _needs_call_sums(grouping):
        where = filters.where_listed(db, runs)
        return f"({_calls(grouping.part_keys, where, with_figures)}) r", where.values, Where()
    where = filters.where_summed(db, runs).add("r.kind = ?", db.text(grouping.part_keys[0]))
    if grouping.only_with_calls:
        where.add("(r.calls > 0 OR r.usd IS NOT NULL)")
    return "span_sums r", [], where


def _calls(keys: list[str], where: Where, with_figures: bool) -> str:
    """Write a table of the runs' calls, with some `CALL_KEYS`.

    With figures, several rows may share their run and keys. Without, none do.
    """
    columns = ["r.run", "r.started_at", "r.project", *(f"c.{key}" for key in keys)]
    if with_figures:
        columns += ["r.damaged", "c.call_ms"]
        columns += [f"c.{name}" for name in SUMMED_COLUMNS if name != "damaged"]
    select = "SELECT" if with_figures else "SELECT DISTINCT"
    tables = "run_rows r JOIN call_sums c ON c.run = r.run"
    return f"{select} {', '.join(columns)} FROM {tables} {where}"


# The figures


def _count_runs(test: str) -> str:
    return f"count(DISTINCT CASE WHEN {test} THEN r.run END)"


# There a run may have several rows in one group. If damaged, it has at least one unpriced call.
_OF_CALL_SUMS = {
    "runs": "count(DISTINCT r.run)",
    "damaged": _count_runs("r.damaged = 1"),
    "failed_runs": _count_runs(f"r.run IN ({_FAILED_RUNS})"),
    "unpriced": (
        f"sum(r.unpriced) + {_count_runs('r.damaged = 1')}"
        f" - {_count_runs('r.damaged = 1 AND r.unpriced > 0')}"
    ),
}


def _aggregate(grouping: Grouping, figure: str) -> str:
    """Write the aggregate for one of the numbers of a `Tally`."""
    if _needs_call_sums(grouping) and figure in _OF_CALL_SUMS:
        return _OF_CALL_SUMS[figure]
    match figure:
        case "runs":
            return "count(*)"
        case "first_at":
            return "min(r.started_at)"
        case "last_at":
            return "max(r.started_at)"
        case "failed_runs" if grouping.part_keys:
            return f"count(CASE WHEN r.run IN ({_FAILED_RUNS}) THEN 1 END)"
        case "failed_runs":
            return "sum(r.errors)"
    return f"sum(r.{figure})"


def _add_listed(db: SqlTransaction, runs: RunQuery, found: GroupedSum, total: Tally | None) -> None:
    """Add the runs that the index has to those that it lacks. `total` is of all, if known."""
    grouping = found.grouping
    sorts_here = "call_ms" in grouping.figures and _has_few_calls(db, runs, total)
    unlisted = list(found.tallies)
    ways = [_keys_in_sql(db, grouping, key, f"l{n}") for n, key in enumerate(grouping.keys)]
    for keys in itertools.product(*ways):
        rows = _Pass(db, runs, grouping, keys)
        sorts_there = "call_ms" in grouping.figures and not sorts_here
        end = ""
        if grouping.limit is not None and rows.key_columns:
            if not (unlisted or rows.period):
                end = rows.order()
            elif rows.label_index is not None:
                # A label may have as many values as there are runs.
                rows.keep_largest(rows.label_index, unlisted)
        if grouping.numbers and not _add_numbers(db, rows, found, sorts_here, end):
            continue
        if "scores" in grouping.figures:
            scored = _Pass(db, runs, grouping, keys, with_figures=False)
            is_cut = rows.is_narrowed or (end and len(found.tallies) >= (grouping.limit or 0))
            if is_cut and scored.label_index is not None:
                # The limit has left out the other values, whose scores are then of no use.
                scored.keep_labels(scored.label_index, found.tallies)
            _add_scores(db, scored, found, total)
        if sorts_there:
            _sort_call_times(db, _Pass(db, runs, grouping, keys), found)


def _add_numbers(
    db: SqlTransaction, rows: _Pass, found: GroupedSum, with_times: bool, end: str
) -> bool:
    """Add the numbers of one pass. Tell whether it has any run."""
    grouping = rows.grouping
    names = grouping.numbers
    if with_times and "timed" not in grouping.figures:
        # Only a sort in the database needs this count.
        names.remove("timed")
    what = [_aggregate(grouping, name) for name in names]
    what.append(db.joined("r.call_ms") if with_times else "NULL")
    what.append(db.joined("DISTINCT r.sources") if "price_sources" in grouping.figures else "NULL")
    first = len(rows.columns)
    has_runs = False
    for row in rows.select(what, end=end):
        numbers = dict(zip(names, row[first:], strict=False))
        if not numbers["runs"]:
            continue
        has_runs = True
        place = rows.place(row)
        found.add(place, numbers)
        times, sources = row[-2:]
        if times:
            found.call_ms[place] += _decode_times(f"[{times}]")
        if sources:
            found.price_sources.update(json.loads(f"[{sources}]"))
    return has_runs


def _add_scores(db: SqlTransaction, rows: _Pass, found: GroupedSum, total: Tally | None) -> None:
    """Add the scores of one pass."""
    # If they are few, it is quicker to seek each score's run than each run's scores.
    few = (total.runs if total else sum(each.runs for each in found.tallies.values())) // 4
    [(count,)] = db.run(f"SELECT count(*) FROM (SELECT 1 FROM scores LIMIT {few + 1}) AS head")
    if not count:
        return
    tables = "{} JOIN scores s ON s.run = r.run"
    if count <= few and not (rows.is_narrowed or _needs_call_sums(rows.grouping)):
        # SQLite keeps to the order of a cross join, and the range has it read the runs in order.
        tables = "scores s CROSS JOIN {}"
        rows.keep("s.run = r.run AND s.run > 0")
    for row in rows.select(
        what=["count(*)", "sum(s.number)", "min(s.number)"],
        also_by=["s.name", "s.is_bool", "s.label", _ZERO_OR_ONE],
        tables=tables,
    ):
        place = rows.place(row)
        name, is_bool, label, _, *numbers = row[len(rows.columns) :]
        sums = ScoreSum(as_str(name), bool(is_bool), as_str(label), place.period, *numbers)
        found.add_scores(place, sums)


def _sort_call_times(db: SqlTransaction, rows: _Pass, found: GroupedSum) -> None:
    """Find each row's percentiles in a stream of durations that the database sorts."""
    columns = [*rows.columns, "n.value"]
    sql, values = rows.statement(columns, [], f"{{}} CROSS JOIN {db.numbers('r.call_ms')}")
    stream = db.stream(f"{sql} ORDER BY {_positions(columns)}", values)
    for head, group in itertools.groupby(stream, lambda row: row[:-1]):
        place = rows.place(head)
        if place in found.tallies:
            times = heapq.merge((row[-1] for row in group), sorted(found.call_ms[place]))
            found.percentiles[place] = _at(times, *percentile_ranks(found.tallies[place].timed))


def _run_ms(db: SqlTransaction, runs: RunQuery, unlisted: list[float]) -> Percentiles:
    """Find the percentiles of the runs' durations."""
    where = filters.where_listed(db, runs).add("r.by_duration >= 0")
    sql = f"SELECT r.by_duration FROM run_rows r {where}"
    first = [ms for (ms,) in db.stream(f"{sql} LIMIT {_MOST_SORTED_HERE + 1}", where.values)]
    if len(first) <= _MOST_SORTED_HERE:
        return percentiles(first + unlisted)
    [(listed,)] = db.run(f"SELECT count(*) FROM run_rows r {where}", where.values)
    count = listed + len(unlisted)
    # Counting from the longest reads only half.
    rows = db.stream(f"{sql} ORDER BY 1 DESC", where.values)
    times = heapq.merge((ms for (ms,) in rows), sorted(unlisted, reverse=True), reverse=True)
    middle, high = percentile_ranks(count)
    return _at(times, count - 1 - middle, count - 1 - high)


def _at(times: Iterator[float], one: int, other: int) -> Percentiles:
    """Pick the items at two positions of a stream."""
    numbered = enumerate(itertools.islice(times, max(one, other) + 1))
    found = {position: ms for position, ms in numbered if position in (one, other)}
    return found[one], found[other]
