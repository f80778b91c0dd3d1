"""Interrupts and jumps travel as exceptions, but are no failures."""

import asyncio
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import spanloom
from support.apps.modes import GRAPH_MODES, run_graph
from support.provider import Reply, call
from support.provider.clients import chat_openai
from support.runs import all_runs, assert_billed, assert_tree, only_run

pytestmark = pytest.mark.usefixtures("autolog")
CONFIG = {"configurable": {"thread_id": "1"}}


class State(TypedDict, total=False):
    text: str


def asking_graph():
    graph = StateGraph(State).add_node("ask", lambda state: {"text": interrupt("Sure?")})
    return graph.add_edge(START, "ask").compile(InMemorySaver(), name="form")


@pytest.mark.parametrize("mode", GRAPH_MODES)
@pytest.mark.parametrize("place", ["tool", "node"])
def test_an_interrupt_in_a_tool_or_in_middleware_pauses(provider, mode, place):
    @tool
    def refund(amount: int) -> str:
        """Pay back."""
        return interrupt(f"refund {amount}?") if place == "tool" else "done"

    provider.replies(Reply(calls=[call("refund", amount=49)]), Reply("Refunded"))
    middleware = [HumanInTheLoopMiddleware({"refund": True})] * (place == "node")
    model = chat_openai(provider, stream_usage=True)
    agent = create_agent(model, [refund], middleware=middleware, checkpointer=InMemorySaver())
    run_graph(mode, agent, {"messages": [("user", "Refund me")]}, CONFIG)
    run_graph(mode, agent, Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    paused, resumed = all_runs()
    [cause] = [each for each in paused.spans if each.id == paused.cause_span_id]
    assert (paused.status, paused.error_count, cause.kind) == ("paused", 0, place)
    assert "49" in str(cause.attrs["question"])
    assert (resumed.status, resumed.resumes, resumed.answer) == ("ok", paused.id, "Refunded")
    assert_billed(provider, paused, resumed)


@pytest.mark.parametrize("mode", GRAPH_MODES)
def test_a_jump_to_the_parent_graph_is_ok(mode):
    inner = StateGraph(State).add_node("leave", lambda _: Command(graph=Command.PARENT, goto="b"))
    graph = StateGraph(State).add_node("a", inner.add_edge(START, "leave").compile())
    graph.add_node("b", lambda _: {"text": "done"}).add_edge(START, "a")
    run_graph(mode, graph.compile(name="jump"), {"text": ""})
    tree = "chain jump\n  node a (step 1)\n    node leave (step 1)\n  node b (step 2)"
    assert_tree(only_run(), tree)


def test_a_new_question_on_a_paused_thread_resumes_nothing():
    graph = asking_graph()
    graph.invoke({"text": "a"}, CONFIG)
    graph.invoke({"text": "b"}, CONFIG)
    assert [run.resumes for run in all_runs()] == [None, None]


@pytest.mark.parametrize(("answered", "status"), [(False, "paused"), (True, "ok")])
def test_a_block_is_paused_while_an_invocation_in_it_waits(answered, status):
    graph = asking_graph()
    with spanloom.start_run("request"):
        graph.invoke({"text": "a"}, CONFIG)
        if answered:
            graph.invoke(Command(resume="yes"), CONFIG)
    assert only_run().status == status


def test_a_traced_helper_nests_under_its_async_node():
    @spanloom.trace
    async def helper(name):
        await asyncio.sleep(0)

    graph = StateGraph(State)
    for name in "ab":

        async def node(state, name=name):
            await helper(name)

        graph.add_node(name, node).add_edge(START, name)
    asyncio.run(graph.compile().ainvoke({"text": ""}))
    spans = only_run().spans
    names = {each.id: each.name for each in spans}
    helpers = [(names[s.parent_id], s.input["name"]) for s in spans if s.name == "helper"]
    assert sorted(helpers) == [("a", "a"), ("b", "b")]
