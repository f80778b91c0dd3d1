"""Transactions, with the driver's errors put in the pipeline's terms."""

import contextlib
import math
from collections.abc import Iterator

import psycopg

from spanloom import StoreBusyError, StoreError
from spanloom_postgres._connections import Connection, Pool
from spanloom_postgres._migrations import FORMAT, OLDEST_READABLE, Db, migrate, stand_in, version_of
from spanloom_postgres._transaction import Transaction

# An app's write is then made again on a new connection, which may be to another host.
_WRITE_SECONDS = 30.0
# A failure to connect carries no code, only the server's words.
_NEEDS_A_FIX = ("authentication failed", "does not exist", "pg_hba.conf", "no password")
_ERASING = int.from_bytes(b"SPLMeras")
# For one transaction only, since a pooler may hand the session on. Compiling slows our queries,
# and the planner's default price of a random read has it scan every span.
_SETTINGS = (
    "SET LOCAL search_path = spanloom; SET LOCAL jit = off; SET LOCAL cursor_tuple_fraction = 1;"
    " SET LOCAL work_mem = '32MB'; SET LOCAL random_page_cost = 1;"
    f" SET LOCAL spanloom.format = {FORMAT}"
)
_WITH_TEXT = """events texts run_texts runs words summaries run_rows span_rows span_peaks labels
    span_sums call_sums scores loose_texts budgets"""


class _MayNotUpgradeError(StoreError):
    pass


class Database:
    name = "the PostgreSQL database"

    def __init__(self, uri: str) -> None:
        self._pool = Pool(uri)
        self._format = 0
        """The least that the database is known to have."""

    @contextlib.contextmanager
    def reading(self) -> Iterator[Transaction | None]:
        with self._connection(to_write=False) as db:
            if self._format < OLDEST_READABLE:
                self._format = version_of(db)
            if not self._format:
                yield None
                return
            if self._format < OLDEST_READABLE:
                with contextlib.suppress(_MayNotUpgradeError):
                    self._migrate(db)
            is_old = self._format < OLDEST_READABLE
            with db.transaction(force_rollback=is_old):
                db.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_SETTINGS}".encode())
                if is_old:
                    stand_in(db)
                yield Transaction(db)

    @contextlib.contextmanager
    def writing(self, *, patient: bool = False, alone: bool = False) -> Iterator[Transaction]:
        patience = math.inf if patient else _WRITE_SECONDS
        with self._connection(to_write=True) as db:
            self._migrate(db)
            with db.expecting_answers_within(patience), db.transaction():
                lock = f"SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({_ERASING})"
                db.execute(f"{_SETTINGS}; {lock}".encode())
                yield Transaction(db)

    def has_room(self) -> bool:
        """Tell whether the index can be filled. Format 1 has no tables for it."""
        return self._format != 1

    def erase_free_space(self, *, patient: bool = True) -> None:
        """Remove dead rows now, and the samples of them that the planner keeps.

        This locks nobody out. PostgreSQL passes over a table that the role does not own.
        """
        if not patient:
            return
        tables = ", ".join(f"spanloom.{name}" for name in _WITH_TEXT.split())
        with self._connection(to_write=True) as db:
            db.execute(f"VACUUM (ANALYZE, INDEX_CLEANUP ON, TRUNCATE OFF) {tables}".encode())

    def _migrate(self, db: Db) -> None:
        if self._format == FORMAT:
            return
        version = version_of(db)
        if version < FORMAT:
            try:
                with db.transaction():
                    migrate(db)
            except psycopg.errors.InsufficientPrivilege as error:
                task = "upgrade" if version else "create"
                raise _MayNotUpgradeError(
                    f"{_message(error)}; a role that may {task} the tables of the schema spanloom"
                    " must use this database once, as with `spanloom ui` or `spanloom keys create`"
                ) from error
        self._format = FORMAT

    @contextlib.contextmanager
    def _connection(self, *, to_write: bool) -> Iterator[Connection]:
        try:
            db = self._pool.take(to_write=to_write)
            try:
                yield db
            finally:
                self._pool.give_back(db)
        except psycopg.Error as error:
            raise _explain(error) from error

    def close(self) -> None:
        self._pool.close()


def _message(error: psycopg.Error) -> str:
    return f"PostgreSQL: {str(error).strip().splitlines()[0]}"


def _explain(error: psycopg.Error) -> Exception:
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
        return StoreBusyError(
            "PostgreSQL: the server is read-only, as a standby is, and the URI leads to no other"
            " that can be written to"
        )
    message = _message(error)
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return StoreError(f"{message}; this role needs that right in the schema spanloom")
    if isinstance(error, psycopg.DataError | psycopg.errors.ProgramLimitExceeded):
        return ValueError(message)
    is_passing = isinstance(error, psycopg.OperationalError) and not (
        isinstance(error, psycopg.errors.DiskFull) or any(s in message for s in _NEEDS_A_FIX)
    )
    return StoreBusyError(message) if is_passing else StoreError(message)
