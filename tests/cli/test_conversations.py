"""`show --full`, `show --session`, and a run that holds several turns."""

import asyncio
import contextlib
import re

import pytest
from agents import Agent, Runner
from langchain.agents import create_agent
from langchain_core.tools import tool

import spanloom
from support.apps.modes import run_agent
from support.apps.triage import ANSWER, QUESTION, triage_agent
from support.cli import cli, cli_json
from support.provider import Reply, call, clients
from support.runs import only_run

pytestmark = pytest.mark.usefixtures("autolog")


def conversation():
    """What follows the tree."""
    return re.sub(" +", " ", cli("show", "--full").out.partition("\nPrices: ")[2])


def dialogue(*arguments):
    lines = cli("show", *arguments).out.splitlines()
    return [" ".join(x.split()) for x in lines if x.startswith(("Question", "Answer", "Cause"))]


@tool
def stock(item: str) -> dict:
    """How many are left."""
    return {"left": f"{len(item)} {item}"}


def test_full_prints_each_message_of_a_graph_once_and_in_order(provider):
    asks = (Reply(calls=[call("stock", item=item)]) for item in ("pears", "figs"))
    provider.replies(*asks, Reply("Plenty.\nCome soon."))
    agent = create_agent(clients.chat_openai(provider), [stock], system_prompt="Be brief.")
    agent.invoke({"messages": [("user", "Any fruit?")]})
    said = [x for x in conversation().splitlines() if re.match(" (sys|user|call|out|ass|Come)", x)]
    assert said == [
        " system Be brief.",
        " user Any fruit?",
        ' calls stock {"item": "pears"}',
        ' output {"left": "5 pears"}',
        ' calls stock {"item": "figs"}',
        ' output {"left": "4 figs"}',
        " assistant Plenty.",
        " Come soon.",
    ]
    for shown in conversation(), cli("show", "--full", "--format", "markdown").out.split("## C")[1]:
        counts = [shown.count(each) for each in ("Any fruit?", "5 pears", "Plenty")]
        assert counts == [1, 1, 1]


def test_and_of_agents_that_hand_off(provider):
    run_agent("sync", triage_agent(provider), QUESTION)
    shown = conversation()
    assert (shown.count(QUESTION), shown.count(ANSWER), '"parts"' in shown) == (1, 1, False)
    assert "in agent Billing" in shown


def chat(provider, way, questions):
    """A program's loop, which sends the history each time."""
    provider.script = lambda request: Reply(f"Reply {len(provider.requests)}")
    history = []
    for question in questions:
        history.append({"role": "user", "content": question})
        if way == "agents":
            agent = Agent(f"Desk {len(history)}", model=clients.agents_model(provider))
            answer = asyncio.run(Runner.run(agent, history)).final_output
        elif way == "graph":
            agent = create_agent(clients.chat_openai(provider))
            answer = agent.invoke({"messages": history})["messages"][-1].text
        else:
            create = clients.plain_openai(provider).chat.completions.create
            answer = create(model="gpt-5", messages=history).choices[0].message.content
        history.append({"role": "assistant", "content": answer})


TURNS = ["Question Hi", "Answer Reply 1", "Question yes", "Answer Reply 2"]


@pytest.mark.parametrize("way", ["plain", "graph", "agents"])
def test_a_run_of_several_turns_has_each_question_with_its_own_answer(provider, way):
    with spanloom.start_run("chat", session_id="s"):
        chat(provider, way, ["Hi", "yes", "yes"])
    assert (only_run().question, only_run().answer) == ("Hi", "Reply 1")
    expected = [*TURNS, "Question yes", "Answer Reply 3"]
    assert dialogue() == dialogue("--session", "s") == expected
    arrows = re.findall(r"p0\b.*(Hi|yes|Reply \d)", cli("show", "--format", "mermaid").out)
    assert arrows == [line.partition(" ")[2] for line in expected]
    assert conversation().count("user yes") == 2
    assert [turn["cost_usd"] for turn in cli_json("show", "--session", "s")] == [0.00225] * 3


def test_a_tool_loop_and_a_pipeline_are_one_turn(provider):
    client, asked = clients.plain_openai(provider), [{"role": "user", "content": "Hi"}]
    provider.script = lambda request: Reply(f"Reply {len(provider.requests)}")
    with spanloom.start_run("loop"):
        for _ in range(2):
            client.chat.completions.create(model="gpt-5", messages=asked)
    assert dialogue() == ["Question Hi", "Answer Reply 2"]
    with spanloom.start_run("pipeline"):
        for text in "Hi", "Ho":
            client.embeddings.create(model="text-embedding-3-small", input=text)
        client.chat.completions.create(model="gpt-5", messages=asked)
    assert dialogue()[1:] == ["Answer Reply 5"]


def test_a_session_is_its_questions_and_answers_oldest_first(provider):
    provider.replies(Reply("Reply 1"), Reply("Reply 2"), Reply("Busy", status=400))
    agent = create_agent(clients.chat_openai(provider))
    for question in "Hi", "yes", "Well?":
        with contextlib.suppress(Exception):
            agent.invoke({"messages": [("user", question)]}, {"metadata": {"session_id": "s"}})
    *said, cause = dialogue("--session", "s")
    assert (said, "Busy" in cause) == ([*TURNS, "Question Well?"], True)
    assert cli("show", "--session", "s").out.startswith("Session s  3 turns  cost $0.0045\n")


def test_a_session_that_is_unknown_or_in_two_projects():
    for project in "shop", "bank":
        spanloom.set_project(project)
        with spanloom.start_run("job", session_id="s", input=f"{project}\nAnswer    forged"):
            pass
    assert "there is no session t" in cli("show", "--session", "t").err
    assert "choose one with --project" in cli("show", "--session", "s").err
    assert dialogue("--session", "s", "--project", "shop") == ["Question shop"]
