"""Every billed route has a span, and Bedrock's and Ollama's own formats are read."""

import asyncio
import base64
import importlib.metadata
import json

import httpx
import pytest

import spanloom
from spanloom import ModelPrice, Usage
from support.plain_calls import ASK, BEDROCK_MODEL, WITH_USAGE
from support.provider import Canned, bedrock, clients
from support.runs import only_run

pytestmark = pytest.mark.usefixtures("autolog")
PROFILE = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/k3j2h1"
S3 = {"s3OutputDataConfig": {"s3Uri": "s3://shop/out"}}


def gemini(provider):
    provider.client = clients.plain_gemini(provider)
    return provider.client


def agent_runtime(provider):
    return clients.plain_bedrock(provider, "bedrock-agent-runtime")


UNSTATED = {
    "a cache": lambda p: gemini(p).caches.create(
        model="gemini-3.5-flash", config={"contents": "A book"}
    ),
    "a batch of embeddings": lambda p: gemini(p).batches.create_embeddings(
        model="gemini-embedding-001", src={"file_name": "files/f"}
    ),
    "fine-tuning": lambda p: clients.plain_openai(p).fine_tuning.jobs.create(
        model="gpt-4o-mini", training_file="f"
    ),
    "a remix": lambda p: clients.plain_openai(p).videos.remix("video_1", prompt="Bluer"),
    "an eval": lambda p: clients.plain_openai(p).evals.runs.create("eval_1", data_source={}),
    "an assistant": lambda p: clients.plain_openai(p).beta.threads.runs.create(
        "thread_1", assistant_id="asst_1"
    ),
    "a managed agent": lambda p: clients.plain_anthropic(p).beta.sessions.events.send(
        "s", events=[{"type": "user.message", "content": []}]
    ),
    "an agent's session": lambda p: clients.plain_openai(p).beta.agents.sessions.create(
        agent_id="a", input="Hi"
    ),
    "Imagen": lambda p: httpx.post(
        f"{p.url}/v1beta/models/imagen-4.0:predict", json={"instances": [{}]}, verify=False
    ),
    "an inline agent": lambda p: list(
        agent_runtime(p).invoke_inline_agent(
            foundationModel="m", instruction="Help. " * 9, sessionId="s1"
        )["completion"]
    ),
    "retrieve and generate": lambda p: agent_runtime(p).retrieve_and_generate(input={"text": "Hi"}),
    "a Bedrock agent": lambda p: list(
        agent_runtime(p).invoke_agent(agentId="a", agentAliasId="b", sessionId="s1")["completion"]
    ),
    "a flow": lambda p: list(
        agent_runtime(p).invoke_flow(
            flowIdentifier="f",
            flowAliasIdentifier="a",
            inputs=[{"content": {"document": "Hi"}, "nodeName": "n"}],
        )["responseStream"]
    ),
    "an async invocation": lambda p: clients.plain_bedrock(p).start_async_invoke(
        modelId="amazon.nova-reel-v1:0", modelInput={}, outputDataConfig=S3
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("route", UNSTATED)
def test_work_whose_reply_states_no_cost_makes_the_total_a_lower_bound(provider, route):
    is_stream = route in ("a Bedrock agent", "an inline agent", "a flow")
    provider.answers(Canned([bedrock.frame("trace", {})] if is_stream else {"name": "batches/1"}))
    with spanloom.start_run("job"):
        UNSTATED[route](provider)
    [_, call] = (run := only_run()).spans
    assert (call.kind, call.status, run.cost_complete) == ("model", "ok", False)
    assert "does not say" in call.cost_note


def lines(*events):
    return Canned(
        [json.dumps(each).encode() + b"\n" for each in events], type="application/x-ndjson"
    )


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("route", ["ollama_chat", "ollama"])
def test_ollamas_own_api(provider, route, streamed):
    def piece(text, **more):
        said = {"role": "assistant", "content": text}
        body = {"message": said} if route == "ollama_chat" else {"response": text}
        return {"model": "llama3.3", "created_at": "", "done": False} | body | more

    last = {"done": True, "done_reason": "stop", "prompt_eval_count": 1000, "eval_count": 100}
    whole = Canned(piece("Hello", **last))
    provider.answers(lines(piece("Hel"), piece("lo"), piece("", **last)) if streamed else whole)
    spanloom.register_price("llama3.3", ModelPrice(1, 2))
    body = {"messages": ASK} if route == "ollama_chat" else {"prompt": "Hi"}
    path = "/api/chat" if route == "ollama_chat" else "/api/generate"
    httpx.post(provider.url + path, json=body | {"model": "llama3.3"}, verify=False)
    run = only_run()
    assert (run.status, run.question, run.answer, run.cost_usd) == ("ok", "Hi", "Hello", 0.0012)
    assert ("time_to_first_token_ms" in run.spans[0].attrs) == streamed


def test_openais_format_on_ollamas_path(provider):
    provider.answers(Canned({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1000}}))
    body = {"model": "text-embedding-3-large", "input": "Hi"}
    httpx.post(f"{provider.url}/api/embeddings", json=body, verify=False)
    assert only_run().cost_usd == 0.00013


def test_ollamas_embeddings_are_self_hosted(provider):
    provider.answers(Canned({"embeddings": [[0.5] * 4], "prompt_eval_count": 7}))
    body = {"model": "text-embedding-3-large", "input": ["Hi"]}
    httpx.post(f"{provider.url}/api/embed", json=body, verify=False)
    [call] = only_run().spans
    assert (call.usage, call.output) == (Usage(7), {"vectors": 1, "dimensions": 4})
    assert "self-hosted" in call.cost_note


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("prefix", ["hosted_vllm", "lm_studio", "llamafile"])
def test_litellms_prefix_for_a_self_hosted_server_counts(
    provider, prefix, is_async, streamed, warned
):
    import litellm  # It takes seconds, which the quick tests do without.

    asked = {"model": f"{prefix}/gpt-5", "messages": ASK, "api_key": "k"}
    asked |= {"api_base": f"{provider.url}/v1"} | (WITH_USAGE if streamed else {})

    async def awaited():
        reply = await litellm.acompletion(**asked)
        return [chunk async for chunk in reply] if streamed else reply

    asyncio.run(awaited()) if is_async else list(litellm.completion(**asked))
    [call] = only_run().spans
    assert (call.usage, call.cost_usd) == (Usage(1000, 100), None)
    assert "self-hosted" in call.cost_note
    assert not [each for each in warned() if "LiteLLM" in each]


@pytest.mark.slow
def test_a_litellm_that_hides_the_provider_warns_once(provider, warned):
    import litellm  # noqa: F401

    client = {"__name__": "litellm.llms.changed", "httpx": httpx}
    exec("def send(url, body): httpx.post(url, json=body)", client)
    for _ in range(2):
        client["send"](f"{provider.url}/v1/chat/completions", {"model": "gpt-5", "messages": ASK})
    [warning] = warned()
    assert f"LiteLLM {importlib.metadata.version('litellm')}" in warning


CLAUDE = {"anthropic_version": "bedrock-2023-05-31", "messages": ASK}
COUNTS = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 10_000}
HEADERS = {
    "X-Amzn-Bedrock-Input-Token-Count": "1000",
    "X-Amzn-Bedrock-Output-Token-Count": "100",
    "X-Amzn-Bedrock-Cache-Read-Input-Token-Count": "10000",
}
COST = pytest.approx((1000 * 3.3 + 100 * 16.5 + 10_000 * 0.33) / 1e6)


def invoke(provider, model, body, **options):
    reply = clients.plain_bedrock(provider).invoke_model(
        modelId=model, body=json.dumps(body), **options
    )
    reply["body"].read()
    return only_run().spans[0]


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        (CLAUDE, Canned({"content": [{"type": "text", "text": "Hello"}], "usage": COUNTS})),
        ({"prompt": "Hi"}, Canned({"generation": "Hello"}, headers=HEADERS)),
        (
            {"messages": ASK},
            Canned(
                {
                    "choices": [{"message": {"content": "Hello"}}],
                    "usage": {
                        "prompt_tokens": 11_000,
                        "completion_tokens": 100,
                        "prompt_tokens_details": {"cached_tokens": 10_000},
                    },
                }
            ),
        ),
    ],
    ids=["Claude's format", "headers", "OpenAI's format"],
)
def test_invoke_model_through_an_aliased_profile(provider, body, answer):
    spanloom.register_alias(PROFILE, BEDROCK_MODEL)
    provider.answers(answer)
    call = invoke(provider, PROFILE, body)
    assert (call.usage, call.cost_usd, call.cost_note) == (Usage(11_000, 100, 10_000), COST, None)
    assert only_run().question == "Hi"


def test_a_streamed_invocation_through_an_aliased_profile(provider):
    spanloom.register_alias(PROFILE, BEDROCK_MODEL)
    events = [
        {"type": "message_start", "message": {"model": "claude-sonnet-4-5", "usage": COUNTS}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 100}},
    ]
    wrapped = [{"bytes": base64.b64encode(json.dumps(each).encode()).decode()} for each in events]
    provider.answers(Canned([bedrock.frame("chunk", each) for each in wrapped]))
    stream = clients.plain_bedrock(provider).invoke_model_with_response_stream
    list(stream(modelId=PROFILE, body=json.dumps(CLAUDE))["body"])
    assert (only_run().cost_usd, only_run().cost_complete) == (COST, True)


@pytest.mark.parametrize("body", [CLAUDE, {"prompt": "Hi"}], ids=["Claude", "another"])
@pytest.mark.parametrize(
    ("options", "said", "named"),
    [
        ({}, {"X-Amzn-Bedrock-Service-Tier": "priority"}, "priority tier"),
        ({}, {"X-Amzn-Bedrock-PerformanceConfig-Latency": "optimized"}, "latency-optimized"),
        ({"serviceTier": "priority"}, {}, "priority tier"),
        ({"guardrailIdentifier": "g", "guardrailVersion": "1"}, {}, "guardrail"),
    ],
)
def test_what_bedrocks_headers_say_of_the_price_is_kept(provider, body, options, said, named):
    spanloom.register_alias(PROFILE, BEDROCK_MODEL)
    provider.answers(Canned({"usage": COUNTS}, headers=HEADERS | said))
    call = invoke(provider, PROFILE, body, **options)
    assert (call.cost_usd, named in call.cost_note) == (COST, True)
