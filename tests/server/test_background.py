"""The server's background jobs outlive their failures."""

import sqlite3
import threading
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

import spanloom
from spanloom._stores.sql import index
from spanloom._stores.sql.database import SEARCHABLE
from spanloom.stores import SqlStore, open_store
from spanloom_server import create_app
from support.plain_runs import plain_run, put


def test_a_job_that_fails_is_reported_once_and_goes_on(monkeypatch, caplog):
    failures = [KeyError("first"), KeyError("second")]
    has_worked = threading.Event()
    real = SqlStore.catch_up

    def failing_at_first(*arguments):
        if failures:
            raise failures.pop(0)
        has_worked.set()
        return real(*arguments)

    monkeypatch.setattr("spanloom_server._app._RESTART_SECONDS", 0.01)
    monkeypatch.setattr(SqlStore, "catch_up", failing_at_first)
    with TestClient(create_app("server.db")):
        assert has_worked.wait(30)
    [record] = caplog.records
    assert record.getMessage() == "spanloom: indexing failed, and will be tried again"
    assert record.exc_info[1].args == ("first",)


def not_indexed():
    with closing(sqlite3.connect("server.db")) as db:
        rows = db.execute("SELECT id FROM runs WHERE indexed != ?", [SEARCHABLE])
        return [int(run_id, 16) for (run_id,) in rows]


def catch_up(store):
    for _ in range(2):
        while store.catch_up():
            pass


@pytest.mark.parametrize("write", ["emit", "ingest"])
@pytest.mark.parametrize("step", ["index_rows", "run_words"])
def test_a_run_that_cannot_be_indexed_is_named_and_stops_no_other(
    write, step, monkeypatch, swallowed, warned
):
    real = getattr(index, step)

    def failing_for_one(run):
        if run.name == "run 30":
            raise KeyError("a fault of ours")
        return real(run)

    monkeypatch.setattr(index, step, failing_for_one)
    with open_store("server.db") as store:
        getattr(store, write)([event for number in range(1, 61) for event in plain_run(number)])
        catch_up(store)
        assert not_indexed() == [30]
        assert len(spanloom.search_runs(model="m", uri=store)) == 60
    [warning] = warned()
    assert f"indexing the run {30:032x} failed with KeyError" in warning
    swallowed.clear()


def test_a_damaged_run_stops_no_other(swallowed):
    put("server.db", *(plain_run(number) for number in range(1, 4)))
    with closing(sqlite3.connect("server.db")) as db, db:
        key = "SELECT key FROM runs WHERE id = ?"
        db.execute(f"UPDATE events SET body = x'7b' WHERE run = ({key})", [f"{2:032x}"])
    with open_store("server.db") as store:
        catch_up(store)
    assert (not_indexed(), len(swallowed)) == ([2], 1)
    swallowed.clear()
