"""Pauses, failures and cancellations, of which the SDK's spans say little."""

import asyncio
import contextlib
from pathlib import Path

import agents
import mcp
import openai
import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool

import spanloom
from support.apps import mcp_shop
from support.apps.modes import MODES, run_agent
from support.apps.triage import ANSWER, QUESTION, triage_agent
from support.processes import run_program
from support.provider import Reply, call
from support.provider.clients import agents_model
from support.runs import all_runs, assert_billed, assert_tree, only_run, span, spans, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")

REJECT = """
import asyncio, pathlib, sys, types, agents, spanloom.auto
from support.apps.triage import triage_agent

agent = triage_agent(types.SimpleNamespace(url=sys.argv[1]), sys.argv[2], needs_approval=True)
state = asyncio.run(agents.RunState.from_string(agent, pathlib.Path("state.json").read_text()))
state.reject(state.get_interruptions()[0])
agents.Runner.run_sync(agent, state)
"""


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_an_approval_pauses_and_a_second_run_resumes(provider, mode, stored):
    agent = triage_agent(provider, needs_approval=True)
    result = run_agent(mode, agent, QUESTION, run_config=RunConfig(group_id="ticket-1"))
    state = result.to_state()
    if stored:
        state = asyncio.run(RunState.from_string(agent, state.to_string()))
    state.approve(state.get_interruptions()[0])
    run_agent(mode, agent, state)
    paused, resumed = all_runs()
    assert (paused.status, resumed.status, resumed.resumes) == ("paused", "ok", paused.id)
    waiting = span(paused, "tool")
    assert paused.cause_span_id == waiting.id
    assert waiting.attrs["question"] == {"tool": "find_invoice", "arguments": {"month": "March"}}
    assert (resumed.answer, resumed.session_id) == (ANSWER, "ticket-1")
    assert_billed(provider, paused, resumed)


@pytest.mark.slow
@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_rejection_in_another_process_resumes_too(provider, api):
    agent = triage_agent(provider, api, needs_approval=True)
    Path("state.json").write_text(Runner.run_sync(agent, QUESTION).to_state().to_string())
    spanloom.flush()
    run_program(REJECT, provider.url, api)
    paused, resumed = all_runs()
    assert (resumed.status, resumed.resumes) == ("ok", paused.id)
    rejected = span(resumed, "tool")
    assert (rejected.status, rejected.error.type) == ("blocked", "ApprovalRejected")
    assert (rejected.name, rejected.input) == ("find_invoice", {"month": "March"})


def quiet_tool(name, **options):
    return function_tool(lambda: None, name_override=name, **options)


def tool_statuses(run):
    return sorted((each.name, each.status) for each in run.spans if each.kind == "tool")


@pytest.mark.parametrize("mode", MODES)
def test_a_run_that_ends_on_a_tool_that_returns_nothing_is_ok(provider, mode):
    provider.replies(Reply(calls=[call("note")]))
    options = {"tools": [quiet_tool("note")], "tool_use_behavior": "stop_on_first_tool"}
    run_agent(mode, Agent("Desk", model=agents_model(provider), **options), "Note it")
    assert {each.status for each in only_run().spans} == {"ok"}


@pytest.mark.parametrize("mode", MODES)
def test_each_call_of_a_turn_has_its_own_outcome(provider, mode):
    asked = [quiet_tool(name, needs_approval=True) for name in ("pay", "refund", "close")]
    provider.replies(Reply(calls=list(map(call, ("note", "pay", "refund", "close")))), Reply("Ok"))
    agent = Agent("Desk", model=agents_model(provider), tools=[quiet_tool("note"), *asked])
    state = run_agent(mode, agent, "Go").to_state()
    pay, refund, _ = state.get_interruptions()
    state.approve(pay)
    state.reject(refund)
    state = run_agent(mode, agent, state).to_state()
    state.reject(state.get_interruptions()[0], always_reject=True)
    run_agent(mode, agent, state)
    first, second, third = runs = all_runs()
    assert [run.status for run in runs] == ["paused", "paused", "ok"]
    waiting = [("close", "paused"), ("note", "ok"), ("pay", "paused"), ("refund", "paused")]
    assert tool_statuses(first) == waiting
    assert tool_statuses(second) == [("pay", "ok"), ("refund", "blocked")]
    assert tool_statuses(third) == [("close", "blocked")]


@pytest.mark.parametrize("mode", MODES)
def test_an_approval_within_an_agent_that_is_a_tool(provider, mode):
    model = agents_model(provider)
    clerk = Agent("Clerk", model=model, tools=[quiet_tool("refund", needs_approval=True)])
    desk = Agent("Desk", model=model, tools=[clerk.as_tool("ask_clerk", "Asks the clerk.")])
    asks = [Reply(calls=[call("ask_clerk", input="Refund")]), Reply(calls=[call("refund")])]
    provider.replies(*asks, Reply("I may not."), Reply("Sorry."))
    state = run_agent(mode, desk, "Go").to_state()
    state.reject(state.get_interruptions()[0])
    run_agent(mode, desk, state)
    paused, resumed = all_runs()
    assert (paused.status, resumed.status) == ("paused", "ok")
    assert tool_statuses(paused) == [("ask_clerk", "paused"), ("refund", "paused")]
    assert tool_statuses(resumed) == [("ask_clerk", "ok"), ("refund", "blocked")]


def test_a_tool_that_returns_nothing_is_no_pause(provider):
    @function_tool
    def note() -> None:
        pass

    provider.replies(Reply(calls=[call("note")]), Reply("Noted"))
    Runner.run_sync(Agent("Desk", model=agents_model(provider), tools=[note]), "Note it")
    assert {each.status for each in only_run().spans} == {"ok"}


@pytest.mark.parametrize("api", ["responses", "chat"])
@pytest.mark.parametrize("mode", MODES)
def test_a_refused_request_fails_the_run_and_is_free(provider, mode, api):
    provider.replies(Reply("Slow down", status=429))
    with pytest.raises(openai.RateLimitError):
        run_agent(mode, Agent("Desk", model=agents_model(provider, api)), "Hello")
    run = only_run()
    assert (run.status, run.error.type) == ("error", "RateLimitError")
    assert run.cause_span_id == span(run, "model").id
    assert (run.cost_usd, run.cost_complete) == (0, True)


def test_a_run_begun_in_an_except_block_is_not_failed_by_it(provider):
    try:
        raise KeyError("earlier")
    except KeyError:
        Runner.run_sync(Agent("Desk", model=agents_model(provider)), "Hello")
    assert {each.status for each in only_run().spans} == {"ok"}


@pytest.mark.parametrize("streamed", [False, True])
def test_cancelling_in_a_slow_tool_keeps_the_cost_so_far(provider, streamed):
    provider.replies(Reply(calls=[call("slow")]))

    async def main():
        entered = asyncio.Event()

        @function_tool
        async def slow() -> str:
            entered.set()
            await asyncio.sleep(100)

        agent = Agent("Desk", model=agents_model(provider), tools=[slow])
        if streamed:
            result = Runner.run_streamed(agent, "Hello")
            task, cancel = result.run_loop_task, result.cancel
        else:
            task = asyncio.create_task(Runner.run(agent, "Hello"))
            cancel = task.cancel
        await entered.wait()
        cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert_tree(
        only_run(),
        """
        chain Desk [cancelled]
          agent Desk [cancelled]
            model gpt-5-2025-08-07
            tool slow [cancelled]
        """,
    )
    assert_billed(provider, only_run())


@pytest.mark.parametrize("api", ["responses", "chat"])
@pytest.mark.parametrize("mode", MODES)
def test_nothing_that_the_sdk_withholds_is_stored(provider, mode, api, sees_replies):
    config = RunConfig(trace_include_sensitive_data=False)
    run_agent(mode, triage_agent(provider, api, tool_raises=True), QUESTION, run_config=config)
    run = only_run()
    stored = stored_bytes()
    assert b"Triage" in stored
    for secret in (b"March", b"refunded", b"ledger is down", b"Route the customer"):
        assert secret not in stored
    assert run.usage.input_tokens == 3300
    assert run.cost_complete == (api == "chat" or sees_replies)
    assert all(call.cost_usd or call.cost_note for call in spans(run, "model"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("is_list", [False, True])
def test_a_run_that_is_blocked_before_any_call_has_its_question(provider, mode, shown, is_list):
    @agents.input_guardrail(run_in_parallel=False)
    def on_topic(context, agent, given):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    agent = Agent("Desk", model=agents_model(provider), input_guardrails=[on_topic])
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    given = [*earlier, {"role": "user", "content": QUESTION}] if is_list else QUESTION
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        run_agent(mode, agent, given, run_config=RunConfig(trace_include_sensitive_data=shown))
    run = only_run()
    assert (run.name, run.status, run.question) == ("Desk", "blocked", QUESTION if shown else None)
    assert shown or b"March" not in stored_bytes()


@pytest.mark.parametrize("streamed", [False, True])
def test_so_has_one_that_is_running_or_is_cancelled_in_its_first_call(provider, streamed):
    async def main():
        async def hang(request):
            entered.set()
            await asyncio.Event().wait()

        entered, agent = asyncio.Event(), Agent("Desk", model=agents_model(provider))
        agent.model._client._client.event_hooks["request"].append(hang)
        if streamed:
            task = Runner.run_streamed(agent, QUESTION).run_loop_task
        else:
            task = asyncio.create_task(Runner.run(agent, QUESTION))
        await entered.wait()
        assert (only_run().status, only_run().question) == ("running", QUESTION)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(main())
    assert (only_run().status, only_run().question) == ("cancelled", QUESTION)


@pytest.mark.parametrize("in_agent", [False, True])
def test_a_tool_that_passes_on_an_mcp_error_has_failed(provider, in_agent):
    async def refund(order: int):
        async with mcp.Client(mcp_shop.server) as client:
            return await client.call_tool("refund", {"order": order})

    provider.replies(*(Reply(calls=[call("refund", order=n)]) for n in (7, -1)), Reply("Done"))
    with spanloom.start_run("job"):
        if in_agent:
            tools = [function_tool(refund)]
            run_agent("async", Agent("Desk", model=agents_model(provider), tools=tools), "Go")
        else:
            for order in 7, -1:
                asyncio.run(spanloom.trace(kind="tool")(refund)(order))
    good, bad = spans(only_run(), "tool")
    assert (good.status, bad.status, "refund" in bad.error.message) == ("ok", "error", True)


def test_a_failure_is_withheld_too(provider):
    provider.replies(Reply("Bad request about March", status=400))
    config = RunConfig(trace_include_sensitive_data=False)
    with pytest.raises(openai.BadRequestError):
        Runner.run_sync(Agent("Desk", model=agents_model(provider)), QUESTION, run_config=config)
    assert only_run().error.type == "BadRequestError"
    assert spanloom.search_runs(text="March") == []
