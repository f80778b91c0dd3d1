"""The adapter of the Claude Agent SDK, on messages that the real Claude Code has sent."""

import contextlib
import dataclasses

import pytest

import spanloom
from spanloom._export.ledger import forget_ledgers
from spanloom_claude_agent import _connection
from spanloom_replay._cost_limit import CostLimit
from spanloom_replay._process.interceptor import taking_part
from spanloom_replay._session import Session
from support.frameworks import ask_claude, claude_messages
from support.otel import captured, client_of, pairs
from support.runs import all_runs, assert_tree, only_run, span, spans, stored_bytes
from support.server import serving_store

# 1,000 fresh tokens, 400 read from the cache, 100 written to it, and 100 out.
CALL_USD = (1000 * 3 + 400 * 0.3 + 100 * 3.75 + 100 * 15) / 1e6


@pytest.fixture(autouse=True)
def adapter(autolog, monkeypatch):
    monkeypatch.setattr("spanloom_claude_agent._connection.is_on", True)


def first_turn():
    messages = claude_messages("claude-turns")
    end = next(place for place, each in enumerate(messages) if each["type"] == "result")
    return messages[: end + 1]


def test_each_turn_is_a_run_of_the_session_with_its_own_cost():
    ask_claude(claude_messages("claude-turns"), "Weather?", "And now?")
    first, second = all_runs()
    tree = """
        agent Claude
          model claude-sonnet-4-5-20250929
          tool mcp__shop__weather
          model claude-sonnet-4-5-20250929
    """
    assert_tree(second, tree)
    assert (second.question, second.answer) == ("And now?", "It is sunny in Oslo.")
    assert (span(first, "tool").input, span(first, "tool").output) == ({"city": "Oslo"}, "sunny")
    assert first.session_id == second.session_id is not None
    assert [first.cost_usd, second.cost_usd] == pytest.approx([2 * CALL_USD] * 2)
    assert [each.usage for each in spans(first, "model")] == [
        spanloom.Usage(1500, 100, 400, 100)
    ] * 2


def test_a_subagents_output_is_billed_from_the_total():
    messages = claude_messages("claude-subagent")
    stated = [each for each in messages if each["type"] == "result"][-1]["total_cost_usd"]
    with spanloom.start_run("job"):
        ask_claude(messages, "Delegate.")
    run = only_run()
    assert span(run, "agent", "scout").parent_id == span(run, "tool", "Agent").id
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(stated), True)
    assert run.usage.output_tokens == round(stated / CALL_USD) * 100


def test_the_stated_cost_wins_over_the_list_price():
    messages = first_turn()
    messages[-1]["total_cost_usd"] = 0.0141
    ask_claude(messages, "Weather?")
    assert (only_run().cost_usd, only_run().cost_complete) == (pytest.approx(0.0141), True)


def test_a_process_that_dies_leaves_a_failed_run_and_a_lower_bound():
    messages = first_turn()
    cut = next(place for place, each in enumerate(messages) if each["type"] == "assistant")
    with pytest.raises(ConnectionError):
        ask_claude([*messages[: cut + 1], ConnectionError("gone")], "Weather?")
    run = only_run()
    assert (run.status, run.error.message, run.cost_complete) == ("error", "gone", False)
    assert span(run, "tool").status == "cancelled"


def test_a_budget_holds_between_calls_and_before_a_prompt():
    with spanloom.budget(usd=CALL_USD / 2) as budget:
        for _ in range(2):
            with pytest.raises(spanloom.BudgetExceeded):
                ask_claude(first_turn(), "Weather?")
    assert (budget.spent_calls, budget.spent_usd) == (1, pytest.approx(CALL_USD))
    assert [(run.status, len(spans(run, "model"))) for run in all_runs()] == [
        ("blocked", 1),
        ("blocked", 0),
    ]


def test_a_shared_budget_that_is_used_up_stops_a_new_process_at_its_first_prompt(monkeypatch):
    monkeypatch.setattr("spanloom._export.accounts.WAIT_SECONDS", 60)
    for _ in range(2):
        with spanloom.budget(calls=1, key="all"), pytest.raises(spanloom.BudgetExceeded):
            ask_claude(first_turn(), "Weather?")
        forget_ledgers(60)
    assert [len(spans(run, "model")) for run in all_runs()] == [1, 0]


@pytest.mark.parametrize(
    ("calls", "outcomes"),
    [(0.5, [("blocked", 1), ("blocked", 0)]), (1.5, [("ok", 2), ("blocked", 0)])],
)
def test_a_recordings_limit_holds_between_calls_and_before_a_prompt(calls, outcomes):
    session = Session(limit=CostLimit(calls * CALL_USD))
    with taking_part(session, session.terms, "no proxy"):
        for _ in range(2):
            with contextlib.suppress(spanloom.BudgetExceeded):
                ask_claude(first_turn(), "Weather?")
    assert [(run.status, len(spans(run, "model"))) for run in all_runs()] == outcomes
    assert "--max-cost" in session.blocked


def test_without_content_only_the_tree_and_the_bill_are_kept():
    spanloom.configure(capture_content=False)
    ask_claude(first_turn(), "Weather in Oslo?")
    assert only_run().cost_usd == pytest.approx(2 * CALL_USD)
    assert b"Oslo" not in stored_bytes()


@dataclasses.dataclass
class Options:
    env: dict
    include_partial_messages: bool = False


class Transport:
    def __init__(self, prompt, options):
        self.env = options.env


_connection.wrap_transport(Transport)


@pytest.mark.slow
@pytest.mark.parametrize("tracked_in", ["its file", "its address", "another store"])
def test_claude_codes_own_spans_are_left_out_where_we_record(tracked_in):
    _, sent = captured("claude_code")
    given = {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_RESOURCE_ATTRIBUTES": "team=shop"}
    with serving_store("server.db") as url, client_of(url) as client:
        uris = {"its file": "server.db", "its address": url.replace("127.0.0.1", "localhost")}
        spanloom.set_tracking_uri(uris.get(tracked_in, "other.db"))
        stated = Transport("Hi", Options(given)).env["OTEL_RESOURCE_ATTRIBUTES"]
        resource = dict(pair.split("=") for pair in stated.split(","))
        for group in sent["resourceSpans"]:
            group["resource"]["attributes"] += pairs(resource)
        assert client.post("/v1/traces", json=sent).status_code == 200
    assert resource["team"] == "shop"
    assert len(spanloom.search_runs(uri="server.db")) == (tracked_in == "another store")


def test_without_its_exporter_claude_code_gets_the_apps_environment():
    assert Transport("Hi", Options({"A": "1"})).env == {"A": "1"}
