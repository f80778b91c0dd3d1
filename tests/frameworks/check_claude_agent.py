"""The real Claude Agent SDK against the mock. `nox -s frameworks` installs it and runs this.

With REWRITE_SPANS=1, it also renews the captured messages that the default tests replay.
"""

import json
import os
from pathlib import Path

import pytest

import spanloom
from frameworks.check_frameworks import ANSWER, HERE, python_of, run_isolated
from support.frameworks import send_call
from support.provider import Reply, Tokens, call
from support.runs import all_runs, assert_billed, assert_tree, only_run, span
from support.server import serving_store

TOKENS = Tokens(input=1500, output=100, cache_read=400, cache_write=100)
TURN = """
    agent Claude
      model claude-sonnet-4-5-20250929
      tool mcp__shop__weather
        custom look up
      model claude-sonnet-4-5-20250929
"""
# The others are long, or name folders.
KEPT_FIELDS = (
    *("type", "subtype", "message", "event", "parent_tool_use_id", "session_id", "status"),
    *("task_id", "task_type", "tool_use_id", "subagent_type", "is_backgrounded", "prompt"),
    *("summary", "result", "is_error", "total_cost_usd", "modelUsage", "terminal_reason"),
)


def script(request):
    last = json.dumps(request.body["messages"][-1])
    if "tool_result" in last or "task-notification" in last:
        return Reply(ANSWER, tokens=TOKENS)
    if "Delegate" in last:
        task = call("Agent", description="Look", prompt="Weather?", subagent_type="scout")
        return Reply(calls=[task], tokens=TOKENS)
    return Reply(calls=[call("mcp__shop__weather", city="Oslo")], tokens=TOKENS)


@pytest.fixture
def ask(provider):
    provider.script = script

    def ask(*prompts, before=(), **env):
        env = {"TRACING": "autolog", "SPANLOOM_TRACKING_URI": spanloom.get_tracking_uri()} | env
        app = python_of("claude"), HERE / "apps" / "claude_app.py"
        return run_isolated(provider, *before, *app, *prompts, **env)

    return ask


def capture(name):
    if not os.environ.get("REWRITE_SPANS"):
        return
    kept = []
    for message in map(json.loads, Path("messages.jsonl").read_text().splitlines()):
        told = message.get("request", {}).get("input")
        is_part = message.get("event", {}).get("type", "").startswith("content_block")
        if told:
            kept.append({"type": "hook", "agent_id": told.get("agent_id")})
        elif not (message["type"].startswith("control") or is_part):
            kept.append({key: message[key] for key in KEPT_FIELDS if key in message})
        if "Async agent launched" in json.dumps(kept[-1:]):
            kept[-1]["message"]["content"][0]["content"] = "Launched."
    lines = [json.dumps(message) + "\n" for message in kept]
    (HERE / "captured" / f"{name}.jsonl").write_text("".join(lines))


def test_the_app_gets_the_same_messages_and_the_run_has_the_bill(provider, ask):
    plain = ask("Weather?", TRACING="", SPANLOOM_DISABLED="1").stdout
    provider.ledger.clear()
    done = ask("Weather?")
    assert (done.stdout, done.stderr) == (plain, "")
    run = only_run()
    assert_tree(run, TURN)
    assert_billed(provider, run)
    assert (run.question, run.answer) == ("Weather?", ANSWER)


def test_a_clients_turns_are_runs_of_one_session(provider, ask):
    ask("Weather?", "And now?", WAY="client")
    first, second = all_runs()
    assert_tree(second, TURN)
    assert first.session_id == second.session_id is not None
    assert_billed(provider, first, second)
    capture("claude-turns")


def test_a_resumed_session_is_not_billed_for_its_past(provider, ask):
    ask("Weather?")
    ask("And now?", RESUME=only_run().session_id)
    assert_billed(provider, *all_runs())


def test_a_subagent_is_in_the_tree_and_the_bill(provider, ask):
    ask("Delegate.")
    runs = all_runs()
    scout = span(runs[0], "agent", "scout")
    assert scout.parent_id == span(runs[0], "tool", "Agent").id
    assert span(runs[0], "tool", "mcp__shop__weather").parent_id == scout.id
    assert sum(run.cost_usd for run in runs) == pytest.approx(provider.billed)
    assert sum(run.usage.output_tokens for run in runs) == 100 * len(provider.ledger)
    assert all(run.cost_complete and run.status == "ok" for run in runs)
    capture("claude-subagent")


def test_a_budget_stops_the_next_call_and_the_next_prompt(provider, ask):
    done = ask("Weather?", "And now?", WAY="client", BUDGET="0.001")
    assert (done.stdout.count("refused"), done.stderr) == (2, "")
    assert len(provider.ledger) == 1
    runs = all_runs()
    assert [run.status for run in runs] == ["blocked", "blocked"]
    assert_billed(provider, runs[0])


@pytest.mark.parametrize(
    ("tracing", "actors"),
    [("exporter", ["otel"] * 2), ("autolog", ["claude-agent"] * 2), ("record", ["app"])],
)
def test_claude_codes_own_export_adds_no_run_and_no_cost(provider, ask, tracing, actors):
    with serving_store(spanloom.get_tracking_uri()) as url:
        ask(
            "Weather?",
            "And now?",
            WAY="client",
            before=spanloom_command("record") if tracing == "record" else (),
            TRACING="autolog" if tracing == "autolog" else "",
            CLAUDE_CODE_ENABLE_TELEMETRY="1",
            CLAUDE_CODE_ENHANCED_TELEMETRY_BETA="1",
            OTEL_TRACES_EXPORTER="otlp",
            OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
            OTEL_EXPORTER_OTLP_ENDPOINT=url,
        )
    runs = [run for run in all_runs() if run.name != "look up"]
    assert [run.spans[0].actor for run in runs] == actors
    assert sum(run.cost_usd or 0 for run in runs) == pytest.approx(provider.billed)


def test_it_is_priced_under_record(provider, ask):
    ask("Weather?", before=spanloom_command("record"), TRACING="")
    assert_billed(provider, only_run())


def spanloom_command(*words):
    return python_of("claude"), "-m", "spanloom", *words, "--"


def test_max_cost_stops_the_next_call(provider, ask):
    before = spanloom_command("record", "--max-cost", "0.001")
    done = ask("Weather?", "And now?", before=before, TRACING="", WAY="client")
    assert (done.stdout.count("refused"), len(provider.ledger)) == (2, 1)
    assert only_run().status == "blocked"
    assert_billed(provider, only_run())


@pytest.mark.parametrize("tools", ["recorded", "live"])
def test_a_replay_does_not_start_claude_code(provider, ask, autolog, tools):
    provider.script = lambda request: Reply(ANSWER)
    send_call(provider)
    before = spanloom_command("replay", only_run().id, "--tools", tools)
    done = ask("Weather?", before=before, TRACING="", status=1)
    assert "so it was not started" in " ".join(done.stderr.split())
    assert (len(provider.received), Path("messages.jsonl").exists()) == (1, False)
