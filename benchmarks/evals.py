"""What an experiment adds to an instant task with two scorers, and how that grows.

python -m benchmarks.evals [CASES...]

Each size runs in a process of its own, on a new SQLite file, eight cases at a time. The time of
`evaluate` lasts until every run and score is stored. Memory is the growth of the resident set.
"""

import subprocess
import sys
import time

import psutil

from benchmarks._common import report, scratch_folder
from spanloom_evals import compare, contains, evaluate, exact_match

SIZES = (1000, 10_000)


def measure(size: int) -> None:
    cases = [{"input": f"question {n}", "expected": f"QUESTION {n}"} for n in range(size)]
    scorers = [exact_match, contains]
    evaluate(str.upper, cases[:10], scorers, name="warm-up")
    memory = psutil.Process().memory_info().rss
    began = time.perf_counter()
    cpu_began = time.process_time()
    result = evaluate(str.upper, cases, scorers, name="measured")
    report(f"Evaluate {size:,} cases", time.perf_counter() - began, "s")
    report("Its CPU", time.process_time() - cpu_began, "s")
    report("Its memory", (psutil.Process().memory_info().rss - memory) / 1e6, "MB")
    assert result.means == {"exact_match": 1, "contains": 1}

    began = time.perf_counter()
    cpu_began = time.process_time()
    assert compare("measured", "measured").cases == size
    report(f"Compare {size:,} pairs, and index their runs", time.perf_counter() - began, "s")
    report("Its CPU", time.process_time() - cpu_began, "s")


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or SIZES
    if len(sizes) == 1:
        with scratch_folder():
            measure(sizes[0])
    else:
        for size in sizes:
            subprocess.run([sys.executable, "-m", "benchmarks.evals", str(size)], check=True)
