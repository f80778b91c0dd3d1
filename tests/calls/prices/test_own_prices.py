"""`register_price`, aliases, pyproject.toml, `prices` and `reprice`."""

import importlib.metadata
from datetime import date
from pathlib import Path

import pytest

import spanloom
from spanloom import ModelPrice, Usage
from support.cli import cli, cli_json
from support.runs import record_call

MIXED = Usage(3_000_000, 1_000_000, cache_read_tokens=1_000_000, cache_write_tokens=1_000_000)
PROJECT_FILE = """
[tool.spanloom.prices."acme-1.5"]
input_per_1m = 2
output_per_1m = 8

[tool.spanloom.aliases]
Prod-EU = "gpt-5"
"""


def cost_of(model, usage=None):
    record_call(model, usage)
    return spanloom.get_run("last").cost_usd


@pytest.mark.parametrize(
    ("model", "price", "expected"),
    [
        ("acme", ModelPrice(2, 8), 2 + 8 + 0.2 + 2.5),
        ("acme", ModelPrice(2, 8, cache_read_per_1m=0, cache_write_per_1m=3), 2 + 8 + 0 + 3),
        ("gpt-4o-mini", ModelPrice(2, 8), 2 + 8 + 1 + 2.5),
        ("acme", ModelPrice(0, 0), 0),
    ],
)
def test_omitted_cache_rates_keep_the_known_ratios_or_the_defaults(model, price, expected):
    spanloom.register_price(model, price)
    assert cost_of(f"gateway/{model.upper()}-2024-07-18", MIXED) == pytest.approx(expected)


def test_a_call_is_priced_by_the_rates_in_force_when_it_ended():
    record_call("gpt-5")
    spanloom.register_price("gpt-5", ModelPrice(0, 0))
    assert spanloom.get_run("last").cost_usd == 0.00225


@pytest.mark.parametrize("rate", [-1, float("nan"), "2", None, True])
def test_a_wrong_rate_is_refused(rate):
    with pytest.raises(spanloom.SettingError, match="input_per_1m must be a number"):
        ModelPrice(rate, 1)


def test_an_alias_prices_a_deployment():
    spanloom.register_alias("prod-eu", "gpt-5")
    assert cost_of("Prod-EU") == 0.00225


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_project_file_is_found_from_a_subfolder_and_code_wins(monkeypatch, encoding):
    Path("pyproject.toml").write_text(PROJECT_FILE, encoding, newline="\r\n")
    Path("app").mkdir()
    Path("app/pyproject.toml").write_text("[project]\nname = 'app'")
    monkeypatch.chdir("app")
    assert (cost_of("acme-1.5"), cost_of("prod-eu")) == (0.0028, 0.00225)
    spanloom.register_price("acme-1.5", ModelPrice(1, 0))
    assert cost_of("acme-1.5") == 0.001


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"acme-1.5"', "acme-1.5", "put quotes around"),
        ("input_per_1m", "input", "`input`"),
        ("= 2", '= "$2"', "input_per_1m"),
        ("= 2", "= 2,5", "line 3"),
        ("aliases", "alias", "`alias`"),
    ],
)
def test_a_bad_project_file_fails_a_command_and_warns_an_app(warned, old, new, cause):
    Path("pyproject.toml").write_text(PROJECT_FILE.replace(old, new))
    assert cause in cli("prices").err
    assert cost_of("gpt-5") == 0.00225
    [warning] = warned()
    assert cause in warning


def test_prices_shows_the_rates_in_force_and_their_source():
    Path("pyproject.toml").write_text(PROJECT_FILE)
    [rates] = cli_json("prices", "claude-opus-5")
    assert [rates[f"{name}_per_1m"] for name in ("input", "output", "cache_write_1h")] == [
        5,
        25,
        10,
    ]
    version = importlib.metadata.version("genai-prices")
    assert rates["source"] == f"genai-prices {version}, as of {spanloom.PRICES_AS_OF}"
    assert date(2026, 12, 3) <= date.fromisoformat(spanloom.PRICES_AS_OF) <= date.today()
    assert [each["model"] for each in cli_json("prices")[:2]] == ["acme-1.5", "prod-eu"]
    assert "input $6 past 200,000 input tokens" in cli("prices", "claude-sonnet-4-5").out
    assert "[tool.spanloom.prices" in cli("prices", "acme-2").err


@pytest.mark.parametrize("command", ["runs", "show", "cost", "summary"])
def test_every_report_says_where_its_prices_came_from(command):
    record_call("gpt-5")
    assert f"as of {spanloom.PRICES_AS_OF} (" in cli(command).out


@pytest.mark.parametrize("store", ["runs.db", "runs.jsonl"])
def test_reprice_applies_a_correction(store):
    spanloom.set_tracking_uri(store)
    with spanloom.start_run("job", input="Hello"):
        record_call("acme-1.5")
        record_call("gpt-5")
    assert "at least $0.00225" in cli("show").out
    Path("pyproject.toml").write_text(PROJECT_FILE)
    assert "Would reprice 1 of 1 run." in cli("reprice", "--dry-run").out
    assert not spanloom.get_run("last").cost_complete
    assert cli_json("reprice")[0]["calls_changed"] == 1
    run = spanloom.get_run("last")
    assert (run.cost_usd, run.cost_complete, run.question) == (0.00505, True, "Hello")
    assert cli_json("reprice") == []


def test_reprice_keeps_rates_that_the_app_gave_in_code(monkeypatch):
    with monkeypatch.context() as app:
        app.setattr(
            "spanloom._calls.prices.overrides.registered",
            spanloom._calls.prices.overrides.Overrides(),
        )
        for model in "gpt-5", "acme":
            spanloom.register_price(model, ModelPrice(1, 0))
            record_call(model)
    assert cli_json("reprice") == []
    assert [run.cost_usd for run in spanloom.search_runs()] == [0.001, 0.001]
