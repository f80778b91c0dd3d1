"""Pins what the adapter reads of the SDK without a public hook. A failure names what to adapt."""

import asyncio
import contextlib
import inspect

import agents
import pytest
from agents import Agent, RunConfig, function_tool
from agents.tracing import TracingProcessor

from spanloom_openai_agents import _internals
from support.apps import mcp_shop
from support.apps.modes import MODES, run_agent
from support.provider import Reply, call
from support.provider.clients import agents_model, plain_openai
from support.runs import only_run, spans

# This removes the SDK's exporter.
pytestmark = pytest.mark.usefixtures("autolog")


def changed(function):
    return f"openai-agents {agents.__version__} has changed what _internals.{function} relies on"


class Probe(TracingProcessor):
    """Calls the functions where the adapter does."""

    def __init__(self):
        self.switches, self.sessions, self.will_raise, self.tool_errors = [], [], [], []
        self.starts, self.has_default_name = [], None
        self.pending, self.rejected = [], []

    def on_trace_start(self, trace):
        self.has_default_name = _internals.has_default_name(trace)
        self.starts.append(_internals.first_agent_and_input())
        self.switches.append(_internals.includes_sensitive_data())

    def on_span_start(self, span):
        if span.span_data.type in ("task", "agent"):
            self.starts.append(_internals.first_agent_and_input())
            if span.span_data.type == "agent":
                self.rejected.append([each.name for each in _internals.rejected_calls()])
            self.sessions.append(_internals.session_id())
            self.switches.append(_internals.includes_sensitive_data())

    def on_span_end(self, span):
        if span.span_data.type == "agent":
            self.pending.append([each.name for each in _internals.pending_approvals()])
            self.will_raise.append(_internals.reader_will_raise())
        if span.span_data.type == "function" and span.error:
            self.tool_errors.append(span.error)

    def on_trace_end(self, trace):
        self.will_raise.append(_internals.reader_will_raise())

    shutdown = force_flush = lambda *_: None


@pytest.fixture
def probe():
    agents.add_trace_processor(probe := Probe())
    yield probe
    agents.remove_trace_processor(probe)


def desk(provider, tool=None, **options):
    provider.replies(*[Reply(calls=[call("work")])] * bool(tool), Reply("Done"))
    tools = [function_tool(tool, name_override="work", **options)] if tool else []
    return Agent("Desk", model=agents_model(provider), tools=tools)


@pytest.mark.parametrize("mode", MODES)
def test_run_config(provider, mode):
    found = []

    async def look(request):
        found.append(_internals.run_config())

    agent, config = desk(provider), RunConfig(workflow_name="mine")
    agent.model._client._client.event_hooks["request"].append(look)
    run_agent(mode, agent, "Hi", run_config=config)
    assert [each and each.workflow_name for each in found] == ["mine"], changed("run_config")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shown", [True, False])
def test_includes_sensitive_data(provider, probe, mode, shown):
    run_agent(mode, desk(provider), "Hi", run_config=RunConfig(trace_include_sensitive_data=shown))
    assert probe.switches == [shown] * 3, changed("includes_sensitive_data")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("memory", ["session", "conversation_id"])
def test_session_id(provider, probe, mode, memory):
    given = {memory: agents.SQLiteSession("c-1") if memory == "session" else "c-1"}
    run_agent(mode, desk(provider), "Hi", **given)
    assert probe.sessions == ["c-1"] * 2, changed("session_id")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("turns", [1, 2])
def test_reader_will_raise(provider, probe, mode, turns):
    with contextlib.suppress(agents.MaxTurnsExceeded):
        run_agent(mode, desk(provider, lambda: "ok"), "Hi", max_turns=turns)
    expected = "stream" in mode and turns == 1
    assert probe.will_raise == [expected] * 2, changed("reader_will_raise")


@pytest.mark.parametrize("is_shown", [True, False])
def test_detail_of(provider, probe, is_shown):
    def fail() -> str:
        raise ValueError("no stock")

    options = {"failure_error_function": lambda *_: "Failed"} if is_shown else {}
    run_agent("async", desk(provider, fail, **options), "Hi")
    details = list(map(_internals.detail_of, probe.tool_errors))
    assert details == ["no stock" if is_shown else None], changed("detail_of")


@pytest.mark.parametrize("whole_run", [True, False])
def test_is_cancellation(provider, probe, whole_run):
    async def main():
        async def stop() -> str:
            (run if whole_run else asyncio.current_task()).cancel()
            await asyncio.Event().wait()

        run = asyncio.create_task(agents.Runner.run(desk(provider, stop), "Hi"))
        await asyncio.gather(run, return_exceptions=True)

    asyncio.run(main())
    assert list(map(_internals.is_cancellation, probe.tool_errors)) == [True], changed(
        "is_cancellation"
    )


def test_is_rejection(provider, probe):
    def refuse(context, arguments, call_id):
        context.reject_tool(agents.ToolApprovalItem(agent, raw_item(call_id), tool_name="work"))
        return True

    def raw_item(call_id):
        return {"type": "function_call", "name": "work", "call_id": call_id, "arguments": "{}"}

    agent = desk(provider, lambda: "ok", needs_approval=refuse)
    run_agent("async", agent, "Hi")
    assert list(map(_internals.is_rejection, probe.tool_errors)) == [True], changed("is_rejection")


@pytest.mark.parametrize("mode", MODES)
def test_pending_approvals(provider, probe, mode):
    agent = desk(provider, lambda: "ok", needs_approval=True)
    state = run_agent(mode, agent, "Hi").to_state()
    state.approve(state.get_interruptions()[0])
    run_agent(mode, agent, state)
    assert probe.pending == [["work"], []], changed("pending_approvals")


@pytest.mark.parametrize("mode", MODES)
def test_rejected_calls(provider, probe, mode):
    agent = desk(provider, lambda: "ok", needs_approval=True)
    state = run_agent(mode, agent, "Hi").to_state()
    state.reject(state.get_interruptions()[0])
    run_agent(mode, agent, state)
    assert probe.rejected == [[], ["work"]], changed("rejected_calls")


@pytest.mark.parametrize("mode", MODES)
def test_was_cut_off(provider, mode):
    provider.replies(Reply("Hel", finish="length"))
    with pytest.raises(agents.ModelBehaviorError) as raised:
        run_agent(mode, Agent("Desk", model=agents_model(provider)), "Hi")
    assert _internals.was_cut_off(raised.value), changed("was_cut_off")


@pytest.mark.parametrize("mode", MODES)
def test_first_agent_and_input(provider, probe, mode):
    run_agent(mode, desk(provider), "Hi")
    assert probe.starts == [("Desk", "Hi")] * 3, changed("first_agent_and_input")


@pytest.mark.parametrize("named", [{}, {"workflow_name": "Support"}])
def test_has_default_name(provider, probe, named):
    run_agent("async", desk(provider), "Hi", run_config=RunConfig(**named))
    assert probe.has_default_name == (not named), changed("has_default_name")
    assert only_run().name == named.get("workflow_name", "Desk")


@pytest.mark.parametrize("shown", [True, False])
def test_had_mcp_error(provider, shown):
    async def main():
        async with mcp_shop.InProcess({"command": "none"}, name="shop") as server:
            agent = Agent("Desk", model=agents_model(provider), mcp_servers=[server])
            config = RunConfig(trace_include_sensitive_data=shown)
            await agents.Runner.run(agent, "Go", run_config=config)

    provider.replies(*(Reply(calls=[call("refund", order=n)]) for n in (7, -1)), Reply("Done"))
    asyncio.run(main())
    good, bad = spans(run := only_run(), "tool")
    assert (good.status, bad.status) == ("ok", "error"), changed("had_mcp_error")
    assert (run.status, run.error_count, "refund" in bad.error.message) == ("ok", 1, shown)


def test_watch_for_mcp_error():
    with agents.trace("job"), agents.function_span("work") as watched:
        assert isinstance(watched.span_data, agents.FunctionSpanData)
    assert type(watched.span_data) is agents.FunctionSpanData


def test_is_streaming_to_transcribe(sockets, monkeypatch):
    from agents import voice

    found = []
    ask = _internals.is_streaming_to_transcribe
    monkeypatch.setattr(_internals, "is_streaming_to_transcribe", lambda: found.append(ask()))

    async def listen():
        client = plain_openai(sockets.provider, True, websocket_base_url=f"{sockets.url}/v1")
        heard = voice.StreamedAudioInput()
        await heard.add_audio(None)
        model = voice.OpenAISTTModel("gpt-4o-transcribe", client)
        session = await model.create_session(heard, voice.STTModelSettings(), True, True)
        async for _ in session.transcribe_turns():
            pass

    with agents.trace("call"):
        asyncio.run(listen())
    assert (found, ask()) == ([True], False), changed("is_streaming_to_transcribe")


def test_every_function_is_pinned():
    own = inspect.getmembers(_internals, inspect.isfunction)
    assert [name for name, _ in own if name[0] != "_" and f"test_{name}" not in globals()] == []


@pytest.mark.parametrize("mode", MODES)
def test_check_runner(provider, mode, monkeypatch, warned):
    agent = Agent("desk", model=agents_model(provider))
    _internals.check_runner.cache_clear()
    run_agent(mode, agent, "Hi")
    assert warned() == [], changed("check_runner")
    _internals.check_runner.cache_clear()
    monkeypatch.setattr(_internals, "_RUNNER_VARIABLES", ("renamed",))
    for _ in range(2):
        run_agent(mode, agent, "Hi")
    [warning] = warned()
    assert f"renamed in openai-agents {agents.__version__}" in warning


def test_realtime_agent_name():
    from agents.realtime import RealtimeAgent, RealtimeRunner

    session = asyncio.run(RealtimeRunner(RealtimeAgent("Support")).run())
    assert _internals.realtime_agent_name(session) == "Support", changed("realtime_agent_name")


def test_realtime_words():
    from agents.realtime import RealtimeAgent, RealtimeModelItemUpdatedEvent, RealtimeRunner
    from agents.realtime.items import InputText, UserMessageItem

    async def hear():
        session = await RealtimeRunner(RealtimeAgent("Support")).run()
        item = UserMessageItem(item_id="1", content=[InputText(text="Hi")])
        await session.on_event(RealtimeModelItemUpdatedEvent(item))
        return session

    assert _internals.realtime_words(asyncio.run(hear()), "user") == ["Hi"], changed(
        "realtime_words"
    )
