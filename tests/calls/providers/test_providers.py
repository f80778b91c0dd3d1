"""Each provider's real client, against the ledger of a mock of its wire format."""

import pytest
from agents import Agent, ModelSettings
from langchain_core.caches import InMemoryCache
from langchain_core.messages import HumanMessage

import spanloom
from spanloom import Usage
from support.apps.modes import run_agent
from support.cli import cli
from support.provider import Reply, Tokens, clients
from support.runs import all_runs, only_run, span, spans

pytestmark = pytest.mark.usefixtures("sees_replies")

CLIENTS = {
    "openai": lambda p: clients.chat_openai(p, stream_usage=True),
    "responses": lambda p: clients.chat_openai(p, use_responses_api=True),
    "anthropic": clients.chat_anthropic,
    "gemini": clients.chat_gemini,
    "bedrock": clients.chat_bedrock,
}
CASES = [
    *((name, Tokens(2000, 100, cache_read=1500), None) for name in CLIENTS),
    *((name, Tokens(2000, 100, cache_read=2000), None) for name in CLIENTS),
    *((n, Tokens(500, 1000, reasoning=900), None) for n in ("openai", "responses", "gemini")),
    *((n, Tokens(10_020, 100, 6000, cache_write=4000), None) for n in ("anthropic", "bedrock")),
    *((n, Tokens(web_searches=2), None) for n in ("responses", "anthropic", "gemini")),
    *(
        (name, Tokens(1000, 100, cache_read=600, reasoning=40), tier)
        for name in ("openai", "responses")
        for tier in ("priority", "flex")
    ),
]
either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def ask(model, streamed=False, prompt="Hi"):
    list(model.stream(prompt)) if streamed else model.invoke(prompt)
    return span(spanloom.get_run("last"), "model")


def usage_of(t):
    return Usage(t.input, t.output, t.cache_read, t.cache_write, t.reasoning)


@either_way
@pytest.mark.parametrize(("client", "tokens", "tier"), CASES)
def test_tokens_and_dollars_equal_the_bill(provider, client, tokens, tier, streamed, sees_replies):
    provider.replies(Reply("Hello there", tokens=tokens, tier=tier))
    call = ask(CLIENTS[client](provider), streamed)
    [billed] = provider.ledger
    assert (call.model, call.usage) == (billed.model, usage_of(tokens))
    lacks_lifetime = tokens.cache_write and streamed and client == "anthropic"
    if not sees_replies and (tokens.web_searches or lacks_lifetime):
        assert (call.cost_usd <= billed.usd, only_run().cost_complete) == (True, False)
    else:
        assert (call.cost_usd, call.cost_note) == (pytest.approx(billed.usd), None)


@either_way
@pytest.mark.parametrize("client", ["anthropic", "bedrock"])
@pytest.mark.parametrize("hour_writes", [200, 300])
def test_writes_that_last_an_hour_cost_more(provider, client, hour_writes, streamed, sees_replies):
    provider.replies(Reply("Hi", tokens=Tokens(1000, 100, 600, 300, cache_write_1h=hour_writes)))
    blocks = []
    for ttl in ["1h", "5m"] if hour_writes < 300 else ["1h"]:
        text = {"type": "text", "text": "Hi"}
        if client == "bedrock":
            blocks += [text, {"cachePoint": {"type": "default", "ttl": ttl}}]
        else:
            blocks += [text | {"cache_control": {"type": "ephemeral", "ttl": ttl}}]
    call = ask(CLIENTS[client](provider), streamed, [HumanMessage(blocks)])
    assert call.usage.cache_write_tokens == 300
    if client == "anthropic" and streamed and not sees_replies:
        # The client drops the split, so the figure is a lower bound, and says so.
        assert (call.cost_usd, only_run().cost_complete) == (pytest.approx(0.005175), False)
    else:
        assert (call.cost_usd, call.cost_note) == (pytest.approx(provider.billed), None)


def test_the_long_context_rate_is_chosen_for_each_call(provider):
    sizes = [199_999, 200_000, 200_001, *[30_000] * 10]
    provider.replies(*(Reply("Hi", tokens=Tokens(size, 1000)) for size in sizes))
    with spanloom.start_run("long"):
        for _ in sizes:
            clients.chat_anthropic(provider, "claude-sonnet-4-5").invoke("Hi")
    costs = [call.cost_usd for call in spans(only_run(), "model")]
    assert costs == pytest.approx([entry.usd for entry in provider.ledger])
    assert costs[1:3] == pytest.approx([0.615, 1.222506])


@either_way
@pytest.mark.parametrize(
    "served", ["openai/gpt-5", "anthropic/claude-opus-5", "gpt-5-2031-01-01", "gpt-4o-mini"]
)
def test_a_call_is_priced_by_the_model_that_the_reply_names(provider, served, streamed):
    provider.replies(Reply("Hello there", model=served))
    call = ask(clients.chat_openai(provider, "router/auto", stream_usage=True), streamed)
    assert (call.model, call.cost_usd) == (served, pytest.approx(provider.billed))


@either_way
def test_an_azure_deployment(provider, streamed):
    provider.replies(Reply("Hello there", model="gpt-5-2025-08-07"))
    call = ask(clients.azure_openai(provider, "prod-eu", stream_usage=True), streamed)
    assert (call.model, call.cost_usd) == ("gpt-5-2025-08-07", pytest.approx(0.00225))


@pytest.mark.parametrize(
    "name", ["gpt-5-hyper", "gpt-5.99", "claude-opus-5-9", "claude-sonnet-4-5-turbo", "o3-zeta"]
)
def test_a_name_that_merely_begins_like_a_known_one_is_unpriced(provider, warned, name):
    for _ in range(2):
        assert ask(clients.chat_openai(provider, name)).cost_usd is None
    [warning] = warned()
    assert f'spanloom.register_price("{name}", spanloom.ModelPrice(' in warning


def test_a_gateways_own_figure_wins(provider):
    provider.replies(Reply("Hi", model="openai/gpt-5", cost=0.0123))
    call = ask(clients.chat_openai(provider))
    assert (call.cost_usd, call.price_source) == (0.0123, "the provider's reply")


def test_a_stream_without_usage_is_unknown_and_says_how_to_get_it(provider):
    call = ask(clients.chat_openai(provider), streamed=True)
    assert (call.usage, call.cost_usd, only_run().cost_complete) == (None, None, False)
    assert "stream_usage=True" in cli("show").out
    run_agent("stream", Agent("Desk", model=clients.agents_model(provider, "chat")), "Hi")
    assert (all_runs()[1].usage, all_runs()[1].cost_usd) == (None, None)
    assert "include_usage=True" in cli("show").out


def test_a_cache_hit_is_marked_and_free(provider):
    model = clients.chat_openai(provider, cache=InMemoryCache())
    first, second = ask(model), ask(model)
    assert (first.cost_usd, second.cost_usd) == (pytest.approx(provider.billed), 0)
    assert (second.usage, "(cache hit)" in cli("show").out) == (Usage(), True)


@either_way
@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_request_is_marked_and_free(provider, client, streamed):
    provider.replies(Reply("Too long", status=400))
    with pytest.raises(Exception, match="Too long"):
        ask(CLIENTS[client](provider), streamed)
    run = only_run()
    assert (run.cost_usd, run.cost_complete, run.spans[0].billing.free) == (0, True, "refused")


def test_after_a_gateway_timeout_the_cost_is_unknown(provider):
    provider.replies(Reply("Timed out", status=504))
    with pytest.raises(Exception, match="Timed out"):
        ask(clients.chat_openai(provider))
    assert only_run().cost_usd is None


@pytest.mark.parametrize("mode", ["async", "stream"])
@pytest.mark.parametrize("api", ["responses", "chat", "litellm"])
def test_one_agent_through_three_apis(provider, api, mode):
    provider.replies(Reply("Hi", tokens=(tokens := Tokens(1000, 100, 600, reasoning=40))))
    model, settings = clients.agents_model(provider, api), ModelSettings(include_usage=True)
    run_agent(mode, Agent("Desk", model=model, model_settings=settings), "Hi")
    call = span(only_run(), "model")
    assert call.model.startswith("gpt-5")
    assert (call.usage, call.cost_usd) == (usage_of(tokens), pytest.approx(0.001575))


def test_an_agents_call_with_a_tier_and_searches(provider):
    provider.replies(Reply("Hi", tokens=Tokens(cache_read=600, web_searches=3), tier="priority"))
    run_agent("async", Agent("Desk", model=clients.agents_model(provider)), "Hi")
    assert only_run().cost_usd == pytest.approx(provider.billed) == 0.03315
