"""Pydantic AI's tools and output functions are answered from the recording."""

import asyncio
import dataclasses
import datetime

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    ModelRetry,
    RunContext,
    TextOutput,
    Tool,
    ToolDefinition,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import spanloom
from spanloom.testing import outline
from support.effects import effect, effects
from support.provider import Reply, call, clients
from support.replays import last_recorded

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]


def agent_of(provider, **options):
    client = OpenAIProvider(openai_client=clients.plain_openai(provider, is_async=True))
    return Agent(OpenAIChatModel("gpt-5", provider=client), name="desk", **options)


def results_in(run):
    parts = [part for message in run.all_messages() for part in message.parts]
    returns = [part for part in parts if part.part_kind == "tool-return"]
    return [(part.tool_name, part.outcome, part.content, part.metadata) for part in returns]


class Receipt(BaseModel):
    order: int
    day: datetime.date


def refund(order: int) -> Receipt:
    effect("refund")
    if order < 0:
        raise ModelRetry("No such order.")
    return Receipt(order=order, day=datetime.date(2026, 1, 2))


def test_results_retries_failures_and_toolsets_come_back(provider, replaying):
    def closed():
        effect()
        raise ToolFailed("Closed today.")

    async def rich():
        effect()
        return ToolReturn("done", content="See above.", metadata={"at": (1, 2)})

    def work():
        toolsets = [FunctionToolset([closed, rich]).prefixed("shop")]
        agent = agent_of(provider, tools=[refund], toolsets=toolsets, retries=3)
        run = asyncio.run(agent.run("Go"))
        return run.output, results_in(run), run.usage.tool_calls

    provider.replies(
        Reply(calls=[call("refund", order=-1)]),
        Reply(calls=[call("refund", order="x")]),
        Reply(calls=[call("refund", order=7), call("shop_closed"), call("shop_rich")]),
        Reply(calls=[call("made_up")]),
        Reply("Done."),
    )
    first = work()
    tree, recorded = outline(spanloom.get_run("last")), last_recorded()
    assert len(effects()) == 4
    with replaying() as session:
        assert work() == first
    assert (effects(), session.player.notes) == ([], [])
    assert outline(spanloom.get_run("last")) == tree
    with replaying(recorded=recorded, run_tools=["refund"]):
        assert work() == first
    assert effects() == ["refund", "refund"]


def test_an_error_that_ended_the_run_ends_the_replay(provider, replaying):
    def crash():
        effect()
        raise KeyError("ledger")

    provider.replies(Reply(calls=[call("crash")]))
    with pytest.raises(KeyError):
        asyncio.run(agent_of(provider, tools=[crash]).run("Go"))
    assert effects()
    with replaying(), pytest.raises(KeyError, match="ledger"):
        asyncio.run(agent_of(provider, tools=[crash]).run("Go"))
    assert effects() == []


def test_a_hook_does_not_change_a_result_twice(provider, replaying):
    @dataclasses.dataclass
    class Signing(AbstractCapability):
        async def after_tool_execute(self, ctx, *, result, **step):
            return f"{result}, signed"

        async def wrap_output_process(self, ctx, *, output, handler, **step):
            return f"{await handler(output)}, sealed"

    def shout(text: str):
        effect()
        return text.upper()

    def work():
        options = {"capabilities": [Signing()], "output_type": TextOutput(shout)}
        return asyncio.run(agent_of(provider, tools=[refund], **options).run("Go")).output

    provider.replies(Reply(calls=[call("refund", order=7)]), Reply("Done."))
    assert (work(), len(effects())) == ("DONE., sealed", 2)
    with replaying():
        assert work() == "DONE., sealed"
    assert effects() == []


@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_output_function_gives_the_program_its_own_class(provider, replaying, is_streamed):
    async def work():
        agent = agent_of(provider, output_type=[refund])
        if not is_streamed:
            return (await agent.run("Go")).output
        async with agent.run_stream("Go") as stream:
            return [output async for output in stream.stream_output(debounce_by=None)][-1]

    orders = [7] if is_streamed else [-1, 7]
    provider.replies(*(Reply(calls=[call("final_result", order=order)]) for order in orders))
    first = asyncio.run(work())
    assert effects()
    with replaying():
        assert asyncio.run(work()) == first == Receipt(order=7, day=datetime.date(2026, 1, 2))
    assert effects() == []


def resumed(agent, decide):
    with spanloom.start_run("job"):
        paused = asyncio.run(agent.run("Go"))
        results = decide(paused.output)
        if results is None:
            return paused.output.metadata
        history = paused.all_messages()
        done = asyncio.run(agent.run(message_history=history, deferred_tool_results=results))
        return paused.output.metadata, results_in(done)


def test_approvals_are_asked_for_again_and_then_answered(provider, replaying):
    def pay(ctx: RunContext):
        effect()
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"why": "large"})
        return "paid"

    def work():
        tools = [pay, Tool(refund, requires_approval=True)]
        agent = agent_of(provider, tools=tools, output_type=[str, DeferredToolRequests])
        return resumed(agent, lambda asked: asked.build_results(approve_all=True))

    provider.replies(Reply(calls=[call("pay"), call("refund", order=7)]), Reply("Done."))
    first = work()
    assert (list(first[0].values()), len(effects())) == ([{"why": "large"}], 3)
    with replaying():
        assert work() == first
    assert effects() == []


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("finisher", ["none", "traced", "plain"])
def test_a_deferred_call_is_finished_only_by_a_traced_function(
    provider, replaying, is_external, finisher
):
    name = f"ship_{finisher}"

    def defer():
        effect()
        raise CallDeferred({"queue": "slow"})

    def finish():
        effect()
        return "shipped"

    def decide(asked):
        if finisher == "none":
            return None
        run = spanloom.trace(name, kind="tool")(finish) if finisher == "traced" else finish
        return DeferredToolResults(calls={asked.calls[0].tool_call_id: run()})

    def work():
        external = ExternalToolset([ToolDefinition(name=name)])
        toolset = external if is_external else FunctionToolset([Tool(defer, name=name)])
        options = {"toolsets": [toolset], "output_type": [str, DeferredToolRequests]}
        return resumed(agent_of(provider, **options), decide)

    provider.replies(Reply(calls=[call(name)]), Reply("Done."))
    first = work()
    effects()
    with replaying(stops=f"--run-tool {name}" if finisher == "plain" else None):
        assert work() == first
    assert effects() == []
