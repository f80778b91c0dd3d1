"""`runs`, `show` and `events`."""

import contextlib
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import spanloom
from spanloom.testing import fixed_clock_and_ids
from support.apps.modes import run_agent
from support.apps.triage import QUESTION, triage_agent
from support.cli import cli, cli_json
from support.processes import environment

HOSTILE = "[bold red]x[/] :smile: \x1b]0;title\x07\x1b[2J\x9b31m\u202e"


@pytest.fixture
def three_runs():
    with fixed_clock_and_ids(datetime(2020, 5, 1, 12, tzinfo=UTC)):
        spanloom.log_event("old")
    spanloom.set_project("shop")
    with spanloom.start_run("asked", session_id="s1", input="Where is my Päckchen?"):
        pass
    with contextlib.suppress(KeyError), spanloom.start_run("failed"):
        raise KeyError("id")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "failed asked old"),
        ("--project shop", "failed asked"),
        ("--status error", "failed"),
        ("--session s1", "asked"),
        ("--since 1h", "failed asked"),
        ("--until 2020-05-03", "old"),
        ("--text PÄCKCHEN", "asked"),
        ("--project shop --status ok --limit 1", "asked"),
        ("--project none", ""),
    ],
)
def test_runs_are_filtered_newest_first(three_runs, flags, expected):
    assert [run["name"] for run in cli_json("runs", *flags.split())] == expected.split()


def test_show_prints_the_tree_with_time_tokens_and_cost(provider):
    spanloom.autolog()
    with fixed_clock_and_ids():
        run_agent("sync", triage_agent(provider), QUESTION)
    lines = [re.sub(" {2,}", " ", line) for line in cli("show", "last").out.splitlines()]
    assert lines[0] == "Triage ok 19 ms tokens 3,300 in, 110 out cost $0.003538"
    assert lines[2:-1] == [
        "Question Was I charged twice in March?",
        "Answer Yes. I have refunded the second charge of 49.00.",
        "",
        "span time tokens in out cost",
        "chain Triage 19 ms 3,300 110 $0.003538",
        "├─ agent Triage 9.0 ms 400 20 $0.0007",
        "│ ├─ guardrail on_topic (passed) 1.0 ms",
        "│ ├─ guardrail no_secrets (passed) 1.0 ms",
        "│ ├─ model gpt-5-2025-08-07 1.0 ms 400 20 $0.0007",
        "│ └─ handoff Billing (from Triage) 1.0 ms",
        "└─ agent Billing 7.0 ms 2,900 90 $0.002838",
        " ├─ model gpt-5-2025-08-07 1.0 ms 900 30 $0.001425",
        " ├─ tool find_invoice 1.0 ms",
        " └─ model gpt-5-2025-08-07 1.0 ms 2,000 60 $0.001413",
        "",
    ]
    assert lines[-1].startswith("Prices: genai-prices ")


def test_json_has_the_fields_that_programs_rely_on(provider, autolog):
    run_agent("sync", triage_agent(provider, tool_raises=True), QUESTION)
    run, [listed] = cli_json("show", "last"), cli_json("runs")
    spans = {span["kind"]: span for span in run["spans"]}
    common = {"id", "name", "status", "started_at", "duration_ms", "usage", "cost_usd", "error"}
    assert set(listed) >= common | {"project", "session_id", "resumes", "span_count"}
    assert listed.items() <= run.items()
    assert "spans" not in listed
    assert set(spans["tool"]) >= common | {"parent_id", "input", "output", "attrs", "model"}
    assert set(spans["tool"]["error"]) == {"type", "message", "traceback"}
    assert [spans["agent"][key] for key in ("model", "usage", "cost_usd")] == [None] * 3
    assert spans["model"]["usage"] == {
        "input_tokens": 2000,
        "output_tokens": 60,
        "cache_read_tokens": 1500,
        "cache_write_tokens": 0,
        "reasoning_tokens": 0,
    }
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", run["started_at"])


@pytest.mark.parametrize("command", ["runs", "show", "show --full", "events", "show --json"])
def test_trace_text_is_neither_markup_nor_escapes(monkeypatch, command):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "300")
    with contextlib.suppress(ValueError), spanloom.start_run(HOSTILE, HOSTILE, input=HOSTILE):
        spanloom.log_event(HOSTILE, note=HOSTILE)
        raise ValueError(HOSTILE)
    plain = re.sub("\x1b\\[[\\d;]*m", "", cli(*command.split()).out)
    assert "[bold red]x[/] :smile:" in plain
    assert all(line.isprintable() for line in plain.split("\n"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("show abc123", "`spanloom runs` lists them"),
        ("show missing.jsonl", "there is no file"),
        ("runs --uri typo.db", "there is no file"),
        ("runs --status broken", "choose from"),
        ("runs --since yesterday", "an age such as 7d"),
        ("runs --limit 0", "--limit"),
        ("cost --by colour", "'node'"),
        ("cost last --project shop", "not both"),
        ("shw", "No such command"),
    ],
)
def test_wrong_input_gives_one_line_and_status_2(three_runs, command, cause):
    result = cli(*command.split())
    [line] = result.err.splitlines()
    assert (result.status, result.out) == (2, "")
    assert cause in line


@pytest.mark.slow
def test_a_reader_that_hangs_up_causes_no_traceback():
    with spanloom.span("long", input="x" * 500_000):
        pass
    spanloom.flush()
    command = [sys.executable, "-m", "spanloom", "show", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_the_tree_keeps_its_shape_where_output_is_ascii():
    with spanloom.span("outer"):
        for name in "ab":
            with spanloom.span(name):
                pass
    spanloom.flush()
    command = [sys.executable, "-m", "spanloom", "show"]
    shown = subprocess.check_output(command, env=environment(PYTHONIOENCODING="ascii"), text=True)
    assert re.findall(r"^(\S+) \w+ ([ab]) ", shown, re.M) == [("|-", "a"), ("`-", "b")]
