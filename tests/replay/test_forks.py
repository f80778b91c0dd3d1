"""After a fork, a tool call that the recording has is answered, and any other stops the replay."""

import asyncio
import json
import urllib.request
from typing import Annotated

import pytest
import requests
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, Send
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import spanloom
from support.apps import looping
from support.effects import effect, effects
from support.plain_calls import ASK, WAYS, ask
from support.provider import Reply, call, clients
from support.replays import last_recorded, own_loop

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]
FRAMEWORKS = (*looping.FRAMEWORKS, "pydantic-ai", "own loop")
WAYS_ON = "use --run-tool lookup; to let every tool run, --tools live"


def lookup(query: str, page: int = 1) -> str:
    effect(query)
    return f"about {query}"


def run(framework, provider):
    if framework == "own loop":
        own_loop(provider, {"lookup": spanloom.trace(kind="tool")(lookup)})
    elif framework == "pydantic-ai":
        client = OpenAIProvider(openai_client=clients.plain_openai(provider, is_async=True))
        asyncio.run(Agent(OpenAIChatModel("gpt-5", provider=client), tools=[lookup]).run("Go"))
    else:
        looping.ask(framework, provider, tool=lookup)


def script(provider, *calls):
    provider.replies(*(Reply(calls=[call("lookup", **each)]) for each in calls), Reply("Done."))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_known_calls_are_answered_in_any_order_and_others_stop(provider, replaying, framework):
    a, b = {"query": "a", "page": 1}, {"query": "b", "page": 2}
    script(provider, a, b)
    run(framework, provider)
    recorded = last_recorded()
    assert effects() == ["a", "b"]

    script(provider, dict(reversed(b.items())), a, a)
    with replaying(recorded=recorded, live_from=1) as session:
        run(framework, provider)
    assert provider.requests[-1].tool_results == ["about b", "about a", "about a"]
    assert ["more often" in note for note in session.player.notes] == [True]

    script(provider, {"query": "c"})
    with replaying(recorded=recorded, live_from=2, run_tools=["lookup"]):
        run(framework, provider)
    assert effects() == ["a", "c"]

    script(provider, {"query": "c", "page": 2})
    with replaying(recorded=recorded, live_from=2, loose=True, stops=WAYS_ON):
        run(framework, provider)
    assert effects() == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_recording_without_tool_spans_answers_from_the_conversation(
    provider, replaying, framework
):
    script(provider, {"query": "a"}, {"query": "b"})
    run(framework, provider)
    assert effects()
    recorded = last_recorded()
    recorded.spans = {key: span for key, span in recorded.spans.items() if span.kind == "model"}
    with replaying(recorded=recorded) as session:
        run(framework, provider)
    assert "no span for the tool lookup" in session.player.notes[0]
    script(provider, {"query": "b"}, {"query": "c"})
    with replaying(recorded=recorded, live_from=2, stops=WAYS_ON):
        run(framework, provider)
    assert (provider.requests[-1].tool_results, effects()) == (["about a", "about b"], [])


@pytest.mark.parametrize("live_from", [None, 1])
@pytest.mark.parametrize("sends", [False, True])
def test_a_command_carries_this_runs_messages(provider, replaying, sends, live_from):
    @tool
    def transfer(
        state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]
    ):
        """Hand over."""
        effect()
        update = {"messages": [*state["messages"], ToolMessage("over", tool_call_id=call_id)]}
        if sends:
            return Command(graph=Command.PARENT, goto=[Send("billing", update)])
        return Command(graph=Command.PARENT, goto="billing", update=update)

    model = clients.chat_openai(provider).bind_tools([transfer])
    desk = StateGraph(MessagesState).add_node("tools", ToolNode([transfer]))
    desk.add_node("think", lambda state: {"messages": model.invoke(state["messages"])})
    desk.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    graph = StateGraph(MessagesState).add_node("desk", desk.compile()).add_edge(START, "desk")
    graph = graph.add_node("billing", lambda state: state).compile()

    provider.replies(Reply("Recorded.", [call("transfer")]), Reply("Live.", [call("transfer")]))
    graph.invoke({"messages": [("user", "Go")]})
    assert effects()
    with replaying(live_from=live_from):
        messages = graph.invoke({"messages": [("user", "Go")]})["messages"]
    assert [m.text for m in messages] == ["Go", "Live." if live_from else "Recorded.", "over"]
    assert (messages[2].tool_call_id, effects()) == (messages[1].tool_calls[0]["id"], [])


@pytest.mark.parametrize(("client", "mode"), [way for way in WAYS if "stream" not in way[1]])
def test_no_client_hands_over_a_live_call_of_a_plain_function(provider, replaying, client, mode):
    ask(provider, client, mode)
    provider.replies(Reply(calls=[call("wave", hand="left")]))
    with replaying(live_from=1, stops="--run-tool wave"):
        ask(provider, client, mode)
        effect()
    assert effects() == []


@pytest.mark.parametrize("library", ["requests", "urllib"])
def test_nor_does_a_bare_http_library(provider, replaying, library):
    def post():
        url, body = f"{provider.url}/v1/chat/completions", {"model": "gpt-5", "messages": ASK}
        if library == "requests":
            return requests.post(url, json=body).json()
        return json.load(urllib.request.urlopen(url, json.dumps(body).encode()))

    ask(provider, "chat", "sync")
    provider.replies(Reply(calls=[call("wave")]))
    with replaying(live_from=1, stops="--run-tool wave"):
        post()
        effect()
    assert effects() == []


def test_a_live_stream_that_offers_a_plain_function_is_not_sent(provider, replaying):
    tools = [{"type": "function", "name": "wave", "parameters": {}}, {"type": "web_search"}]
    create = clients.plain_openai(provider).responses.create
    list(create(model="gpt-5", input="Hi", tools=tools, stream=True))
    recorded = last_recorded()
    with replaying(live_from=1, stops="streamed call could ask for the tool wave"):
        create(model="gpt-5", input="Hi", tools=tools, stream=True)
    assert len(provider.requests) == 1
    with replaying(recorded=recorded, live_from=1, run_tools=["wave"]):
        list(create(model="gpt-5", input="Hi", tools=tools, stream=True))


def test_a_fork_inside_a_function_does_not_run_that_function(provider, replaying):
    @spanloom.trace(kind="tool")
    def lookup(query):
        effect()
        return own_loop(provider, {})

    provider.replies(Reply(calls=[call("lookup", query="a")]), Reply("Inner."), Reply("Done."))
    own_loop(provider, {"lookup": lookup})
    assert effects()
    with replaying(live_from=2, stops="is made inside the tool lookup"):
        own_loop(provider, {"lookup": lookup})
    assert effects() == []


def test_a_live_call_does_not_let_the_provider_run_an_mcp_tool(provider, replaying):
    def post():
        tools = [{"type": "mcp", "server_label": "bank", "server_url": f"{provider.url}/mcp"}]
        clients.plain_openai(provider).responses.create(model="gpt-5", input="Pay", tools=tools)

    post()
    recorded = last_recorded()
    with replaying():
        post()
    with replaying(recorded=recorded, live_from=1, stops="--run-tool bank"):
        post()
    assert len(provider.requests) == 1
