"""LangGraph: a plan, a fan-out, a flaky node, a subgraph, and a pause for approval."""

import itertools
import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send, interrupt

from support.provider import Reply, Tokens
from support.provider.clients import chat_openai

QUESTION = {"question": "Is a tidal turbine worth it?"}
ANSWER = "Yes: it pays back in nine years."
CONFIG = {"configurable": {"thread_id": "harbour"}}
TOPICS = ("tides", "wind", "cost")


class State(TypedDict, total=False):
    question: str
    notes: Annotated[list[str], operator.add]
    draft: str
    answer: str


class Draft(TypedDict, total=False):
    question: str
    draft: str


def research_graph(provider, *, succeeds_on=3):
    """Invoke it with QUESTION and CONFIG, and then with `Command(resume=...)`."""
    replies = {
        "Plan": Reply(", ".join(TOPICS), tokens=Tokens(300, 40)),
        "Research": Reply("Some findings.", tokens=Tokens(2400, 380, cache_read=1024)),
        "Write": Reply(ANSWER, tokens=Tokens(1500, 220, reasoning=120)),
    }
    provider.script = lambda request: replies[request.user.split()[0]]
    model = chat_openai(provider, stream_usage=True)
    tries = itertools.count(1)

    def plan(state):
        model.invoke(f"Plan the work on: {state['question']}")

    def each_topic(state):
        return [Send("research", {"question": topic}) for topic in TOPICS]

    def research(state):
        return {"notes": [model.invoke(f"Research {state['question']}").text]}

    def fact_check(state):
        if next(tries) < succeeds_on:
            raise ConnectionError("the archive did not answer")

    def write(state):
        return {"draft": model.invoke(f"Write about {state['question']}").text}

    def approve(state):
        interrupt({"publish": state["draft"]})
        return {"answer": state["draft"]}

    writer = StateGraph(Draft).add_node(write).add_edge(START, "write").compile()
    retry = RetryPolicy(initial_interval=0.001, jitter=False, max_attempts=3)
    graph = StateGraph(State).add_node(plan).add_node(research)
    graph.add_node(fact_check, retry_policy=retry).add_node("writer", writer).add_node(approve)
    graph.add_edge(START, "plan").add_conditional_edges("plan", each_topic, ["research"])
    for source, target in itertools.pairwise(["research", "fact_check", "writer", "approve"]):
        graph.add_edge(source, target)
    return graph.compile(InMemorySaver(), name="research_report")
