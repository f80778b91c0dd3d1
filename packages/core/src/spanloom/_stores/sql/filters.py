"""A query's filters as SQL, and the runs that the index cannot answer for."""

import itertools
from collections.abc import Iterator
from typing import Any

from spanloom._runs.labels import SCORE, in_labels, labels_wanted, others_wanted, wants_findings
from spanloom._runs.order import place_before
from spanloom._runs.scores import COMPARISONS
from spanloom._runs.search import matching, needs_content
from spanloom._runs.words import Search
from spanloom._schema import scores
from spanloom._schema.errors import SettingError
from spanloom._schema.events import to_micros
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import Run
from spanloom._stores.sql.database import AWAITED, LISTED, SqlTransaction
from spanloom._stores.sql.event_rows import RUNS_AT_ONCE, STORED, Stored, load

UNLISTED = f"indexed < {LISTED}"
WITHOUT_WORDS = f"indexed = {LISTED}"
_LABELLED = "SELECT run FROM labels WHERE name = ? AND value = ?"
_CONTENT_REMOVED = "SELECT 1 FROM labels c WHERE c.run = r.run AND c.name = 'content'"
_NOTHING = "1 = 0"


class Where:
    """A WHERE clause, with the values of its tests."""

    def __init__(self) -> None:
        self.tests: list[str] = []
        self.values: list[Any] = []

    def add(self, test: str, *values: Any) -> "Where":
        """Add a test, unless one of its values is None."""
        if None not in values:
            self.tests.append(test)
            self.values += values
        return self

    def add_before(self, columns: list[str], place: tuple[Any, ...] | None) -> "Where":
        """Keep the rows that come after `place`, when the columns are in descending order."""
        if place:
            values = place[-len(columns) :]
            self.add(f"{columns[0]} <= ?", values[0])
            self.add(f"({', '.join(columns)}) < ({_marks(columns)})", *values)
        return self

    def __str__(self) -> str:
        return f"WHERE {' AND '.join(self.tests)}" if self.tests else ""


def _marks(values: list[str]) -> str:
    return ", ".join("?" * len(values))


def text(db: SqlTransaction, value: str | None) -> object:
    """Give the value to compare with a column of user's text, or None for no test."""
    return None if value is None else db.text(value)


def sort_columns(table: str, sort: str) -> list[str]:
    if sort == "started":
        return [f"{table}.started_at"]
    return [f"{table}.by_{sort}", f"{table}.started_at"]


def descending(columns: list[str], limit: int | None) -> str:
    order = "ORDER BY " + ", ".join(f"{column} DESC" for column in columns)
    return order if limit is None else f"{order} LIMIT {int(limit)}"


# The filters


def where_listed(db: SqlTransaction, query: RunQuery) -> Where:
    """Write every filter, on `run_rows` as `r`. Unless `is_exact`, it lets through too much."""
    where = _scope(db, query, "r")
    where.add("r.status = ?", text(db, in_labels(query).status))
    if query.min_cost is not None:
        where.add("r.by_cost >= ?", max(query.min_cost, 0))
    for name, value in sorted(labels_wanted(query)):
        where.add(f"r.run IN ({_LABELLED})", db.text(name), db.text(value))
    if query.content_removed is not None:
        exists = "EXISTS" if query.content_removed else "NOT EXISTS"
        where.add(f"{exists} ({_CONTENT_REMOVED})")
    for others in others_wanted(query):
        test, values = _other_than(*others)
        where.add(test, *map(db.text, values))
    for name, sign, wanted in query.scores:
        _add_score(db, where, name, sign, wanted)
    if query.words:
        _add_words(db, where, Search.of(query.words).words)
    return where.add_before([*sort_columns("r", query.sort), "r.id"], place_before(query))


def where_summed(db: SqlTransaction, query: RunQuery) -> Where:
    """Write every filter, on `span_sums` as `r`."""
    where = _scope(db, query, "r")
    listed = where_listed(db, query)
    if listed.tests != where.tests:
        # The plus keeps the database from seeking each run, where one pass is quicker.
        where.add(f"+r.run IN (SELECT r.run FROM run_rows r {listed})", *listed.values)
    return where


def is_exact(query: RunQuery) -> bool:
    """Tell whether the index can answer a query. It knows neither phrases nor parts of words."""
    return not (query.text or (query.words and Search.of(query.words).phrases))


def _scope(db: SqlTransaction, query: RunQuery, table: str) -> Where:
    """Write the filters that the table `runs` can apply too."""
    where = Where().add(f"{table}.project = ?", text(db, query.project))
    where.add(f"{table}.started_at >= ?", query.since and to_micros(query.since))
    where.add(f"{table}.started_at < ?", query.until and to_micros(query.until))
    prefix = query.id_prefix
    if prefix and prefix.isascii() and prefix.isalnum():
        key = "runs.key" if table == "runs" else f"{table}.run"
        where.add(f"{key} IN (SELECT key FROM runs WHERE id >= ? AND id < ?)", prefix, f"{prefix}~")
    elif prefix:
        where.add(_NOTHING)
    return where


def _other_than(name: str, listed: list[str], or_without: bool) -> tuple[str, list[str]]:
    """Write the test for a value of `name` that is not listed, and give the values for it."""
    other = f"NOT IN ({_marks(listed)})" if listed else "IS NOT NULL"
    if name in ("project", "status"):
        return f"r.{name} {other}", listed
    if name.startswith(SCORE):
        scored = f"SELECT run FROM scores WHERE name = ? AND label {other}"
        return f"r.run IN ({scored})", [name.removeprefix(SCORE), *listed]
    labelled = f"SELECT run FROM labels WHERE name = ? AND value {other}"
    if or_without:
        return f"r.run IN ({labelled} UNION ALL {_LABELLED})", [name, *listed, "without", name]
    return f"r.run IN ({labelled})", [name, *listed]


def _add_score(db: SqlTransaction, where: Where, name: str, sign: str, wanted: float | str) -> None:
    if sign not in COMPARISONS:
        raise SettingError(f"scores cannot be compared by {sign!r}")
    scored = "SELECT run FROM scores WHERE name = ?"
    if isinstance(wanted, str):
        where.add(f"r.run IN ({scored} AND label {sign} ?)", db.text(name), db.text(wanted))
    else:
        where.add(f"r.run IN ({scored} AND number {sign} ?)", db.text(name), wanted)


def _add_words(db: SqlTransaction, where: Where, words: list[str]) -> None:
    if words:
        sql, value = db.with_words(words)
        where.add(f"r.run IN ({sql})", value)
    else:
        where.add(_NOTHING)


# The runs that SQL leaves to Python


def read_one_by_one(db: SqlTransaction, query: RunQuery) -> list[Iterator[Run]]:
    """Read the matching runs for which the index cannot answer, in a few streams.

    If sorted by start, each stream is in order. The runs that are still running are always among
    them, so `lost` is decided on reading.
    """
    if query.status == scores.AWAITED:
        states = [f"indexed = {AWAITED}"]
    elif query.words or wants_findings(query):
        states = [UNLISTED, WITHOUT_WORDS]
    else:
        states = [UNLISTED]
    streams = [_unindexed(db, query, state) for state in states]
    if not is_exact(query):
        streams.append(_candidates(db, query))
    return streams


def unanswered(db: SqlTransaction, query: RunQuery) -> Iterator[Run]:
    """Read the same runs, in no order."""
    return itertools.chain(*read_one_by_one(db, query))


def read_all(db: SqlTransaction, query: RunQuery) -> Iterator[Run]:
    """Read every matching run, also those for which the index could answer."""
    yield from unanswered(db, query)
    if is_exact(query):
        yield from _candidates(db, query)


def next_in_scope(
    db: SqlTransaction, query: RunQuery, state: str, last: Stored | None
) -> list[Stored]:
    """List the newest runs in this state after `last`, among those that the query may match."""
    columns = ["runs.started_at", "runs.id"]
    where = _scope(db, query, "runs").add(state)
    if query.sort == "started":
        where.add_before(columns, place_before(query))
    if last:
        where.add_before(columns, (last.started_at, last.id))
    sql = f"SELECT {STORED} FROM runs {where} {descending(columns, RUNS_AT_ONCE)}"
    return [Stored(*row) for row in db.run(sql, where.values)]


def count_in_scope(db: SqlTransaction, query: RunQuery, state: str) -> int:
    """Count the runs in this state, among those that the query may match."""
    where = _scope(db, query, "runs").add(state)
    [(count,)] = db.run(f"SELECT count(*) FROM runs {where}", where.values)
    return int(count)


def _unindexed(db: SqlTransaction, query: RunQuery, state: str) -> Iterator[Run]:
    last = None
    while page := next_in_scope(db, query, state, last):
        yield from _read(db, query, page, last is None)
        last = page[-1]


def _candidates(db: SqlTransaction, query: RunQuery) -> Iterator[Run]:
    """Read the runs that the index lets through, and keep those that match."""
    columns = [*sort_columns("r", query.sort), "r.id"]
    place = None
    while True:
        where = where_listed(db, query).add_before(columns, place)
        rows = db.run(
            f"SELECT {STORED}, {', '.join(columns)} FROM run_rows r JOIN runs ON runs.key = r.run"
            f" {where} {descending(columns, RUNS_AT_ONCE)}",
            where.values,
        )
        if not rows:
            return
        yield from _read(db, query, [Stored(*row[: -len(columns)]) for row in rows], place is None)
        place = tuple(rows[-1][-len(columns) :])


def _read(db: SqlTransaction, query: RunQuery, page: list[Stored], is_first: bool) -> Iterator[Run]:
    # Often the very first run is all that is wanted.
    pieces = [page[:1], page[1:]] if is_first else [page]
    for some in pieces:
        yield from matching(query, load(db, some, needs_content(query), query.text))
