"""What passes through the proxy, and what does not."""

import asyncio
import gzip
import json
import os
import sys
import threading
import types
from pathlib import Path
from unittest import mock

import httpx
import pytest
import websockets.sync.client
import websockets.sync.server
from fastapi import FastAPI, Request
from fastapi.responses import Response, StreamingResponse

import spanloom
from spanloom_replay._proxy.listener import Proxy
from spanloom_replay._session import Session
from support.hosts import stand_in_for_vendors
from support.postgres import free_port
from support.processes import command, wait_for
from support.provider import Canned, Provider, Reply, Tokens
from support.replays import exchanges
from support.runs import assert_billed, only_run, span, spans, stored_bytes
from support.server import serving

pytestmark = pytest.mark.slow

KEY = "sk-proj-" + "Zq7Xw2Lm9Rt4Kp8Vn3Hs6Bd1Fg5"
# Without `site`, Python is as any other language is.
STRANGER = [sys.executable, "-S"]
POST = """
    import json, os, sys, urllib.error, urllib.request
    def post(route, body, kind="application/json"):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        url = os.environ["OPENAI_BASE_URL"] + route
        request = urllib.request.Request(url, body, {"Content-Type": kind})
        return urllib.request.urlopen(request).read()
"""


@pytest.fixture
def through():
    """The proxy, in front of an upstream that can misbehave."""
    app, state = FastAPI(), types.SimpleNamespace(go_on=threading.Event(), hung_up=False)

    @app.post("/v1/echo")
    async def echo(request: Request):
        state.headers = request.headers.items()
        told = {"x-query": request.url.query, "content-encoding": "gzip"}
        return Response(gzip.compress(await request.body()), 418, told)

    @app.get("/v1/stream")
    async def stream():
        async def chunks():
            try:
                yield b"first"
                while not state.go_on.is_set():
                    await asyncio.sleep(0.01)
            finally:
                state.hung_up = not state.go_on.is_set()
            raise ConnectionError

        return StreamingResponse(chunks())

    with serving(app) as state.url:
        session = Session()
        state.proxy, state.exchanges = Proxy(lambda: session), session.exchanges
        state.proxy.route({"A": f"{state.url}/v1", "DOWN": f"http://127.0.0.1:{free_port()}"})
        with httpx.Client(base_url=state.proxy.url, verify=False) as state.client:
            yield state
        state.proxy.close()


def test_bodies_headers_and_errors_pass_unchanged(through):
    headers = {"Authorization": "k", "accept-encoding": "gzip"}
    del through.client.headers["user-agent"], through.client.headers["connection"]
    for body in b'{ "a" :1.50}', b"\xff\x00":
        through.client.post(f"{through.url}/v1/echo", content=body, headers=headers)
        direct = through.headers
        reply = through.client.post("/A/echo?x=%2F", content=body, headers=headers)
        assert (reply.status_code, reply.content, through.headers) == (418, body, direct)
        assert (reply.headers["content-encoding"], reply.headers["x-query"]) == ("gzip", "x=%2F")
    assert [each.reply for each in through.exchanges()] == [b'{ "a" :1.50}', b"\xff\x00"]
    assert through.client.get("/DOWN/models").status_code == 502


def test_a_long_reply_passes_whole_and_only_its_start_is_held(through, monkeypatch):
    monkeypatch.setattr("spanloom_replay._proxy.server._MOST_BYTES", 1_000_000)
    body = b"x" * 5_000_000
    assert through.client.post("/A/echo", content=body).content == body
    [exchange] = through.exchanges()
    assert (len(exchange.reply), exchange.withheld) == (1_000_000, "is longer than 1 MB")


def test_a_stream_is_not_buffered_and_its_break_passes(through):
    with through.client.stream("GET", "/A/stream") as reply:
        chunks = reply.iter_raw()
        assert next(chunks) == b"first"
        through.go_on.set()
        with pytest.raises(httpx.RemoteProtocolError):
            next(chunks)
    assert through.exchanges()[0].ending == "broken"


def test_a_client_that_hangs_up_is_passed_on(through):
    with through.client.stream("GET", "/A/stream") as reply:
        next(reply.iter_raw())
    wait_for(lambda: through.hung_up)
    assert through.exchanges()[0].ending == "abandoned"


def test_it_forwards_only_for_its_own_path_and_upstreams(through):
    elsewhere = through.proxy.url[:-1] + "x/A/stream"
    for path in elsewhere, "/B/stream", "/A/%2e%2e/stream":
        assert "only the program" in through.client.get(path).text
    assert through.exchanges() == []


def test_it_uses_the_systems_proxy_and_trust_store():
    with Provider() as vendors, mock.patch.dict(os.environ, stand_in_for_vendors(vendors)):
        for is_trusted in True, False:
            proxy = Proxy(Session)
            proxy.route({"A": "https://gateway.test/v1"})
            if not is_trusted:
                del os.environ["SSL_CERT_FILE"]
            body = {"model": "gpt-5", "input": "Hi"}
            reply = httpx.post(f"{proxy.url}/A/responses", json=body, verify=False)
            proxy.close()
            assert reply.status_code == (200 if is_trusted else 502), reply.text
        assert [headers["Host"] for _, _, headers, _ in vendors.received] == ["gateway.test"]


def test_a_websocket_passes_and_leaves_the_cost_unknown(spanloom_command):
    def echo(connection):
        connection.send(f"{connection.request.path} {connection.request.headers['authorization']}")
        connection.send(connection.recv())
        connection.close(4001, "enough")

    program = """
        import os, sys
        sys.path += os.environ["SITE"].split(os.pathsep)
        from websockets.sync.client import connect
        url = "ws" + os.environ["OPENAI_BASE_URL"][4:] + "/realtime?model=m"
        with connect(url, additional_headers={"Authorization": "k"}, subprotocols=["rt"]) as ws:
            ws.send(b"\\xff")
            print(ws.recv(), ws.recv(), ws.subprotocol)
            try:
                ws.recv()
            except Exception as closed:
                print(closed.rcvd.code)
    """
    with websockets.sync.server.serve(echo, "127.0.0.1", 0, subprotocols=["rt"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.socket.getsockname()[1]}/v1"}
        env["SITE"] = str(Path(websockets.__file__).parents[1])
        done = spanloom_command("record", *STRANGER, command(program)[1], **env)
    assert done.stdout == "/v1/realtime?model=m k b'\\xff' rt\n4001\n", done.stderr
    assert (span(only_run(), "model").name, only_run().cost_complete) == ("WebSocket", False)


def test_another_language_is_billed_and_replayed_with_uploads_sound_and_crlf(
    provider, spanloom_command, replay
):
    program = """
    line = "--" + (boundary := os.urandom(8).hex())
    head = 'Content-Disposition: form-data; name="file"; filename="a"'
    form = f"{line}\\r\\n{head}\\r\\n\\r\\n".encode()
    form += os.environb[b"FILE"] + b"\\xff" + f"\\r\\n{line}--\\r\\n".encode()
    print(json.loads(post("/files", form, f"multipart/form-data; boundary={boundary}")))
    print(post("/audio/speech", {"model": "tts-1", "input": "x" * 1000}))
    lines = post("/chat/completions", {"model": "gpt-5", "messages": [], "stream": True})
    events = [json.loads(each[5:]) for each in lines.splitlines() if each]
    print("".join(e["choices"][0]["delta"].get("content", "") for e in events))
    post("/embeddings", {"model": "text-embedding-3-large", "input": "Hi"})
    """
    events = [
        {"choices": [{"delta": {"content": piece}}]} for piece in ("Use ", KEY[:15], KEY[15:])
    ]
    events += [{"choices": [{"delta": {}, "finish_reason": "stop"}], "model": "gpt-5"}]
    events[-1]["usage"] = {"prompt_tokens": 1000, "completion_tokens": 100}
    stream = Canned([f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events])
    provider.answers(Canned({"id": "f1"}), Canned([b"\xff\xfb"], type="audio/mpeg"), stream)
    provider.replies(Reply(tokens=Tokens(50_000, 0)))
    run = [*STRANGER, command(POST + program)[1]]
    done = spanloom_command("record", *run, FILE="one")
    assert done.stdout == f"{{'id': 'f1'}}\nb'\\xff\\xfb'\nUse {KEY}\n", done.stderr
    calls = spans(original := only_run(), "model")
    assert [(c.actor, c.cost_usd) for c in calls] == [
        ("proxy", usd) for usd in (0.015, 0.00225, 0.0065)
    ]
    assert KEY[15:].encode() not in stored_bytes()
    assert {each.variable for each in exchanges()} == {"OPENAI_BASE_URL"}

    assert replay(original.id, "--tools", "live", FILE="one").stdout == done.stdout.replace(
        KEY, "[masked]"
    )
    assert spanloom.get_run("last").cost_usd == 0
    assert (
        '+ "file": "<file of 4 bytes'
        in replay(original.id, "--tools", "live", FILE="two", status=1).stderr
    )
    assert "export it" in replay(original.id, "--tools", "live", "--from", 1, status=2).stderr


def test_every_billed_route_counts_toward_the_limit(provider, spanloom_command):
    program = """
    for _ in range(9):
        post("/embeddings", {"model": "text-embedding-3-large", "input": "Hi"})
    """
    provider.script = lambda request: Reply(tokens=Tokens(50_000, 0))
    done = spanloom_command("record", "--max-cost", 0.01, *STRANGER, command(POST + program)[1])
    assert (len(provider.requests), "HTTP Error 402" in done.stderr) == (2, True)
    assert_billed(provider, only_run())


AROUND_ANOTHER_PROGRAM = """
    import subprocess, sys, spanloom
    spanloom.register_price("gpt-4o", spanloom.ModelPrice(1, 2))
    for model, states_usage in ("gpt-5", False), ("gpt-5", True), ("gpt-4o", True):
        with spanloom.span("ask", kind="model") as call:
            subprocess.run([sys.executable, "-S", sys.argv[1], model], check=True)
            if states_usage:
                call.set_usage(model=model, input_tokens=1000, output_tokens=100)
"""


def test_a_call_of_another_program_is_one_with_the_model_span_around_it(
    provider, spanloom_command, replay
):
    posting = '\n    post("/responses", {"model": sys.argv[1], "input": "Hi"})'
    other = command(POST + posting, "other.py")[-1]
    spanloom_command("record", "--", *command(AROUND_ANOTHER_PROGRAM), other)
    run = only_run()
    billed = [(call.actor, call.cost_usd) for call in spans(run, "model")]
    # Only the app knows its own rates.
    assert billed == [("proxy", 0.00225), ("proxy", 0.00225), ("app", 0.0012)]
    assert run.cost_complete
    replay(run.id, "--tools", "live")
    assert spanloom.get_run("last").cost_usd == 0
