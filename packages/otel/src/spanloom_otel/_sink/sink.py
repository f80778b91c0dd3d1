"""The sink: it sends each span when it ends, with its marks. No tracer provider is touched."""

import itertools
from collections.abc import Sequence
from typing import Any

from msgspec import structs
from opentelemetry.proto.trace.v1 import trace_pb2

from spanloom import Event, Mark, Span, SpanEnd
from spanloom.adapter import Attr, billed_once, count_dropped, warn_once
from spanloom.records import ExchangeRecord, HeartbeatRecord, MediaRecord, ScoreRecord, record_type
from spanloom_otel._sink.client import Client, RefusedError
from spanloom_otel._sink.encoding import Service, encode_mark, encode_request, encode_span

_MOST_REMEMBERED = 10_000
_MOST_MARKS = 1000
_MOST_OF_A_REPLY = 8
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
    """Sends ended spans to the collector that an `otlp+http://` URI names."""

    def __init__(self, uri: str) -> None:
        self._client = Client(uri)
        self._calls = _SentCalls()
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
        """Send the spans that have ended, and the marks that no span will carry."""
        ended = []
        alone = []
        billed: _Billed = {}
        for event in events:
            if isinstance(event, Mark):
                if record_type(event) not in _NOT_SENT and not self._hold(event):
                    alone.append(event)
                continue
            if event.run:
                self._sessions[event.run_id] = event.run.session_id
                self._releases[event.run_id] = event.run.release
            self._calls.note(event.span)
            if isinstance(event, SpanEnd):
                ended.append(event)
                key = (event.run_id, event.span.id)
                billed[key] = self._calls.as_billed(event.span, event.project)
        # Marks that have waited longest for their span go without it, to make room.
        for overdue in _oldest_keys(self._marks):
            alone += self._marks[overdue].values()
        self._send_all([*ended, *alone], billed)
        self._forget(ended)

    def flush(self, timeout: float) -> bool:
        """Return true, since `emit` has sent all that can be sent."""
        return True

    def close(self) -> None:
        """Send the marks whose span never ended, and release the connection."""
        try:
            self._send_all([mark for marks in self._marks.values() for mark in marks.values()], {})
            self._marks.clear()
        finally:
            self._client.close()

    def _hold(self, mark: Mark) -> bool:
        """Keep a mark until its span ends. Returns false if no span will carry it."""
        key = mark.span_id or mark.run_id
        # A score's span may have ended in any process, long ago.
        if ScoreRecord.matches(mark) or key in self._gone:
            return False
        marks = self._marks.setdefault(key, {})
        if len(marks) < _MOST_MARKS:
            marks[mark.id] = mark
        return mark.id in marks

    def _forget(self, ended: list[SpanEnd]) -> None:
        """Drop what was kept for a batch that the collector has answered in full."""
        self._answered.clear()
        _drop_the_oldest(self._sessions, self._releases, self._marks, self._gone)
        for event in ended:
            self._calls.forget(event.span)
            for key in _mark_keys(event):
                self._marks.pop(key, None)
                self._gone[key] = event.span.id

    def _encode(self, event: SpanEnd | Mark, billed: _Billed) -> trace_pb2.Span:
        if isinstance(event, Mark):
            return encode_mark(event, event.span_id or self._gone.get(event.run_id))
        marks = [mark for key in _mark_keys(event) for mark in self._marks.get(key, {}).values()]
        span = billed[event.run_id, event.span.id]
        return encode_span(event, span, marks, self._sessions.get(event.run_id))

    def _send_all(self, events: list[SpanEnd | Mark], billed: _Billed) -> None:
        """Send events in as many requests as their size needs."""
        request: _Request = []
        size = 0
        for event in events:
            self._client.check_ready()
            span = self._encode(event, billed)
            if (span.trace_id, span.span_id) in self._answered:
                continue
            span_size = span.ByteSize()
            if request and size + span_size > _REQUEST_BYTES:
                self._send(request)
                request = []
                size = 0
            request.append((Service(event.project, self._releases.get(event.run_id)), span))
            size += span_size
        if request:
            self._send(request)

    def _send(self, request: _Request) -> None:
        """Send one request, or its halves if the collector finds it too large."""
        try:
            count_dropped(self._client.send(encode_request(request)))
        except RefusedError as refusal:
            half = len(request) // 2
            if refusal.status == _TOO_LARGE and half:
                self._send(request[:half])
                self._send(request[half:])
            else:
                key = (self._client.name, refusal.status)
                warn_once(f"{refusal}. The spans that it refuses are dropped", key=key)
                count_dropped(len(request))
        self._answered |= {(span.trace_id, span.span_id) for _, span in request}


class _SentCalls:
    """Asks the bill's rule what each model span adds, since a back end sums all that it gets.

    To see a span again changes nothing.
    """

    def __init__(self) -> None:
        self._outer: dict[str, str] = {}
        """For a span within a model span, the id of the nearest."""
        self._inner: dict[str, dict[str, list[Span]]] = {}
        """For a model span, those directly within it, each with the calls that it holds."""
        self._by_reply: dict[tuple[str, str], dict[str, Span]] = {}
        """By project and response id, the calls that have been sent."""

    def note(self, span: Span) -> None:
        """Remember where a span is among the model spans."""
        parent = span.parent_id or ""
        outer = parent if parent in self._inner else self._outer.get(parent)
        if outer is not None:
            self._outer[span.id] = outer
        if span.kind == "model":
            self._inner.setdefault(span.id, {})
            if outer in self._inner:
                self._inner[outer].setdefault(span.id, [_without_content(span)])

    def as_billed(self, span: Span, project: str) -> Span:
        """Return an ended span without the figures that other spans have been sent with."""
        if span.kind == "model":
            span = self._beyond_its_calls(span)
        if span.usage and self._is_sent_already(span, project):
            return structs.replace(span, kind="chain", usage=None, cost_usd=None)
        return span

    def forget(self, span: Span) -> None:
        """Forget a span whose end the back end has answered."""
        self._inner.pop(span.id, None)
        self._outer.pop(span.id, None)
        _drop_the_oldest(self._outer, self._inner, self._by_reply)

    def _beyond_its_calls(self, span: Span) -> Span:
        """Return a model span with only what the calls within it have not brought."""
        inner = [call for calls in self._inner.get(span.id, {}).values() for call in calls]
        tree = [span, *(structs.replace(call, parent_id=span.id) for call in inner)]
        billed, *settled = billed_once(tree)
        siblings = self._inner.get(self._outer.get(span.id, ""), {})
        if span.id in siblings:
            calls = [each for each in (billed, *settled) if each.kind == "model"]
            siblings[span.id] = list(map(_without_content, calls))
        # This span may have won over a call that is sent already.
        if any(old.usage and not new.usage for old, new in zip(inner, settled, strict=True)):
            return structs.replace(billed, usage=None)
        return billed

    def _is_sent_already(self, call: Span, project: str) -> bool:
        """Tell whether another span with this response id has brought the call's figures."""
        reply = call.attrs.get(Attr.RESPONSE_ID)
        if not isinstance(reply, str):
            return False
        sent = self._by_reply.setdefault((project, reply), {})
        if call.id in sent:
            return False
        root = Span(id="", kind="run", name="", started_at=call.started_at)
        for other in sent.values():
            pair = [structs.replace(each, parent_id="") for each in (call, other)]
            if any(each.kind == "chain" for each in billed_once([root, *pair])):
                return True
        sent[call.id] = _without_content(call)
        if len(sent) > _MOST_OF_A_REPLY:
            del sent[next(iter(sent))]
        return False


def _without_content(span: Span) -> Span:
    attrs = {key: span.attrs.get(key) for key in (Attr.OPERATION, Attr.RESPONSE_ID)}
    return structs.replace(span, input=None, output=None, error=None, attrs=attrs)


def _oldest_keys(table: dict[Any, Any]) -> list[Any]:
    """List a table's keys past the number that is remembered."""
    return list(itertools.islice(table, max(len(table) - _MOST_REMEMBERED, 0)))


def _drop_the_oldest(*tables: dict[Any, Any]) -> None:
    for table in tables:
        for key in _oldest_keys(table):
            del table[key]


def _mark_keys(event: SpanEnd) -> list[str]:
    """List the keys under which marks wait for this span. A root also takes its run's."""
    return [event.span.id, event.run_id] if event.run else [event.span.id]
