"""From format 1: who does the work, and who cannot."""

import contextlib
import json
import os
import shutil
import sqlite3
import uuid
from pathlib import Path

import httpx
import psycopg
import pytest

import spanloom
from compatibility.stored import STORES, assert_whole, expected_of, restore
from spanloom._stores.sql import index
from spanloom.stores import open_store
from spanloom.testing._samples import sample_run
from support.cli import cli, cli_json
from support.runs import stored_bytes
from support.server import serving_store

pytestmark = pytest.mark.slow

EXPECTED = expected_of(1)


@pytest.fixture(params=["sqlite", "postgresql"])
def uri(request):
    return restore(1, request.param, request)


def left_to_move(uri):
    """None once the old tables are gone."""
    with open_store(uri) as store, store._database.reading() as db:
        if db.has_table("old_runs"):
            return db.run("SELECT count(*) FROM runs WHERE indexed = -1")[0][0]
    return None


def test_the_app_moves_nothing_and_its_late_events_join_an_old_run(uri):
    spanloom.set_tracking_uri(uri)
    spanloom.log_event("today")
    [mark] = [event for event in sample_run() if isinstance(event, spanloom.Mark)]
    mark.id, mark.name = "4" * 16, "late"
    with open_store(uri) as store:
        store.emit([mark])
        with pytest.raises(ValueError, match="another project"):
            store.emit(sample_run(project="bank"))
    for left in len(EXPECTED["runs"]), None:
        assert [each.name for each in spanloom.get_run(mark.run_id).marks] == ["retry", "late"]
        assert left_to_move(uri) == left
        assert cli("cost").status == 0


def test_it_fills_the_new_columns_and_shows_progress(uri, monkeypatch, warned):
    monkeypatch.setattr(index, "RUNS_AT_ONCE", 2)
    monkeypatch.setattr(index, "_PROGRESS_SECONDS", 0)
    [run] = cli_json("runs", "--uri", uri, "--tag=beta", "--model=gpt-5", "--tool=tool")
    assert run["project"] == "shop"
    assert [line.rpartition(": ")[2] for line in warned() if "upgrading" in line] == [
        f"{left} runs to go" for left in (3, 1, 0)
    ]
    with open_store(uri) as store, store._database.reading() as db:
        assert db.run("SELECT count(*) FROM run_rows")[0][0] == len(EXPECTED["runs"])


def test_erasing_reaches_the_old_tables():
    shutil.copyfile(STORES / "1/runs.db", "runs.db")
    assert b"parcel" in stored_bytes()
    assert cli("delete", sample_run()[0].run_id, "--uri", "runs.db").status == 0
    assert b"parcel" not in stored_bytes()


def test_an_old_file_that_is_read_only_opens_whole_and_stays_as_it_is(monkeypatch):
    def connect(path, connect=sqlite3.connect, **options):
        return connect(path and f"file:{path}?mode=ro", uri=True, **options)

    # The tests may run as root, whom no file's mode stops.
    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr("os.access", lambda path, mode: mode != os.W_OK)
    old = shutil.copyfile(STORES / "1/runs.db", Path("runs.db"))
    assert_whole("runs.db", EXPECTED)
    total = sum(row["cost_usd"] for row in cli_json("cost", "--uri=runs.db"))
    assert total == pytest.approx(sum(run["cost_usd"] for run in EXPECTED["runs"]))
    assert "cannot write" in cli("delete", "last", "--uri=runs.db").err
    assert old.read_bytes() == (STORES / "1/runs.db").read_bytes()


def test_too_old_a_sqlite_is_named(monkeypatch):
    spanloom.SqliteSink("runs.db").emit(sample_run())
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    assert "a store needs 3.24 or later" in cli("runs", "--uri", "runs.db").err


def test_a_locked_store_answers_without_its_index(monkeypatch):
    monkeypatch.setattr("spanloom._stores.sqlite.database._BUSY_SECONDS", 0.01)
    monkeypatch.setattr("spanloom._stores.sqlite.database._PATIENT_SECONDS", 0.01)
    spanloom.SqliteSink("runs.db").emit(sample_run())
    with contextlib.closing(sqlite3.connect("runs.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert [row["calls"] for row in cli_json("cost", "--uri", "runs.db")] == [1]


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_is_not_utf8_works(postgres, encoding):
    uri = postgres.new_database(f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    with open_store(uri) as store:
        store.emit(events := sample_run(project="銀行", question="환불 되나요?"))
        [run] = store.search(spanloom.stores.RunQuery(project="銀行", words="환"))
    assert spanloom.get_run(run.id, uri=uri).spans == spanloom.stores.assemble(events).spans
    assert [row["key"] for row in cli_json("cost", "--by", "project", "--uri", uri)] == ["銀行"]


def test_a_read_only_role_reads_and_is_told_what_it_cannot_do(request):
    uri, role = restore(1, "postgresql", request), f"r{uuid.uuid4().hex}"
    with psycopg.connect(uri) as db:
        db.execute(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")
    theirs = uri.replace("spanloom@", f"{role}@")
    assert_whole(theirs, EXPECTED)
    assert "a role that may upgrade the tables" in cli("delete", "last", "--uri", theirs).err
    with open_store(uri) as store:
        store.emit([])
    assert_whole(theirs, EXPECTED)
    rows = cli_json("cost", "--uri", theirs)
    assert (left_to_move(uri), rows) == (len(EXPECTED["runs"]), cli_json("cost", "--uri", uri))
    assert "permission denied" in cli("delete", "last", "--uri", theirs).err


def test_events_of_format_1_are_taken_and_given_back_in_format_2():
    def versions(lines):
        return {json.loads(line).get("version") for line in lines.splitlines()} - {None}

    shutil.copyfile(STORES / "1/runs.jsonl", "old.jsonl")
    assert cli("export", "--uri=old.jsonl", "-o", "new.jsonl").status == 0
    export = Path("new.jsonl").read_bytes()
    assert versions(export) == {2}
    with serving_store("server.jsonl") as url:
        httpx.post(f"{url}/api/events", content=Path("old.jsonl").read_bytes()).raise_for_status()
        assert versions(httpx.get(f"{url}/api/runs/{1:032x}/events").content) == {2}
