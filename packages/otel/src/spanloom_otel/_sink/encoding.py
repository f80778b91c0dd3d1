"""Writes spans and marks as OTLP's protobuf messages."""

import os
from collections.abc import Iterable
from importlib import metadata
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from spanloom import Error, Mark, Span, SpanEnd
from spanloom.adapter import Attr
from spanloom.records import ScoreRecord
from spanloom_otel._conventions import (
    MARKED_RUN,
    MARKED_SPAN,
    OWN_MARK,
    PROJECT,
    OwnMark,
    derived_id,
    to_nanoseconds,
)
from spanloom_otel._sink.attributes import Attributes, as_text, attributes_of, flattened, name_of
from spanloom_otel._sink.client import pairs_in

_VERSION = metadata.version("spanloom-otel")
_SAMPLED = 0x1
_FLAGS = _SAMPLED | trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_FIELDS = {str: "string_value", int: "int_value", float: "double_value", bool: "bool_value"}
_STATUSES = {
    "ok": trace_pb2.Status.STATUS_CODE_OK,
    **dict.fromkeys(("error", "blocked"), trace_pb2.Status.STATUS_CODE_ERROR),
}


def _put(pairs: Any, attributes: Attributes) -> None:
    """Add attributes to a protobuf message's list of them. A list may hold only text."""
    for name, value in attributes.items():
        if value is None:
            continue
        held = pairs.add(key=name).value
        if isinstance(value, list):
            for each in value:
                held.array_value.values.add(string_value=each)
        else:
            setattr(held, _FIELDS[type(value)], value)


def encode_span(
    event: SpanEnd, span: Span, marks: Iterable[Mark], session_id: str | None
) -> trace_pb2.Span:
    """Encode an ended span with its marks. `span` is the event's, as it counts in a sum."""
    kinds = trace_pb2.Span
    start = to_nanoseconds(span.started_at)
    encoded = trace_pb2.Span(
        trace_id=bytes.fromhex(event.run_id),
        span_id=bytes.fromhex(span.id),
        parent_span_id=bytes.fromhex(span.parent_id or ""),
        flags=_FLAGS,
        name=name_of(span),
        kind=kinds.SPAN_KIND_CLIENT if span.kind == "model" else kinds.SPAN_KIND_INTERNAL,
        start_time_unix_nano=start,
        end_time_unix_nano=start + round((span.duration_ms or 0) * 1_000_000),
    )
    if span.attrs.get(Attr.REMOTE_PARENT):
        encoded.flags |= trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
    encoded.status.code = _STATUSES.get(span.status, trace_pb2.Status.STATUS_CODE_UNSET)
    _put(encoded.attributes, attributes_of(event, span, session_id))
    for mark in marks:
        _add_mark(encoded, mark)
    if event.span.error:
        _add_error(encoded, event.span.error)
    return encoded


def _add_error(span: trace_pb2.Span, error: Error) -> None:
    attributes = {
        "exception.type": error.type,
        "exception.message": error.message,
        "exception.stacktrace": error.traceback,
    }
    moment = span.events.add(name="exception", time_unix_nano=span.end_time_unix_nano)
    _put(moment.attributes, attributes)
    if span.status.code == trace_pb2.Status.STATUS_CODE_ERROR:
        span.status.message = error.message


def _add_mark(span: trace_pb2.Span, mark: Mark) -> None:
    attributes, as_json = flattened(mark.attrs)
    attributes[OWN_MARK] = as_text(OwnMark(mark.id, mark.actor, as_json, bool(mark.span_id)))
    moment = span.events.add(name=mark.name, time_unix_nano=to_nanoseconds(mark.at))
    _put(moment.attributes, attributes)


def encode_mark(mark: Mark, linked_id: str | None) -> trace_pb2.Span:
    """Encode a mark that no span carries as a trace of its own.

    In its run's trace, a score given days later would stretch that trace as far.
    """
    own_id = derived_id(mark.id, mark.run_id)
    at = to_nanoseconds(mark.at)
    encoded = trace_pb2.Span(
        trace_id=bytes.fromhex(own_id + mark.id),
        span_id=bytes.fromhex(own_id),
        flags=_FLAGS,
        name="gen_ai.evaluation.result" if ScoreRecord.matches(mark) else mark.name,
        kind=trace_pb2.Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=at,
        end_time_unix_nano=at,
    )
    _put(encoded.attributes, {MARKED_RUN: mark.run_id, MARKED_SPAN: mark.span_id})
    score = ScoreRecord.read(mark)
    if score is not None:
        _put(encoded.attributes, _evaluation(score))
    if linked_id:
        encoded.links.add(trace_id=bytes.fromhex(mark.run_id), span_id=bytes.fromhex(linked_id))
    _add_mark(encoded, mark)
    return encoded


def _evaluation(score: ScoreRecord) -> Attributes:
    """Return a score in the GenAI conventions. A bool is both a number and a label."""
    value = score.value
    told = {
        "name": as_text(score.name),
        "score.value": None if isinstance(value, str) else float(value),
        "score.label": as_text(value) if isinstance(value, bool | str) else None,
        "explanation": as_text(score.comment),
    }
    return {f"gen_ai.evaluation.{name}": each for name, each in told.items()}


class Service(NamedTuple):
    """What OpenTelemetry calls a resource."""

    project: str
    release: str | None


def encode_request(spans: Iterable[tuple[Service, trace_pb2.Span]]) -> bytes:
    """Encode a request, with a group of spans for each service."""
    request = ExportTraceServiceRequest()
    scopes = {}
    for service, span in spans:
        if service not in scopes:
            group = request.resource_spans.add()
            _put(group.resource.attributes, _resource(*service))
            scopes[service] = group.scope_spans.add(scope={"name": "spanloom", "version": _VERSION})
        scopes[service].spans.append(span)
    return request.SerializeToString()


def _resource(project: str, release: str | None) -> Attributes:
    """Write a service's attributes. OpenTelemetry's variables override them."""
    resource = {
        "service.name": project or "spanloom",
        "service.version": release,
        # A score may have no project, and then takes that of its run.
        "openinference.project.name": project or None,
        PROJECT: project or None,
        "telemetry.sdk.name": "spanloom",
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": _VERSION,
    }
    resource |= pairs_in(os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""))
    service = os.environ.get("OTEL_SERVICE_NAME", "").strip()
    if service:
        resource["service.name"] = service
    return resource
