import contextlib
import itertools

import httpx
import pytest
from agents import Agent, ModelSettings, Runner

import spanloom
from spanloom._reports.findings.prompts import cache_misses
from support import stories
from support.apps.looping import FRAMEWORKS, ask, asks_for
from support.cli import cli, cli_json
from support.provider import Canned, Reply, Tokens, call, clients, wire
from support.runs import only_run, spans

pytestmark = pytest.mark.usefixtures("autolog")
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)
HANDBOOK = " ".join(f"Rule {number}: be kind." for number in range(900))


def only_finding(kind):
    [finding] = only_run().findings
    assert finding.kind == kind
    assert finding.advice
    return finding


@each_framework
def test_a_tool_loop_is_shown_first(provider, framework):
    asks_for(provider, ["tides", "wind", "tides", "tides"])
    ask(framework, provider)
    finding = only_finding("loop")
    assert "3 times with the same arguments (query: tides)" in finding.message
    assert finding.span_ids == [s.id for s in spans(only_run(), "tool") if "tides" in s.output]
    shown = cli("show").out
    assert shown.index(finding.message) < shown.index("Question")
    assert finding.message in cli("show", "--format", "markdown").out
    assert cli_json("show")["findings"][0]["span_ids"] == finding.span_ids
    assert "tides" not in spanloom.render_html(only_run(), content=False)


@each_framework
def test_a_loop_counts_every_call_of_its_turns(provider, framework):
    asks_for(provider, [["tides"] * 3] * 4)
    ask(framework, provider)
    finding = only_finding("loop")
    assert "was called 12 times" in finding.message
    assert len(finding.span_ids) == 12
    # The four model calls that asked for them.
    assert "$0.009" in cli("show").out.partition("Question")[0]


@each_framework
@pytest.mark.parametrize("queries", ["abcdef", [["a"] * 5], "aa"], ids=["paging", "fan-out", "two"])
def test_healthy_repeats_are_no_loop(provider, framework, queries):
    asks_for(provider, queries)
    ask(framework, provider)
    assert only_run().findings == []


@each_framework
def test_a_cursor_that_gives_long_new_pages_is_healthy(provider, framework):
    pages = itertools.count()

    def next_page(query: str) -> str:
        return f"page {next(pages)} " * 2000

    asks_for(provider, "aaaa")
    ask(framework, provider, tool=next_page)
    assert only_run().findings == []


def test_sub_agents_that_each_ask_the_same_are_no_loop(provider):
    with spanloom.start_run("three"):
        for framework in FRAMEWORKS * 3:
            asks_for(provider, "a")
            ask(framework, provider)
    assert only_run().findings == []


@pytest.mark.parametrize(
    "less", [{"capture_content": False}, {"anonymizer": spanloom.PatternAnonymizer()}]
)
def test_values_that_only_look_alike_are_no_loop(provider, less):
    spanloom.configure(**less)
    asks_for(provider, [f"{name}@example.com" for name in "abc"])
    ask("langgraph", provider)
    assert only_run().findings == []


@pytest.mark.parametrize(("handoffs", "found"), [(2, 0), (5, 1)])
def test_agents_that_hand_back_and_forth(provider, handoffs, found):
    one, other = (Agent(name, model=clients.agents_model(provider)) for name in ("sales", "help"))
    one.handoffs, other.handoffs = [other], [one]
    provider.script = lambda request: (
        Reply(calls=[call(request.tools[0])])
        if len(provider.requests) <= handoffs
        else Reply("Bye")
    )
    Runner.run_sync(one, "Hi")
    expected = ["sales and help handed the work back and forth 5 times."] * found
    assert [finding.message for finding in only_run().findings] == expected


def test_a_retried_node_is_found_and_its_fan_out_is_not(provider):
    paused, resumed = stories.pause_and_resume(provider)
    [finding] = paused.findings
    assert finding.message.startswith("The node fact_check failed 2 times before it succeeded")
    assert finding.message.endswith("ConnectionError: the archive did not answer")
    assert (len(finding.span_ids), resumed.findings) == (3, [])
    assert "3 times, and never succeeded" in stories.failure(provider)[0].findings[0].message


def test_a_retried_model_call(provider):
    provider.replies(Reply("busy", status=429), Reply("Hi"))
    with spanloom.start_run("retry"):
        clients.chat_openai(provider).with_retry(wait_exponential_jitter=False).invoke("Hi")
    assert "failed 1 time before" in only_finding("retries").message


def test_a_failing_tool_that_the_agent_tries_again(provider):
    def broken(query: str) -> str:
        raise OSError("down")

    asks_for(provider, "aab")
    ask("agents", provider, tool=broken)
    assert "The tool lookup failed 2 times" in only_finding("retries").message


def converse(provider, instructions, model="gpt-5", **tokens):
    provider.script = lambda request: Reply("Yes", tokens=Tokens(5000, 10, **tokens))
    with spanloom.start_run("talk"):
        for number, text in enumerate(instructions):
            clients.chat_openai(provider, model).invoke([("system", text), ("user", f"{number}?")])


def test_a_repeated_prefix_that_was_not_cached(provider):
    converse(provider, [HANDBOOK] * 3)
    finding = only_finding("cache_miss")
    assert finding.span_ids == [call.id for call in spans(only_run(), "model")[1:]]
    # All but the question's few characters, at $1.25 less $0.125 a million.
    assert "about 9,998 tokens ($0.01125)" in finding.message


@pytest.mark.parametrize("is_stored", [True, False])
def test_what_is_at_stake_is_the_same_whether_or_not_the_saving_is_stored(provider, is_stored):
    model = clients.chat_openai(provider)
    provider.replies(*[Reply("Yes", tokens=Tokens(8000, 10))] * 2)
    with spanloom.start_run("job"):
        for _ in range(2):
            model.invoke(HANDBOOK)
    run = only_run()
    for each in spans(run, "model"):
        assert each.billing.cache_saving_usd == pytest.approx(8000 * (1.25 - 0.125) / 1e6)
        each.billing = each.billing if is_stored else None
    [finding] = cache_misses(run)
    assert "about 8,000 tokens ($0.009)" in finding.message


def test_a_prefix_that_an_early_change_broke(provider):
    converse(provider, [f"It is 10:0{minute} now. {HANDBOOK}" for minute in range(3)])
    message = only_finding("cache_miss").message
    assert "message 1 (system) kept 2 calls" in message
    assert message.index("10:00") < message.index("became") < message.index("10:01")


@pytest.mark.parametrize(
    ("instructions", "options"),
    [
        ([HANDBOOK] * 3, {"cache_read": 4864}),
        ([HANDBOOK] * 3, {"model": "gpt-3.5-turbo"}),
        ([HANDBOOK, HANDBOOK.upper()], {}),
        (["Be kind."] * 3, {}),
    ],
    ids=["cached", "no cheaper rate", "unrelated", "short"],
)
def test_no_cache_miss(provider, instructions, options):
    converse(provider, instructions, **options)
    assert only_run().findings == []


@each_framework
def test_a_result_that_dominates_later_prompts(provider, framework):
    def fetch(query: str) -> str:
        return HANDBOOK if query == "all" else query

    asks_for(provider, ["all", "b", "c"], tokens=Tokens(5000, cache_read=4000))
    ask(framework, provider, tool=fetch)
    finding, run = only_finding("context_growth"), only_run()
    assert "The result of lookup" in finding.message
    assert finding.span_ids == [s.id for s in spans(run, "tool")[:1] + spans(run, "model")[1:]]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("client", "options"),
    [
        (clients.chat_openai, {"stream_usage": True}),
        (clients.chat_openai, {"use_responses_api": True}),
        (clients.chat_anthropic, {}),
        (clients.chat_gemini, {}),
        (clients.chat_bedrock, {}),
    ],
)
def test_truncated_output(provider, client, options, streamed):
    provider.replies(Reply("It was a dark and", finish="length"))
    model = client(provider, **options)
    list(model.stream("Hi")) if streamed else model.invoke("Hi")
    assert "after 100 tokens" in only_finding("truncated").message


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_truncated_output_in_the_sdk(provider, api):
    provider.replies(Reply("It was a dark and", finish="length"))
    model, settings = clients.agents_model(provider, api), ModelSettings(max_tokens=100)
    with contextlib.suppress(Exception):
        Runner.run_sync(Agent("a", model=model, model_settings=settings), "Hi")
    assert only_run().findings[0].kind == "truncated"


def test_unpriced_calls(provider):
    converse(provider, "ab", model="house-model")
    assert "2 calls to house-model" in only_finding("unpriced").message


@pytest.mark.parametrize("story", [stories.handoff, stories.delegation])
def test_healthy_applications_have_none(provider, story):
    assert story(provider)[0].findings == []


def ended_by(route, reason):
    """Return the path and the body of a reply with this finish reason."""
    counts = {"usage": {"input_tokens": 900, "output_tokens": 1}}
    native = {"finish_reason": "stop", "native_finish_reason": reason}
    gemini = "/v1beta/models/gemini-2.5-flash:generateContent"
    gemini_counts = {"usageMetadata": {"promptTokenCount": 900}}
    candidates = [{"finishReason": "STOP"}, {"finishReason": reason, "index": 1}]
    return {
        "chat": ("/v1/chat/completions", counts | {"choices": [{"finish_reason": reason}]}),
        "gateway": ("/v1/chat/completions", counts | {"choices": [native]}),
        "responses": ("/v1/responses", counts | {"incomplete_details": {"reason": reason}}),
        "messages": ("/v1/messages", counts | {"stop_reason": reason}),
        "gemini": (gemini, gemini_counts | {"candidates": candidates}),
        "prompt": (gemini, gemini_counts | {"promptFeedback": {"blockReason": reason}}),
        "interactions": (
            "/v1beta/interactions",
            {"status": reason, "usage": {"total_input_tokens": 900}},
        ),
        "bedrock": (
            "/model/amazon.nova-pro-v1:0/converse",
            {"stopReason": reason, "usage": {"inputTokens": 900}},
        ),
    }[route]


def post(provider, path, answer):
    provider.answers(Canned(answer))
    asked = {"model": "gpt-5", "messages": [], "input": "Hi", "contents": []}
    httpx.post(provider.url + path, json=asked, verify=False)


@pytest.mark.parametrize(
    ("route", "reason", "said"),
    [
        ("gemini", "MALFORMED_FUNCTION_CALL", "invalid tool call"),
        ("gateway", "MALFORMED_FUNCTION_CALL", "invalid tool call"),
        ("bedrock", "malformed_tool_use", "invalid tool call"),
        ("messages", "schema_enforcement_failed", "invalid tool call"),
        ("chat", "content_filter", "refused or filtered"),
        ("responses", "content_filter", "refused or filtered"),
        ("messages", "refusal", "refused or filtered"),
        ("prompt", "SAFETY", "refused or filtered"),
        ("bedrock", "guardrail_intervened", "refused or filtered"),
        ("chat", "insufficient_system_resource", "stopped before"),
        ("interactions", "failed", "stopped before"),
    ],
)
def test_a_finish_reason_that_means_failure_is_pointed_out(provider, route, reason, said):
    post(provider, *ended_by(route, reason))
    finding = only_finding("failed_reply")
    assert said in finding.message
    assert finding.message.endswith(f"({reason}).")


@pytest.mark.parametrize("route", ["chat", "gateway", "gemini"])
def test_a_stream_that_ends_in_failure_is_pointed_out(provider, route):
    path, body = ended_by(route, "SAFETY")
    post(provider, path, [wire.sse(body)])
    assert "refused or filtered" in only_finding("failed_reply").message


@pytest.mark.parametrize(
    ("route", "reason"), [("messages", "pause_turn"), ("responses", "steered"), ("gemini", "STOP")]
)
def test_an_ordinary_finish_reason_is_no_finding(provider, route, reason):
    post(provider, *ended_by(route, reason))
    assert only_run().findings == []
