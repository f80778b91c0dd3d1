"""The adapter `opentelemetry`, on spans that the real frameworks have made, and on others."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from google.protobuf import json_format
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import spanloom
from spanloom import stores
from support.cli import cli
from support.frameworks import QUESTION, play_spans, send_call
from support.otel import chat, client_of
from support.plain_calls import ask
from support.runs import all_runs, assert_billed, assert_tree, only_run, span, spans, stored_bytes
from support.server import serving_store

pytestmark = [
    pytest.mark.usefixtures("autolog"),
    pytest.mark.filterwarnings("ignore:Model .* is deprecated"),
]

FRAMEWORKS = "strands", "adk", "agent-framework", "crewai"
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "track"}


def step(name, attributes=None, **options):
    return trace.get_tracer("shop").start_as_current_span(name, attributes=attributes, **options)


def set_provider(monkeypatch, **options):
    """Make a provider the global one for this test, and return its exporter."""
    exporter = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False, **options)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter


@pytest.fixture
def exporter(monkeypatch):
    return set_provider(monkeypatch)


@pytest.fixture(params=["no provider", "the SDK", "sampled out"])
def any_provider(request, monkeypatch):
    if request.param == "the SDK":
        set_provider(monkeypatch)
    elif request.param == "sampled out":
        set_provider(monkeypatch, sampler=sampling.ALWAYS_OFF)


def deliver(exported, url, as_json=False):
    message = encode_spans(exported)
    body = json_format.MessageToJson(message) if as_json else message.SerializeToString()
    headers = {"Content-Type": "application/json" if as_json else "application/x-protobuf"}
    with client_of(url) as client:
        assert client.post("/v1/traces", content=body, headers=headers).status_code == 200


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_gives_one_tree_with_the_wires_bill(provider, any_provider, framework):
    play_spans(framework, provider)
    run = only_run()
    kinds = [each.kind for each in run.spans if each.kind not in ("chain", "custom")]
    assert kinds == ["agent", "model", "tool", "model"]
    assert span(run, "tool").name == "weather"
    assert run.question
    assert_billed(provider, run)


def test_calls_that_the_wire_cannot_see_are_billed_as_stated(any_provider):
    play_spans("strands")
    run = only_run()
    assert (run.user_id, run.session_id, run.question) == ("ada", "chat-1", QUESTION)
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(0.0045), True)


def test_an_agent_that_only_states_its_totals_is_billed(any_provider):
    with step("desk", chat() | AGENT):
        pass
    assert only_run().cost_usd == pytest.approx(0.00225)


def test_other_spans_make_no_run_and_lend_their_labels(provider, any_provider):
    with step("GET /health"), step("SELECT 1"):
        assert spanloom.traceparent() is None
    with step("POST /chat", {"user.id": "ada"}), step("invoke_agent", AGENT):
        with step("SELECT 1"):
            pass
        with step("chat", chat()), step("POST", kind=trace.SpanKind.CLIENT):
            send_call(provider)
    assert_tree(only_run(), "agent desk\n  model gpt-5")
    assert only_run().user_id == "ada"
    assert_billed(provider, only_run())


def test_a_span_may_say_late_what_it_is(provider, any_provider):
    with step("invoke_agent", AGENT), step("work") as tool:
        with step("call") as late:
            send_call(provider)
            late.set_attributes(chat())
        tool.set_attributes(TOOL)
    assert_tree(only_run(), "agent desk\n  tool track\n    chain gpt-5\n      model gpt-5")
    assert_billed(provider, only_run())


def test_a_span_keeps_the_parent_that_it_was_given(any_provider):
    with step("invoke_agent", AGENT) as agent, step("first", TOOL):
        trace.get_tracer("shop").start_span(
            "second", trace.set_span_in_context(agent), attributes=TOOL
        ).end()
    assert_tree(only_run(), "agent desk\n  tool track\n  tool track")


def test_it_nests_with_our_spans_and_across_threads(provider, any_provider):
    with (
        spanloom.start_run("job"),
        step("invoke_agent", AGENT),
        step("execute_tool", TOOL),
        spanloom.span("look up"),
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(send_call, provider).result()
    tree = "run job\n  agent desk\n    tool track\n      custom look up\n        model gpt-5"
    assert_tree(only_run(), tree)


@pytest.mark.parametrize("scopes", [["shop"], ["shop", "client"]], ids=["one", "two layers"])
def test_a_model_span_that_is_never_current_is_joined(provider, any_provider, scopes):
    calls = [trace.get_tracer(scope).start_span("chat", attributes=chat()) for scope in scopes]
    send_call(provider)
    for call in reversed(calls):
        call.end()
    assert_tree(only_run(), "model gpt-5")
    assert_billed(provider, only_run())


@pytest.mark.parametrize("is_seen", [True, False], ids=["on the wire", "unseen"])
def test_two_layers_of_model_spans_are_one_call(provider, any_provider, is_seen):
    with step("outer", chat(tokens=None)), step("inner", chat()):
        if is_seen:
            send_call(provider)
    assert_tree(only_run(), "model gpt-5" if is_seen else "chain gpt-5\n  model gpt-5")
    assert only_run().cost_usd == pytest.approx(0.00225)


@pytest.mark.parametrize("mode", ["sync", "stream", "astream"])
def test_anthropics_own_span_is_no_second_call(provider, any_provider, mode):
    ask(provider, "anthropic", mode)
    assert_tree(only_run(), "model claude-opus-5")
    assert_billed(provider, only_run())


def pydantic_agent(provider):
    model = OpenAIChatModel("gpt-5", provider=OpenAIProvider(f"{provider.url}/v1", "key"))
    return Agent(model, name="desk", capabilities=[Instrumentation()])


def test_a_framework_with_an_adapter_is_recorded_once(provider, any_provider):
    pydantic_agent(provider).run_sync("Hi")
    assert_tree(only_run(), "agent desk\n  model gpt-5")
    assert_billed(provider, only_run())


def test_a_budget_blocks_the_run_however_its_refusal_is_wrapped(provider, any_provider):
    def work():
        with spanloom.budget(calls=1), step("invoke_agent", AGENT):
            try:
                play_spans("adk", provider)
            except spanloom.BudgetExceeded as refusal:
                raise RuntimeError("the loop failed") from refusal

    with pytest.raises(RuntimeError):
        work()
    assert (only_run().status, len(provider.ledger)) == ("blocked", 1)


def test_a_failure_is_the_runs_cause(any_provider):
    with pytest.raises(KeyError), step("invoke_agent", AGENT), step("execute_tool", TOOL):
        raise KeyError("order")
    run = only_run()
    assert (run.error.type, run.cause_span_id) == ("KeyError", span(run, "tool").id)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_without_content_none_is_stored(provider, framework):
    spanloom.configure(capture_content=False)
    play_spans(framework, provider)
    assert_billed(provider, only_run())
    assert b"Oslo" not in stored_bytes()


def test_untraced_work_and_a_switched_off_adapter_make_no_run(provider, any_provider):
    with spanloom.untraced():
        play_spans("strands", provider)
    spanloom.autolog(disable=True)
    play_spans("strands", provider)
    assert all_runs() == []


def test_without_a_provider_the_app_sends_no_trace_header():
    headers = {}
    with step("invoke_agent", AGENT):
        propagate.inject(headers)
    assert headers == {}
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def test_the_apps_exporter_gets_what_it_got(provider, exporter):
    def exported():
        exporter.clear()
        play_spans("strands", provider)
        told = [json.loads(each.to_json()) for each in exporter.get_finished_spans()]
        return [
            (s["name"], s["attributes"], len(s["events"]), s["links"], s["context"]["trace_state"])
            for s in told
        ]

    traced = exported()
    spanloom.autolog(disable=True)
    assert traced == exported()


def test_no_request_carries_the_entry_that_names_the_run(exporter):
    headers = {}
    with spanloom.start_run("job"), step("invoke_agent", AGENT):
        propagate.inject(headers)
    assert list(headers) == ["traceparent"]


def test_an_imported_export_joins_its_run(provider, exporter):
    with spanloom.start_run("job", user_id="ada"):
        play_spans("strands", provider)
    spanloom.flush()
    exported = encode_spans(exporter.get_finished_spans())
    Path("spans.json").write_text(json_format.MessageToJson(exported))
    assert cli("import", "spans.json").status == 0
    assert_billed(provider, only_run())


def test_crewais_agent_has_its_role_and_its_task(provider, any_provider):
    play_spans("crewai", provider)
    run = only_run()
    assert (span(run, "agent").name, run.question) == ("desk", QUESTION)


@pytest.mark.slow
@pytest.mark.parametrize("is_ours_first", [True, False], ids=["ours first", "theirs first"])
@pytest.mark.parametrize("around", ["nothing", "a request", "a run", "a run in a project"])
def test_an_export_to_our_server_adds_no_run_and_no_cost(provider, exporter, around, is_ours_first):
    ours = spanloom.MemorySink()
    uri = spanloom.get_tracking_uri()
    spanloom.configure(sinks=[ours])
    with contextlib.ExitStack() as blocks:
        if around == "a run in a project":
            spanloom.set_project("a shop")
        if around == "a request":
            blocks.enter_context(step("POST /chat"))
        elif around != "nothing":
            blocks.enter_context(spanloom.start_run("job", user_id="ada"))
        play_spans("strands", provider)
        if around == "a run":
            pydantic_agent(provider).run_sync("Hi")
    exported = exporter.get_finished_spans()
    spanloom.flush()
    spanloom.set_project("default")
    [summary] = ours.search(stores.RunQuery())
    with serving_store(uri) as url, stores.open_store(url) as server:
        if not is_ours_first:
            deliver(exported, url, as_json=True)
        server.emit(ours.events(summary.id))
        assert server.flush(30)
        if is_ours_first:
            deliver(exported, url)
        [stored] = server.search(stores.RunQuery())
    run = spanloom.get_run(stored.id, uri=uri)
    assert_billed(provider, run)
    assert all(each.billing.on_wire for each in spans(run, "model"))
    assert cli("delete", "--user", "ada", "--uri", uri).status == 0
    assert b"Oslo" not in stored_bytes()
