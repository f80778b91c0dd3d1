"""`spanloom replay` of several runs."""

import json
import sys
from pathlib import Path

import httpx
import pytest

import spanloom
from support.cli import cli, in_terminal
from support.processes import command
from support.provider import Reply
from support.runs import record_call

pytestmark = pytest.mark.slow

PROGRAM = """
    import json, os, sys, urllib.request
    print("noise")
    question = sys.argv[1].replace("c", os.environ.get("C", "c"))
    for text in "Hello", question:
        body = json.dumps({"model": "gpt-5", "input": text}).encode()
        urllib.request.urlopen(os.environ["GATEWAY"] + "/v1/responses", body).read()
    sys.exit(question == os.environ.get("CRASH"))
"""
QUESTIONS = ("a", "b | `x`", "c")


@pytest.fixture
def runs(provider):
    """From production, with `autolog()` alone."""
    spanloom.autolog()
    provider.script, ids = lambda request: Reply(request.model), []
    for question in QUESTIONS:
        with spanloom.start_run(f"ask {question}", input=question, session_id="s") as run:
            for text in "Hello", question:
                body = {"model": "gpt-5", "input": text}
                httpx.post(f"{provider.url}/v1/responses", json=body, verify=False)
        ids.append(run.id)
    spanloom.autolog(disable=True)
    provider.ledger.clear()
    return ids


@pytest.fixture
def program():
    return ["--", *command(PROGRAM), "{question}"]


def test_a_folder_gives_a_row_for_each_run(provider, replay, runs, program):
    cli("export", runs[0], "-o", "cases/a.jsonl")
    for run in runs[1:]:
        cli("export", run, "-o", "cases/more/rest.jsonl")
    record_call()
    cli("export", "last", "-o", "cases/z.jsonl")
    done = replay("cases", *program, status=1, GATEWAY=provider.url, C="d", CRASH="a")
    *_, heading, a, b, c, z, total, last = done.stdout.splitlines()
    assert heading.split() == ["run", "name", "result", "calls", "was", "cost", "was", "where"]
    assert ("failed" in a, "exited with status 1" in a) == (True, True)
    assert b.split()[-5:] == ["matched", "2", "2", "$0.00", "$0.0045"]
    assert c.split("diverged")[1].split()[:6] == ["1", "2", "$0.00", "$0.0045", "request", "2"]
    assert ("skipped" in z, total.split()[-4:]) == (True, ["5", "6", "$0.00", "$0.0135"])
    assert last == "Replay failed: 1 failed, 1 matched, 1 diverged, 1 skipped."
    assert ('+ "input": "d"' in done.stdout, "noise" in done.stdout) == (True, False)


def test_a_terminal_is_told_how_far_the_suite_is(provider, runs, program):
    shown = in_terminal("replay", *runs[:2], *program, GATEWAY=provider.url)
    assert f"replaying 2 of 2: run {runs[1][:8]}" in shown


def test_filters_choose_runs_and_leave_earlier_replays_out(provider, replay, runs, program):
    done = replay("--text", "`x`", "--format", "markdown", *program, GATEWAY=provider.url)
    assert done.stdout.startswith("### Spanloom replay passed: 1 matched")
    assert "`` ask b ¦ `x` ``" in done.stdout
    report = json.loads(replay("--text", "`x`", "--json", *program, GATEWAY=provider.url).stdout)
    [row] = report["runs"]
    assert (report["passed"], row["id"], row["result"]) == (True, runs[1], "matched")
    assert spanloom.get_run(row["replay"]["id"]).spans[0].attrs["replay_of"] == runs[1]
    assert "no run matches" in replay("--project", "none", *program, status=1).stdout


def test_another_model_is_tried_under_one_limit(provider, spanloom_command, runs, program):
    fork = ["--from", 1, "--model", "gpt-4o-mini", "--max-cost", 0.0006, "--json"]
    done = spanloom_command("replay", *runs, *fork, *program, GATEWAY=provider.url)
    report = json.loads(done.stdout)
    assert [row["result"] for row in report["runs"]] == ["forked", "blocked", "skipped"]
    assert [entry.model for entry in provider.ledger] == ["gpt-4o-mini-2024-07-18"] * 3
    assert report["total"]["replay"]["cost_usd"] == pytest.approx(provider.billed)
    assert (done.returncode, report["total"]["original"]["cost_usd"]) == (1, 0.009)


def test_the_command_may_follow_without_dashes_and_take_the_input(provider, replay, runs):
    source = PROGRAM.replace("sys.argv[1]", "json.loads(sys.argv[1])")
    done = replay(runs[0], *command(source), "{input}", GATEWAY=provider.url)
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("noise\n", "spanloom: 2 of 2 matched")


def test_wrong_use_is_named(replay, runs):
    Path("empty").mkdir()
    for arguments, said in [
        ([], "name a run"),
        (["last"], "holds no command"),
        (["empty"], "no .jsonl file in empty"),
        (["gone.jsonl", "last"], "there is no file"),
        (["last", "--session", "s"], "not both"),
        (["last", "--model", "m"], "needs --from"),
        (["last", "--json", "--format", "markdown"], "not both"),
        (["last", "--max-cost", "nan"], "max-cost"),
        (["last", "--tools", "none"], "live"),
    ]:
        assert said in replay(*arguments, status=2).stderr
    assert "cannot run" in replay("last", "--", f"{sys.executable}-gone", status=2).stderr
