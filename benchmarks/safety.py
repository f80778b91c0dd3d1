"""What a huge result costs, and how much a killed process loses."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import spanloom
from benchmarks._common import prose, report, scratch_folder

RESULTS: dict[str, Callable[[], object]] = {
    "text": lambda: prose(1_000_000) * 20,
    "20,000 records": lambda: [{"id": n, "text": prose(1000)} for n in range(20_000)],
}
KILLS = 10


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def huge_result(shape: str) -> None:
    result = RESULTS[shape]()
    spanloom.log_event("warm up")
    spanloom.flush()
    memory, cpu = peak_mb(), time.process_time()
    with spanloom.span("fetch", kind="tool") as span:
        span.set_output(result)
    spanloom.flush(60)
    report(f"A 20 MB result, as {shape}: CPU", time.process_time() - cpu, "s")
    report(f"A 20 MB result, as {shape}: rise in peak memory", peak_mb() - memory, "MB")


def tick(started: Any) -> None:
    while True:
        with spanloom.start_run("tick"):
            time.sleep(0.005)
        started.set()


def lost_ms(context: Any, wait: float) -> float:
    process = context.Process(target=tick, args=(started := context.Event(),))
    process.start()
    started.wait()
    time.sleep(wait)
    process.kill()
    killed = datetime.now(UTC)
    process.join()
    return (killed - spanloom.get_run("last").started_at).total_seconds() * 1000


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    with scratch_folder():
        for each in RESULTS:
            (child := spawn.Process(target=huge_result, args=(each,))).start()
            child.join()
        worst = max(lost_ms(spawn, 0.5 + n * 0.013) for n in range(KILLS))
        report(f"Work lost to `kill -9`, the worst of {KILLS}", worst, "ms")
