"""A call that is in several runs is in each store's figures once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import spanloom
from spanloom import Mark
from spanloom._queries.transfer import copy_runs
from spanloom.stores import CostQuery, RunQuery, assemble, open_store, queryable
from spanloom.testing._samples import EPOCH
from support.sightings import CALL, run_of, seen


def put(store, *runs):
    for events in runs:
        store.emit(events)
        assert store.flush(30)
        # Reading fills the index, which the next run must outdate.
        store.aggregate("project")


def payers(store):
    """The numbers of the runs that pay for a call, once every figure is seen to agree."""
    total = queryable(store).costs(CostQuery()).total.cost_usd
    listed = {int(run.id, 16): run.cost_usd for run in store.search(RunQuery())}
    read = {number: assemble(store.events(f"{number:032x}")).cost_usd for number in listed}
    assert read == listed
    assert total == pytest.approx(sum(listed.values()))
    assert sum(row.known_usd for row in store.aggregate("model")) == pytest.approx(total)
    assert set(listed.values()) <= {0, CALL}
    return sorted(number for number, usd in listed.items() if usd)


@pytest.mark.parametrize("order", [1, -1])
def test_the_best_copy_pays_whenever_it_arrives_and_then_the_next(store, order):
    ways = {1: "otel", 2: "framework", 3: "wire"}
    put(store, *[run_of(number, seen(way, 2)) for number, way in ways.items()][::order])
    assert payers(store) == [3]
    assert assemble(store.events(f"{1:032x}")).spans[1].attrs["billed_in"] == f"{3:032x}"
    store.rewrite([f"{1:032x}", f"{3:032x}"], lambda events: events)
    assert payers(store) == [3]
    for payer in 3, 2:
        store.delete([f"{payer:032x}"])
        assert payers(store) == [payer - 1]


def test_what_only_shares_the_id_pays_for_itself(store):
    claim = Mark(
        run_id=f"{1:032x}", project="default", id="f" * 16, name="spanloom.repeat", at=EPOCH
    )
    claim.span_id = f"{2:016x}"
    put(
        store,
        [*run_of(1, seen("wire", 2)), claim],
        run_of(2, seen("wire", 2)),
        run_of(3, seen("otel", 2), project="another"),
        run_of(4, seen("otel", 2, seconds=(20, 30))),
        run_of(5, seen("wire", 2, seconds=(50, 60), free="replayed")),
    )
    assert payers(store) == [1, 2, 3, 4]


def test_a_batch_is_billed_where_it_was_first_read(store):
    def reading(number):
        result = seen("wire", 2, seconds=(number * 9000, number * 9000 + 1), service_tier="batch")
        result.cost_usd = CALL
        return run_of(number, result)

    put(store, *map(reading, [3, 1, 2]))
    assert payers(store) == [1]


def test_a_copied_run_takes_no_other_runs_bill_along(store):
    put(store, run_of(1, seen("otel", 2)), run_of(2, seen("wire", 2)))
    runs = store.search(RunQuery(id_prefix=f"{1:032x}"))
    target = spanloom.JsonlSink("copy.jsonl")
    assert [copy_runs(store, target, runs).copied for _ in range(2)] == [1, 0]
    assert payers(target) == [1]


@pytest.mark.slow
def test_two_servers_that_store_the_copies_at_once(shared_uri):
    together = threading.Barrier(2)

    def serve(way, first):
        with open_store(shared_uri) as store:
            for number in range(15):
                events = run_of(first + number, seen(way, 2, reply=str(number)))
                together.wait(30)
                store.ingest(events)

    with open_store(shared_uri) as store:
        store.emit([])
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(serve, ["wire", "otel"], [100, 200]))
        assert payers(store) == list(range(100, 115))
