"""What Spanloom adds to a program's start."""

import statistics
import subprocess
import sys

from benchmarks._common import report, scratch_folder

TIMES = 21
AUTOLOG = """
import threading, time
{before}
threads, began = threading.active_count(), time.perf_counter()
import spanloom
spanloom.autolog()
ready, threads = time.perf_counter(), threading.active_count() - threads
with spanloom.span("gpt-5", kind="model") as call:
    call.set_usage(input_tokens=1000, output_tokens=100)
print((ready - began) * 1000, threads, (time.perf_counter() - ready) * 1000)
"""
BEFORE = {
    "no framework": "",
    "LangGraph": "import langchain.agents",
    "the Agents SDK": "import agents",
    "the SDK has set up its own tracing": "import agents; agents.tracing.get_trace_provider()",
}
GEVENT = """
from gevent import monkey
monkey.patch_all()
import time, gevent, spanloom
spanloom.autolog()
gaps = []
def tick():
    while True:
        began = time.perf_counter()
        gevent.sleep(0.001)
        gaps.append(time.perf_counter() - began)
gevent.spawn(tick)
gevent.sleep(0.01)
with spanloom.span("gpt-5", kind="model") as call:
    call.set_usage(input_tokens=1000, output_tokens=100)
spanloom.flush()
gevent.sleep(0.01)
print(max(gaps) * 1000)
"""
STARTS = """
import os, statistics, subprocess, sys, time
plain = {{name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
def start(env):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", ""], env=env, check=True)
    return (time.perf_counter() - began) * 1000
print(statistics.median(start(None) - start(plain) for _ in range({times})))
"""


def python(*arguments: str) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    return done.stdout


def main() -> None:
    for framework, before in BEFORE.items():
        program = AUTOLOG.format(before=before)
        results = (python("-c", program).split() for _ in range(TIMES))
        times, threads, later = zip(*results, strict=True)
        what = f"`import spanloom` and `autolog()`, after {framework}"
        report(what, statistics.median(map(float, times)), "ms")
        report("Threads that they start", max(map(int, threads)), "")
        report("Then the first model span", statistics.median(map(float, later)), "ms")
    stalls = [float(python("-c", GEVENT)) for _ in range(TIMES)]
    report("The longest wait of a greenlet during the first call", statistics.median(stalls), "ms")
    starts = STARTS.format(times=5 * TIMES)
    added = python("-m", "spanloom", "record", "--", sys.executable, "-c", starts)
    report("Added to Python's start under `spanloom record`", float(added), "ms")


if __name__ == "__main__":
    with scratch_folder():
        main()
