"""Clear what deleted rows leave in a file and its write-ahead log, beside others who use it."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

from spanloom._schema.errors import StoreBusyError, StoreError
from spanloom._stores.files import naming_the_file
from spanloom._stores.sqlite import descriptors, migrations, room
from spanloom._stores.sqlite.connection import Connection
from spanloom._stores.sqlite.pages import DamagedFileError, Pages

T = TypeVar("T")

_PAGES_AT_ONCE = 5000
_FIRST_WAIT_SECONDS = 0.25
# Less than a reader waits for its turn.
_LONGEST_WAIT_SECONDS = 5.0
# A VACUUM of this much takes under a second.
_SMALL_BYTES = 32_000_000
_IDLE_SECONDS = 60


class Cleaner:
    """Clears deleted text from one store.

    It has a connection of its own, so that this process's writers go on while it waits.
    """

    def __init__(self, path: Path, patience: float) -> None:
        self._path = path
        self._patience = patience
        self._connection = Connection(path, writes=True)

    def close(self) -> None:
        self._connection.close()

    def empty_log(self) -> None:
        # An attempt that fails would use up the room that the user has just freed.
        with self._connection.session(self._patience) as db:
            room.check_that_log_fits(db, self._path)
        self._with_empty_log(lambda db: None)

    def clear(self, *, may_vacuum: bool) -> None:
        try:
            self._clear(may_vacuum)
        except DamagedFileError:
            raise StoreError(
                f"{self._path} is damaged, so deleted text may be left in it; "
                "move its runs to a new store with `spanloom export`"
            ) from None

    def _clear(self, may_vacuum: bool) -> None:
        with naming_the_file(self._path), self._file() as file:
            if may_vacuum and self._is_worth_a_vacuum():
                # It only gives room back, and reaches a little more of what older releases left.
                with contextlib.suppress(StoreError):
                    self._vacuum()
            pages, free = self._with_empty_log(lambda db: _survey(file))
            if not pages.is_plain:
                self._vacuum()
                self.empty_log()
                return
            numbers = list(pages.with_remains(free))
            for first in range(0, len(numbers), _PAGES_AT_ONCE):
                self._wipe(pages, numbers[first : first + _PAGES_AT_ONCE])
            os.fsync(file.fileno())
            if not numbers:
                # The log may have taken a page with remains, which a later write has covered.
                self.empty_log()

    @contextlib.contextmanager
    def _file(self) -> Iterator[BinaryIO]:
        """Open the file on a shared descriptor. Closing one of our own drops SQLite's locks."""
        path = self._path.resolve()
        descriptor = descriptors.take(path, path, is_writable=True)
        try:
            with open(descriptor.number, "r+b", buffering=0, closefd=False) as file:
                yield file
        finally:
            descriptors.give_back(descriptor)

    def _wipe(self, pages: Pages, numbers: list[int]) -> None:
        def wipe(db: sqlite3.Connection) -> None:
            # A user may have deleted the store meanwhile, and our lock would be on a new one.
            # Or a VACUUM of theirs may have changed its kind.
            if pages.is_of(self._path) and pages.is_plain:
                pages.wipe(numbers)
                # Any commit makes other connections forget the pages that they have cached.
                db.execute(f"PRAGMA user_version = {migrations.version_of(db, self._path)}")

        self._with_empty_log(wipe)
        time.sleep(0.01)

    def _with_empty_log(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work` while we hold the write lock, and everything is in the file itself."""
        log = Path(f"{self._path.resolve()}-wal")
        give_up = time.monotonic() + self._patience
        wait = _FIRST_WAIT_SECONDS
        while True:
            wait = min(wait, self._patience)
            with (
                contextlib.suppress(StoreBusyError),
                self._connection.session(wait, without_readers=True) as db,
            ):
                is_busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                with self._connection.transaction(db):
                    if not (is_busy or (log.exists() and log.stat().st_size)):
                        return work(db)
            if time.monotonic() >= give_up:
                raise StoreBusyError(
                    f"someone keeps reading {self._path}, so the old text is still in its "
                    "write-ahead log; repeat the command when they are done"
                )
            # Those whom we have held up get their turn.
            time.sleep(wait / 2)
            wait = min(wait * 2, _LONGEST_WAIT_SECONDS)

    def _is_worth_a_vacuum(self) -> bool:
        with self._connection.session(self._patience) as db:
            [(size, count, free)] = db.execute(
                "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
            )
            used = size * (count - free)
            # One copy is temporary, and another goes through the log.
            if room.free_bytes(self._path) < 2.5 * used:
                return False
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'needs_vacuum'").fetchall():
                return True
            if free < count / 10:
                return False
            if used <= _SMALL_BYTES:
                return True
            [(written_at,)] = db.execute("SELECT coalesce(max(written_at), 0) FROM runs")
            return bool(written_at / 1e6 < time.time() - _IDLE_SECONDS)

    def _vacuum(self) -> None:
        with self._connection.session(self._patience) as db:
            db.execute("PRAGMA secure_delete = ON")
            db.execute("VACUUM")
            db.execute("DROP TABLE IF EXISTS needs_vacuum")


def _survey(file: BinaryIO) -> tuple[Pages, dict[int, int]]:
    pages = Pages(file)
    return pages, pages.free_list()
