"""Real instrumentations and the real exporter, against the provider's ledger."""

import subprocess
import sys

import pytest

import spanloom
from support.processes import environment
from support.provider import Provider, Reply, Tokens, call
from support.runs import span, spans
from support.server import serving_store

pytestmark = pytest.mark.slow

OPENAI = [f"openai:{each}-openai" for each in ("genai", "openinference", "openllmetry")]
# With no instrumentation, Anthropic's client makes spans of its own. With one, there are two.
ANTHROPIC = ["anthropic:openinference-anthropic", "anthropic:openllmetry-anthropic"]
AGENTS = [
    "langchain:openinference-langchain+openinference-openai",
    "langchain:openllmetry-langchain+openllmetry-openai",
    "pydantic_ai:genai-openai",
]
SPLIT = "langchain:openinference-langchain+openinference-openai:bare"
CASES = [*OPENAI, *ANTHROPIC, *AGENTS, "anthropic:", SPLIT]


def script(request):
    if request.user == "refuse":
        return Reply("slow down", status=429)
    if request.api == "embeddings":
        return Reply(tokens=Tokens(40, 0))
    written = 200 if request.model.startswith("claude") else 0
    if request.tools and not request.tool_results:
        tokens = Tokens(1000, 100, cache_write=written, reasoning=0 if written else 30)
        return Reply(calls=[call("weather", city="Oslo")], tokens=tokens)
    return Reply("It is sunny.", tokens=Tokens(2000, 50, cache_read=1500, cache_write=written))


@pytest.fixture(scope="module")
def received(tmp_path_factory):
    """For each case, its runs and what the provider billed."""
    folder = tmp_path_factory.mktemp("instrumented")
    with Provider() as provider, serving_store(uri := folder / "server.db") as url:
        provider.script = script
        command = [sys.executable, "-m", "support.apps.instrumented", url, provider.url, *CASES]
        env = {k: v for k, v in environment().items() if not k.startswith(("OTEL_", "LANG"))}
        subprocess.run(command, env=env, cwd=folder, check=True)
    return {
        case: (
            [spanloom.get_run(r.id, uri=uri) for r in spanloom.search_runs(project=case, uri=uri)],
            [each for each in provider.ledger if f"Weather? {case}" == each.request.user],
        )
        for case in CASES
    }


def said(messages):
    keys = "content", "arguments", "response"
    return [
        (part["type"], next(part[key] for key in keys if key in part))
        for message in messages
        for part in message["parts"]
        if message["role"] != "system"
    ]


@pytest.mark.parametrize("case", CASES)
def test_each_call_is_billed_once_as_the_provider_billed_it(received, case):
    runs, ledger = received[case]
    calls = [each for run in runs for each in spans(run, "model") if each.status == "ok"]
    calls.sort(key=lambda each: each.started_at)
    assert len(ledger) >= 2
    assert [(c.model, c.usage.input_tokens, c.usage.output_tokens) for c in calls] == [
        (entry.model, entry.tokens.input, entry.tokens.output) for entry in ledger
    ]
    assert sum(run.cost_usd for run in runs) == pytest.approx(sum(each.usd for each in ledger))
    # The span of Anthropic's client has no count of searches. Only OpenInference's is around it.
    is_in_doubt = case in ("anthropic:", "anthropic:openllmetry-anthropic")
    assert all(run.cost_complete for run in runs) != is_in_doubt


@pytest.mark.parametrize("case", [*OPENAI, *ANTHROPIC, *AGENTS])
def test_the_conversation_and_the_labels(received, case):
    [run], _ = received[case]
    first, second, *_ = (each for each in spans(run, "model") if each.status == "ok")
    question, asked = ("text", f"Weather? {case}"), ("tool_call", {"city": "Oslo"})
    assert (said(first.input), said(first.output)) == ([question], [asked])
    assert said(second.input) == [question, asked, ("tool_call_response", "Sunny in Oslo")]
    assert said(second.output) == [("text", "It is sunny.")]
    assert (run.name, run.status, run.answer) == ("POST /ask", "ok", "It is sunny.")
    assert (run.user_id, run.session_id) == ("ada", "harbour")


@pytest.mark.parametrize("case", OPENAI)
def test_a_refused_call_is_an_error_that_cost_nothing(received, case):
    [run], _ = received[case]
    refused = spans(run, "model")[0]
    assert (refused.status, refused.cost_usd) == ("error", 0)
    assert "RateLimitError" in refused.error.type


@pytest.mark.parametrize("case", AGENTS)
def test_tools_and_the_question(received, case):
    [run], _ = received[case]
    tool = span(run, "tool", "weather")
    assert "Oslo" in str(tool.input)
    assert "Sunny in Oslo" in str(tool.output)
    assert run.question == f"Weather? {case}"
    assert run.spans[0].id not in {each.parent_id for each in spans(run, "model")}


def test_of_copies_in_two_traces_the_agents_run_keeps_the_bill(received):
    runs, _ = received[SPLIT]
    assert len(runs) == 3
    assert [run.name for run in runs if run.cost_usd] == ["forecaster"]
