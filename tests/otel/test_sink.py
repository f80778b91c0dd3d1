"""What a collector receives."""

import json

import pytest
from fastapi import FastAPI, Request, Response
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import spanloom
from spanloom.testing.contracts import SinkContract
from spanloom_otel._sink import OtlpSink
from support import stories
from support.cli import cli
from support.server import serving


def fields(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@pytest.fixture
def collector():
    app = FastAPI()
    app.spans, app.refusals = {}, []

    @app.post("/v1/traces")
    async def receive(request: Request):
        if app.refusals:
            return Response(status_code=app.refusals.pop())
        app.headers = request.headers
        for each in ExportTraceServiceRequest.FromString(await request.body()).resource_spans:
            app.resource = fields(each.resource.attributes)
            app.spans |= {span.span_id.hex(): span for span in each.scope_spans[0].spans}
        return Response()

    with serving(app) as app.url:
        yield app


class TestOtlpSink(SinkContract):
    @pytest.fixture
    def sink(self, collector):
        return OtlpSink(f"otlp+{collector.url}")


def test_the_same_tree_and_tokens_arrive_beside_the_local_store(collector, provider):
    spanloom.set_project("shop")
    spanloom.configure(sinks=["spanloom.db", f"otlp+{collector.url}"])
    [run] = stories.failure(provider)
    assert spanloom.flush(60)
    sent = collector.spans
    assert {i: (s.trace_id.hex(), s.parent_span_id.hex(), s.name) for i, s in sent.items()} == {
        span.id: (run.id, span.parent_id or "", span.name) for span in run.spans
    }
    told = [fields(span.attributes) for span in sent.values()]
    assert sum(each.get("gen_ai.usage.input_tokens", 0) for each in told) == run.usage.input_tokens
    assert {each["gen_ai.conversation.id"] for each in told} == {"harbour"}
    call = next(each for each in told if each.get("gen_ai.operation.name") == "chat")
    assert json.loads(call["gen_ai.input.messages"])[0]["role"] == "user"
    failed = sent[run.cause_span_id]
    assert (failed.status.code, failed.events[0].name) == (2, "exception")
    assert collector.resource["service.name"] == "shop"


def test_the_standard_settings_marks_and_a_refusal(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=red")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "checkout")
    spanloom.set_project("settings")
    spanloom.set_tracking_uri("otlp+http://")
    collector.refusals.append(400)
    with spanloom.start_run("job"):
        spanloom.log_event("halfway", done=1)
        assert spanloom.flush(60)
    assert spanloom.flush(60)
    [span] = collector.spans.values()
    assert [(event.name, fields(event.attributes)) for event in span.events] == [
        ("halfway", {"done": 1})
    ]
    assert (collector.headers["x-team"], collector.resource["service.name"]) == ("red", "checkout")
    assert "write-only" in cli("runs").err
