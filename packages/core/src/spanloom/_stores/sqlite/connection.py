"""One connection, made on demand, with SQLite's errors put in the user's terms."""

import contextlib
import os
import sqlite3
import stat
import weakref
from collections.abc import Iterator
from pathlib import Path

from spanloom._safety.forks import ForkLock
from spanloom._schema.errors import StoreBusyError, StoreError
from spanloom._stores.files import naming_the_file
from spanloom._stores.sql.database import NoRoomError
from spanloom._stores.sqlite import migrations
from spanloom._stores.sqlite.locks import Locks, locks_for

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)

# Connections that were still busy at a fork. Closing one would undo part of the parent's work.
_inherited: list[sqlite3.Connection] = []


class Connection:
    """A connection to `path`. Only one that `writes` may change the file."""

    def __init__(self, path: Path, *, writes: bool = False) -> None:
        self.path = path
        self.is_set_up = False
        """For its user to set. It is False again after the connection has been closed."""
        self._writes = writes
        self._db: sqlite3.Connection | None = None
        self._locks = Locks()
        self._copy: tuple[int, sqlite3.Connection] | None = None
        self._inode = 0
        self._wait = 0.0
        # SQLite forbids carrying an open connection across a fork.
        self.lock = ForkLock(before_fork=self.close)

    def close(self) -> None:
        with self.lock:
            if self._copy is not None:
                self._copy[1].close()
            db = self._db
            if db is not None:
                if self._locks.is_inherited:
                    _inherited.append(db)
                self._db = self._copy = None
                # Calling the finalizer would do nothing once Python has begun to exit.
                self._closer.detach()
                self._locks.close(db)

    def _connect(self, wait: float, inode: int) -> sqlite3.Connection:
        # Users delete the file to start afresh, also under a running app.
        if inode != self._inode or self._locks.is_inherited:
            self.close()
        if self._db is None:
            migrations.check_library()
            db = sqlite3.connect(
                self.path, isolation_level=None, check_same_thread=False, cached_statements=256
            )
            self._locks = locks_for(self.path)
            self._db = db
            self._closer = weakref.finalize(self, self._locks.close, db)
            self._closer.atexit = False
            self._inode = inode
            self._wait = 0.0
            self.is_set_up = False
        if wait != self._wait:
            self._db.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
            self._wait = wait
        return self._db

    @contextlib.contextmanager
    def session(
        self, wait: float, *, without_readers: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """Lend the connection, with the file's locks held, and commit at the block's end.

        `wait` is how many seconds another's lock is waited for.
        """
        with self.lock, naming_the_file(self.path):
            facts = self.path.stat()
            if stat.S_ISDIR(facts.st_mode):
                raise StoreError(f"{self.path} is a folder; name a file in it")
            # SQLite takes a file of one byte for an empty database, and would overwrite it.
            if facts.st_size == 1:
                raise StoreError(f"{self.path} is not a Spanloom store")
            try:
                db = self._connect(wait, facts.st_ino)
                locked = self._writing if self._writes else self._locks.reading
                pause: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
                if without_readers:
                    pause = self._locks.without_readers(db, wait)
                with pause, locked(db, wait), db:
                    yield db
            except sqlite3.DatabaseError as error:
                raise self._explain(error) from error
            finally:
                if not self._locks.lasts_between_sessions:
                    self.close()

    @contextlib.contextmanager
    def _writing(self, db: sqlite3.Connection, wait: float) -> Iterator[None]:
        with self._locks.turn(wait, exclusive=True):
            has_log = self._locks.join_log(db, wait)
            if not (has_log or self.is_set_up) and migrations.version_of(db, self.path) == 0:
                self._locks.remove_old_index()
                db.execute("PRAGMA journal_mode = WAL")
                self._locks.join_log(db, wait)
            yield

    def transaction(self, db: sqlite3.Connection) -> contextlib.AbstractContextManager[None]:
        """Begin a write transaction within a session, which commits at the block's end."""
        return self._locks.transaction(db, self._wait)

    def copy_of(self, db: sqlite3.Connection) -> sqlite3.Connection:
        """Return a temporary copy, which is made again when the file has changed."""
        [(state,)] = db.execute("PRAGMA data_version")
        if self._copy is None or self._copy[0] != state:
            if self._copy is not None:
                self._copy[1].close()
            self._copy = state, sqlite3.connect("", isolation_level=None, check_same_thread=False)
            db.backup(self._copy[1])
        return self._copy[1]

    def _explain(self, error: sqlite3.DatabaseError) -> Exception:
        """Put SQLite's error in the user's terms. Any but a busy file closes the connection."""
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        error_name = getattr(error, "sqlite_errorname", "")
        if code in _BUSY:
            return StoreBusyError(f"{self.path} is locked by another process")
        self.close()
        if code == sqlite3.SQLITE_NOTADB:
            return StoreError(
                f"{self.path} is not a Spanloom store (a JSON Lines file's name ends in .jsonl)"
            )
        if code == sqlite3.SQLITE_CANTOPEN and not os.access(self.path, os.R_OK):
            return StoreError(f"cannot use {self.path}: Permission denied")
        if code == sqlite3.SQLITE_READONLY:
            return StoreError(f"cannot write to {self.path}; copy it to a folder where you can")
        # A quota that is used up reads as a failure to write.
        if code == sqlite3.SQLITE_FULL or error_name == "SQLITE_IOERR_WRITE":
            return NoRoomError(f"cannot use {self.path}: {error}")
        if "no such module: fts5" in str(error):
            return StoreError("this Python's SQLite lacks FTS5; use another, or a .jsonl file")
        if isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):
            return ValueError(str(error))
        return StoreError(f"cannot use {self.path}: {error}")
