"""Put a call that only the proxy saw under the model span that it was made for, if there is one.

No figures change here. The core's rule then bills the two spans as one call.
"""

import math
from collections import Counter
from collections.abc import Iterable

from spanloom import Span
from spanloom.adapter import Attr

_SLACK_SECONDS = 0.02


def place(calls: Iterable[Span], spans: list[Span]) -> None:
    """Give each of `calls` its parent among `spans`, the model spans whose request is not known."""
    placed: Counter[str] = Counter()
    for call in sorted(calls, key=lambda call: call.started_at):
        holders = [span for span in spans if _may_hold(span, call)]
        if holders:
            holder = max(holders, key=lambda span: _fit(span, call, placed[span.id]))
            placed[holder.id] += 1
            call.parent_id = holder.id
            call.attrs[Attr.REMOTE_PARENT] = True


def _may_hold(span: Span, call: Span) -> bool:
    """Whether the span was open when the call began, and is not known to be about another."""
    waited = (call.started_at - span.started_at).total_seconds()
    lasted = math.inf if span.duration_ms is None else span.duration_ms / 1000
    if not -_SLACK_SECONDS <= waited <= lasted:
        return False
    ids = [each.attrs.get(Attr.RESPONSE_ID) for each in (span, call)]
    if all(ids):
        return bool(ids[0] == ids[1])
    return span.usage == call.usage or not (span.billing and span.billing.on_wire)


def _fit(span: Span, call: Span, placed: int) -> tuple[object, ...]:
    reply = call.attrs.get(Attr.RESPONSE_ID)
    return (
        reply is not None and reply == span.attrs.get(Attr.RESPONSE_ID),
        span.started_at <= call.started_at,
        span.usage == call.usage,
        -placed,
        span.started_at,
    )
