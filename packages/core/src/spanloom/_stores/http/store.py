"""Sends events to `spanloom ui`, and reads them back."""

import gzip
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from spanloom._runs.erasures import RunKey
from spanloom._safety.guard import count_dropped, counts, warn_of_loss, warn_once
from spanloom._schema.errors import BatchTooLargeError, StoreBusyError, StoreError
from spanloom._schema.events import Event, by_run
from spanloom._schema.queries import (
    SpanPage,
    SpanQuery,
    SpanSummary,
)
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import RunPage, RunQuery
from spanloom._schema.sums import Grouping, Tallied
from spanloom._stores.http import parameters, spool
from spanloom._stores.http.connection import Connection, RefusedError, ServerError
from spanloom._stores.http.rewriting import Rewriter
from spanloom._stores.patches import Fingerprints, Patch, decode_snapshot
from spanloom._stores.queries import SumStore
from spanloom._stores.wire import MEDIA_TYPE, decode_batch, encode_batch

T = TypeVar("T")

_BATCH_HEADERS = {"Content-Type": MEDIA_TYPE, "Content-Encoding": "gzip"}
_PAGE = 500
_SPOOL_TRIES = 5
_INSPECTED_AT_ONCE = 100
_NAMED_AT_ONCE = 20_000


class _Stored(msgspec.Struct):
    project: str | None = None
    """The key's."""


class _Deleted(msgspec.Struct):
    runs: list[RunSummary] = []
    remembered: bool = False


class _Patched(msgspec.Struct):
    conflicts: list[str]


def _body(events: Sequence[Event]) -> bytes:
    return gzip.compress(encode_batch(events), 5)


def _halves(events: Sequence[Event], by_runs: bool) -> list[Sequence[Event]]:
    """None if there is only one event, or with `by_runs` only one run."""
    parts = list(by_run(events).values()) if by_runs else [[event] for event in events]
    half = len(parts) // 2
    pairs = (parts[:half], parts[half:]) if half else ()
    return [[event for part in some for event in part] for some in pairs]


def _decoded(answer: bytes, cls: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=cls)
    except msgspec.DecodeError:
        raise StoreError("the tracking URI names a server that is not `spanloom ui`") from None


class HttpStore(SumStore):
    merges_events = True

    def __init__(
        self, url: str, api_key: str | None, timeout: float, client: httpx.Client | None
    ) -> None:
        base = url.rstrip("/").removesuffix("/api/events")
        self._connection = Connection(base, api_key, timeout, client)
        self._spool = spool.Spool(base, api_key)
        self._spool_tries = _SPOOL_TRIES
        self._has_delivered = self._has_adopted = False
        self._has_given_up = False
        """Whether spooled events have been dropped, or left on disk, since the last flush."""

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

    def _post(self, events: Sequence[Event]) -> None:
        answer = self._connection.request("POST", "events", _BATCH_HEADERS, content=_body(events))
        if not self._has_delivered:
            self._has_delivered = True
            self._adopt_spools(answer)

    def _adopt_spools(self, answer: bytes) -> None:
        """Once the key's project is known, what an earlier key has left can be sent too."""
        try:
            project = msgspec.json.decode(answer, type=_Stored).project
        except msgspec.DecodeError:
            return
        if project is not None and self._spool.adopt(project):
            self._has_adopted = True

    def _send(self, events: Sequence[Event]) -> None:
        try:
            self._post(events)
        except BatchTooLargeError:
            if len(events) < 2:
                raise
            for half in _halves(events, by_runs=False):
                self._send(half)

    def _send_spooled(self, events: Sequence[Event]) -> None:
        """Drops only the run that is refused, or the event that is too large."""
        try:
            self._post(events)
        except ServerError:
            raise
        except (RefusedError, BatchTooLargeError) as error:
            halves = _halves(events, by_runs=isinstance(error, RefusedError))
            if not halves:
                self._count_as_dropped(len(events), error)
            for half in halves:
                self._send_spooled(half)

    def _count_as_dropped(self, count: int, error: Exception) -> None:
        self._has_given_up = True
        count_dropped(count)
        warn_of_loss(f"events from an earlier start are dropped: {error}")

    def _leave_for_next_start(self, path: Path, error: Exception) -> None:
        self._has_given_up = True
        counts["stranded_events"] += spool.event_count(path)
        warn_of_loss(f"events from an earlier start wait in {path.parent}: {error}")

    def _send_spool(self, deadline: float = math.inf) -> None:
        if self._has_adopted:
            self._has_adopted, self._spool_tries = False, _SPOOL_TRIES
        tries_left = 0
        for path in self._spool.waiting() if self._spool_tries else ():
            if time.monotonic() > deadline:
                return
            try:
                self._send_file(path)
            except (ServerError, OSError) as error:
                # The file stays, for a later batch or the next start. New events do not wait.
                tries_left = self._spool_tries - 1
                if not tries_left:
                    self._leave_for_next_start(path, error)
        self._spool_tries = tries_left

    def _send_file(self, path: Path) -> None:
        try:
            events = spool.events_in(path)
        except ValueError as error:
            self._count_as_dropped(spool.event_count(path), error)
        else:
            if events:
                self._send_spooled(events)
        path.unlink(missing_ok=True)

    def keep_for_later(self, events: Sequence[Event]) -> str | None:
        if not self._spool.add(_body(events), len(events)):
            return None
        self._spool_tries = _SPOOL_TRIES
        return str(self._spool.folder)

    def flush(self, timeout: float) -> bool:
        """Send the spool. False while some of it waits, and once after giving up on some."""
        deadline = time.monotonic() + timeout
        try:
            self._send_spool(deadline)
            if self._has_adopted:
                self._send_spool(deadline)
        except StoreError:
            return False
        is_whole = not (self._spool_tries or self._has_given_up)
        self._has_given_up = False
        return is_whole

    def close(self) -> None:
        self._connection.close()

    def _get(self, path: str, cls: type[T], given: parameters.Parameters) -> T:
        return _decoded(self._connection.request("GET", path, params=given), cls)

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

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        given = parameters.of_runs(runs) | {"timed": timed}
        body = parameters.of_groupings(groupings)
        return _decoded(self._connection.request("POST", "sums", params=given, json=body), Tallied)

    def _finding_kinds(self, run_ids: list[str]) -> dict[str, list[str] | None]:
        found: dict[str, list[str] | None] = dict.fromkeys(run_ids)
        for first in range(0, len(run_ids), _INSPECTED_AT_ONCE):
            some = {"run": run_ids[first : first + _INSPECTED_AT_ONCE]}
            found |= self._get("findings", dict[str, list[str] | None], some)
        return found

    def _story(self, run_id: str) -> list[RunSummary]:
        answer = self._ask("GET", f"runs/{quote(run_id, safe='')}/story")
        return _decoded(answer, list[RunSummary])

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        path = f"runs/{quote(run_id, safe='')}/events"
        body = self._connection.request("GET", path, params={"content": content})
        return decode_batch(body, trusted=True)

    def holding(self, spellings: Sequence[str]) -> list[str]:
        return _decoded(self._ask("POST", "holding", json=list(spellings)), list[str])

    def _ask(self, method: str, path: str, **options: Any) -> bytes:
        """Make a request that may take long, and so has no timeout."""
        return self._connection.request(method, path, timeout=None, **options)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        def snapshot(run_id: str) -> tuple[Fingerprints, list[Event]]:
            return decode_snapshot(self._ask("GET", f"runs/{quote(run_id, safe='')}/snapshot"))

        def send(patch: Patch) -> list[str]:
            body = gzip.compress(patch.encode(), 5)
            answer = self._ask("PATCH", "events", headers=_BATCH_HEADERS, content=body)
            return _decoded(answer, _Patched).conflicts

        if not run_ids:
            # The store then finishes an erasure that was cut short.
            self.delete([])
        Rewriter(edit, snapshot, send).rewrite(list(dict.fromkeys(run_ids)))

    def delete(self, run_ids: Sequence[str]) -> None:
        for some in _in_pieces(run_ids) or [[]]:
            answer = self._connection.request("POST", "delete", json=some, timeout=None)
            if some:
                _warn_if_forgetful(_decoded(answer, _Deleted))

    def delete_user(self, user_id: str, project: str | None = None) -> list[RunSummary]:
        answer = self._ask("POST", "delete-user", json={"user_id": user_id, "project": project})
        deleted = _decoded(answer, _Deleted)
        _warn_if_forgetful(deleted)
        return deleted.runs

    def erased(self, runs: Sequence[RunKey]) -> dict[str, bool]:
        found: dict[str, bool] = {}
        for some in _in_pieces(runs):
            found |= _decoded(self._ask("POST", "erased", json=some), dict[str, bool])
        return found

    def restore(self, runs: Sequence[RunKey]) -> None:
        for some in _in_pieces(runs):
            self._ask("POST", "restore", json=some)


def _in_pieces(items: Sequence[T]) -> list[list[T]]:
    starts = range(0, len(items), _NAMED_AT_ONCE)
    return [list(items[start : start + _NAMED_AT_ONCE]) for start in starts]


def _warn_if_forgetful(deleted: _Deleted) -> None:
    if not deleted.remembered:
        warn_once(
            "this server does not remember what it has deleted, so it will store what arrives for "
            "that later. Its store is a plug-in's"
        )
