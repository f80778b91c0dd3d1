"""Spans that Spanloom itself sent, read back as they were recorded.

Each function raises a ValueError if what the span says is no valid event.
"""

from typing import Any

import msgspec

from spanloom import Mark, Span, SpanEnd
from spanloom.adapter import MessageFormat
from spanloom_otel._conventions import (
    JSON,
    MARKED_RUN,
    MARKED_SPAN,
    OWN_ATTRS,
    OWN_MARK,
    OWN_SPAN,
    OwnMark,
    OwnSpan,
    is_conversation,
    to_time,
)
from spanloom_otel._spans.messages import MESSAGES
from spanloom_otel._spans.model import Attributes, OtelSpan, parsed, take_under

_UNCHANGED = MessageFormat(dict)


def read_span(sent: OtelSpan, bare: Span, project: str) -> list[SpanEnd | Mark]:
    """Read one of our spans, and its marks. `bare` has its ids and times."""
    attributes = sent.attributes
    own = msgspec.json.decode(str(attributes[OWN_SPAN]), type=OwnSpan)
    span = msgspec.structs.asdict(own) | {
        "id": bare.id,
        "parent_id": bare.parent_id,
        "started_at": bare.started_at,
        "duration_ms": bare.duration_ms,
        "kind": attributes.get("spanloom.kind"),
        "status": attributes.get("spanloom.status"),
    }
    if own.cost_usd is None:
        span["cost_usd"] = attributes.get("spanloom.cost_usd")
    event = {"run_id": sent.trace_id, "project": project, "span": span, "run": own.run}
    end = msgspec.convert(event, SpanEnd)
    end.span.input = _value(attributes, "input")
    end.span.output = _value(attributes, "output")
    end.span.attrs = _decoded(take_under(attributes, OWN_ATTRS), own.encoded)
    return [end, *_marks(sent, project, sent.trace_id, bare.id)]


def read_marks(sent: OtelSpan, project: str) -> list[Mark]:
    """Read the marks of a span that was sent only to carry them."""
    attributes = sent.attributes
    return _marks(sent, project, attributes.get(MARKED_RUN), attributes.get(MARKED_SPAN))


def _marks(sent: OtelSpan, project: str, run_id: Any, span_id: Any) -> list[Mark]:
    marks = []
    for event in sent.events:
        if OWN_MARK not in event.attributes:
            continue
        own = msgspec.json.decode(str(event.attributes.pop(OWN_MARK)), type=OwnMark)
        unchecked = {
            "run_id": run_id,
            "project": project,
            "id": own.id,
            "span_id": span_id if own.has_span else None,
            "name": event.name,
            "actor": own.actor,
            "at": to_time(event.time),
        }
        mark = msgspec.convert(unchecked, Mark)
        mark.attrs = _decoded(event.attributes, own.encoded)
        marks.append(mark)
    return marks


def _value(attributes: Attributes, side: str) -> Any:
    """Read a span's input or output."""
    said = attributes.get(f"gen_ai.{side}.messages")
    if said is not None:
        return _with_messages(parsed(said), MESSAGES)
    value = attributes.get(f"{side}.value")
    if attributes.get(f"{side}.mime_type") != JSON:
        return value
    return _with_messages(parsed(value, is_json=True), _UNCHANGED)


def _with_messages(value: Any, message_format: MessageFormat) -> Any:
    """Mark the conversations in a value, so that each of their messages is stored once."""
    if is_conversation(value):
        return message_format.wrap(value)
    if type(value) is dict:
        return {k: _UNCHANGED.wrap(v) if is_conversation(v) else v for k, v in value.items()}
    return value


def _decoded(flat: Attributes, encoded: list[str]) -> Attributes:
    """Parse the values that were written as JSON."""
    return flat | {key: parsed(flat[key], is_json=True) for key in encoded if key in flat}
