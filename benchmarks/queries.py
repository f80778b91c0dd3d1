"""Questions to a million spans in SQLite and in PostgreSQL. Filling them takes ten minutes.

Given a folder, the stores stay there, and a later run within a day asks them again. With
`--against PYTHON`, another installation fills stores of its own, and the two take turns.
"""

import argparse
import contextlib
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg

from benchmarks._common import median_ms, report
from benchmarks._questions import MEMORY
from benchmarks._sample_runs import RUNS, SPANS_A_RUN
from support.postgres import Postgres

TURNS = 7


@contextlib.contextmanager
def folder_of_stores(kept: str | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(kept or scratch).absolute()
        folder.mkdir(exist_ok=True)
        # PostgreSQL may run as another user.
        Path(scratch).chmod(0o711)
        yield folder


class Installation:
    """One release of Spanloom, which fills its store and answers in a process of its own."""

    def __init__(self, python: str, uri: str, runs: int) -> None:
        self.python = python
        self.uri = uri
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks._questions", uri, str(runs)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def read(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline())

    def ask(self, question: str) -> float:
        print(question, file=self.process.stdin, flush=True)
        return float(self.read())

    def run_command(self) -> float:
        flags = ["--since=7d", "--by=user", f"--uri={self.uri}"]
        command = [self.python, "-m", "spanloom", "cost", *flags]
        return median_ms(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), 1)


def in_turns(what: str, installations: list[Installation], timed: Callable[..., float]) -> None:
    """Report the median time of this installation, and of the other beside it."""
    turns = [list(map(timed, installations)) for _ in range(TURNS)]
    own, *others = map(statistics.median, zip(*turns, strict=True))
    beside = "".join(f" | {ms:,.1f} ms in the other | {own / ms - 1:+.0%}" for ms in others)
    report(what, own, f"ms{beside}")


def measure(name: str, stores: dict[str, str], runs: int) -> None:
    """Fill and ask the stores, each of which is given by its installation's Python."""
    installations = [Installation(python, uri, runs) for python, uri in stores.items()]
    with contextlib.ExitStack() as stack:
        for each in installations:
            stack.enter_context(each.process)
        filled = [json.loads(each.read()) for each in installations]
        for each, facts in zip(installations, filled, strict=True):
            report(f"{name}: spans", facts["runs"] * SPANS_A_RUN, "")
            if "://" in each.uri:
                # As PostgreSQL's daemon would within a minute.
                with psycopg.connect(each.uri, autocommit=True) as db:
                    db.execute("VACUUM ANALYZE")
        for question in filled[0]["questions"]:
            ask = functools.partial(Installation.ask, question=question)
            in_turns(f"{name}: {question}", installations, ask)
        report(f"{name}: {MEMORY}", installations[0].ask(MEMORY), "MB")
    command = "`spanloom cost --since 7d --by user`"
    in_turns(f"{name}: {command}", installations, Installation.run_command)


def measure_sqlite(folder: Path, pythons: dict[str, str], runs: int) -> None:
    for name in pythons:
        (folder / name).mkdir(exist_ok=True)
    stores = {python: str(folder / name / "big.db") for name, python in pythons.items()}
    measure("SQLite", stores, runs)


def measure_postgres(folder: Path, pythons: dict[str, str], runs: int) -> None:
    (folder / "postgres").mkdir(exist_ok=True)
    postgres = Postgres(folder / "postgres")
    postgres.start()
    try:
        server = f"postgresql://spanloom@127.0.0.1:{postgres.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as db:
            for name in pythons:
                with contextlib.suppress(psycopg.errors.DuplicateDatabase):
                    db.execute(f'CREATE DATABASE "{name}"'.encode())
        stores = {python: f"{server}/{name}" for name, python in pythons.items()}
        measure("PostgreSQL", stores, runs)
    finally:
        postgres.run("pg_ctl", "stop")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    parser.add_argument("--spans", type=int, default=RUNS * SPANS_A_RUN)
    given = parser.parse_args()
    pythons = {"new": sys.executable}
    if given.against:
        pythons["old"] = given.against
    with folder_of_stores(given.folder) as folder:
        if given.only != "postgresql":
            measure_sqlite(folder, pythons, given.spans // SPANS_A_RUN)
        if given.only != "sqlite":
            measure_postgres(folder, pythons, given.spans // SPANS_A_RUN)
