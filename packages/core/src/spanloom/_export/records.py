"""What the app's threads put in the queues: copies that are not yet masked or priced.

A call on the wire is queued as its bytes, which our thread reads into the record.
"""

import itertools
import math
from datetime import timedelta
from typing import Any, cast

from msgspec import Struct, structs

from spanloom._calls.call import Call
from spanloom._calls.merge import merge_reply
from spanloom._calls.prices.overrides import Overrides
from spanloom._privacy.policy import Anonymizer, Policy
from spanloom._safety.forks import random_id
from spanloom._safety.guard import guarded
from spanloom._schema.events import Event, Mark, ResumePoint
from spanloom._schema.records import ExchangeRecord
from spanloom._schema.span import Span
from spanloom._values.exceptions import Caught
from spanloom._values.formats import MessageCache
from spanloom._values.snapshot import Snapshot

BARE_BYTES = 600
"""The room that a record takes without its content."""

next_number = itertools.count(1).__next__
"""Puts records and flushes in one order."""


class LiveRun(Struct, eq=False):
    """A run that is being recorded."""

    id: str
    root_id: str
    project: str
    exporters: tuple[Any, ...]
    parent_id: str | None = None
    """The span in another process that this part of the run continues."""
    session_id: str | None = None
    user_id: str | None = None
    tags: Any = None
    metadata: dict[str, Any] | None = None
    release: str | None = None
    label_bytes: int = 0
    labelled_by: tuple[str, ...] = ()
    """The spans that gave the labels above, which travel with the root."""
    anonymizers: tuple[Anonymizer, ...] = ()
    """Those of these spans."""
    threads: dict[str, ResumePoint] = {}
    records: int = 0
    losses: dict[object, Any] = {}
    """What each queue has dropped of this run."""
    anonymizer_failed: bool = False
    sent_media: frozenset[tuple[object, str]] = frozenset()
    """The queues that have had each hash."""


class Unread(Struct, eq=False):
    """A call on the wire, whose bytes our thread is still to read into a record."""

    call: Call
    cache: MessageCache
    size: int = 0
    """The bytes that are counted in the record's size."""
    has_reply: bool = False
    """False for a span's start, and for the end of a call that was never sent."""
    is_own: bool = False
    """Whether the span is only this call, and no framework's."""
    is_only_call: bool = True
    keeps_traffic: bool = False


class Record(Struct, eq=False):
    """A span's start, its end, or a mark. Every queue that it goes to shares it."""

    number: int
    type: type[Event]
    subject: Span | Mark
    size: int
    runs: tuple[LiveRun, ...]
    policy: Policy | None
    """None for what is masked and priced already, such as another process's event."""
    details: dict[str, Any] | None = None
    start: "Record | None" = None
    overrides: Overrides | None = None
    """The prices that were registered when the span ended."""
    caught: Caught | None = None
    unread: Unread | None = None
    exchanges: "tuple[Record, ...]" = ()
    """Of a call's end, once it is read: the marks that keep its traffic for a replay."""
    size_change: int = 0
    """What reading its call has done to the room that it takes."""
    end_number: float = math.inf
    """Of a start: the number of its end, once that is queued."""
    is_waiting: bool = True
    """Whether its content is still counted in the queues, so that its end need not count it."""
    cleaned_input: tuple[Policy, Any, Any] | None = None
    """The policy, the input and the result, so that a start and its end clean it once."""
    labels: dict[LiveRun, dict[str, Any]] | None = None
    """Of a root: the tags and metadata that a full queue has taken off its run."""
    events: dict[LiveRun, Event | None] | None = None


def read_call(record: Record) -> None:
    """Complete a record from its call, and let go of the bytes."""
    unread = record.unread
    if unread is None or record.policy is None:
        return
    copies = Snapshot(unread.cache, bool(record.policy.anonymizers))
    _complete_span(record, unread, copies)
    if unread.keeps_traffic:
        _add_exchanges(record, unread.call, copies)
    record.size_change = copies.size - unread.size
    record.unread = None


@guarded
def _complete_span(record: Record, unread: Unread, copies: Snapshot) -> None:
    """Put the call's bill into the span, and its prompt and reply if the span has none."""
    call = unread.call
    span = cast(Span, record.subject)
    reply: dict[str, Any] = {}
    if unread.has_reply:
        reply = call.ending(unread.cache)
        record.subject = span = with_bill(span, unread, reply)
        if unread.is_own and call.outcome(unread.cache) is not None:
            record.caught = None
    if record.policy is None or not record.policy.capture_content:
        return
    # An adapter's content stays, since it is what the app saw. The wire fills the gaps.
    prompt = call.prompt(unread.cache) if span.input is None else {}
    details = prompt.get("details", {}) | reply.get("details", {})
    # The details come first, since the app's thread may be copying a start for its end.
    if details:
        record.details = copies.take(details) | (record.details or {})
    if span.input is None:
        span.input = copies.take(prompt.get("input"))
    if span.output is None:
        span.output = copies.take(reply.get("output"))


@guarded
def _add_exchanges(end: Record, call: Call, copies: Snapshot) -> None:
    """Give a call's end a mark for each request and reply, which a replay needs."""
    span = cast(Span, end.subject)
    for sent in call.traffic():
        mark = Mark(
            run_id="",
            project="",
            id=random_id(),
            span_id=span.id,
            name=ExchangeRecord.MARK,
            actor="client",
            at=span.started_at + timedelta(milliseconds=span.duration_ms or 0),
            attrs=call.exchange_attrs(sent, copies),
        )
        end.exchanges += (Record(end.number, Mark, mark, 0, end.runs, end.policy),)


def with_bill(span: Span, unread: Unread, reply: dict[str, Any]) -> Span:
    """Return a span with the figures of `reply`. A call's own span gets its status too."""
    if span.kind == "model":
        span = merge_reply(span, reply, unread.is_only_call)
    else:
        span = structs.replace(span)
    if not unread.is_own:
        return span
    outcome = unread.call.outcome(unread.cache)
    if outcome is not None:
        span.status, span.error = outcome
    elif span.status == "ok":
        span.status = "cancelled"
    return span
