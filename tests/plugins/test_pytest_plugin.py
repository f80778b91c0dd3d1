"""The plug-ins, in a pytest of their own."""

import ast
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import spanloom
from support.apps.looping import asks_for
from support.cli import cli, cli_json
from support.effects import effects
from support.processes import environment, run_program
from support.provider import Reply
from support.runs import record_call, stored_bytes

pytestmark = pytest.mark.slow

CALLS = """
    import pytest, spanloom
    from support.runs import record_call
"""
# No provider's client, since importing one takes longer than all the rest.
CLIENT = """
    import json, os, pytest, spanloom, urllib.request
    def ask(text):
        url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:9") + "/chat/completions"
        body = {"model": "gpt-5", "messages": [{"role": "user", "content": text}]}
        reply = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
        return reply["choices"][0]["message"]["content"]
"""
OURS_ALONE = ["--disable-plugin-autoload", "-pspanloom", "-pspanloom_replay", "-pxdist.plugin"]


def run_pytest(*sources, plugins=OURS_ALONE, flags=(), status=0, **env):
    if sources:
        Path("test_app.py").write_text("".join(map(textwrap.dedent, sources)))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--strict-markers", *plugins, *flags],
        env=environment(**env),
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def live(provider):
    return {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "opaque-openai-key"}


def test_the_threads_that_serve_a_tests_children_import_no_other_package(live):
    child = textwrap.dedent(CLIENT).replace("pytest, spanloom, ", "") + "ask('Hi')"
    Path("child.py").write_text(child)
    test = """
        import subprocess, sys, pytest
        @pytest.mark.spanloom_replay(tools="live")
        def test_children():
            for flag in "-B", "-S":
                subprocess.run([sys.executable, flag, "child.py"], check=True)
    """
    for env in live, {}:
        out = run_pytest(test, flags=["-psupport.import_watch"], **env)
        imported = ast.literal_eval(out.partition("imported by our threads: ")[2])
        assert [name for name in imported if not name.startswith("spanloom")] == []


def test_it_is_inert_unless_used():
    source = """
        import os, sys, threading
        def test_nothing():
            assert threading.active_count() == 1
            assert "OPENAI_BASE_URL" not in os.environ
            assert not {"spanloom.testing", "uvicorn", "rich"} & set(sys.modules)
    """
    assert "1 passed" in run_pytest(source, plugins=["-pno:langsmith_plugin"], flags=["-Werror"])
    assert not Path("spanloom.db").exists()


def test_each_test_gets_its_own_runs_under_xdist():
    source = """
        @pytest.mark.parametrize("calls", range(1, 7))
        def test_own(spanloom_runs, calls):
            spanloom.configure(sample_rate=0)
            for _ in range(calls):
                record_call()
            assert len(spanloom_runs) == calls
            assert spanloom_runs.cost_usd == pytest.approx(calls * 0.00225)
            assert spanloom.get_run("last").id == spanloom_runs[-1].id
    """
    assert "6 passed" in run_pytest(CALLS, source, flags=["-n2"])
    assert not Path("spanloom.db").exists()


def test_the_cost_marker_fails_on_excess_and_on_what_it_cannot_know():
    source = """
        @pytest.mark.spanloom_max_cost(0.00225)
        def test_at_the_limit(): record_call()
        @pytest.mark.spanloom_max_cost(usd=0.002)
        def test_over():
            with spanloom.span("planner", kind="node"): record_call()
        @pytest.mark.spanloom_max_cost(1)
        def test_unpriced(): record_call("home-made")
        @pytest.mark.spanloom_max_cost(1)
        def test_no_run(): pass
        @pytest.mark.spanloom_max_cost("$1")
        def test_typo(): pass
    """
    out = run_pytest(CALLS, source, status=1, SPANLOOM_TRACKING_URI="chosen.db")
    assert "3 failed, 1 passed, 1 error" in out
    for said in "over the limit of $0.002", "is not known", "made no run", "a number of dollars":
        assert said in out
    assert "node planner" in out.partition("Spanloom run 1 of 1")[2]
    assert len(cli_json("runs", "--uri", "chosen.db")) == 3


def test_the_fixture_knows_tools_handoffs_and_nodes(provider, spanloom_runs):
    from support.apps import research, triage
    from support.apps.modes import run_agent

    run_agent("async", triage.triage_agent(provider), triage.QUESTION)
    research.research_graph(provider).invoke(research.QUESTION, research.CONFIG)
    assert [run.status for run in spanloom_runs] == ["ok", "paused"]
    assert spanloom_runs.handoffs == [("Triage", "Billing")]
    assert spanloom_runs.tools_called == ["find_invoice"]
    assert spanloom_runs.nodes_visited[-4:] == ["fact_check", "writer", "writer/write", "approve"]
    assert spanloom_runs.cost_usd == pytest.approx(provider.billed)


def test_traffic_is_recorded_once_and_replayed_offline_with_its_cost(provider, live):
    source = """
        import pytest
        from langchain.agents import create_agent
        from support.apps.looping import lookup
        @pytest.mark.spanloom_replay
        @pytest.mark.spanloom_max_cost(0.005)
        def test_agent(spanloom_runs):
            state = create_agent("openai:gpt-5", [lookup]).invoke({"messages": "Tides?"})
            assert state["messages"][-1].content == "Done."
            assert spanloom_runs.tools_called == ["lookup"]
            assert spanloom_runs.cost_usd == pytest.approx(0.0045)
    """
    asks_for(provider, ["tides"])
    run_pytest(source, **live)
    assert [path.name for path in Path("recordings/test_app").iterdir()] == ["test_agent.jsonl"]
    assert b"opaque-openai-key" not in stored_bytes()
    run_pytest(flags=["--spanloom-record=none"], SPANLOOM_TRACKING_URI="chosen.db")
    assert len(provider.requests) == 2
    assert not Path("chosen.db").exists()
    assert cli_json("show", "recordings/test_app/test_agent.jsonl")["cost_usd"] == 0.0045


def test_a_changed_request_fails_with_its_diff_until_it_is_recorded_again(provider, live):
    source = """
        @pytest.mark.spanloom_replay
        @pytest.mark.parametrize("place", ["a/b", "A/B"])
        def test_ask(place): assert ask(f"{os.environ['WORD']} {place}") == "Hi."
    """
    provider.replies(*[Reply("Hi.")] * 4)
    assert "there is no" in run_pytest(CLIENT, source, flags=["--spanloom-record=none"], status=1)
    run_pytest(flags=["-n2"], WORD="old", **live)
    out = run_pytest(status=1, WORD="new")
    assert '-   "content": "old a/b"' in out
    assert "--spanloom-record=all" in out
    run_pytest(flags=["--spanloom-record=all"], WORD="new", **live)
    run_pytest(WORD="new")
    assert len(provider.requests) == 4


def test_nothing_is_saved_of_a_test_that_fails_is_private_or_calls_no_model(provider, live):
    source = """
        pytestmark = pytest.mark.spanloom_replay
        def test_fails(): assert ask("Hello") == "Bye."
        def test_silent(): pass
        def test_private():
            spanloom.configure(capture_content=False)
            ask("Hello")
    """
    provider.replies(*[Reply("Hi.")] * 2)
    out = run_pytest(CLIENT, source, status=1, **live)
    assert "3 failed" in out
    assert "the test made no model call" in out
    assert ("withholds content" in out, "--spanloom-keep-failed" in out) == (True, True)
    assert not Path("recordings").exists()

    provider.replies(Reply("Hi."))
    run_pytest(flags=["-kfails", "--spanloom-keep-failed"], status=1, **live)
    assert "'Hi.' == 'Bye.'" in run_pytest(flags=["-kfails", "--spanloom-record=none"], status=1)
    assert len(provider.requests) == 3


def test_a_client_made_on_import_needs_no_key_with_the_early_setting(provider, live):
    source = """
        import openai, pytest
        client = openai.OpenAI()
        @pytest.mark.spanloom_replay("hello.jsonl")
        def test_ask():
            assert client.responses.create(model="gpt-5", input="?").output_text == "Hi."
    """
    Path("pytest.ini").write_text("[pytest]\nspanloom_proxy = true\n")
    provider.replies(Reply("Hi."))
    run_pytest(source, flags=["-n1"], **live)
    run_pytest(flags=["--spanloom-record=none"])
    assert len(provider.requests) == 1


AGENT = """
    import os
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def lookup(query: str) -> str:
        "Look something up, and note that."
        with open("log.txt", "a") as file:
            file.write(query + "\\n")
        return "high at noon"

    model = ChatOpenAI(model="gpt-5", base_url="GATEWAY/v1", api_key="opaque-key")
    agent = create_agent(model, [lookup])

    if __name__ == "__main__":
        import spanloom
        spanloom.autolog()
        agent.invoke({"messages": [("user", "When is high tide?")]})
"""


def test_an_autologged_run_becomes_an_offline_test_with_no_side_effect(provider):
    asks_for(provider, ["tides"], answer="At noon.")
    run_program(AGENT.replace("GATEWAY", provider.url))
    assert cli("export", "last", "-o", "bad.jsonl").status == 0
    source = """
        import pytest
        from program import agent
        @pytest.mark.spanloom_replay("bad.jsonl")
        def test_tide(spanloom_replay):
            assert agent.invoke(spanloom_replay.input)["messages"][-1].text == "At noon."
    """
    flags = ["-ppytest_socket", "--disable-socket", "--spanloom-record=none"]
    assert "1 passed" in run_pytest(source, flags=flags)
    assert spanloom.get_run("bad.jsonl").answer == "At noon."
    assert (Path("log.txt").read_text(), len(provider.received)) == ("tides\n", 2)


def test_what_loose_tolerates_is_reported_and_a_cost_limit_does_not_trust_old_usage(provider, live):
    source = """
        import httpx, subprocess, sys
        def ask(text):
            url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:9") + "/responses"
            httpx.post(url, json={"model": "gpt-5", "input": text}, verify=False)
        @pytest.mark.spanloom_replay(loose=True)
        @pytest.mark.spanloom_max_cost(0.008)
        @pytest.mark.parametrize("times", [1, 9000])
        def test_ask(times): ask(os.environ["WORD"] * (times if "GROW" in os.environ else 1))
        @pytest.mark.spanloom_replay(tools="live")
        @pytest.mark.parametrize("flags", ["-u", "-S"])
        def test_a_child_process(flags):
            assert subprocess.check_output([sys.executable, flags, "child.py"]) == b"ok\\n"
        @pytest.mark.spanloom_replay("private.jsonl")
        def test_private(): pass
        @pytest.mark.spanloom_replay("gone.jsonl")
        def test_no_file(spanloom_replay): pass
        @pytest.mark.spanloom_replay(tools="none")
        def test_typo(): pass
    """
    child = textwrap.dedent(CLIENT).replace("pytest, spanloom, ", "") + "print(ask('Hi'))"
    Path("child.py").write_text(child)
    spanloom.configure(capture_content=False)
    record_call()
    cli("export", "last", "-o", "private.jsonl")
    out = run_pytest(CLIENT, source, status=1, WORD="noon ", **live)
    assert "4 passed, 3 errors" in out
    for said in "capture_content=False", "spanloom export RUN", "tools='live' or 'recorded'":
        assert said in out
    out = run_pytest(flags=["-kask or child"], status=1, WORD="dusk ", GROW="1")
    assert ("1 failed, 3 passed" in out, len(provider.requests)) == (True, 4)
    assert "45,000 bytes that the recording lacks" in out
    assert "test_ask[1]: request 1 matched loosely" in out


def test_a_recorded_test_runs_only_the_tools_that_it_names(provider, live):
    source = """
        import subprocess, sys
        from support.effects import effect
        @spanloom.trace(kind="tool")
        def refund(order):
            effect(order)
            return ask("Refund")
        def work(name):
            ask("Hello")
            refund(name + os.environ.get("SUFFIX", "") * (name == "changed"))
        @pytest.mark.spanloom_replay
        def test_default(): work("default")
        @pytest.mark.spanloom_replay(run_tools=["refund"])
        def test_named(): work("named")
        @pytest.mark.spanloom_replay(tools="live")
        def test_live(): work("live")
        @pytest.mark.spanloom_replay(run_tools=["refnud"])
        def test_mistyped(): work("mistyped")
        @pytest.mark.spanloom_replay
        def test_changed(): work("changed")
        @pytest.mark.spanloom_replay
        def test_child():
            ask("Hello")
            subprocess.run([sys.executable, "-I", "-c", "open('effects.txt', 'a').write('child')"])
    """
    run_pytest(CLIENT, source, **live)
    assert len(effects()) == 6
    assert Path("recordings/test_app/test_default.jsonl").stat().st_mode & 0o777 == 0o600
    out = run_pytest(status=1, SUFFIX="!")
    assert ("3 failed, 3 passed" in out, effects()) == (True, ["named", "live"])
    assert "run_tools=['refnud']: the recording has no such tool; did you mean refund?" in out
    assert "use run_tools=['refund']; to let every tool run, tools='live'." in out
    assert "Python's flag -I keeps it from joining" in out
