"""Read the bytes of a call that the wire has seen into the records of its span."""

from typing import Any

from msgspec import structs

from spanloom._calls.merge import merge_reply
from spanloom._export.records import Record, Unread
from spanloom._safety.guard import guarded
from spanloom._schema.events import Mark
from spanloom._schema.span import Span


def read_call(record: Record) -> None:
    """Complete a record from its call, and let go of the bytes."""
    unread = record.unread
    if unread is not None:
        _complete(record, unread)
        record.size_change = unread.copies.size - unread.size
        record.unread = None


@guarded
def _complete(record: Record, unread: Unread) -> None:
    call = unread.call
    copies = unread.copies
    subject = record.subject
    if isinstance(subject, Mark):
        if unread.sent is not None:
            subject.attrs = copies.take(call.exchange_attrs(unread.sent, copies.cache))
        return
    reply: dict[str, Any] = {}
    if unread.has_reply:
        reply = call.ending(copies.cache)
        record.subject = subject = with_bill(subject, unread, reply)
        if unread.is_own and call.outcome(copies.cache) is not None:
            record.caught = None
    if record.policy is not None and record.policy.capture_content:
        _fill_content(record, subject, unread, reply)


def _fill_content(record: Record, span: Span, unread: Unread, reply: dict[str, Any]) -> None:
    """Fill the gaps in a span's content. An adapter's stays, since it is what the app saw."""
    copies = unread.copies
    prompt = unread.call.prompt(copies.cache) if span.input is None else {}
    details = prompt.get("details", {}) | reply.get("details", {})
    # The details come first, since the app's thread may be copying a start for its end.
    if details:
        record.details = copies.take(details) | (record.details or {})
    if span.input is None:
        span.input = copies.take(prompt.get("input"))
    if span.output is None:
        span.output = copies.take(reply.get("output"))


def with_bill(span: Span, unread: Unread, reply: dict[str, Any]) -> Span:
    """Return a span with the figures of `reply`. A call's own span gets its status too."""
    if span.kind == "model":
        span = merge_reply(span, reply, unread.is_only_call)
    else:
        span = structs.replace(span)
    if not unread.is_own:
        return span
    outcome = unread.call.outcome(unread.copies.cache)
    if outcome is not None:
        span.status, span.error = outcome
    elif span.status == "ok":
        span.status = "cancelled"
    return span
