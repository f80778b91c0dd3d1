"""Transactions on a file. Readers have connections of their own, and so hold up no writer."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from spanloom._schema.errors import StoreBusyError
from spanloom._stores.files import create_private, naming_the_file
from spanloom._stores.sqlite import migrations
from spanloom._stores.sqlite.connection import Connection
from spanloom._stores.sqlite.transaction import Transaction

# Short, since a fork waits for the transaction in hand. The pipeline tries again.
_BUSY_SECONDS = 0.5
_PATIENT_SECONDS = 10.0
_READERS = 4


class Database:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self._writer = Connection(path, writes=True)
        self._readers = [Connection(path) for _ in range(_READERS)]

    def close(self) -> None:
        for each in *self._readers, self._writer:
            each.close()

    @contextlib.contextmanager
    def writing(self, *, patient: bool = False, alone: bool = True) -> Iterator[Transaction]:
        with naming_the_file(self.path):
            if not self.path.exists():
                self.close()
                create_private(self.path)
        with self._writer.session(_PATIENT_SECONDS if patient else _BUSY_SECONDS) as db:
            if not self._writer.is_set_up:
                db.execute("PRAGMA synchronous = NORMAL")
                # The log grows during a long query, and would otherwise keep that size.
                db.execute("PRAGMA journal_size_limit = 16000000")
                self._writer.is_set_up = True
            with self._writer.transaction(db):
                migrations.migrate(db, self.path)
                yield Transaction(db)

    @contextlib.contextmanager
    def _free_reader(self) -> Iterator[Connection]:
        tries = enumerate(itertools.cycle(self._readers))
        reader = next(each for n, each in tries if each.lock.acquire(0 if n < _READERS else 0.02))
        try:
            yield reader
        finally:
            reader.lock.release()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Transaction | None]:
        """None while nothing has been stored. Reading creates no store."""
        if not self.path.exists():
            yield None
            return
        with self._free_reader() as reader, reader.session(_PATIENT_SECONDS) as db:
            version = migrations.version_of(db, self.path)
            # In kB. A sum over many runs looks each one up, in no order.
            db.execute("PRAGMA cache_size = -16000")
            if not 0 < version < migrations.FORMAT:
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

    def erase_free_space(self) -> None:
        """Deleted text lingers in the index of words, in free pages and in the write-ahead log."""
        with self._writer.session(_PATIENT_SECONDS) as db:
            db.execute("INSERT INTO words (words) VALUES ('optimize')")
            db.execute("VACUUM")
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise StoreBusyError(
                    f"someone is reading {self.path}, so the old text is still in its "
                    "write-ahead log; repeat the command when they are done"
                )
