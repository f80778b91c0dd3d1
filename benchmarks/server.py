"""Ingestion of 100,000 spans over HTTP.

With the path of another installation's Python, its server takes the same runs, for comparison.
The two take turns, so that a change in the machine's speed falls on both.
"""

import contextlib
import functools
import subprocess
import sys
import time
from collections.abc import Callable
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

BATCHES_A_TURN = 10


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


class Installation:
    """One installation's server, and the time that it has taken to store its batches so far."""

    def __init__(self, name: str, server: ServerProcess, bodies: list[bytes]) -> None:
        self.name = name
        self.bodies = bodies
        self.process = psutil.Process(server.process.pid)
        self._seconds = 0.0
        self._cpu_seconds = 0.0
        self._client = httpx.Client(
            base_url=f"{server.url}/api/", headers=server.headers, timeout=600
        )
        self._client.get("runs?limit=1").raise_for_status()
        report(f"{name}: the idle server", self.process.memory_info().rss / 1e6, "MB")

    @property
    def spans(self) -> int:
        return len(self.bodies) * RUNS_A_BATCH * SPANS_A_RUN

    def take_turn(self, first: int) -> None:
        """Send the next batches, two at a time."""
        bodies = self.bodies[first : first + BATCHES_A_TURN]
        cpu_before = sum(self.process.cpu_times()[:2])
        with ThreadPoolExecutor(2) as pool:
            self._seconds += median_ms(lambda: list(pool.map(self._send, bodies)), 1) / 1000
        self._cpu_seconds += sum(self.process.cpu_times()[:2]) - cpu_before

    def finish(self) -> None:
        """Report the turns, and wait for the indexes."""
        name = self.name
        report(f"{name}: ingestion", self.spans / self._seconds, "spans/s")
        cpu_micros = self._cpu_seconds / self.spans * 1e6
        report(f"{name}: the server's CPU for each span", cpu_micros, "µs")
        report(f"{name}: until the last run is in a sum", median_ms(self._summed, 1) / 1000, "s")
        found = functools.partial(self._client.get, "runs?words=order1&limit=1")
        report(f"{name}: until it is in the index of words", median_ms(found, 1) / 1000, "s")

    def _send(self, body: bytes) -> None:
        headers = {"Content-Encoding": "gzip"}
        self._client.post("events", content=body, headers=headers).raise_for_status()

    def _summed(self) -> None:
        runs = len(self.bodies) * RUNS_A_BATCH
        while self._client.get("aggregates?by=project").json()[0]["count"] < runs:
            time.sleep(0.1)


def ingest(database: str, new_uri: Callable[[], str], bodies: dict[str, list[bytes]]) -> None:
    """Fill a new store for each Python. A server is suspended while it is another's turn."""
    uris: dict[Installation, str] = {}
    with contextlib.ExitStack() as stack:
        for python in bodies:
            name = database if python == sys.executable else f"{database}, the other installation"
            uri = new_uri()
            server = stack.enter_context(ServerProcess("--uri", uri, python=python))
            each = Installation(name, server, bodies[python])
            uris[each] = uri
            each.process.suspend()
            stack.callback(each.process.resume)
        for first in range(0, len(bodies[sys.executable]), BATCHES_A_TURN):
            for each in uris:
                each.process.resume()
                each.take_turn(first)
                each.process.suspend()
        for each in uris:
            each.process.resume()
            each.finish()
    for each, uri in uris.items():
        report(f"{each.name}: disk for each span", disk_bytes(uri) / each.spans, "bytes")


if __name__ == "__main__":
    bodies = {python: bodies_of(python) for python in [*sys.argv[1:], sys.executable]}
    with scratch_folder(), running_postgres() as postgres:
        ingest("SQLite", lambda: f"{time.time_ns()}.db", bodies)
        ingest("PostgreSQL", postgres.new_database, bodies)
