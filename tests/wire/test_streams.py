"""Plain calls whose answer is a stream."""

import asyncio
import gc
import threading
import zlib

import httpx2
import openai
import pytest

from support.cli import cli
from support.plain_calls import ASK, CALLERS, WAYS, ask, said
from support.processes import wait_for
from support.provider import Canned, Reply, clients, wire
from support.provider.server import FORMATS
from support.runs import all_runs, only_run

pytestmark = pytest.mark.usefixtures("autolog")
CHUNK = {"id": "c", "model": "gpt-5", "choices": [{"index": 0, "delta": {"content": "Hel"}}]}
LAST = CHUNK | {"choices": [{"index": 0, "delta": {"content": "lo"}, "finish_reason": "stop"}]}
USAGE = CHUNK | {"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}


@pytest.mark.parametrize("how", ["closed", "dropped", "never read"])
def test_an_abandoned_stream_keeps_what_arrived(provider, how):
    go_on = threading.Event()

    def frames():
        yield wire.sse(CHUNK)
        go_on.wait()

    provider.answers(Canned(frames()))
    stream = CALLERS["chat"](provider, False, True)
    if how != "never read":
        # The server has sent nothing more, so no chunk is being held back.
        assert next(stream).choices[0].delta.content == "Hel"
    if how == "closed":
        stream.close()
    del stream
    gc.collect()
    go_on.set()
    run = only_run()
    assert (run.status, run.cost_usd, run.cost_complete) == ("cancelled", None, False)
    assert run.spans[0].output == (None if how == "never read" else said("Hel"))


@pytest.mark.parametrize(("client", "mode"), [way for way in WAYS if "stream" in way[1]])
def test_each_chunk_reaches_the_app_before_the_next_is_sent(provider, monkeypatch, client, mode):
    """The mock holds back its last frame until the app has the text."""
    has_text, waits = threading.Event(), []

    def held(stream):
        def frames(request, reply):
            *first, last = stream(request, reply)
            yield from first
            waits.append(has_text.wait(20))
            yield last

        return frames

    def note(chunk):
        if "QQ" in str(chunk):
            has_text.set()

    async def read():
        async for chunk in await CALLERS[client](provider, True, True):
            note(chunk)

    for api in FORMATS:
        if hasattr(api, "stream"):
            monkeypatch.setattr(api, "stream", held(api.stream))
    provider.replies(Reply("QQQQQQ"))
    asyncio.run(read()) if mode == "astream" else list(map(note, CALLERS[client](provider, 0, 1)))
    wait_for(lambda: waits)
    assert waits == [True]


def test_an_abandoned_claude_stream_is_billed_at_least_its_input(provider):
    usage = {"input_tokens": 1000, "output_tokens": 1}
    start = {"type": "message_start", "message": {"model": "claude-opus-5", "usage": usage}}
    provider.answers(Canned([wire.named_sse(start), wire.named_sse({"type": "ping"})]))
    with CALLERS["anthropic"](provider, False, True) as stream:
        next(stream)
    assert (only_run().cost_usd, only_run().cost_complete) == (pytest.approx(0.005025), False)


def test_a_stream_that_breaks_or_reports_an_error_is_an_error(provider):
    failure = {"error": {"type": "overloaded", "message": "Busy"}}
    provider.answers(Canned([wire.sse(CHUNK), None]), Canned([wire.sse(CHUNK), wire.sse(failure)]))
    for _ in range(2):
        with pytest.raises((httpx2.TransportError, openai.APIError)):
            ask(provider, "chat", "stream")
    kinds = [(run.status, run.error.type.split(".")[-1], run.cost_usd) for run in all_runs()]
    assert kinds == [("error", "RemoteProtocolError", None), ("error", "overloaded", None)]


def test_a_stream_that_did_not_ask_for_usage_is_not_made_to(provider):
    list(
        clients.plain_openai(provider).chat.completions.create(
            model="gpt-5", messages=ASK, stream=True
        )
    )
    assert "stream_options" not in provider.requests[0].body
    assert (only_run().status, only_run().cost_complete) == ("ok", False)
    assert 'stream_options={"include_usage": True}' in cli("show").out


@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_a_compressed_stream(provider, mode):
    packer = zlib.compressobj(wbits=31)
    frames = [*map(wire.sse, (CHUNK, LAST, USAGE)), b"data: [DONE]\n\n"]
    packed = [packer.compress(frame) + packer.flush(zlib.Z_SYNC_FLUSH) for frame in frames]
    provider.answers(Canned([*packed, packer.flush()], headers={"Content-Encoding": "gzip"}))
    assert len(ask(provider, "chat", mode)) == 3
    assert (only_run().answer, only_run().cost_usd) == ("Hello", 0.00225)
