"""Every node's tokens and dollars equal the provider's ledger, however the graph runs."""

import asyncio
import itertools
import operator
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send

from spanloom.reports import cost_rows
from spanloom_langgraph_cost import Trace, Tracer, instrument
from support.apps.modes import GRAPH_MODES, run_graph
from support.provider import Reply, Tokens
from support.provider.clients import chat_anthropic, chat_openai
from support.runs import all_runs

pytestmark = pytest.mark.slow


@dataclass
class Node:
    calls: int = 1
    failures: int = 0
    copies: int = 1
    inner: list | None = None


class State(TypedDict):
    label: Annotated[str, lambda old, new: new]
    done: Annotated[list, operator.add]


def layers_of(nodes):
    return st.lists(st.lists(nodes, min_size=1, max_size=2), min_size=1, max_size=2)


LEAVES = st.builds(Node, st.integers(0, 2), st.integers(0, 2), st.integers(1, 3))
SUBGRAPHS = st.builds(Node, copies=st.integers(1, 2), inner=layers_of(LEAVES))
DEEPER = st.builds(Node, inner=layers_of(LEAVES | SUBGRAPHS))


def build(layers, models, path=""):
    """Each prompt names the run and the node that sends it, so the ledger knows who owes."""
    graph, before = StateGraph(State), START
    retry = RetryPolicy(initial_interval=0.001, jitter=False, max_attempts=3)
    for depth, layer in enumerate(layers):
        named = {f"n{depth}{place}": node for place, node in enumerate(layer)}
        graph.add_node(join := f"join{depth}", lambda state: None)
        for name, node in named.items():
            if node.inner:
                graph.add_node(name, build(node.inner, models, f"{path}{name}/"))
            else:
                graph.add_node(name, worker(node, path + name, models), retry_policy=retry)
            graph.add_edge(name, join)

        def fan_out(state, named=named):
            return [Send(name, state) for name, node in named.items() for _ in range(node.copies)]

        graph.add_conditional_edges(before, fan_out, list(named))
        before = join
    return graph.compile()


def worker(node, path, models):
    attempts = Counter()

    def prompts(state):
        return zip(itertools.cycle(models), [f"{state['label']} {path}"] * node.calls)

    def maybe_fail(config):
        attempts[execution := config["metadata"]["langgraph_checkpoint_ns"]] += 1
        if attempts[execution] <= node.failures:
            raise ConnectionError

    def work(state, config):
        for model, prompt in prompts(state):
            model.invoke(prompt)
        maybe_fail(config)

    async def work_async(state, config):
        await asyncio.gather(*(model.ainvoke(prompt) for model, prompt in prompts(state)))
        maybe_fail(config)

    return RunnableLambda(work, work_async)


@pytest.fixture
def models(provider):
    return [chat_openai(provider, stream_usage=True), chat_anthropic(provider)]


def script(request):
    noise = zlib.crc32(request.user.encode())
    return Reply("ok", tokens=Tokens(500 + noise % 997, 1 + noise % 89, cache_read=noise % 499))


def assert_nodes_equal_ledger(provider, traces):
    billed = defaultdict(lambda: [0, 0, 0.0])
    for entry in provider.ledger:
        key, figures = entry.request.user, (entry.tokens.input, entry.tokens.output, entry.usd)
        billed[key] = list(map(operator.add, billed[key], figures))
    expected = {key: pytest.approx(figures) for key, figures in billed.items()}
    from_steps, from_report = {}, {}
    for trace in traces:
        label = trace.run.spans[0].input["label"]
        for node in (each for each in trace.nodes if each.calls):
            from_steps[f"{label} {node.node}"] = [node.tokens_in, node.tokens_out, node.cost]
        for row in cost_rows([trace.run], "node"):
            usage = row.usage
            from_report[f"{label} {row.key}"] = [
                usage.input_tokens,
                usage.output_tokens,
                row.cost_usd,
            ]
    assert from_steps == expected
    assert from_report == expected


@pytest.mark.parametrize("mode", GRAPH_MODES)
@settings(max_examples=10)
@given(layers=layers_of(LEAVES | SUBGRAPHS | DEEPER))
def test_random_graphs(provider, models, mode, layers):
    provider.reset()
    provider.script = script
    run_graph(mode, instrument(build(layers, models), tracer := Tracer()), {"label": "only"})
    assert_nodes_equal_ledger(provider, tracer.get_traces())


@pytest.mark.parametrize("by", ["tasks", "threads"])
def test_two_hundred_runs_at_once(provider, models, autolog, by):
    provider.script = script
    layers = [[Node(copies=2), Node(inner=[[Node(failures=1)]])]]
    graph = instrument(build(layers, models), tracer := Tracer(max_runs=200))
    inputs = [{"label": f"run{number}"} for number in range(200)]

    async def main():
        await asyncio.gather(*map(graph.ainvoke, inputs))

    if by == "tasks":
        asyncio.run(main())
    else:
        with ThreadPoolExecutor(200) as pool:
            list(pool.map(graph.invoke, inputs))
    assert len(provider.ledger) == 800
    assert_nodes_equal_ledger(provider, tracer.get_traces())
    assert_nodes_equal_ledger(provider, map(Trace, all_runs()))
