"""What passes through the proxy, and what does not."""

import asyncio
import sys
import threading
import types
from pathlib import Path

import httpx
import openai
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import Response, StreamingResponse
from langchain_openai import ChatOpenAI

from spanloom_replay import _upstreams
from spanloom_replay._dotenv import dotenv_names
from spanloom_replay._proxy import Proxy
from spanloom_replay._tap import ProxyTap
from support.postgres import free_port
from support.processes import wait_for
from support.provider import Reply
from support.server import serving


@pytest.fixture
def through():
    """The proxy, in front of an upstream that can misbehave."""
    app, state = FastAPI(), types.SimpleNamespace(go_on=threading.Event(), hung_up=False)

    @app.post("/v1/echo")
    async def echo(request: Request):
        told = {"x-key": request.headers["authorization"], "x-query": request.url.query}
        return Response(await request.body(), 418, told)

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

    with serving(app) as url:
        state.proxy = proxy = Proxy(lambda *_: {})
        proxy.upstreams = {"A": f"{url}/v1", "DOWN": f"http://127.0.0.1:{free_port()}"}
        with httpx.Client(base_url=proxy.url) as state.client:
            yield state
        proxy.close()


def test_bodies_headers_and_errors_pass_unchanged(through):
    for body in b'{ "a" :1.50}', b"\xff\x00":
        reply = through.client.post("/A/echo?x=%2F", content=body, headers={"Authorization": "k"})
        assert (reply.status_code, reply.content) == (418, body)
        assert (reply.headers["x-key"], reply.headers["x-query"]) == ("k", "x=%2F")
    assert [(e.reply, e.is_binary) for e in through.proxy.exchanges] == [
        ('{ "a" :1.50}', 0),
        ("", 1),
    ]
    assert through.client.get("/DOWN/models").status_code == 502


def test_a_stream_is_not_buffered_and_its_break_passes(through):
    with through.client.stream("GET", "/A/stream") as reply:
        chunks = reply.iter_raw()
        assert next(chunks) == b"first"
        through.go_on.set()
        with pytest.raises(httpx.RemoteProtocolError):
            next(chunks)
    assert through.proxy.exchanges[0].ending == "broken"


def test_a_client_that_hangs_up_is_passed_on(through):
    with through.client.stream("GET", "/A/stream") as reply:
        next(reply.iter_raw())
    wait_for(lambda: through.hung_up)
    assert through.proxy.exchanges[0].ending == "abandoned"


def test_it_forwards_only_for_its_own_path_and_upstreams(through):
    elsewhere = through.proxy.url[:-1] + "x/A/stream"
    for path in elsewhere, "/B/stream", "/A/%2e%2e/stream":
        assert "only the program" in through.client.get(path).text
    assert through.proxy.exchanges == []


def test_in_front_of_openai_itself_a_stream_keeps_its_usage(provider, monkeypatch):
    monkeypatch.setattr(_upstreams, "OPENAI", f"{provider.url}/v1")
    provider.script = lambda request: Reply("Hello there")
    (tap := ProxyTap()).start(types.SimpleNamespace(command=[], cwd=None), env := {})
    settings = {"base_url": env["OPENAI_BASE_URL"], "api_key": "none"}
    chunks = list(ChatOpenAI(model="gpt-5", **settings).stream("Hi"))
    assert sum(chunks[1:], chunks[0]).usage_metadata["input_tokens"] == 1000
    bare = openai.OpenAI(**settings).chat.completions.create(
        model="gpt-5", messages=[], stream=True
    )
    assert [chunk.choices[0].finish_reason for chunk in bare][-1] == "stop"
    tap._proxy.close()


def test_the_users_upstreams_are_kept_and_one_in_a_dotenv_file_is_left_alone():
    Path(".env").write_text("export ANTHROPIC_BASE_URL=http://gateway.test\n")
    env, said = {"OPENAI_BASE_URL": "http://a.test/v1/", "no_proxy": "corp"}, []
    upstreams = _upstreams.redirect(env, dotenv_names(), "http://proxy", False, said.append)
    assert upstreams == dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], "http://a.test/v1")
    assert (env["NO_PROXY"], "ANTHROPIC_BASE_URL" in env) == ("corp,127.0.0.1", False)
    assert f"set in {Path('.env').absolute()}" in said[0]


@pytest.mark.parametrize(
    ("file", "command", "cwd"),
    [(".env", [], "app"), ("app/.env", [], "app"), ("app/.env", ["python", "app/main.py"], None)],
)
def test_a_dotenv_file_is_found_where_the_program_would_find_it(file, command, cwd):
    Path("app").mkdir()
    Path("app/main.py").touch()
    Path(file).write_bytes(b"\xef\xbb\xbfA=1\r\n# B=2\r\nexport\t'C'\t= 3\r\n")
    found = dotenv_names([*command, "x" * 5000], cwd)
    assert found == dict.fromkeys("AC", Path(file).absolute())


def test_a_gateway_in_the_scripts_dotenv_file_is_not_overridden(spanloom_command):
    Path("app").mkdir()
    Path("app/.env").write_text("OPENAI_BASE_URL=http://gateway.test\n")
    Path("app/main.py").write_text("import os; print('OPENAI_BASE_URL' in os.environ)")
    done = spanloom_command("record", "--", sys.executable, "app/main.py", offline=True)
    assert (done.stdout, "app/.env, so that" in done.stderr) == ("False\n", True)
