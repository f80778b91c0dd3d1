"""The room that real runs take, stored and on the wire, and how fast SQLite takes them."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import httpx

import spanloom
from benchmarks._common import database_bytes, report, scratch_folder
from benchmarks.overhead.langgraph_agent import LangGraphAgent
from spanloom import Event
from support.server import serving_store

RUNS_A_BATCH = 10


def stored(turns: int, runs: int) -> None:
    spanloom.set_tracking_uri(path := Path(f"{turns}.db"))
    agent, sizes = LangGraphAgent(turns), []
    for times in 1, runs:
        agent.run(times)
        spanloom.flush(60)
        sizes.append(database_bytes(path))
    report(f"Stored for {turns:,} turns", (sizes[1] - sizes[0]) / runs / 1000, "kB")


def sent(runs: int) -> None:
    """Each run goes in a batch of its own, which compresses worst."""
    sizes: list[int] = []
    client = httpx.Client(event_hooks={"request": [lambda each: sizes.append(len(each.content))]})
    with serving_store() as url:
        spanloom.set_tracking_uri(None)
        spanloom.configure(sinks=[spanloom.HttpSink(url, client=client)])
        agent = LangGraphAgent(5)
        for _ in range(runs):
            agent.run(1)
            spanloom.flush()
    report("Sent for 5 turns", sum(sizes) / runs / 1000, "kB")


class Collector(spanloom.MemorySink):
    def __init__(self) -> None:
        super().__init__()
        self.taken: list[Event] = []

    def emit(self, events: Sequence[Event]) -> None:
        self.taken += events


def written(runs: int) -> None:
    spanloom.configure(sinks=[collector := Collector()])
    LangGraphAgent(5).run(runs)
    spanloom.flush(60)
    events, rates = collector.taken, []
    size = len(events) // runs * RUNS_A_BATCH
    for attempt in range(9):
        sink, began = spanloom.SqliteSink(f"written{attempt}.db"), time.perf_counter()
        for first in range(0, len(events), size):
            sink.emit(events[first : first + size])
        sink.close()
        rates.append(len(events) / (time.perf_counter() - began))
    report("The SQLite sink", statistics.median(rates), "events/s")


if __name__ == "__main__":
    spanloom.autolog()
    with scratch_folder():
        for each in (5, 200), (100, 3), (1000, 1):
            stored(*each)
        sent(50)
        written(300)
