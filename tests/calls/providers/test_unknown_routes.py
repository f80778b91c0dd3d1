"""At a provider's host, only the routes that are known to be free make no span."""

import asyncio

import aiohttp
import httpx
import pytest

import spanloom
from support.provider import Canned, clients
from support.runs import all_runs, only_run

pytestmark = pytest.mark.usefixtures("autolog")
OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com/v1"
GOOGLE = "https://generativelanguage.googleapis.com"
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"


def send(url, method="POST", status=200, **body):
    """The request is answered in process. Its URL only says who would bill it."""
    transport = httpx.MockTransport(lambda _: httpx.Response(status, json={"value": "Quokka"}))
    with httpx.Client(transport=transport, trust_env=False) as client:
        client.request(method, url, **(body or {"json": {"input": "Wombat"}}))


@pytest.mark.parametrize(
    "url",
    [
        f"{ANTHROPIC}/sessions",
        f"{ANTHROPIC}/deployments/d1/run",
        f"{OPENAI}/containers",
        f"{OPENAI}/realtime/calls",
        f"{OPENAI}/agents/automations/a1/invocations",
        "https://shop.openai.azure.com/openai/v1/oracles",
        "https://api.mistral.ai/v1/conversations",
        f"{VERTEX}/reasoningEngines/1:streamQuery",
        f"{BEDROCK}/guardrail-checks/invoke",
    ],
)
def test_a_route_that_is_not_known_to_be_free_has_an_unknown_cost(url):
    send(url)
    [call] = (run := only_run()).spans
    assert (call.kind, call.name, call.status) == ("model", httpx.URL(url).path, "ok")
    assert (run.cost_usd, run.cost_complete) == (None, False)
    assert "cannot read this route" in call.cost_note
    assert "Wombat" not in repr(run)
    assert "Quokka" not in repr(run)


@pytest.mark.parametrize(
    "url",
    [
        f"{OPENAI}/files",
        f"{OPENAI}/uploads/u1/parts",
        f"{OPENAI}/moderations",
        f"{OPENAI}/responses/input_tokens",
        f"{OPENAI}/responses/resp_1/cancel",
        f"{OPENAI}/conversations/c1/items",
        f"{OPENAI}/vector_stores/v1/file_batches",
        f"{OPENAI}/threads/thread_1/messages",
        f"{OPENAI}/traces/ingest",
        f"{OPENAI}/realtime/client_secrets",
        f"{OPENAI}/organization/admin_api_keys",
        f"{ANTHROPIC}/messages/count_tokens?beta=true",
        f"{ANTHROPIC}/agents/agent_1",
        f"{ANTHROPIC}/vaults/v1/credentials",
        f"{GOOGLE}/upload/v1beta/files",
        f"{GOOGLE}/v1beta/models/gemini-3.5-flash:countTokens",
        f"{VERTEX}/publishers/anthropic/models/count-tokens:rawPredict",
        f"{BEDROCK}/model/amazon.nova-pro-v1:0/count-tokens",
        # These hosts are not a provider's.
        "https://shop.example.com/v1/sessions",
        "https://api.openai.com.example.com/v1/sessions",
        "https://storage.googleapis.com/v1/sessions",
    ],
)
def test_a_free_route_or_another_host_makes_no_span(url):
    send(url)
    assert all_runs() == []


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_reading_and_deleting_make_no_span(method):
    send(f"{OPENAI}/models", method)
    assert all_runs() == []


def test_a_refused_request_is_free():
    send(f"{ANTHROPIC}/sessions", status=404)
    assert (only_run().cost_usd, only_run().cost_complete) == (0, True)


def test_a_known_route_whose_body_cannot_be_read_is_still_a_call():
    send(f"{ANTHROPIC}/messages", content=b"\x1f\x8b compressed")
    assert only_run().cost_complete is False


def test_through_the_providers_own_client(provider):
    provider.answers(Canned({"id": "cntr_1"}))
    with spanloom.start_run("sandbox"):
        clients.hosted_openai(provider, "api.openai.com").containers.create(name="box")
    assert [span.name for span in only_run().spans] == ["sandbox", "/v1/containers"]
    assert only_run().cost_complete is False


def test_through_aiohttp(provider):
    async def post():
        async with aiohttp.ClientSession() as session:
            url = "http://api.anthropic.com/v1/sessions?beta=true"
            async with session.request("POST", url, json={}, proxy=provider.url) as response:
                await response.read()

    provider.answers(Canned({"id": "s1"}))
    asyncio.run(post())
    assert (only_run().name, only_run().cost_complete) == ("/v1/sessions", False)


def test_through_botocore(provider):
    import boto3
    from botocore.config import Config

    client = boto3.client(
        "bedrock-agent-runtime",
        region_name="us-east-1",
        endpoint_url="http://bedrock-agent-runtime.us-east-1.amazonaws.com",
        aws_access_key_id="mock",
        aws_secret_access_key="mock",
        config=Config(proxies={"http": provider.url}),
    )
    provider.answers(Canned({"retrievalResults": []}))
    client.retrieve(knowledgeBaseId="KB12345678", retrievalQuery={"text": "Tides"})
    assert (only_run().name, only_run().cost_complete) == (
        "/knowledgebases/KB12345678/retrieve",
        False,
    )
