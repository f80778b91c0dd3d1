"""One workload under one tracer, in a process of its own."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from pytest_socket import socket_allow_hosts

from benchmarks._common import database_bytes
from benchmarks.overhead.receiver import received
from benchmarks.overhead.tracers import TRACERS


class Workload(NamedTuple):
    way: str
    has_client: bool = False
    """Whether the model is the real `openai` client, and not a fake."""
    turns: int = 5
    runs_a_round: int = 20
    rounds: int = 15


ALL = "all threads"
OURS = "spanloom-exporter"
_STAY_OFFLINE = {
    "no_proxy": "*",
    "DO_NOT_TRACK": "true",
    "LANGSMITH_TRACING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Each of these would fetch a price list. MLflow imports LiteLLM wherever it is installed.
    "MLFLOW_MODEL_CATALOG_URI": "",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
_loaded: list[Any] = []


def _load(workload: Workload, tracer: str, folder: Path, url: str) -> None:
    os.chdir(folder)
    os.environ.update(_STAY_OFFLINE)
    socket_allow_hosts(["127.0.0.1"], allow_unix_socket=True)
    if workload.way == "sdk":
        from benchmarks.overhead.sdk_agent import SdkAgent

        _loaded[:] = SdkAgent(workload.turns, workload.has_client), TRACERS[tracer](None, url)
    else:
        from benchmarks.overhead.langgraph_agent import LangGraphAgent

        agent = LangGraphAgent(workload.turns, workload.way == "ainvoke", workload.has_client)
        _loaded[:] = agent, TRACERS[tracer](agent.callbacks, url)


def _cpu_seconds() -> dict[str, float]:
    seconds = {OURS: 0.0, ALL: time.process_time()}
    for thread in threading.enumerate():
        if thread.name == OURS and thread.ident:
            seconds[thread.name] += time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    return seconds


def _cpu_ms(runs: int) -> dict[str, float]:
    agent, flush = _loaded
    before = _cpu_seconds()
    agent.run(runs)
    flush()
    after = _cpu_seconds()
    return {part: (after[part] - before[part]) * 1000 / runs for part in (ALL, OURS)}


class Subject(ProcessPoolExecutor):
    def __init__(self, workload: Workload, tracer: str, folder: Path, receiver: str) -> None:
        self._runs, self._folder = workload.runs_a_round, folder
        setting = workload, tracer, folder, f"{receiver}/{folder.name}"
        super().__init__(1, multiprocessing.get_context("spawn"), _load, setting)

    def cpu_ms_a_run(self) -> dict[str, float]:
        """Over one round, with the flush: for the whole process, and for our threads."""
        return self.submit(_cpu_ms, self._runs).result()

    def bytes_kept(self) -> int:
        return received[self._folder.name] + sum(map(database_bytes, self._folder.glob("*.db")))
