"""Subgraphs, teams of agents and breakpoints, of which LangGraph's callbacks say little."""

import asyncio
import gc
import importlib.metadata
import weakref
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableParallel
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import Command
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from spanloom._reports.graphs import graphs
from support.apps.modes import GRAPH_MODES, run_graph
from support.cli import cli, cli_json
from support.provider import Reply, call
from support.provider.clients import chat_openai
from support.runs import all_runs, assert_billed, assert_tree, only_run, spans

pytestmark = [
    pytest.mark.usefixtures("autolog"),
    pytest.mark.filterwarnings("ignore:create_react_agent has been moved"),
]
ASKED = {"messages": [("user", "What is 1 + 1?")]}
CONFIG = {"configurable": {"thread_id": "1"}}


def in_a_row(nodes, **options):
    graph = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes))).compile(**options)


def idle(state):
    return {}


def speaker(model):
    return lambda state: {"messages": [model.invoke(state["messages"])]}


def edges(of):
    [graph] = [each for each in graphs([only_run()]) if each.of == of]
    names = [vertex.name for vertex in graph.vertices]
    return {f"{names[edge.source]} > {names[edge.target]}": edge.count for edge in graph.edges}


def calls_by_agent():
    return {row["key"]: row["calls"] for row in cli_json("cost", "last", "--by", "agent")}


@pytest.mark.parametrize("way", ["gather", "batch", "parallel"])
def test_unnamed_subgraphs_side_by_side_are_subtrees(provider, way):
    inner = in_a_row({"draft": speaker(chat_openai(provider)), "check": idle})

    async def fan_out(state):
        if way == "gather":
            await asyncio.gather(*(inner.ainvoke(state) for _ in range(3)))
        elif way == "batch":
            await inner.abatch([state] * 3)
        else:
            await RunnableParallel(a=inner, b=inner, c=inner).ainvoke(state)

    run_graph("async", in_a_row({"fan_out": fan_out, "join": idle}, name="outer"), ASKED)
    subtree = """
    chain LangGraph
      node draft (step 1)
        model gpt-5
      node check (step 2)"""
    tree = f"chain outer\n  node fan_out (step 1){subtree * 3}\n  node join (step 2)"
    assert_tree(only_run(), tree)
    rows = [line for line in cli("show").out.splitlines() if "chain LangGraph" in line]
    assert [row.split()[-1] for row in rows] == ["$0.00225"] * 3
    assert edges("nodes") == {
        "start > fan_out": 1,
        "fan_out > draft": 3,
        "draft > check": 3,
        "check > join": 1,
        "join > end": 1,
    }


def test_a_node_goes_on_from_the_end_of_each_graph_that_it_calls():
    async def both(state):
        await asyncio.gather(*(in_a_row({name: idle}).ainvoke(state) for name in "ab"))

    run_graph("async", in_a_row({"both": both, "join": idle}), ASKED)
    assert {"a > join", "b > join"} < edges("nodes").keys()


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.mark.parametrize("mode", GRAPH_MODES)
def test_a_supervisor_and_its_worker(provider, mode):
    model = chat_openai(provider, stream_usage=True)
    provider.replies(
        Reply(calls=[call("transfer_to_math")]),
        Reply(calls=[call("add", a=1, b=1)]),
        Reply("2"),
        Reply("It is 2."),
    )
    team = create_supervisor([create_react_agent(model, [add], name="math")], model=model)
    run_graph(mode, team.compile(name="team"), ASKED)
    assert_tree(
        run := only_run(),
        """
        chain team
          node supervisor (step 1)
            agent supervisor
              node agent (step 1)
                model gpt-5
              node tools (step 2)
                handoff math (from supervisor)
          node math (step 2)
            agent math
              node agent (step 1)
                model gpt-5
              node tools (step 2)
                tool add
              node agent (step 3)
                model gpt-5
              handoff supervisor (from math)
          node supervisor (step 3)
            agent supervisor
              node agent (step 1)
                model gpt-5
        """,
    )
    assert_billed(provider, run)
    assert (run.answer, calls_by_agent()) == ("It is 2.", {"supervisor": 2, "math": 2})
    assert list(edges("agents")) == [
        "start > supervisor",
        "supervisor > math",
        "math > add",
        "math > supervisor",
        "supervisor > end",
    ]


def own_agent(model, tools, name):
    nodes = {"think": speaker(model)} | ({"act": ToolNode(tools)} if tools else {})
    return in_a_row(nodes, name=name)


MAKERS = pytest.mark.parametrize("make", [create_react_agent, create_agent, own_agent])


def handoffs():
    return [(each.attrs["from"], each.attrs["to"]) for each in spans(only_run(), "handoff")]


@MAKERS
def test_workers_of_any_make(provider, make):
    model = chat_openai(provider)
    to_ann, to_bob = (Reply(calls=[call(f"transfer_to_{name}")]) for name in ("ann", "bob"))
    provider.replies(to_ann, Reply("2"), to_bob, Reply("2"), Reply("It is 2."))
    workers = [make(model, [], name=name) for name in ("ann", "bob")]
    options = {"supervisor_name": "boss", "include_agent_name": "inline"}
    create_supervisor(workers, model=model, **options).compile().invoke(ASKED)
    assert calls_by_agent() == {"boss": 3, "ann": 1, "bob": 1}
    assert handoffs() == [("boss", "ann"), ("ann", "boss"), ("boss", "bob"), ("bob", "boss")]
    assert spans(only_run(), "chain") == only_run().spans[:1]


@MAKERS
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_swarm(provider, make, mode):
    model = chat_openai(provider)
    provider.replies(Reply(calls=[call("ask_a_colleague")]), Reply("2"))
    to_bob = create_handoff_tool(agent_name="Bob", name="ask_a_colleague")
    members = [make(model, [to_bob], name="Ann"), make(model, [], name="Bob")]
    run_graph(mode, create_swarm(members, default_active_agent="Ann").compile(), ASKED)
    assert (calls_by_agent(), handoffs()) == ({"Ann": 1, "Bob": 1}, [("Ann", "Bob")])
    assert list(edges("agents")) == ["start > Ann", "Ann > Bob", "Bob > end"]
    assert spans(only_run(), "chain") == only_run().spans[:1]


def test_a_tool_that_jumps_to_another_agent_hands_off(provider):
    @tool
    def escalate(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Get a person."""
        update = {"messages": [ToolMessage("Passed on", tool_call_id=call_id)]}
        return Command(goto="sales", update=update, graph=Command.PARENT)

    model = chat_openai(provider)
    provider.replies(Reply(calls=[call("escalate")]), Reply("2"))
    graph = StateGraph(MessagesState).add_node("desk", create_agent(model, [escalate]))
    graph.add_node("sales", create_react_agent(model, [])).add_edge(START, "desk")
    graph.compile().invoke(ASKED)
    assert (calls_by_agent(), handoffs()) == ({"desk": 1, "sales": 1}, [("desk", "sales")])


def test_a_react_agent_alone_is_the_main_agent(provider):
    create_react_agent(chat_openai(provider), [add], name="math").invoke(ASKED)
    assert_tree(only_run(), "agent math\n  node agent (step 1)\n    model gpt-5")


@pytest.mark.parametrize("mode", GRAPH_MODES)
@pytest.mark.parametrize("stop", [{"interrupt_before": ["send"]}, {"interrupt_after": ["draft"]}])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_breakpoint_is_a_pause(mode, stop, is_nested):
    nodes, saver = {"draft": idle, "send": idle}, InMemorySaver()
    graph = in_a_row(nodes, checkpointer=None if is_nested else saver, **stop)
    graph = in_a_row({"inner": graph}, checkpointer=saver) if is_nested else graph
    run_graph(mode, graph, ASKED, CONFIG)
    assert is_nested or "Next: send" in cli("show").out
    run_graph(mode, graph, None, CONFIG)
    paused, resumed = all_runs()
    assert (paused.status, resumed.status, resumed.resumes) == ("paused", "ok", paused.id)


def test_so_is_one_that_the_call_sets_unless_nothing_is_left_to_run():
    graph = in_a_row({"draft": idle, "send": idle}, checkpointer=InMemorySaver())
    for given in ASKED, None:
        graph.invoke(given, CONFIG, interrupt_after="*")
    assert graph.get_state(CONFIG).next == ()
    assert [run.status for run in all_runs()] == ["paused", "ok"]


def test_a_graph_with_a_breakpoint_is_not_kept_alive():
    graph = in_a_row({"a": idle, "b": idle}, checkpointer=InMemorySaver(), interrupt_before=["b"])
    graph.invoke(ASKED, CONFIG)
    next(graph.stream(ASKED, CONFIG))
    kept = weakref.ref(graph)
    del graph
    gc.collect()
    gc.collect()
    assert kept() is None


def test_a_graph_whose_frame_is_not_found_warns_once(monkeypatch, warned):
    graph = StateGraph(MessagesState).add_node("idle", lambda state: None).add_edge(START, "idle")
    graph.compile().invoke({"messages": []})
    assert warned() == []
    monkeypatch.setattr("spanloom_langchain._langgraph._RUNNERS", ())
    for _ in range(2):
        graph.compile().invoke({"messages": []})
    [warning] = warned()
    assert f"LangGraph {importlib.metadata.version('langgraph')}" in warning
