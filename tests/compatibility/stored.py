"""The folders of `stores`, one for each format, and what they hold."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import psycopg
import pytest
from msgspec import structs

from spanloom import SpanEnd
from spanloom._schema.events import RunInfo
from spanloom.stores import CostQuery, RunQuery, open_store, queryable
from spanloom.testing._samples import sample_run
from support.cli import cli_json

STORES = Path(__file__).with_name("stores")
FORMATS = sorted(int(folder.name) for folder in STORES.iterdir())

# From format 3 on.
DELETED = sample_run(21, project="archive", question="Deleted")
# The oldest run of all.
EMPTIED = [structs.replace(e, run_id="e" * 32) for e in sample_run(-60, project="archive")]
ERASED_USER = "bo"
BUDGET = {"usd": 5, "key": "user:ann"}
RULES = Path(__file__).with_name("rules.toml")

# These are worked out on reading, by rules that may improve.
DERIVED = {"findings"}


def expected_of(number):
    return json.loads((STORES / f"{number}/expected.json").read_text())


def restore(number, kind, request):
    """Make a new copy of a format's store, and return its URI."""
    folder = STORES / str(number)
    if kind == "postgresql":
        with psycopg.connect(uri := request.getfixturevalue("postgres").new_database()) as db:
            db.execute((folder / "runs.sql").read_bytes())
        return uri
    if kind == "sqlite":
        return str(shutil.copyfile(folder / "runs.db", "runs.db"))
    # Before format 3, a store was like its export.
    source = folder / ("store.jsonl" if number >= 3 else "runs.jsonl")
    return str(shutil.copyfile(source, "runs.jsonl"))


def format_of(uri):
    if uri.startswith("postgresql"):
        with psycopg.connect(uri) as db:
            return db.execute("SELECT max(step) FROM spanloom.migrations").fetchone()[0]
    if uri.endswith(".jsonl"):
        return max(
            json.loads(line).get("version", 1) for line in Path(uri).read_bytes().splitlines()
        )
    with contextlib.closing(sqlite3.connect(uri)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def shown_runs(uri):
    return [cli_json("show", run["id"], "--uri", uri) for run in cli_json("runs", "--uri", uri)]


def assert_holds(now, then):
    """Fields may have been added."""
    if isinstance(then, dict):
        for key in then.keys() - DERIVED:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    elif isinstance(then, float):
        # Each engine adds up in its own order.
        assert now == pytest.approx(then, rel=1e-12)
    else:
        assert now == then


def assert_whole(uri, expected):
    assert_holds(shown_runs(uri), expected["runs"])


def assert_indexed(uri, expected):
    """Its runs are found by their words, add up, and still pay for a call that comes again."""
    usd = sum(run["cost_usd"] or 0 for run in expected["runs"])
    with open_store(uri) as store:
        assert [run.project for run in store.search(RunQuery(words="parcel"))] == ["shop"]
        assert sum(part.known_usd for part in store.aggregate("model")) == pytest.approx(usd)
        # Format 1 has no response ids, and so no call to copy.
        copies = list(_copies_of_calls(store, expected))[:1]
        store.emit(copies)
        report = queryable(store).costs(CostQuery(by="provider"))
        assert report.total.runs == len(expected["runs"]) + len(copies)
        assert sum(row.cost_usd or 0 for row in report.rows) == pytest.approx(usd)
        assert "openai" in [row.key for row in report.rows]
        store.delete(["c" * 32])


def _copies_of_calls(store, expected):
    for run in expected["runs"]:
        ends = [event for event in store.events(run["id"]) if isinstance(event, SpanEnd)]
        for end in ends:
            if end.span.cost_usd and "response_id" in end.span.attrs:
                span = structs.replace(end.span, actor="otel", parent_id=None)
                yield SpanEnd(run_id="c" * 32, project=end.project, span=span)


def assert_answers(uri, expected):
    for question, answer in expected.get("answers", {}).items():
        assert_holds(cli_json(*question.split(), "--uri", uri), answer)


def assert_erasures_hold(uri, expected):
    """Nothing comes back of a deleted run, of removed content, or of an erased user's past."""
    theirs = sample_run(22, project="archive")
    theirs[0].run = theirs[-1].run = RunInfo(user_id=ERASED_USER)
    with open_store(uri) as store:
        store.emit([*DELETED, *EMPTIED, *theirs])
    assert_whole(uri, expected)
