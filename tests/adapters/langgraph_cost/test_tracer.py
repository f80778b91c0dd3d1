"""One graph traced without `autolog()`."""

import asyncio
import threading
from pathlib import Path
from typing import TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy

import spanloom
from spanloom_langgraph_cost import Tracer, instrument, uninstrument
from support.apps.modes import GRAPH_MODES, run_graph
from support.apps.research import CONFIG, QUESTION, research_graph
from support.cli import cli, cli_json
from support.provider.clients import chat_openai
from support.runs import assert_billed, assert_tree, only_run


class State(TypedDict, total=False):
    count: int


def counting_graph(**options):
    def add(state):
        return Command(update={"count": state["count"] + 1}, goto="check")

    graph = StateGraph(State).add_node(add, destinations=("check",)).add_edge(START, "add")
    graph.add_node("check", lambda state: None)
    graph.add_conditional_edges("check", lambda s: "add" if s["count"] < 2 else END, ["add", END])
    return graph.compile(**options)


@pytest.mark.parametrize("mode", GRAPH_MODES)
def test_steps_are_there_when_invoke_returns(provider, mode):
    run_graph(mode, instrument(research_graph(provider), tracer := Tracer()), QUESTION, CONFIG)
    steps = tracer.get_trace().steps
    assert [(s.node, s.attempt, s.status, s.tokens_in, s.tokens_out) for s in steps] == [
        ("plan", 1, "ok", 300, 40),
        *[("research", 1, "ok", 2400, 380)] * 3,
        ("fact_check", 1, "error", 0, 0),
        ("fact_check", 2, "error", 0, 0),
        ("fact_check", 3, "ok", 0, 0),
        ("writer", 1, "ok", 0, 0),
        ("writer/write", 1, "ok", 1500, 220),
        ("approve", 1, "paused", 0, 0),
    ]
    assert sum(step.cost for step in steps) == pytest.approx(provider.billed)
    assert (steps[7].cost, steps[7].inclusive_cost) == (0, steps[8].cost)
    assert list(Path().iterdir()) == []


def test_parallel_time_is_not_summed(provider):
    graph, together = research_graph(provider), threading.Barrier(3)
    script = provider.script

    def in_step(request):
        if request.user.startswith("Research"):
            together.wait(60)
        return script(request)

    provider.script = in_step
    instrument(graph, tracer := Tracer()).invoke(QUESTION, CONFIG)
    trace = tracer.get_trace()
    row, times = trace.nodes[0], [s.latency_ms for s in trace.steps if s.node == "research"]
    assert (row.node, row.executions, row.tokens_in) == ("research", 3, 7200)
    assert max(times) - 0.01 <= row.latency_ms < sum(times)


def test_a_loop_with_command_routing_and_its_topology():
    instrument(counting_graph(), tracer := Tracer()).invoke({"count": 0})
    trace = tracer.get_trace()
    assert [f"{s.step} {s.node}" for s in trace.steps] == ["1 add", "2 check", "3 add", "4 check"]
    edges = trace.run.spans[0].attrs["topology"]["edges"]
    assert {"source": "check", "target": "__end__", "conditional": True} in edges


@pytest.mark.parametrize("mode", GRAPH_MODES)
@pytest.mark.parametrize("where", ["interrupt_before", "interrupt_after"])
def test_a_static_interrupt_is_a_pause(mode, where):
    graph = counting_graph(checkpointer=InMemorySaver(), **{where: ["add"]})
    instrument(graph, tracer := Tracer())
    run_graph(mode, graph, {"count": 1}, CONFIG)
    run_graph(mode, graph, None, CONFIG)
    resumed, paused = (trace.run for trace in tracer.get_traces())
    assert (paused.status, resumed.status, resumed.resumes) == ("paused", "ok", paused.id)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_functional_api(provider, asynchronous):
    model, failures = chat_openai(provider), [ConnectionError()]

    def work(topic):
        if topic == "wind" and failures:
            raise failures.pop()
        return model.invoke(topic).text

    async def work_async(topic):
        return work(topic)

    retry = RetryPolicy(initial_interval=0.001, jitter=False)
    research = task(name="research", retry_policy=retry)(work_async if asynchronous else work)

    async def report_async(topics):
        return await asyncio.gather(*map(research, topics))

    def report(topics):
        return [each.result() for each in list(map(research, topics))]

    graph = instrument(entrypoint()(report_async if asynchronous else report), tracer := Tracer())
    run_graph("async" if asynchronous else "sync", graph, ["tides", "wind"])
    trace = tracer.get_trace()
    outer, *inner = trace.steps
    assert {step.node for step in inner} == {f"{outer.node}/research"}
    assert sorted((s.attempt, s.status, s.calls) for s in inner) == [
        (1, "error", 0),
        (1, "ok", 1),
        (2, "ok", 1),
    ]
    assert (outer.cost, outer.inclusive_cost) == (0, pytest.approx(provider.billed))


def test_memory_is_bounded_and_the_store_gets_everything():
    graph = instrument(counting_graph(), tracer := Tracer("traces/agent.jsonl", max_runs=2))
    for count in range(1, 6):
        graph.invoke({"count": count})
    assert [trace.run.question for trace in tracer.get_traces()] == ["5", "4"]
    assert len(cli_json("summary", "traces/agent.jsonl")) == 5
    assert not Path("spanloom.db").exists()


def test_beside_autolog_nothing_is_recorded_twice(provider, autolog):
    graph = instrument(instrument(research_graph(provider), tracer := Tracer()), tracer)
    graph.invoke(QUESTION, CONFIG)
    assert tracer.get_trace().run == only_run()
    assert_billed(provider, only_run())


def test_inside_a_larger_run_the_tracer_gets_the_graph_alone(autolog):
    graph = instrument(counting_graph(name="count"), tracer := Tracer())
    with spanloom.start_run("request"):
        graph.invoke({"count": 1})
    assert (only_run().name, only_run().span_count) == ("request", 4)
    assert_tree(tracer.get_trace().run, "chain count\n  node add (step 1)\n  node check (step 2)")


def test_callbacks_given_to_invoke_do_not_displace_it():
    graph = instrument(counting_graph(), tracer := Tracer())
    graph.invoke({"count": 1}, {"callbacks": [BaseCallbackHandler()]})
    assert len(tracer.get_trace().steps) == 2


def test_uninstrument_leaves_the_graph_as_it_was():
    graph = counting_graph().with_config(callbacks=[BaseCallbackHandler()])
    config, nodes = dict(graph.config), dict(graph.nodes)
    uninstrument(instrument(graph, tracer := Tracer())).invoke({"count": 1})
    assert (graph.config, graph.nodes) == (config, nodes)
    with pytest.raises(spanloom.RunNotFoundError, match="no run yet"):
        tracer.get_trace()


def test_a_graph_that_is_not_compiled_is_refused():
    with pytest.raises(spanloom.SettingError, match=r"compile\(\)"):
        instrument(StateGraph(State), Tracer())


def test_summary_prints_the_steps_and_the_nodes(provider, autolog):
    research_graph(provider).invoke(QUESTION, CONFIG)
    rows = [line.split() for line in cli("summary", "last").out.splitlines()]
    assert rows[2][:4] + rows[2][6:] == [
        "1",
        "plan",
        "1",
        "ok",
        "1",
        "300",
        "40",
        *["$0.000775"] * 2,
    ]
    [research] = [row for row in rows if row[:1] == ["research"]]
    assert (research[1], research[-1]) == ("3", "$0.01694")


def test_a_node_of_ones_own_has_no_step_in_the_summary():
    with spanloom.start_run("by hand"), spanloom.span("plan", kind="node"):
        pass
    shown = cli("summary", "last").out
    assert ("plan" in shown, "None" in shown) == (True, False)
