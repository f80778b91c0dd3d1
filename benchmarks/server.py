"""Ingestion of 100,000 spans over HTTP.

With the path of another installation's Python, its server takes the same runs, for comparison.
"""

import functools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import msgspec
import psutil
import psycopg

from benchmarks._common import database_bytes, median_ms, report, scratch_folder
from benchmarks._sample_runs import RUNS_A_BATCH, SPANS_A_RUN
from support.postgres import running_postgres
from support.server import ServerProcess


def disk_bytes(uri: str) -> int:
    if "://" not in uri:
        return database_bytes(Path(uri))
    with psycopg.connect(uri) as db:
        [(size,)] = db.execute("SELECT pg_database_size(current_database())")
    return int(size)


def bodies_of(python: str) -> list[bytes]:
    """Have an installation write the batches, since an older server refuses a newer format."""
    written = subprocess.check_output([python, "-m", "benchmarks._sample_runs"])
    return msgspec.msgpack.decode(written, type=list[bytes])


def ingest(name: str, uri: str, bodies: list[bytes], python: str) -> None:
    def send(body: bytes) -> None:
        client.post("events", content=body, headers={"Content-Encoding": "gzip"}).raise_for_status()

    def summed() -> None:
        while client.get("aggregates?by=project").json()[0]["count"] < len(bodies) * RUNS_A_BATCH:
            time.sleep(0.1)

    spans = len(bodies) * RUNS_A_BATCH * SPANS_A_RUN
    with ServerProcess("--uri", uri, python=python) as server, ThreadPoolExecutor(2) as pool:
        client = httpx.Client(base_url=f"{server.url}/api/", headers=server.headers, timeout=600)
        client.get("runs?limit=1").raise_for_status()
        process = psutil.Process(server.process.pid)
        report(f"{name}: the idle server", process.memory_info().rss / 1e6, "MB")
        cpu_before = sum(process.cpu_times()[:2])
        seconds = median_ms(lambda: list(pool.map(send, bodies)), 1) / 1000
        report(f"{name}: ingestion", spans / seconds, "spans/s")
        cpu_seconds = sum(process.cpu_times()[:2]) - cpu_before
        report(f"{name}: the server's CPU for each span", cpu_seconds / spans * 1e6, "µs")
        report(f"{name}: until the last run is in a sum", median_ms(summed, 1) / 1000, "s")
        found = functools.partial(client.get, "runs?words=order1&limit=1")
        report(f"{name}: until it is in the index of words", median_ms(found, 1) / 1000, "s")
    report(f"{name}: disk for each span", disk_bytes(uri) / spans, "bytes")


if __name__ == "__main__":
    pythons = dict.fromkeys(sys.argv[1:], ", the other installation") | {sys.executable: ""}
    bodies = {python: bodies_of(python) for python in pythons}
    with scratch_folder(), running_postgres() as postgres:
        for python, whose in pythons.items():
            ingest(f"SQLite{whose}", f"{time.time_ns()}.db", bodies[python], python)
        for python, whose in pythons.items():
            ingest(f"PostgreSQL{whose}", postgres.new_database(), bodies[python], python)
