"""What the app's threads put in the queue: copies that are not yet masked or priced."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from spanloom._pipeline.channel import Channel
from spanloom._prices.overrides import Overrides
from spanloom._privacy.policy import Anonymizer, Policy
from spanloom._schema.events import Event, Thread
from spanloom._schema.span import Span
from spanloom._values.exceptions import Caught


class LiveRun(Struct, eq=False, weakref=True):
    """A run that is being recorded."""

    id: str
    root_id: str
    project: str
    channels: tuple[Channel, ...]
    session_id: str | None = None
    tags: Any = None
    anonymizers: tuple[Anonymizer, ...] = ()
    """Those of the inner spans that gave the session or the tags, which travel with the root."""
    threads: dict[str, Thread] = {}
    open_spans: set[str] = field(default_factory=set)
    anonymizer_failed: bool = False


class Scope(Struct, eq=False):
    """What one span's start and end share."""

    policy: Policy
    cleaned_input: tuple[Policy, Any, Any] | None = None
    """The policy, the input and the result, so that an input is cleaned once."""
    is_end_queued: bool = False


class SpanRecord(Struct):
    runs: tuple[LiveRun, ...]
    scope: Scope
    size: int
    span: Span
    details: dict[str, Any] | None
    caught: Caught | None = None
    overrides: Overrides | None = None
    """The prices registered when the span ended. None for a start."""


class MarkRecord(Struct):
    runs: tuple[LiveRun, ...]
    scope: Scope
    size: int
    id: str
    span_id: str
    name: str
    actor: str
    at: datetime
    attrs: dict[str, Any] | None


Record = SpanRecord | MarkRecord


class ReadyRecord(Struct):
    """An event that another process has masked and priced."""

    runs: tuple[LiveRun, ...]
    event: Event
    size: int = 2000
