"""A model call that a program makes by hand, with any HTTP library."""

import asyncio
import contextlib
import json
import urllib.error
import urllib.request

import aiohttp
import httpx
import pytest
import requests
import urllib3

import spanloom
from spanloom import BudgetExceeded
from support.plain_calls import ASK, WITH_USAGE
from support.postgres import free_port
from support.provider import Canned, Reply
from support.runs import all_runs, assert_billed, only_run, span

pytestmark = pytest.mark.usefixtures("autolog")


def with_requests(url, body):
    with requests.post(url, json=body, stream="stream" in body) as response:
        return b"\n".join(response.iter_lines())


def with_urllib(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Accept-Encoding": "gzip"})
    with urllib.request.urlopen(request) as response:
        return b"".join(response) if "stream" in body else response.read()


def with_urllib3(url, body):
    is_streamed = "stream" in body
    response = urllib3.request("POST", url, json=body, preload_content=not is_streamed, retries=0)
    return b"".join(response.stream()) if is_streamed else response.data


def with_aiohttp(url, body):
    async def post():
        base, _, path = url.partition("/v1")
        async with aiohttp.ClientSession(base) as session:
            response = await session.post(f"/v1{path}", json=body)
            return b"".join([line async for line in response.content])

    return asyncio.run(post())


def with_httpx(url, body):
    return httpx.post(url, json=body, verify=False).content


LIBRARIES = [with_requests, with_urllib, with_urllib3, with_aiohttp, with_httpx]
any_library = pytest.mark.parametrize("post", LIBRARIES)


def ask(post, address, **options):
    return post(f"{address}/v1/chat/completions", {"model": "gpt-5", "messages": ASK} | options)


@any_library
@pytest.mark.parametrize("options", [{}, WITH_USAGE], ids=["whole", "streamed"])
def test_the_call_is_one_span_with_its_messages_and_bill(provider, post, options):
    provider.replies(Reply("Hello there"))
    assert ask(post, provider.url, **options)
    [call] = only_run().spans
    assert_billed(provider, only_run())
    assert (call.status, call.input[0]["role"]) == ("ok", "user")
    assert call.output[0]["parts"] == [{"type": "text", "content": "Hello there"}]
    assert ("time_to_first_token_ms" in call.attrs) == bool(options)


@any_library
def test_a_budget_stops_it(provider, post):
    with pytest.raises(BudgetExceeded), spanloom.start_run("job"), spanloom.budget(usd=0.003):
        [ask(post, provider.url) for _ in range(5)]
    assert (len(provider.requests), only_run().status) == (2, "blocked")
    assert all(call.input for call in only_run().spans[1:])


@any_library
def test_a_refusal_is_free_even_if_nobody_reads_it(provider, post):
    provider.replies(Reply("Too long", status=400))
    kept = []
    with spanloom.start_run("job"):
        try:
            ask(post, provider.url)
        except urllib.error.HTTPError as error:
            kept.append(error)
    run = only_run()
    assert (run.cost_usd, run.cost_complete, span(run, "model").error.type) == (0, True, "HTTP400")


@any_library
def test_a_request_that_reached_no_server_is_free(post):
    with contextlib.suppress(Exception):
        ask(post, f"http://127.0.0.1:{free_port()}")
    run = only_run()
    assert (run.status, run.cost_usd, run.cost_complete) == ("error", 0, True)


@any_library
def test_other_traffic_makes_no_run(provider, post):
    provider.answers(Canned({"ok": True}))
    assert post(f"{provider.url}/v1/orders", {"model": "shoe"})
    assert all_runs() == []


@pytest.mark.parametrize("library", ["requests", "urllib"])
def test_a_stream_that_is_left_early_is_cancelled(provider, library):
    provider.replies(Reply("word " * 5000))
    url = f"{provider.url}/v1/chat/completions"
    body = {"model": "gpt-5", "messages": ASK} | WITH_USAGE
    if library == "requests":
        with requests.post(url, json=body, stream=True) as response:
            next(response.iter_content(10))
    else:
        with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
            response.read(10)
    assert (only_run().status, only_run().cost_complete) == ("cancelled", False)


def test_a_redirect_within_requests_is_part_of_the_call(provider):
    moved = {"location": f"{provider.url}/eu/v1/chat/completions"}
    provider.answers(Canned({}, status=307, headers=moved))
    ask(with_requests, provider.url)
    assert len(only_run().spans) == 1
    assert_billed(provider, only_run())
