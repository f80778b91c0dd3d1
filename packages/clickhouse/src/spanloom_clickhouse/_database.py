"""Statements, with the driver's errors put in the pipeline's terms."""

import contextlib
import contextvars
import os
import re
import secrets
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlsplit

import clickhouse_connect
from clickhouse_connect.driver import Client, exceptions

# The first insert would import numpy and pandas where they are installed, on our thread.
from clickhouse_connect.driver.options import np, pd  # noqa: F401

from spanloom import SettingError, StoreBusyError, StoreError
from spanloom_clickhouse._tables import CALLS, FORMAT, SCANNED, TABLES, creation

T = TypeVar("T")
Row = Sequence[Any]

IDS_AT_ONCE = 2000
"""As many as fit in one parameter of a request."""
THESE = "run IN {ids:Array(String)}"

# The first with an index of words that needs no flag.
_OLDEST = "26.2"
# A timeout, too many queries, too little memory, a replica without its Keeper, too many parts.
_PASSING = re.compile(r"[Cc]ode:? (159|202|209|210|241|242|252|999)\b")
# A replicated table would drop a batch that comes again after its runs were erased.
_INSERTING: dict[str, Any] = {"deduplicate_insert": "disable", "max_partitions_per_insert_block": 0}
# The tables are written in an order, whatever the user's profile says.
_INSERTING["wait_for_async_insert"] = 1
_MUTATING = {"mutations_sync": 2, "allow_nondeterministic_mutations": 1}
_querying: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
    "querying", default=None
)


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    """For queries that name what is being erased, which ClickHouse's query log would keep."""
    token = _querying.set({"log_queries": 0})
    try:
        yield
    finally:
        _querying.reset(token)


def in_pieces(items: Iterable[T], size: int = IDS_AT_ONCE) -> list[list[T]]:
    listed = list(items)
    return [listed[first : first + size] for first in range(0, len(listed), size)]


class Database:
    def __init__(self, uri: str) -> None:
        try:
            parts = urlsplit(uri)
            _ = parts.port
        except ValueError:
            raise SettingError(
                "the ClickHouse URI is malformed; percent-encode its password"
            ) from None
        given = {name: values[0] for name, values in parse_qs(parts.query).items()}
        self._options: dict[str, Any] = {"dsn": parts._replace(query="").geturl(), **given}
        if given.get("interface") == "chdb":
            self._options = given | {"database": parts.path[1:] or None}
        # By process, since a forked child must neither use nor close its parent's connections.
        self._clients: dict[int, Client] = {}
        self._layouts: dict[str, Any] = {}
        self._format = 0

    def _connect(self) -> Client:
        options = dict(self._options)
        if "dsn" in options:
            # A session would take one statement at a time.
            options["autogenerate_session_id"] = False
        client: Client = clickhouse_connect.get_client(**options)
        try:
            self._format = _format_of(client) or _create_tables(client, is_new=True)
        except BaseException:
            client.close()
            raise
        return client

    @contextlib.contextmanager
    def _client(self) -> Iterator[Client]:
        try:
            if os.getpid() not in self._clients:
                self._clients[os.getpid()] = self._connect()
            yield self._clients[os.getpid()]
        except exceptions.ClickHouseError as error:
            raise _explain(error) from error

    @property
    def is_upgraded(self) -> bool:
        """Whether the database is in the current format. A reader leaves format 2 as it is."""
        with self._client():
            return self._format == FORMAT

    def upgrade(self) -> None:
        with self._client() as client:
            if self._format == FORMAT:
                return
            if _format_of(client) < FORMAT:
                _create_tables(client)
            self._layouts.clear()
            self._format = FORMAT

    def rows(self, sql: str, **values: Any) -> Sequence[Row]:
        with self._client() as client:
            return client.query(sql, values, settings=_querying.get()).result_rows

    def append(self, table: str, rows: Sequence[Row]) -> None:
        """Insert rows, each of which has the table's first columns."""
        if not rows:
            return
        with self._client() as client:
            if table not in self._layouts:
                described = client.query(f"DESCRIBE spanloom_{table}").result_rows
                self._layouts[table] = [row[:2] for row in described]
            names, types = zip(*self._layouts[table][: len(rows[0])], strict=True)
            client.insert(
                f"spanloom_{table}", rows, names, column_type_names=types, settings=_INSERTING
            )

    def note_writes(self, run_ids: Iterable[str], ended: Container[str]) -> None:
        """Mark these runs as pending for the index."""
        batch = secrets.randbits(64)
        self.append("writes", [(run_id, batch, 1, run_id in ended) for run_id in run_ids])

    def now(self) -> int:
        """Read the server's clock, in microseconds."""
        return int(self.rows("SELECT toUnixTimestamp64Micro(now64(6))")[0][0])

    def erase(self, table: str, test: str, **values: Any) -> None:
        """Erase rows by writing their parts anew. A DELETE statement would only hide them.

        Values stand as %(name)s. Bound ones would travel in the URL, which proxies keep short.
        """
        with self._client() as client:
            sql = f"ALTER TABLE spanloom_{table} DELETE WHERE {test}"
            client.command(sql, values, settings=_MUTATING)

    def close(self) -> None:
        client = self._clients.pop(os.getpid(), None)
        if client:
            client.close()


def _format_of(client: Client) -> int:
    if not client.command("EXISTS TABLE spanloom_format"):
        return 0
    [(number,)] = client.query("SELECT max(number) FROM spanloom_format").result_rows
    if number > FORMAT:
        raise StoreError(f"the database was written by a newer Spanloom (format {number}); upgrade")
    return int(number)


def _create_tables(client: Client, is_new: bool = False) -> int:
    """Create the missing tables. The format is noted last, so this is safe to cut short."""
    if not client.min_version(_OLDEST):
        raise StoreError(f"this is ClickHouse {client.server_version}; a store needs {_OLDEST}")
    engine = client.command("SELECT engine FROM system.databases WHERE name = currentDatabase()")
    for name in TABLES:
        client.command(creation(name, engine == "Replicated"))
    if is_new:
        client.insert("spanloom_scans", [(SCANNED,)])
    else:
        client.command(
            f"ALTER TABLE spanloom_runs ADD COLUMN IF NOT EXISTS {CALLS} AFTER `tool.call_ms`"
        )
    client.insert("spanloom_format", [(FORMAT,)])
    return FORMAT


def _explain(error: exceptions.ClickHouseError) -> Exception:
    message = f"ClickHouse: {str(error).strip().partition(chr(10))[0][:300]}"
    if isinstance(error, exceptions.DataError):
        return ValueError(message)
    is_passing = isinstance(error, exceptions.OperationalError) or _PASSING.search(message)
    return StoreBusyError(message) if is_passing else StoreError(message)
