"""Calls that no adapter sees, and what an adapter of one's own needs."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import spanloom
from spanloom import Usage
from spanloom.adapter import open_span
from support.runs import assert_tree, only_run


def call_with(name="gpt-5", **usage):
    with spanloom.span(name, kind="model") as call:
        call.set_usage(**usage)
    return spanloom.get_run("last").spans[0]


def test_stated_usage_is_priced_and_counted_by_a_budget():
    with spanloom.budget(usd=1) as spent:
        call = call_with(
            "ask", model="gpt-5", input_tokens=1000, output_tokens=100, cache_read_tokens=600
        )
    assert (call.name, call.model, call.usage) == ("ask", "gpt-5", Usage(1000, 100, 600))
    assert call.cost_usd == spent.spent_usd == 0.001575


def test_a_provider_or_a_cost_may_be_stated():
    assert call_with("gpt-oss-120b", provider="cerebras", input_tokens=10**6).cost_usd == 0.35
    assert call_with("acme-1", cost_usd=Decimal("0.25")).cost_usd == 0.25


@pytest.mark.parametrize("wrong", [-1, 1.5, "12", True, float("nan"), 10**30, object()])
def test_a_wrong_count_is_named_and_leaves_the_cost_unknown(warned, wrong):
    call = call_with(input_tokens=10, output_tokens=wrong)
    assert (call.status, call.usage, call.cost_usd) == ("ok", None, None)
    assert "output_tokens must be a whole number" in warned()[0]


def test_usage_on_another_kind_of_span_gets_a_warning(warned):
    with spanloom.span("step") as step:
        step.set_usage(model="gpt-5", input_tokens=10)
    assert (only_run().usage, 'kind="model"' in warned()[0]) == (Usage(), True)


def test_a_span_may_start_in_the_past_and_be_made_current():
    began = datetime.now(UTC) - timedelta(minutes=5)
    agent = open_span("agent", "desk", started_at=began)
    with agent.as_current(), spanloom.span("inside"):
        pass
    open_span("tool", "look", parent=agent, started_at=began + timedelta(seconds=1)).end(
        duration_ms=5
    )
    agent.end()
    assert_tree(run := only_run(), "agent desk\n  tool look\n  custom inside")
    assert abs(run.started_at - began) < timedelta(milliseconds=1)
    assert run.duration_ms >= 300_000


def test_a_start_in_1970_does_not_make_the_file_unreadable(warned):
    spanloom.set_tracking_uri("runs.jsonl")
    open_span("tool", "look", started_at=0.0).end()
    assert spanloom.get_run("last").duration_ms < 10**9
    assert ["decades from now" in each for each in warned()] == [True]
