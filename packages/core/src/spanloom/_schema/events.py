"""The events that sinks receive. Any order or repeat of them reads back as the same run."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from msgspec import Meta, Struct

from spanloom._schema.span import Span, SpanId, Time

SCHEMA_VERSION = 1

OBSERVED = "opentelemetry"
"""The actor of a step that a library in the app's process has told OpenTelemetry of."""
RECEIVED = "otel"
"""The actor of the spans that another tracer recorded."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Process(Struct, frozen=True):
    """The process that records a run. `host` is a hash that names no machine."""

    host: str
    pid: int
    created: float


class ResumePoint(Struct, frozen=True):
    """A run's part in a line of work that can pause and resume, such as a LangGraph thread."""

    key: str
    resumed: bool = False
    paused: bool = False


class RunInfo(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Facts about a whole run. They travel with its root span."""

    session_id: str | None = None
    tags: Any = None
    process: Process | None = None
    threads: tuple[ResumePoint, ...] = ()
    user_id: str | None = None
    metadata: dict[str, Any] = {}
    release: str | None = None


class _Event(Struct, kw_only=True, tag_field="type"):
    version: int = SCHEMA_VERSION
    run_id: Annotated[str, Meta(pattern="^[0-9a-f]{32}$", max_length=32)]
    project: str


class SpanStart(_Event, kw_only=True, tag="span.start"):
    """A span has begun."""

    span: Span
    run: RunInfo | None = None


class SpanEnd(_Event, kw_only=True, tag="span.end"):
    """A span has ended. The event holds all of it, so a lost start is harmless."""

    span: Span
    run: RunInfo | None = None


class Mark(_Event, kw_only=True, tag="mark"):
    """Something that happened at one moment in a span, such as a retry."""

    id: SpanId
    span_id: SpanId | None = None
    name: str
    actor: str = "app"
    at: Time
    attrs: dict[str, Any] = {}


Event = SpanStart | SpanEnd | Mark
"""What is stored and sent: a span's start, a span's end, or a mark."""


def slot_of(event: Event) -> str:
    """Return what an event shares with those that it replaces, or that replace it."""
    return f"mark {event.id}" if isinstance(event, Mark) else event.span.id


def rank_of(event: SpanStart | SpanEnd) -> int:
    """Rank the events of one span. An end is odd, and outranks its start.

    Both outrank another tracer's copy of the span, which has neither the wire's bill nor our run.
    """
    rank = 1 if isinstance(event, SpanEnd) else 0
    return rank - 2 if event.span.actor == RECEIVED else rank


def merge(known: dict[str, Event], event: Event) -> None:
    """Add an event to those of its run, by id. The higher rank wins, and the later mark."""
    key = slot_of(event)
    old = known.get(key)
    if old is None:
        known[key] = event
    elif isinstance(event, Mark) or isinstance(old, Mark):
        known[key] = event if time_of(event) > time_of(old) else old
    elif rank_of(event) > rank_of(old):
        known[key] = event


def by_run(events: Iterable[Event]) -> dict[str, list[Event]]:
    """Group events by run, without those that others outdate."""
    runs: defaultdict[str, dict[str, Event]] = defaultdict(dict)
    for event in events:
        merge(runs[event.run_id], event)
    return {run_id: list(latest.values()) for run_id, latest in runs.items()}


def spans_in(events: Iterable[Event]) -> list[Span]:
    """Return the span of each start and each end."""
    return [event.span for event in events if not isinstance(event, Mark)]


def marks_in(events: Iterable[Event]) -> list[Mark]:
    """Return the marks among some events, oldest first."""
    marks = [event for event in events if isinstance(event, Mark)]
    return sorted(marks, key=lambda mark: (mark.at, mark.id))


def time_of(event: Event) -> datetime:
    """Give the time of a mark, or the time at which an event's span started."""
    return event.at if isinstance(event, Mark) else event.span.started_at


def in_utc(moment: datetime) -> datetime:
    """Return the same moment in UTC."""
    return moment if moment.tzinfo is UTC else moment.astimezone(UTC)


def to_micros(moment: datetime) -> int:
    """Return a time as stores keep it: in whole microseconds since 1970."""
    return (moment - _EPOCH) // _MICROSECOND


def to_time(micros: int) -> datetime:
    """Return the time that `to_micros` gave as this number."""
    return _EPOCH + micros * _MICROSECOND
