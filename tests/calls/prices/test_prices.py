"""All that a reply reports is priced. The figures are worked out by hand, from list prices."""

from datetime import UTC, datetime

import pytest
from agents import Agent

import spanloom
from spanloom import ModelPrice, Span, Usage
from spanloom.adapter import ModelCall, price
from support.apps.modes import run_agent
from support.cli import cli
from support.plain_calls import ASK
from support.provider import Canned, Reply, Tokens, clients, wire
from support.provider.bedrock import frame
from support.runs import assert_billed, only_run, span, spans

approx = pytest.approx
M = 1e6
OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
GOOGLE = "https://generativelanguage.googleapis.com"
MISTRAL = "https://api.mistral.ai/v1"
VERTEX = "aiplatform.googleapis.com"
SONNET = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
TEXT = [{"type": "text", "text": "ok"}]


def priced(api, url, reply, request=None, headers=None, at=datetime(2026, 12, 20, tzinfo=UTC)):
    call = ModelCall(api, request or {}, url)
    call.read_reply(reply, headers=headers)
    bill = {name: call.ending()[name] for name in ("model", "usage", "billing")}
    return price(Span(id="0" * 16, kind="model", name="", status="ok", started_at=at, **bill))


def chat(model, url=OPENAI, head=(), **usage):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100} | usage
    return priced("chat", url, {"model": model, "usage": counts, **dict(head)})


def responses(model="gpt-5", head=(), **usage):
    counts = {"input_tokens": 1000, "output_tokens": 100} | usage
    return priced("responses", OPENAI, {"model": model, "usage": counts, **dict(head)})


def claude(model="claude-sonnet-4-6", head=(), **usage):
    counts = {"input_tokens": 1000, "output_tokens": 100} | usage
    return priced("anthropic", ANTHROPIC, {"model": model, "usage": counts, **dict(head)})


def at_vertex(region, host=None, model="claude-sonnet-4-6"):
    url = (
        f"https://{host or f'{region}-aiplatform'}.googleapis.com/v1/projects/p/locations/{region}"
    )
    reply = {"model": model, "usage": {"input_tokens": 1000, "output_tokens": 100}}
    return priced("anthropic", f"{url}/publishers/anthropic/models/{model}:rawPredict", reply)


def gemini(model="gemini-3.5-flash", grounding=None, url=GOOGLE, **usage):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100} | usage
    candidates = [{"groundingMetadata": grounding}]
    reply = {"modelVersion": model, "usageMetadata": counts, "candidates": candidates}
    return priced("gemini", url, reply)


def bedrock(request=None, **usage):
    url = f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{SONNET}/converse"
    counts = {"inputTokens": 1000, "outputTokens": 100} | usage
    return priced("bedrock", url, {"usage": counts}, request)


def interaction(*tools):
    searches = [{"type": "google_search", "count": tools.count("google_search")}]
    counts = {"total_input_tokens": 1000, "total_output_tokens": 100, "total_tool_use_tokens": 1000}
    reply = {
        "model": "gemini-3.5-flash",
        "steps": [{"type": f"{tool}_call"} for tool in tools],
        "usage": counts | {"grounding_tool_count": searches},
    }
    return priced("gemini-interactions", GOOGLE, reply)


def ocr(request=None, **counts):
    reply = {"model": "mistral-ocr-latest", "usage_info": counts | {"doc_size_bytes": 81_000}}
    return priced("other", f"{MISTRAL}/ocr", reply, request)


def turn(kind, sent, made, **more):
    return {"type": kind, "input_tokens": sent, "output_tokens": made, **more}


def fallback(category, made):
    block = {
        "type": "fallback",
        "from": {"model": "claude-opus-5"},
        "trigger": {"category": category},
    }
    turns = [
        turn("message", 2000, made, model="claude-opus-5"),
        turn("fallback_message", 1000, 100, model="claude-sonnet-4-6"),
    ]
    return claude(head={"content": [block]}, iterations=turns)


def refusal(category):
    head = {"stop_reason": "refusal", "stop_details": {"category": category}}
    return claude(head=head, output_tokens=0)


def tokens_of(**counts):
    return [{"modality": name, "tokenCount": count} for name, count in counts.items()]


IMAGE_TOOL = {
    "tools": [{"type": "image_generation", "model": "gpt-image-1"}],
    "output": [{"type": "image_generation_call"}],
    "tool_usage": {"image_gen": {"input_tokens": 50, "output_tokens": 1000}},
}
AUDIO = {
    "prompt_tokens_details": {"audio_tokens": 900},
    "completion_tokens_details": {"audio_tokens": 80},
}
LITELLM_HOUR = {
    "cache_creation_tokens": 400,
    "cache_creation_token_details": {"ephemeral_1h_input_tokens": 400},
}
QUERIES = {"webSearchQueries": ["a", "", "b", "a"]}
COMPLETE = {
    "audio": (lambda: chat("gpt-audio", **AUDIO), 100 * 2.5 + 900 * 32 + 20 * 10 + 80 * 64),
    "a generated image": (
        lambda: gemini(
            "gemini-3-pro-image-preview",
            candidatesTokenCount=1270,
            candidatesTokensDetails=tokens_of(IMAGE=1120),
        ),
        1000 * 2 + 150 * 12 + 1120 * 120,
    ),
    "audio at Gemini's plain rate": (
        lambda: gemini(promptTokensDetails=tokens_of(AUDIO=500, TEXT=500)),
        1500 + 900,
    ),
    "the results of Gemini's tools": (lambda: gemini(toolUsePromptTokenCount=1000), 3000 + 900),
    "what Gemini's searches retrieve": (
        lambda: gemini(grounding=QUERIES, toolUsePromptTokenCount=18_000),
        2400 + 28_000,
    ),
    "the same in an interaction": (lambda: interaction("google_search"), 2400 + 14_000),
    "a URL that an interaction reads": (lambda: interaction("url_context"), 3000 + 900),
    "the same through LiteLLM, whose total has it": (
        lambda: chat(
            "gemini-3.5-flash",
            "http://gateway",
            total_tokens=19_100,
            prompt_tokens_details={"web_search_requests": 1},
        ),
        2400 + 14_000,
    ),
    "the app's own shell": (
        lambda: responses(
            head={"output": [{"type": "shell_call", "environment": {"type": "local"}}]}
        ),
        2250,
    ),
    "pages": (lambda: ocr(pages_processed=30), 30 * 4000),
    "annotated pages": (
        lambda: ocr({"document_annotation_format": {"type": "json_schema"}}, pages_processed=30),
        30 * 5000,
    ),
    "the image tool": (lambda: responses(head=IMAGE_TOOL), 2250 + 50 * 5 + 1000 * 40),
    "a compaction pass": (
        lambda: claude(iterations=[turn("compaction", 90_000, 4000), turn("message", 1000, 100)]),
        91_000 * 3 + 4100 * 15,
    ),
    "an advisor": (
        lambda: claude(iterations=[turn("advisor_message", 2000, 200, model="claude-opus-5")]),
        4500 + 2000 * 5 + 200 * 25,
    ),
    "passes that are each short": (
        lambda: claude(
            "claude-sonnet-4-5",
            input_tokens=300_000,
            iterations=[turn("message", 150_000, 50)] * 2,
        ),
        300_000 * 3 + 100 * 15,
    ),
    "a fallback after some output": (lambda: fallback("cyber", 10), 4500 + 2000 * 5 + 10 * 25),
    "a fallback in a free category": (lambda: fallback("cyber", 0), 4500),
    "a fallback in a billed category": (lambda: fallback("bio", 0), 4500 + 2000 * 5),
    "a free refusal": (lambda: refusal("cyber"), 0),
    "a billed refusal": (lambda: refusal("bio"), 3000),
    "inference in the US, whose searches cost no more": (
        lambda: claude(inference_geo="us", server_tool_use={"web_search_requests": 1}),
        4500 * 1.1 + 10_000,
    ),
    "data residency, for a newer model": (
        lambda: chat("gpt-5.4", "https://eu.api.openai.com/v1"),
        (2500 + 1500) * 1.1,
    ),
    "data residency, for an older one": (
        lambda: chat("gpt-5", "https://eu.api.openai.com/v1"),
        2250,
    ),
    "Claude at a regional Vertex endpoint": (lambda: at_vertex("us-east5"), 4500 * 1.1),
    "Claude at a multi-region one": (lambda: at_vertex("eu", "aiplatform.eu.rep"), 4500 * 1.1),
    "Claude at the global one": (lambda: at_vertex("global", "aiplatform"), 4500),
    "an older Claude in a region": (lambda: at_vertex("us-east5", model="claude-sonnet-4"), 4500),
    "Gemini 3 in a region": (lambda: gemini(url=f"https://us-east5-{VERTEX}"), 2400 * 1.1),
    "Gemini 2 in a region": (
        lambda: gemini("gemini-2.5-flash", url=f"https://us-east5-{VERTEX}"),
        550,
    ),
    "an hour's write through a LiteLLM gateway": (
        lambda: chat("claude-sonnet-4-6", "http://gateway", prompt_tokens_details=LITELLM_HOUR),
        600 * 3 + 400 * 6 + 1500,
    ),
    "Gemini 3's searches, each distinct query": (lambda: gemini(grounding=QUERIES), 2400 + 28_000),
    "Gemini 2's searches, once a prompt": (
        lambda: gemini("gemini-2.5-flash", QUERIES),
        300 + 250 + 35_000,
    ),
    "Gemini's flex tier": (lambda: gemini("gemini-3.8-flash-tts", serviceTier="flex"), 250 + 450),
    "xAI's reasoning": (
        lambda: chat(
            "grok-4",
            "https://api.x.ai/v1",
            total_tokens=3100,
            completion_tokens_details={"reasoning_tokens": 2000},
        ),
        3000 + 2100 * 15,
    ),
    "Gemini's hidden thoughts": (lambda: chat("gemini-3.5-flash", GOOGLE, total_tokens=1500), 6000),
    "xAI's stated cost": (lambda: chat("grok-4", cost_in_usd_ticks=123_000_000), 12_300),
    "a gateway's fee and the upstream's cost": (
        lambda: chat("x", cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}),
        21_000,
    ),
    "a cost in a header": (
        lambda: priced("chat", "", {"model": "x"}, headers={"x-litellm-response-cost": "0.0042"}),
        4200,
    ),
    "timings and predictions": (
        lambda: chat(
            "gpt-5", queue_time=2, completion_tokens_details={"rejected_prediction_tokens": 9}
        ),
        2250,
    ),
    "Cerebras": (lambda: chat("gpt-oss-120b", "https://api.cerebras.ai/v1"), 350 + 75),
    "Groq": (lambda: chat("gpt-oss-120b", "https://api.groq.com/openai/v1"), 330 + 71),
    "Together": (lambda: chat("openai/gpt-oss-120b", "https://api.together.xyz/v1"), 150 + 60),
    "Azure": (lambda: chat("gpt-5", "https://shop.openai.azure.com/openai"), 2250),
}
TWELVE_HOURS = {"cache_write_tokens": 400, "cache_write_tokens_details": {"ttl_12h_tokens": 400}}
SHELL = {"type": "shell_call", "environment": {"type": "container_reference"}}
LOWER_BOUNDS = {
    # Unknown tokens may be a cheaper part of the input or output.
    "prompt_tokens_details.reused": (
        lambda: chat("gpt-5", prompt_tokens_details={"reused": 900}),
        125 + 1000,
    ),
    "shell_call": (lambda: responses(head={"output": [SHELL]}), 2250),
    "oracle_call": (lambda: responses(head={"output": [{"type": "oracle_call"}]}), 2250),
    "web_search_call": (
        lambda: responses(head={"output": [{"type": "web_search_call", "status": "failed"}]}),
        2250,
    ),
    "oracle tool": (
        lambda: claude(head={"content": [{"type": "server_tool_use", "name": "oracle"}]}),
        4500,
    ),
    "tools that Groq ran": (
        lambda: chat("gpt-5", head={"choices": [{"message": {"executed_tools": [{}]}}]}),
        2250,
    ),
    "fee for the request": (lambda: chat("sonar", "https://api.perplexity.ai"), 1100),
    "gpt-image-1, which ran a pass": (
        lambda: responses(head=IMAGE_TOOL | {"service_tier": "flex"}),
        2250 / 2,
    ),
    "came from searches": (lambda: interaction("google_search", "url_context"), 2400 + 14_000),
    "mystery_tokens": (lambda: chat("gpt-5", mystery_tokens=5), 2250 - 5 * 10),
    "server_tool_use.oracle_requests": (
        lambda: claude(server_tool_use={"oracle_requests": 1}),
        4500,
    ),
    "mysteryTokenCount": (lambda: gemini(mysteryTokenCount=5), 2400 - 5 * 9),
    "mysteryTokens": (lambda: bedrock(mysteryTokens=5), 4950 - 5 * 16.5),
    "tokens outside the input and output": (lambda: chat("gpt-5", total_tokens=2000), 2250),
    "output_audio_tokens": (lambda: chat("gpt-4o-audio-preview", **AUDIO), 3500),
    "cache_write_24h_tokens": (
        lambda: claude(
            cache_creation_input_tokens=400, cache_creation={"ephemeral_24h_input_tokens": 400}
        ),
        4500 + 400 * 3.75,
    ),
    "cache_write_12h_tokens": (lambda: responses(input_tokens_details=TWELVE_HOURS), 2250),
    "cache_write_6h_tokens": (
        lambda: bedrock(
            cacheWriteInputTokens=400, cacheDetails=[{"ttl": "6h", "inputTokens": 400}]
        ),
        4950 + 400 * 4.125,
    ),
    "how long its cache writes last": (
        lambda: chat("claude-sonnet-4-6", "", prompt_tokens_details={"cache_write_tokens": 400}),
        1800 + 1500 + 1500,
    ),
    "web searches": (lambda: chat("gpt-4o-search-preview"), 3500),
    "image_generation_call": (lambda: responses(head=IMAGE_TOOL | {"tools": []}), 2250),
    "code execution": (
        lambda: claude(head={"content": [{"type": "server_tool_use", "name": "code_execution"}]}),
        4500,
    ),
    "Google Maps": (lambda: gemini(grounding={"groundingChunks": [{"maps": {"uri": "x"}}]}), 2400),
    "guardrail": (lambda: bedrock({"guardrailConfig": {"guardrailIdentifier": "g"}}), 4950),
    "priority tier": (lambda: gemini(trafficType="ON_DEMAND_PRIORITY"), 2400),
    "its region": (lambda: claude(inference_geo="mars"), 4500),
    "daydream pass": (lambda: claude(iterations=[turn("daydream", 5, 5)]), 4500),
    "acme-9": (lambda: claude(iterations=[turn("advisor_message", 5, 5, model="acme-9")]), 4500),
}


@pytest.mark.parametrize("case", COMPLETE)
def test_what_a_reply_reports_is_priced(case):
    read, millionths = COMPLETE[case]
    assert (read().cost_usd, read().cost_note) == (approx(millionths / M), None)


@pytest.mark.parametrize("named", LOWER_BOUNDS)
def test_a_figure_without_a_rate_makes_a_lower_bound_that_names_it(named):
    read, millionths = LOWER_BOUNDS[named]
    assert read().cost_usd == approx(millionths / M)
    assert named in read().cost_note


@pytest.mark.parametrize(
    ("url", "head"),
    [
        ("http://localhost:11434/v1", {}),
        ("http://127.0.0.1:1234/v1", {}),
        ("http://vllm.internal/v1", {}),
        ("http://gpu-7:8080/v1", {"system_fingerprint": "fp_ollama"}),
        ("https://ollama.example.com/v1", {}),
        ("http://127.0.0.1:8080/v1", {"timings": {"prompt_n": 1000, "predicted_n": 100}}),
    ],
)
def test_a_self_hosted_server_has_only_the_users_own_rates(url, head):
    unpriced = chat("gpt-oss-120b", url, head)
    assert (unpriced.cost_usd, "self-hosted" in unpriced.cost_note) == (None, True)
    spanloom.register_price("gpt-oss-120b", ModelPrice(1, 1))
    assert chat("gpt-oss-120b", url, head).cost_usd == 0.0011


@pytest.mark.parametrize(
    ("model", "url"),
    [
        ("gpt-oss:120b", "https://ollama.com/v1"),
        ("gpt-5", "https://api.ollama.com/v1"),
        ("gpt-oss:120b-cloud", "http://localhost:11434/v1"),
    ],
)
def test_ollamas_cloud_is_not_self_hosted(model, url):
    call = chat(model, url, {"system_fingerprint": "fp_ollama"})
    assert "self-hosted" not in str(call.cost_note)
    assert call.cost_usd is None or "assumed" in call.price_source


def test_a_known_host_that_does_not_list_a_model_does_not_get_the_vendors_price():
    assert chat("gpt-5", "https://api.cerebras.ai/v1").cost_usd is None


def test_only_at_an_unknown_host_is_the_vendors_price_assumed():
    assumed, known = chat("gpt-5", "https://user:secret@llm.example.com/v1"), chat("gpt-5")
    assert assumed.price_source == f"{known.price_source}, where the vendor's list price is assumed"
    assert (assumed.cost_usd, assumed.billing.host) == (known.cost_usd, "llm.example.com")


def test_the_users_own_rates_keep_or_replace_those_of_audio():
    spanloom.register_price("gpt-audio", ModelPrice(1, 1))
    spanloom.register_price("plain", ModelPrice(1, 1))
    spanloom.register_price("voice", ModelPrice(1, 1, audio_input_per_1m=2, audio_output_per_1m=3))
    known, plain, voice = (chat(model, **AUDIO) for model in ("gpt-audio", "plain", "voice"))
    assert (known.cost_usd, known.cost_note) == (approx((120 + 900 * 32 + 80 * 64) / M), None)
    assert (voice.cost_usd, voice.cost_note) == (approx((120 + 1800 + 240) / M), None)
    assert "input_audio_tokens" in plain.cost_note


def test_the_host_decides_through_a_framework(provider, sees_replies):
    where = {"base_url": "http://api.cerebras.ai/v1", "openai_proxy": provider.url}
    clients.chat_openai(provider, "gpt-oss-120b", **where).invoke("Hi")
    assert only_run().cost_usd == approx(0.000425)


def test_a_compaction_pass_through_langchain(provider, sees_replies):
    usage = turn("", 1000, 100, iterations=[turn("compaction", 90_000, 4000)])
    head = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6"}
    provider.answers(Canned(head | {"content": TEXT, "usage": usage}))
    clients.chat_anthropic(provider, betas=["compact-2026-01-12"]).invoke("Hi")
    assert only_run().cost_complete == sees_replies
    if sees_replies:
        assert (only_run().cost_usd, only_run().usage) == (approx(0.3345), Usage(91_000, 4100))
        assert "with a compaction pass" in cli("show").out


def test_a_gateways_cost_in_a_stream(provider, autolog):
    provider.replies(Reply("Hello there", model="openai/gpt-5", cost=0.0042))
    list(clients.chat_openai(provider, stream_usage=True).stream("Hi"))
    assert_billed(provider, only_run())


@pytest.mark.slow
def test_an_hours_write_through_litellm_and_the_agents_sdk(provider, sees_replies):
    provider.replies(Reply("Hi", tokens=Tokens(1000, 100, 0, 400, cache_write_1h=400)))
    model = clients.agents_model(provider, "litellm", "anthropic/claude-opus-5")
    model.base_url = provider.url
    run_agent("async", Agent("Desk", model=model), "Hi")
    run = only_run()
    assert (run.cost_usd == approx(provider.billed), run.cost_complete) == (sees_replies,) * 2


def test_a_streamed_gemini_reply_whose_last_chunk_omits_the_cache(provider, autolog):
    told = {"promptTokenCount": 2000, "cachedContentTokenCount": 1500}
    candidate = {"content": {"role": "model", "parts": [{"text": "Hi"}]}}
    last = {"promptTokenCount": 2000, "candidatesTokenCount": 100}
    chunks = [(candidate, told), (candidate | {"finishReason": "STOP"}, last)]
    provider.answers(Canned([wire.sse({"candidates": [c], "usageMetadata": u}) for c, u in chunks]))
    list(clients.chat_gemini(provider).stream("Hi"))
    assert only_run().cost_usd == approx((500 * 1.5 + 1500 * 0.15 + 900) / M)


def test_each_hosted_search_and_its_fee_is_in_the_tree(provider, sees_replies):
    provider.replies(Reply("Found", tokens=Tokens(web_searches=2)))
    run_agent("async", Agent("Desk", model=clients.agents_model(provider)), "News?")
    assert_billed(provider, run := only_run())
    searches = [
        (s.parent_id, s.input, s.attrs["fee_usd"]) for s in spans(run, "tool", "web_search")
    ]
    assert searches == [(span(run, "model").id, f"query {n}", 0.01) for n in (1, 2)]
    assert cli("show").out.count("tool web_search (hosted, fee $0.01)") == 2
    assert spanloom.search_runs()[0].span_count == run.span_count == len(run.spans)


def test_repricing_a_stored_call_goes_by_its_host_too(provider, autolog):
    client = clients.hosted_openai(provider, "api.groq.com")
    client.chat.completions.create(model="openai/gpt-oss-120b", messages=ASK)
    before = only_run().cost_usd
    assert (cli("reprice").status, only_run().cost_usd) == (0, before) == (0, approx(0.000401))


@pytest.mark.parametrize(
    "cached",
    [
        {"num_cached_tokens": 900},
        {"prompt_token_details": {"cached_tokens": 900}},
        {"cached_prompt_text_tokens": 900},
        {"num_cached_tokens": 900, "prompt_tokens_details": {"cached_tokens": 900}},
    ],
    ids=str,
)
def test_other_names_for_cached_tokens(cached):
    call = chat("mistral-medium-latest", MISTRAL, **cached)
    assert (call.cost_usd, call.cost_note) == (approx((150 + 135 + 750) / M), None)


@pytest.mark.parametrize(
    ("model", "moment", "input_rate"),
    [
        ("deepseek-v4-pro", "2026-12-18T02:00Z", 1.32),
        ("deepseek-v4-pro", "2026-12-19T02:00Z", 0.66),
        ("deepseek-v4-pro", "2026-12-20T07:00Z", 0.66),
        ("deepseek-v4-pro", "2026-12-20T18:00-08:00", 1.32),
        ("deepseek-v4-pro", "2026-08-22T02:00Z", 1.32),
        ("deepseek-v4-pro", "2026-08-14T02:00Z", 0.435),
        ("deepseek-flash", "2026-12-19T02:00Z", 0.15),
        ("deepseek-chat", "2025-06-21T02:00Z", 0.27),
        ("deepseek-chat", "2025-06-21T20:00Z", 0.135),
        ("deepseek-chat-v3-0324", "2025-06-21T20:00Z", 0.135),
        ("deepseek-r1", "2025-06-21T20:00Z", 0.135),
    ],
)
def test_deepseeks_peak_hours_are_on_weekdays(model, moment, input_rate):
    reply = {"model": model, "usage": {"prompt_tokens": 1_000_000}}
    call = priced("chat", "https://api.deepseek.com", reply, at=datetime.fromisoformat(moment))
    assert (call.cost_usd, call.cost_note) == (approx(input_rate), None)


@pytest.mark.parametrize(
    ("moment", "is_bound"),
    [
        ("2026-09-25T02:00Z", True),
        ("2026-10-06T07:00Z", True),
        ("2027-02-09T02:00Z", True),
        ("2026-10-06T12:00Z", False),
    ],
)
def test_deepseeks_peak_rate_is_left_out_on_what_may_be_a_holiday(moment, is_bound):
    reply = {"model": "deepseek-v4-pro", "usage": {"prompt_tokens": 1_000_000}}
    call = priced("chat", "https://api.deepseek.com", reply, at=datetime.fromisoformat(moment))
    assert call.cost_usd == approx(0.66)
    assert ("holiday" in (call.cost_note or "")) == is_bound


CACHED_START = {
    "input_tokens": 100,
    "cache_read_input_tokens": 60_000,
    "cache_creation_input_tokens": 500,
    "cache_creation": {"ephemeral_1h_input_tokens": 500},
}
ZEROS = {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
COMPACTION = turn("compaction", 100, 90) | CACHED_START


@pytest.mark.parametrize(
    ("last", "millionths"),
    [
        (ZEROS | turn("", 200, 10, iterations=[COMPACTION, turn("message", 200, 10)]), 23_400),
        (ZEROS | turn("", 0, 0, iterations=[COMPACTION]), 22_650),
        (ZEROS | turn("", 200, 10), 750),
        (ZEROS | turn("", 0, 10), 21_450),
        ({"output_tokens": 10, "cache_read_input_tokens": None}, 21_450),
    ],
    ids=["after a compaction", "only a compaction", "revised", "a gateway's zeros", "null"],
)
def test_a_streams_last_counts_replace_its_first(last, millionths):
    events = [
        {"type": "message_start", "message": {"model": "claude-sonnet-4-6", "usage": CACHED_START}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
    ]
    call = priced("anthropic", ANTHROPIC, b"".join(map(wire.named_sse, events)))
    assert (call.cost_usd, call.cost_note) == (approx(millionths / M), None)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("sign", ["a call", "a source", "none"])
def test_bedrocks_grounding_has_a_fee_if_it_is_used(provider, autolog, sign, streamed):
    call = {"toolUse": {"toolUseId": "t", "name": "nova_grounding", "type": "server_tool_use"}}
    source = {"location": {"web": {"url": "https://example.com"}}}
    block, piece = {
        "a call": (call, {"start": call}),
        "a source": (
            {"citationsContent": {"citations": [source]}},
            {"delta": {"citation": source}},
        ),
        "none": ({"text": "Hi"}, {"delta": {"text": "Hi"}}),
    }[sign]
    usage = {"usage": {"inputTokens": 1000, "outputTokens": 100}}
    client = clients.plain_bedrock(provider)
    asked = {
        "modelId": SONNET,
        "messages": [{"role": "user", "content": [{"text": "News?"}]}],
        "toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]},
    }
    if streamed:
        kind = "contentBlockStart" if "start" in piece else "contentBlockDelta"
        provider.answers(Canned([frame(kind, piece), frame("metadata", usage)]))
        list(client.converse_stream(**asked)["stream"])
    else:
        provider.answers(Canned({"output": {"message": {"content": [block]}}} | usage))
        client.converse(**asked)
    run = only_run()
    assert (run.cost_usd, run.cost_complete) == (approx(0.00495), sign == "none")


def test_a_cheaper_tier_is_not_hidden_by_bedrocks_optimized_latency():
    asked = {"serviceTier": {"type": "flex"}, "performanceConfig": {"latency": "optimized"}}
    assert bedrock(asked).cost_usd is None
