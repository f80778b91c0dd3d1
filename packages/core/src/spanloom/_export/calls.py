"""Read the bytes of a call that the wire has seen into the records of its span."""

from datetime import timedelta
from typing import Any, cast

from msgspec import structs

from spanloom._calls.call import Call
from spanloom._calls.merge import merge_reply
from spanloom._export.records import Record, Unread
from spanloom._safety.forks import random_id
from spanloom._safety.guard import guarded
from spanloom._schema.events import Mark
from spanloom._schema.records import ExchangeRecord
from spanloom._schema.span import Span
from spanloom._values.snapshot import Snapshot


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
