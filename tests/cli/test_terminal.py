"""What a terminal shows: tables that fit it, and how far long work has come."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest
from rich.cells import cell_len

import spanloom
from compatibility.stored import STORES
from spanloom import _progress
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


def test_a_long_question_breaks_between_words_and_loses_none():
    question = "one two-three " * 9 + "注文" * 30
    with spanloom.start_run("chat", session_id="s", input=question):
        pass
    lines = in_terminal("show", "--session", "s", columns=40).partition("Question")[2].splitlines()
    assert lines[0].split() == ["one", "two-three", "one", "two-three"]
    assert "".join("".join(lines).split()) == question.replace(" ", "")


@pytest.mark.parametrize("command", ["runs", "spans", "show --full", "cost --by user"])
def test_recorded_text_is_not_read_as_markup_or_escapes_in_colour(monkeypatch, command):
    text = "[red]:cat:[/]\x1b[5m"
    with spanloom.start_run(text, user_id=text, input=text):
        record_call()
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    shown = cli(*command.split()).out
    assert "\x1b[1m" in shown
    assert r"[red]:cat:[/]\x1b[5m" in shown
    assert "\x1b[5m" not in shown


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
    *drawn, last = in_terminal(*command.split(), TERM="xterm").split("\x1b[2K")
    assert any(progress in each for each in drawn)
    assert last.startswith(result)


def test_reprice_lists_a_screenful_and_counts_the_rest():
    for _ in range(52):
        record_call("acme-1")
    spanloom.flush()
    spanloom.register_price("acme-1", spanloom.ModelPrice(1, 1))
    lines = cli("reprice").out.splitlines()
    assert lines[51:] == ["And 2 more; --json lists all.", "Repriced 52 of 52 runs."]


def test_a_pipe_gets_no_progress(slow_work):
    assert (cli("export", "-o", "new.jsonl").err, Path("new.jsonl").exists()) == ("", True)
