"""Servers and databases that go away, and come back."""

import contextlib
import gzip
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psycopg
import pytest
from fastapi import HTTPException
from httpx import MockTransport

import spanloom
from spanloom.stores import SqlStore, decode_batch, open_store
from spanloom.testing._samples import sample_run
from support.cli import cli, cli_json
from support.postgres import free_port
from support.processes import run_program, wait_for
from support.server import ServerProcess, serving_store

pytestmark = pytest.mark.slow


def names(uri):
    return sorted(run.name for run in spanloom.search_runs(limit=None, uri=uri, status="ok"))


def answering(*responses):
    """A client of the caller's own, and the requests that it has carried."""
    requests, waiting = [], list(responses)

    def handle(request):
        requests.append(request)
        return waiting.pop(0) if waiting else httpx.Response(200)

    return httpx.Client(transport=MockTransport(handle)), requests


def test_an_outage_loses_and_doubles_nothing(warned):
    with ServerProcess("--uri=server.db") as server:
        spanloom.set_tracking_uri(server.url)
        with spanloom.start_run("across"):
            assert spanloom.flush(60)
            server.kill()
            for attempt in range(30):
                with spanloom.span(str(attempt)):
                    assert not spanloom.flush(0.03)
        server.start()
        assert spanloom.flush(60)
    assert (names("server.db"), spanloom.get_run("server.db").span_count) == (["across"], 31)
    assert len(warned()) == 1


def test_what_is_unsent_at_exit_goes_with_the_next_start():
    server = ServerProcess("--uri=server.db")
    server.port = free_port()
    program = "import sys, spanloom\nspanloom.log_event(sys.argv[1])"
    url = f"http://127.0.0.1:{server.port}"
    assert "until the next start" in run_program(program, "a", SPANLOOM_TRACKING_URI=url).stderr
    [kept] = Path("state").rglob("*.gz")
    assert kept.stat().st_mode & 0o777 == 0o600
    with server:
        assert run_program(program, "b", SPANLOOM_TRACKING_URI=url).stderr == ""
    assert (names("server.db"), kept.exists()) == (["a", "b"], False)


def test_the_spool_is_bounded_and_kept_apart_for_each_key(monkeypatch):
    monkeypatch.setattr("spanloom._stores.http.spool.MAX_BYTES", 1500)
    client, requests = answering()
    one, other = (spanloom.HttpSink("http://a.test", key, client=client) for key in "ab")
    assert [bool(one.keep_for_later(sample_run())) for _ in range(2)] == [True, False]
    other.emit([])
    assert len(requests) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda body: body[:-9],
        lambda body: body[:10] + b"\xff" * 50,
        lambda body: b"\0" * len(body),
        lambda body: gzip.compress(b"not an event"),
    ],
)
def test_a_damaged_spool_file_costs_only_itself(damage, warned):
    client, requests = answering()
    sink = spanloom.HttpSink("http://a.test", client=client)
    sink.keep_for_later(sample_run(1))
    [kept] = Path("state").rglob("*.gz")
    kept.write_bytes(damage(kept.read_bytes()))
    sink.keep_for_later(sample_run(2))
    sink.emit(sample_run(3))
    assert (len(requests), list(Path("state").rglob("*.gz"))) == (2, [])
    assert ["damaged" in warning for warning in warned()] == [True]
    assert spanloom.stats().dropped_events == len(sample_run())


def test_a_spooled_run_that_is_refused_is_counted_and_costs_the_others_nothing(warned):
    with serving_store() as url:
        sink = spanloom.HttpSink(url)
        sink.emit(sample_run(2, project="bank"))
        sink.keep_for_later([*sample_run(1), *sample_run(2), *sample_run(3)])
        assert (sink.flush(30), sink.flush(30)) == (False, True)
        assert [run.project for run in spanloom.search_runs(uri=url)] == ["shop", "bank", "shop"]
    assert spanloom.stats().dropped_events == 4
    assert ["another project" in warning for warning in warned()] == [True]


def test_a_flush_is_false_while_the_spool_waits():
    client, _ = answering(httpx.Response(503), httpx.Response(500))
    sink = spanloom.HttpSink("http://a.test", client=client)
    sink.keep_for_later(sample_run())
    assert [sink.flush(seconds) for seconds in (-1, 30, 30, 30)] == [False, False, False, True]


def test_a_new_key_sends_what_the_old_one_left_but_not_another_projects(warned):
    old, unused, new, other = (
        cli_json("keys", "create", f"--project={project}", "--role=write", "--uri=server.db")
        for project in ("shop", "shop", "shop", "bank")
    )
    with serving_store(auth=True) as url:
        for number, key in enumerate([old, other], 1):
            spanloom.HttpSink(url, key["key"]).emit([])
            spanloom.HttpSink(url, key["key"]).keep_for_later(sample_run(number))
        unknown = spanloom.HttpSink(url, unused["key"]).keep_for_later(sample_run(3))
        assert cli("keys", "revoke", old["id"], "--uri=server.db").status == 0
        sink = spanloom.HttpSink(url, new["key"])
        sink.emit(sample_run(4))
        assert sink.flush(30) is True
    assert [int(run.id, 16) for run in spanloom.search_runs(uri="server.db")] == [4, 1]
    assert len(list(Path("state").rglob("*.gz"))) == 2
    assert [unknown in warning for warning in warned()] == [True]


def test_runs_that_a_revoked_key_could_not_send_go_with_the_next_key():
    old, new = (cli_json("keys", "create", "--project=shop", "--uri=server.db") for _ in range(2))
    program = """
        import subprocess, sys, spanloom
        spanloom.log_event("sent")
        assert spanloom.flush(60)
        if sys.argv[1:]:
            subprocess.run([sys.executable, "-m", "spanloom", *sys.argv[1:]], check=True)
            spanloom.log_event("refused")
    """
    with serving_store(auth=True) as url:
        revoke = "keys", "revoke", old["id"], "--uri=server.db"
        done = run_program(program, *revoke, SPANLOOM_TRACKING_URI=url, SPANLOOM_API_KEY=old["key"])
        assert done.stderr.endswith("until the next start\n")
        run_program(program, SPANLOOM_TRACKING_URI=url, SPANLOOM_API_KEY=new["key"])
    assert names("server.db") == ["refused", "sent", "sent"]


@pytest.mark.parametrize(("failures", "is_kept"), [(1, False), (20, True)])
def test_a_spool_that_meets_a_server_error_is_kept_and_sent_again(failures, is_kept, warned):
    stored = []

    def handle(request):
        nonlocal failures
        [run_id] = {event.run_id for event in decode_batch(gzip.decompress(request.content))}
        if int(run_id, 16) == 1 and (failures := failures - 1) >= 0:
            return httpx.Response(500)
        stored.append(int(run_id, 16))
        return httpx.Response(200)

    sink = spanloom.HttpSink("http://a.test", client=httpx.Client(transport=MockTransport(handle)))
    sink.keep_for_later(sample_run(1))
    for number in 2, 3, 4:
        sink.emit(sample_run(number))
        sink.flush(1)
    assert stored == ([2, 3, 4] if is_kept else [2, 1, 3, 4])
    assert len(list(Path("state").rglob("*.gz"))) == len(warned()) == is_kept


def test_the_flush_after_a_spool_was_given_up_on_is_false():
    client, _ = answering(*[httpx.Response(500), httpx.Response(200)] * 5)
    sink = spanloom.HttpSink("http://a.test", client=client)
    sink.keep_for_later(sample_run(1))
    for _ in range(5):
        sink.emit(sample_run(2))
    assert [sink.flush(30), sink.flush(30)] == [False, True]


def test_the_apps_flush_says_so_too_and_its_own_runs_are_stored(warned):
    client, requests = answering(
        httpx.Response(500), httpx.Response(200), *[httpx.Response(500)] * 4
    )
    sink = spanloom.HttpSink("http://a.test", client=client)
    sink.keep_for_later(sample_run(1))
    spanloom.configure(sinks=[sink])
    spanloom.score(f"{2:032x}", "thumb", True)
    assert [spanloom.flush(30), spanloom.flush(30)] == [False, True]
    assert (len(requests), spanloom.stats().dropped_events) == (6, 0)
    assert "events from an earlier start wait in" in warned()[-1]


def test_a_spooled_file_that_always_fails_is_no_failure_of_a_command(monkeypatch):
    ingest = SqlStore.ingest

    def fail_for_the_first_run(store, events):
        if any(int(event.run_id, 16) == 1 for event in events):
            raise HTTPException(500)
        ingest(store, events)

    monkeypatch.setattr(SqlStore, "ingest", fail_for_the_first_run)
    spanloom.JsonlSink("runs.jsonl").emit(sample_run(2))
    with serving_store() as url:
        spanloom.HttpSink(url).keep_for_later(sample_run(1))
        assert cli("import", "runs.jsonl", f"--uri={url}").status == 0
        assert cli("score", "last", "thumb", "true", f"--uri={url}").status == 0
    [run] = spanloom.search_runs(uri="server.db")
    assert (int(run.id, 16), len(run.scores)) == (2, 1)
    assert len(list(Path("state").rglob("*.gz"))) == 1


def test_a_spooled_file_that_cannot_be_read_keeps_no_new_event_from_being_sent(warned):
    """As one that the app left when it was run with `sudo`."""
    client, requests = answering()
    sink = spanloom.HttpSink("http://a.test", client=client)
    Path(sink.keep_for_later(sample_run(1)), "0-0-4.jsonl.gz").mkdir()
    for _ in range(5):
        sink.emit(sample_run(2))
    assert (len(requests), sink.flush(30), len(warned())) == (6, False, 1)


def test_retry_after_is_honoured_and_the_callers_client_stays_open():
    client, requests = answering(httpx.Response(429, headers={"Retry-After": "120"}))
    sink = spanloom.HttpSink("http://a.test", client=client)
    for cause in "answered 429", "asked for a pause":
        with pytest.raises(spanloom.StoreBusyError, match=cause):
            sink.emit(sample_run())
    sink.close()
    assert (len(requests), client.is_closed) == (1, False)


def test_a_batch_that_is_too_large_goes_in_halves():
    client, requests = answering(httpx.Response(413))
    spanloom.HttpSink("http://a.test", client=client).emit([*sample_run(1), *sample_run(2)])
    assert [len(decode_batch(gzip.decompress(each.content))) for each in requests] == [8, 4, 4]


def test_a_sink_without_an_http_uri_fails_at_once():
    with pytest.raises(ValueError, match="the tracking URI must begin with http"):
        spanloom.HttpSink()


def test_nothing_acknowledged_is_lost_when_a_server_dies_and_the_database_restarts(postgres):
    uri, numbers = postgres.new_database(), itertools.count(1)
    acknowledged, done = [], threading.Event()

    def send(url):
        sink = spanloom.HttpSink(url)
        while not done.is_set():
            batch = [next(numbers) for _ in range(20)]
            with contextlib.suppress(spanloom.StoreBusyError):
                sink.emit([event for number in batch for event in sample_run(number)])
                acknowledged.extend(batch)
            time.sleep(0.01)

    def more_arrive():
        wanted = len(acknowledged) + 100
        wait_for(lambda: len(acknowledged) >= wanted)

    with (
        ServerProcess("--uri", uri) as doomed,
        ServerProcess("--uri", uri) as other,
        ThreadPoolExecutor() as pool,
    ):
        try:
            senders = [pool.submit(send, each.url) for each in (doomed, doomed, other, other)]
            more_arrive()
            doomed.process.kill()
            more_arrive()
            postgres.crash()
            assert httpx.get(f"{other.url}/api/health").status_code == 503
            postgres.start()
            more_arrive()
        finally:
            done.set()
        assert [sender.result() for sender in senders] == [None] * 4
        stored = spanloom.search_runs(limit=None, uri=other.url)
    assert set(acknowledged) <= {int(run.id, 16) for run in stored}
    assert {(run.status, run.span_count, len(run.question)) for run in stored} == {("ok", 3, 19)}


def test_writers_that_share_texts_meet_a_deleter_on_a_new_database(postgres):
    uri = postgres.new_database()

    def write(first):
        with open_store(uri) as store:
            for number in range(first, first + 20):
                store.emit(events := sample_run(number))
                assert spanloom.get_run(events[0].run_id, uri=store).question
                store.delete([events[0].run_id])

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [100, 200, 300, 400]))
    with psycopg.connect(uri) as db:
        assert db.execute("SELECT count(*) FROM spanloom.texts").fetchone() == (0,)


def test_forked_workers_write_straight_to_postgresql(postgres):
    program = """
        import os, spanloom
        spanloom.log_event("parent")
        assert spanloom.flush(60)
        if os.fork():
            os.wait()
        spanloom.log_event("both")
    """
    assert run_program(program, SPANLOOM_TRACKING_URI=(uri := postgres.new_database())).stderr == ""
    assert names(uri) == ["both", "both", "parent"]


def test_a_newer_or_missing_database_is_named_without_its_password(postgres):
    uri = postgres.new_database().replace("spanloom@", "spanloom:hunter2@")
    with open_store(uri) as store:
        store.emit([])
    with psycopg.connect(uri) as db:
        db.execute("INSERT INTO spanloom.migrations VALUES (99)")
    for address, cause in (uri, "newer Spanloom"), (uri + "x", "does not exist"):
        told = cli("runs", "--uri", address).err
        assert (cause in told, "hunter2" in told) == (True, False)
