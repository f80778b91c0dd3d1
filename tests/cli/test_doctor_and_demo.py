import json
import subprocess
import sys
from pathlib import Path

import pytest

import spanloom
from support.cli import cli, cli_json
from support.processes import environment


def test_each_adapter_has_a_labelled_demo():
    assert cli("demo").out.count("the model is scripted") == 5
    runs = spanloom.search_runs()
    assert [(run.project, run.status, run.cost_complete) for run in runs] == [
        ("spanloom-demo", "ok", True)
    ] * 5
    assert all(run.cost_usd > 0 and run.question for run in runs)


def test_an_unknown_demo_lists_the_known_ones():
    assert "demos found: clients, langchain, langgraph, openai-agents" in cli("demo", "crew").err


def test_doctor_on_a_healthy_set_up():
    spanloom.log_event("hello")
    found = cli_json("doctor")
    assert found["problems"] == []
    assert found["store"] == str(Path("spanloom.db").absolute())
    assert found["last_run"].startswith(spanloom.get_run("last").id[:8])
    # The Claude Agent SDK is not installed, which is no problem.
    assert [each["name"] for each in found["adapters"] if not each["attached"]] == ["claude-agent"]
    assert "No problems found." in cli("doctor").out


def test_doctor_says_what_an_installed_framework_still_needs(monkeypatch):
    versions = {"crewai": "1.15", "agent-framework-core": "1.26"}
    monkeypatch.setattr("spanloom._cli.commands.doctor._version_of", versions.get)
    monkeypatch.setattr("spanloom._plugins.adapters.installed", dict)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("ENABLE_INSTRUMENTATION", "false")
    problems = "\n".join(cli_json("doctor")["problems"])
    assert "crewai is installed without its adapter, spanloom-otel" in problems
    assert "install openinference-instrumentation-crewai" in problems
    assert "OTEL_SDK_DISABLED is set" in problems
    assert "ENABLE_INSTRUMENTATION is off" in problems


def test_doctor_says_what_no_adapter_can_see():
    [remote] = (line for line in cli("doctor").out.splitlines() if "Not seen" in line)
    assert "RemoteGraph" in remote


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("SPANLOOM_DISABLED", "1", "SPANLOOM_DISABLED is set"),
        ("SPANLOOM_TRACKING_URI", "notes.txt", "not a Spanloom store"),
        ("SPANLOOM_TRACKING_URI", "notes.txt/runs.db", "cannot be written"),
        ("SPANLOOM_TRACKING_URI", "mysql://db/runs", "no installed plug-in handles"),
    ],
)
def test_doctor_says_why_nothing_would_be_recorded(monkeypatch, variable, value, cause):
    Path("notes.txt").write_text("Buy milk.\n" * 20)
    monkeypatch.setenv(variable, value)
    assert cause in cli_json("doctor")["problems"][0]


@pytest.mark.slow
def test_doctor_sees_that_the_sdks_tracing_is_off():
    command = [sys.executable, "-m", "spanloom", "doctor", "--json"]
    out = subprocess.check_output(command, env=environment(OPENAI_AGENTS_DISABLE_TRACING="1"))
    [problem] = json.loads(out)["problems"]
    assert "OPENAI_AGENTS_DISABLE_TRACING" in problem
