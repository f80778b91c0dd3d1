"""Writers, readers and the indexer at work on one SQL store."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from spanloom import StoreBusyError
from spanloom._stores.sql import index
from spanloom.stores import CostQuery, RunQuery, assemble, open_store
from spanloom.testing._samples import sample_run

pytestmark = pytest.mark.slow


def test_an_event_that_comes_while_its_run_is_being_indexed_is_not_missed(shared_uri, monkeypatch):
    events, add = sample_run(), index._add_runs
    with open_store(shared_uri) as store, open_store(shared_uri) as other:
        store.emit(events[-1:])
        with monkeypatch.context() as patch:
            patch.setattr(index, "_add_runs", lambda *a: (other.emit(events[:-1]), add(*a)))
            store.catch_up()
        assert [store.costs(CostQuery()).total.calls for _ in range(2)] == [1, 1]


def test_every_sum_is_whole_while_others_write_and_index(shared_uri):
    done = threading.Event()

    def write(first):
        with open_store(shared_uri) as store:
            waiting = [sample_run(n) for n in range(first, first + 15) for _ in range(2)]
            while waiting:
                try:
                    (store.ingest if len(waiting) % 3 else store.emit)(waiting[-1])
                    waiting.pop()
                except StoreBusyError:
                    continue

    def read():
        with open_store(shared_uri) as store:
            while not done.is_set():
                store.catch_up()
                report = store.costs(CostQuery(by="tag"))
                assert sum(row.calls for row in report.rows) == report.total.runs

    with ThreadPoolExecutor(3) as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(write, [1, 6]))
        finally:
            done.set()
        reader.result()
    with open_store(shared_uri) as store:
        assert len(store.search(RunQuery(words="parcel"))) == 20
        assert assemble(store.events(sample_run(7)[0].run_id)) == assemble(sample_run(7))


def test_a_long_query_holds_up_neither_a_write_nor_another_query(shared_uri):
    def write_and_count():
        store.ingest(sample_run(2))
        return store.costs(CostQuery()).total.runs

    with open_store(shared_uri) as store, ThreadPoolExecutor(1) as pool:
        store.ingest(sample_run(1))
        with store._database.reading() as db:
            assert db.run("SELECT count(*) FROM runs") == [(1,)]
            assert pool.submit(write_and_count).result(60) == 2
            assert db.run("SELECT count(*) FROM runs") == [(1,)]


def test_keys_may_pass_32_bits_since_every_write_uses_one_up(postgres):
    with open_store(uri := postgres.new_database()) as store:
        store.emit([])
        with psycopg.connect(uri) as db:
            db.execute(f"ALTER TABLE spanloom.runs ALTER key RESTART {2**40}")
        store.ingest(sample_run())
        assert len(store.search(RunQuery(words="parcel", tool="tool"))) == 1
