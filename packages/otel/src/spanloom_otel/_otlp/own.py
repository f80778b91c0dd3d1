"""A span that Spanloom itself sent, back as it was recorded."""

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


def events_of(bare: Span, told: OtelSpan, project: str) -> tuple[SpanEnd, list[Mark]]:
    """Raises a ValueError if what it says is no valid event."""
    attributes = told.attributes
    own = msgspec.json.decode(str(attributes[OWN_SPAN]), type=OwnSpan)
    known = msgspec.structs.asdict(own) | {
        "id": bare.id,
        "parent_id": bare.parent_id,
        "started_at": bare.started_at,
        "duration_ms": bare.duration_ms,
        "kind": attributes.get("spanloom.kind"),
        "status": attributes.get("spanloom.status"),
        "cost_usd": attributes.get("spanloom.cost_usd") if own.cost_usd is None else own.cost_usd,
    }
    head = {"run_id": told.trace_id, "project": project}
    end = msgspec.convert(head | {"span": known, "run": own.run}, SpanEnd)
    end.span.input, end.span.output = _value(attributes, "input"), _value(attributes, "output")
    end.span.attrs = _decoded(take_under(attributes, OWN_ATTRS), own.encoded)
    return end, _marks(told, head, bare.id)


def carried_marks(told: OtelSpan, project: str) -> list[Mark]:
    """Of a span that was sent only for their sake. Raises a ValueError if they are not valid."""
    head = {"run_id": told.attributes.get(MARKED_RUN), "project": project}
    return _marks(told, head, told.attributes.get(MARKED_SPAN))


def _marks(told: OtelSpan, head: dict[str, Any], span_id: Any) -> list[Mark]:
    marks = []
    for event in told.events:
        if OWN_MARK in event.attributes:
            mark = msgspec.json.decode(str(event.attributes.pop(OWN_MARK)), type=OwnMark)
            known: dict[str, Any] = {"id": mark.id, "actor": mark.actor, "name": event.name}
            known |= {"span_id": span_id if mark.has_span else None, "at": to_time(event.time)}
            marks.append(msgspec.convert(head | known, Mark))
            marks[-1].attrs = _decoded(event.attributes, mark.encoded)
    return marks


def _value(attributes: Attributes, side: str) -> Any:
    if (said := attributes.get(f"gen_ai.{side}.messages")) is not None:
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
    return flat | {key: parsed(flat[key], is_json=True) for key in encoded if key in flat}
