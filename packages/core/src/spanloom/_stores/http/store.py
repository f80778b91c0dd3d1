"""Sends events to `spanloom ui`, and reads them back."""

import contextlib
import gzip
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from spanloom._safety.guard import warn, warn_once
from spanloom._schema.errors import BatchTooLargeError, StoreBusyError, StoreError
from spanloom._schema.events import Event
from spanloom._schema.queries import (
    CostQuery,
    CostReport,
    SessionAggregate,
    SpanPage,
    SpanQuery,
    SpanSummary,
)
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import Aggregate, RunPage, RunQuery
from spanloom._stores.http import parameters
from spanloom._stores.http.connection import Connection, OlderServerError, RefusedError, ServerError
from spanloom._stores.http.spool import Spool
from spanloom._stores.wire import MEDIA_TYPE, decode_batch, encode_batch

T = TypeVar("T")

_BATCH_HEADERS = {"Content-Type": MEDIA_TYPE, "Content-Encoding": "gzip"}
_PAGE = 500
_SPOOL_TRIES = 5
_INSPECTED_AT_ONCE = 100
_REWRITTEN_AT_ONCE = 20


def _body(events: Sequence[Event]) -> bytes:
    return gzip.compress(encode_batch(events), 5)


def _has_labels(event: Event) -> bool:
    info = getattr(event, "run", None)
    return bool(info and (info.user_id is not None or info.metadata))


def _spooled(body: bytes) -> list[Event]:
    try:
        return decode_batch(gzip.decompress(body), trusted=True)
    except (OSError, EOFError, zlib.error, StoreError) as error:
        raise ValueError(f"their file is damaged ({error})") from None


def _decoded(answer: bytes, cls: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=cls)
    except msgspec.DecodeError:
        raise StoreError("the tracking URI names a server that is not `spanloom ui`") from None


class HttpStore:
    merges_events = True

    def __init__(
        self, url: str, api_key: str | None, timeout: float, client: httpx.Client | None
    ) -> None:
        base = url.rstrip("/").removesuffix("/api/events")
        self._connection = Connection(base, api_key, timeout, client)
        self._spool = Spool(base, api_key)
        self._spool_tries = _SPOOL_TRIES

    def emit(self, events: Sequence[Event]) -> None:
        try:
            self._send_spool()
            self._send(events)
        except StoreBusyError as error:
            warn_once(f"{error}. Events wait, and will be sent again", key=self._connection.url)
            raise
        except (RefusedError, BatchTooLargeError) as error:
            # To the pipeline, any other error means that the events may be at fault.
            raise ValueError(str(error)) from None

    def _send(self, events: Sequence[Event]) -> None:
        try:
            self._connection.request("POST", "events", _BATCH_HEADERS, content=_body(events))
        except BatchTooLargeError:
            if not (half := len(events) // 2):
                raise
            self._send(events[:half])
            self._send(events[half:])
        if self._connection.is_older and any(map(_has_labels, events)):
            warn_once("the server drops each run's user and metadata; upgrade spanloom-server")

    def _send_spool(self) -> None:
        tries_left = 0
        for path, body in self._spool.waiting() if self._spool_tries else ():
            try:
                self._send(_spooled(body))
            except ServerError as error:
                # The file stays, for a later batch or the next start. New events do not wait.
                if not (tries_left := self._spool_tries - 1):
                    warn_once(f"events from an earlier start wait in {path.parent}: {error}")
                continue
            except (RefusedError, BatchTooLargeError, ValueError) as error:
                warn(f"events from an earlier start are dropped: {error}")
            path.unlink(missing_ok=True)
        self._spool_tries = tries_left

    def keep_for_later(self, events: Sequence[Event]) -> str | None:
        return str(self._spool.folder) if self._spool.add(_body(events)) else None

    def flush(self, timeout: float) -> bool:
        with contextlib.suppress(StoreError):
            self._send_spool()
        return True

    def close(self) -> None:
        self._connection.close()

    def _get(self, path: str, cls: type[T], given: parameters.Parameters) -> T:
        is_new = path not in ("runs", "aggregates") or not given.keys() <= parameters.FIRST_KNOWN
        answer = self._connection.request("GET", path, needs_format_2=is_new, params=given)
        return _decoded(answer, cls)

    def _pages(
        self, path: str, cls: type[Any], given: parameters.Parameters, limit: int | None
    ) -> list[Any]:
        found: list[Any] = []
        while (wanted := _PAGE if limit is None else limit - len(found)) > 0:
            page = self._get(path, cls, given | {"limit": min(wanted, _PAGE)})
            found += getattr(page, path)
            if not page.next:
                break
            given = given | {"before": page.next}
        return found

    def search(self, query: RunQuery) -> list[RunSummary]:
        return self._pages("runs", RunPage, parameters.of_runs(query), query.limit)

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        return self._pages("spans", SpanPage, parameters.of_spans(query), query.limit)

    def costs(self, query: CostQuery) -> CostReport:
        return self._get("costs", CostReport, parameters.of_costs(query))

    def aggregate(self, by: str, **filters: Any) -> list[Aggregate]:
        cls: Any = list[SessionAggregate] if by == "session" else list[Aggregate]
        return list(self._get("aggregates", cls, parameters.given(by=by, **filters)))

    def _finding_kinds(self, run_ids: list[str]) -> dict[str, list[str] | None]:
        found: dict[str, list[str] | None] = dict.fromkeys(run_ids)
        # An older server cannot tell, which is no reason to fail a list.
        with contextlib.suppress(OlderServerError):
            for first in range(0, len(run_ids), _INSPECTED_AT_ONCE):
                some = {"run": run_ids[first : first + _INSPECTED_AT_ONCE]}
                found |= self._get("findings", dict[str, list[str] | None], some)
        return found

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        path = f"runs/{quote(run_id, safe='')}/events"
        body = self._connection.request("GET", path, params={"content": content})
        return decode_batch(body, trusted=True)

    def holding(self, spellings: Sequence[str]) -> list[str]:
        try:
            answer = self._connection.request(
                "POST", "holding", needs_format_2=True, json=list(spellings), timeout=None
            )
        except OlderServerError:
            warn_once("the server keeps text that no run shows any more; upgrade spanloom-server")
            return []
        return _decoded(answer, list[str])

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        if not run_ids:
            # The store then finishes an erasure that was cut short.
            self.delete([])
        for start in range(0, len(run_ids), _REWRITTEN_AT_ONCE):
            some = list(run_ids[start : start + _REWRITTEN_AT_ONCE])
            new = [event for each in some if (old := self.events(each)) for event in edit(old)]
            self._connection.request(
                "PUT",
                "events",
                _BATCH_HEADERS,
                params={"run": some, "format": 2},
                content=_body(new),
                timeout=None,
            )

    def delete(self, run_ids: Sequence[str]) -> None:
        self._connection.request("POST", "delete", json=list(run_ids), timeout=None)
