"""The SQLite store. Readers have connections of their own, and so hold up no writer."""

import contextlib
import itertools
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from spanloom._schema.errors import StoreBusyError
from spanloom._stores.files import create_private, naming_the_file
from spanloom._stores.sql.database import NoRoomError
from spanloom._stores.sql.store import SqlStore
from spanloom._stores.sqlite import migrations, room, words
from spanloom._stores.sqlite.cleaner import Cleaner
from spanloom._stores.sqlite.connection import Connection
from spanloom._stores.sqlite.transaction import Transaction

# Short, since a fork waits for the transaction in hand. The pipeline tries again.
_BUSY_SECONDS = 0.5
_PATIENT_SECONDS = 10.0
_READERS = 4
# Below this, a log of the usual size might not fit beside the file.
_ROOM_BYTES = 16_000_000
_CACHED_PAGES = 10
_MERGED_PAGES = 256
_ROOM_FOR_A_MERGED_PAGE = 32_000
_FTS_COMMAND = "INSERT INTO words (words, rank) VALUES (?, ?)"
_USUAL_AUTOMERGE = 4


class Database:
    """The transactions on one file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self._writer = Connection(path, writes=True)
        self._readers = [Connection(path) for _ in range(_READERS)]

    def close(self) -> None:
        for each in *self._readers, self._writer:
            each.close()

    @contextlib.contextmanager
    def writing(self, *, patient: bool = False, alone: bool = False) -> Iterator[Transaction]:
        is_erasing = patient and alone
        if not is_erasing or self.has_room():
            with self._transaction(patient, alone) as db:
                yield db
            return
        # As words are deleted, FTS5 merges its index in pieces that would not fit on this disk.
        # So that is done between the steps of an erasure, in pieces that do.
        with contextlib.suppress(NoRoomError):
            self._merge_words(begin=False)
        with self._transaction(patient, alone) as db, _without_merging(db):
            yield db

    @contextlib.contextmanager
    def _transaction(self, patient: bool, alone: bool) -> Iterator[Transaction]:
        with naming_the_file(self.path):
            if not self.path.exists():
                self.close()
                create_private(self.path)
        is_cramped = not self.has_room()
        if is_cramped and alone:
            with self._cleaner(_PATIENT_SECONDS) as cleaner, contextlib.suppress(StoreBusyError):
                cleaner.empty_log()
        with self._writer.session(_PATIENT_SECONDS if patient else _BUSY_SECONDS) as db:
            if not self._writer.is_set_up:
                db.execute("PRAGMA synchronous = NORMAL")
                # The log grows during a long query, and would otherwise keep that size.
                db.execute("PRAGMA journal_size_limit = 16000000")
                db.execute("PRAGMA secure_delete = ON")
                # In kB. Pages of a batch that do not fit in the cache are written twice.
                db.execute("PRAGMA cache_size = -6000")
                self._writer.is_set_up = True
            with self._writer.transaction(db):
                migrations.migrate(db, self.path)
                with self._within_room(db) if is_cramped else contextlib.nullcontext():
                    yield Transaction(db)

    def has_room(self) -> bool:
        return min(room.free_bytes(self.path), room.bytes_below_limit(self.path)) >= _ROOM_BYTES

    @contextlib.contextmanager
    def _within_room(self, db: sqlite3.Connection) -> Iterator[None]:
        """Refuse a transaction that fits in the log, but would then not fit in the file.

        Nothing could empty that log, and so nothing more could be deleted.
        """
        [(usual,)] = db.execute("PRAGMA cache_size")
        # With hardly any cache, nearly all pages are in the log before the commit.
        db.execute(f"PRAGMA cache_size = {_CACHED_PAGES}")
        try:
            yield
            room.check_that_log_fits(db, self.path, spare_pages=2 * _CACHED_PAGES)
        finally:
            db.execute(f"PRAGMA cache_size = {usual}")

    @contextlib.contextmanager
    def _free_reader(self) -> Iterator[Connection]:
        """Lock a reader that is free. After one round without, wait a little for each."""
        for tried, reader in enumerate(itertools.cycle(self._readers)):
            if reader.lock.acquire(0 if tried < _READERS else 0.02):
                break
        try:
            yield reader
        finally:
            reader.lock.release()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Transaction | None]:
        """Begin to read, or give None while nothing has been stored. This creates no file."""
        if not self.path.exists():
            yield None
            return
        with self._free_reader() as reader, reader.session(_PATIENT_SECONDS) as db:
            version = migrations.version_of(db, self.path)
            # In kB. A sum over many runs looks each one up, in no order.
            db.execute("PRAGMA cache_size = -16000")
            if not migrations.must_migrate_to_read(db, version):
                db.execute("BEGIN")
                yield Transaction(db) if version else None
                return
            # A file that cannot be upgraded is read through a copy.
            if not os.access(self.path, os.W_OK):
                with reader.copy_of(db) as copy:
                    copy.execute("BEGIN IMMEDIATE")
                    migrations.migrate(copy, self.path)
                    copy.commit()
                    copy.execute("BEGIN")
                    yield Transaction(copy)
                return
        # Any write upgrades the file.
        with self.writing(patient=True):
            pass
        with self.reading() as upgraded:
            yield upgraded

    def erase_free_space(self, *, patient: bool = True) -> None:
        """Clear deleted text from the index of words, from pages and from the write-ahead log."""
        self._drop_deleted_words()
        with self._cleaner(3 * _PATIENT_SECONDS if patient else 2 * _BUSY_SECONDS) as cleaner:
            cleaner.clear(may_vacuum=patient)

    def _cleaner(self, patience: float) -> contextlib.closing[Cleaner]:
        return contextlib.closing(Cleaner(self.path, patience))

    def _drop_deleted_words(self) -> None:
        """Merge FTS5's segments into its top level, since only then does it drop deleted words."""
        if words.has_many_levels(self._structure_of_words()):
            # On a full disk, a later erasure tries again.
            with contextlib.suppress(NoRoomError):
                self._rebuild_words()
        # A merge that is under way must end before one of all segments can begin.
        self._merge_words(begin=False)
        self._merge_words(begin=True)
        if words.has_empty_top(self._structure_of_words()):
            # Segments that share a level go only to the next. This adds some at the lowest.
            with self._transaction(patient=True, alone=True) as db:
                db.run("INSERT INTO words (rowid, body) VALUES (0, 'x')")
                db.run("DELETE FROM words WHERE rowid = 0")
            self._merge_words(begin=True)
        if words.has_empty_top(self._structure_of_words()):
            # The index is as small as those segments, so FTS5 moved it down to their level.
            self._rebuild_words()

    def _structure_of_words(self) -> bytes:
        with self._transaction(patient=True, alone=True) as db:
            [(record,)] = db.run(words.READ_STRUCTURE)
        return bytes(record)

    def _rebuild_words(self) -> None:
        with self._transaction(patient=True, alone=True) as db:
            db.run(words.REBUILD)

    def _merge_words(self, *, begin: bool) -> None:
        """Go on with FTS5's merges in short steps. With `begin`, start one of all segments."""
        fitting = room.free_bytes(self.path) / _ROOM_FOR_A_MERGED_PAGE
        pages = max(int(min(fitting, _MERGED_PAGES)), 1)
        while True:
            try:
                with self._transaction(patient=True, alone=True) as db:
                    [(before,)] = db.run("SELECT total_changes()")
                    db.run(_FTS_COMMAND, ["merge", -pages if begin else pages])
                    [(after,)] = db.run("SELECT total_changes()")
            except NoRoomError:
                if pages == 1:
                    raise
                pages //= 2
                continue
            # This is how FTS5 says that it found nothing to do.
            if after - before < 2:
                return
            begin = False
            # Writers poll for the lock, so they need a gap to find it free.
            time.sleep(0.01 * pages / _MERGED_PAGES + 0.002)


@contextlib.contextmanager
def _without_merging(db: Transaction) -> Iterator[None]:
    """Keep FTS5 from merging for this transaction. Others never see the setting changed."""
    db.run(_FTS_COMMAND, ["automerge", 0])
    yield
    # FTS5 holds its changes in memory until a savepoint or the commit.
    db.run("SAVEPOINT words_written")
    db.run(_FTS_COMMAND, ["automerge", _USUAL_AUTOMERGE])


class SqliteSink(SqlStore):
    """Stores runs in the file `path`, which is created at the first write."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        super().__init__(Database(self.path))
