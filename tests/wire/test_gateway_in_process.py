"""A gateway in the same process makes one billed call pass two clients."""

import contextvars
import threading

import httpx2
import openai
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import Response
from fastapi.testclient import TestClient

import spanloom
from support.plain_calls import ASK, WITH_USAGE
from support.provider import Canned, clients
from support.runs import all_runs, assert_billed, assert_tree, only_run

pytestmark = pytest.mark.usefixtures("autolog")


def relay(provider, path, body):
    with httpx2.Client(verify=False) as client:
        reply = client.post(provider.url + path, content=body)
    return reply.content, reply.status_code, {"content-type": reply.headers["content-type"]}


@pytest.fixture
def gateway(provider):
    app = FastAPI()

    @app.post("/{path:path}")
    async def forward(request: Request):
        return Response(*relay(provider, request.url.path, await request.body()))

    return TestClient(app)


@pytest.mark.parametrize("options", [{}, WITH_USAGE], ids=["whole", "streamed"])
def test_through_a_test_client(provider, gateway, warned, options):
    with spanloom.budget(calls=1, usd=1) as spent:
        gateway.post("/v1/chat/completions", json={"model": "gpt-5", "messages": ASK} | options)
    assert_tree(run := only_run(), "chain gpt-5\n  model gpt-5")
    assert_billed(provider, run)
    assert (spent.spent_calls, spent.spent_usd, warned()) == (1, provider.billed, [])


def test_behind_a_frameworks_model(provider, gateway):
    model = clients.chat_openai(provider, base_url="http://testserver/v1", http_client=gateway)
    with spanloom.budget(calls=1, usd=1) as spent:
        model.invoke("Hi")
    assert_billed(provider, only_run())
    assert (spent.spent_calls, spent.spent_usd) == (1, provider.billed)


def client_of_a_server_thread(provider):
    """As when the gateway is served on a port by a thread, which has a context of its own."""

    def serve(request):
        def work():
            with spanloom.start_run("gateway"):
                answers.append(relay(provider, request.url.path, request.content))

        answers = []
        thread = threading.Thread(target=contextvars.Context().run, args=[work])
        thread.start(), thread.join()
        [(body, status, headers)] = answers
        return httpx2.Response(status, content=body, headers=headers)

    http = openai.DefaultHttpxClient(transport=httpx2.MockTransport(serve))
    return clients.plain_openai(provider, base_url="http://gateway/v1", http_client=http)


def test_served_by_a_thread_it_is_known_by_the_replys_id(provider):
    with spanloom.budget(usd=1) as spent:
        client_of_a_server_thread(provider).responses.create(model="gpt-5", input="Hi")
    caller, served = all_runs()
    assert_billed(provider, served)
    assert (caller.cost_usd, caller.usage.input_tokens, spent.spent_calls) == (0, 0, 1)
    assert spent.spent_usd == provider.billed


def test_a_server_that_gives_every_reply_one_id_is_billed_for_each(provider):
    reply = Canned({"id": "same", "usage": {"prompt_tokens": 1000, "completion_tokens": 100}})
    provider.answers(reply, reply)
    for client in clients.plain_openai(provider), clients.hosted_openai(provider, "gateway"):
        client.chat.completions.create(model="gpt-5", messages=ASK)
    assert [run.cost_usd for run in all_runs()] == [0.00225] * 2
