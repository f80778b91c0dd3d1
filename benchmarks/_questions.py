"""The questions to a large store, and a process that times them. Release 0.2 can run it too.

Given a URI and a number of runs, it fills the store and prints the questions. Then it answers each
line of its input, which names one, with the milliseconds that it took.
"""

import json
import sys
import tracemalloc
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from msgspec import structs

from benchmarks._common import median_ms
from benchmarks._sample_runs import NOW, RUNS, RUNS_A_BATCH, batch
from spanloom.stores import CostQuery, QueryStore, RunQuery, SpanQuery, SqlStore, open_store

MEMORY = "the most that Python holds for one of these"


def questions(store: QueryStore) -> dict[str, Callable[[], object]]:
    week = RunQuery(since=NOW - timedelta(days=7))

    def runs(**query: Any) -> Callable[[], object]:
        return lambda: store.search(structs.replace(week, limit=50, **query))

    def spans(**query: Any) -> Callable[[], object]:
        return lambda: store.search_spans(SpanQuery(runs=week, limit=50, **query))

    def cost(by: str) -> Callable[[], object]:
        return lambda: store.costs(CostQuery(runs=week, by=by, zone="Europe/Oslo", limit=50))

    return {
        "the newest runs": runs(),
        "the most expensive runs": runs(sort="cost"),
        "one user's runs": runs(user_id="user7"),
        "the slowest runs with a tag and a tool": runs(
            tags=("beta",), tool="search", sort="duration"
        ),
        "a search for a rare word": runs(words="order4999"),
        "a search for a word in every run": runs(words="search"),
        "the newest spans": spans(),
        "the tool calls that failed": spans(kind="tool", status="error"),
        "the slowest tool calls": spans(kind="tool", sort="duration"),
        "the most expensive spans": spans(sort="cost"),
        **{f"cost by {by}": cost(by) for by in ("model", "node", "user", "session", "day")},
        **{f"cost by {by}": cost(by) for by in ("tag", "meta.plan")},
    }


def fill(uri: str, runs: int = RUNS) -> int:
    """Add the runs that a store lacks, and complete its index. Return how many it has."""
    with open_store(uri) as store:
        assert isinstance(store, SqlStore)
        for number in range(_count(store), runs, RUNS_A_BATCH):
            store.ingest(batch(number))
        while store.catch_up():
            pass
        return _count(store)


def _count(store: SqlStore) -> int:
    return sum(each.count for each in store.aggregate("project"))


def _megabytes_held(question: Callable[[], object]) -> float:
    tracemalloc.start()
    question()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def serve(uri: str, runs: int) -> None:
    stored = fill(uri, runs)
    with open_store(uri) as store:
        assert isinstance(store, QueryStore)
        known = questions(store)
        print(json.dumps({"runs": stored, "questions": list(known)}), flush=True)
        for name in map(str.strip, sys.stdin):
            if name == MEMORY:
                print(max(map(_megabytes_held, known.values())), flush=True)
            else:
                print(median_ms(known[name], 1), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
