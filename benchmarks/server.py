"""Ingestion, and reading from a store of a million spans. It takes about 20 minutes."""

import gzip
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
import psutil

from benchmarks._common import median_ms, prose, report, scratch_folder
from spanloom import Event, Span, SpanEnd, Usage
from spanloom._schema.shared import Shared
from spanloom.stores import encode_batch, open_store
from support.postgres import running_postgres
from support.server import ServerProcess

SPANS_A_RUN = 19
RUNS = 1_000_000 // SPANS_A_RUN + 1
FIRST_RUNS = RUNS // 10
RUNS_A_BATCH = 25
NOW = datetime.now(UTC)
SYSTEM_PROMPT = prose(2048)


def five_turn_run(number: int) -> list[Event]:
    """As LangGraph gives it. All the runs fall within the last six days."""
    began, spans = NOW - timedelta(days=6) * (1 - number / RUNS), list[Span]()

    def said(role: str, text: str) -> Shared:
        return Shared({"role": role, "parts": [{"type": "text", "content": text}]})

    def add(kind: str, name: str, parent: Span | None, **fields: Any) -> Span:
        at = began + timedelta(milliseconds=len(spans))
        fields |= {"parent_id": parent and parent.id, "status": "ok", "duration_ms": 20.0}
        spans.append(Span(id=os.urandom(8).hex(), kind=kind, name=name, started_at=at, **fields))
        return spans[-1]

    system, talk = said("system", SYSTEM_PROMPT), [said("user", f"order{number} {prose(200)}")]
    root = add("agent", "assistant", None, input={"messages": talk[:]})
    for turn in range(5):
        node = add("node", "model", root, input={"messages": talk[:]})
        call = add("model", "model", node, input=[system, *talk], usage=Usage(900, 50))
        talk.append(said("assistant", prose(200)))
        call.model, call.cost_usd = ("gpt-5", "gpt-4o-mini")[turn % 2], 0.002
        call.output, node.output = talk[-1:], {"messages": talk[-1:]}
        if turn < 4:
            node = add("node", "tools", root, input={"messages": talk[:]})
            add("tool", "search", node, input={"query": prose(20)}, output=(found := prose(1000)))
            talk.append(said("tool", found))
            node.output = {"messages": talk[-1:]}
    root.output, run_id = {"messages": talk}, os.urandom(16).hex()
    return [SpanEnd(run_id=run_id, project="default", span=span) for span in spans]


def batch(first: int) -> list[Event]:
    return [event for n in range(first, first + RUNS_A_BATCH) for event in five_turn_run(n)]


def ingest(name: str, client: httpx.Client) -> None:
    def send(body: bytes) -> None:
        client.post("events", content=body, headers={"Content-Encoding": "gzip"}).raise_for_status()

    bodies = [gzip.compress(encode_batch(batch(n)), 1) for n in range(0, FIRST_RUNS, RUNS_A_BATCH)]
    with ThreadPoolExecutor(2) as pool:
        seconds = median_ms(lambda: list(pool.map(send, bodies)), 1) / 1000
    report(f"{name}: ingestion", len(bodies) * RUNS_A_BATCH * SPANS_A_RUN / seconds, "spans/s")


def read(name: str, uri: str, client: httpx.Client) -> None:
    with open_store(uri) as store:
        store.aggregate("model")
    time.sleep(5)
    run_id = client.get("runs?limit=1").json()["runs"][0]["id"]
    for what, path in {
        "the run list": "ui/runs",
        "one run": f"ui/stories/{run_id}",
        "a search for a rare word": "ui/runs?words=order4999",
        "a search for a word in every run": "ui/runs?words=search",
        "a week's cost by model": "ui/trends?by=model&hours=168",
    }.items():
        report(f"{name}: {what}", median_ms(lambda: client.get(path).raise_for_status(), 9), "ms")  # noqa: B023


def measure(name: str, uri: str) -> None:
    with ServerProcess("--uri", uri) as server:
        client = httpx.Client(base_url=f"{server.url}/api/", timeout=600)
        client.get("ui/runs").raise_for_status()
        memory = psutil.Process(server.process.pid).memory_info().rss
        report(f"{name}: the idle server", memory / 1e6, "MB")
        ingest(name, client)
        read(f"{name}, 100,000 spans", uri, client)
    with open_store(uri) as store:
        for first in range(FIRST_RUNS, RUNS, RUNS_A_BATCH):
            store.emit(batch(first))
        report(
            f"{name}: indexing 900,000", median_ms(lambda: store.aggregate("node"), 1) / 1e3, "s"
        )
    with server:
        read(f"{name}, 1,000,000 spans", uri, client)


if __name__ == "__main__":
    with scratch_folder():
        measure("SQLite", "server.db")
    with running_postgres() as postgres:
        measure("PostgreSQL", postgres.new_database())
