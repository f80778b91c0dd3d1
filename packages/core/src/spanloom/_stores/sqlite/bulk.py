"""Many rows in few statements.

Python gives up its lock for each statement, and a busy app takes 5 ms to hand it back.
"""

import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

_MOST_ROWS = 256


def statements(
    db: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]
) -> Iterator[tuple[str, list[Any]]]:
    """`sql` has `{}` where the rows go. Their counts are powers of two, so that it is cached."""
    done = 0
    while done < len(rows):
        width = len(rows[0])
        room = min(db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width, _MOST_ROWS)
        count = 1 << min(room, len(rows) - done).bit_length() - 1
        places = ",".join([f"(?{',?' * (width - 1)})"] * count)
        yield sql.format(places), list(itertools.chain.from_iterable(rows[done : done + count]))
        done += count


def put(db: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]) -> None:
    for statement in statements(db, sql, rows):
        db.execute(*statement)
