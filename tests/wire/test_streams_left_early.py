"""A stream whose usage never came says why."""

import pytest

from support.plain_calls import ASK, CALLERS, WITH_USAGE, ask
from support.provider import Canned, Reply, bedrock, clients, wire
from support.runs import only_run

pytestmark = pytest.mark.usefixtures("autolog")
TEXT = {"id": "c", "model": "gpt-5", "choices": [{"index": 0, "delta": {"content": "Hi"}}]}
FINISH = TEXT | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
DELTA = bedrock.frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Hi"}})
STOP = bedrock.frame("messageStop", {"stopReason": "end_turn"})
EARLY = "the call ended before it reported usage"


def outcome():
    [call] = only_run().spans
    return call.status, call.cost_note


@pytest.mark.parametrize("asks_for_usage", [True, False])
def test_stopping_at_the_finish_reason(provider, asks_for_usage):
    provider.answers(Canned([wire.sse(TEXT), wire.sse(FINISH)]))
    create = clients.plain_openai(provider).chat.completions.create
    options = WITH_USAGE if asks_for_usage else {"stream": True}
    with create(model="gpt-5", messages=ASK, **options) as stream:
        next(chunk for chunk in stream if chunk.choices[0].finish_reason)
    status, note = outcome()
    assert (status, note) == ("cancelled", EARLY) if asks_for_usage else "include_usage" in note


@pytest.mark.parametrize("through", ["plain", "langchain"])
def test_a_host_that_ignores_the_wish_for_usage_gets_no_hint_to_ask(provider, through):
    provider.replies(Reply("Hi", usage=False))
    if through == "plain":
        ask(provider, "chat", "stream")
    else:
        list(clients.chat_openai(provider, stream_usage=True).stream("Hi"))
    assert outcome() == ("ok", "the reply reported no usage, though the request asked for it")


def test_a_stream_without_a_finish_reason_is_whole_at_its_end_marker(provider):
    provider.answers(Canned([wire.sse(TEXT), b"data: [DONE]\n\n"]))
    ask(provider, "chat", "stream")
    assert outcome()[0] == "ok"


def test_stopping_at_bedrocks_stop_reason(provider):
    provider.answers(Canned([DELTA, STOP]))
    stream = CALLERS["bedrock"](provider, False, True)
    next(event for event in stream if "messageStop" in event)
    stream.close()
    assert outcome() == ("cancelled", EARLY)


@pytest.mark.parametrize(
    ("client", "frames"),
    [
        ("bedrock", [DELTA]),
        ("bedrock", [DELTA, STOP]),
        ("chat", [wire.sse(TEXT)]),
        ("gemini", [wire.sse({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]})]),
        ("responses", [wire.named_sse({"type": "response.created", "response": {}})]),
    ],
)
def test_a_stream_that_the_server_cuts_short_is_an_error(provider, client, frames):
    provider.answers(Canned(frames))
    ask(provider, client, "stream")
    assert (outcome(), only_run().error.type) == (("error", EARLY), "IncompleteReply")
