"""What the SQL store needs from a database."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from spanloom._schema.errors import StoreError
from spanloom._schema.events import Event

Row = Sequence[Any]

# `runs.indexed` says how far a run has come.
OLD = -1
"""Some of its events are still in the tables of format 1."""
PENDING = 0
LISTED = 1
"""It is in the index, but for its words and findings."""
SEARCHABLE = 2
AWAITED = 3
"""Only scores have arrived, so there is nothing to index."""

INDEX_TABLES = (
    "summaries",
    "run_rows",
    "span_rows",
    "span_peaks",
    "labels",
    "span_sums",
    "call_sums",
    "scores",
)

# `runs.root` is 0, or says what has come of the root span, or that nothing has come but scores.
ONLY_SCORES = -1
STARTED = 1
ENDED = 2


class NoRoomError(StoreError):
    """A transaction was undone because the disk is full. A smaller one may fit."""


class SqlTransaction(Protocol):
    """Statements have `?` for each value. User's text may come back as UTF-8 bytes."""

    skip_locked: str
    """Ends a SELECT so that it claims its rows, and passes over those that others hold."""

    def run(self, sql: str, values: Row = ()) -> list[Row]: ...

    def stream(self, sql: str, values: Row = ()) -> Iterator[Row]:
        """For more rows than memory should hold."""

    def among(self, sql: str, listed: Row, values: Row = ()) -> list[Row]:
        """`{}`, after the last `?`, tests for one of `listed`. It may run once for each piece."""

    def insert(
        self, table: str, rows: Sequence[Row], conflict: str = "", *, idempotent: bool = False
    ) -> None:
        """`table` may name its columns. The clause `conflict` calls the stored row `old`.

        If it is `idempotent`, a row may be given twice.
        """

    def text(self, value: str) -> object:
        """The value to compare with a column of user's text."""

    def joined(self, expression: str) -> str:
        """The aggregate that joins texts with commas."""

    def numbers(self, column: str) -> str:
        """A table `n`, with a `value` for each of the numbers that the column joins with commas."""

    def put_words(self, runs: Iterable[tuple[int, list[str]]]) -> None:
        """Fill the table `words`, whose `rowid` is the run."""

    def with_words(self, beginnings: list[str]) -> tuple[str, object]:
        """A SELECT of the runs that have such words, and its one value."""

    def has_table(self, name: str) -> bool: ...

    def old_events(self, run: int) -> list[Event]: ...

    def drop_old_tables(self) -> None: ...


class SqlDatabase(Protocol):
    """Raises StoreBusyError when waiting may help, and ValueError when the data is at fault."""

    name: str
    """For messages."""

    def reading(self) -> AbstractContextManager[SqlTransaction | None]:
        """One unchanging view, or None while nothing has been stored."""

    def writing(
        self, *, patient: bool = False, alone: bool = False
    ) -> AbstractContextManager[SqlTransaction]:
        """`patient` waits longer for a lock. `alone` keeps every other writer out."""

    def has_room(self) -> bool:
        """False while the index must wait, as on a disk that is nearly full."""

    def erase_free_space(self, *, patient: bool = True) -> None:
        """Leave no trace of deleted rows, as far as the database can."""

    def close(self) -> None: ...


def as_str(value: Any) -> Any:
    return value.decode() if type(value) is bytes else value
