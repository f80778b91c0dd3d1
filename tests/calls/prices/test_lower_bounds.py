"""A lower bound is never above the bill.

A case starts from a call that is fully known, and priced by genai-prices itself. Its reply then
loses or renames some of what it says, as replies do, and is priced by us.
"""

import random
from datetime import UTC, datetime

import genai_prices
import pytest

from spanloom import Span
from spanloom.adapter import ModelCall, price
from support.provider import wire

AT = datetime(2026, 12, 20, tzinfo=UTC)
CASES = 300
SLACK = 1e-12


def true_bill(model, provider, tier=None, **counts):
    quote = genai_prices.calc_price(
        genai_prices.Usage(**counts),
        model,
        provider_id=provider,
        genai_request_timestamp=AT,
        price_context=tier and {"service_tier": tier},
    )
    return float(quote.total_price)


def priced(api, url, request, reply):
    call = ModelCall(api, request, url)
    call.read_reply(reply)
    bill = {name: call.ending()[name] for name in ("model", "usage", "billing")}
    return price(Span(id="0" * 16, kind="model", name="", status="ok", started_at=AT, **bill))


def sizes(draw):
    """Return the input, its cached part, and the output. Some prompts are in a dearer tier."""
    sent = draw.randint(1024, draw.choice([5000, 400_000]))
    return sent, draw.choice([0, sent, draw.randint(1, sent)]), draw.randint(1, 20_000)


def chat_case(draw):
    model, provider, host, tiers = draw.choice(
        [
            ("gpt-5", "openai", "api.openai.com", [None, "flex", "priority"]),
            ("gpt-5.4", "openai", "api.openai.com", [None, "flex"]),
            ("mistral-medium-latest", "mistral", "api.mistral.ai", [None]),
            ("grok-4", "x-ai", "api.x.ai", [None]),
        ]
    )
    sent, read, made = sizes(draw)
    tier = draw.choice(tiers)
    unbilled = draw.choice([0, draw.randint(0, made)])
    counts = {"input_tokens": sent, "cache_read_tokens": read, "output_tokens": made - unbilled}
    usage = {"prompt_tokens": sent, "completion_tokens": made}
    usage |= draw.choice(
        [
            {"prompt_tokens_details": {"cached_tokens": read}},
            {"prompt_tokens_details": {"reused": read}},
            {"reused_tokens": read},
            {"cache": {"hits": read}},
        ]
    )
    usage |= draw.choice(
        [{"completion_tokens_details": {"discarded": unbilled}}, {"waived_tokens": unbilled}]
    )
    usage["oracle_requests"] = draw.choice([0, 2])
    said_tier = None if tier == "flex" and draw.random() < 0.5 else tier
    reply = {"model": model, "usage": usage, "service_tier": said_tier}
    call = priced("chat", f"https://{host}/v1", {"service_tier": tier}, reply)
    return call, true_bill(model, provider, tier, **counts) + usage["oracle_requests"] * 0.001


def messages_case(draw):
    model = draw.choice(["claude-sonnet-4-5", "claude-opus-5"])
    sent, read, made = sizes(draw)
    written = draw.choice([0, draw.randint(0, sent - read)])
    for_an_hour = draw.choice([0, written])
    searches = draw.choice([0, 2])
    counts = {
        "input_tokens": sent,
        "output_tokens": made,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": for_an_hour,
        "web_searches": searches,
    }
    usage = {
        "input_tokens": sent - read - written,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": {"ephemeral_1h_input_tokens": for_an_hour},
        "output_tokens": 1,
    }
    # A gateway may know only the length of the prompt when the stream starts.
    start = draw.choice([usage, {"input_tokens": sent, "output_tokens": 1}])
    blocks = []
    for number, has_failed in enumerate([False] * searches + [True] * draw.randint(0, 1)):
        result = {"error_code": "unavailable"} if has_failed else []
        blocks.append({"type": "server_tool_use", "id": number, "name": "web_search"})
        blocks.append({"type": "web_search_tool_result", "tool_use_id": number, "content": result})
    events = [{"type": "message_start", "message": {"model": model, "usage": start}}]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
    last = usage | {"output_tokens": made}
    events.append({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last})
    arrived = b"".join(map(wire.named_sse, events[: draw.randint(1, len(events))]))
    call = priced("anthropic", "https://api.anthropic.com", {"model": model}, arrived)
    return call, true_bill(model, "anthropic", **counts)


def gemini_case(draw):
    model = draw.choice(["gemini-3-flash-preview", "gemini-3.1-pro-preview"])
    sent, read, made = sizes(draw)
    audio = draw.choice([0, draw.randint(0, sent)])
    cached_audio = draw.randint(max(audio + read - sent, 0), min(audio, read))
    retrieved, fetched = draw.choice([0, 18_000]), draw.choice([0, 7000])
    counts = {
        "input_tokens": sent + fetched,
        "output_tokens": made,
        "cache_read_tokens": read,
        "input_audio_tokens": audio,
        "cache_audio_read_tokens": cached_audio,
        "web_searches": 1 if retrieved else 0,
    }
    early = {
        "promptTokenCount": sent,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": audio}],
        "toolUsePromptTokenCount": retrieved + fetched,
    }
    late = early | {"candidatesTokenCount": made, "cachedContentTokenCount": read}
    candidate = {"finishReason": "STOP"}
    if retrieved:
        candidate["groundingMetadata"] = {"webSearchQueries": ["tides"]}
    if fetched:
        candidate["urlContextMetadata"] = {"urlMetadata": [{}]}
    if draw.random() < 0.5:
        split = {"AUDIO": cached_audio, "TEXT": read - cached_audio}
        late["cacheTokensDetails"] = [{"modality": k, "tokenCount": n} for k, n in split.items()]
    elif audio:
        late["oracleRequests"] = 1
    events = [({}, early), (candidate, late)][: draw.randint(1, 2)]
    arrived = b"".join(wire.sse({"candidates": [c], "usageMetadata": u}) for c, u in events)
    request = {"model": model, "tools": [{"googleSearch": {}}, {"urlContext": {}}]}
    call = priced("gemini", "https://generativelanguage.googleapis.com", request, arrived)
    return call, true_bill(model, "google", **counts)


@pytest.mark.parametrize("make", [chat_case, messages_case, gemini_case])
def test_a_figure_is_the_bill_or_else_has_a_note_and_is_not_above_it(make):
    exact = useful_bounds = 0
    for seed in range(CASES):
        call, bill = make(random.Random(seed))
        if call.cost_note is None:
            assert call.cost_usd == pytest.approx(bill), f"seed {seed}"
            exact += 1
        else:
            assert 0 <= call.cost_usd <= bill + SLACK, f"seed {seed}: {call.cost_note}"
            useful_bounds += call.cost_usd > bill / 2
    # A bound of nothing would always hold.
    assert min(exact, useful_bounds) > CASES / 20
