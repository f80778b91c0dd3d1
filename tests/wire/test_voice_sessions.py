"""OpenAI's Realtime and Live sessions, and Gemini Live."""

import asyncio
import base64
import contextlib
import gc
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosedError

import spanloom
from support.processes import run_program
from support.provider import Reply, call, clients
from support.provider.sockets import REALTIME_USD, SOUND, TRANSCRIPTION_USD, realtime_events
from support.runs import all_runs, assert_tree, only_run, span, spans, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")

TRANSCRIBED = {
    "type": "realtime",
    "instructions": "Be brief",
    "audio": {"input": {"transcription": {"model": "gpt-4o-transcribe"}}},
}


def openai_client(sockets, is_async=False):
    url = f"{sockets.url}/v1"
    return clients.plain_openai(sockets.provider, is_async, websocket_base_url=url)


def realtime(sockets):
    return openai_client(sockets).realtime.connect(model="gpt-realtime")


def until(connection, kind="response.done"):
    return next(event for event in connection if event.type == kind)


def speak(connection):
    connection.input_audio_buffer.append(audio=SOUND)
    return until(connection)


def write(connection, words):
    content = [{"type": "input_text", "text": words}]
    item = {"type": "message", "role": "user", "content": content}
    connection.conversation.item.create(item=item)


def words(messages):
    return [part.get("content") for message in messages for part in message["parts"]]


def test_a_realtime_session_is_a_run(provider, sockets):
    spanloom.configure(capture_media=True)
    provider.replies(Reply(calls=[asked := call("look_up", order=42)]), Reply("It has shipped"))
    with realtime(sockets) as connection:
        connection.session.update(session=TRANSCRIBED)
        speak(connection)
        result = {"type": "function_call_output", "call_id": asked.id, "output": "shipped"}
        connection.conversation.item.create(item=result)
        connection.response.create()
        until(connection)
    run = only_run()
    assert_tree(
        run,
        """
        agent voice session
          model gpt-4o-transcribe (transcription)
          model gpt-realtime
          tool look_up
          model gpt-realtime
        """,
    )
    assert run.cost_usd == pytest.approx(2 * REALTIME_USD + TRANSCRIPTION_USD)
    assert (run.cost_complete, run.status) == (True, "ok")
    session, heard, first, tool, second = run.spans
    assert heard.output == "Where is order 42?"
    assert words(first.input) == words(session.input) == ["Be brief", "Where is order 42?"]
    assert (tool.input, tool.output) == ({"order": 42}, "shipped")
    assert words(second.output) == words(session.output) == ["It has shipped"]
    assert SOUND[:16].encode() not in stored_bytes()


def test_a_session_belongs_to_the_run_around_it_and_keeps_its_privacy(sockets):
    sockets.heard = "I am cara@example.com"
    anonymizer = spanloom.PatternAnonymizer()
    with spanloom.start_run("call", anonymizer=anonymizer), realtime(sockets) as connection:
        connection.session.update(session=TRANSCRIBED)
        speak(connection)
    assert [each.kind for each in only_run().spans] == ["run", "agent", "model", "model"]
    assert span(only_run(), name="gpt-4o-transcribe").output.startswith("I am ")
    assert b"cara@example.com" not in stored_bytes()


def test_an_untraced_session_leaves_nothing(sockets):
    with spanloom.untraced(), realtime(sockets) as connection:
        speak(connection)
    assert all_runs() == []


def test_a_session_without_content_has_only_its_bill(provider, sockets):
    spanloom.configure(capture_content=False)
    provider.replies(Reply("Shipped", calls=[call("look_up", order="order 42")]))
    with realtime(sockets) as connection:
        connection.session.update(session=TRANSCRIBED)
        speak(connection)
    assert only_run().cost_usd == pytest.approx(REALTIME_USD + TRANSCRIPTION_USD)
    stored = stored_bytes()
    assert not any(each in stored for each in (b"order 42", b"Shipped", b"Be brief"))


def test_a_shared_session_keeps_its_users_words_apart(sockets):
    with realtime(sockets) as connection:
        with spanloom.untraced():
            write(connection, "a secret")
        with spanloom.start_run("chat", user_id="ann"):
            write(connection, "Ann's words")
        with spanloom.start_run("chat", user_id="bob"):
            write(connection, "Bob's words")
            connection.response.create()
            until(connection)
        with spanloom.start_run("chat", user_id="cara"):
            speak(connection)
    runs = {run.user_id: run for run in all_runs()}
    assert words(span(runs["bob"], "model").input) == ["Bob's words"]
    assert words(span(runs["cara"], "model").input) == ["<audio>"]
    assert not spans(runs["ann"], "model") + spans(runs[None], "model")
    assert (runs[None].spans[0].input, b"a secret" in stored_bytes()) == (None, False)


@pytest.mark.parametrize("block", [lambda: spanloom.start_run("set-up"), spanloom.untraced])
def test_a_session_that_outlives_its_block_becomes_a_run_of_its_own(sockets, block):
    with block():
        connection = realtime(sockets).enter()
        until(connection, "session.created")
    speak(connection)
    speak(connection)
    connection.close()
    run = all_runs()[-1]
    assert (run.name, run.cost_usd) == ("voice session", pytest.approx(2 * REALTIME_USD))


@pytest.mark.parametrize("limit", [{"calls": 2}, {"usd": REALTIME_USD * 1.5}, {"tokens": 2000}])
def test_a_budget_refuses_the_sound_that_would_start_a_turn(sockets, limit):
    with spanloom.budget(**limit), realtime(sockets) as connection:
        speak(connection)
        speak(connection)
        with pytest.raises(spanloom.BudgetExceeded):
            speak(connection)
    run = only_run()
    assert (run.status, run.cost_complete, len(sockets.received)) == ("blocked", True, 2)
    assert run.cost_usd == pytest.approx(2 * REALTIME_USD)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_budget_cuts_off_a_turn_that_the_server_starts_unasked(sockets, is_async):
    sockets.handler = lambda peer: (
        peer.send(*realtime_events(Reply("Hello?")), realtime_events(Reply("Anyone?"))[0]),
        list(peer),
    )
    read = []

    async def listen():
        async with openai_client(sockets, True).realtime.connect(model="gpt-realtime") as session:
            async for event in session:
                read.append(event.type)

    def listen_in_this_thread():
        with realtime(sockets) as connection:
            for event in connection:
                read.append(event.type)

    with pytest.raises(spanloom.BudgetExceeded), spanloom.budget(calls=1):
        asyncio.run(listen()) if is_async else listen_in_this_thread()
    run = only_run()
    assert "response.done" in read
    assert [each.status for each in run.spans] == ["blocked", "ok", "blocked"]
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(REALTIME_USD), False)


def test_a_refused_response_and_an_interrupted_one_cost_nothing(sockets):
    error = {"type": "invalid_request_error", "message": "Busy", "event_id": "mine"}
    nothing = {"total_tokens": 0, "input_tokens": 0, "output_tokens": 0}
    interrupted = realtime_events(Reply(), status="cancelled", usage=nothing)
    sockets.answers({"type": "error", "event_id": "e", "error": error}, *interrupted)
    with realtime(sockets) as connection:
        connection.response.create(event_id="mine")
        until(connection)
    run = only_run()
    assert [each.status for each in spans(run, "model")] == ["error", "cancelled"]
    assert (run.cost_usd, run.cost_complete) == (0, True)


@pytest.mark.parametrize(
    "ending", ["in a response", "in a transcription", "uncommitted", "broken after sound"]
)
def test_usage_that_never_came_leaves_the_total_open(sockets, ending):
    def hang_up(peer):
        peer.read()
        peer.read()
        if ending == "in a response":
            peer.send(*realtime_events(Reply("Hi"))[:-1])
        elif ending == "in a transcription":
            peer.send({"type": "input_audio_buffer.committed", "item_id": "item_1"})
        elif ending == "uncommitted":
            kind = "conversation.item.input_audio_transcription.delta"
            peer.send({"type": kind, "item_id": "item_1", "delta": "Hel"})
        else:
            peer.connection.socket.shutdown(socket.SHUT_RDWR)

    sockets.handler = hang_up
    with realtime(sockets) as connection:
        connection.session.update(session=TRANSCRIBED)
        connection.input_audio_buffer.append(audio=SOUND)
        with contextlib.suppress(ConnectionClosedError):
            list(connection)
    assert not only_run().cost_complete


def test_a_side_connection_may_not_have_seen_the_whole_call(sockets):
    with openai_client(sockets).realtime.connect(call_id="rtc_1") as connection:
        connection.response.create()
        until(connection)
    assert (only_run().cost_usd, only_run().cost_complete) == (pytest.approx(REALTIME_USD), False)


def test_a_pools_job_keeps_one_session_after_its_run_has_ended(sockets):
    has_ended = threading.Event()

    def take_call():
        with realtime(sockets) as connection:
            has_ended.wait()
            speak(connection)
            speak(connection)

    with ThreadPoolExecutor(1) as pool:
        with spanloom.start_run("call"):
            job = pool.submit(take_call)
        has_ended.set()
        job.result()
    assert [each.kind for each in only_run().spans] == ["run", "agent", "model", "model"]


def test_memory_does_not_grow_with_a_sessions_sound_or_turns(sockets):
    spanloom.configure(sample_rate=0)
    sockets.received = type("Forgetful", (), {"append": lambda self, event: None})()

    def held_after(turns):
        for _ in range(turns):
            connection.input_audio_buffer.append(audio=SOUND * 100)
            while b"response.done" not in connection.recv_bytes():
                pass
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with realtime(sockets) as connection:
        connection.session.update(session=TRANSCRIBED)
        held_after(5)
        tracemalloc.start()
        try:
            early, late = held_after(10), held_after(100)
        finally:
            tracemalloc.stop()
    assert late - early < 50_000


def live_usage(seconds, kind="session.usage.updated"):
    return {"type": kind, "event_id": "e", "usage": {"seconds": seconds}}


LIVE_START = {"type": "session.started", "session": {"id": "live_1", "model": "gpt-live-1"}}
LIVE_USD_PER_SECOND = 3 / 3600


def test_a_live_sessions_running_total_counts_once_beside_its_delegated_work(provider, sockets):
    provider.replies(Reply(calls=[asked := call("look_up", order=42)]))
    delegated = sockets.response_events({"model": "gpt-5"})
    delegated[-1]["response"]["output"] = []
    sockets.answers(
        LIVE_START,
        {"type": "session.input_transcript.delta", "delta": "Where is "},
        {"type": "session.input_transcript.delta", "delta": "it?"},
        {"type": "session.output_transcript.delta", "delta": "One moment"},
        *(live_usage(30), live_usage(30)),
        *({"type": "response.event", "delegation_id": "d", "event": each} for each in delegated),
        *(live_usage(60), live_usage(72, "session.closed")),
    )
    with openai_client(sockets).live.connect() as connection:
        connection.send({"type": "session.start", "session": {"model": "gpt-live-1"}})
        until(connection, "session.closed")
        result = {"type": "function_call_output", "call_id": asked.id, "output": "shipped"}
        connection.send({"type": "response.item.create", "item": result})
    run = only_run()
    assert run.cost_usd == pytest.approx(72 * LIVE_USD_PER_SECOND + provider.billed)
    assert (run.cost_complete, span(run, "tool").output) == (True, "shipped")
    first = spans(run, "model")[0]
    assert words(first.input + first.output) == ["Where is it?", "One moment"]


def test_a_live_session_that_is_left_before_its_last_report_is_a_lower_bound(sockets):
    sockets.answers(LIVE_START, live_usage(30))
    with openai_client(sockets).live.connect() as connection:
        connection.send({"type": "session.start", "session": {"model": "gpt-live-1"}})
        until(connection, "session.usage.updated")
    run = only_run()
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(30 * LIVE_USD_PER_SECOND), False)


def test_a_budget_ends_a_live_session(sockets):
    sockets.answers(LIVE_START, live_usage(30), live_usage(60))
    with spanloom.budget(usd=0.04), openai_client(sockets).live.connect() as connection:
        connection.send({"type": "session.start", "session": {"model": "gpt-live-1"}})
        with pytest.raises(spanloom.BudgetExceeded):
            list(connection)
    assert (only_run().status, only_run().cost_usd) == ("blocked", pytest.approx(0.05))


GEMINI_USAGE = {
    "promptTokenCount": 1000,
    "responseTokenCount": 200,
    "totalTokenCount": 1200,
    "promptTokensDetails": [
        {"modality": "TEXT", "tokenCount": 400},
        {"modality": "AUDIO", "tokenCount": 600},
    ],
    "responseTokensDetails": [{"modality": "AUDIO", "tokenCount": 200}],
}
GEMINI_USD = (400 * 0.75 + 600 * 3 + 200 * 12) / 1e6
GEMINI_SOUND = {"inlineData": {"mimeType": "audio/pcm", "data": SOUND}}
GEMINI_ANSWER = (
    {"serverContent": {"modelTurn": {"parts": [GEMINI_SOUND]}}},
    {"serverContent": {"outputTranscription": {"text": "It has "}}},
    {"serverContent": {"outputTranscription": {"text": "shipped"}}},
)
GEMINI_END = {"serverContent": {"turnComplete": True}}


def gemini_client(sockets):
    """Its Live API insists on TLS, which the mock lacks."""
    client = clients.plain_gemini(sockets.provider)
    client._api_client._websocket_base_url = lambda *args, **kwargs: sockets.url
    client._api_client._websocket_ssl_ctx = {}
    client._api_client._http_options.base_url = sockets.url
    return client


def talk_to_gemini(sockets, turns, reads=True):
    async def main():
        client = gemini_client(sockets)
        async with client.aio.live.connect(model="gemini-3.8-live") as session:
            for _ in range(turns):
                sound = {"data": base64.b64decode(SOUND), "mime_type": "audio/pcm"}
                await session.send_realtime_input(audio=sound)
                async for message in session.receive() if reads else nothing():
                    for each in message.tool_call.function_calls if message.tool_call else ():
                        result = {"id": each.id, "name": each.name, "response": {"is": "shipped"}}
                        await session.send_tool_response(function_responses=result)

    async def nothing():
        return
        yield

    asyncio.run(main())


def gemini_server(*events):
    def handler(peer):
        peer.read()
        peer.send({"setupComplete": {}})
        for _ in peer:
            for event in events:
                peer.send(event)
                if "toolCall" in event:
                    peer.read()

    return handler


@pytest.mark.parametrize(
    "ending",
    [
        [GEMINI_END | {"usageMetadata": GEMINI_USAGE}],
        [
            {"usageMetadata": GEMINI_USAGE | {"responseTokenCount": 5}},
            GEMINI_END | {"usageMetadata": GEMINI_USAGE},
        ],
        [{"usageMetadata": GEMINI_USAGE}, GEMINI_END],
    ],
)
def test_a_gemini_session_bills_each_turn_once(sockets, ending):
    spanloom.configure(capture_media=True)
    sockets.handler = gemini_server(
        {"serverContent": {"inputTranscription": {"text": "Where is it?"}}},
        {"toolCall": {"functionCalls": [{"id": "1", "name": "look_up", "args": {"order": 42}}]}},
        *GEMINI_ANSWER,
        *ending,
    )
    talk_to_gemini(sockets, turns=2)
    run = only_run()
    assert [each.kind for each in run.spans] == ["agent", "model", "tool", "model", "tool"]
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(2 * GEMINI_USD), True)
    turn, tool = run.spans[3:]
    assert (words(turn.input), words(turn.output)[1]) == (["Where is it?"], "It has shipped")
    assert (tool.input, tool.output) == ({"order": 42}, {"is": "shipped"})
    assert SOUND[:16].encode() not in stored_bytes()


def test_geminis_usage_may_follow_the_end_of_its_turn(sockets):
    sockets.handler = gemini_server(*GEMINI_ANSWER, GEMINI_END, {"usageMetadata": GEMINI_USAGE})

    async def main():
        async with gemini_client(sockets).aio.live.connect(model="gemini-3.8-live") as session:
            await session.send_client_content(turns={"role": "user", "parts": [{"text": "Hi"}]})
            async for _ in session.receive():
                pass
            await anext(session.receive())

    asyncio.run(main())
    turn = span(only_run(), "model")
    assert (words(turn.input), turn.cost_usd) == (["Hi"], pytest.approx(GEMINI_USD))


def test_sound_that_gemini_never_answered_leaves_the_total_open(sockets):
    sockets.handler = gemini_server()
    talk_to_gemini(sockets, turns=1, reads=False)
    assert "socket closed" in span(only_run(), "model").cost_note


def test_a_budget_stops_a_gemini_session(sockets):
    sockets.handler = gemini_server(*GEMINI_ANSWER, GEMINI_END | {"usageMetadata": GEMINI_USAGE})
    with pytest.raises(spanloom.BudgetExceeded), spanloom.budget(calls=2):
        talk_to_gemini(sockets, turns=5)
    run = only_run()
    assert (run.status, run.cost_usd) == ("blocked", pytest.approx(2 * GEMINI_USD))


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("model", ["gemini-3.8-live", None])
def test_a_live_interaction_is_priced_if_it_names_its_model(sockets, model):
    usage = {"total_input_tokens": 1000, "total_output_tokens": 100}
    sockets.answers(
        {"event_type": "interaction.connected", "interaction": {"id": "int_1", "model": model}},
        {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "Hello"}},
        {"event_type": "interaction.completed", "usage": usage},
    )

    client = gemini_client(sockets)
    if not hasattr(client.aio.interactions, "connect"):
        pytest.skip("our lower bounds hold google-genai back, at a release without these")

    async def main():
        async with client.aio.interactions.connect("int_1") as connection:
            async for _ in connection.receive():
                pass

    asyncio.run(main())
    turn = span(only_run(), "model")
    assert (words(turn.output), turn.usage.input_tokens) == (["Hello"], 1000)
    assert turn.cost_usd == (pytest.approx(0.0012) if model else None)


@pytest.mark.parametrize("is_in_a_run", [False, True])
def test_the_agents_sdks_realtime_runner(provider, sockets, is_in_a_run):
    from agents import function_tool
    from agents.realtime import RealtimeAgent, RealtimeRunner

    @function_tool
    def look_up(order: int) -> str:
        messages = [{"role": "user", "content": "Where?"}]
        clients.plain_openai(provider).chat.completions.create(model="gpt-5", messages=messages)
        return "shipped"

    async def main():
        runner = RealtimeRunner(RealtimeAgent("Support", tools=[look_up]))
        settings = {"input_audio_transcription": {"model": "gpt-4o-transcribe"}}
        config = {"api_key": "k", "url": f"{sockets.url}/v1/realtime?model=gpt-realtime"}
        config["initial_model_settings"] = settings | {"model_name": "gpt-realtime"}
        async with await runner.run(model_config=config) as session:
            await session.send_audio(base64.b64decode(SOUND))
            ended = 0
            async for event in session:
                ended += event.type == "agent_end"
                if ended == 2:
                    break

    provider.replies(
        Reply(calls=[call("look_up", order=42)]), Reply("Sent"), Reply("It has shipped")
    )
    with spanloom.start_run("call") if is_in_a_run else contextlib.nullcontext():
        asyncio.run(main())
    run = only_run()
    agent, session = spans(run, "agent")
    assert (agent.name, agent.status, session.parent_id) == ("Support", "ok", agent.id)
    [in_tool] = [each for each in spans(run, "model") if each.parent_id != session.id]
    assert (in_tool.name, in_tool.parent_id) == ("gpt-5", agent.id)
    assert run.cost_usd == pytest.approx(2 * REALTIME_USD + TRANSCRIPTION_USD + in_tool.cost_usd)
    assert (run.cost_complete, span(run, "tool").output) == (True, "shipped")
    assert run.answer == "It has shipped"


def test_pydantic_ais_realtime_session(provider, sockets):
    from pydantic_ai import Agent
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.realtime import RealtimeTurnCompleteEvent
    from pydantic_ai.realtime.openai import OpenAIRealtimeModel

    agent = Agent()

    @agent.tool_plain
    def look_up(order: int) -> str:
        return "shipped"

    async def main():
        seller = OpenAIProvider(base_url=f"http{sockets.url[2:]}/v1", api_key="k")
        model = OpenAIRealtimeModel("gpt-realtime", provider=seller)
        async with agent.realtime(model).session() as session:
            await session.send("Where is order 42?")
            async for event in session:
                if isinstance(event, RealtimeTurnCompleteEvent):
                    break

    provider.replies(Reply(calls=[call("look_up", order=42)]), Reply("It has shipped"))
    asyncio.run(main())
    run = only_run()
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(2 * REALTIME_USD), True)
    assert span(run, "tool").output == "shipped"


@pytest.mark.parametrize("shows_content", [True, False])
def test_the_agents_sdks_voice_pipeline(provider, sockets, shows_content):
    import numpy as np
    from agents import voice
    from agents.voice.models.openai_tts import REALTIME_TTS_MODEL

    class Workflow(voice.VoiceWorkflowBase):
        async def run(self, transcription):
            yield "Your order 42 has left our warehouse."

    async def main():
        client = openai_client(sockets, is_async=True)
        pipeline = voice.VoicePipeline(
            workflow=Workflow(),
            stt_model=voice.OpenAISTTModel("gpt-4o-transcribe", client),
            tts_model=voice.OpenAITTSModel(REALTIME_TTS_MODEL, client),
            config=voice.VoicePipelineConfig(trace_include_sensitive_data=shows_content),
        )
        heard = voice.StreamedAudioInput()
        await heard.add_audio(np.zeros(2400, dtype=np.int16))
        await heard.add_audio(None)
        async for _ in (await pipeline.run(heard)).stream():
            pass

    provider.replies(Reply("Your order 42 has left our warehouse."))
    asyncio.run(main())
    run = only_run()
    assert len(spans(run, "model")) == 2
    assert (run.cost_usd, run.cost_complete) == (
        pytest.approx(TRANSCRIPTION_USD + REALTIME_USD),
        True,
    )
    assert (b"order 42" in stored_bytes()) == shows_content


@pytest.mark.slow
def test_a_session_that_is_open_at_exit_leaves_the_total_open(sockets):
    sockets.answers()
    run_program(f"""
        import spanloom
        spanloom.autolog()
        from websockets.sync.client import connect
        connection = connect("{sockets.url}/v1/realtime?model=gpt-realtime").__enter__()
        connection.send('{{"type": "input_audio_buffer.append", "audio": "{SOUND}"}}')
    """)
    assert "socket closed" in span(only_run(), "model").cost_note
