"""On the server, move each received span to the run that `homes` has named in its trace state."""

import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanloom_otel._conventions import JSON, PROJECT
from spanloom_otel._otlp import requests
from spanloom_otel._otlp.receiver import Batch, Receiver
from spanloom_otel._spans.model import OtelSpan, objects

_ENTRY = re.compile(r"(?:^|,) *spanloom=([0-9a-f]{32}):([0-9a-f]{16})?:([^, ]*)")


class HomeReceiver(Receiver):
    """A receiver that knows the entry `spanloom`."""

    def read_request(self, body: bytes, media_type: str, project: str | None) -> Batch:
        if b"spanloom=" not in body:
            return super().read_request(body, media_type, project)
        # This checks the body and its limits, so it comes first.
        read = requests.read_json if media_type == JSON else requests.read_protobuf
        spans = list(read(body))
        states = _json_states(body) if media_type == JSON else _protobuf_states(body)
        for span, state in zip(spans, states, strict=True):
            _move(span, state)
        return Batch(spans, project, self._reader)


def _protobuf_states(body: bytes) -> Iterator[str]:
    for group in ExportTraceServiceRequest.FromString(body).resource_spans:
        for scope in group.scope_spans:
            for span in scope.spans:
                yield span.trace_state


def _json_states(body: bytes) -> Iterator[str]:
    for group in objects(json.loads(body).get("resourceSpans")):
        for scope in objects(group.get("scopeSpans")):
            for span in objects(scope.get("spans")):
                yield str(span.get("traceState"))


def _move(span: OtelSpan, state: str) -> None:
    entry = _ENTRY.search(state)
    if entry is None:
        return
    run_id, parent_id, project = entry.groups()
    span.trace_id = run_id
    if parent_id:
        span.parent_id = parent_id
        # If the run itself goes to another store, nothing here must wait for it.
        span.has_remote_parent = True
    if project:
        span.resource = {PROJECT: unquote(project)} | span.resource
