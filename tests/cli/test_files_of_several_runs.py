from pathlib import Path

import spanloom
from support.cli import cli, cli_json


def make(name):
    with spanloom.start_run(name) as run:
        return run.id


def names(file):
    return [run["name"] for run in cli_json("runs", "--uri", file)]


def test_export_says_that_it_added_to_other_runs_and_can_overwrite():
    theirs, ours = make("theirs"), make("ours")
    assert "also holds" not in cli("export", theirs, "-o", "out/f.jsonl").out
    assert "also holds 1 other run. --overwrite" in cli("export", ours, "-o", "out/f.jsonl").out
    again = cli_json("export", ours, "-o", "out/f.jsonl")
    assert again == {"copied": 0, "already_there": 1, "other_runs": 1}
    assert [path.name for path in Path("out").iterdir()] == ["f.jsonl"]
    assert "other_runs" not in cli_json("export", ours, "-o", "out/f.jsonl", "--overwrite")
    assert [path.name for path in Path("out").iterdir()] == ["f.jsonl"]
    assert (names("out/f.jsonl"), Path("out/f.jsonl").stat().st_mode & 0o777) == (["ours"], 0o600)


def test_overwriting_loses_nothing_by_mistake():
    make("one"), make("two")
    cli("export", "-o", "f.jsonl")
    for arguments, said in [
        (["last", "-o", "other.db"], "only a .jsonl file"),
        (["--project", "none", "-o", "f.jsonl"], "no run matches"),
        (["last", "--uri", "f.jsonl", "-o", "f.jsonl"], "where the runs come from"),
    ]:
        result = cli("export", *arguments, "--overwrite")
        assert (result.status, said in result.err) == (2, True)
    assert names("f.jsonl") == ["two", "one"]


def test_a_command_for_one_run_says_which_it_took_and_how_to_choose():
    first, newest = make("first"), make("newest")
    cli("export", "-o", "f.jsonl")
    cli("export", first, "-o", "one.jsonl")
    for arguments in ["show"], ["events"], ["diff", "one.jsonl"]:
        [note] = cli(*arguments, "f.jsonl").err.splitlines()
        assert f"f.jsonl holds 2 runs; this is the newest, {newest[:8]}" in note
    chosen = cli("show", first, "--uri", "f.jsonl")
    assert ("first" in chosen.out, chosen.err) == (True, "")
