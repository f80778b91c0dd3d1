"""What the benchmarks share."""

import contextlib
import functools
import itertools
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import spanloom
from spanloom.adapter import MessageFormat, OpenSpan, open_span

_MESSAGES = MessageFormat(dict)
_random = random.Random(0)


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield
        spanloom.flush(60)


def report(what: str, value: float, unit: str) -> None:
    digits = 0 if isinstance(value, int) or value >= 100 else 1 if value >= 10 else 2
    print(f"| {what} | {value:,.{digits}f} {unit} |", flush=True)


def database_bytes(path: Path) -> int:
    """The file's size once its write-ahead log is folded in."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        query = "SELECT page_size * page_count FROM pragma_page_size, pragma_page_count"
        return int(db.execute(query).fetchone()[0])


def median_ms(action: Callable[[], object], times: int = 5) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(times))


@functools.cache
def _corpus() -> str:
    """Made-up words, common and rare as in a language, so that they compress about as well."""
    words = ["".join(_random.choices("etaoinshrdlucmfwyp", k=2 + n % 7)) for n in range(3000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, 3001)))
    return " ".join(_random.choices(words, cum_weights=weights, k=600_000))


def prose(size: int) -> str:
    start = _random.randrange(len(_corpus()) - size)
    return _corpus()[start : start + size]


def add_steps(root: OpenSpan, count: int) -> None:
    """Record steps of three spans each: a node, its model call and its tool call."""
    for item in range(count):
        node = open_span("node", f"step {item % 5}", parent=root, attrs={"step": item})
        call = open_span("model", "gpt-5", parent=node, input=prose(100))
        call.end(output=prose(100), model="gpt-5", usage=spanloom.Usage(500, 50))
        open_span("tool", "save", parent=node, input={"item": item}).end(output="saved")
        node.end()
        if item % 1000 == 0:
            spanloom.flush(60)
    spanloom.flush(60)


def record_conversation(turns: int) -> str:
    """An agent's run: a 2 kB system prompt, 200-byte replies and 1 kB tool results."""

    def said(role: str, text: str) -> dict[str, object]:
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    history = [said("system", prose(2048)), said("user", prose(200))]
    root = open_span("agent", "assistant", input=_MESSAGES.wrap(history[1:]))
    for turn in range(turns):
        call = open_span("model", "gpt-5", parent=root, input=_MESSAGES.wrap(history))
        history.append(said("assistant", prose(200)))
        usage = spanloom.Usage(600 + 300 * turn, 50)
        call.end(output=_MESSAGES.wrap(history[-1:]), model="gpt-5", usage=usage)
        if turn < turns - 1:
            tool = open_span("tool", "search", parent=root, input={"query": prose(20)})
            tool.end(output=(result := prose(1000)))
            history.append(said("tool", result))
    root.end(output=_MESSAGES.wrap(history[-1:]))
    return root.run_id
