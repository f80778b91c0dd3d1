"""From format 2: who upgrades a store, and that release 0.2 keeps out of it afterwards."""

import contextlib
import json
import shutil
import signal
import sqlite3
import subprocess
import uuid
from pathlib import Path

import psycopg
import pytest
from msgspec import structs

import spanloom
from compatibility.make_stores import STORES
from compatibility.release import from_release
from compatibility.test_old_stores import assert_whole
from spanloom import SpanEnd
from spanloom.stores import CostQuery, RunQuery, open_store, queryable
from spanloom.testing._samples import sample_run
from support.cli import cli, cli_json
from support.processes import command, environment

pytestmark = pytest.mark.slow

EXPECTED = json.loads((STORES / "2/expected.json").read_text())


def old_store(request, kind):
    if kind != "postgresql":
        return str(shutil.copyfile(STORES / "2" / kind, kind))
    with psycopg.connect(uri := request.getfixturevalue("postgres").new_database()) as db:
        db.execute((STORES / "2/runs.sql").read_bytes())
    return uri


def format_of(uri):
    if uri.startswith("postgresql"):
        with psycopg.connect(uri) as db:
            return db.execute("SELECT max(step) FROM spanloom.migrations").fetchone()[0]
    with contextlib.closing(sqlite3.connect(uri)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("kind", ["runs.db", "postgresql"])
def test_an_upgrade_that_is_killed_leaves_the_store_as_it_was(request, kind):
    uri = old_store(request, kind)
    program = f"""
        import os, signal
        from spanloom._stores.sql import writes
        from spanloom.stores import open_store
        from spanloom_postgres import _migrations

        writes.insert = _migrations._grant = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        with open_store({uri!r}) as store:
            store.emit([])
    """
    assert subprocess.run(command(program)).returncode == -signal.SIGKILL
    assert format_of(uri) == 2
    assert cli_json("delete", "--user=nobody", "--uri", uri) == []
    assert format_of(uri) == 3
    assert_whole(uri, EXPECTED)


def test_a_read_only_file_opens_whole_and_stays_as_it_is(request, monkeypatch):
    def connect(path, connect=sqlite3.connect, **options):
        return connect(f"file:{path}?mode=ro", uri=True, **options)

    # The tests may run as root, whom no file's mode stops.
    monkeypatch.setattr(sqlite3, "connect", connect)
    assert_whole(uri := old_store(request, "runs.db"), EXPECTED)
    assert Path(uri).read_bytes() == (STORES / "2/runs.db").read_bytes()


def test_each_role_can_do_after_the_upgrade_what_it_could_before(request):
    uri = old_store(request, "postgresql")
    uris = {}
    with psycopg.connect(uri) as db:
        for rights in "SELECT", "SELECT, INSERT, UPDATE, DELETE":
            db.execute(f"CREATE ROLE {(role := f'r{uuid.uuid4().hex}')} LOGIN")
            db.execute(f"GRANT USAGE ON SCHEMA spanloom TO {role}")
            db.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA spanloom TO {role}")
            uris[rights] = uri.replace("spanloom@", f"{role}@")
    reader, writer = uris.values()
    assert_whole(reader, EXPECTED)
    assert "a role that may upgrade" in cli("delete", "last", "--uri", writer).err
    assert format_of(uri) == 2

    with open_store(uri) as owners, open_store(writer) as writers:
        owners.emit([])
        writers.emit(sample_run(99))
        writers.delete([f"{99:032x}"])
    assert_whole(reader, EXPECTED)
    assert "permission denied" in cli("delete", "last", "--uri", reader).err


@pytest.mark.parametrize("kind", ["runs.db", "runs.jsonl", "postgresql"])
def test_a_copy_of_an_old_call_is_found(request, kind):
    with open_store(old_store(request, kind)) as store:
        before = store.search(RunQuery())
        events = (event for run in before for event in store.events(run.id))
        ends = (event for event in events if isinstance(event, SpanEnd) and event.span.cost_usd)
        old = next(event for event in ends if "response_id" in event.span.attrs)
        copy = structs.replace(old.span, actor="otel", parent_id=None)
        store.emit([SpanEnd(run_id="c" * 32, project=old.project, span=copy)])
        total = queryable(store).costs(CostQuery()).total
        assert total.runs == len(before) + 1
        assert total.cost_usd == pytest.approx(sum(run.cost_usd or 0 for run in before))


@pytest.mark.parametrize("kind", ["runs.db", "postgresql"])
def test_old_runs_add_up_by_provider_before_and_after_the_upgrade(request, kind):
    query = CostQuery(by="provider", then_by="agent")
    with open_store(old_store(request, "runs.jsonl")) as plain:
        expected = queryable(plain).costs(query)
    assert "openai" in {row.key[0] for row in expected.rows}
    with open_store(uri := old_store(request, kind)) as store:
        assert store.costs(query) == expected
        store.restore([])
        assert (store.costs(query), format_of(uri)) == (expected, 3)


RUNNING_APP = """
    import sys
    import spanloom
    from spanloom.stores import open_store
    from spanloom.testing._samples import sample_run

    assert "release" in spanloom.__file__
    with open_store(sys.argv[1]) as store:
        for _ in sys.stdin:
            try:
                print(store.emit(sample_run(99)), flush=True)
            except spanloom.StoreError as error:
                print(error, flush=True)
"""


@pytest.mark.parametrize("kind", ["runs.db", "runs.jsonl", "postgresql"])
def test_an_app_of_release_0_2_that_is_running_cannot_bring_an_erased_run_back(request, kind):
    uri = old_store(request, kind)
    Path("release").mkdir()
    for package in "core", "postgres":
        sources = from_release("archive", f"packages/{package}/src", "0.2")
        subprocess.run(["tar", "-x", "-C", "release"], input=sources, check=True)
    # The other plug-ins are today's.
    program = RUNNING_APP.replace(
        "    with open_store",
        "    from spanloom._plugins.registry import entry_points as points\n"
        "    points[:] = [each for each in points if 'postgres' in str(each)]\n"
        "    with open_store",
    )
    with subprocess.Popen(
        [*command(program), uri],
        env=environment(PYTHONPATH=str(Path("release").absolute())),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as app:
        print(file=app.stdin, flush=True)
        assert app.stdout.readline() == "None\n"
        assert cli("delete", f"{99:032x}", "--uri", uri).status == 0
        assert "a newer Spanloom (format 3); upgrade" in app.communicate("\n")[0]
    assert_whole(uri, EXPECTED)


def test_an_export_of_a_store_with_erasures_is_of_format_2():
    sink = spanloom.JsonlSink("runs.jsonl")
    sink.emit([*sample_run(1), *sample_run(2)])
    sink.delete([f"{1:032x}"])
    cli_json("export", "--uri=runs.jsonl", "-o", "out.jsonl")
    lines = map(json.loads, Path("out.jsonl").read_text().split("\n")[:-1])
    assert {line.get("version") for line in lines} == {None, 2}
