"""How soon a command answers, beside another version of Spanloom.

    python -m benchmarks.commands [--against OTHER/.venv/bin/python]

Each version records the same run into a store of its own, and they take turns at each command.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks._common import report

COMMANDS = ("show last", "runs", "--help", "show last --full", "cost")
TIMES = 15
RECORD = "from benchmarks._common import record_conversation; record_conversation(5)"


def cpu_ms(python: str, folder: Path, *arguments: str) -> float:
    """Which, unlike the time on the clock, holds on a busy machine."""
    env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    env |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    env |= {"SPANLOOM_TRACKING_URI": str(folder / "runs.db")}
    env |= {"PYTHONPATH": str(Path(__file__).parent.parent)} if "-c" in arguments else {}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([python, *arguments], env=env, cwd=folder, check=True, capture_output=True)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="PYTHON", type=os.path.abspath)
    pythons = list(filter(None, [sys.executable, parser.parse_args().against]))
    # Shared cores differ in speed, and the two versions could each keep to one of them.
    if sys.platform == "linux":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        sides = list(zip(pythons, map(Path, (ours, theirs)), strict=False))
        for side in sides:
            cpu_ms(*side, "-c", RECORD)
        for command in COMMANDS:
            words = "-m", "spanloom", *command.split()
            # The first round compiles the modules.
            _, *rounds = ([cpu_ms(*side, *words) for side in sides] for _ in range(TIMES + 1))
            report(f"`spanloom {command}`", statistics.median(r[0] for r in rounds), "ms")
            if len(sides) > 1:
                report("The other version", statistics.median(r[1] for r in rounds), "ms")
                report("Share of its time", statistics.median(a / b for a, b in rounds) * 100, "%")


if __name__ == "__main__":
    main()
