"""What an earlier version stored opens whole, and can still be used."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import spanloom
from compatibility.make_recordings import run_tests
from compatibility.make_runs import ANSWER, PROGRAM
from compatibility.make_state import API_KEY, SIGNED, URL
from compatibility.stored import (
    BUDGET,
    FORMATS,
    RULES,
    STORES,
    assert_answers,
    assert_erasures_hold,
    assert_indexed,
    assert_whole,
    expected_of,
    restore,
)
from spanloom._launcher.signature import sign
from spanloom._stores.sqlite import migrations
from spanloom.stores import open_store
from spanloom_alerts import firing
from spanloom_clickhouse import _tables as clickhouse_tables
from spanloom_evals import contains, evaluate
from spanloom_postgres import _migrations as postgres_migrations
from support.cli import cli, cli_json
from support.server import serving_store

pytestmark = pytest.mark.slow

every_kind = pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgresql"])
sql_kinds = pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
from_format_3 = pytest.mark.parametrize("number", FORMATS[2:])


@pytest.fixture(params=FORMATS)
def number(request):
    return request.param


@pytest.fixture
def folder(number):
    return STORES / str(number)


@pytest.fixture
def expected(number):
    return expected_of(number)


@pytest.fixture
def uri(number, kind, request):
    return restore(number, kind, request)


@every_kind
def test_it_reads_whole_and_takes_new_runs(uri, expected):
    assert_whole(uri, expected)
    assert_answers(uri, expected)
    assert_indexed(uri, expected)

    spanloom.set_tracking_uri(uri)
    with spanloom.start_run("today", input="Where is my parcel?") as run:
        pass
    assert spanloom.get_run("last").id == run.id
    assert cli("delete", run.id).status == 0
    assert_whole(uri, expected)


@pytest.mark.parametrize("number", FORMATS[:2])
def test_an_index_of_words_that_its_erasures_broke_is_mended(number, expected, request):
    """On SQLite 3.40, each erasure added two levels to it, and 2,000 of them count as corrupt."""
    uri = restore(number, "sqlite", request)
    db = sqlite3.connect(uri, isolation_level=None)
    with contextlib.closing(db), contextlib.suppress(sqlite3.DatabaseError):
        db.execute("PRAGMA synchronous = OFF")
        # An index of a single page stays at the lowest level.
        filler = " ".join(f"{each:x}word" for each in range(2000))
        db.execute("INSERT INTO words (rowid, body) VALUES (-1, ?)", (filler,))
        for _ in range(1010):
            db.execute("INSERT INTO words (rowid, body) VALUES (0, 'x')")
            db.execute("DELETE FROM words WHERE rowid = 0")
            db.execute("INSERT INTO words (words) VALUES ('optimize')")
    assert_indexed(uri, expected)
    assert_whole(uri, expected)


@from_format_3
@every_kind
def test_what_it_erased_stays_erased(uri, expected):
    assert_erasures_hold(uri, expected)


@from_format_3
@sql_kinds
def test_its_budgets_go_on_counting(uri):
    spanloom.set_tracking_uri(uri)
    with spanloom.budget(**BUDGET), spanloom.span("search") as span:
        span.set_usage(cost_usd=1)
    assert spanloom.flush()
    assert [(row["key"], row["spent"]["usd"]) for row in cli_json("budgets")] == [("user:ann", 3)]


@from_format_3
@sql_kinds
def test_its_shared_values_are_kept_and_its_alerts_do_not_fire_anew(uri):
    with open_store(uri) as store:
        assert store.shared_values("a plug-in") == {"a plug-in's": "value"}
    [before] = firing(uri)
    spanloom.set_tracking_uri(uri)
    with spanloom.start_run("today", user_id="ann") as run:
        run.set_usage(cost_usd=1)
    assert spanloom.flush()
    assert cli("alerts", "--rules", RULES, "--uri", uri).status == 0
    assert [(now.key, now.fired_at) for now in firing(uri)] == [("ann", before.fired_at)]


@from_format_3
def test_a_new_experiment_on_its_cases_pairs_with_an_old_one(number, folder, request):
    spanloom.set_tracking_uri(restore(number, "sqlite", request))
    evaluate(lambda question: "A cat.", folder / "cases.jsonl", [contains], name="today")
    compared = cli_json("compare", "before", "today")
    assert (compared["scores"]["contains"]["old"], compared["scores"]["contains"]["new"]) == (0, 1)
    assert compared["cases"] == expected_of(number)["answers"]["compare before after"]["cases"]


@sql_kinds
def test_its_keys_still_open_their_project(uri, expected, kind):
    headers = {"Authorization": f"Bearer {expected['keys'][kind]}"}
    with serving_store(uri, auth=True) as url:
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


@every_kind
def test_its_recording_replays(uri, expected):
    [run] = [run for run in expected["runs"] if run["project"] == "recorded"]
    replay = [sys.executable, "-m", "spanloom", "replay", run["id"], "--uri", uri]
    printed = subprocess.check_output([*replay, "--", sys.executable, "-c", PROGRAM], text=True)
    assert printed == f"{ANSWER}\n"


def test_the_recordings_of_its_tests_replay(folder, provider):
    names = [path.stem for path in (folder / "recordings").rglob("*.jsonl")]
    assert names
    shutil.copytree(folder / "recordings", "recordings")
    run_tests(names, provider, "--spanloom-record=none")
    assert not provider.received
    assert not Path("refunded").exists()


def test_each_format_comes_with_its_stores():
    assert migrations.FORMAT == postgres_migrations.FORMAT == clickhouse_tables.FORMAT
    assert list(range(1, migrations.FORMAT + 1)) == FORMATS
