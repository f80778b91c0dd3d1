"""The spans of an OTLP request, in binary protobuf or in JSON.

Beyond the specification, JSON may have the names of enums, and ids in base64, which is what
protobuf's own JSON printer writes. Each function raises a StoreError that calls the body "it".
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from spanloom import StoreError
from spanloom_otel._otlp import limits
from spanloom_otel._spans.model import Attributes, OtelEvent, OtelSpan

_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_ERROR = trace_pb2.Status.STATUS_CODE_ERROR
_KNOWS_PARENT = trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE_PARENT = trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_CALLED_FROM_OUTSIDE = (
    *(trace_pb2.Span.SPAN_KIND_SERVER, trace_pb2.Span.SPAN_KIND_CONSUMER),
    *("SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER"),
)


def _has_remote_parent(flags: int, kind: int | str | None) -> bool:
    if flags & _KNOWS_PARENT:
        return bool(flags & _REMOTE_PARENT)
    return kind in _CALLED_FROM_OUTSIDE


def read_protobuf(body: bytes) -> Iterator[OtelSpan]:
    """Read a request in binary protobuf."""
    limits.check_protobuf(body, ExportTraceServiceRequest.DESCRIPTOR)
    try:
        groups = ExportTraceServiceRequest.FromString(body).resource_spans
    except (DecodeError, UnicodeError):
        raise StoreError("it is not an ExportTraceServiceRequest in protobuf") from None
    limits.check_spans(sum(len(scope.spans) for group in groups for scope in group.scope_spans))
    for group in groups:
        resource = _protobuf_attributes(group.resource.attributes)
        for scope in group.scope_spans:
            scope_name = scope.scope.name
            for span in scope.spans:
                yield _protobuf_span(span, scope_name, resource)


def _protobuf_span(span: trace_pb2.Span, scope: str, resource: Attributes) -> OtelSpan:
    status = span.status
    return OtelSpan(
        name=span.name,
        scope=scope,
        attributes=_protobuf_attributes(span.attributes),
        events=[
            OtelEvent(event.name, event.time_unix_nano, _protobuf_attributes(event.attributes))
            for event in span.events
        ],
        resource=resource,
        has_failed=status.code == _ERROR,
        status_message=status.message,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        trace_id=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex(),
        has_remote_parent=_has_remote_parent(span.flags, span.kind),
        trace_state=span.trace_state,
    )


def _protobuf_attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: pair.value.string_value or _protobuf_value(pair.value) for pair in pairs}


def _protobuf_value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_protobuf_value(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return _protobuf_attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None


class _Message(Struct, rename="camel", gc=False):
    """Any field may be null, which stands for its default."""


class _Values(_Message):
    values: "list[_Value] | None" = None


class _Pairs(_Message):
    values: "list[_Pair] | None" = None


class _Value(_Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: bytes | None = None
    array_value: _Values | None = None
    kvlist_value: _Pairs | None = None


class _Pair(_Message):
    key: str | None = None
    value: _Value | None = None


class _Resource(_Message):
    attributes: list[_Pair] | None = None


class _Event(_Message):
    name: str | None = None
    time_unix_nano: int | None = None
    attributes: list[_Pair] | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Span(_Message):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    trace_state: str | None = None
    name: str | None = None
    kind: int | str | None = None
    flags: int | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    attributes: list[_Pair] | None = None
    events: list[_Event] | None = None
    status: _Status | None = None


class _Scope(_Message):
    name: str | None = None


class _ScopeSpans(_Message):
    scope: _Scope | None = None
    spans: list[_Span] | None = None


class _ResourceSpans(_Message):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceSpans] | None = None


_NO_STATUS = _Status()
_decode = msgspec.json.Decoder(_Request, strict=False).decode


def read_json(body: bytes) -> Iterator[OtelSpan]:
    """Read a request in JSON."""
    limits.check_json(body)
    try:
        request = _decoded(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise _refusal(error) from None
    scopes = [scope for group in request.resource_spans or () for scope in group.scope_spans or ()]
    limits.check_spans(sum(len(scope.spans or ()) for scope in scopes))
    return _json_spans(request)


def read_parsed(request: Any) -> Iterator[OtelSpan]:
    """Read a request in JSON that has been parsed already."""
    try:
        return _json_spans(msgspec.convert(request, _Request, strict=False))
    except (ValueError, RecursionError) as error:
        raise _refusal(error) from None


def _decoded(body: bytes) -> _Request:
    try:
        return _decode(body)
    except msgspec.DecodeError as error:
        # JavaScript cuts a long attribute within a surrogate pair, which msgspec refuses.
        if "surrogate" not in str(error) and "escape" not in str(error):
            raise
        return msgspec.convert(json.loads(body), _Request, strict=False)


def _refusal(error: Exception) -> StoreError:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
    return StoreError(f"it is not an ExportTraceServiceRequest in JSON: {cause}")


def _json_spans(request: _Request) -> Iterator[OtelSpan]:
    for group in request.resource_spans or ():
        resource = _json_attributes((group.resource or _Resource()).attributes)
        for scope in group.scope_spans or ():
            scope_name = (scope.scope or _Scope()).name or ""
            for span in scope.spans or ():
                yield _json_span(span, scope_name, resource)


def _json_span(span: _Span, scope: str, resource: Attributes) -> OtelSpan:
    status = span.status or _NO_STATUS
    return OtelSpan(
        name=span.name or "",
        scope=scope,
        attributes=_json_attributes(span.attributes),
        events=list(map(_json_event, span.events or ())),
        resource=resource,
        has_failed=status.code in (_ERROR, "STATUS_CODE_ERROR"),
        status_message=status.message or "",
        start=span.start_time_unix_nano or 0,
        end=span.end_time_unix_nano or 0,
        trace_id=_hex_id(span.trace_id or ""),
        id=_hex_id(span.span_id or ""),
        parent_id=_hex_id(span.parent_span_id or ""),
        has_remote_parent=_has_remote_parent(span.flags or 0, span.kind),
        trace_state=span.trace_state or "",
    )


def _json_event(event: _Event) -> OtelEvent:
    attributes = _json_attributes(event.attributes)
    return OtelEvent(event.name or "", event.time_unix_nano or 0, attributes)


def _hex_id(text: str) -> str:
    if "=" in text and _BASE64_ID.fullmatch(text):
        return base64.b64decode(text).hex()
    return text.lower()


def _json_attributes(pairs: list[_Pair] | None, depth: int = 0) -> Attributes:
    attributes = {}
    for pair in pairs or ():
        # Most values are text, which needs no call.
        text = pair.value and pair.value.string_value
        attributes[pair.key or ""] = text or _json_value(pair.value, depth)
    return attributes


def _json_value(value: _Value | None, depth: int) -> Any:
    if value is None:
        return None
    if value.string_value is not None:
        return value.string_value
    if depth > limits.MAX_DEPTH:
        raise StoreError(f"it is nested more than {limits.MAX_DEPTH} deep")
    if value.array_value:
        return [_json_value(each, depth + 1) for each in value.array_value.values or ()]
    if value.kvlist_value:
        return _json_attributes(value.kvlist_value.values, depth + 1)
    for found in value.int_value, value.double_value, value.bool_value:
        if found is not None:
            return found
    return value.bytes_value
