"""A run that was only `autolog()`ed replays, through each real client."""

import asyncio
import base64
import gc
import json
import tracemalloc
import urllib.request
from pathlib import Path

import aiohttp
import anthropic
import httpx
import openai
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloom
from spanloom import SettingError
from spanloom._calls.exchanges import replies
from spanloom._calls.http import hooks
from spanloom_replay._recordings.inputs import input_of
from support.apps import looping
from support.apps.modes import run_agent
from support.cli import cli, cli_json
from support.plain_calls import ASK, WAYS, WITH_USAGE, ask
from support.provider import Canned, Reply, call, clients
from support.replays import exchanges, last_recorded
from support.runs import record_call, stored_bytes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]
KEY = "sk-proj-" + "Zq7Xw2Lm9Rt4Kp8Vn3Hs6Bd1Fg5"


def chat(provider, text="Hi", **options):
    create = clients.plain_openai(provider).chat.completions.create
    return create(model="gpt-5", messages=[{"role": "user", "content": text}], **options)


def streamed(provider, text="Hi"):
    return [c.choices[0].delta.content for c in chat(provider, text, **WITH_USAGE) if c.choices]


@pytest.mark.parametrize(("client", "mode"), WAYS)
def test_each_client_gets_the_same_reply_offline(provider, replaying, client, mode):
    provider.replies(Reply("Grüße, and more", [call("wave", hand="left")]))
    first = ask(provider, client, mode)
    original = spanloom.get_run("last").spans[0]
    with replaying(run_tools=["wave"]):
        again = ask(provider, client, mode)
    copy = spanloom.get_run("last").spans[0]
    assert (copy.id != original.id, copy.status) == (True, "ok")
    assert (copy.output, copy.usage) == (original.output, original.usage)
    assert type(again) is type(first)
    if mode.endswith("stream"):
        assert len(again) == len(first)
        assert again == first or client not in ("chat", "responses", "anthropic", "bedrock")


def test_retries_errors_and_broken_streams_repeat(provider, replaying):
    def work():
        client = clients.plain_anthropic(provider, max_retries=1)
        said = client.messages.create(model="claude-opus-5", max_tokens=9, messages=ASK)
        with pytest.raises(anthropic.BadRequestError, match="No"):
            client.messages.create(model="claude-opus-5", max_tokens=8, messages=ASK)
        if not provider.canned and len(provider.received) == 3:
            provider.answers(
                Canned([b'data: {"choices": [{"delta": {"content": "A"}}]}\n\n', None])
            )
        with pytest.raises(Exception, match=r"broke off|closed connection|Connection") as broken:
            streamed(provider)
        return said.content[0].text, type(broken.value)

    provider.replies(Reply(status=429), Reply("Yes"), Reply("No", status=400))
    with spanloom.start_run("job"):
        first = work()
    assert [(e.status, e.ending) for e in exchanges()][-2:] == [(400, "whole"), (200, "broken")]
    with replaying():
        assert work() == first


def test_a_background_response_and_a_transcription_replay(provider, replaying):
    def work(sound):
        client = clients.plain_openai(provider)
        client.responses.create(model="gpt-5", input="Hi", background=True)
        states = [client.responses.retrieve("resp_1").status for _ in range(2)]
        return states, client.audio.transcriptions.create(model="whisper-1", file=sound).text

    queued = {"id": "resp_1", "model": "gpt-5", "status": "queued", "background": True}
    done = queued | {"status": "completed", "usage": {"input_tokens": 1, "output_tokens": 1}}
    provider.answers(*map(Canned, [queued, queued, done, {"text": "Hello"}]))
    with spanloom.start_run("job"):
        work(("a.mp3", b"\xffsound"))
    with replaying():
        assert work(("a.mp3", b"\xffsound")) == (["queued", "completed"], "Hello")


def test_a_secret_in_pieces_is_masked_and_any_text_can_be_scrubbed(provider, replaying):
    provider.replies(Reply(f"Ann Oakes, use {KEY} now"))
    assert len(streamed(provider, f"Is {KEY} valid?")) > 3
    assert cli("scrub", "--match", "Ann Oakes").status == 0
    parts = KEY[8:14], KEY[18:24], KEY[-6:], "Oakes"
    assert [part for part in parts if part.encode() in stored_bytes()] == []
    with replaying() as session:
        said = "".join(filter(None, streamed(provider, f"Is {KEY[:-3]}new valid?")))
    assert said == "[scrubbed], use [masked] now"
    assert "was masked" in session.player.notes[0]


def test_the_providers_own_words_are_not_searched_and_scrubbing_spares_the_mark(
    provider, replaying
):
    clients.plain_openai(provider).responses.create(model="gpt-5", input="An exchange, by post")
    found = {text: len(spanloom.search_runs(text=text)) for text in ("output_text", "json", "post")}
    assert found == {"output_text": 0, "json": 0, "post": 1}
    for text in "exchange", "post":
        assert cli("scrub", "--match", text).status == 0
    with replaying(loose=True):
        clients.plain_openai(provider).responses.create(model="gpt-5", input="An exchange, by post")


def test_a_gateways_own_path_and_parameters_are_not_stored(provider, replaying):
    provider.answers(Canned({"choices": [], "model": "gpt-5"}))
    gateway = clients.plain_openai(provider, base_url=f"{provider.url}/opaque/v1")
    gateway.chat.completions.create(model="gpt-5", messages=ASK, extra_query={"team": "opaque"})
    assert b"opaque" not in stored_bytes()
    with replaying():
        chat(provider)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        (lambda: spanloom.configure(capture_content=False), "capture_content=False"),
        (lambda: spanloom.configure(anonymizer=lambda value: value), "has an anonymizer"),
        (lambda: spanloom.autolog(replayable=False), "replayable=False"),
        (lambda: hooks.set_watcher(lambda route, read: None), "not seen at an HTTP client"),
    ],
)
def test_what_a_switch_withheld_is_named(provider, setting, said, monkeypatch):
    monkeypatch.setattr(hooks, "watcher", hooks.watcher)
    setting()
    clients.chat_openai(provider).invoke("Hi")
    result = cli("replay", "last", "--", "true")
    assert (result.status, exchanges(), said in result.err) == (2, [], True), result.err


def test_media_is_not_stored_but_a_changed_image_is_noticed(provider, replaying):
    def look(fill):
        url = "data:image/png;base64," + base64.b64encode(fill * 1000).decode()
        return chat(provider, [{"type": "image_url", "image_url": {"url": url}}])

    look(b"abc")
    assert base64.b64encode(b"abc" * 20) not in stored_bytes()
    recorded = last_recorded()
    with replaying():
        look(b"abc")
    with replaying(recorded=recorded, stops="<base64 of 4022 bytes"):
        look(b"abd")

    provider.answers(Canned({"data": [{"b64_json": base64.b64encode(b"xyz" * 1000).decode()}]}))
    clients.plain_openai(provider).images.generate(model="gpt-image-1", prompt="A cat")
    assert base64.b64encode(b"xyz" * 20) not in stored_bytes()
    with replaying(stops="was not kept, since it holds media; `spanloom record` keeps it"):
        clients.plain_openai(provider).images.generate(model="gpt-image-1", prompt="A cat")


def _by_aiohttp(url):
    async def get():
        async with aiohttp.ClientSession() as session, session.get(url):
            pass

    asyncio.run(get())


def _by_socket(url):
    import socket

    socket.create_connection(("127.0.0.1", httpx.URL(url).port)).close()


@pytest.mark.parametrize(
    ("send", "said"),
    [
        (lambda url: openai.OpenAI(base_url=url, api_key="k").models.list(), "GET /models"),
        (lambda url: httpx.get(f"{url}/files", verify=False), "autolog() keeps only model calls"),
        (lambda url: requests.delete(f"{url}/files/f1"), "DELETE /files/f1"),
        (lambda url: urllib.request.urlopen(f"{url}/models"), "GET /models"),
        (lambda url: _by_aiohttp(f"{url}/batches"), "GET /batches"),
        (_by_socket, "such as a WebSocket"),
    ],
)
def test_no_route_or_library_reaches_the_provider(provider, replaying, send, said):
    chat(provider)
    with replaying(stops=said):
        send(f"{provider.url}/v1")


def test_other_traffic_passes_even_on_the_gateways_host(provider):
    from spanloom_replay._playback.player import Player
    from spanloom_replay._process.interceptor import taking_part
    from spanloom_replay._session import Session

    chat(provider)
    session = Session(Player(last_recorded()))
    provider.answers(Canned({"state": "shipped"}), Canned({"sent": True}))
    with taking_part(session, session.terms, "no proxy"):
        assert requests.get(f"{provider.url}/v1/orders/42").json() == {"state": "shipped"}
        assert requests.post(f"{provider.url}/sms/messages", json={"to": 1}).json()["sent"]
    assert (session.divergence, session.exchanges()) == (None, [])


@pytest.mark.parametrize("moves_a_cache_marker", [False, True])
def test_the_room_grows_linearly_with_a_conversation(provider, moves_a_cache_marker):
    def size(turns):
        spanloom.set_tracking_uri(path := Path(f"{turns}.jsonl"))
        talk = []
        with spanloom.start_run("talk"), httpx.Client(verify=False) as client:
            for turn in range(turns):
                talk.append({"role": "user", "content": f"Turn {turn}"})
                marked = [talk[-1] | {"cache_control": {}}] if moves_a_cache_marker else talk[-1:]
                body = {"model": "gpt-5", "messages": talk[:-1] + marked}
                reply = client.post(f"{provider.url}/v1/chat/completions", json=body).json()
                talk.append(
                    {"role": "assistant", "content": reply["choices"][0]["message"]["content"]}
                )
        assert spanloom.flush()
        return path.stat().st_size

    assert size(160) < size(20) * 8 * 1.1


@pytest.mark.parametrize("framework", looping.FRAMEWORKS)
def test_a_runs_input_can_be_given_to_its_agent_again(provider, replaying, framework):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    for talk in "Tides?", [*history, {"role": "user", "content": "Tides?"}]:
        looping.asks_for(provider, ["tides"])

        def run(given):
            if framework == "agents":
                return run_agent("async", looping.sdk_agent(provider), given)
            return looping.langgraph_agent(provider).invoke(given)

        run(talk := talk if framework == "agents" else {"messages": talk})
        given = input_of(last_recorded())
        assert given == talk
        with replaying():
            run(given)


def test_a_long_line_shows_where_it_changed(provider, replaying):
    prompt = "Be kind to the customer. " * 104
    chat(provider, prompt)
    with replaying(stops="request 1 differs") as session:
        chat(provider, prompt + "Never say sorry")
    [gone, added] = [line for line in session.problem.splitlines() if line.startswith(("-…", "+…"))]
    assert (gone.endswith('customer. ",'), added.endswith('Never say sorry",')) == (True, True)
    assert "--loose" in session.problem


def test_a_damaged_request_is_named(provider):
    chat(provider)
    cli_json("export", "last", "-o", "run.jsonl")
    Path("run.jsonl").write_text(Path("run.jsonl").read_text().replace('"lists"', '"lost"'))
    assert (
        "is damaged (Object missing required field `lists`"
        in cli("replay", "run.jsonl", "--", "true").err
    )
    record_call()
    with pytest.raises(SettingError, match="holds no model traffic"):
        last_recorded().check("it")


PIECES = st.lists(st.text('ab "\n雪', min_size=1, max_size=3), min_size=1, max_size=6)


@settings(max_examples=30)
@given(PIECES, PIECES, st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_stream_is_kept_as_whole_texts_and_comes_back_in_its_pieces(one, other, ending):
    events = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in one]
    for place, piece in enumerate(other):
        events.insert(place * 2, {"type": "x.delta", "delta": piece})
    events = [event | {"sequence_number": number + 1} for number, event in enumerate(events)]
    wire = "".join(f"event: e\ndata: {json.dumps(event)}\n\n" for event in events)
    wire += "data: [DONE]\n\n"
    packed = replies.pack(f": hello\n\n{wire}".replace("\n", ending).encode(), "text/event-stream")
    assert sorted(packed["texts"]) == sorted(["".join(one), "".join(other)])
    assert replies.unpack(json.loads(json.dumps(packed))).decode() == wire


def test_a_replays_memory_grows_linearly_with_a_conversation(provider, replaying):
    def talk(turns):
        messages = []
        with spanloom.start_run("talk"), httpx.Client(verify=False) as client:
            for turn in range(turns):
                messages.append({"role": "user", "content": f"Turn {turn}: " + "word " * 400})
                body = {"model": "gpt-5", "messages": messages}
                reply = client.post(f"{provider.url}/v1/chat/completions", json=body).json()
                messages.append(reply["choices"][0]["message"])

    def bytes_held(turns):
        talk(turns)
        recorded = last_recorded()
        tracemalloc.start()
        try:
            with replaying(recorded=recorded):
                talk(turns)
                assert spanloom.flush()
                gc.collect()
                return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    bytes_held(1)
    assert bytes_held(80) < bytes_held(10) * 8 * 1.25
