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
from spanloom._stores.sql.loading import RUNS_AT_ONCE, STORED, Stored, load

UNLISTED, WITHOUT_WORDS = f"indexed < {LISTED}", f"indexed = {LISTED}"


class Where:
    def __init__(self) -> None:
        self.tests: list[str] = []
        self.values: list[Any] = []

    def add(self, test: str, *values: Any) -> "Where":
        """Nothing is added if a value is None."""
        if None not in values:
            self.tests.append(test)
            self.values += values
        return self

    def __str__(self) -> str:
        return f"WHERE {' AND '.join(self.tests)}" if self.tests else ""


def text(db: SqlTransaction, value: str | None) -> object:
    return None if value is None else db.text(value)


def sort_columns(table: str, sort: str) -> list[str]:
    return [*([] if sort == "started" else [f"{table}.by_{sort}"]), f"{table}.started_at"]


def descending(columns: list[str], limit: int | None) -> str:
    order = ", ".join(f"{column} DESC" for column in columns)
    return f"ORDER BY {order}" + ("" if limit is None else f" LIMIT {int(limit)}")


def add_before(where: Where, columns: list[str], place: tuple[Any, ...] | None) -> None:
    if place:
        values = place[-len(columns) :]
        where.add(f"{columns[0]} <= ?", values[0])
        where.add(f"({', '.join(columns)}) < ({', '.join('?' * len(columns))})", *values)


def _scope(db: SqlTransaction, query: RunQuery, table: str) -> Where:
    """The filters that `runs` can apply too."""
    where = Where().add(f"{table}.project = ?", text(db, query.project))
    where.add(f"{table}.started_at >= ?", query.since and to_micros(query.since))
    where.add(f"{table}.started_at < ?", query.until and to_micros(query.until))
    if prefix := query.id_prefix:
        bounds = (prefix, f"{prefix}~") if prefix.isascii() and prefix.isalnum() else ("", "")
        key = "key" if table == "runs" else "run"
        where.add(f"{table}.{key} IN (SELECT key FROM runs WHERE id >= ? AND id < ?)", *bounds)
    return where


def where_listed(db: SqlTransaction, query: RunQuery) -> Where:
    """On `run_rows` as `r`. Unless `is_exact`, it lets through more than the answer."""
    where = _scope(db, query, "r").add("r.status = ?", text(db, in_labels(query).status))
    where.add("r.by_cost >= ?", query.min_cost and max(query.min_cost, 0))
    for label in sorted(labels_wanted(query)):
        labelled = "SELECT run FROM labels WHERE name = ? AND value = ?"
        where.add(f"r.run IN ({labelled})", *map(db.text, label))
    for others in others_wanted(query):
        test, values = _other_than(*others)
        where.add(test, *map(db.text, values))
    for name, sign, wanted in query.scores:
        column, value = (
            ("label", db.text(wanted)) if isinstance(wanted, str) else ("number", wanted)
        )
        if sign not in COMPARISONS:
            raise SettingError(f"scores cannot be compared by {sign!r}")
        scored = f"SELECT run FROM scores WHERE name = ? AND {column} {sign} ?"
        where.add(f"r.run IN ({scored})", db.text(name), value)
    if query.words and (words := Search.of(query.words).words):
        sql, value = db.with_words(words)
        where.add(f"r.run IN ({sql})", value)
    elif query.words:
        where.add("1 = 0")
    add_before(where, [*sort_columns("r", query.sort), "r.id"], place_before(query))
    return where


def where_summed(db: SqlTransaction, query: RunQuery) -> Where:
    """The same on `span_sums` as `r`."""
    where, listed = _scope(db, query, "r"), where_listed(db, query)
    if listed.tests != where.tests:
        # The plus keeps the database from seeking each run, where one pass is quicker.
        where.add(f"+r.run IN (SELECT r.run FROM run_rows r {listed})", *listed.values)
    return where


def _other_than(name: str, listed: list[str], or_without: bool) -> tuple[str, list[str]]:
    other = f"NOT IN ({', '.join('?' * len(listed))})" if listed else "IS NOT NULL"
    if name in ("project", "status"):
        return f"r.{name} {other}", listed
    if name.startswith(SCORE):
        scored = f"SELECT run FROM scores WHERE name = ? AND label {other}"
        return f"r.run IN ({scored})", [name.removeprefix(SCORE), *listed]
    labelled = f"SELECT run FROM labels WHERE name = ? AND value {other}"
    labelled += " UNION ALL SELECT run FROM labels WHERE name = ? AND value = ?" * or_without
    return f"r.run IN ({labelled})", [name, *listed, *["without", name] * or_without]


def is_exact(query: RunQuery) -> bool:
    return not (query.text or (query.words and Search.of(query.words).phrases))


def next_in_scope(
    db: SqlTransaction, query: RunQuery, state: str, last: Stored | None
) -> list[Stored]:
    """The newest runs in this state after `last`, among those that the query may match."""
    where, columns = _scope(db, query, "runs").add(state), ["runs.started_at", "runs.id"]
    add_before(where, columns, place_before(query) if query.sort == "started" else None)
    add_before(where, columns, last and (last.started_at, last.id))
    sql = f"SELECT {STORED} FROM runs {where} {descending(columns, RUNS_AT_ONCE)}"
    return [Stored(*row) for row in db.run(sql, where.values)]


def count_in_scope(db: SqlTransaction, query: RunQuery, state: str) -> int:
    where = _scope(db, query, "runs").add(state)
    return int(db.run(f"SELECT count(*) FROM runs {where}", where.values)[0][0])


def _unindexed(db: SqlTransaction, query: RunQuery, state: str) -> Iterator[Run]:
    last = None
    while page := next_in_scope(db, query, state, last):
        yield from _read(db, query, page, last is None)
        last = page[-1]


def _candidates(db: SqlTransaction, query: RunQuery) -> Iterator[Run]:
    columns, place = [*sort_columns("r", query.sort), "r.id"], None
    while True:
        add_before(where := where_listed(db, query), columns, place)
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
    # Often the first is all that is wanted.
    for some in (page[:1], page[1:]) if is_first else (page,):
        yield from matching(query, load(db, some, needs_content(query), query.text))


def read_one_by_one(db: SqlTransaction, query: RunQuery) -> list[Iterator[Run]]:
    """The matching runs that SQL leaves to Python. If sorted by start, each stream is in order.

    Those still running are always among them, so `lost` is decided on reading.
    """
    states = [UNLISTED, WITHOUT_WORDS] if query.words or wants_findings(query) else [UNLISTED]
    if query.status == scores.AWAITED:
        states = [f"indexed = {AWAITED}"]
    streams = [_unindexed(db, query, state) for state in states]
    return streams if is_exact(query) else [*streams, _candidates(db, query)]


def unanswered(db: SqlTransaction, query: RunQuery) -> Iterator[Run]:
    """The same, in no order."""
    return itertools.chain(*read_one_by_one(db, query))


def read_all(db: SqlTransaction, query: RunQuery) -> Iterator[Run]:
    """Read every matching run, also those for which the index could answer."""
    yield from unanswered(db, query)
    if is_exact(query):
        yield from _candidates(db, query)
