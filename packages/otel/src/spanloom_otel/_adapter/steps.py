"""Follow one OpenTelemetry span, and record it once it proves to be a part of an agent's work.

Libraries often say what a span is only after its start. So a step keeps the context of that
start, and opens our span in it later: the parent, the budgets and `untraced` are those of then.
"""

import contextvars
import functools
import threading
import weakref
from typing import Any

from msgspec import structs
from opentelemetry.trace import SpanKind, StatusCode, get_current_span

from spanloom import Billing
from spanloom.adapter import (
    Attr,
    OpenSpan,
    OutgoingCall,
    TraceIds,
    current_span,
    guarded,
    open_span,
)
from spanloom_otel._adapter import scopes
from spanloom_otel._spans.model import OtelEvent, OtelSpan, copied
from spanloom_otel._spans.reader import Reading, SpanReader

_steps: "weakref.WeakValueDictionary[int, Step]" = weakref.WeakValueDictionary()
"""By the identity of the span's context, which stays when a library wraps the span."""
_latest: "contextvars.ContextVar[weakref.ref[Step] | None]" = contextvars.ContextVar(
    "spanloom_otel_step", default=None
)
_has_parent = contextvars.ContextVar("spanloom_otel_has_parent", default=False)
"""True only while a step is placed under its own parent, which need not be the current span."""


@functools.cache
def _reader() -> SpanReader:
    return SpanReader()


class Step:
    """Follows `source`, which is a span of OpenTelemetry's SDK or a `StandIn`."""

    def __init__(self, source: Any, scope: str, parent: "Step | None") -> None:
        # A line of spans that each start the next must not grow without end.
        while parent is not None and parent._source is None and parent.span is None:
            parent = parent.parent
        self.parent: Step | None = parent
        self.scope = scope
        self.span: OpenSpan | None = None
        self._source: Any = source
        self._ids = source.get_span_context()
        self._start_context = None if scopes.is_repeated(scope) else contextvars.copy_context()
        """None once it is decided whether to record the span."""
        self._lock = threading.RLock()
        self._outline: Reading | None = None
        self._outlined_attributes = 0
        self._outer_call: OpenSpan | None = None
        """The model span that already stands for this one's call."""
        self._has_work_within = False
        self._has_sent_call = False
        self._holds_a_refusal = False
        _steps[id(self._ids)] = self
        _latest.set(weakref.ref(self))

    @guarded
    def look(self) -> None:
        """Open our span if the attributes now show it to be one to record."""
        if self._start_context is not None:
            self._open(is_parent=False)

    def nearest_span(self) -> OpenSpan | None:
        """Return our span for work that starts within this step: its own, or one above it."""
        step: Step | None = self
        while step is not None:
            if step._start_context is not None:
                step._open(is_parent=True)
            if step.span is not None:
                step._has_work_within = True
                return step.span
            step = step.parent
        return None

    def open_call_under(self, parent: OpenSpan | None) -> OpenSpan | None:
        """Return the model span that stands for this step, if it is open and has this parent."""
        span = self.span or self._outer_call
        if span is None or span.kind != "model" or span.ended or span.parent is not parent:
            return None
        return span

    def note_call(self) -> None:
        """Note that the wire has seen a call within this step."""
        step: Step | None = self
        while step is not None:
            step._has_sent_call = True
            step._has_work_within = True
            step = step.parent

    def _read(self, *, with_events: bool) -> Reading:
        source = self._source
        told = OtelSpan(
            name=source.name,
            scope=self.scope,
            attributes=copied(source.attributes),
            start=source.start_time,
        )
        if self.parent is None:
            told.resource = copied(source.resource.attributes)
        if with_events:
            told.has_failed = source.status.status_code is StatusCode.ERROR
            told.status_message = source.status.description or ""
            told.events = [
                OtelEvent(event.name, event.timestamp, copied(event.attributes))
                for event in source.events
            ]
        return _reader().read(told)

    def _read_outline(self) -> Reading:
        """Read the attributes alone, and again only if there are more of them."""
        count = len(self._source.attributes)
        if self._outline is None or count != self._outlined_attributes:
            self._outline = self._read(with_events=False)
            self._outlined_attributes = count
        return self._outline

    def _open(self, *, is_parent: bool) -> None:
        with self._lock:
            context = self._start_context
            if context is None or not (is_parent or self._source.attributes):
                return
            outline = self._read_outline()
            is_plain = outline.kind == "custom"
            # A plain span is kept only to hold others. A client's, such as HTTP's, holds none.
            if is_plain and not (is_parent and self._source.kind is SpanKind.INTERNAL):
                return
            declared = self.parent.nearest_span() if self.parent else None
            if is_plain and declared is None:
                return
            try:
                context.run(self._place, outline, declared)
            finally:
                # Only now, so that another thread waits for the span.
                self._start_context = None

    def _place(self, outline: Reading, declared: OpenSpan | None) -> None:
        """Open our span, unless it would come between a model span and its call."""
        if outline.kind == "model" and scopes.repeats_calls(self.scope):
            return
        _has_parent.set(declared is not None)
        outer = current_span(declared)
        earlier = _latest_step()
        # Another library may have started a span for this call, without making it current.
        is_other_layer = earlier is not None and earlier.scope != self.scope
        if earlier and is_other_layer and outline.kind == "model" and not earlier._has_sent_call:
            outer = earlier.open_call_under(outer) or outer
        if outer is not None and outer.kind == "model" and not outer.ended:
            if outline.kind == "custom":
                return
            if outline.kind == "model" and Attr.OPERATION not in outline.attrs:
                self._outer_call = outer
                return
        self._start_span(outline, outer)

    def _start_span(self, outline: Reading, outer: OpenSpan | None) -> None:
        is_call = outline.kind == "model"
        self.span = open_span(
            outline.kind,
            outline.name,
            parent=outer,
            input=None if is_call else outline.input,
            attrs=outline.attrs,
            model=outline.model if is_call else None,
            # The wire joins a framework's model span, and a replay stops at any other's tool.
            actor="framework" if is_call else "opentelemetry",
            started_at=self._source.start_time / 1e9,
            ids=self._trace_ids(),
        )
        _label(self.span, outline)
        above = self.parent
        while above is not None and above.span is None:
            above._lend_labels(self.span)
            above = above.parent

    def _lend_labels(self, span: OpenSpan) -> None:
        """Label `span` as this unrecorded step would. A request's often names the user."""
        with self._lock:
            if self._source is not None:
                _label(span, self._read_outline())

    def _trace_ids(self) -> TraceIds | None:
        ids = self._ids
        if not ids.is_valid:
            return None
        parent = self._source.parent
        parent_id = f"{parent.span_id:016x}" if parent is not None else None
        span_id = f"{ids.span_id:016x}"
        # Without a provider, each span repeats the ids of a caller in another process.
        own_id = None if span_id == parent_id else span_id
        return TraceIds(f"{ids.trace_id:032x}", parent_id, own_id)

    @guarded
    def end(self) -> None:
        """Record the end of the span, which may only now have shown what it is."""
        if self._source is None:
            return
        self.look()
        with self._lock:
            self._start_context = None
        self._record_end()
        with self._lock:
            self._source = None
            self._outline = None
            self._outer_call = None
        if self.span is not None:
            self.parent = None

    @guarded
    def _record_end(self) -> None:
        source = self._source
        outer = self._outer_call
        if outer is not None and not (self._has_sent_call or outer.is_on_wire):
            # The wire saw no call, so this may be the only span with its figures.
            self._start_span(self._read_outline(), outer)
        span = self.span
        if span is None:
            return
        duration_ms = round((source.end_time - source.start_time) / 1e6, 3)
        if span.ended and span.kind == "model":
            # A budget has ended it.
            self._note_refusal()
            return
        has_failed = source.status.status_code is StatusCode.ERROR
        # The wire has the messages, and a plain span's only repeat those within it.
        is_plain = span.kind == "custom" and self._read_outline().kind == "custom"
        if (span.is_on_wire or is_plain) and not has_failed:
            span.end(duration_ms=duration_ms)
            return
        reading = self._read(with_events=True)
        _label(span, reading)
        if reading.has_totals and not self._has_work_within:
            _add_totals(span, reading, source.start_time)
        ending = _ending(span, reading)
        error_type = reading.error.type if reading.error else ""
        if error_type.endswith("BudgetExceeded") or (error_type and self._holds_a_refusal):
            ending["status"] = "blocked"
            self._note_refusal()
        span.end(duration_ms=duration_ms, **ending)

    def _note_refusal(self) -> None:
        """Tell the steps above of a budget's refusal, which frameworks wrap in their own errors."""
        above = self.parent
        while above is not None:
            above._holds_a_refusal = True
            above = above.parent


def _label(span: OpenSpan, reading: Reading) -> None:
    # A call's conversation may be only the id of the reply before it.
    if reading.labels and (span.kind != "model" or span.parent is None):
        span.label(**reading.labels)


def _ending(span: OpenSpan, reading: Reading) -> dict[str, Any]:
    """Return the arguments of `span.end`, and give a plain span the kind that it has proved."""
    details = reading.details
    if reading.events:
        details["events"] = [{"name": each.name, **each.attributes} for each in reading.events]
    ending = {
        "name": reading.name,
        "status": None if reading.status == "ok" else reading.status,
        "error": reading.error,
        "input": reading.input,
        "output": reading.output,
        "attrs": reading.attrs,
        "details": details,
    }
    billing = reading.billing
    if span.kind == "custom":
        span.kind = reading.kind
        # No call has joined it, so any within it are copies.
        billing = structs.replace(billing or Billing(), on_wire=False)
    if span.kind == "model":
        ending.update(model=reading.model, usage=reading.usage, billing=billing)
    else:
        ending["billing"] = reading.cost_of_tool()
    return ending


def _add_totals(span: OpenSpan, reading: Reading, start_time: int) -> None:
    """Bill the tokens that a step states, where its calls were made in another process."""
    attrs = {Attr.INFERRED: True}
    started_at = start_time / 1e9
    totals = open_span(
        "model", reading.totals_name, parent=span, attrs=attrs, started_at=started_at
    )
    totals.end(model=reading.model, usage=reading.usage, billing=reading.billing)


def step_of(span: Any) -> Step | None:
    return _steps.get(id(span.get_span_context()))


def _latest_step() -> Step | None:
    """Return the step that was started last in this context."""
    latest = _latest.get()
    return latest() if latest is not None else None


def resolve() -> OpenSpan | None:
    """Return our span for OpenTelemetry's current one."""
    step = step_of(get_current_span())
    return None if step is None or _has_parent.get() else step.nearest_span()


def offer_latest(call: OutgoingCall) -> None:
    """Let a call join a model span that was started for it, but was never made current."""
    step = _latest_step()
    if step is None:
        return
    step.look()
    step.note_call()
    span = step.open_call_under(current_span())
    if span is not None:
        call.spans.append(span)
