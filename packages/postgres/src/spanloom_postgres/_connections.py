"""Connections that follow a failover, and give up on a server that has stopped answering."""

import contextlib
import math
import os
import queue
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.types.numeric import NumericBinaryLoader

from spanloom import SettingError

T = TypeVar("T")

_MOST_IDLE = 8
_PING_SECONDS = 5.0
# How long readers make do with a read-only server before they look for a writable one again.
_STANDBY_SECONDS = 30.0
# The kernel then notices within half a minute that a host has gone without a word.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}


class _WholeNumbers(NumericBinaryLoader):
    """The only `numeric` that we read is a sum of integers."""

    def load(self, data: Any) -> Any:
        return int(super().load(data))


class Connection(psycopg.Connection[Any]):
    """A connection that can limit its wait for an answer, which a frozen server never gives."""

    _patience = math.inf

    @contextlib.contextmanager
    def expecting_answers_within(self, seconds: float) -> Iterator[None]:
        self._patience = seconds
        try:
            yield
        finally:
            self._patience = math.inf

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        """psycopg runs each exchange with the server through this."""
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, exchange: PQGen[T]) -> PQGen[T]:
        """psycopg resumes an exchange ten times a second, and says if the socket is ready."""
        last_heard = time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                ready = yield awaited
                if ready:
                    last_heard = time.monotonic()
                elif time.monotonic() - last_heard > self._patience:
                    self.close()
                    raise psycopg.OperationalError(f"no answer in {self._patience:g} seconds")
                awaited = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def is_read_only(self) -> bool:
        with self.expecting_answers_within(_PING_SECONDS):
            [(setting,)] = self.execute("SELECT current_setting('transaction_read_only')")
        return bool(setting == "on")


class Pool:
    """Connects on demand. It has no threads, which would not survive a fork."""

    def __init__(self, uri: str) -> None:
        try:
            given = psycopg.conninfo.conninfo_to_dict(uri)
        except psycopg.ProgrammingError:
            raise SettingError(
                "the PostgreSQL URI is malformed; percent-encode its password"
            ) from None
        self._settings: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        wanted = given.get("target_session_attrs") or os.environ.get("PGTARGETSESSIONATTRS")
        self._may_choose_host = not wanted
        # By process, since a forked child must neither use nor close its parent's connections.
        self._idle: dict[int, queue.LifoQueue[Connection]] = {}
        self._standby_will_do_until = 0.0

    def _own(self) -> queue.LifoQueue[Connection]:
        return self._idle.setdefault(os.getpid(), queue.LifoQueue(_MOST_IDLE))

    def take(self, *, to_write: bool) -> Connection:
        """A connection that answers. It is to a writable server, if the URI leads to any."""
        standby_will_do = not to_write and time.monotonic() < self._standby_will_do_until
        with contextlib.suppress(queue.Empty):
            db = self._own().get_nowait()
            # The database may have restarted or failed over since the connection was last used.
            with contextlib.suppress(psycopg.OperationalError):
                if not db.is_read_only() or standby_will_do:
                    return db
            db.close()
            self.close()
        return self._find_server(to_write)

    def _find_server(self, to_write: bool) -> Connection:
        with contextlib.ExitStack() as unless_returned:
            first = self._connect()
            unless_returned.callback(first.close)
            if first.is_read_only():
                writable = self._connect_to_writable()
                if writable is not None:
                    self._standby_will_do_until = 0.0
                    return writable
                self._standby_will_do_until = time.monotonic() + _STANDBY_SECONDS
                if to_write:
                    raise psycopg.errors.ReadOnlySqlTransaction
            else:
                self._standby_will_do_until = 0.0
            unless_returned.pop_all()
            return first

    def _connect_to_writable(self) -> Connection | None:
        """Try each host of the URI, and each address of their names."""
        if self._may_choose_host:
            with contextlib.suppress(psycopg.OperationalError):
                return self._connect(target_session_attrs="read-write")
        return None

    def _connect(self, **choice: Any) -> Connection:
        db = Connection.connect(autocommit=True, prepare_threshold=None, **self._settings | choice)
        db.adapters.register_loader("numeric", _WholeNumbers)
        return db

    def give_back(self, db: Connection) -> None:
        if not db.closed:
            try:
                self._own().put_nowait(db)
            except queue.Full:
                db.close()

    def close(self) -> None:
        """Close the idle connections."""
        with contextlib.suppress(queue.Empty):
            while True:
                self._own().get_nowait().close()
