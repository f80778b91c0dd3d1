"""Both frameworks in one run."""

import asyncio

import pytest

import spanloom
from support.apps.mixed import agent_with_chain, graph_with_agent
from support.apps.modes import GRAPH_MODES, MODES, run_agent, run_graph
from support.cli import cli
from support.provider import Reply
from support.provider.clients import chat_openai
from support.runs import all_runs, assert_billed, assert_tree, only_run, spans

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]

AGENT = """chain Interpreter
  agent Interpreter
    model gpt-5-2025-08-07
    tool translate
      chain translation
        chain ChatPromptTemplate
        model claude-opus-5
        chain StrOutputParser
    model gpt-5-2025-08-07"""
GRAPH = "chain front_desk\n  node ask (step 1)\n    " + AGENT.replace("\n", "\n    ")


@pytest.mark.parametrize("mode", MODES)
def test_an_agents_tool_calls_a_chain(provider, mode):
    run_agent(mode, agent_with_chain(provider), "Greet them")

    assert_tree(only_run(), AGENT)
    assert_billed(provider, only_run())


@pytest.mark.parametrize("mode", GRAPH_MODES)
def test_a_node_runs_an_agent(provider, mode):
    graph = graph_with_agent(provider, asynchronous=mode.startswith("a"))
    run_graph(mode, graph, {"question": "Greet them"})

    run = only_run()
    assert_tree(run, GRAPH)
    assert (run.question, run.answer) == ("Greet them", "God morgen")
    assert_billed(provider, run)


def test_fifty_runs_at_once_stay_apart(provider):
    graph = graph_with_agent(provider, asynchronous=True)

    async def ask(number):
        config = {"configurable": {"thread_id": f"thread {number}"}}
        await graph.ainvoke({"question": f"thread {number}"}, config)

    async def ask_all():
        await asyncio.gather(*map(ask, range(50)))

    asyncio.run(ask_all())

    runs = all_runs()
    assert len({run.session_id for run in runs}) == len(runs) == 50
    for run in runs:
        assert_tree(run, GRAPH)
        assert spans(run, "model")[0].input[0]["parts"][0]["content"] == run.session_id
    assert_billed(provider, *runs)


def test_invocations_join_an_open_run(provider):
    agent = agent_with_chain(provider)
    with spanloom.start_run("both", session_id="visit") as block:
        run_agent("sync", agent, "Greet them")
        assert spanloom.get_run(block.id).status == "running"
        chat_openai(provider).invoke("Again")

    run = only_run()
    assert_tree(run, "run both\n  " + AGENT.replace("\n", "\n  ") + "\n  model gpt-5")
    assert (run.id, run.session_id, run.question) == (block.id, "visit", "Greet them")


def test_a_model_with_no_known_price_makes_the_total_partial(provider):
    provider.replies(Reply("a"), Reply("b"))
    with spanloom.start_run("compare"):
        chat_openai(provider).invoke("Hi")
        chat_openai(provider, "homegrown-7b").invoke("Hi")

    run = only_run()
    assert [call.cost_usd for call in spans(run, "model")] == [pytest.approx(0.00225), None]
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(0.00225), False)
    assert "cost at least $0.00225" in cli("show", "last").out
