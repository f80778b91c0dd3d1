"""From format 2: who upgrades a store, and that release 0.2 keeps out of it afterwards."""

import json
import sqlite3
import subprocess
import uuid
from pathlib import Path

import psycopg
import pytest

import spanloom
from compatibility.release import install_release
from compatibility.stored import STORES, assert_whole, expected_of, format_of, restore
from spanloom.stores import CostQuery, open_store, queryable
from spanloom.testing._samples import sample_run
from support.cli import cli, cli_json
from support.processes import command, environment

pytestmark = pytest.mark.slow

EXPECTED = expected_of(2)


def test_a_read_only_file_opens_whole_and_stays_as_it_is(request, monkeypatch):
    def connect(path, connect=sqlite3.connect, **options):
        return connect(f"file:{path}?mode=ro", uri=True, **options)

    # The tests may run as root, whom no file's mode stops.
    monkeypatch.setattr(sqlite3, "connect", connect)
    assert_whole(uri := restore(2, "sqlite", request), EXPECTED)
    assert Path(uri).read_bytes() == (STORES / "2/runs.db").read_bytes()


@pytest.mark.parametrize("number", [1, 2])
def test_each_role_can_do_after_the_upgrade_what_it_could_before(request, number):
    uri, expected = restore(number, "postgresql", request), expected_of(number)
    uris = {}
    with psycopg.connect(uri) as db:
        for rights in "SELECT", "SELECT, INSERT, UPDATE, DELETE":
            db.execute(f"CREATE ROLE {(role := f'r{uuid.uuid4().hex}')} LOGIN")
            db.execute(f"GRANT USAGE ON SCHEMA spanloom TO {role}")
            db.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA spanloom TO {role}")
            uris[rights] = uri.replace("spanloom@", f"{role}@")
    reader, writer = uris.values()
    assert_whole(reader, expected)
    assert "a role that may upgrade" in cli("delete", "last", "--uri", writer).err
    assert format_of(uri) == number

    with open_store(uri) as owners, open_store(writer) as writers:
        owners.emit([])
        writers.emit(sample_run(99))
        assert spanloom.get_run(f"{99:032x}", uri=reader).question
        # Only the owner can drop the tables of format 1, once their runs have moved.
        owners.costs(CostQuery())
        writers.delete([f"{99:032x}"])
    assert_whole(reader, expected)
    assert "permission denied" in cli("delete", "last", "--uri", reader).err


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_old_runs_add_up_by_provider_before_and_after_the_upgrade(request, kind):
    query = CostQuery(by="provider", then_by="agent")
    with open_store(restore(2, "jsonl", request)) as plain:
        expected = queryable(plain).costs(query)
    assert "openai" in {row.key[0] for row in expected.rows}
    with open_store(uri := restore(2, kind, request)) as store:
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


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgresql"])
def test_an_app_of_release_0_2_that_is_running_cannot_bring_an_erased_run_back(request, kind):
    uri = restore(2, kind, request)
    with subprocess.Popen(
        [*command(RUNNING_APP), uri],
        env=environment(PYTHONPATH=install_release()),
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
