"""Send batches to a server: the new ones, and before them those that an earlier start spooled."""

import gzip
import math
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from spanloom._runs.ownership import report_foreign_scores
from spanloom._safety.guard import count_dropped, counts, warn_of_loss, warn_once
from spanloom._schema.errors import BatchTooLargeError, StoreBusyError, StoreError
from spanloom._schema.events import Event, by_run
from spanloom._stores.http import spool
from spanloom._stores.http.connection import Connection, RefusedError, ServerError
from spanloom._stores.jsonl_format import MEDIA_TYPE, encode_batch

BATCH_HEADERS = {"Content-Type": MEDIA_TYPE, "Content-Encoding": "gzip"}
_SPOOL_TRIES = 5


class _Receipt(msgspec.Struct):
    """The server's answer to a batch."""

    project: str | None = None
    """That of the key."""
    foreign_scores: int = 0


def compress(body: bytes) -> bytes:
    """Compress a request's body as `BATCH_HEADERS` say."""
    return gzip.compress(body, 5)


class Sender:
    """The writing half of the HTTP store."""

    def __init__(self, connection: Connection, waiting: spool.Spool) -> None:
        self._connection = connection
        self._spool = waiting
        self._spool_tries = _SPOOL_TRIES
        """How often the spool may yet be tried. None are left once it is empty."""
        self._has_delivered = False
        self._has_adopted = False
        """Whether the spool has taken over files from another key since it was last sent."""
        self._has_given_up = False
        """Whether spooled events have been dropped, or left on disk, since the last flush."""

    def send(self, events: Sequence[Event]) -> None:
        """Send a batch, and return once the server has committed it."""
        try:
            self._send_spool()
            self._send_new(events)
        except StoreBusyError as error:
            warn_once(f"{error}. Events wait, and will be sent again", key=self._connection.url)
            raise
        except (RefusedError, BatchTooLargeError) as error:
            # To the pipeline, any other error means that the events may be at fault.
            raise ValueError(str(error)) from None

    def keep_for_later(self, events: Sequence[Event]) -> str | None:
        """Put a batch in the spool. Returns its folder, or None if there is no room."""
        if not self._spool.add(compress(encode_batch(events)), len(events)):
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

    def _post(self, events: Sequence[Event]) -> None:
        body = compress(encode_batch(events))
        answer = self._connection.request("POST", "events", BATCH_HEADERS, content=body)
        try:
            receipt = msgspec.json.decode(answer, type=_Receipt)
        except msgspec.DecodeError:
            receipt = _Receipt()
        report_foreign_scores(receipt.foreign_scores)
        if not self._has_delivered and receipt.project is not None:
            # Now that the key's project is known, what an earlier key has left can be sent too.
            self._has_adopted = self._spool.adopt(receipt.project)
        self._has_delivered = True

    def _send_new(self, events: Sequence[Event]) -> None:
        try:
            self._post(events)
        except BatchTooLargeError:
            if len(events) < 2:
                raise
            for half in _halves([[event] for event in events]):
                self._send_new(half)

    def _send_spool(self, deadline: float = math.inf) -> None:
        if self._has_adopted:
            self._has_adopted = False
            self._spool_tries = _SPOOL_TRIES
        if not self._spool_tries:
            return
        tries_left = 0
        for path in self._spool.waiting():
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
            self._drop(spool.event_count(path), error)
        else:
            if events:
                self._send_spooled(events)
        path.unlink(missing_ok=True)

    def _send_spooled(self, events: Sequence[Event]) -> None:
        """Send spooled events. Only a run that is refused, or an event too large, is dropped."""
        try:
            self._post(events)
        except ServerError:
            raise
        except RefusedError as error:
            self._send_apart(list(by_run(events).values()), len(events), error)
        except BatchTooLargeError as error:
            self._send_apart([[event] for event in events], len(events), error)

    def _send_apart(self, parts: list[list[Event]], event_count: int, error: Exception) -> None:
        """Send the parts of a batch that failed in two halves, or drop the part if it is alone."""
        if len(parts) < 2:
            self._drop(event_count, error)
            return
        for half in _halves(parts):
            self._send_spooled(half)

    def _drop(self, event_count: int, error: Exception) -> None:
        self._has_given_up = True
        count_dropped(event_count)
        warn_of_loss(f"events from an earlier start are dropped: {error}")

    def _leave_for_next_start(self, path: Path, error: Exception) -> None:
        self._has_given_up = True
        counts["stranded_events"] += spool.event_count(path)
        warn_of_loss(f"events from an earlier start wait in {path.parent}: {error}")


def _halves(parts: list[list[Event]]) -> tuple[list[Event], list[Event]]:
    middle = len(parts) // 2
    first = [event for part in parts[:middle] for event in part]
    second = [event for part in parts[middle:] for event in part]
    return first, second
