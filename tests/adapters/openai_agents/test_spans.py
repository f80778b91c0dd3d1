"""Each kind of span that the SDK reports."""

import asyncio
import sys
from pathlib import Path

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    custom_span,
    function_tool,
    output_guardrail,
    trace,
)
from agents.mcp import MCPServerStdio

from spanloom.testing import outline
from support.apps.modes import MODES, run_agent
from support.apps.triage import ANSWER, QUESTION, triage_agent
from support.cli import cli_json
from support.provider import Reply, call
from support.provider.clients import agents_model
from support.runs import all_runs, assert_billed, assert_tree, only_run, span, spans

pytestmark = pytest.mark.usefixtures("autolog")

MCP_SERVER = """
import json, sys
RESULTS = {
    "tools/list": {"tools": [{"name": "stock", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "7 left"}]},
}
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        RESULTS["initialize"] = {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        }
    if "id" in request:
        found = RESULTS.get(request["method"])
        reply = {"result": found} if found else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.mark.parametrize("mode", MODES)
def test_an_agent_as_a_tool_nests_and_is_billed_once(provider, mode):
    provider.replies(Reply(calls=[call("translate", input="Hello")]), Reply("Hei"), Reply("Hei!"))
    inner = Agent("Translator", model=agents_model(provider))
    outer = Agent("Desk", model=agents_model(provider), tools=[inner.as_tool("translate", "")])
    run_agent(mode, outer, "Greet me")
    run = only_run()
    assert_tree(
        run,
        """
        chain Desk
          agent Desk
            model gpt-5-2025-08-07
            tool translate
              agent Translator
                model gpt-5-2025-08-07
            model gpt-5-2025-08-07
        """,
    )
    assert (run.question, run.answer) == ("Greet me", "Hei!")
    assert_billed(provider, run)


def test_mcp_tools_name_their_server(provider):
    Path("server.py").write_text(MCP_SERVER)
    provider.replies(Reply(calls=[call("stock")]), Reply("Seven."))

    async def main():
        parameters = {"command": sys.executable, "args": ["server.py"]}
        async with MCPServerStdio(parameters, name="shop", cache_tools_list=True) as server:
            await Runner.run(
                Agent("Clerk", model=agents_model(provider), mcp_servers=[server]), "?"
            )

    asyncio.run(main())
    run = only_run()
    tool = span(run, "tool")
    assert (tool.name, tool.attrs["server"], tool.status) == ("stock", "shop", "ok")
    assert "7 left" in str(tool.output)
    assert spans(run, name="list MCP tools")[0].output == ["stock"]


def test_a_trace_of_the_apps_own_holds_custom_spans_and_two_invocations(provider):
    provider.replies(Reply("A draft"), Reply("Fine"))
    agent = Agent("Writer", model=agents_model(provider))
    with trace("Essay", group_id="customer-7", metadata={"plan": "free"}):
        Runner.run_sync(agent, "Write")
        with custom_span("review", {"round": 1}) as review:
            Runner.run_sync(agent, "Review")
            review.span_data.data["verdict"] = "good"
    run = only_run()
    assert_tree(
        run,
        """
        chain Essay
          agent Writer
            model gpt-5-2025-08-07
          custom review
            agent Writer
              model gpt-5-2025-08-07
        """,
    )
    assert span(run, "custom").attrs == {"round": 1, "verdict": "good"}
    assert (run.session_id, run.question, run.answer) == ("customer-7", "Write", "Fine")


@pytest.mark.parametrize("mode", MODES)
def test_an_output_guardrail_blocks_the_run_and_the_call_is_still_billed(provider, mode):
    @output_guardrail
    def polite(context, agent, answer):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    agent = Agent("Desk", model=agents_model(provider), output_guardrails=[polite])
    with pytest.raises(OutputGuardrailTripwireTriggered):
        run_agent(mode, agent, "Hello")
    run = only_run()
    assert (run.status, run.error.message, run.answer) == ("blocked", "polite tripped", None)
    assert run.cause_span_id == span(run, "guardrail").id
    assert_billed(provider, run)


@pytest.mark.parametrize("mode", MODES)
def test_the_tree_is_the_same_without_task_and_turn_spans(provider, mode):
    config = RunConfig(tracing={"include_task_and_turn_spans": False})
    run_agent(mode, triage_agent(provider), QUESTION)
    run_agent(mode, triage_agent(provider), QUESTION, run_config=config)
    full, lean = all_runs()
    assert outline(lean) == outline(full)
    assert (lean.question, lean.answer, lean.cost_usd) == (QUESTION, ANSWER, full.cost_usd)


def test_events_list_agents_handoffs_and_guardrails(provider):
    Runner.run_sync(triage_agent(provider), QUESTION)
    events = cli_json("events", "last")
    found = [(e["type"], e["attrs"]) for e in events if e["type"].startswith("agent.")]
    assert [each for each in found if each[0] != "agent.end"] == [
        ("agent.start", {"name": "Triage", "tools": [], "handoffs": ["Billing"]}),
        ("agent.guardrail", {"name": "on_topic", "triggered": False}),
        ("agent.guardrail", {"name": "no_secrets", "triggered": False}),
        ("agent.handoff", {"name": "Billing", "from": "Triage", "to": "Billing"}),
        ("agent.start", {"name": "Billing", "tools": ["find_invoice"], "handoffs": []}),
    ]
    assert {event["actor"] for event in events} == {"framework"}


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_both_apis_give_messages_of_one_shape(provider, api):
    @function_tool
    def add(a: int) -> int:
        return a + 1

    asks = call("add", a=1)
    provider.replies(Reply(calls=[asks]), Reply("Two"))
    agent = Agent("Sum", instructions="Count.", model=agents_model(provider, api), tools=[add])
    Runner.run_sync(agent, "One more than one?")
    last = spans(only_run(), "model")[-1]
    assert last.input == [
        {"role": "system", "parts": [{"type": "text", "content": "Count."}]},
        {"role": "user", "parts": [{"type": "text", "content": "One more than one?"}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": asks.id, "name": "add", "arguments": {"a": 1}}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": asks.id, "response": "2"}]},
    ]
    assert last.output == [{"role": "assistant", "parts": [{"type": "text", "content": "Two"}]}]
    assert span(only_run(), "tool").attrs["call_id"] == asks.id
