"""What a gateway says of a call's cost holds on every route, streamed or not."""

import httpx
import pytest

import spanloom
from spanloom import Usage
from support.plain_calls import ASK, BEDROCK_MODEL
from support.provider import Canned, bedrock, clients, wire
from support.runs import only_run, span

pytestmark = pytest.mark.usefixtures("autolog")
CLAUDE, GEMINI = "claude-sonnet-4-6", "gemini-3.5-flash"


def chat(provider, streamed, headers, extra):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100} | extra
    said = {"role": "assistant", "content": "Hello"}
    choice = {"index": 0, "delta" if streamed else "message": said, "finish_reason": "stop"}
    body = {"id": "first", "model": "gpt-5", "choices": [choice], "usage": usage}
    provider.answers(Canned([wire.sse(body)] if streamed else body, headers=headers))
    create = clients.plain_openai(provider).chat.completions.create
    return create(model="gpt-5", messages=ASK, stream=streamed)


def responses(provider, streamed, headers, extra):
    usage = {"input_tokens": 1000, "output_tokens": 100} | extra
    said = {"type": "message", "role": "assistant", "content": "Hello"}
    body = {"id": "first", "model": "gpt-5", "output": [said], "usage": usage}
    events = [wire.named_sse({"type": "response.completed", "response": body})]
    provider.answers(Canned(events if streamed else body, headers=headers))
    create = clients.plain_openai(provider).responses.create
    return create(model="gpt-5", input="Hi", stream=streamed)


def messages(provider, streamed, headers, extra):
    usage = {"input_tokens": 1000, "output_tokens": 100}
    said = {"type": "text", "text": "Hello"}
    body = {"id": "first", "model": CLAUDE, "content": [said], "usage": usage | extra}
    events = [
        {"type": "message_start", "message": body | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": said},
        {"type": "message_delta", "delta": {}, "usage": usage | extra},
    ]
    provider.answers(Canned(map(wire.named_sse, events) if streamed else body, headers=headers))
    create = clients.plain_anthropic(provider).messages.create
    return create(model=CLAUDE, max_tokens=9, messages=ASK, stream=streamed)


def gemini(provider, streamed, headers, extra):
    def chunk(part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}} | more
        usage = {"promptTokenCount": 1000, "candidatesTokenCount": 100}
        return {"responseId": "first", "candidates": [candidate], "usageMetadata": usage}

    last = chunk({"text": "" if streamed else "Hello", "partMetadata": extra}, finishReason="STOP")
    events = [wire.sse(chunk({"text": "Hello"})), wire.sse(last)]
    provider.answers(Canned(events if streamed else last, headers=headers))
    provider.client = clients.plain_gemini(provider)
    models = provider.client.models
    generate = models.generate_content_stream if streamed else models.generate_content
    return generate(model=GEMINI, contents="Hi")


def converse(provider, streamed, headers, extra):
    usage = {"usage": {"inputTokens": 1000, "outputTokens": 100}}
    stop = {"stopReason": "end_turn", "additionalModelResponseFields": extra}
    client = clients.plain_bedrock(provider)
    asked = {"modelId": BEDROCK_MODEL, "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    if not streamed:
        said = {"message": {"role": "assistant", "content": [{"text": "Hello"}]}}
        provider.answers(Canned({"output": said} | stop | usage, headers=headers))
        return client.converse(**asked)
    events = [
        bedrock.frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Hello"}}),
        bedrock.frame("messageStop", stop),
        bedrock.frame("metadata", usage),
    ]
    provider.answers(Canned(events, headers=headers))
    return client.converse_stream(**asked)["stream"]


LIST_PRICES = {
    chat: 0.00225,
    responses: 0.00225,
    messages: 0.0045,
    gemini: 0.0024,
    converse: 0.00495,
}
every_route = pytest.mark.parametrize("route", LIST_PRICES)
either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def call(route, provider, streamed, headers=(), extra=()):
    reply = route(provider, streamed, dict(headers), dict(extra))
    if streamed:
        list(reply)
    return span(spanloom.get_run("last"), "model")


@pytest.mark.slow
@every_route
@either_way
def test_a_cache_hit_is_free(provider, route, streamed):
    hit = call(route, provider, streamed, {"x-litellm-cache-key": "abc"})
    assert (hit.cost_usd, hit.cost_note, hit.usage) == (0, None, Usage())
    assert (hit.price_source, only_run().answer) == ("free (cache hit)", "Hello")
    # With the earlier call's id, it would be taken for a copy of that call.
    assert "response_id" not in hit.attrs


@pytest.mark.parametrize(
    ("headers", "cost"),
    [
        ({"cf-aig-cache-status": "HIT"}, 0),
        ({"Helicone-Cache": "HIT"}, 0),
        ({"X-OpenRouter-Cache-Status": "HIT"}, 0),
        ({"x-portkey-cache-status": "SEMANTIC HIT"}, 0),
        ({"x-litellm-cache-key": "abc", "x-litellm-response-cost": "0.0"}, 0),
        ({"x-portkey-cache-status": "SEMANTIC MISS"}, 0.5),
        ({"cf-aig-cache-status": "MISS"}, 0.5),
        ({"x-litellm-cache-key": ""}, 0.5),
        ({"x-litellm-cache-key": "abc", "x-litellm-response-cost": "0.5"}, 0.5),
    ],
    ids=str,
)
def test_each_gateways_hit_overrules_the_cost_in_the_earlier_reply(provider, headers, cost):
    assert call(chat, provider, False, headers, {"cost": 0.5}).cost_usd == cost


@every_route
@either_way
@pytest.mark.parametrize(
    ("extra", "cost"),
    [
        ({"logfire_ai_gateway": {"cost": "0.0038"}}, 0.0038),
        ({"pydantic_ai_gateway": {"cost_estimate": 0}}, 0),
    ],
    ids=["a cost", "nothing"],
)
def test_the_cost_that_pydantics_gateway_states(provider, route, streamed, extra, cost):
    stated = call(route, provider, streamed, extra=extra)
    assert (stated.cost_usd, stated.cost_note, stated.usage) == (cost, None, Usage(1000, 100))


@pytest.mark.slow
@every_route
@either_way
@pytest.mark.parametrize(
    "headers", [{"logfire-ai-gateway-cost": "0.5USD"}, {"x-litellm-response-cost": "0.5"}], ids=str
)
def test_a_cost_in_a_header_counts_unless_it_precedes_a_stream(provider, route, streamed, headers):
    expected = LIST_PRICES[route] if streamed else 0.5
    assert call(route, provider, streamed, headers).cost_usd == pytest.approx(expected)


@either_way
@pytest.mark.parametrize("route", [chat, responses, messages])
@pytest.mark.parametrize("fee", [0, 0.015])
def test_with_the_users_own_key_the_providers_bill_is_added(provider, route, streamed, fee):
    extra = {"cost": fee, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.3}}
    assert call(route, provider, streamed, extra=extra).cost_usd == pytest.approx(0.3 + fee)


@pytest.mark.parametrize("stated", ["NaN", "-1", "free", "", True, [1], "1e400"], ids=repr)
def test_a_cost_that_is_no_amount_leaves_the_list_price(provider, stated):
    extra = {"logfire_ai_gateway": {"cost": stated}}
    assert call(chat, provider, False, extra=extra).cost_usd == 0.00225


@pytest.mark.slow
def test_a_refusal_that_the_gateway_paid_for_is_not_free(provider):
    headers = {"x-litellm-response-cost": "0.02"}
    provider.answers(Canned({"error": {"message": "Blocked"}}, status=400, headers=headers))
    asked = {"model": "gpt-5", "messages": ASK}
    httpx.post(f"{provider.url}/v1/chat/completions", json=asked, verify=False)
    assert (only_run().status, only_run().cost_usd) == ("error", 0.02)


@pytest.mark.slow
def test_embeddings_that_litellm_may_have_had_cached_are_a_lower_bound(provider):
    body = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1000}}
    provider.answers(Canned(body, headers={"x-litellm-response-cost": "0.0"}))
    clients.plain_openai(provider).embeddings.create(model="text-embedding-3-large", input=["Hi"])
    assert (only_run().cost_usd, only_run().cost_complete) == (0, False)


def test_a_cache_hit_through_a_framework(provider):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    choice = {"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}
    body = {"id": "first", "model": "gpt-5", "choices": [choice], "usage": usage}
    provider.answers(Canned(body), Canned(body, headers={"cf-aig-cache-status": "HIT"}))
    with spanloom.start_run("twice"):
        for _ in range(2):
            clients.chat_openai(provider).invoke("Hi")
    assert (only_run().cost_usd, only_run().cost_complete) == (0.00225, True)
