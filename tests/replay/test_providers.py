"""Ways in which a replay could go live, or its run could keep or claim too much."""

import asyncio
import socket
import sys
from pathlib import Path

import aiohttp
import httpx
import pytest

import spanloom
from support.cli import cli
from support.processes import run_program
from support.provider import Canned
from support.runs import stored_bytes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]
ASKED = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}


def ask(provider, base="/v1", content="Hello", **choice):
    message = {"role": "assistant", "content": content}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    choices = [{"message": message, "finish_reason": "stop", **choice}]
    provider.answers(Canned({"model": "gpt-5", "choices": choices, "usage": usage}))
    httpx.post(f"{provider.url}{base}/chat/completions", json=ASKED)


def test_a_python_that_ignores_its_path_joins_at_autolog_and_is_no_baseline(provider, replay):
    run_program(f"""
        import httpx, spanloom
        spanloom.autolog()
        httpx.post("{provider.url}/v1/chat/completions", json={ASKED})
    """)
    cli("export", "last", "-o", "base.jsonl")
    done = replay("last", "--tools", "live", "--", sys.executable, "-I", "program.py")
    assert "1 of 1 matched" in done.stderr

    cli("export", "last", "-o", "replayed.jsonl")
    arguments = ["--baseline", "replayed.jsonl", "--max-increase", "10%"]
    assert "a replay is not charged" in cli("check", "last", *arguments).out


@pytest.mark.parametrize("way", ["another route", "a socket"])
def test_a_gateway_below_a_path_is_closed_too(provider, replaying, way):
    ask(provider, "/openai/v1")
    with replaying(stops="/files" if way == "another route" else "connects to the provider"):
        if way == "another route":
            httpx.post(f"{provider.url}/openai/v1/files", content=b"data")
        else:
            socket.create_connection(("127.0.0.1", httpx.URL(provider.url).port))


def test_a_token_in_the_path_and_a_short_lived_key_are_not_stored(provider):
    ask(provider, "/v1/opaque0123456789token/openai", "Use ek_68af296e8e408191a1120ab6383263c2")
    assert spanloom.get_run("last").answer == "Use [masked]"
    assert [each for each in (b"opaque0123", b"68af296e") if each in stored_bytes()] == []


def test_scrubbing_a_reply_takes_its_logprobs_too(provider):
    tokens = [{"token": each, "logprob": 0} for each in ("Frank", " Ocean")]
    ask(provider, content="Frank Ocean", logprobs={"content": tokens})
    cli("scrub", "--match", "Frank Ocean")
    cli("export", "last", "-o", "run.jsonl")
    assert "Ocean" not in Path("run.jsonl").read_text()


def test_aiohttp_keeps_its_own_error_for_a_bad_url(provider, replaying):
    async def get():
        async with aiohttp.ClientSession() as session:
            await session.get("http://127.0.0.1:99999/")

    ask(provider)
    with replaying():
        httpx.post(f"{provider.url}/v1/chat/completions", json=ASKED)
        with pytest.raises(aiohttp.InvalidURL):
            asyncio.run(get())
