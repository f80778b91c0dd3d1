"""Each reply is told with the question that it answers, and with no other."""

import pytest
from agents import Runner
from langgraph.types import Command

import spanloom
from spanloom._reports.sessions import turns
from spanloom.viewer import story_view
from support.apps.approvals import CONFIG, QUESTION, approval_agent, approval_graph, approve
from support.cli import cli
from support.runs import all_runs

pytestmark = pytest.mark.usefixtures("autolog")


def told():
    return [
        line.text for line in story_view(all_runs()).account if line.label in ("Pause", "Resume")
    ]


def pairs():
    [turn] = turns(all_runs())
    return [(pause.asked, pause.replied) for pause in turn.pauses]


@pytest.mark.parametrize("in_one_run", [False, True])
def test_pauses_in_turn_keep_their_own_replies(in_one_run):
    if in_one_run:
        with spanloom.start_run("desk"):
            approve("no", "yes")
    else:
        approve("no", "yes")
    assert told() == [
        "asking Refund the order?",
        "with no",
        "asking Tell the customer?",
        "with yes",
    ]
    assert pairs() == [("Refund the order?", "no"), ("Tell the customer?", "yes")]
    for form in "tree", "markdown":
        out = cli("show", "last", "--format", form).out
        places = [out.index(each) for each in ("Refund the", "with no", "Tell the", "with yes")]
        assert places == sorted(places)


def test_questions_asked_at_once_are_each_shown_and_answered_by_id():
    graph = approval_graph(at_once=True)
    ids = {each.value: each.id for each in graph.invoke(QUESTION, CONFIG)["__interrupt__"]}
    assert sorted(told()) == ["asking Refund the order?", "asking Tell the customer?"]
    replies = {"Tell the customer?": "yes", "Refund the order?": "no"}
    graph.invoke(Command(resume={ids[asks]: reply for asks, reply in replies.items()}), CONFIG)
    assert dict(pairs()) == replies
    arrows = [
        arrow.detail for arrow in story_view(all_runs()).lanes.arrows if arrow.kind == "approval"
    ]
    assert sorted(arrows) == sorted([*replies, *replies.values()])


def test_a_question_that_is_left_open_gets_no_others_reply():
    graph = approval_graph(at_once=True)
    ids = {each.value: each.id for each in graph.invoke(QUESTION, CONFIG)["__interrupt__"]}
    graph.invoke(Command(resume={ids["Tell the customer?"]: "yes"}), CONFIG)
    assert set(pairs()) == {("Refund the order?", None), ("Tell the customer?", "yes")}


def test_a_reply_is_told_whole():
    approve({"answer": "fine", "approved": False})
    assert told()[1] == 'with {"answer":"fine","approved":false}'


def test_tool_calls_of_the_agents_sdk_are_approved_or_rejected_one_by_one(provider):
    agent = approval_agent(provider, [["tides", "wind"]])
    result = Runner.run_sync(agent, "Go")
    state = result.to_state()
    for each in result.interruptions:
        (state.approve if "tides" in each.arguments else state.reject)(each)
    Runner.run_sync(agent, state)
    assert {("tides" in asked, reply) for asked, reply in pairs()} == {
        (True, "approval"),
        (False, "a rejection"),
    }
