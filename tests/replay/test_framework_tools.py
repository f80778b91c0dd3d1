"""By default each tool call is answered as the model saw it, or the replay stops."""

import asyncio
import contextlib
import datetime
import json
import operator
from typing import Annotated

import agents
import anthropic
import mcp
import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import spanloom
from spanloom_replay._recordings.tool_calls import ToolHistory
from support.apps import looping, mcp_shop, triage
from support.apps.modes import run_agent, run_graph
from support.effects import effect, effects
from support.plain_calls import ASK
from support.provider import Canned, Reply, call, clients
from support.replays import last_recorded
from support.runs import spans

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]
QUESTION = {"messages": [("user", "Go")]}


def tool_spans():
    found = spans(spanloom.get_run("last"), "tool")
    return sorted((s.name, s.status, json.dumps(s.input)) for s in found)


def asks(provider, *calls):
    provider.replies(Reply(calls=calls), Reply("Done."))


class State(MessagesState):
    refunds: Annotated[list, operator.add]


@tool(response_format="content_and_artifact")
def search(query: str):
    """Search."""
    effect()
    return f"about {query}", [Document("Tides", metadata={"page": 1})]


@tool
def refund(
    order: int, state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]
):
    """Refund."""
    effect()
    said = ToolMessage("refunded", tool_call_id=call_id)
    return Command(update={"refunds": [order], "messages": [*state["messages"], said]})


@tool
def blocks():
    """Give blocks."""
    effect()
    return [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]


@tool
def table():
    """Give data."""
    effect()
    return {"rows": [1, "é"]}


@tool
def crash():
    """Fail."""
    effect()
    raise KeyError("ledger")


class Polite(BaseTool):
    name: str = "polite"
    description: str = "Fail, and say so."
    handle_tool_error: bool = True

    def _run(self):
        effect()
        raise ToolException("closed today")


def graph_of(provider, tools, checkpointer=None, **options):
    model = clients.chat_openai(provider).bind_tools(tools)
    graph = StateGraph(State).add_edge(START, "think").add_edge("tools", "think")
    graph.add_node("think", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode(tools, **options))
    return graph.add_conditional_edges("think", tools_condition).compile(checkpointer)


def summary(state):
    fields = ("type", "content", "status", "artifact", "tool_call_id")
    return state["refunds"], [[getattr(m, f, None) for f in fields] for m in state["messages"]]


@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_a_tool_nodes_results_errors_commands_and_artifacts_come_back(provider, replaying, mode):
    tools = [search, refund, blocks, table, crash, Polite()]
    graph = graph_of(provider, tools, handle_tool_errors=True)
    calls = [call("search", query="tides"), call("refund", order=7), call("refund", order="x")]
    asks(provider, *calls, *(call(each.name) for each in tools[2:]), call("unknown"))
    first, before = summary(run_graph(mode, graph, QUESTION)), tool_spans()
    assert (len(effects()), first[0]) == (6, [7])
    with replaying():
        assert summary(run_graph(mode, graph, QUESTION)) == first
    assert (effects(), tool_spans()) == ([], before)
    table.invoke({})
    assert effects() == ["ran"]


@pytest.mark.parametrize(
    "goto", ["billing", Send("billing", {"messages": []})], ids=["name", "Send"]
)
def test_a_command_to_the_parent_graph_comes_back(provider, replaying, goto):
    @tool
    def transfer(call_id: Annotated[str, InjectedToolCallId]):
        """Hand over."""
        effect()
        update = {"messages": [ToolMessage("handed over", tool_call_id=call_id)], "refunds": [1]}
        return Command(graph=Command.PARENT, goto=goto, update=update)

    graph = StateGraph(State).add_node("desk", graph_of(provider, [transfer]))
    graph = graph.add_node("billing", lambda _: {"refunds": [2]}).add_edge(START, "desk").compile()
    asks(provider, call("transfer"))
    first = summary(graph.invoke(QUESTION))
    assert (effects(), first[0]) == (["ran"], [1, 2])
    with replaying():
        assert summary(graph.invoke(QUESTION)) == first
    assert effects() == []


def test_an_error_that_ended_the_run_ends_the_replay(provider, replaying):
    asks(provider, call("crash"))
    agent = create_agent(clients.chat_openai(provider), [crash])
    with pytest.raises(KeyError):
        agent.invoke(QUESTION)
    assert effects()
    with replaying(), pytest.raises(KeyError, match=r"^'ledger'"):
        agent.invoke(QUESTION)
    assert effects() == []


def test_a_retried_tool_a_pause_and_a_direct_call(provider, replaying):
    failures = [ConnectionError("down")]

    @tool
    def flaky():
        """Fail once."""
        effect()
        if failures:
            raise failures.pop()
        return "up"

    @tool
    def pay():
        """Ask first."""
        answer = interrupt("Pay?")
        effect()
        return f"paid: {answer}"

    def work():
        retry = ToolRetryMiddleware(initial_delay=0, jitter=False, retry_on=(ConnectionError,))
        options = {
            "middleware": [retry],
            "checkpointer": InMemorySaver(),
            "state_schema": AgentState,
        }
        agent = create_agent(clients.chat_openai(provider), [flaky, pay], **options)
        config = {"configurable": {"thread_id": "1"}}
        with spanloom.start_run("job"):
            asked = agent.invoke(QUESTION, config)["__interrupt__"][0].value
            said = [m.content for m in agent.invoke(Command(resume="yes"), config)["messages"]]
            return asked, said, table.invoke({})

    provider.replies(Reply(calls=[call("flaky")]), Reply(calls=[call("pay")]), Reply("Done."))
    first = work()
    assert (first[0], len(effects())) == ("Pay?", 4)
    with replaying():
        assert work() == first
    assert effects() == []


class Invoice(BaseModel):
    total: float


def sdk_tools():
    def as_tool(name, result, **options):
        def run():
            effect(name)
            if isinstance(result, Exception):
                raise result
            return result

        return agents.function_tool(run, name_override=name, **options)

    return [
        as_tool("text", "plain"),
        as_tool("data", {"rows": [1, None]}),
        as_tool("model", Invoice(total=4)),
        as_tool("time", datetime.datetime(2026, 1, 2)),
        as_tool("nothing", None),
        as_tool("content", [agents.ToolOutputText(text="a"), agents.ToolOutputText(text="b")]),
        as_tool("fails", OSError("down")),
    ]


@pytest.mark.parametrize(("api", "mode"), [("responses", "stream"), ("chat", "async")])
def test_the_sdks_function_tools_come_back(provider, replaying, api, mode):
    tools = sdk_tools()
    agent = agents.Agent("Desk", model=clients.agents_model(provider, api), tools=tools)
    asks(provider, *(call(each.name) for each in tools))
    run_agent(mode, agent, "Go")
    before = tool_spans()
    assert len(effects()) == len(tools)
    with replaying():
        assert run_agent(mode, agent, "Go").final_output == "Done."
    assert (effects(), tool_spans()) == ([], before)


def test_a_handoff_and_an_approval_survive(provider, replaying):
    def work():
        with spanloom.start_run("job"):
            paused = run_agent("async", agent, triage.QUESTION)
            (state := paused.to_state()).approve(paused.interruptions[0])
            return run_agent("async", agent, state).final_output

    agent = triage.triage_agent(provider, needs_approval=True)
    work()
    agent = triage.triage_agent(provider, needs_approval=True, tool_raises=True)
    assert ToolHistory(last_recorded()).count() == {"find_invoice": 1}
    with replaying():
        assert work() == triage.ANSWER


def test_a_call_that_was_rejected_has_no_result_to_give(provider, replaying):
    def work(decision):
        with spanloom.start_run("job"):
            paused = run_agent("async", agent, triage.QUESTION)
            state = paused.to_state()
            getattr(state, decision)(paused.interruptions[0])
            return run_agent("async", agent, state).final_output

    agent = triage.triage_agent(provider, needs_approval=True)
    work("reject")
    with replaying(stops="--run-tool find_invoice"):
        work("approve")


def nested_agent(provider):
    def script(request):
        if request.tool_results:
            return Reply(f"{request.model} is done")
        return Reply(
            calls=[call(request.tools[0], **{"input": "Go"} if "ask" in request.tools else {})]
        )

    provider.script, model = script, clients.agents_model(provider)
    helper = agents.Agent("Helper", model=model, tools=sdk_tools()[:1])
    return agents.Agent("Desk", model=model, tools=[helper.as_tool("ask", "Ask.")])


def test_an_agent_as_a_tool_is_answered_whole_unless_the_fork_is_in_it(provider, replaying):
    run_agent("async", agent := nested_agent(provider), "Go")
    recorded = last_recorded()
    assert effects() == ["text"]
    with replaying() as session:
        run_agent("async", agent, "Go")
    assert session.player.matched == 2
    provider.ledger.clear()
    with replaying(recorded=recorded, live_from=3):
        run_agent("async", agent, "Go")
    assert (effects(), len(provider.ledger)) == ([], 2)


def test_the_sdks_mcp_tools_come_back(provider, replaying):
    async def work():
        async with mcp_shop.InProcess({"command": "none"}, name="shop") as server:
            agent = agents.Agent("Desk", model=clients.agents_model(provider), mcp_servers=[server])
            return (await agents.Runner.run(agent, "Go")).final_output

    asks(provider, call("refund", order=7), call("refund", order=-1))
    asyncio.run(work())
    before = tool_spans()
    assert len(effects()) == 2
    with replaying():
        assert asyncio.run(work()) == "Done."
    assert (effects(), tool_spans()) == ([], before)


async def own_loop(provider, run_tool):
    create = clients.plain_openai(provider).chat.completions.create
    with spanloom.start_run("job"):
        asked = create(model="gpt-5", messages=ASK).choices[0].message
        [wanted] = asked.tool_calls
        result = await run_tool(wanted.function.name, json.loads(wanted.function.arguments))
        told = {"role": "tool", "tool_call_id": wanted.id, "content": result}
        create(model="gpt-5", messages=[*ASK, asked.to_dict(), told])


def test_an_mcp_tool_in_a_loop_of_ones_own_comes_back(provider, replaying):
    async def work(extra=None):
        async with mcp.Client(mcp_shop.server) as client:

            async def run_tool(name, arguments):
                return (await client.call_tool(name, extra or arguments)).content[0].text

            await client.list_tools()
            await own_loop(provider, run_tool)

    asks(provider, call("refund", order=7))
    asyncio.run(work())
    recorded = last_recorded()
    assert effects() == ["refund 7"]
    with replaying():
        asyncio.run(work())
    with replaying(recorded=recorded, stops="refund gets other arguments"):
        asyncio.run(work({"order": 8}))
    assert effects() == []


def test_a_shell_call_stops_the_replay(provider, replaying):
    shell = agents.ShellTool(executor=lambda request: effect() or "ok")
    agent = agents.Agent("Desk", model=clients.agents_model(provider), tools=[shell])
    asked = {"type": "shell_call", "id": "s", "call_id": "c", "status": "completed"}
    asked["action"] = {"commands": ["ls"]}
    provider.answers(Canned({"id": "r", "model": "gpt-5", "output": [asked]}))
    run_agent("async", agent, "Go")
    assert effects() == ["ran"]
    with replaying(stops="asks for the shell tool"):
        run_agent("async", agent, "Go")
    assert effects() == []


@pytest.mark.parametrize("framework", looping.FRAMEWORKS)
def test_a_result_that_was_cut_stops_the_replay(provider, replaying, framework):
    def lookup(query: str) -> str:
        effect()
        return "long " * 410_000

    looping.asks_for(provider, ["a"])
    looping.ask(framework, provider, tool=lookup)
    assert effects()
    with replaying(stops="the tool lookup was cut"):
        looping.ask(framework, provider, tool=lookup)
    assert effects() == []


def test_a_call_that_the_recording_lacks_cannot_be_swallowed(provider, replaying):
    def work(*more):
        with spanloom.start_run("job"):
            graph.invoke(QUESTION)
            for each in more:
                with contextlib.suppress(Exception):
                    each.invoke({})

    graph = graph_of(provider, [table], handle_tool_errors=True)
    asks(provider, call("table"))
    work()
    effects()
    with replaying(stops="lacks this call of the tool blocks"):
        work(blocks)
    assert effects() == []


def test_middleware_that_runs_a_tool_by_itself_stops_the_replay(provider, replaying):
    @wrap_tool_call
    def directly(request, handler):
        content, _ = request.tool.func(**request.tool_call["args"])
        return ToolMessage(content, tool_call_id=request.tool_call["id"])

    agent = create_agent(clients.chat_openai(provider), [search], middleware=[directly])
    asks(provider, call("search", query="tides"))
    agent.invoke(QUESTION)
    assert (effects(), ToolHistory(last_recorded()).count()) == (["ran"], {"search": 1})
    with replaying(stops="search, which the program's own code"):
        agent.invoke(QUESTION)
    assert effects() == []


def test_a_plain_function_that_failed_stops_the_replay_too(provider, replaying):
    """No other test traces a function of this name, which would count for the whole process."""

    @spanloom.trace
    def loop():
        ask = {"model": "claude-sonnet-4-5", "max_tokens": 9}
        ask["tools"] = [{"name": "repay", "input_schema": {"type": "object"}}]
        messages = [{"role": "user", "content": "Go"}]
        [used] = client.messages.create(**ask, messages=messages).content
        effect()
        result = {"type": "tool_result", "tool_use_id": used.id, "content": "?", "is_error": True}
        messages += [{"role": "assistant", "content": [used.model_dump(exclude_none=True)]}]
        client.messages.create(**ask, messages=[*messages, {"role": "user", "content": [result]}])

    client = anthropic.Anthropic(base_url=provider.url, api_key="none")
    asks(provider, call("repay"))
    loop()
    assert effects() == ["ran"]
    with replaying(stops="repay, which the program's own code"):
        loop()
    assert effects() == []
