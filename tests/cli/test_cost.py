import csv
import io
import re
from datetime import UTC, datetime

import httpx
import pytest

import spanloom
from spanloom import Usage
from spanloom.reports import money
from spanloom.testing import fixed_clock_and_ids
from support.cli import cli, cli_json
from support.provider import Canned
from support.runs import record_call


@pytest.fixture
def two_runs():
    with fixed_clock_and_ids(datetime(2026, 3, 1, 23, tzinfo=UTC)), spanloom.start_run("a", "s1"):
        with spanloom.span("desk", kind="agent"), spanloom.span("plan", kind="node"):
            for ms in range(1, 21):
                record_call("gpt-5", Usage(1000, 100, 600), duration_ms=ms)
        record_call("acme")
    spanloom.set_project("bank")
    with spanloom.start_run("b"), spanloom.span("=cmd()", kind="agent"):
        record_call("claude-opus-5")


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("model", [("gpt-5", 20), ("claude-opus-5", 1), ("acme", 1)]),
        ("node", [("plan", 20), (None, 2)]),
        ("agent", [("desk", 20), ("=cmd()", 1), (None, 1)]),
        ("project", [("default", 21), ("bank", 1)]),
        ("session", [("s1", 21), (None, 1)]),
    ],
)
def test_each_call_is_in_one_row_most_expensive_first(two_runs, by, expected):
    rows = cli_json("cost", "--by", by)
    assert [(row["key"], row["calls"]) for row in rows] == expected
    assert sum(row["cost_usd"] or 0 for row in rows) == pytest.approx(0.0315 + 0.0075)


def test_filters_apply(two_runs):
    [row] = cli_json("cost", "--by", "day", "--project", "default", "--tz", "UTC")
    assert (row["key"], row["calls"], row["cost_complete"]) == ("2026-03-01", 21, False)


def test_the_table(two_runs):
    lines = [re.sub(" +", " ", line) for line in cli("cost").out.splitlines()]
    assert lines[1] == "gpt-5 1 20 20,000 2,000 60% $0.0315 $0.0315 81% ████████ 10 ms 19 ms"
    assert lines[3].startswith("acme 1 1 1,000 100 0% unknown ")
    assert lines[4] == "total of 2 runs 22 22,000 2,200 at least $0.039 at least $0.0195"


def test_csv_holds_no_formula(two_runs):
    rows = list(csv.DictReader(io.StringIO(cli("cost", "--by", "agent", "--csv").out)))
    assert [(r["key"], r["cost_usd"]) for r in rows] == [
        ("desk", "0.0315"),
        ("'=cmd()", "0.0075"),
        ("", ""),
    ]


def test_as_model_estimates_the_same_tokens_and_stores_nothing(two_runs):
    [row] = cli_json("cost", "last", "--as-model", "gpt-5")
    assert (row["cost_usd"], spanloom.get_run("last").cost_usd) == (0.00225, 0.0075)
    assert "no price is known for acme" in cli("cost", "--as-model", "acme").err


@pytest.mark.parametrize(
    ("usd", "shown"),
    [
        (0, "$0.00"),
        (0.00000012, "$0.00000012"),
        (0.0014125, "$0.001413"),
        (0.5, "$0.50"),
        (12345.678, "$12,345.68"),
        (None, "unknown"),
    ],
)
def test_small_amounts_keep_their_digits(usd, shown):
    assert money(usd) == shown


@pytest.mark.parametrize("command", ["runs", "cost"])
def test_the_footer_says_that_calls_are_unpriced(provider, autolog, command):
    def ask(reply):
        provider.answers(reply)
        asked = {"model": "gpt-5", "messages": []}
        httpx.post(f"{provider.url}/v1/chat/completions", json=asked, verify=False)

    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 2}}
    ask(Canned({"error": {"message": "Too long"}}, status=400))
    ask(Canned(usage | {"timings": {"predicted_n": 2}}))
    assert "Prices: none known. The billed calls are unpriced" in cli(command).out
    ask(Canned(usage))
    footer = " ".join(cli(command).out.partition("Prices: ")[2].split())
    assert footer.startswith("genai-prices")
    assert "Some calls are unpriced" in footer
