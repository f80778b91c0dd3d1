"""What a collector receives."""

import email.utils
import json
import time
from types import SimpleNamespace

import pytest
from fastapi import FastAPI, Request, Response
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

import spanloom
from spanloom.adapter import open_span
from spanloom.testing.contracts import SinkContract
from spanloom_otel._sink import client as otlp_client
from spanloom_otel._sink.sink import OtlpSink
from support import stories
from support.cli import cli
from support.plain_calls import ask
from support.provider import Reply, call
from support.provider.clients import plain_anthropic, plain_bedrock, plain_gemini, plain_openai
from support.runs import record_call
from support.server import serving, serving_store
from support.sightings import run_of, seen


def fields(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@pytest.fixture
def collector():
    app = FastAPI()
    app.spans, app.answers, app.requests = {}, [], 0

    @app.post("/v1/traces")
    async def receive(request: Request):
        app.requests += 1
        if app.answers:
            return app.answers.pop()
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
    assert {i: (s.trace_id.hex(), s.parent_span_id.hex()) for i, s in sent.items()} == {
        span.id: (run.id, span.parent_id or "") for span in run.spans
    }
    told = [fields(span.attributes) for span in sent.values()]
    assert sum(each.get("gen_ai.usage.input_tokens", 0) for each in told) == run.usage.input_tokens
    assert {each["gen_ai.conversation.id"] for each in told} == {"harbour"}
    call = next(each for each in told if each.get("gen_ai.operation.name") == "chat")
    assert json.loads(call["gen_ai.input.messages"])[0]["role"] == "user"
    failed = sent[run.cause_span_id]
    assert (failed.status.code, failed.events[0].name) == (2, "exception")
    assert collector.resource["service.name"] == "shop"


def test_the_standard_settings_and_marks(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=red")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "checkout")
    spanloom.set_project("settings")
    spanloom.set_tracking_uri("otlp+http://")
    with spanloom.start_run("job"):
        spanloom.log_event("halfway", done=1)
        assert spanloom.flush(60)
    assert spanloom.flush(60)
    [span] = collector.spans.values()
    assert [(each.name, fields(each.attributes)["done"]) for each in span.events] == [
        ("halfway", 1)
    ]
    assert (collector.headers["x-team"], collector.resource["service.name"]) == ("red", "checkout")
    assert "write-only" in cli("runs").err


def record_to(collector):
    spanloom.set_tracking_uri(f"otlp+{collector.url}")
    record_call()
    return spanloom.flush(60), spanloom.stats().dropped_events


@pytest.mark.parametrize("status", [429, 502, 503, 504, 400, 401, 404, 408, 413, 500])
def test_only_what_the_specification_calls_retryable_comes_again(collector, status, warned):
    collector.answers.append(Response(status_code=status))
    is_retryable = status in (429, 502, 503, 504)
    assert record_to(collector) == ((True, 0) if is_retryable else (False, 1))
    assert (collector.requests, len(collector.spans)) == ((2, 1) if is_retryable else (1, 0))
    assert f"answered {status}" in warned()[0]


def test_a_partial_success_is_told_and_not_sent_again(collector, warned):
    told = {"rejected_spans": 1, "error_message": "too old"}
    body = ExportTraceServiceResponse(partial_success=told).SerializeToString()
    collector.answers.append(Response(body))
    assert record_to(collector) == (False, 1)
    assert collector.requests == 1
    assert "rejected 1 of the spans: too old" in warned()[0]


@pytest.mark.parametrize("until", ["there is no room", "the sink closes"])
def test_a_mark_whose_span_never_ends_is_sent_alone(collector, monkeypatch, until):
    spanloom.configure(sinks=[memory := spanloom.MemorySink()])
    spanloom.log_event("halfway")
    [mark] = [e for e in memory.events(spanloom.get_run("last").id) if isinstance(e, spanloom.Mark)]
    sink = OtlpSink(f"otlp+{collector.url}")
    sink.emit([mark])
    assert not collector.spans
    if until == "the sink closes":
        sink.close()
    else:
        monkeypatch.setattr("spanloom_otel._sink.sink._MOST_REMEMBERED", 0)
        sink.emit([])
    assert [span.name for span in collector.spans.values()] == ["halfway"]


def recorded_events(calls=1):
    spanloom.configure(sinks=[memory := spanloom.MemorySink()])
    with spanloom.start_run("job"):
        for _ in range(calls):
            record_call()
    return memory.events(spanloom.get_run("last").id)


@pytest.mark.parametrize("as_date", [False, True])
def test_nothing_is_sent_before_retry_after(collector, monkeypatch, as_date):
    now, wall = 0, time.time()
    monkeypatch.setattr(otlp_client, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(
        "spanloom._calls.providers.refusals.time", SimpleNamespace(time=lambda: wall)
    )
    after = email.utils.formatdate(wall + 120, usegmt=True) if as_date else "120"
    collector.answers.append(Response(status_code=429, headers={"Retry-After": after}))
    sink, events = OtlpSink(f"otlp+{collector.url}"), recorded_events()
    for now in 0, 118:  # noqa: B007
        with pytest.raises(spanloom.StoreBusyError):
            sink.emit(events)
    assert collector.requests == 1
    now = 121
    sink.emit(events)
    assert len(collector.spans) == 2


def test_a_request_that_is_too_large_goes_in_halves(collector):
    collector.answers.append(Response(status_code=413))
    OtlpSink(f"otlp+{collector.url}").emit(recorded_events(calls=3))
    assert (collector.requests, len(collector.spans)) == (3, 4)


ASKED = [{"role": "user", "content": "Hi"}]
SONNET = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
CALLS = {
    ("openai", "gpt-5"): lambda p: plain_openai(p).responses.create(model="gpt-5", input="Hi"),
    ("anthropic", "claude-opus-5"): lambda p: plain_anthropic(p).messages.create(
        model="claude-opus-5", messages=ASKED, max_tokens=9
    ),
    ("gcp.gen_ai", "gemini-3.5-flash"): lambda p: (
        client := plain_gemini(p),
        client.models.generate_content(model="gemini-3.5-flash", contents="Hi"),
    ),
    ("aws.bedrock", SONNET): lambda p: plain_bedrock(p).converse(
        modelId=SONNET, messages=[{"role": "user", "content": [{"text": "Hi"}]}]
    ),
}


@pytest.mark.parametrize(("name", "model"), CALLS)
def test_providers_names_and_finish_reasons_are_the_conventions(
    collector, provider, autolog, name, model
):
    spanloom.set_tracking_uri(f"otlp+{collector.url}")
    provider.replies(Reply("Hi"), Reply("H", finish="length"), Reply(calls=[call("look", at=1)]))
    for _ in range(3):
        CALLS[name, model](provider)
    assert spanloom.flush(60)
    assert {(each.name, each.kind) for each in collector.spans.values()} == {(f"chat {model}", 3)}
    told = [fields(each.attributes) for each in collector.spans.values()]
    assert {each["gen_ai.provider.name"] for each in told} == {name}
    said = [json.loads(each["gen_ai.output.messages"])[0] for each in told]
    assert [each["finish_reason"] for each in said] == ["stop", "length", "tool_call"]
    listed = [each["gen_ai.response.finish_reasons"].values[0].string_value for each in told]
    assert listed == ["stop", "length", "tool_call"]
    assert said[0]["parts"] == [{"type": "text", "content": "Hi"}]


@stories.recorded
def labelled(provider):
    with spanloom.start_run("job", user_id="ada", tags=["a"], metadata={"n": None}):
        spanloom.update_run(session_id="harbour", metadata={"plan": [1]})
        with spanloom.span("odd", input="[1]", nothing=None, big=2**70, text="x" * 300_000):
            spanloom.log_event("seen", nested={"a": 1.5})
            record_call("acme-1")


@stories.recorded
def continued(provider):
    with spanloom.start_run("worker", traceparent=f"00-{'ab' * 16}-{'cd' * 8}-01", user_id="ada"):
        spanloom.update_run(session_id="harbour")
        record_call()


@pytest.mark.slow
@pytest.mark.parametrize(
    "story", [stories.handoff, stories.pause_and_resume, stories.failure, labelled, continued]
)
def test_what_we_send_and_receive_is_the_same_run(provider, story):
    spanloom.set_project("shop")
    with serving_store() as url:
        spanloom.configure(sinks=["spanloom.db", f"otlp+{url}"])
        runs = story(provider)
        assert spanloom.flush(60)
    assert runs
    assert [spanloom.get_run(run.id, uri="server.db") for run in runs] == runs


@pytest.mark.slow
def test_scores_and_late_marks_reach_their_run(monkeypatch):
    with serving_store() as url:
        spanloom.configure(sinks=["spanloom.db", f"otlp+{url}"])
        monkeypatch.setenv("SPANLOOM_PROJECT", "shop")
        with spanloom.start_run("job") as run:
            (step := open_span("tool", "search")).end()
            assert spanloom.flush(60)
            step.mark("late", {"n": [1]})
            spanloom.score(run.id, "relevance", 0.5, span_id=step.id)
        assert spanloom.flush(60)
        monkeypatch.delenv("SPANLOOM_PROJECT")
        spanloom.score(run.id, "thumb", False, comment="Outdated")
        spanloom.score("ab" * 16, "verdict", "early")
        assert spanloom.flush(60)
        spanloom.set_project("another")
        with spanloom.start_run("worker", traceparent=f"00-{'ab' * 16}-{'cd' * 8}-01"):
            pass
        assert spanloom.flush(60)
    early, received = spanloom.search_runs(uri="server.db")
    assert [[each.name for each in run.scores] for run in (early, received)] == [
        ["verdict"],
        ["relevance", "thumb"],
    ]
    assert spanloom.get_run(run.id, uri="server.db") == spanloom.get_run(run.id)
    assert [mark.name for mark in spanloom.get_run(run.id).marks] == ["late"]


def test_a_score_is_an_evaluation_that_leaves_its_runs_trace_alone(collector):
    record_to(collector)
    [call] = collector.spans.values()
    spanloom.score(call.trace_id.hex(), "thumb", True, comment="Spot on")
    assert spanloom.flush(60)
    _, score = collector.spans.values()
    assert score.trace_id != call.trace_id
    assert [(link.trace_id, link.span_id) for link in score.links] == [
        (call.trace_id, call.span_id)
    ]
    assert fields(score.attributes) == {
        "spanloom.run_id": call.trace_id.hex(),
        "gen_ai.evaluation.name": "thumb",
        "gen_ai.evaluation.score.value": 1.0,
        "gen_ai.evaluation.score.label": "true",
        "gen_ai.evaluation.explanation": "Spot on",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "stated",
    [
        {},
        {"input_tokens": 1000, "output_tokens": 100},
        {"model": "gpt-5", "input_tokens": 5000, "output_tokens": 500},
        {"model": "gpt-4o-mini", "input_tokens": 5000, "output_tokens": 500},
        {"model": "acme", "cost_usd": 0.5},
    ],
)
def test_nested_model_spans_are_counted_once_by_any_receiver(collector, provider, autolog, stated):
    with serving_store("theirs.db") as url:
        spanloom.configure(sinks=["spanloom.db", f"otlp+{collector.url}", f"otlp+{url}"])
        outer, middle = spanloom.span("ask", kind="model"), spanloom.span("retry", kind="model")
        with outer as call:
            with middle, spanloom.span("step"):
                ask(provider, "chat")
            call.set_usage(**stated)
        assert spanloom.flush(60)
    ours, theirs = spanloom.get_run("last"), spanloom.get_run("last", uri="theirs.db")
    assert theirs.spans == ours.spans
    told = [fields(span.attributes) for span in collector.spans.values()]
    assert sum(each.get("gen_ai.usage.input_tokens", 0) for each in told) == ours.usage.input_tokens
    assert sum(each.get("spanloom.cost_usd", 0) for each in told) == pytest.approx(ours.cost_usd)


def test_the_second_span_with_a_calls_id_brings_no_tokens(collector):
    sink = OtlpSink(f"otlp+{collector.url}")
    sink.emit(run_of(1, seen("wire", 2)))
    sink.emit(run_of(2, seen("gateway", 3), seen("wire", 4)))
    told = [fields(collector.spans[f"{number:016x}"].attributes) for number in (2, 3, 4)]
    assert [each.get("gen_ai.usage.input_tokens") for each in told] == [1000, None, 1000]


def test_the_release_is_the_services_version(collector):
    spanloom.configure(sinks=[f"otlp+{collector.url}"], release="2.1")
    record_call()
    assert spanloom.flush()
    assert collector.resource["service.version"] == "2.1"
