"""Sends ended spans. No global tracer provider is touched."""

import itertools
from collections.abc import Sequence
from typing import Any

from opentelemetry.proto.trace.v1 import trace_pb2

from spanloom import Event, Mark, Span, SpanEnd
from spanloom.adapter import count_dropped, warn_once
from spanloom.records import ExchangeRecord, HeartbeatRecord, MediaRecord, ScoreRecord, record_type
from spanloom_otel._client import Client, RefusedError
from spanloom_otel._copies import SentCalls
from spanloom_otel._encoding import Service, encode_mark, encode_request, encode_span

_MOST_REMEMBERED = 10_000
_MOST_MARKS = 1000
_REQUEST_BYTES = 4_000_000
_TOO_LARGE = 413
# Only a store can replay an exchange, which repeats its model span, or has use for a heartbeat.
# Media is too large for an attribute.
_NOT_SENT = (ExchangeRecord, HeartbeatRecord, MediaRecord)

_Billed = dict[tuple[str, str], Span]
"""By run and span: the span as it counts in a sum."""
_Request = list[tuple[Service, trace_pb2.Span]]
"""Each span with the service that it comes from."""


class OtlpSink:
    def __init__(self, uri: str) -> None:
        self._client = Client(uri)
        self._calls = SentCalls()
        self._sessions: dict[str, str | None] = {}
        self._releases: dict[str, str | None] = {}
        # In OpenTelemetry a mark travels with its span, so it waits for that one's end.
        # Those of a whole run wait for its root, under the run's id.
        self._marks: dict[str, dict[str, Mark]] = {}
        # Under the same keys, the ids of the spans that have gone already.
        self._gone: dict[str, str] = {}
        # A batch may take several requests, and comes again whole if one of them has to wait.
        self._answered: set[tuple[bytes, bytes]] = set()

    def emit(self, events: Sequence[Event]) -> None:
        alone = []
        billed: _Billed = {}
        for event in events:
            if not isinstance(event, Mark):
                if event.run:
                    self._sessions[event.run_id] = event.run.session_id
                    self._releases[event.run_id] = event.run.release
                if isinstance(event, SpanEnd):
                    billed[event.run_id, event.span.id] = self._calls.as_billed(
                        event.span, event.project
                    )
                else:
                    self._calls.note_start(event.span)
            elif record_type(event) not in _NOT_SENT and not self._hold(event):
                alone.append(event)
        ended = [event for event in events if isinstance(event, SpanEnd)]
        # Marks that have waited longest for their span go without it, to make room.
        overdue = _oldest_keys(self._marks)
        alone += [mark for key in overdue for mark in self._marks[key].values()]
        self._send_all([*ended, *alone], billed)
        self._answered.clear()
        self._forget_the_oldest()
        for event in ended:
            self._calls.forget(event.span)
            for key in _mark_keys(event):
                self._marks.pop(key, None)
                self._gone[key] = event.span.id

    def _hold(self, mark: Mark) -> bool:
        """False if no span will carry it. A score's may have ended in any process, long ago."""
        if ScoreRecord.matches(mark) or (key := mark.span_id or mark.run_id) in self._gone:
            return False
        marks = self._marks.setdefault(key, {})
        if len(marks) < _MOST_MARKS:
            marks[mark.id] = mark
        return mark.id in marks

    def _forget_the_oldest(self) -> None:
        tables: list[dict[str, Any]] = [self._sessions, self._releases, self._marks, self._gone]
        for table in tables:
            for key in _oldest_keys(table):
                del table[key]

    def _encode(self, event: SpanEnd | Mark, billed: _Billed) -> trace_pb2.Span:
        if isinstance(event, Mark):
            return encode_mark(event, event.span_id or self._gone.get(event.run_id))
        marks = [m for key in _mark_keys(event) for m in self._marks.get(key, {}).values()]
        return encode_span(
            event, billed[event.run_id, event.span.id], marks, self._sessions.get(event.run_id)
        )

    def _send_all(self, events: list[SpanEnd | Mark], billed: _Billed) -> None:
        request: _Request = []
        size = 0
        for event in events:
            self._client.check_ready()
            span = self._encode(event, billed)
            if (span.trace_id, span.span_id) in self._answered:
                continue
            if (size := size + span.ByteSize()) > _REQUEST_BYTES and request:
                self._send(request)
                request, size = [], span.ByteSize()
            request.append((Service(event.project, self._releases.get(event.run_id)), span))
        if request:
            self._send(request)

    def _send(self, request: _Request) -> None:
        try:
            count_dropped(self._client.send(encode_request(request)))
        except RefusedError as refusal:
            if refusal.status == _TOO_LARGE and (half := len(request) // 2):
                self._send(request[:half])
                self._send(request[half:])
            else:
                key = self._client.name, refusal.status
                warn_once(f"{refusal}. The spans that it refuses are dropped", key=key)
                count_dropped(len(request))
        self._answered |= {(span.trace_id, span.span_id) for _, span in request}

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        """Send the marks whose span never ended, and release the connection."""
        try:
            self._send_all([mark for marks in self._marks.values() for mark in marks.values()], {})
            self._marks.clear()
        finally:
            self._client.close()


def _oldest_keys(table: dict[str, Any]) -> list[str]:
    """Those past the number that is remembered."""
    return list(itertools.islice(table, max(len(table) - _MOST_REMEMBERED, 0)))


def _mark_keys(event: SpanEnd) -> list[str]:
    return [event.span.id, event.run_id] if event.run else [event.span.id]
