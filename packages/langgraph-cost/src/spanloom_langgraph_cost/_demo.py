"""A research graph with a fan-out and a retry, on a scripted model."""

import itertools
import operator
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send

_TOPICS = ("tides", "wind", "cost")


class State(TypedDict, total=False):
    question: str
    notes: Annotated[list[str], operator.add]
    answer: str


def _ask(prompt: str, reply: str, tokens_in: int, tokens_out: int) -> str:
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    message = AIMessage(
        reply,
        usage_metadata=usage | {"total_tokens": tokens_in + tokens_out},
        response_metadata={"model_name": "scripted-demo"},
    )
    return GenericFakeChatModel(messages=iter([message])).invoke(prompt).text


def run() -> None:
    tries = itertools.count()

    def plan(state: State) -> None:
        _ask(f"Plan the research: {state['question']}", ", ".join(_TOPICS), 310, 40)

    def each_topic(state: State) -> list[Send]:
        return [Send("research", {"question": topic}) for topic in _TOPICS]

    def research(state: State) -> State:
        return {"notes": [_ask(f"Research {state['question']}", "Some findings.", 2400, 380)]}

    def fact_check(state: State) -> None:
        if next(tries) == 0:
            raise ConnectionError("the archive did not answer")

    def write(state: State) -> State:
        answer = "Yes: the tides are strong enough, and it pays back in nine years."
        return {"answer": _ask("\n".join(state["notes"]), answer, 1500, 220)}

    graph: Any = StateGraph(State)
    graph.add_node(plan).add_node(research).add_node(write)
    graph.add_node(fact_check, retry_policy=RetryPolicy(initial_interval=0.01, jitter=False))
    graph.add_edge(START, "plan").add_conditional_edges("plan", each_topic, ["research"])
    graph.add_edge("research", "fact_check").add_edge("fact_check", "write")
    graph.compile(name="research_report").invoke(
        {"question": "Is a tidal turbine worth it for the harbour?"}, {"tags": ["scripted demo"]}
    )
