"""One workload under one tracer, in a process of its own."""

import contextlib
import multiprocessing
import os
import sqlite3
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from pytest_socket import socket_allow_hosts

from benchmarks.overhead.receiver import received
from benchmarks.overhead.tracers import TRACERS


class Workload(NamedTuple):
    way: str
    turns: int = 5
    runs_a_round: int = 20
    rounds: int = 21


_loaded: list[Any] = []


def _load(workload: Workload, tracer: str, folder: Path, url: str) -> None:
    os.chdir(folder)
    os.environ.update(NO_PROXY="*", no_proxy="*", DO_NOT_TRACK="true", LANGSMITH_TRACING="false")
    socket_allow_hosts(["127.0.0.1"], allow_unix_socket=True)
    if workload.way == "sdk":
        from benchmarks.overhead.sdk_agent import SdkAgent

        _loaded[:] = SdkAgent(workload.turns), TRACERS[tracer](None, url)
    else:
        from benchmarks.overhead.langgraph_agent import LangGraphAgent

        agent = LangGraphAgent(workload.turns, is_async=workload.way == "ainvoke")
        _loaded[:] = agent, TRACERS[tracer](agent.callbacks, url)


def _cpu_ms(runs: int) -> float:
    agent, flush = _loaded
    began = time.process_time()
    agent.run(runs)
    flush()
    return (time.process_time() - began) * 1000 / runs


class Subject(ProcessPoolExecutor):
    def __init__(self, workload: Workload, tracer: str, folder: Path, receiver: str) -> None:
        self._runs, self._folder = workload.runs_a_round, folder
        setting = workload, tracer, folder, f"{receiver}/{folder.name}"
        super().__init__(1, multiprocessing.get_context("spawn"), _load, setting)

    def cpu_ms_a_run(self) -> float:
        """Over one round, for all threads, with the flush."""
        return self.submit(_cpu_ms, self._runs).result()

    def bytes_kept(self) -> int:
        total = received[self._folder.name]
        for path in self._folder.glob("*.db"):
            with contextlib.closing(sqlite3.connect(path)) as db:
                sizes = "SELECT page_size * page_count FROM pragma_page_size, pragma_page_count"
                total += db.execute(sizes).fetchone()[0]
        return total
