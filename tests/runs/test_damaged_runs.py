"""A run that lost anything never calls a total complete."""

import json

import pytest
from msgspec import structs

import spanloom
from spanloom._schema.events import Process
from spanloom.records import LossRecord
from spanloom.reports import money
from spanloom.stores import open_store
from support.cli import cli
from support.runs import record_call


class Keeping(spanloom.MemorySink):
    received = ()

    def emit(self, events):
        self.received += tuple(events)


def damaged(events, damage):
    start, end = events[0], events[-1]
    if damage == "process":
        start.run = structs.replace(start.run, process=Process("far", 1, 0))
        return events[:-1]
    mark = {
        "id": "1" * 16,
        "name": LossRecord.MARK,
        "at": end.span.started_at,
        "attrs": {damage: 1},
    }
    return [*events, spanloom.Mark(run_id=end.run_id, project=end.project, **mark)]


@pytest.mark.parametrize("damage", ["events", "contents", "process"])
def test_no_total_of_a_damaged_run_is_complete(damage):
    spanloom.configure(sinks=[sink := Keeping()])
    with spanloom.testing.fixed_clock_and_ids(), spanloom.start_run("job"):
        record_call()
        assert spanloom.flush(60)
    assert spanloom.flush(60)
    spanloom.configure(sinks=None)
    with open_store(spanloom.get_tracking_uri()) as store:
        store.emit(damaged(sink.received, damage))
        assert [each.unpriced for each in store.aggregate("model")] == [1]
    run = spanloom.get_run("last")
    assert (run.cost_usd, run.cost_complete) == (0.00225, False)
    [row] = json.loads(cli("cost", "--by", "model", "--json").out)
    assert row["cost_complete"] is False
    shown = [line for line in cli("show").out.splitlines() if "job" in line and "$" in line]
    assert len(shown) == 2
    assert all(money(0.00225, False) in line for line in shown)
