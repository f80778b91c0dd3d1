import runpy
from pathlib import Path

import pytest

import spanloom
from spanloom.testing.contracts import SinkContract, StoreContract

EXAMPLE = Path(__file__).parents[2] / "examples/spanloom-log-sink/spanloom_log_sink.py"


class TestBuiltInStores(StoreContract):
    @pytest.fixture(params=["sqlite", "jsonl", "memory"])
    def sink(self, request):
        sink = {
            "sqlite": spanloom.SqliteSink("runs.db"),
            "jsonl": spanloom.JsonlSink("runs.jsonl"),
            "memory": spanloom.MemorySink(),
        }[request.param]
        yield sink
        sink.close()


class TestExampleSink(SinkContract):
    @pytest.fixture
    def sink(self):
        return runpy.run_path(str(EXAMPLE))["LogSink"]("log://example")


def test_the_contract_fails_a_store_that_keeps_the_last_write():
    class LastWriteWins(spanloom.MemorySink):
        def emit(self, events):
            for event in events:
                key = getattr(event, "span", event).id
                self._runs.setdefault(event.run_id, {})[key] = event

    with pytest.raises(AssertionError):
        StoreContract().test_any_order_or_repeat_reads_back_the_same(LastWriteWins())
