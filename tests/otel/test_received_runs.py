"""What received spans become: their tree, their bill, and what is kept of their content."""

import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloom
from spanloom.adapter import open_span
from spanloom.stores import assemble, decode_batch, digest, encode_batch
from support.cli import cli
from support.otel import NOON, TRACE, chat, client_of, events_in, otlp_span, pairs, request, usage
from support.runs import all_runs, assert_tree, only_run, span, spans, stored_bytes
from support.server import serving_store

CALL = 0.00225
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}
TOOL = {"gen_ai.operation.name": "execute_tool"}
EMBEDDING = chat("text-embedding-3-large", tokens=(1000, 0)) | {
    "gen_ai.operation.name": "embeddings"
}
SECRET = "sk-proj-" + "a1B2" * 12


def events_of(*spans):
    return events_in(request(*spans))


@pytest.mark.parametrize("name", ["labels", "score", "loss", "repeat", "exchange", "heartbeat"])
def test_an_event_named_like_ours_stays_an_ordinary_one(name):
    given = {"user_id": "bob", "name": "good", "value": 1, "events": 3, "note": SECRET}
    event = {"name": f"spanloom.{name}", "timeUnixNano": str(NOON), "attributes": pairs(given)}
    run = assemble(events_of(otlp_span(1, attributes=chat() | {"user.id": "cara"}, events=[event])))
    assert (run.user_id, run.scores, run.cost_complete) == ("cara", [], True)
    assert run.cost_usd == pytest.approx(CALL)
    assert [(mark.name, mark.attrs) for mark in run.marks] == [
        (f"otel.spanloom.{name}", given | {"note": "[masked]"})
    ]


# Each span is its parent's number and its attributes, under a root with the number 1.
@pytest.mark.parametrize(
    ("told", "calls", "usd"),
    [
        pytest.param(
            [(1, AGENT | usage(2000, 200)), (2, chat()), (2, chat())], 2, 2 * CALL, id="totals"
        ),
        pytest.param(
            [(1, AGENT | usage()), (2, AGENT | usage()), (3, {}), (4, chat())],
            *(1, CALL),
            id="totals at each level",
        ),
        pytest.param([(1, chat() | AGENT)], 1, CALL, id="only totals"),
        pytest.param([(1, chat() | AGENT), (2, chat(tokens=None))], 1, CALL, id="totals know more"),
        pytest.param([(1, chat() | AGENT), (2, EMBEDDING)], 2, CALL + 0.00013, id="and embedding"),
        pytest.param([(1, chat()), (2, chat())], 1, CALL, id="a call in a call"),
        pytest.param([(1, chat("alias")), (2, chat())], 1, CALL, id="a gateway's name"),
        pytest.param([(1, chat()), (2, chat(tokens=None))], 1, CALL, id="the outer knows more"),
        pytest.param(
            [(1, chat()), (2, chat("gpt-4o-mini", tokens=(1000, 0)))],
            *(2, CALL + 0.00015),
            id="another model within",
        ),
        pytest.param([(1, chat(reply="a")), (1, chat(reply="a"))], 1, CALL, id="one reply"),
        pytest.param(
            [(1, chat(reply="a", tokens=None)), (1, chat(reply="a"))], 1, CALL, id="one has tokens"
        ),
        # The AI SDK 5 and ADK 1 run a tool, or the next agent, within the call that asked for it.
        pytest.param([(1, chat()), (2, TOOL), (3, chat())], 2, 2 * CALL, id="a tool's call"),
        pytest.param(
            [(1, chat()), (2, TOOL), (2, AGENT), (4, chat())], 2, 2 * CALL, id="a transfer"
        ),
        pytest.param([(1, chat()), (2, AGENT), (3, chat())], 1, CALL, id="around an agent"),
        pytest.param(
            [(1, chat()), (2, chat() | {"spanloom.missing": "searches"})], 1, CALL, id="no doubt"
        ),
        pytest.param([(1, chat(reply="a")), (1, chat(reply="b"))], 2, 2 * CALL, id="two replies"),
    ],
)
def test_each_call_is_billed_once(told, calls, usd):
    sent = [otlp_span(1), *(otlp_span(n, p, "step", a) for n, (p, a) in enumerate(told, 2))]
    run = assemble(events_of(*sent))
    assert (len(spans(run, "model")), run.cost_complete) == (calls, True)
    assert run.cost_usd == pytest.approx(usd)
    assert {each.kind for each in run.spans if each.usage or each.cost_usd} == {"model"}


def test_totals_that_name_no_model_are_not_taken_for_free():
    run = assemble(events_of(otlp_span(1, attributes=AGENT | usage())))
    assert (run.usage.input_tokens, run.cost_usd, run.cost_complete) == (1000, None, False)


def test_an_id_that_a_server_gives_twice_is_two_calls():
    first = otlp_span(2, 1, attributes=chat(reply="chatcmpl-7"), seconds=(2, 3))
    second = otlp_span(3, 1, attributes=chat(reply="chatcmpl-7", tokens=(1000, 0)), seconds=(4, 5))
    assert assemble(events_of(otlp_span(1), first, second)).cost_usd == pytest.approx(0.0035)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_in_another_trace_is_not_billed_but_a_later_call_is(send, order):
    alone = otlp_span(7, attributes=chat(reply="a"), traceId="cd" * 16, seconds=(3, 4))
    later = otlp_span(8, attributes=chat(reply="a"), traceId="ef" * 16, seconds=(70, 71))
    in_agent = otlp_span(2, 1, attributes=chat(reply="a"))
    for each in *[alone, in_agent][::order], otlp_span(1), later, alone, in_agent:
        send(each)
    assert {run.id[:2]: run.cost_usd for run in all_runs()} == {"ab": CALL, "cd": 0, "ef": CALL}


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_of_a_call_that_we_recorded_is_not_billed(server, send, order):
    spanloom.configure(sinks=[ours := spanloom.MemorySink()])
    began = NOON / 1e9 + 2
    call = open_span("model", "gpt-5", model="gpt-5", started_at=began)
    call.end(usage=spanloom.Usage(1000, 100), attrs={"response_id": "a"}, duration_ms=2000)
    batch = encode_batch(ours.events(spanloom.get_run("last").id))
    spanloom.configure(sinks=None)
    send(otlp_span(1))
    for step in [
        lambda: send(otlp_span(3, 1, attributes=chat(reply="a"))),
        lambda: server.post("/api/events", content=batch).raise_for_status(),
    ][::order]:
        step()
    assert {run.id: run.cost_usd for run in all_runs()} == {TRACE: 0, call.run_id: CALL}


@pytest.mark.slow
def test_a_copy_that_another_process_stored_is_not_billed(shared_uri):
    spanloom.set_tracking_uri(shared_uri)
    with spanloom.start_run("job") as ours:
        for reply in ["a", *(f"later {n}" for n in range(25))]:
            call = open_span("model", "gpt-5", model="gpt-5", started_at=NOON / 1e9 + 2)
            call.end(usage=spanloom.Usage(1000, 100), attrs={"response_id": reply}, duration_ms=2e3)
    assert spanloom.flush(60)
    told = {"ab": "a", "cd": "b", "ef": "b", "12": "c"}
    with serving_store(shared_uri) as one, serving_store(shared_uri) as other:
        for (trace, reply), url in zip(told.items(), itertools.cycle([one, other])):
            sent = request(otlp_span(3, attributes=chat(reply=reply), traceId=trace * 16))
            with client_of(url) as client:
                client.post("/v1/traces", json=sent).raise_for_status()
    Path("copy.json").write_text(
        json.dumps(request(otlp_span(3, attributes=chat(reply="a"), traceId="34" * 16)))
    )
    assert cli("import", "copy.json").status == 0
    costs = {run.id: run.cost_usd for run in spanloom.search_runs()}
    assert costs.pop(ours.id) == pytest.approx(26 * CALL)
    assert {i[:2]: usd for i, usd in costs.items()} == {
        "ab": 0,
        "cd": CALL,
        "ef": 0,
        "12": CALL,
        "34": 0,
    }


@pytest.mark.slow
def test_any_order_of_requests_gives_the_same_run_and_sums(send):
    told = [(1, None, AGENT | usage()), (2, 1, chat(reply="a")), (3, 1, chat(reply="a"))]
    for place, order in enumerate(itertools.permutations(told), 1):
        for number, parent, attributes in order:
            own = attributes | {"gen_ai.response.id": f"r{place}", "user.id": "ada"}
            send(otlp_span(number, parent, "step", own, traceId=f"{place:032x}"))
            spanloom.search_runs()  # Reading fills the index, which the next span must outdate.
    for run in all_runs():
        assert_tree(run, "agent desk\n  chain gpt-5\n  model gpt-5")
    listed = spanloom.search_runs(user_id="ada")
    assert [(run.status, run.cost_usd) for run in listed] == [("ok", CALL)] * 6


@pytest.mark.slow
def test_a_root_that_never_comes_leaves_the_calls_and_a_lower_bound(send):
    send(otlp_span(2, 1, attributes=chat() | {"gen_ai.conversation.id": "harbour"}))
    run = only_run()
    assert (run.name, run.status, run.session_id) == ("(root not recorded)", "lost", "harbour")
    assert (run.cost_usd, run.cost_complete) == (CALL, False)


@pytest.mark.slow
def test_a_service_does_not_wait_for_a_caller_that_never_reports(send):
    def state():
        [run] = spanloom.search_runs()
        return run.name, run.status, run.cost_usd, run.cost_complete

    send(otlp_span(2, 1, "POST /ask", flags=0x301), otlp_span(3, 2, attributes=chat()))
    assert state() == ("POST /ask", "ok", CALL, True)
    send(otlp_span(4, 1, "POST /rate", kind=2))
    assert state() == ("(root not recorded)", "ok", CALL, True)
    send(otlp_span(1, name="browser"))
    assert state() == ("browser", "ok", CALL, True)


@pytest.mark.slow
def test_a_service_adds_to_its_callers_labels_and_replaces_none(send):
    with spanloom.start_run("web", user_id="ada", metadata={"plan": "pro"}) as run:
        (graph := open_span("chain", "graph", details={"metadata": {"thread_id": "harbour"}})).end()
    told = {"user.id": "robot", "session.id": "its own", "tag.tags": ["eu"]}
    told["metadata"] = json.dumps({"plan": "none", "region": "eu"})
    send(otlp_span(2, attributes=told, traceId=run.id, parentSpanId=graph.id))
    run = only_run()
    assert (run.user_id, run.session_id, run.tags) == ("ada", "harbour", ["eu"])
    assert run.metadata == {"plan": "pro", "thread_id": "harbour", "region": "eu"}


def test_the_older_attributes_of_openllmetry():
    told = {
        "llm.request.type": "chat",
        "gen_ai.system": "Anthropic",
        "gen_ai.request.model": "claude-opus-5",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Weather?",
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.tool_calls.0.id": "c1",
        "gen_ai.completion.0.tool_calls.0.name": "weather",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"city": "Oslo"}',
        "gen_ai.usage.prompt_tokens": 100,
        "gen_ai.usage.completion_tokens": 100,
        "gen_ai.usage.cache_read_input_tokens": 1000,
        "traceloop.association.properties.user_id": "ada",
    }
    run = assemble(events_of(otlp_span(1, attributes=told)))
    assert (run.question, run.user_id, run.usage.input_tokens) == ("Weather?", "ada", 1100)
    assert run.cost_usd == pytest.approx(0.0035)
    assert run.spans[0].output[0]["parts"][0]["arguments"] == {"city": "Oslo"}


def test_an_unknown_figure_makes_a_lower_bound():
    run = assemble(events_of(otlp_span(1, attributes=chat() | {"gen_ai.usage.video_tokens": 9})))
    # The nine may be a free part of the output.
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(CALL - 0.00009), False)
    assert "video" in run.spans[0].cost_note


def personal(text):
    said = json.dumps([{"role": "user", "parts": [{"type": "text", "content": text}]}])
    told = chat() | {"gen_ai.input.messages": said, "note": text, "user.id": "ada"}
    told |= {"tag.tags": [text], "metadata": json.dumps({"who": text, "session_id": "harbour"})}
    moment = {"name": "seen", "attributes": [{"key": "text", "value": {"stringValue": text}}]}
    return otlp_span(1, attributes=told, events=[moment], status={"code": 2, "message": text})


@pytest.mark.slow
def test_credentials_are_masked_everywhere(send):
    leaky = otlp_span(
        2, 1, SECRET, {"http.request.header.authorization": ["Bearer hunter2hunter2"]}
    )
    send(personal(f"my key is {SECRET}"), leaky)
    assert only_run().question.startswith("my key is ")
    assert SECRET.encode() not in stored_bytes()
    assert b"hunter2" not in stored_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["switch", "anonymizer", "scrub"])
def test_content_can_be_withheld_or_erased(send, how):
    if how == "switch":
        spanloom.configure(capture_content=False)
    elif how == "anonymizer":
        spanloom.configure(anonymizer=lambda v: json.loads(json.dumps(v).replace("Lovelace", "X")))
    send(personal("I am Lovelace"))
    if how == "scrub":
        assert cli("scrub", "--match", "Lovelace").status == 0
    assert span(only_run(), "model").cost_usd == CALL
    assert (only_run().user_id, only_run().session_id) == ("ada", "harbour")
    assert b"Lovelace" not in stored_bytes()


@pytest.mark.slow
def test_a_run_in_our_own_attributes_loses_its_tags_when_content_is_off(send):
    spanloom.configure(capture_content=False)
    labels = {"user_id": "ada", "tags": ["Lovelace"], "metadata": {"who": "Lovelace"}}
    own = {"spanloom.span": json.dumps({"name": "job", "actor": "app", "run": labels})}
    send(otlp_span(1, attributes=own | {"spanloom.kind": "run", "spanloom.status": "ok"}))
    assert (only_run().name, only_run().user_id) == ("job", "ada")
    assert b"Lovelace" not in stored_bytes()


@pytest.mark.slow
def test_headers_among_a_calls_settings_and_tools_are_masked_whole(send):
    given = json.dumps({"extra_headers": {"X-Gateway": "hunter2"}, "seed": 7})
    tools = json.dumps([{"type": "mcp", "headers": {"X-Shop": "hunter2"}}])
    told = {"llm.invocation_parameters": given, "gen_ai.tool.definitions": tools}
    send(otlp_span(1, attributes=chat() | told | {"input.value": given}))
    assert span(only_run(), "model").attrs["settings"]["seed"] == 7
    assert b"hunter2" not in stored_bytes()


def raised(name, has_failed):
    event = {"name": "exception", "attributes": pairs({"exception.type": name})}
    return {"events": [event], "status": {"code": 2 if has_failed else 1}}


INTERRUPT = "langgraph.errors.GraphInterrupt"


@pytest.mark.parametrize(
    ("ending", "statuses"),
    [
        (raised(INTERRUPT, has_failed=True), ["paused", "paused"]),  # OpenLLMetry
        (raised(INTERRUPT, has_failed=False), ["paused", "paused"]),  # OpenInference
        ({"attributes": {"pydantic_ai.tool.deferral.name": "CallDeferred"}}, ["paused", "paused"]),
        (raised("langgraph.errors.ParentCommand", has_failed=True), ["ok", "ok"]),
        (raised("asyncio.exceptions.CancelledError", has_failed=True), ["ok", "cancelled"]),
        (raised("asyncio.exceptions.CancelledError", has_failed=False), ["ok", "ok"]),
    ],
)
def test_a_pause_or_a_cancellation_is_neither_failure_nor_success(ending, statuses):
    spans = otlp_span(1), otlp_span(2, 1, "ask", seconds=(2, 3), **ending)
    run = assemble(events_of(*spans))
    assert ([each.status for each in run.spans], run.error_count) == (statuses, 0)
    assert assemble(events_of(*spans, otlp_span(4, 1, "ask"))).status == "ok"


@pytest.mark.slow
def test_totals_stay_unbilled_after_a_reprice(send):
    send(otlp_span(1, attributes=chat("acme-1") | AGENT), otlp_span(2, 1, "c", chat("acme-1")))
    spanloom.register_price("acme-1", spanloom.ModelPrice(input_per_1m=1, output_per_1m=10))
    assert "$0.002" in cli("reprice", "last").out
    assert only_run().cost_usd == pytest.approx(0.002)


NAMES = [
    *chat(reply="a"),
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions"),
    *("gen_ai.response.finish_reasons", "gen_ai.response.time_to_first_chunk", "server.address"),
    *("gen_ai.tool.definitions", "gen_ai.prompt.0.content", "gen_ai.completion.0.tool_calls"),
    *("input.value", "output.value", "metadata", "tag.tags", "user.id", "spanloom.span", "step"),
    *("llm.input_messages.0.message.contents", "llm.invocation_parameters", "llm.tools.0.tool"),
    *("traceloop.entity.input", "embedding.embeddings.0", "retrieval.documents.0.document"),
]
KEYS = st.sampled_from(
    ["role", "parts", "type", "content", "choices", "usage", "kwargs", "tool_calls", "model"]
)
VALUES = st.recursive(
    st.sampled_from(["", "user", "text", "blob", "ai", "chat", 1, -1, 2**62, 1e308, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.sampled_from([chat(), AGENT, EMBEDDING, {"openinference.span.kind": "RETRIEVER"}]),
    st.dictionaries(st.sampled_from(NAMES), VALUES | VALUES.map(json.dumps), max_size=8),
)
def test_an_attribute_of_any_shape_costs_no_span(known, odd):
    events = events_of(otlp_span(1, attributes=known | odd))
    assert digest(decode_batch(encode_batch(events))).summary.status == "ok"


@pytest.mark.slow
def test_the_services_version_is_the_release(send):
    spanloom.configure(capture_content=False)
    send(otlp_span(1), otlp_span(2, parent=1), resource={"service.version": "2.1"})
    assert [run.release for run in spanloom.search_runs(release="2.1")] == ["2.1"]
