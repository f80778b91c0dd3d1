"""SQLite's dialect, with many rows in few statements.

Python gives up its lock for each statement, and a busy app takes 5 ms or more to hand it back.
"""

import bisect
import functools
import itertools
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from spanloom._schema.events import Event
from spanloom._stores.sql.database import Row
from spanloom._stores.sqlite import migrations

# Few enough that each statement stays in sqlite3's cache.
_COUNTS = (*range(1, 17), 24, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512)


@functools.cache
def _insertion(table: str, width: int, count: int, conflict: str) -> str:
    name, _, columns = table.partition(" ")
    places = ",".join([f"(?{',?' * (width - 1)})"] * count)
    # An error ends the whole transaction, so SQLite need not copy pages to undo one statement.
    return f"INSERT OR FAIL INTO {name} AS old {columns} VALUES {places} {conflict}"


class Transaction:
    skip_locked = ""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def run(self, sql: str, values: Row = ()) -> list[Row]:
        return self._db.execute(sql, values).fetchall()

    def stream(self, sql: str, values: Row = ()) -> Iterator[Row]:
        return self._db.execute(sql, values)

    def _pieces(self, items: Row, width: int, may_repeat: bool) -> Iterator[Row]:
        """Cut items into pieces of the usual lengths, if need be by repeating the last item."""
        room = self._db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width
        longest = _COUNTS[bisect.bisect_left(_COUNTS, room) - 1]
        first = 0
        while first < len(items):
            left = min(len(items) - first, longest)
            if may_repeat:
                count = _COUNTS[bisect.bisect_left(_COUNTS, left)]
            else:
                count = left = _COUNTS[bisect.bisect_right(_COUNTS, left) - 1]
            piece = list(items[first : first + left])
            first += left
            yield piece + piece[-1:] * (count - left)

    def among(self, sql: str, listed: Row, values: Row = ()) -> list[Row]:
        found = []
        for some in self._pieces(listed, 1, may_repeat=True):
            found += self.run(sql.format(f"IN (?{',?' * (len(some) - 1)})"), [*values, *some])
        return found

    def insert(
        self, table: str, rows: Sequence[Row], conflict: str = "", *, idempotent: bool = False
    ) -> None:
        width = len(rows[0]) if rows else 1
        for some in self._pieces(rows, width, may_repeat=idempotent):
            values = list(itertools.chain.from_iterable(some))
            self._db.execute(_insertion(table, width, len(some), conflict), values)

    def text(self, value: str) -> object:
        return value

    def joined(self, expression: str) -> str:
        return f"group_concat({expression})"

    def numbers(self, column: str) -> str:
        return f"json_each('[' || {column} || ']') n"

    def put_words(self, runs: Iterable[tuple[int, list[str]]]) -> None:
        self.insert("words (rowid, body)", [(key, " ".join(words)) for key, words in runs])

    def with_words(self, beginnings: list[str]) -> tuple[str, object]:
        return "SELECT rowid FROM words(?)", " ".join(f'"{each}"*' for each in beginnings)

    def has_table(self, name: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def old_events(self, run: int) -> list[Event]:
        return migrations.old_events(self._db, run)

    def drop_old_tables(self) -> None:
        migrations.drop_old_tables(self._db)
