"""Switch on what the test asks for: `autolog()`, the app's own exporter, or both."""

import atexit
import json
import os
from pathlib import Path


def start():
    if "autolog" in os.environ["TRACING"]:
        import spanloom

        spanloom.autolog()
    if "exporter" in os.environ["TRACING"]:
        _export()


def _export():
    """Send to OTEL_EXPORTER_OTLP_ENDPOINT, and leave the same spans in spans.json."""
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    kept = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    provider.add_span_processor(SimpleSpanProcessor(kept))
    trace.set_tracer_provider(provider)
    atexit.register(_write, kept)


def _write(kept):
    spans = sorted(kept.get_finished_spans(), key=lambda span: span.start_time)
    Path("spans.json").write_text(json.dumps(_trees(spans, None), indent=1) + "\n")


def _trees(spans, parent_id):
    return [
        {
            "scope": span.instrumentation_scope.name,
            "name": span.name,
            "kind": span.kind.name,
            "attributes": dict(span.attributes),
            "events": [[event.name, dict(event.attributes)] for event in span.events],
            "children": _trees(spans, span.context.span_id),
        }
        for span in spans
        if (span.parent and span.parent.span_id) == parent_id
    ]
