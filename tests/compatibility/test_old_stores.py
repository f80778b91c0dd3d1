"""What an earlier version stored opens whole, and can still be used."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psycopg
import pytest

import spanloom
from compatibility.make_recordings import run_tests
from compatibility.make_state import API_KEY, SIGNED, URL
from compatibility.make_stores import ANSWER, PROGRAM, STORES
from spanloom._launcher.signature import sign
from spanloom._stores.sqlite import migrations
from spanloom.stores import RunQuery, open_store
from spanloom_postgres import _migrations as postgres_migrations
from support.cli import cli, cli_json
from support.server import serving_store

pytestmark = pytest.mark.slow

# These are worked out on reading, by rules that may improve.
DERIVED = {"findings"}


@pytest.fixture(params=sorted(STORES.iterdir()), ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture
def restore(folder, request):
    def restore(kind):
        if kind != "postgresql":
            name = {"sqlite": "runs.db", "jsonl": "runs.jsonl"}[kind]
            return str(shutil.copyfile(folder / name, name))
        with psycopg.connect(uri := request.getfixturevalue("postgres").new_database()) as db:
            db.execute((folder / "runs.sql").read_bytes())
        return uri

    return restore


def assert_holds(now, then):
    """Fields may have been added."""
    if isinstance(then, dict):
        for key in then.keys() - DERIVED:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then


def assert_whole(uri, expected):
    listed = cli_json("runs", "--uri", uri)
    assert_holds([cli_json("show", run["id"], "--uri", uri) for run in listed], expected["runs"])


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgresql"])
def test_it_reads_whole_and_takes_new_runs(restore, expected, kind):
    assert_whole(uri := restore(kind), expected)
    with open_store(uri) as store:
        assert [run.project for run in store.search(RunQuery(words="parcel"))] == ["shop"]
        total = sum(part.known_usd for part in store.aggregate("model"))
    assert total == pytest.approx(sum(run["cost_usd"] or 0 for run in expected["runs"]))

    spanloom.set_tracking_uri(uri)
    with spanloom.start_run("today", input="Where is my parcel?") as run:
        pass
    assert spanloom.get_run("last").id == run.id
    assert cli("delete", run.id).status == 0
    assert_whole(uri, expected)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_its_keys_still_open_their_project(restore, expected, kind):
    headers = {"Authorization": f"Bearer {expected['keys'][kind]}"}
    with serving_store(restore(kind), auth=True) as url:
        runs = httpx.get(f"{url}/api/runs", headers=headers).json()["runs"]
    assert [run["project"] for run in runs] == ["shop"]


def test_its_export_is_imported_and_exported_again(folder, expected, shared_uri):
    assert cli("import", folder / "runs.jsonl", "--uri", shared_uri).status == 0
    assert_whole(shared_uri, expected)
    assert cli("export", "-o", "again.jsonl", "--uri", shared_uri).status == 0
    assert_whole("again.jsonl", expected)


def test_the_server_takes_its_batches(folder, expected):
    with serving_store() as url:
        httpx.post(f"{url}/api/events", content=(folder / "runs.jsonl").read_bytes())
        assert_whole(url, expected)


def test_its_spool_is_sent(folder, expected):
    state = shutil.copytree(folder / "state", Path("state"))
    with serving_store() as url:

        def pass_on(request):
            coding = {"Content-Encoding": request.headers["Content-Encoding"]}
            return httpx.post(url + request.url.path, content=request.content, headers=coding)

        client = httpx.Client(transport=httpx.MockTransport(pass_on))
        spanloom.HttpSink(URL, API_KEY, client=client).flush(60)
        assert_whole(url, expected)
    assert list(state.rglob("*.gz")) == []


def test_the_commands_that_it_signed_are_still_trusted(folder):
    shutil.copytree(folder / "state", "state")
    assert sign(*SIGNED) == (folder / "state/signature").read_text()


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgresql"])
def test_its_recording_replays(restore, expected, kind):
    [run] = [run for run in expected["runs"] if run["project"] == "recorded"]
    replay = [sys.executable, "-m", "spanloom", "replay", run["id"], "--uri", restore(kind)]
    printed = subprocess.check_output([*replay, "--", sys.executable, "-c", PROGRAM], text=True)
    assert printed == f"{ANSWER}\n"


def test_the_recordings_of_its_tests_replay(folder, provider):
    names = [path.stem for path in (folder / "recordings").rglob("*.jsonl")]
    assert names
    shutil.copytree(folder / "recordings", "recordings")
    run_tests(names, provider, "--spanloom-record=none")
    assert not provider.received
    assert not Path("refunded").exists()


def test_each_format_before_the_one_in_the_making_comes_with_its_stores():
    formats = max(migrations.FORMAT, postgres_migrations.FORMAT)
    assert len(list(STORES.iterdir())) >= formats - 1
