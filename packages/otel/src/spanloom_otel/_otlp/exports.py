"""The traces that Tempo and Jaeger export, beside plain OTLP requests."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from spanloom import StoreError
from spanloom_otel._otlp import requests
from spanloom_otel._spans.model import (
    Attributes,
    OtelEvent,
    OtelSpan,
    fields,
    objects,
    take,
    take_text,
)


class _Tag(Struct):
    key: str
    value: Any = None


class _Log(Struct):
    timestamp: int = 0
    fields: list[_Tag] | None = None


class _Process(Struct, rename="camel"):
    service_name: str = ""
    tags: list[_Tag] | None = None


class _Reference(Struct, rename="camel"):
    ref_type: str = "CHILD_OF"
    trace_id: str = field(name="traceID", default="")
    span_id: str = field(name="spanID", default="")


class _Span(Struct, rename="camel"):
    """A span in Jaeger's own format. Times are in microseconds."""

    trace_id: str = field(name="traceID", default="")
    span_id: str = field(name="spanID", default="")
    operation_name: str = ""
    references: list[_Reference] | None = None
    start_time: int = 0
    duration: int = 0
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process_id: str = field(name="processID", default="")
    process: _Process | None = None


class _Trace(Struct):
    spans: list[_Span]
    processes: dict[str, _Process] | None = None


def read(export: Any) -> Iterator[OtelSpan]:
    """Read one value of a file. Raises a StoreError that calls the value "it"."""
    if not isinstance(export, dict):
        return requests.read_parsed(export)
    if "data" in export:
        return _read_jaeger(export["data"] or [])
    if "spans" in export:
        return _read_jaeger([export])
    # Version 2 of Tempo's API and version 3 of Jaeger's wrap a request.
    request = fields(export.get("trace") or export.get("result")) or export
    if "batches" in request:
        request = _from_tempo(request["batches"])
    return requests.read_parsed(request)


def _from_tempo(batches: Any) -> Attributes:
    """Make a request of Tempo's batches. Grafana writes them with OTLP's former names."""
    for batch in objects(batches):
        batch.setdefault("scopeSpans", batch.get("instrumentationLibrarySpans"))
        for scope in objects(batch["scopeSpans"]):
            scope.setdefault("scope", scope.get("instrumentationLibrary"))
    return {"resourceSpans": batches}


def _read_jaeger(listed: Any) -> Iterator[OtelSpan]:
    try:
        traces = msgspec.convert(listed, list[_Trace], strict=False)
    except (ValueError, RecursionError) as error:
        raise StoreError(f"it is not a trace in Jaeger's JSON: {str(error)[:300]}") from None
    for trace in traces:
        processes = trace.processes or {}
        for span in trace.spans:
            process = span.process or processes.get(span.process_id) or _Process()
            yield _from_jaeger(span, process)


def _from_jaeger(span: _Span, process: _Process) -> OtelSpan:
    """Take out of a span's tags what OTLP has fields for."""
    tags = _attributes(span.tags)
    is_error = tags.get("error") in (True, "true")
    if is_error:
        del tags["error"]
    status = take(tags, "otel.status_code")
    kind = take(tags, "span.kind")
    take(tags, "otel.scope.version", "otel.library.version", "internal.span.format")
    return OtelSpan(
        name=span.operation_name,
        scope=take_text(tags, "otel.scope.name", "otel.library.name") or "",
        attributes=tags,
        events=list(map(_event, span.logs or ())),
        resource=_attributes(process.tags) | {"service.name": process.service_name},
        has_failed=is_error or status == "ERROR",
        status_message=take_text(tags, "otel.status_description") or "",
        start=span.start_time * 1000,
        end=(span.start_time + span.duration) * 1000,
        # Jaeger leaves out an id's leading zeros.
        trace_id=span.trace_id.lower().zfill(32),
        id=span.span_id.lower().zfill(16),
        parent_id=_parent_id(span).lower().zfill(16),
        has_remote_parent=kind in ("server", "consumer"),
        trace_state=take_text(tags, "w3c.tracestate") or "",
    )


def _parent_id(span: _Span) -> str:
    """Find the parent among a span's references, which also hold its links to other spans."""
    within = [each for each in span.references or () if each.trace_id in ("", span.trace_id)]
    parents = [each for each in within if each.ref_type == "CHILD_OF"] or within
    return parents[0].span_id if parents else ""


def _event(log: _Log) -> OtelEvent:
    attributes = _attributes(log.fields)
    name = take_text(attributes, "event") or "log"
    return OtelEvent(name, log.timestamp * 1000, attributes)


def _attributes(tags: list[_Tag] | None) -> Attributes:
    return {tag.key: tag.value for tag in tags or ()}
