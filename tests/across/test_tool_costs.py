"""A cost on a span that is no model call."""

import httpx
import pytest

import spanloom
import spanloom.adapter
from support.cli import cli, cli_json
from support.server import serving_store


def record():
    """Record $0.25 of a model, $0.50 and $1 of a search, and a run with only $2 of a retriever."""
    with spanloom.start_run("research", user_id="ann"), spanloom.span("scout", kind="agent"):
        with spanloom.span("search", kind="tool") as tool:
            tool.set_usage(cost_usd=0.5, provider="tavily")
            with spanloom.span("gpt-5", kind="model") as call:
                call.set_usage(input_tokens=10, output_tokens=1, cost_usd=0.25, provider="openai")
        with spanloom.span("search", kind="tool"), spanloom.span("request") as request:
            request.set_usage(cost_usd=1, provider="tavily")
        with spanloom.span("clock", kind="tool"):
            pass
    with spanloom.start_run("lookup", user_id="bob"), spanloom.span("ix", kind="retriever") as ix:
        ix.set_usage(cost_usd=2)
    assert spanloom.flush()


def rows(*keys):
    found = cli_json("cost", *(f"--by={key}" for key in keys))
    return [(row["key"], row["calls"], row["cost_usd"]) for row in found]


def assert_sums():
    runs = spanloom.search_runs()
    assert [(run.cost_usd, run.cost_complete) for run in runs] == [(2, True), (1.75, True)]
    assert rows("user") == [("bob", 0, 2), ("ann", 1, 1.75)]
    assert rows("tool") == [("search", 0, 1.5)]
    assert rows("model") == [(None, 0, 3.5), ("gpt-5", 1, 0.25)]
    assert rows("agent") == [(None, 0, 2), ("scout", 1, 1.75)]
    assert rows("provider") == [(None, 0, 2), ("tavily", 0, 1.5), ("openai", 1, 0.25)]
    assert rows("tool", "user") == [(["search", "ann"], 0, 1.5)]
    assert rows("agent", "provider")[1] == (["scout", "tavily"], 0, 1.5)
    assert [row[1:] for row in rows("project")] == [(1, 3.75)]
    assert [row["key"] for row in cli_json("cost", "--by=user", "--limit=1")] == ["bob"]


class InEveryStore:
    def test_it_is_in_every_sum_and_survives_repricing_and_an_export(self, uri):
        spanloom.set_tracking_uri(uri)
        record()
        assert_sums()
        assert cli_json("reprice") == []
        cli("export", "-o", "copy.jsonl")
        spanloom.set_tracking_uri("copy.jsonl")
        assert_sums()


class TestSql(InEveryStore):
    @pytest.fixture
    def uri(self, shared_uri):
        return shared_uri


@pytest.mark.slow
def test_it_goes_through_otlp_and_a_server_and_into_the_overview():
    with serving_store() as url:
        spanloom.set_tracking_uri(f"otlp+{url}")
        record()
        spanloom.set_tracking_uri(url)
        assert_sums()
        view = httpx.get(f"{url}/api/ui/screens/overview", params={"by": "user"}).json()
    assert [(row["key"], row["total"]["cost_usd"]) for row in view["spend"]] == [
        ("bob", 2),
        ("ann", 1.75),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("tokens", "calls"), [(0, 0), (10, 1)])
def test_another_tracers_tool_is_billed_once(tokens, calls):
    attributes = [
        {"key": "gen_ai.operation.name", "value": {"stringValue": "execute_tool"}},
        {"key": "gen_ai.usage.cost", "value": {"doubleValue": 0.5}},
    ]
    if tokens:
        attributes.append({"key": "gen_ai.usage.input_tokens", "value": {"intValue": tokens}})
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "search", "attributes": attributes}
    span |= {"startTimeUnixNano": 17 * 10**17, "endTimeUnixNano": 17 * 10**17 + 1}
    with serving_store() as url:
        body = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
        httpx.post(f"{url}/v1/traces", json=body).raise_for_status()
        spanloom.set_tracking_uri(url)
        assert [row[1:] for row in rows("project")] == [(calls, 0.5)]


def test_show_and_check_count_its_dollars_and_no_call():
    record()
    assert "cost $2.00" in cli("show", "last").out
    assert "the cost is $2.00, over the limit" in cli("check", "last", "--max-cost=1").out
    assert cli("check", "last", "--max-calls=0", "--max-tokens=0", "--max-cost=2").status == 0


def test_it_counts_against_a_budgets_dollars_once():
    with spanloom.budget(usd=1, calls=5) as budget, spanloom.start_run("research"):
        with spanloom.span("search", kind="tool") as tool:
            tool.set_usage(cost_usd=0.5)
            tool.set_usage(cost_usd=1.5)
        assert (budget.spent_usd, budget.spent_calls) == (1.5, 0)
        assert isinstance(spanloom.adapter.admit_next_call(), spanloom.BudgetExceeded)


def test_a_wrong_cost_is_unknown(caplog):
    with spanloom.span("search", kind="tool") as tool:
        tool.set_usage(cost_usd=-1)
    run = spanloom.get_run("last")
    assert (run.cost_usd, run.cost_complete) == (None, False)
    assert "cost_usd must be a number" in caplog.text
