"""The production how-to's commands for backups, run as they are written."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

import spanloom
from spanloom._schema.events import RunInfo
from spanloom.stores import SharedStore, SqlStore, ValueStore, open_store
from spanloom.testing._samples import sample_run
from support.cli import cli_json
from support.postgres import find_programs
from support.processes import needs
from support.server import serving_store

PAGE = Path(__file__).parents[2] / "docs/how-to/production.md"


def commands(store):
    """Give the two blocks under a store's heading: to back up, and to restore."""
    section = PAGE.read_text().partition(f"\n### {store}\n")[2].partition("\n#")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


def shell(command, **env):
    subprocess.run(["sh", "-ec", command], check=True, env=os.environ | env)


def fill(uri):
    """Store a run, an erased run, an erased user and shared state. Return a key's secret."""
    with open_store(uri) as store:
        store.emit([*sample_run(1, project="shop"), *sample_run(2, project="shop")])
        store.delete([f"{2:032x}"])
        store.delete_user("ann")
        if isinstance(store, ValueStore):
            assert store.swap_value("alert", None, "firing")
        if isinstance(store, SqlStore):
            spanloom.configure(sample_rate=0)
            spanloom.set_tracking_uri(uri)
            with spanloom.budget(usd=5, key="team"), spanloom.span("search") as span:
                span.set_usage(cost_usd=2)
            assert spanloom.flush()
        if not isinstance(store, SharedStore):
            return None
    return cli_json("keys", "create", "--project=shop", "--role=read", "--uri", uri)["key"]


def assert_restored(uri, secret):
    with open_store(uri) as store:
        assert spanloom.get_run(f"{1:032x}", uri=uri).question
        store.emit(sample_run(2, project="shop"))
        of_ann = sample_run(3, project="shop")
        of_ann[0].run = RunInfo(user_id="ann")
        store.emit(of_ann[:1])
        store.emit(sample_run(4, project="shop"))
        if isinstance(store, ValueStore):
            assert store.shared_values("") == {"alert": "firing"}
        if isinstance(store, SqlStore):
            assert [row["spent"]["usd"] for row in cli_json("budgets", "--uri", uri)] == [2]
    assert sorted(int(run.id, 16) for run in spanloom.search_runs(uri=uri)) == [1, 4]
    if secret:
        with serving_store(uri, auth=True) as url:
            answer = httpx.get(f"{url}/api/runs", headers={"Authorization": f"Bearer {secret}"})
        assert len(answer.json()["runs"]) == 2


def test_sqlite_with_writes_that_are_only_in_its_log():
    needs(shutil.which("sqlite3"), "the sqlite3 command")
    back_up, restore = commands("SQLite")
    with open_store("runs.db") as store:
        secret = fill("runs.db")
        store.swap_value("alert", "firing", "firing")
        assert Path("runs.db-wal").stat().st_size
        shell(back_up)
        store.emit(sample_run(5))
    shell(restore)
    assert Path("runs.db").stat().st_mode & 0o077 == 0
    assert_restored("runs.db", secret)
    assert Path("runs.db").read_bytes()[18] == 2, "it has a log again"


@pytest.mark.slow
def test_postgresql(postgres):
    back_up, restore = commands("PostgreSQL")
    path = f"{find_programs()}{os.pathsep}{os.environ['PATH']}"
    old, new = postgres.new_database(), postgres.new_database()
    secret = fill(old)
    shell(back_up, SPANLOOM_TRACKING_URI=old, PATH=path)
    shell(restore, SPANLOOM_TRACKING_URI=new, PATH=path)
    assert_restored(new, secret)


def test_json_lines():
    back_up, restore = commands("JSON Lines")
    fill("runs.jsonl")
    shell(back_up)
    Path("runs.jsonl").unlink()
    shell(restore)
    assert_restored("runs.jsonl", None)
