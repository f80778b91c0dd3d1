"""OpenTelemetry's own SDK and exporter, and requests written by hand."""

import base64
import json
from pathlib import Path

import httpx
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

CAPTURED = Path(__file__).parents[1] / "otel/senders/captured"
TRACE = "ab" * 16
NOON = 1_780_000_000 * 10**9


def tracer_provider(url, resource=None, **options):
    """It exports to the server at `url`. The global provider is left alone."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource(resource or {}), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces", **options)))
    return provider


def _value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_value, value))}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    key = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    return {key[type(value)]: str(value) if type(value) is int else value}


def pairs(attributes):
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def otlp_span(number, parent=None, name="step", attributes=None, seconds=None, **fields):
    """By default a span starts `number` seconds after noon, and ends at a minute past."""
    start, end = seconds or (number, 60)
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(NOON + start * 10**9),
        "endTimeUnixNano": str(NOON + end * 10**9),
        "attributes": pairs(attributes or {}),
    } | fields


def usage(sent=1000, made=100):
    return {"gen_ai.usage.input_tokens": sent, "gen_ai.usage.output_tokens": made}


def chat(model="gpt-5", reply=None, tokens=(1000, 100)):
    """A call's attributes. On gpt-5 the default tokens cost $0.00225."""
    told = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    return (
        told | (usage(*tokens) if tokens else {}) | ({"gen_ai.response.id": reply} if reply else {})
    )


def request(*spans, resource=None):
    group = {"resource": {"attributes": pairs(resource or {})}, "scopeSpans": [{"spans": spans}]}
    return {"resourceSpans": [group]}


def as_protobuf(message):
    message = json.loads(json.dumps(message))
    for span in message["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in "traceId", "spanId", "parentSpanId":
            span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
    return json_format.ParseDict(message, ExportTraceServiceRequest()).SerializeToString()


def client_of(url):
    # The server speaks plain HTTP, so the slow loading of certificates is skipped.
    return httpx.Client(base_url=url, verify=False, timeout=60)


def captured(name):
    """What a real sender was billed, and an OTLP request with the spans that it sent."""
    ledger, *spans = map(json.loads, (CAPTURED / f"{name}.jsonl").read_text("utf-8").splitlines())
    return ledger, {"resourceSpans": list(map(_resource_spans, spans))}


def _resource_spans(span):
    written = dict(zip(("traceId", "spanId", "parentSpanId"), span["ids"], strict=True))
    written |= {
        "name": span["name"],
        "startTimeUnixNano": str(span["times"][0]),
        "endTimeUnixNano": str(span["times"][1]),
        "status": {"code": 2 if span["has_failed"] else 0},
        "attributes": pairs(span["attributes"]),
        "events": [
            {"name": name, "timeUnixNano": str(time), "attributes": pairs(attributes)}
            for name, time, attributes in span["events"]
        ],
    }
    scope = {"scope": {"name": span["scope"]}, "spans": [written]}
    return {"resource": {"attributes": pairs(span["resource"])}, "scopeSpans": [scope]}


def events_in(message):
    """The events that a request becomes."""
    from spanloom_otel._otlp.receiver import Receiver

    batch = Receiver().read_request(json.dumps(message).encode(), "application/json", None)
    return [event for events in batch.events(lambda run_id: None) for event in events]
