"""Users, sessions, tags and metadata, from the app and from where frameworks hold them."""

import asyncio
import subprocess
import sys
from typing import TypedDict

import pytest
from agents import Agent, RunConfig, SQLiteSession, function_tool, trace
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

import spanloom
from spanloom.stores import assemble, open_store
from spanloom_langchain import RequestHandler
from support.apps.modes import MODES, run_agent
from support.cli import cli
from support.provider import Reply, call
from support.provider.clients import agents_model, chat_openai
from support.runs import all_runs, only_run, stored_bytes

EMAIL = "zoe@example.com"


def labels(run):
    return run.user_id, run.session_id, run.tags, run.metadata


def test_a_run_is_labelled_at_its_start_and_from_inside():
    assert spanloom.current_run_id() is None
    with spanloom.start_run("a", "s1", ["x"], user_id=7, metadata={"plan": "free", "n": 1}) as run:
        with spanloom.start_run("inner", user_id="other", metadata={"n": 2, "inner": True}):
            spanloom.update_run(session_id="s2", tags=["y", "x"], metadata={"plan": "pro"})
            assert spanloom.current_run_id() == run.id
        with spanloom.untraced():
            spanloom.update_run(user_id="unseen")
            assert spanloom.current_run_id() is None
    assert labels(only_run()) == ("7", "s2", ["x", "y"], {"plan": "pro", "n": 1, "inner": True})
    assert only_run().marks == []
    assert 'user 7, session s2, tags ["x","y"], metadata {' in cli("show").out


def test_an_update_is_stored_before_the_run_ends():
    with spanloom.start_run("job") as run:
        spanloom.flush()
        spanloom.update_run(user_id="ann")
        assert [(r.id, r.status) for r in spanloom.search_runs(user_id="ann")] == [
            (run.id, "running")
        ]
    with open_store() as store:
        without_marks = [e for e in store.events(run.id) if not isinstance(e, spanloom.Mark)]
    assert assemble(without_marks).user_id == "ann"


def test_a_wrong_label_warns_and_the_app_runs_on(warned):
    spanloom.update_run(user_id="ann")
    with spanloom.start_run("job", metadata=["plan"], user_id="ann"):
        pass
    assert labels(only_run()) == ("ann", None, None, {})
    assert ["outside any run" in warned()[0], "must be a dict" in warned()[1]] == [True, True]


def test_labels_pass_through_the_anonymizer_and_the_masks(provider, autolog):
    key = "sk-proj-" + "Zq7X" * 9
    with spanloom.start_run("a", user_id=EMAIL, anonymizer=spanloom.PatternAnonymizer()):
        spanloom.flush()
        spanloom.update_run(session_id=EMAIL, tags=[EMAIL], metadata={"to": EMAIL, "key": key})
    spanloom.configure(anonymizer=spanloom.PatternAnonymizer())
    chat_openai(provider).invoke("Hi", {"metadata": {"user_id": EMAIL, "session_id": EMAIL}})
    assert [labels(run)[:2] for run in all_runs()] == [("[email]", "[email]")] * 2
    assert [each.encode() in stored_bytes() for each in (EMAIL, key)] == [False, False]


def test_without_content_only_the_apps_own_ids_are_kept(provider, autolog):
    spanloom.configure(capture_content=False)
    with spanloom.start_run("a", user_id="ann", metadata={"plan": "hidden"}):
        spanloom.update_run(session_id="s1", tags=["hidden"], metadata={"n": "hidden"})
    chat_openai(provider).invoke("Hi", {"metadata": {"user_id": "hidden", "session_id": "s2"}})
    assert list(map(labels, all_runs())) == [("ann", "s1", None, {}), (None, "s2", None, {})]
    assert b"hidden" not in stored_bytes()


def test_a_page_without_content_names_no_user():
    with spanloom.start_run("a", user_id="Quist", metadata={"who": "Quist"}):
        pass
    assert "Quist" in spanloom.render_html([only_run()])
    assert "Quist" not in spanloom.render_html([only_run()], content=False)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"user_id": 7, "session_id": "s1", "thread_id": "t"}, ("7", "s1", ["a"])),
        ({"conversation_id": "c1"}, (None, "c1", ["a"])),
        (
            {"langfuse_user_id": "ann", "langfuse_session_id": "s1", "langfuse_tags": ["b"]},
            ("ann", "s1", ["a", "b"]),
        ),
    ],
)
def test_langchains_config(provider, autolog, metadata, expected):
    model = chat_openai(provider).with_config(metadata={"user_id": "the model's own"})
    chain = RunnableLambda(str) | model
    chain.invoke("Hi", {"metadata": metadata | {"plan": "pro"}, "tags": ["a"]})
    assert labels(only_run())[:3] == expected
    assert len(spanloom.search_runs(metadata={"plan": "pro"}, user_id=expected[0])) == 1


def test_a_graph_inside_a_run_labels_it_and_a_node_can_too(autolog):
    class State(TypedDict):
        run_id: str

    def node(state):
        spanloom.update_run(metadata={"route": "refund"})
        return {"run_id": spanloom.current_run_id()}

    graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t1"}, "metadata": {"user_id": "ann", "plan": "pro"}}
    with spanloom.start_run("request", metadata={"plan": "own"}) as run:
        assert asyncio.run(graph.ainvoke({"run_id": ""}, config)) == {"run_id": run.id}
    metadata = {"user_id": "ann", "plan": "own", "route": "refund"}
    assert labels(only_run()) == ("ann", "t1", None, metadata)


def test_a_request_handler(provider):
    with RequestHandler(user_id="ann", metadata={"plan": "pro"}) as handler:
        chat_openai(provider).invoke("Hi", {"callbacks": [handler]})
    assert labels(only_run()) == ("ann", None, None, {"plan": "pro"})


@pytest.mark.parametrize("mode", MODES)
def test_the_agents_sdks_session_and_trace_metadata(provider, autolog, mode):
    @function_tool
    def work():
        spanloom.update_run(tags=["worked"])
        return "Done"

    provider.replies(Reply(calls=[call("work")]), Reply("Done"))
    agent = Agent("Desk", model=agents_model(provider), tools=[work])
    config = RunConfig(trace_metadata={"user_id": "ann"})
    run_agent(mode, agent, "Hi", session=SQLiteSession("c-123"), run_config=config)
    assert labels(only_run()) == ("ann", "c-123", ["worked"], {"user_id": "ann"})


def test_a_group_id_comes_before_the_agents_sdks_session(provider, autolog):
    agent = Agent("Desk", model=agents_model(provider))
    for group_id in "ticket", None:
        with trace("outer", group_id=group_id):
            run_agent(MODES[0], agent, "Hi", session=SQLiteSession("c-123"))
    run_agent(MODES[0], agent, "Hi", conversation_id="conv_1")
    assert [run.session_id for run in all_runs()] == ["ticket", "c-123", "conv_1"]


@pytest.mark.slow
def test_a_recorded_program_labels_its_run():
    program = (
        "import spanloom\nwith spanloom.start_run('a', user_id='ann', metadata={'n': 1}):"
        " spanloom.update_run(tags=['x'])"
    )
    record = [sys.executable, "-m", "spanloom", "record", "--"]
    subprocess.run([*record, sys.executable, "-c", program], check=True)
    assert labels(only_run()) == ("ann", None, ["x"], {"n": 1})
