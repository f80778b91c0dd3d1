"""Print the tables. Name some tracers, such as `Spanloom LangSmith`, or get all."""

import contextlib
import random
import statistics
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from benchmarks.overhead.receiver import running_receiver
from benchmarks.overhead.subject import ALL, OURS, Subject, Workload
from benchmarks.overhead.tracers import BASELINES, LANGCHAIN_ONLY, MEASURED, TRACERS

WORKLOADS = {
    "LangGraph, `openai` client": Workload("invoke", has_client=True),
    "Agents SDK, `openai` client": Workload("sdk", has_client=True),
    "LangGraph, fake model": Workload("invoke"),
    "LangGraph async, fake model": Workload("ainvoke"),
    "Agents SDK, fake model": Workload("sdk"),
    "LangGraph, 100 turns": Workload("invoke", turns=100, runs_a_round=1, rounds=7),
}


class Result(NamedTuple):
    ratio: float
    added_ms: float
    kb: float
    export: float
    """The CPU of our threads, against untraced."""


def measure(workload: Workload, names: list[str], receiver: str) -> dict[str, Result]:
    """The subjects take turns in a shuffled order, so that the machine's noise hits them alike."""
    with contextlib.ExitStack() as stack:
        subjects = {}
        for name in names:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            subjects[name] = stack.enter_context(Subject(workload, name, folder, receiver))
            subjects[name].cpu_ms_a_run()
        warm = {name: subject.bytes_kept() for name, subject in subjects.items()}
        shuffled = random.Random(0).sample
        rounds = [
            {name: subjects[name].cpu_ms_a_run() for name in shuffled(names, len(names))}
            for _ in range(workload.rounds)
        ]
        kept = {name: subject.bytes_kept() - warm[name] for name, subject in subjects.items()}
    if silent := [name for name in names if name not in BASELINES and not kept[name]]:
        sys.exit(f"nothing was recorded by {', '.join(silent)}")
    return {
        name: Result(
            statistics.median(each[name][ALL] / each["untraced"][ALL] for each in rounds),
            statistics.median(each[name][ALL] - each["untraced"][ALL] for each in rounds),
            kept[name] / workload.rounds / workload.runs_a_round / 1000,
            statistics.median(each[name][OURS] / each["untraced"][ALL] for each in rounds),
        )
        for name in names
    }


def print_table(
    title: str, cell: str, names: list[str], rows: dict[str, dict[str, Result]]
) -> None:
    print(f"\n| {title} | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for workload, row in rows.items():
        cells = (cell.format(**row[name]._asdict()) if name in row else "" for name in names)
        print(f"| {workload} | {' | '.join(cells)} |")


def print_profile(rows: dict[str, dict[str, Result]]) -> None:
    print("\n| Added CPU | Framework's hooks | Capture | Export |\n|---|--:|--:|--:|")
    for workload, row in rows.items():
        ours, hooks = row["Spanloom"], row["empty hooks"].ratio
        parts = hooks - 1, ours.ratio - hooks - ours.export, ours.export
        print(f"| {workload} | {' | '.join(f'{part:.0%}' for part in parts)} |")


def main(wanted: list[str]) -> None:
    if unknown := set(wanted) - TRACERS.keys():
        sys.exit(f"unknown tracer {min(unknown)}; choose from {', '.join(TRACERS)}")
    names = [name for name in TRACERS if name in BASELINES or name in (wanted or TRACERS)]
    print(
        ", ".join(
            f"{each.name} {each.version}" for each in distributions() if each.name in MEASURED
        )
    )
    rows = {}
    with running_receiver() as receiver:
        for title, workload in WORKLOADS.items():
            able = [each for each in names if workload.way != "sdk" or each not in LANGCHAIN_ONLY]
            print(f"measuring {title}", file=sys.stderr, flush=True)
            rows[title] = measure(workload, able, receiver)
    print_table("CPU, against untraced", "{ratio:.2f}x", names[1:], rows)
    print_table("Added CPU a run, ms", "{added_ms:,.1f}", names[1:], rows)
    print_table("Stored or sent a run, kB", "{kb:,.1f}", names[2:], rows)
    if "Spanloom" in names:
        print_profile(rows)


if __name__ == "__main__":
    main(sys.argv[1:])
