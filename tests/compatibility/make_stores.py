"""Write a store of each kind into a folder of `stores`. Run in tests/, when a format changes:

    uv run --all-groups --with chdb python -m compatibility.make_stores 3

The folders of released formats stay as they are, for good.
"""

import contextlib
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import spanloom
import spanloom.testing
from compatibility.make_recordings import make_recordings
from compatibility.make_runs import machine_folders, record_runs
from compatibility.make_state import make_state
from compatibility.stored import BUDGET, DELETED, EMPTIED, ERASED_USER, RULES, STORES, shown_runs
from spanloom.stores import BudgetStore, SharedStore, ValueStore, open_store
from support.cli import cli, cli_json
from support.postgres import find_programs, running_postgres
from support.provider import Provider

FILES = "runs.db", "store.jsonl", "runs.sql", "clickhouse.json", "runs.jsonl", "cases.jsonl"
QUESTIONS = "cost --by release", "cost --by provider", "cost --by tool", "compare before after"


def fill(uri):
    """Give a store the runs, and all else that it can keep. Return its key's secret."""
    assert cli("export", "-o", uri).status == 0
    with open_store(uri) as store:
        erase(store, uri)
        if isinstance(store, BudgetStore):
            spend(uri)
        if isinstance(store, ValueStore):
            assert store.swap_value("a plug-in's", None, "value")
            assert cli_json("alerts", "--rules", RULES, "--uri", uri)
        # A server leaves the index built.
        store.aggregate("model")
        if not isinstance(store, SharedStore):
            return None
    return cli_json("keys", "create", "--project=shop", "--role=read", "--uri", uri)["key"]


def erase(store, uri):
    store.emit([*DELETED, *EMPTIED])
    store.delete([DELETED[0].run_id])
    store.delete_user(ERASED_USER)
    all_but_the_oldest = len(shown_runs(uri)) - 1
    emptied = cli_json("prune", "--content-only", "--keep", all_but_the_oldest, "--uri", uri)
    assert emptied == [EMPTIED[0].run_id]


def spend(uri):
    with spanloom.testing.isolated():
        spanloom.configure(sample_rate=0)
        spanloom.set_tracking_uri(uri)
        with spanloom.budget(**BUDGET), spanloom.span("search") as span:
            span.set_usage(cost_usd=2)
        assert spanloom.flush()


def dump(uri):
    options = "--inserts", "--no-owner", "--no-privileges"
    text = subprocess.check_output([find_programs() / "pg_dump", *options, uri], text=True)
    return "".join(f"{line}\n" for line in text.splitlines() if line and line[0] not in "-\\")


def dump_clickhouse(client):
    """The statements that make the database again."""
    for (name,) in client.query("SHOW TABLES").result_rows:
        yield client.query(f"SHOW CREATE TABLE {name}").result_rows[0][0].replace("default.", "")
        if rows := client.raw_query(f"SELECT * FROM {name}", fmt="Values").decode():
            yield f"INSERT INTO {name} VALUES {rows}"


def make(folder):
    import clickhouse_connect

    with spanloom.testing.isolated(), Provider() as provider:
        record_runs(provider)
    fill("store.jsonl")
    keys = {"sqlite": fill("runs.db")}
    with running_postgres() as postgres:
        keys["postgresql"] = fill(uri := postgres.new_database())
        Path("runs.sql").write_text(dump(uri))
    with clickhouse_connect.get_client(interface="chdb", path=os.path.abspath("chdb")) as client:
        keys["clickhouse"] = fill(f"clickhouse:///default?interface=chdb&path={Path.cwd()}/chdb")
        Path("clickhouse.json").write_text(json.dumps(list(dump_clickhouse(client)), indent=0))
    assert cli("export", "-o", "runs.jsonl", "--uri=runs.db").status == 0
    answers = {each: cli_json(*each.split(), "--uri=runs.db") for each in QUESTIONS}
    expected = {"keys": keys, "runs": shown_runs("runs.db"), "answers": answers}
    with contextlib.closing(sqlite3.connect("runs.db")) as db:
        db.execute("VACUUM")

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    for name in FILES:
        shutil.copyfile(name, folder / name)
    make_recordings(folder)
    make_state(folder)
    assert_no_machine_path(folder)


def assert_no_machine_path(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for name in map(str.encode, machine_folders()):
            # PostgreSQL's dump has its texts in hex.
            assert name not in data, path
            assert name.hex().encode() not in data, path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make(STORES / sys.argv[1])
