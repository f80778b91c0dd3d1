"""PostgreSQL's dialect.

User's text is kept as bytes, since `text` holds no NUL, and only the database's own script.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat

from spanloom import Event
from spanloom_postgres import _migrations

Row = Sequence[Any]

_NOT_ASCII = re.compile("[^\0-\x7f]+")
_column_types: dict[str, list[str]] = {}


def _ascii(words: str) -> str:
    """Write all but ASCII as capital hex digits. Words are in lower case, so none is mistaken."""
    return _NOT_ASCII.sub(lambda found: found[0].encode().hex().upper(), words)


def _query(sql: str) -> bytes:
    return sql.replace("?", "%b").encode()


def _columns(rows: Sequence[Row], types: list[str]) -> list[list[Any]]:
    """Turn rows into columns, with text as bytes wherever the column holds bytes."""
    columns = []
    for kind, values in zip(types, zip(*rows, strict=True), strict=True):
        if kind == "bytea":
            columns.append([each.encode() if type(each) is str else each for each in values])
        else:
            columns.append(list(values))
    return columns


class Transaction:
    """Runs the SQL store's statements on one connection."""

    skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self._db = db

    def run(self, sql: str, values: Row = ()) -> list[Row]:
        cursor = self._db.execute(_query(sql), values, binary=True)
        return cursor.fetchall() if cursor.description else []

    def stream(self, sql: str, values: Row = ()) -> Iterator[Row]:
        with self._db.cursor("rows", binary=True) as cursor:
            cursor.itersize = 2000
            yield from cursor.execute(_query(sql), values)

    def among(self, sql: str, listed: Row, values: Row = ()) -> list[Row]:
        return self.run(sql.format("= ANY(?)"), [*values, list(listed)]) if listed else []

    def _types(self, table: str) -> list[str]:
        """Return the column types of a table, given as `name` or `name (column, ...)`."""
        if table not in _column_types:
            name, _, columns = table.partition(" ")
            empty = self._db.execute(_query(f"SELECT {columns[1:-1] or '*'} FROM {name} LIMIT 0"))
            _column_types[table] = [column.type_display for column in empty.description or ()]
        return _column_types[table]

    def insert(
        self, table: str, rows: Sequence[Row], conflict: str = "", *, idempotent: bool = False
    ) -> None:
        if not rows:
            return
        types = self._types(table)
        columns = _columns(rows, types)
        if conflict:
            name, _, names = table.partition(" ")
            arrays = ", ".join(f"?::{kind}[]" for kind in types)
            given = f"SELECT * FROM unnest({arrays})"
            self.run(f"INSERT INTO {name} AS old {names} {given} {conflict}", columns)
            return
        cursor = self._db.cursor()
        # For `bytea`, psycopg would otherwise choose a dumper that is written in Python.
        cursor.adapters.register_dumper(bytes, cursor.adapters.get_dumper(bytes, PyFormat.BINARY))
        with cursor.copy(_query(f"COPY {table} FROM STDIN (FORMAT binary)")) as copy:
            copy.set_types(types)
            for row in zip(*columns, strict=True):
                copy.write_row(row)

    def text(self, value: str) -> object:
        return value.encode()

    def joined(self, expression: str) -> str:
        return f"string_agg({expression}, ',')"

    def numbers(self, column: str) -> str:
        return f"unnest(string_to_array({column}, ',')::float8[]) n (value)"

    def put_words(self, runs: Iterable[tuple[int, list[str]]]) -> None:
        with self._db.cursor().copy("COPY words FROM STDIN") as copy:
            for key, words in runs:
                copy.write_row((key, _ascii(" ".join(words))))

    def with_words(self, beginnings: list[str]) -> tuple[str, object]:
        # These make the index find the words, and not a walk through every run's.
        self._db.execute("SET LOCAL enable_seqscan = off")
        sql = "SELECT rowid FROM words WHERE body @@ ?::tsquery OFFSET 0"
        return sql, " & ".join(f"'{_ascii(each)}':*" for each in beginnings)

    def has_table(self, name: str) -> bool:
        return _migrations.has_table(self._db, name)

    def old_events(self, run: int) -> list[Event]:
        return _migrations.old_events(self._db, run)

    def drop_old_tables(self) -> None:
        _migrations.drop_old_tables(self._db)
