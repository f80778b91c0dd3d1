"""A reply of any length takes bounded memory, and its cost is right or unknown."""

import gzip
import json
import tracemalloc

import httpx
import pytest

from spanloom._calls.http import buffer
from support.plain_calls import ASK, WAYS, ask
from support.provider import Canned, Reply, call, wire
from support.replays import exchanges
from support.runs import assert_billed, only_run

pytestmark = pytest.mark.usefixtures("autolog")
CHUNK = {"id": "c", "model": "gpt-5", "choices": [{"index": 0, "delta": {"content": "x" * 20_000}}]}
LAST = CHUNK | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
USAGE = CHUNK | {"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
STREAMS = [way for way in WAYS if "stream" in way[1] and "litellm" not in way[0]]


def limit(monkeypatch, most, at_each_end):
    monkeypatch.setattr(buffer, "MOST_BYTES", most)
    monkeypatch.setattr(buffer, "_BYTES_AT_EACH_END", at_each_end)


def read_stream(provider):
    """Returns the number of bytes that the app got, and the peak of memory."""
    request = {"model": "gpt-5", "messages": ASK, "stream": True}
    tracemalloc.start()
    try:
        with httpx.stream("POST", f"{provider.url}/v1/chat/completions", json=request) as reply:
            size = sum(map(len, reply.iter_bytes()))
        return size, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_long_stream_is_billed_in_bounded_memory(provider, monkeypatch, is_compressed):
    limit(monkeypatch, 1_000_000, 100_000)
    frames = [wire.sse(CHUNK)] * 2500 + [wire.sse(LAST), wire.sse(USAGE), b"data: [DONE]\n\n"]
    if is_compressed:
        packed = gzip.compress(b"".join(frames))
        pieces = [packed[start : start + 1000] for start in range(0, len(packed), 1000)]
        provider.answers(Canned(pieces, headers={"Content-Encoding": "gzip"}))
    else:
        provider.answers(Canned(frames))
    size, peak = read_stream(provider)
    assert size == sum(map(len, frames)) > 50_000_000
    assert peak < 25_000_000
    run = only_run()
    assert (run.status, run.cost_usd, run.cost_complete) == ("ok", pytest.approx(0.00225), True)
    start, note = (message["parts"][0]["content"] for message in run.spans[0].output)
    assert (set(start), note[:6]) == ({"x"}, "<cut: ")
    assert exchanges()[0].withheld.startswith("is longer than")


@pytest.mark.parametrize(("client", "mode"), STREAMS)
def test_the_usage_is_read_from_the_ends_of_each_kind_of_stream(
    provider, monkeypatch, client, mode
):
    limit(monkeypatch, *((30_000, 15_000) if client == "responses" else (3000, 1500)))
    provider.replies(Reply("Hello", [call("wave", times=number) for number in range(40)]))
    ask(provider, client, mode)
    assert_billed(provider, run := only_run())
    assert run.status == "ok"
    # A reply that happens to arrive in one piece is kept whole.
    last = run.spans[0].output[-1]["parts"]
    assert last[0]["content"].startswith("<cut: ") or len(last) == 41


@pytest.mark.parametrize("form", ["one event", "no stream", "compressed"])
def test_a_usage_that_cannot_be_reached_is_unknown(provider, monkeypatch, form):
    limit(monkeypatch, 10_000, 1000)
    whole = json.dumps(CHUNK | {"usage": USAGE["usage"]}).encode()
    body = {
        "one event": b"data: " + whole + b"\n\n",
        "no stream": whole,
        "compressed": gzip.compress(wire.sse(CHUNK) + wire.sse(USAGE), compresslevel=0),
    }[form]
    headers = {"Content-Encoding": "gzip"} if form == "compressed" else {}
    provider.answers(Canned([body[:500], body[500:]], headers=headers))
    read_stream(provider)
    run = only_run()
    assert (run.status, run.cost_usd, run.cost_complete) == ("ok", None, False)
    assert "too long" in run.spans[0].cost_note


def test_a_reply_that_the_app_holds_whole_is_read_whole(provider, monkeypatch):
    limit(monkeypatch, 1000, 100)
    provider.replies(Reply("word " * 600))
    ask(provider, "chat", "sync")
    assert_billed(provider, only_run())
