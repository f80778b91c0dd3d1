"""A graph that runs on a server, whose model calls this process cannot see."""

import asyncio
from typing import TypedDict

import pytest
from langgraph.graph import StateGraph
from langgraph.pregel.remote import RemoteGraph

from support.provider import Canned
from support.provider.clients import chat_openai
from support.runs import only_run, span

pytestmark = pytest.mark.usefixtures("autolog")

EVENTS = [
    b'event: metadata\ndata: {"run_id": "1"}\n\n',
    b'event: values\ndata: {"text": "Found."}\n\n',
]


class State(TypedDict):
    text: str


@pytest.mark.parametrize("thread", [{}, {"thread_id": "7"}])
@pytest.mark.parametrize("how", ["as a node", "as an async node", "from a node's code"])
def test_a_remote_graph_makes_the_total_a_lower_bound(provider, how, thread):
    remote = RemoteGraph("research", url=provider.url, api_key="dummy-key")

    def ask(state):
        chat_openai(provider).invoke("Hi")
        provider.answers(Canned(EVENTS))

    research = (lambda state: remote.invoke(state)) if how == "from a node's code" else remote
    builder = StateGraph(State).add_sequence([ask, ("research", research)])
    graph = builder.set_entry_point("ask").compile()
    given = {"text": "Go"}, {"configurable": thread}
    state = asyncio.run(graph.ainvoke(*given)) if "async" in how else graph.invoke(*given)
    assert state == {"text": "Found."}
    run = only_run()
    assert (run.status, run.error_count, run.cost_complete) == ("ok", 0, False)
    assert run.cost_usd == pytest.approx(provider.billed)
    [call] = [each for each in run.spans if each.name == "remote graph"]
    assert (call.status, call.parent_id) == ("ok", span(run, "node", "research").id)
    assert "trace its server" in call.billing.missing
