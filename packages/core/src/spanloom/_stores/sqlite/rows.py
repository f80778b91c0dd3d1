"""Events as table rows, and back. Times are microseconds since 1970."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import msgspec

from spanloom._schema.events import Mark, RunInfo, SpanEnd, SpanStart
from spanloom._schema.span import Billing, Error, Span, Usage
from spanloom._stores.pooling import Packer, Unpacker

T = TypeVar("T")
Row = Sequence[Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NO_USAGE = (None,) * 5
_encode = msgspec.json.Encoder().encode

SPAN_COLUMNS = (
    "id, ended, parent_id, kind, name, status, actor, started_at, duration_ms, attrs, input,"
    " output, model, cost_usd, price_source, cost_note, input_tokens, output_tokens,"
    " cache_read_tokens, cache_write_tokens, reasoning_tokens, billing, error, run_info"
)
PLAIN_WIDTH = 12
"""Most spans have only the first columns, and a NULL is slow to bind."""
MARK_COLUMNS = "id, span_id, name, actor, at, attrs"


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_time(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def _json(value: object) -> str | None:
    return None if value is None else _encode(value).decode()


def _typed(text: str | None, cls: type[T]) -> T | None:
    return None if text is None else msgspec.json.decode(text, type=cls)


def _value(text: str | None, unpacker: Unpacker) -> Any:
    return None if text is None else unpacker.unpack(msgspec.json.decode(text))


def span_row(run: int, event: SpanStart | SpanEnd, packer: Packer) -> Row:
    span = event.span
    plain = (
        run,
        span.id,
        int(type(event) is SpanEnd),
        span.parent_id,
        span.kind,
        span.name,
        span.status,
        span.actor,
        to_micros(span.started_at),
        span.duration_ms,
        _encode(packer.pack(span.attrs)).decode(),
        _encode(packer.pack(span.input)).decode(),
        _encode(packer.pack(span.output)).decode(),
    )
    price = span.model, span.cost_usd, span.price_source, span.cost_note
    rest = span.billing, span.error, event.run
    if (*price, span.usage, *rest).count(None) == 8:
        return plain
    usage = msgspec.structs.astuple(span.usage) if span.usage else _NO_USAGE
    return *plain, *price, *usage, *map(_json, rest)


def span_event(run_id: str, project: str, row: Row, unpacker: Unpacker) -> SpanStart | SpanEnd:
    span_id, ended, parent_id, kind, name, status, actor, started_at, duration_ms = row[:9]
    attrs, given, result, model, cost_usd, price_source, cost_note, *tokens = row[9:21]
    billing, error, info = row[21:]
    span = Span(
        id=span_id,
        parent_id=parent_id,
        kind=kind,
        name=name,
        status=status,
        actor=actor,
        started_at=to_time(started_at),
        duration_ms=duration_ms,
        input=_value(given, unpacker),
        output=_value(result, unpacker),
        error=_typed(error, Error),
        attrs=_value(attrs, unpacker) or {},
        model=model,
        usage=None if tokens[0] is None else Usage(*tokens),
        billing=_typed(billing, Billing),
        cost_usd=cost_usd,
        price_source=price_source,
        cost_note=cost_note,
    )
    cls = SpanEnd if ended else SpanStart
    return cls(run_id=run_id, project=project, span=span, run=_typed(info, RunInfo))


def mark_row(run: int, mark: Mark, packer: Packer) -> Row:
    attrs = _json(packer.pack(mark.attrs))
    return run, mark.id, mark.span_id, mark.name, mark.actor, to_micros(mark.at), attrs


def mark_event(run_id: str, project: str, row: Row, unpacker: Unpacker) -> Mark:
    mark_id, span_id, name, actor, at, attrs = row
    return Mark(
        run_id=run_id,
        project=project,
        id=mark_id,
        span_id=span_id,
        name=name,
        actor=actor,
        at=to_time(at),
        attrs=_value(attrs, unpacker),
    )
