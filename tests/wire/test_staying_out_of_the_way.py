"""What the wire leaves as it was, and what it does not keep."""

import aiohttp
import httpx
import httpx2
import openai
import pytest
import requests
from botocore.httpsession import URLLib3Session

import spanloom
from support.plain_calls import ASK, WAYS, ask
from support.provider import Canned, Reply, clients
from support.runs import all_runs, only_run, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")


@pytest.mark.parametrize(("client", "mode"), [w for w in WAYS if w[0] in ("chat", "gemini")])
def test_the_request_is_the_same_as_untraced(provider, client, mode):
    ask(provider, client, mode)
    spanloom.autolog(disable=True)
    ask(provider, client, mode)
    traced, untraced = provider.received
    assert (traced, len(all_runs())) == (untraced, 1)


def test_switching_off_puts_every_method_back():
    def methods():
        sends = (each.send for lib in (httpx, httpx2) for each in (lib.Client, lib.AsyncClient))
        return [*sends, aiohttp.ClientSession._request, URLLib3Session.send, requests.Session.send]

    spanloom.autolog()
    originals = [method.__wrapped__ for method in methods()]
    spanloom.autolog(disable=True)
    assert methods() == originals
    assert not any(hasattr(method, "__wrapped__") for method in originals)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/channels/1/messages", {"content": "Hi"}),
        ("/v1/threads/t/messages", {"model": "x", "messages": []}),
        ("/surveys/1/responses", {"input": "yes"}),
        ("/tasks/completions", {"prompt": "done"}),
        ("/videos", {"title": "Cats"}),
        ("/batches", {"requests": [{"url": "/"}]}),
        ("/v1/moderations", {"model": "omni", "input": "Hi"}),
        ("/v1/messages/count_tokens", {"model": "claude-opus-5", "messages": ASK}),
        ("/v1/embeddings", [1, 2]),
        ("/v1/models/resnet:predict", {"instances": [[1, 2]]}),
        ("/agents/run", {"agent": "desk", "input": "Hi", "prompt": "Hi"}),
        ("/v1/sessions/7/events", {"events": [{"type": "click"}]}),
        ("/threads/7/runs", {"job": "export"}),
        ("/api/chat", {"messages": ASK}),
        ("/api/generate", {"model": "llama3.3", "keep_alive": 0}),
    ],
)
def test_other_traffic_is_left_alone(provider, path, body):
    provider.answers(Canned({"ok": True}))
    with spanloom.budget(calls=0):
        assert httpx.post(provider.url + path, json=body, verify=False).json() == {"ok": True}
    assert all_runs() == []


def test_tools_and_settings_are_kept_and_headers_are_not(provider):
    tool = {"type": "function", "function": {"name": "wave"}}
    client = clients.plain_openai(provider, default_headers={"x-team": "opaque-header"})
    client.chat.completions.create(
        model="gpt-5", messages=ASK, tools=[tool], seed=7, extra_query={"k": "opaque-query"}
    )
    attrs = only_run().spans[0].attrs
    assert (attrs["tools"], attrs["settings"]) == ([tool], {"seed": 7})
    assert b"opaque" not in stored_bytes()
    assert clients.KEY.encode() not in stored_bytes()


@pytest.mark.parametrize("switch", ["content", "anonymizer", "run", "untraced", "sampling"])
def test_every_content_switch_holds(provider, switch):
    provider.replies(Reply("Write to ann@example.com"), Reply("No ann@example.com", status=400))
    hide = spanloom.PatternAnonymizer()
    settings = {
        "content": {"capture_content": False},
        "anonymizer": {"anonymizer": hide},
        "sampling": {"sample_rate": 0},
    }
    spanloom.configure(**settings.get(switch, {}))
    block = spanloom.start_run("job", anonymizer=hide if switch == "run" else None)
    create = clients.plain_openai(provider).responses.create
    with spanloom.untraced() if switch == "untraced" else block:
        create(model="gpt-5", input="I am ann@example.com", user="ann@example.com")
        with pytest.raises(openai.BadRequestError):
            create(model="gpt-5", input="Again")
    assert b"ann@example" not in stored_bytes()
    assert [run.cost_usd for run in all_runs()] == [0.00225] * (
        switch not in ("untraced", "sampling")
    )
