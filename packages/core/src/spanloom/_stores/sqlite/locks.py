"""The locks that keep a store whole when the app opens its files.

SQLite uses POSIX locks. If any thread closes the database or its `-shm` file, as a search, a copy
or a zip of the folder does, they are all gone, and SQLite does not notice. Another process could
then delete the log that we write to, write beside us, or overwrite the pages that we are reading.

So each connection doubles SQLite's locks with ones that last. They are on the bytes that
https://sqlite.org/walformat.html describes, so every program that uses SQLite heeds them.
"""

import contextlib
import os
import sqlite3
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from spanloom._schema.errors import StoreBusyError
from spanloom._stores.sqlite import descriptors
from spanloom._stores.sqlite.descriptors import Descriptor, Range

# In the database. While this is shared, a connection that closes leaves the log in place.
_LOG_IN_USE = Range(0x40000002, 510)
# These two are Spanloom's own. One connection at a time opens or closes the log, and one writes.
_DOOR = Range(0x40000200)
_TURN = Range(0x40000202)
# So is this. While it is held, no reader starts.
_PAUSE = Range(0x40000204)

# In the log's index, the `-shm` file. While each is shared, nobody can do what it is named for.
_WRITE = Range(120)
_CHECKPOINT = Range(123)
_RESTART_LOG = Range(127)
_RESET_INDEX = Range(128)

# The index starts with two copies of a header, which each commit changes.
_HEADER_SIZE = 48
_CLOSING_SECONDS = 0.5


class Locks:
    """SQLite's own locks and no more, for systems where we cannot or need not add any."""

    # A lock on Windows belongs to its handle. Elsewhere, only a new connection is sure of its own.
    lasts_between_sessions = sys.platform == "win32"
    is_inherited = False

    def join_log(self, db: sqlite3.Connection, wait: float) -> bool:
        """Open the write-ahead log and keep others from removing it. False if there is none."""
        return False

    def turn(self, wait: float, *, exclusive: bool) -> contextlib.AbstractContextManager[None]:
        """Keep Spanloom's other writers out, also from checkpoints and a `VACUUM`."""
        return contextlib.nullcontext()

    def reading(
        self, db: sqlite3.Connection, wait: float
    ) -> contextlib.AbstractContextManager[None]:
        """Keep the pages of a read transaction that starts in the block as they are."""
        return contextlib.nullcontext()

    def without_readers(
        self, db: sqlite3.Connection, wait: float
    ) -> contextlib.AbstractContextManager[None]:
        """Hold back new readers, and wait for the others. Else some may always be reading."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def transaction(self, db: sqlite3.Connection, wait: float) -> Iterator[None]:
        """Begin a write transaction, which commits at the block's end."""
        db.execute("BEGIN IMMEDIATE")
        with db:
            yield

    def remove_old_index(self) -> None:
        """Call before the first write to an empty database."""

    def close(self, db: sqlite3.Connection) -> None:
        db.close()


class _LastingLocks(Locks):
    def __init__(self, path: Path, file: Descriptor) -> None:
        self._path = path
        self._index_path = Path(f"{path}-shm")
        self._file = file
        self._index: Descriptor | None = None
        self._has_joined = False

    @property
    def lasts_between_sessions(self) -> bool:  # type: ignore[override]
        return self._has_joined

    @property
    def is_inherited(self) -> bool:  # type: ignore[override]
        return not self._file.is_open

    def _wait_for(self, attempt: Callable[[], bool], wait: float) -> None:
        deadline = time.monotonic() + wait
        while not attempt():
            if time.monotonic() >= deadline:
                raise StoreBusyError(f"{self._path} is locked by another process")
            time.sleep(0.002)

    @contextlib.contextmanager
    def _holding(
        self, file: Descriptor, where: Range, wait: float, *, exclusive: bool = False
    ) -> Iterator[None]:
        self._wait_for(lambda: file.try_lock(where, exclusive=exclusive), wait)
        try:
            yield
        finally:
            file.unlock(where)

    def _has_log(self) -> bool:
        header = os.pread(self._file.number, 20, 0)
        if not (header.startswith(b"SQLite format 3\0") and header.endswith(b"\2\2")):
            return False
        # A journal means that the switch to a log is under way, or must be rolled back.
        try:
            return os.path.getsize(f"{self._path}-journal") == 0
        except FileNotFoundError:
            return True

    def join_log(self, db: sqlite3.Connection, wait: float) -> bool:
        if not self._has_joined and self._has_log():
            with self._holding(self._file, _DOOR, wait, exclusive=True):
                self._wait_for(lambda: self._file.try_lock(_LOG_IN_USE), wait)
                self._join_index(wait)
                # The first read rebuilds the index if need be, which two must not do at once.
                db.execute("PRAGMA user_version").fetchall()
            self._has_joined = True
        elif self._has_joined and self._index is None:
            self._join_index(wait)
        return self._has_joined

    def _join_index(self, wait: float) -> None:
        is_writable = self._file.is_writable
        mode = stat.S_IMODE(self._file.facts.st_mode) if is_writable else None
        try:
            index = descriptors.take(
                self._index_path, self._path, is_writable=is_writable, mode=mode
            )
        except OSError:
            # SQLite either reads without a shared index, or says what is wrong.
            return
        try:
            if is_writable and index.try_lock(_RESET_INDEX, exclusive=True):
                # Nobody has the store open, so the index may be stale. Our lock will hide that
                # from SQLite, which also rebuilds an index that has no header.
                if os.fstat(index.number).st_size:
                    os.pwrite(index.number, bytes(2 * _HEADER_SIZE), 0)
            elif not is_writable and not index.is_locked_by_another(_RESET_INDEX):
                return
            self._wait_for(lambda: index.try_lock(_RESET_INDEX), wait)
            self._index = index
        finally:
            if self._index is None:
                descriptors.give_back(index)

    def turn(self, wait: float, *, exclusive: bool) -> contextlib.AbstractContextManager[None]:
        return self._holding(self._file, _TURN, wait, exclusive=exclusive)

    @contextlib.contextmanager
    def reading(self, db: sqlite3.Connection, wait: float) -> Iterator[None]:
        if not self.join_log(db, wait):
            with self.turn(wait, exclusive=False):
                # The writer that we waited for may have started the log.
                if not self.join_log(db, wait):
                    yield
                    return
        with contextlib.ExitStack() as stack:
            if self._index is not None:
                self._wait_for(lambda: not self._file.is_locked_by_another(_PAUSE), wait)
                stack.enter_context(self._holding(self._index, _CHECKPOINT, wait))
                stack.enter_context(self._holding(self._index, _RESTART_LOG, wait))
            yield

    @contextlib.contextmanager
    def without_readers(self, db: sqlite3.Connection, wait: float) -> Iterator[None]:
        self.join_log(db, wait)
        index = self._index
        with self._holding(self._file, _PAUSE, wait, exclusive=True):
            if index is not None:
                self._wait_for(lambda: not index.is_locked_by_another(_RESTART_LOG), wait)
            yield

    @contextlib.contextmanager
    def transaction(self, db: sqlite3.Connection, wait: float) -> Iterator[None]:
        """Begin a write transaction that also keeps out programs that know nothing of our turns."""
        index = self._index
        # Only on Linux is SQLite's write lock sure to be a POSIX lock, which we can take over.
        if index is None or sys.platform != "linux":
            with super().transaction(db, wait):
                yield
            return
        try:
            with db:
                self._wait_for(lambda: self._try_begin(db, index, wait), wait)
                yield
        finally:
            index.unlock(_WRITE)

    def _try_begin(self, db: sqlite3.Connection, index: Descriptor, wait: float) -> bool:
        """Begin a write. False if another is writing, or made a commit that SQLite may miss."""
        # SQLite's own wait would hold up all of a gevent app.
        if index.is_locked_by_another(_WRITE):
            return False
        header = os.pread(index.number, _HEADER_SIZE, 0)
        db.execute("BEGIN IMMEDIATE")
        is_current = False
        try:
            self._wait_for(lambda: index.try_take_over(_WRITE), wait)
            is_current = os.pread(index.number, _HEADER_SIZE, 0) == header
        finally:
            if not is_current:
                # Nothing is written. A rollback would take SQLite's stale cache for current.
                db.commit()
                index.unlock(_WRITE)
        return is_current

    def remove_old_index(self) -> None:
        # A connection to a deleted store of this name may hold it, so that it would pass for new.
        self._index_path.unlink(missing_ok=True)

    def close(self, db: sqlite3.Connection) -> None:
        """Close the connection, and remove the log if nobody else uses it.

        SQLite would delete the log under a lock that can vanish, so ours keeps it from that.
        """
        if self.is_inherited:
            return
        db.close()
        # A log that stays behind is whole, and the next connection uses it.
        with contextlib.suppress(StoreBusyError, sqlite3.Error, OSError):
            if self._index is not None and self._file.is_writable:
                self._wait_for(lambda: self._file.try_lock(_DOOR, exclusive=True), _CLOSING_SECONDS)
                self._remove_log_if_alone(self._index)
        for descriptor in self._index, self._file:
            if descriptor is not None:
                descriptors.give_back(descriptor)

    def _remove_log_if_alone(self, index: Descriptor) -> None:
        """Move the log into the database and delete it, so that a closed store is one file."""
        is_in_place = os.path.samestat(self._path.stat(), self._file.facts)
        if not is_in_place or self._file.is_locked_by_another(_LOG_IN_USE):
            return
        if not index.try_lock(_WRITE):
            return
        with contextlib.closing(sqlite3.connect(self._path, timeout=0)) as db:
            [(is_busy, frames, moved)] = db.execute("PRAGMA wal_checkpoint(PASSIVE)")
            # SQLite takes no new lock if it counts on that of a connection of the app's own.
            is_only_connection = self._file.is_locked_by_another(_LOG_IN_USE)
        is_moved = not is_busy and frames == moved
        if is_moved and is_only_connection and self._file.try_lock(_LOG_IN_USE, exclusive=True):
            self._index_path.unlink()
            Path(f"{self._path}-wal").unlink()


def locks_for(path: Path) -> Locks:
    """The locks for one new connection to the file."""
    if sys.platform not in ("linux", "darwin"):
        return Locks()
    path = path.resolve()
    try:
        file = descriptors.take(path, path, is_writable=os.access(path, os.W_OK))
    except PermissionError:
        # `access` asks for the real user, who may have more rights than the effective one.
        file = descriptors.take(path, path, is_writable=False)
    if not file.can_lock():
        descriptors.give_back(file)
        return Locks()
    return _LastingLocks(path, file)
