"""deepagents delegates to a sub-agent with its own model and tool."""

import pytest
from deepagents import create_deep_agent

from spanloom.reports import Tree
from support.apps.deep import ANSWER, QUESTION, deep_agent
from support.apps.modes import GRAPH_MODES, run_graph
from support.cli import cli_json
from support.provider import Reply, call
from support.provider.clients import chat_openai
from support.runs import all_runs, assert_billed, only_run, span, spans

pytestmark = pytest.mark.usefixtures("autolog")


def path_to(run, found):
    above = reversed(list(Tree(run.spans).ancestors(found)))
    return [f"{each.kind} {each.name}" for each in above if each.kind != "node"]


@pytest.mark.parametrize("mode", GRAPH_MODES)
def test_calls_nest_under_the_named_sub_agent_on_every_request(provider, mode):
    agent = deep_agent(provider, name="planner")
    for _ in range(2):
        run_graph(mode, agent, QUESTION)

    runs = all_runs()
    assert len(runs) == 2
    for run in runs:
        assert (run.status, run.answer) == ("ok", ANSWER)
        assert run.question == "What is the weather in Oslo?"
        inner = ["agent planner", "handoff forecaster", "agent forecaster"]
        assert [path_to(run, each) for each in spans(run, "model")] == [
            ["agent planner"],
            inner,
            inner,
            ["agent planner"],
        ]
        assert path_to(run, span(run, "tool", "thermometer")) == inner
        handoff = span(run, "handoff").attrs
        assert (handoff["from"], handoff["to"]) == ("planner", "forecaster")
        assert "inferred" not in handoff
    assert_billed(provider, *runs)
    own = sum(entry.usd for entry in provider.ledger if entry.request.api == "anthropic")
    assert {row["key"]: row["cost_usd"] for row in cli_json("cost", "--by", "agent")} == {
        "forecaster": pytest.approx(own),
        "planner": pytest.approx(provider.billed - own),
    }


def test_a_sub_agent_delegates_in_turn(provider):
    def script(request):
        target = {"lead": "editor", "edit": "checker"}.get(request.user)
        if target is None or request.tool_results:
            return Reply("done")
        task = {"editor": "edit", "checker": "check"}[target]
        return Reply(calls=[call("task", description=task, subagent_type=target)])

    provider.script = script
    model = chat_openai(provider)
    checker = {"name": "checker", "description": "Checks.", "system_prompt": "Check."}
    editor = {
        "name": "editor",
        "description": "Edits.",
        "runnable": create_deep_agent(model, subagents=[checker]),
    }
    create_deep_agent(model, subagents=[editor], name="lead").invoke({"messages": "lead"})

    run = only_run()
    assert path_to(run, span(run, "agent", "checker")) == [
        "agent lead",
        "handoff editor",
        "agent editor",
        "handoff checker",
    ]
    assert [(each.attrs["from"], each.attrs["to"]) for each in spans(run, "handoff")] == [
        ("lead", "editor"),
        ("editor", "checker"),
    ]
    assert_billed(provider, run)
