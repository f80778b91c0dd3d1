"""What real senders emitted, against the provider's ledger; then what those runs did not show."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloom
from spanloom.stores import assemble, decode_batch, encode_batch
from spanloom_otel._otlp.receiver import Receiver
from support.cli import cli
from support.otel import CAPTURED, captured, chat, events_in, otlp_span, pairs, request, usage
from support.plugins import install
from support.processes import environment
from support.runs import all_runs, spans

SENDERS = sorted(path.stem for path in CAPTURED.iterdir())
VERCEL = [name for name in SENDERS if name.startswith("vercel")]
WITHOUT_MESSAGES = ["adk.2", "agent_framework", "claude_code", "codex"]
ANSWER = "It is sunny in Oslo."
# 3,000 fresh tokens, 20,000 read from the cache, 2,000 written to it, and 200 out.
SONNET, SONNET_USD = "claude-sonnet-4-5", 0.0255
INCOMPLETE = "incomplete"
# Seconds after `NOON`. The priority tier has no known rate before that.
IN_DECEMBER = 18_000_000


def imported(sender):
    """The ledger, and the runs that hold a model call, oldest first."""
    ledger, sent = captured(sender)
    Path("sent.json").write_text(json.dumps(sent))
    assert cli("import", "sent.json").status == 0
    runs = [run for run in all_runs() if spans(run, "model")]
    return ledger, sorted(runs, key=lambda run: run.started_at)


def calls_in(runs):
    return sorted((c for run in runs for c in spans(run, "model")), key=lambda c: c.started_at)


def said(messages):
    return [
        (part["type"], part.get("arguments") or part.get("response") or part.get("content"))
        for message in messages
        for part in message["parts"]
        if message["role"] != "system" and part["type"] != "reasoning"
    ]


@pytest.mark.parametrize("sender", sorted({*SENDERS} - {"gemini_cli"}))
def test_each_call_is_billed_once_as_the_provider_billed_it(sender):
    ledger, runs = imported(sender)
    calls = calls_in(runs)
    assert [(c.usage.input_tokens, c.usage.output_tokens, c.cost_usd) for c in calls] == [
        (entry["input"], entry["output"], pytest.approx(entry["usd"])) for entry in ledger
    ]
    # Only a span of Anthropic's own client, which has no count of searches, leaves a doubt.
    assert all("Anthropic's client" in call.cost_note for call in calls if call.cost_note)


def test_langsmiths_run_pays_and_not_the_trace_of_anthropics_client():
    _, runs = imported("langsmith")
    assert [(run.name, run.user_id, run.cost_complete) for run in runs] == [
        (name, "ada", True) for name in ("on_openai", "on_anthropic", "forecaster")
    ]


def test_a_copy_that_lacks_a_dearer_rate_does_not_pay():
    told = chat(SONNET, tokens=(3000, 200)) | {
        "gen_ai.response.id": "msg_1",
        "gen_ai.usage.cache_write.input_tokens": 2000,
    }
    for_an_hour = told | {"anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 2000}
    client = otlp_span(2, name="anthropic.messages.create", attributes=for_an_hour)
    alone = assemble(events_in(request(client)))
    both = assemble(events_in(request(otlp_span(1, attributes=told), client)))
    assert both.cost_usd == alone.cost_usd == pytest.approx(0.018)


def test_gemini_cli_gives_a_lower_bound_with_all_its_input_as_cached():
    _, runs = imported("gemini_cli")
    for run in runs:
        [call] = spans(run, "model")
        assert (run.cost_complete, run.release) == (False, None)
        assert call.cost_usd == read(chat(call.model, tokens=(3000, 136)) | cached(3000)).cost_usd
    assert [run.answer for run in runs] == [None, ANSWER]


@pytest.mark.parametrize("sender", sorted({*SENDERS} - {*WITHOUT_MESSAGES, "gemini_cli"}))
def test_the_conversation(sender):
    _, runs = imported(sender)
    calls = [call for call in calls_in(runs) if "operation" not in call.attrs]
    asked = ("tool_call", {"city": "Oslo"})
    assert calls
    for first, second in zip(calls[::2], calls[1::2], strict=True):
        [question] = said(first.input)
        assert "eather in Oslo?" in question[1]
        assert said(first.output) == [asked]
        assert said(second.input) == [question, asked, ("tool_call_response", "sunny")]
        assert said(second.output) == [("text", ANSWER)]


@pytest.mark.parametrize(
    ("sender", "agent", "user_id", "session_id"),
    [
        *((name, "forecaster", "ada", "harbour") for name in [*VERCEL, "langfuse", "adk.1.25"]),
        ("adk.1.10", "forecaster", None, "harbour"),
        ("langsmith", None, "ada", "harbour"),
        ("strands", "desk", "ada", "chat-1"),
        ("crewai", "desk", None, None),
    ],
)
def test_the_agent_its_tool_and_its_labels(sender, agent, user_id, session_id):
    _, [run, *_] = imported(sender)
    [tool] = spans(run, "tool")
    assert (tool.name, tool.input) == ("weather", {"city": "Oslo"})
    assert tool.output in ("sunny", {"result": "sunny"})
    assert [each.name for each in spans(run, "agent")] == ([agent] if agent else [])
    assert (run.question.endswith("eather in Oslo?"), run.answer) == (True, ANSWER)
    assert (run.user_id, run.session_id, run.cost_complete) == (user_id, session_id, True)


@pytest.mark.parametrize("sender", ["langfuse", "langsmith"])
def test_tags_metadata_and_a_graphs_nodes(sender):
    _, runs = imported(sender)
    assert [(run.tags, run.metadata) for run in runs] == [(["eu"], {"plan": "pro"})] * len(runs)
    assert [node.name for node in spans(runs[-1], "node")] == ["model", "tools", "model"]


@pytest.mark.parametrize(
    ("sender", "names"),
    [
        ("claude_code", ["Claude Code", "Read"]),
        ("codex", ["Codex", "exec_command"]),
        ("adk.2", ["forecaster", "weather"]),
        ("agent_framework", ["desk", "weather"]),
    ],
)
def test_senders_that_leave_out_the_messages(sender, names):
    _, [run] = imported(sender)
    assert [each.name for each in run.spans if each.kind in ("agent", "tool")] == names
    # Agent Framework calls the previous response a conversation.
    assert (run.session_id is None) == (sender == "agent_framework")


@pytest.mark.parametrize("sender", [*VERCEL, "langfuse", "litellm.v1", "litellm.v2"])
def test_an_embedding_is_a_call_whose_vectors_are_not_kept(sender):
    _, runs = imported(sender)
    [call] = [each for each in calls_in(runs) if each.attrs.get("operation") == "embeddings"]
    assert call.model == "text-embedding-3-large"
    assert "0.123456789" not in repr([run.spans for run in runs])


def test_a_call_of_codex_that_comes_without_its_request_has_no_known_cost():
    _, sent = captured("codex")
    parts = [{"resourceSpans": [each]} for each in sent["resourceSpans"]]
    run = assemble([event for part in parts for event in events_in(part)])
    assert (run.usage.input_tokens, run.cost_usd, run.cost_complete) == (6000, None, False)


@pytest.mark.parametrize("size", [1, 3, 7, 9])
def test_a_call_of_codex_is_priced_once_its_model_arrives(size):
    ledger, sent = captured("codex")
    ended = sorted(
        sent["resourceSpans"], key=lambda each: each["scopeSpans"][0]["spans"][0]["endTimeUnixNano"]
    )
    receiver = Receiver()
    events = []
    for start in range(0, len(ended), size):
        body = json.dumps({"resourceSpans": ended[start : start + size]}).encode()
        # The second is an exporter's retry.
        for _ in range(2):
            [batch] = receiver.read_request(body, "application/json", None).events(lambda _: None)
        events += batch
    run = assemble(events)
    assert [call.cost_usd for call in spans(run, "model")] == pytest.approx(
        [entry["usd"] for entry in ledger]
    )
    assert (run.usage.input_tokens, run.cost_complete) == (6000, True)


def read(attributes, name="step", scope=""):
    written = {key: json.dumps(v) if isinstance(v, dict) else v for key, v in attributes.items()}
    sent = request(
        otlp_span(1, name=name, attributes=written, seconds=(IN_DECEMBER, IN_DECEMBER + 1))
    )
    sent["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": scope}
    return assemble(events_in(sent))


def bill(run):
    return round(run.cost_usd or 0, 9) if run.cost_complete else INCOMPLETE


def cached(count):
    return {"gen_ai.usage.cache_read.input_tokens": count}


def langfuse(model, details, **more):
    told = {"type": "generation", "model.name": model, "usage_details": details} | more
    return {f"langfuse.observation.{name}": value for name, value in told.items()}


def langsmith(model, details):
    told = {"input_tokens": 25_000, "output_tokens": 200, "input_token_details": details}
    return chat(model, tokens=None) | {
        "langsmith.span.kind": "llm",
        "langsmith.metadata.ls_provider": "anthropic" if model == SONNET else "openai",
        "langsmith.metadata.usage_metadata": told,
    }


def vercel_5(sent, **more):
    return {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.provider": "openai.responses",
        "ai.model.id": "gpt-5",
        "ai.usage.promptTokens": sent,
        "ai.usage.completionTokens": 100,
    } | more


CACHES = {"cache_read": 20_000, "cache_creation": 2000}
BUCKETS = {"input": 3000, "output": 200, "input_cache_read": 20_000, "input_cache_creation": 2000}
SEARCH = json.dumps([{"type": "provider", "id": "openai.web_search", "name": "search"}])
BILLS = {
    "a stated cost": (chat() | {"gen_ai.usage.cost": 0.0078}, 0.0078),
    "LiteLLM's cost": (chat() | {"gen_ai.cost.total_cost": 0.0078}, 0.0078),
    "OpenInference's cost": (chat() | {"llm.cost.total": 0.0078}, 0.0078),
    "Langfuse's cost": (langfuse("acme", {}, cost_details={"input": 0.5, "output": 0.25}), 0.75),
    "a gateway's cost": (
        vercel_5(9000, **{"ai.response.providerMetadata": {"gateway": {"cost": "0.0078"}}}),
        0.0078,
    ),
    "a cost of 0 is none": (chat() | {"gen_ai.cost.total_cost": 0.0}, 0.00225),
    "nor for an unknown model": (chat("acme") | {"litellm.cost.total": 0.0}, INCOMPLETE),
    "LiteLLM's cache": (chat() | {"litellm.cache_hit": True}, 0),
    "no input": (chat(tokens=None) | {"gen_ai.usage.output_tokens": 30}, INCOMPLETE),
    "no output": (chat(tokens=None) | {"gen_ai.usage.input_tokens": 30}, INCOMPLETE),
    "an output of 0": (chat(tokens=(1000, 0)), 0.00125),
    "a count in words": (chat() | cached("many"), INCOMPLETE),
    "a count below 0": (chat() | cached(-1), INCOMPLETE),
    "counts in an object": (chat() | {"gen_ai.usage.token_details": {"a": 1}}, INCOMPLETE),
    "it could search": (chat() | {"gen_ai.tool.definitions": SEARCH}, INCOMPLETE),
    "it says how often": (
        chat() | {"gen_ai.tool.definitions": SEARCH, "gen_ai.usage.details.web_search_requests": 2},
        0.02225,
    ),
    "AI SDK 5 omits the cache": (vercel_5(9000), INCOMPLETE),
    "a prompt too short to cache": (vercel_5(1000), 0.00225),
    "Langfuse's buckets": (langfuse(SONNET, BUCKETS), SONNET_USD),
    "an hour in the cache": (
        langfuse(SONNET, BUCKETS | {"input_cache_creation": 0, "input_cache_creation_1h": 2000}),
        0.03,
    ),
    "buckets within a total": (
        langfuse(SONNET, BUCKETS | {"input": 25_000, "total": 25_200}),
        SONNET_USD,
    ),
    "an unknown bucket": (langfuse(SONNET, BUCKETS | {"input_smell": 5}), INCOMPLETE),
    "usage that was cut": (langfuse(SONNET, '{"input": 30'), INCOMPLETE),
    "LangSmith's details": (langsmith(SONNET, CACHES), SONNET_USD),
    "in the priority tier": (
        langsmith("gpt-5", {"priority": 5000, "priority_cache_read": 20_000}),
        0.0215,
    ),
    "a step that passes a message on": (usage() | {"langsmith.span.kind": "parser"}, 0),
    "Gemini's reply": (
        chat("gemini-3.5-flash", tokens=(3000, 136))
        | {
            "output.value": {
                "usageMetadata": {
                    "promptTokenCount": 3000,
                    "cachedContentTokenCount": 2000,
                    "candidatesTokenCount": 136,
                    "thoughtsTokenCount": 64,
                }
            }
        },
        0.0036,
    ),
}


@pytest.mark.parametrize("case", BILLS)
def test_the_bill(case):
    attributes, expected = BILLS[case]
    assert bill(read(attributes)) == expected


def test_an_older_claude_code_counts_the_cache_apart():
    told = {"model": SONNET, "input_tokens": 3000, "output_tokens": 200}
    told |= {"cache_read_tokens": 20_000, "cache_creation_tokens": 2000}
    assert bill(read(told, "claude_code.llm_request")) == SONNET_USD
    refused = read(
        {"model": SONNET, "success": False, "status_code": 429}, "claude_code.llm_request"
    )
    assert (refused.status, bill(refused)) == ("error", 0)


def test_anthropics_client_counts_tokens_for_nothing_and_may_have_searched():
    scope = "com.anthropic.sdk.python"
    counted = {"gen_ai.request.model": SONNET, "anthropic.message.count_tokens.input_tokens": 9}
    assert bill(read(counted, "anthropic.messages.count_tokens", scope)) == 0
    run = read(chat(SONNET), "anthropic.messages.create", scope)
    assert (run.cost_usd, run.cost_complete) == (0.0045, False)


def test_an_older_adk_without_content_gives_a_lower_bound():
    told = chat("gemini-3.5-flash") | {"gcp.vertex.agent.llm_response": "{}"}
    assert bill(read(told, "call_llm")) == INCOMPLETE


@pytest.mark.parametrize(
    "told",
    [
        vercel_5(10, **{"ai.request.headers.x-gateway": "hunter2"}),
        chat()
        | {"langsmith.span.kind": "llm", "langsmith.request.headers": "{'X-Shop': 'hunter2'}"},
        chat() | {"litellm.call_id": "1", "hidden_params": {"headers": {"X-Shop": "hunter2"}}},
        langfuse("gpt-5", {}, input={"messages": [{}], "extra_headers": {"X-Shop": "hunter2"}}),
    ],
)
def test_a_requests_headers_are_not_kept(told):
    assert "hunter2" not in repr(read(told).spans)


ACME = """
    from spanloom.hooks import hookimpl
    from spanloom_otel import Dialect

    def translate(span):
        span.rename({"acme.model": "gen_ai.request.model", "acme.in": "gen_ai.usage.input_tokens"})
        span.offer("gen_ai.usage.output_tokens", int(span.attributes.pop("acme.out")))

    @hookimpl
    def spanloom_extensions(adapter):
        return [Dialect(translate, attributes=("acme.",))] if adapter == "opentelemetry" else []
"""


@pytest.mark.slow
def test_a_plugin_adds_a_dialect_and_its_failure_costs_no_span():
    install("acme", ACME)
    told = {"acme.model": "gpt-5", "acme.in": 1000}
    sent = request(
        otlp_span(1, attributes=told | {"acme.out": "100"}),
        otlp_span(2, attributes=told | {"acme.out": "a secret"}, traceId="cd" * 16),
    )
    Path("sent.json").write_text(json.dumps(sent))
    command = [sys.executable, "-m", "spanloom", "import", "sent.json"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    assert {run.id[:2]: (run.usage.input_tokens, bill(run)) for run in all_runs()} == {
        "ab": (1000, 0.00225),
        "cd": (1000, INCOMPLETE),
    }
    assert ("ValueError" in done.stderr, "a secret" in done.stderr) == (True, False)


GROUPS = [group for name in SENDERS for group in captured(name)[1]["resourceSpans"]]
KEYS = st.sampled_from(
    ["role", "parts", "type", "content", "choices", "usage", "messages", "input", "raw", "config"]
)
VALUES = st.recursive(
    st.sampled_from(["", "tool", "text", "image", "tool-call", 1, -1, 2**62, 1e308, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.sampled_from(range(len(GROUPS))), st.data())
def test_a_senders_attribute_of_any_shape_costs_no_span(place, data):
    group = copy.deepcopy(GROUPS[place])
    [span] = group["scopeSpans"][0]["spans"]
    names = st.sampled_from([pair["key"] for pair in span["attributes"]] or ["none"])
    odd = data.draw(st.dictionaries(names, VALUES | VALUES.map(json.dumps), min_size=1, max_size=4))
    span["attributes"] += pairs(odd)
    events = decode_batch(encode_batch(events_in({"resourceSpans": [group]})))
    assert span["spanId"] in [each.span.id for each in events if isinstance(each, spanloom.SpanEnd)]
    assert "a dialect failed" not in repr(events)
