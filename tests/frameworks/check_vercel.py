"""Vercel's AI SDK, with its exporter at our server. `nox -s frameworks` installs and runs it."""

import os
from pathlib import Path

import pytest

import spanloom
from otel.senders.capture import ANSWER, QUESTION, run_sender
from support.runs import all_runs, span, spans
from support.server import serving_store


@pytest.mark.parametrize("version", ["5", "6", "7", "7-legacy"])
def test_each_agent_is_a_run_with_its_tool_and_the_bill(version, tmp_path):
    project = Path(os.environ["FRAMEWORK_ENVS"], f"vercel-{version[0]}")
    with serving_store(spanloom.get_tracking_uri()) as server:
        ledger = run_sender(f"vercel.{version}", project, server, tmp_path)
    runs = all_runs()
    assert sum(run.cost_usd for run in runs) == pytest.approx(sum(each.usd for each in ledger))
    assert all(run.cost_complete for run in runs)
    agents = [run for run in runs if spans(run, "agent")]
    assert [(run.question, run.answer, run.user_id) for run in agents] == [
        (QUESTION, ANSWER, "ada")
    ] * 2
    assert [span(run, "tool", "weather").output for run in agents] == ["sunny"] * 2
