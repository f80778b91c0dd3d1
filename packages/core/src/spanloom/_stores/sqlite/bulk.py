"""Many rows in few statements.

Python gives up its lock for each statement, and a busy app takes 5 ms or more to hand it back.
"""

import functools
import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

# Few enough that each statement stays in sqlite3's cache.
_ROW_COUNTS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512)


@functools.cache
def _with_places(sql: str, width: int, count: int) -> str:
    return sql.format(",".join([f"(?{',?' * (width - 1)})"] * count))


def statements(
    db: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]
) -> Iterator[tuple[str, list[Any]]]:
    """`sql` has `{}` where the rows go. The last row may be repeated, which must do no harm."""
    if not rows:
        return
    width = len(rows[0])
    room = db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width
    most = max(count for count in _ROW_COUNTS if count <= room)
    for first in range(0, len(rows), most):
        some = list(rows[first : first + most])
        count = next(count for count in _ROW_COUNTS if count >= len(some))
        some += some[-1:] * (count - len(some))
        yield _with_places(sql, width, count), list(itertools.chain.from_iterable(some))


def put(db: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]) -> None:
    for statement in statements(db, sql, rows):
        db.execute(*statement)
