"""OpenAI Responses over a WebSocket, through the clients and the frameworks."""

import asyncio
import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import ClientConnection, connect
from websockets.sync.connection import Connection

import spanloom
from spanloom._record.model_span import ModelSpan
from spanloom.adapter import open_span
from support.provider import Reply, Tokens, call, clients
from support.runs import all_runs, assert_billed, only_run, span, spans, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")


def openai_client(sockets, is_async=False):
    url = f"{sockets.url}/v1"
    return clients.plain_openai(sockets.provider, is_async, websocket_base_url=url)


def read_answer(connection):
    return next(event for event in connection if event.type in ("response.completed", "error"))


def ask(connection, question="Hi", **options):
    connection.response.create(model="gpt-5", input=question, **options)
    return read_answer(connection)


def words(messages):
    return [part["content"] for message in messages for part in message["parts"]]


def test_each_response_is_a_model_span(provider, sockets):
    provider.replies(Reply("One", tokens=Tokens(2000, 10, cache_read=1500)), Reply("Two"))
    with spanloom.start_run("chat"), openai_client(sockets).responses.connect() as connection:
        answer = ask(connection, "First")
        ask(connection, "Second")
    assert_billed(provider, run := only_run())
    first, second = spans(run, "model")
    assert (words(first.input), words(first.output)) == (["First"], ["One"])
    assert (words(second.input), second.status) == (["Second"], "ok")
    assert first.attrs["response_id"] == answer.response.id
    assert "time_to_first_token_ms" in first.attrs


def test_the_async_client(provider, sockets):
    async def main():
        async with openai_client(sockets, True).responses.connect() as connection:
            await connection.response.create(model="gpt-5", input="Hi")
            while (await connection.recv()).type != "response.completed":
                pass

    asyncio.run(main())
    assert_billed(provider, only_run())


def test_a_shared_connection_gives_each_call_to_whoever_sent_it(provider, sockets):
    provider.script = lambda request: Reply(f"For {request.user}")

    def send(user):
        with spanloom.start_run("chat", user_id=user):
            connection.response.create(model="gpt-5", input=user)

    users = [f"user {number}" for number in range(12)]
    with spanloom.start_run("start-up"):
        connection = openai_client(sockets).responses.connect().enter()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(send, users))
    for _ in users:
        read_answer(connection)
    connection.close()
    start_up, *runs = all_runs()
    assert (len(start_up.spans), len(runs)) == (1, 12)
    for run in runs:
        model = span(run, "model")
        assert words(model.input + model.output) == [run.user_id, f"For {run.user_id}"]
    assert_billed(provider, *runs)


def test_lanes_may_answer_in_any_order(provider, sockets):
    provider.script = lambda request: Reply(f"For {request.user}")

    def interleave(peer):
        ann, bob = sockets.response_events(peer.read()), sockets.response_events(peer.read())
        for pair in zip(bob, ann, strict=True):
            peer.send(*pair)
        list(peer)

    sockets.handler = interleave
    with openai_client(sockets).responses.connect() as connection:
        for user in "ann", "bob":
            with spanloom.start_run("chat", user_id=user):
                connection.response.create(model="gpt-5", input=user, stream_id=user)
        read_answer(connection)
        read_answer(connection)
    assert [words(span(run, "model").output) for run in all_runs()] == [["For ann"], ["For bob"]]


def test_the_response_that_follows_steering_is_billed(provider, sockets):
    def steer(peer):
        first = sockets.response_events(asked := peer.read())
        peer.send(first[0])
        steering = peer.read()
        successor = asked | {"previous_response_id": steering["previous_response_id"]}
        peer.send(*first[1:], *sockets.response_events(successor))
        list(peer)

    sockets.handler = steer
    with spanloom.start_run("chat"), openai_client(sockets).responses.connect() as connection:
        connection.response.create(model="gpt-5", input="Hi")
        started = connection.recv().response.id
        connection.send({"type": "response.steer", "previous_response_id": started, "input": "No"})
        read_answer(connection)
        read_answer(connection)
    assert_billed(provider, run := only_run())
    assert words(spans(run, "model")[1].input) == ["No"]


def test_a_refused_request_is_free_and_the_next_is_billed(provider, sockets):
    provider.replies(Reply("Too long", status=400), Reply("Fine"))
    with spanloom.start_run("chat"), openai_client(sockets).responses.connect() as connection:
        ask(connection)
        ask(connection)
    refused, answered = spans(run := only_run(), "model")
    assert (refused.status, refused.error.message, refused.cost_usd) == ("error", "Too long", 0)
    assert (answered.status, run.cost_usd, run.cost_complete) == ("ok", provider.billed, True)


@pytest.mark.parametrize("events", [0, 3])
def test_a_socket_that_closes_before_the_usage_leaves_the_cost_unknown(sockets, events):
    sockets.handler = lambda peer: peer.send(*sockets.response_events(peer.read())[:events])
    with spanloom.start_run("chat"), openai_client(sockets).responses.connect() as connection:
        connection.response.create(model="gpt-5", input="Hi")
        list(connection)
    run = only_run()
    assert (span(run, "model").status, run.cost_complete) == ("cancelled", False)


def test_a_message_in_several_frames_is_read_whole(provider, sockets):
    def in_pieces(peer):
        for event in sockets.response_events(peer.read()):
            whole = json.dumps(event)
            peer.connection.send([whole[:9], whole[9:]])

    sockets.handler = in_pieces
    with openai_client(sockets).responses.connect() as connection:
        ask(connection)
    assert_billed(provider, only_run())


def test_a_budget_refuses_a_request_before_it_is_sent(provider, sockets):
    with openai_client(sockets).responses.connect() as connection:
        with spanloom.budget(usd=0.004):
            ask(connection)
            ask(connection)
            with pytest.raises(spanloom.BudgetExceeded):
                ask(connection)
        assert len(sockets.received) == 2
        assert ask(connection).type == "response.completed"
    assert [run.status for run in all_runs()] == ["ok", "ok", "blocked", "ok"]


def test_each_senders_privacy_holds(provider, sockets):
    provider.script = lambda request: Reply(f"To {request.user}")
    with openai_client(sockets).responses.connect() as connection:
        with spanloom.untraced():
            ask(connection, "a secret")
        with spanloom.start_run("chat", anonymizer=spanloom.PatternAnonymizer()):
            ask(connection, "cara@example.com")
        ask(connection, "plain words")
    stored = stored_bytes()
    assert (b"a secret" in stored, b"cara@example.com" in stored) == (False, False)
    assert words(span(all_runs()[1], "model").output) == ["To plain words"]


@pytest.mark.parametrize("path", ["/chat", "/graphql/realtime", "/responses"])
def test_other_sockets_are_left_alone(sockets, path):
    def echo(peer):
        for message in peer.connection:
            peer.connection.send(message)

    sockets.handler = echo
    with spanloom.budget(calls=0), connect(sockets.url + path) as connection:
        for message in ['{"type": "subscribe"}', b"\xff", "[1]"] * 5:
            connection.send(message)
            assert connection.recv() == message
    assert all_runs() == []


@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_agents_sdks_model_span_is_joined(provider, sockets, is_streamed):
    from agents import Agent, Runner, function_tool
    from agents.models.openai_responses import OpenAIResponsesWSModel

    @function_tool
    def look_up(order: int) -> str:
        return "shipped"

    async def main():
        model = OpenAIResponsesWSModel("gpt-5", openai_client(sockets, True))
        agent = Agent("Support", model=model, tools=[look_up])
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(model.close)
            if is_streamed:
                async for _ in Runner.run_streamed(agent, "Hi").stream_events():
                    pass
            else:
                await Runner.run(agent, "Hi")

    provider.replies(Reply(calls=[call("look_up", order=42)], tier="priority"), Reply("Shipped"))
    with spanloom.budget(calls=2) as budget:
        asyncio.run(main())
    assert_billed(provider, run := only_run())
    assert [each.kind for each in run.spans] == ["chain", "agent", "model", "tool", "model"]
    assert budget.spent_calls == 2

    with spanloom.budget(calls=0), pytest.raises(spanloom.BudgetExceeded):
        asyncio.run(main())
    assert len(sockets.received) == 2


def test_the_agents_sdks_content_switch_holds(provider, sockets):
    from agents import Agent, RunConfig, Runner
    from agents.models.openai_responses import OpenAIResponsesWSModel

    async def main():
        model = OpenAIResponsesWSModel("gpt-5", openai_client(sockets, True))
        config = RunConfig(trace_include_sensitive_data=False)
        await Runner.run(Agent("Support", model=model), "a secret", run_config=config)
        await model.close()

    provider.replies(Reply("another secret"))
    asyncio.run(main())
    assert_billed(provider, only_run())
    assert b"secret" not in stored_bytes()


def test_pydantic_ais_users_share_a_socket(provider, sockets):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    seller = OpenAIProvider(openai_client=openai_client(sockets, True))
    model = OpenAIResponsesModel("gpt-5", provider=seller)
    agent = Agent(model, model_settings={"openai_transport": "websocket"})

    async def serve(user):
        with spanloom.start_run("chat", user_id=user):
            await agent.run(user)

    async def main():
        async with agent:
            await asyncio.create_task(serve("ann"))
            await asyncio.create_task(serve("bob"))

    provider.script = lambda request: Reply(f"For {request.user}")
    asyncio.run(main())
    assert len(sockets.received) == 2
    assert_billed(provider, *all_runs())
    for run in all_runs():
        assert [each.kind for each in run.spans] == ["run", "agent", "model"]
        assert words(span(run, "model").output) == [f"For {run.user_id}"]


def test_a_framework_that_tries_again_within_its_span_is_billed_once(provider, sockets):
    provider.replies(Reply("Too long", status=400), Reply("Fine"))
    with spanloom.budget(calls=5) as budget, openai_client(sockets).responses.connect() as socket:
        model = open_span("model", "gpt-5", model="gpt-5")
        with model.as_current():
            ask(socket)
            ask(socket)
        model.end(usage=spanloom.Usage(1000, 100))
    run = only_run()
    assert [each.status for each in spans(run, "model")] == ["ok", "error"]
    assert (run.cost_usd, run.cost_complete, budget.spent_calls) == (provider.billed, True, 2)


def test_a_reply_that_outlasts_its_frameworks_span_is_billed(provider, sockets):
    def answer_late(peer):
        events = sockets.response_events(peer.read())
        peer.read()
        peer.send(*events)

    sockets.handler = answer_late
    with spanloom.start_run("chat"), openai_client(sockets).responses.connect() as connection:
        model = open_span("model", "gpt-5", model="gpt-5")
        with model.as_current():
            connection.response.create(model="gpt-5", input="Hi")
        model.end(status="cancelled")
        connection.send_raw("{}")
        read_answer(connection)
    assert_billed(provider, only_run())


def test_switching_off_puts_the_methods_back(sockets):
    spanloom.autolog(disable=True)
    assert ClientConnection.send is Connection.send
    with openai_client(sockets).responses.connect() as connection:
        ask(connection)
        assert all_runs() == []
        spanloom.autolog()
        ask(connection)
    assert only_run().cost_usd == sockets.provider.ledger[-1].usd


def test_threads_that_send_under_one_frameworks_span_are_each_billed(
    provider, sockets, monkeypatch
):
    admit = ModelSpan.admit

    def slow_admit(span):
        """Let the other threads run while one is joining the span."""
        time.sleep(0.05)
        return admit(span)

    monkeypatch.setattr(ModelSpan, "admit", slow_admit)
    everyone = threading.Barrier(4)
    client = openai_client(sockets)

    def job(_):
        with client.responses.connect() as connection:
            everyone.wait()
            ask(connection)

    with open_span("model", "gpt-5").running(), ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(4)))
    assert only_run().cost_usd == pytest.approx(provider.billed)
