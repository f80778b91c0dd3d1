"""An unedited program as one run."""

import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import spanloom
from spanloom._launcher import process
from support.cli import cli
from support.processes import command, environment
from support.provider import Reply
from support.runs import assert_tree, only_run

pytestmark = pytest.mark.slow

CHAIN = """
from langchain_core.runnables import RunnableLambda
RunnableLambda(str, name="{}").invoke(1)
"""


def test_a_program_and_its_python_children_are_one_run(record):
    Path("child.py").write_text(CHAIN.format("child"))
    program = CHAIN.format("parent") + "import subprocess, sys\n"
    program += "subprocess.run([sys.executable, 'child.py'])\nprint(sys.stdin.read().upper())"
    arguments = ["-m", "spanloom", "record", "--no-proxy", "--project=shop", *command(program)]
    done = subprocess.run(
        [sys.executable, *arguments], input="hello", capture_output=True, text=True
    )
    run = only_run()
    assert_tree(run, f"run {Path(sys.executable).name} program.py\n  chain parent\n  chain child")
    assert (done.stdout, done.stderr) == ("HELLO\n", f"spanloom: run {run.id} ok, cost $0.00\n")
    assert run.project == "shop"


@pytest.mark.parametrize("flag", ["--proxy", "--no-agent-spans"])
def test_a_chat_program_has_each_question_with_its_own_answer(record, provider, flag):
    provider.replies(Reply("Oslo"), Reply("Bern"))
    program = """
        import httpx, os
        for country in "Norway?", "Switzerland?":
            body = {"model": "gpt-5", "input": country}
            httpx.post(os.environ["OPENAI_BASE_URL"] + "/responses", json=body)
    """
    record(program, flag)
    said = re.findall(r"^(?:Question|Answer) +(.*)", cli("show").out, re.MULTILINE)
    assert said == ["Norway?", "Oslo", "Switzerland?", "Bern"]
    assert (only_run().question, only_run().answer) == ("Norway?", "Oslo")


def test_the_recorders_store_and_project_win(record):
    done = record("""
        import spanloom
        spanloom.set_tracking_uri("other.db")
        spanloom.set_project("other")
        with spanloom.start_run("job", session_id="s1") as run:
            print(run.id)
    """)
    run = only_run()
    assert (run.id, run.project, run.session_id) == (done.stdout.strip(), "default", "s1")
    assert (run.span_count, Path("other.db").exists()) == (2, False)


def test_a_failure_keeps_its_status_and_its_cause(record):
    record(CHAIN.format("divide").replace("str,", "lambda _: 1 / 0,"), "--no-proxy", status=1)
    assert (only_run().status, only_run().error.type) == ("error", "ZeroDivisionError")
    record("raise SystemExit(7)", status=7)
    assert spanloom.get_run("last").error.message == "the command exited with status 7"


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGTERM, "cancelled"), (signal.SIGUSR1, "error")]
)
def test_signals_pass_both_ways(sent, status):
    program = command("import time\nprint(flush=True)\ntime.sleep(100)")
    arguments = [sys.executable, "-m", "spanloom", "record", *program]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment()) as recorder:
        recorder.stdout.readline()
        recorder.send_signal(sent)
    assert (recorder.returncode, only_run().status) == (-sent, status)


def test_the_users_sitecustomize_runs_and_nothing_is_imported_early(record):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MINE = True")
    program = "import sys, sitecustomize\nprint(sitecustomize.MINE, 'spanloom' in sys.modules)"
    done = record(program, PYTHONPATH="own")
    assert done.stdout == "True False\n"
    assert "imported no framework" in done.stderr


def test_it_says_why_nothing_was_recorded(record, spanloom_command):
    program = command(CHAIN.format("work"))[1]
    assert "-I" in spanloom_command("record", sys.executable, "-I", program).stderr
    assert "adapters are off" in record(CHAIN.format("work"), "--no-agent-spans").stderr
    told = record("import agents", OPENAI_AGENTS_DISABLE_TRACING="1").stderr
    assert "nothing was recorded" in told
    assert "OPENAI_AGENTS_DISABLE_TRACING" in told
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    Path("agents.py").touch()
    told = spanloom_command("record", "bare/bin/python", "-c", "import agents").stderr
    assert f"not installed for {Path('bare/bin/python').absolute()}" in told


def test_a_command_that_cannot_start_leaves_nothing_behind(spanloom_command, monkeypatch):
    with tempfile.TemporaryDirectory() as folder, monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", folder)
        assert spanloom_command("record", "no-such-program").returncode == 2
        assert list(Path(folder).iterdir()) == []


def test_wrong_use(spanloom_command):
    assert "cannot run no-such-program" in spanloom_command("record", "no-such-program").stderr
    assert (
        "needs the proxy" in spanloom_command("record", "--no-proxy", "--max-cost=1", "true").stderr
    )


def test_ctrl_c_is_left_to_the_console_on_windows(monkeypatch):
    """Only the platform's name is faked. There, `send_signal` raises ValueError for SIGINT."""
    with process.running(command("import time; time.sleep(100)"), {}, None, True) as child:
        with monkeypatch.context() as patch:
            patch.setattr(process.sys, "platform", "win32")
            patch.setattr(child, "send_signal", (sent := []).append)
            signal.raise_signal(signal.SIGINT)
        child.kill()
    assert sent == []


def test_only_the_owner_can_read_what_the_recorder_writes(record):
    program = """
        import os, spanloom
        with spanloom.start_run("job"): pass
        print(oct(os.stat(os.environ["SPANLOOM_RECORDER"]).st_mode & 0o777))
    """
    assert record(program).stdout == "0o700\n"
    assert Path("spanloom.db").stat().st_mode & 0o777 == 0o600
