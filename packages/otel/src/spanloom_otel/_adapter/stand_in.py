"""A span that keeps what a library tells it, where OpenTelemetry's own would keep nothing."""

import time
import traceback
from collections import deque
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from opentelemetry.trace import Span, SpanContext, SpanKind, Status, StatusCode

_UNSET = Status(StatusCode.UNSET)
# A span may last as long as the process.
_MOST_EVENTS = 10_000


class Event(NamedTuple):
    name: str
    timestamp: int
    attributes: Mapping[str, Any] | None


class Listener(Protocol):
    def look(self) -> None: ...

    def end(self) -> None: ...


class StandIn(Span):
    """Goes to no exporter, and has the ids of the span that it replaces, even if those are zeros.

    So the app sends the same trace headers as without it, or none. It has the public fields of
    the SDK's span, which instrumentations read from any span that says it is recording.
    """

    resource = SimpleNamespace(attributes={})
    links = ()

    def __init__(
        self,
        name: str,
        scope: str,
        context: SpanContext,
        parent: SpanContext | None,
        kind: SpanKind,
        attributes: Mapping[str, Any] | None,
        start_time: int | None,
    ) -> None:
        self.name = name
        self.instrumentation_scope = SimpleNamespace(name=scope, version=None)
        # A copy, since a span's step is found by the identity of its context.
        self.context = tuple.__new__(SpanContext, context)
        self.parent = parent
        self.kind = kind
        self.attributes = dict(attributes or {})
        self.events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self.status = _UNSET
        self.start_time = start_time or time.time_ns()
        self.end_time: int | None = None
        self.listener: Listener | None = None

    def get_span_context(self) -> SpanContext:
        return self.context

    def is_recording(self) -> bool:
        return self.end_time is None

    def update_name(self, name: str) -> None:
        self.name = name

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.attributes.update(attributes or {})
        if self.listener is not None:
            self.listener.look()

    def add_event(
        self, name: str, attributes: Mapping[str, Any] | None = None, timestamp: int | None = None
    ) -> None:
        self.events.append(Event(name, timestamp or time.time_ns(), attributes))

    def add_link(self, context: SpanContext, attributes: Mapping[str, Any] | None = None) -> None:
        pass

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        # By the specification, success is final.
        if self.status.status_code is not StatusCode.OK:
            self.status = Status(status, description) if type(status) is StatusCode else status  # type: ignore[assignment]

    def record_exception(
        self,
        exception: BaseException,
        attributes: Mapping[str, Any] | None = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        # This survives an exception that cannot be printed.
        told = traceback.TracebackException(type(exception), exception, exception.__traceback__)
        described = {
            "exception.type": type(exception).__name__,
            "exception.message": str(told),
            "exception.stacktrace": "".join(told.format()),
        }
        self.add_event("exception", {**described, **(attributes or {})}, timestamp)

    def end(self, end_time: int | None = None) -> None:
        if self.end_time is None:
            self.end_time = end_time or time.time_ns()
            if self.listener is not None:
                self.listener.end()
