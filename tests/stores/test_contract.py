import contextlib
import runpy
from pathlib import Path

import pytest

import spanloom
from spanloom.stores import open_store
from spanloom.testing.contracts import ErasingStoreContract, SinkContract, StoreContract
from support.server import serving_store

EXAMPLE = Path(__file__).parents[2] / "examples/spanloom-log-sink/spanloom_log_sink.py"


class TestStores(ErasingStoreContract):
    @pytest.fixture(params=["runs.db", "runs.jsonl", "memory", "http", "postgresql"])
    def sink(self, request):
        with contextlib.ExitStack() as stack:
            source = request.param
            if source == "memory":
                source = spanloom.MemorySink()
            elif source == "http":
                source = stack.enter_context(serving_store())
            elif source == "postgresql":
                source = request.getfixturevalue("postgres").new_database()
            yield stack.enter_context(open_store(source))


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
