"""What a terminal shows: tables that fit it, and how far long work has come."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import spanloom
from compatibility.make_stores import STORES
from spanloom import _progress
from spanloom._terminal import Text
from support.cli import cli, in_terminal
from support.runs import record_call


@pytest.fixture
def failed_run():
    block = spanloom.start_run("answer a customer", user_id="customer-1234", input="Wo? " * 99)
    with contextlib.suppress(ValueError), block:
        for tokens in 10, 1000, 80_000_000:
            record_call(usage=spanloom.Usage(tokens, 0))
        with spanloom.span("注文", kind="tool"):
            raise ValueError("注文 not found; " * 99)


def tree_in(shown):
    return re.search(r"^span .*?\n\n", shown, re.MULTILINE | re.DOTALL)[0].strip().splitlines()


@pytest.mark.parametrize("columns", [60, 200])
def test_a_long_error_has_a_line_of_its_own_and_does_not_widen_the_tree(failed_run, columns):
    *rows, error = tree_in(in_terminal("show", columns=columns))
    assert max(map(len, rows)) <= 70
    assert error.startswith("      ValueError: 注文 not found")
    assert columns - 2 < len(error) + len(re.findall("[注文]", error)) <= columns
    assert "ValueError" not in "".join(rows)


@pytest.mark.parametrize("command", ["show", "spans --kind model"])
def test_costs_line_up_at_the_point(failed_run, command):
    shown = cli(*command.split()).out
    lines = tree_in(shown) if command == "show" else shown.splitlines()
    costs = [found for line in lines if (found := re.search(r"\$\d+(\.)\d+", line))]
    assert {"$0.0000125", "$0.00125", "$100.00"} <= {each[0] for each in costs}
    assert len({each.start(1) for each in costs}) == 1


@pytest.mark.parametrize("columns", [50, 80])
def test_output_fits_the_screen(failed_run, columns):
    labels = {"input": "届きません。" * 30, "session_id": "s", "user_id": "山田" * 30}
    with spanloom.start_run("問い合わせ" * 9, **labels), spanloom.span("long_" * 12, kind="node"):
        record_call("acme-" * 9)
    lists = "runs", "spans", "events", "cost --by user", "cost --compare --since 1d"
    for command in *lists, "show --full", "show --session s", "prune --keep 0 --dry-run":
        shown = in_terminal(*command.split(), columns=columns)
        assert max(map(cell_len, shown.splitlines())) <= columns, shown


def test_what_does_not_fit_beside_the_names_goes_on_below(failed_run):
    tables = in_terminal("cost", "--compare", "--since", "1d", columns=60).split("\n\n")
    assert [" ".join(each.splitlines()[0].split()) for each in tables] == [
        "model change cost before runs before",
        "model per run before tokens a call before",
    ]
    assert all("total of 1 run " in each for each in tables)


@pytest.mark.parametrize("command", ["runs", "spans"])
@pytest.mark.parametrize(
    ("sort", "heading"), [("duration", "time"), ("tokens", "tokens in"), ("cost", "cost")]
)
def test_a_list_shows_what_it_is_sorted_by(failed_run, command, sort, heading):
    assert heading in in_terminal(command, "--sort", sort, columns=50).splitlines()[0]


@given(st.text("ab 注\u0301\n"), st.integers(2, 9))
def test_wrapping_loses_only_spaces(text, width):
    lines = list(map(str, Text(text[:3], "bold").append(text[3:]).lines(width)))
    assert max(map(cell_len, lines)) <= width
    assert "".join("".join(lines).split()) == "".join(text.split())


def test_lines_break_between_words_or_wide_characters():
    lines = Text("  one two-three\n\nA: 注文注文注文").lines(10)
    assert list(map(str, lines)) == ["  one", "two-three", "", "A: 注文注", "文注文"]


@pytest.mark.parametrize("command", ["cost", "delete", "demo", "prices"])
def test_an_optional_argument_has_one_pair_of_brackets(command):
    assert re.search(r" \[[A-Z.]+\]\.*$", cli(command, "--help").out.splitlines()[0])


def test_a_narrow_screen_keeps_when_a_run_began_and_what_the_total_is_of(failed_run):
    assert re.search(r" \d\d-\d\d \d\d:\d\d ", in_terminal("runs"))
    assert "total of 1 run " in in_terminal("cost")


@pytest.fixture
def slow_work(monkeypatch):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(_progress, "_REDRAW_SECONDS", 0)
    record_call("acme-1")
    record_call("acme-1")
    cli("export", "-o", "runs.jsonl")
    shutil.copyfile(STORES / "1/runs.db", "old.db")
    spanloom.register_price("acme-1", spanloom.ModelPrice(1, 1))


@pytest.mark.parametrize(
    ("command", "progress", "result"),
    [
        ("export -o new.jsonl", "Copying: 1 of 2 runs (50%)", "Exported 2 runs"),
        ("import runs.jsonl --uri new.db", "Reading the file: line 2", "Imported 2 runs"),
        ("import runs.jsonl --uri new.db", "Copying: 1 of 2 runs (50%)", "Imported 2 runs"),
        ("reprice", "Pricing: 1 of 2 runs (50%)", "id "),
        ("check --max-calls 1", "Checking: 1 of 2 runs (50%)", "Check passed"),
        ("cost --uri old.db", "Upgrading the store: 0 runs to go", "model "),
    ],
)
def test_long_work_shows_progress_and_then_wipes_it(slow_work, command, progress, result):
    *drawn, wiped, last = in_terminal(*command.split()).split("\r")
    assert progress in [each.strip() for each in drawn]
    assert (wiped.strip(), last[: len(result)]) == ("", result)


def test_reprice_lists_a_screenful_and_counts_the_rest():
    for _ in range(52):
        record_call("acme-1")
    spanloom.flush()
    spanloom.register_price("acme-1", spanloom.ModelPrice(1, 1))
    lines = cli("reprice").out.splitlines()
    assert lines[51:] == ["And 2 more; --json lists all.", "Repriced 52 of 52 runs."]


def test_a_pipe_gets_no_progress(slow_work):
    assert (cli("export", "-o", "new.jsonl").err, Path("new.jsonl").exists()) == ("", True)
