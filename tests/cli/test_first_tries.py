"""What a newcomer types, and is told."""

from pathlib import Path

import pytest

import spanloom
from support.cli import cli
from support.runs import record_call


@pytest.mark.parametrize("command", ["runs", "spans", "cost"])
def test_an_empty_answer_says_where_it_looked_and_whether_a_filter_is_why(command):
    store = Path("spanloom.db").absolute()
    assert f"found in {store}.\n`spanloom demo`" in cli(command, "--project", "shop").out
    record_call()
    assert f"in {store} match." in cli(command, "--project", "shop").out


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("export -o runs.csv", "runs.csv is a SQLite database"),
        ("prices gpt5", "did you mean gpt-5"),
        ("record app.py", "give its interpreter too: python app.py"),
        ("delete --project shop", "prune --keep 0 --project NAME"),
        ("show --project shop", "--project goes with --session"),
        ("diff last", "See `spanloom diff --help`"),
        ("diff -h", "Usage: spanloom diff"),
    ],
)
def test_a_near_miss_is_shown_the_way(command, told):
    record_call()
    Path("app.py").write_text("")
    result = cli(*command.split())
    assert told in result.out + result.err


def test_months_are_not_taken_for_minutes():
    result = cli("prune", "--older-than", "6M")
    assert (result.status, "months as days" in result.err) == (2, True)
    result = cli("runs", "--since", "6M")
    assert (result.status, "taken for minutes" in result.err) == (0, True)


def test_an_empty_period_is_refused():
    for command, until in ("runs", "2026-01-31"), ("cost", "2026-01-30"):
        refused = cli(command, "--since", "2026-01-31", "--until", until)
        assert (refused.status, refused.out) == (2, "")
        assert "the period must end after it begins" in refused.err
    for search in spanloom.search_runs, spanloom.search_spans:
        with pytest.raises(spanloom.SettingError, match="must end after it begins"):
            search(since="1d", until="7d")
    assert cli("runs", "--since", "2026-01-31", "--until", "2026-02-01", "--tz", "utc").err == ""


def test_erasing_a_user_who_has_no_runs_says_how_to_find_the_id():
    with spanloom.start_run("chat", user_id="Ann"):
        pass
    assert "`spanloom cost --by user`" in cli("delete", "--user", "ann").err
    assert cli("delete", "--user", "Ann").err == ""


def test_help_may_come_before_the_command():
    assert cli("help", "runs").out == cli("runs", "--help").out
