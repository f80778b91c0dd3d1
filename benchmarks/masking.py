"""What masking costs for each kind of text, in CPU time.

It uses only `spanloom.adapter.mask`, so it also runs on an older release.
"""

import functools
import json
import os
import random
import sysconfig
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from benchmarks._common import report
from spanloom.adapter import mask

ROUNDS = 7
PIECES = 1000
PIECE_SIZE = 2000
SECRET_VARIABLES = 5
# A text that repeats one of these makes a pattern start again and again.
OPENINGS = (
    *("key", "key=", "token:", 'password="', "password=a(", "<password>", "--token ", "sk-", "a1"),
    *("://", "://a:@", "eyJ", "/hooks/", "hooks.", "curl -u ", "Bearer ", "-----BEGIN ", "a_"),
)

_random = random.Random(0)


def pieces_of(text: str, size: int = PIECE_SIZE) -> list[str]:
    starts = [_random.randrange(len(text) - size) for _ in range(PIECES)]
    return [text[start : start + size] for start in starts]


def standard_library() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text("utf-8") for file in files)


def order(number: int) -> dict[str, Any]:
    return {
        "id": str(uuid.UUID(int=_random.getrandbits(128))),
        "customer": f"customer-{_random.randrange(10**6)}@example.com",
        "url": f"https://shop.example/orders/{number}?page=2",
        "note": f"Parcel {_random.randrange(10**9)} was left with a neighbour.",
        "tags": ["express", "gift"],
        "input_tokens": number,
    }


def log_line(number: int) -> str:
    request = f"req_{_random.getrandbits(128):032x}"
    return f"2026-03-01T10:00:{number % 60:02} INFO GET /orders/{number} status=200 id={request}\n"


def microseconds_each(make: Callable[[], list[Any]]) -> float:
    """The best of several rounds. Each has new values, since the masker remembers its results."""
    rounds = []
    for _ in range(ROUNDS):
        values = make()
        began = time.thread_time()
        mask(values, anonymize=False)
        rounds.append((time.thread_time() - began) / len(values) * 1e6)
    return min(rounds)


def seconds_for_a_megabyte_of(piece: str) -> float:
    text = piece * (1_000_000 // len(piece))
    began = time.thread_time()
    mask(text, anonymize=False)
    return time.thread_time() - began


def main() -> None:
    for number in range(SECRET_VARIABLES):
        os.environ[f"SERVICE_{number}_API_KEY"] = f"{_random.getrandbits(160):040x}"
    manual = "".join(topics.values())
    texts = {
        "prose (Python's manual)": manual,
        "code (the standard library)": standard_library(),
        "JSON text": json.dumps([order(number) for number in range(20_000)]),
        "logs": "".join(map(log_line, range(20_000))),
    }
    for kind, text in texts.items():
        each_piece = microseconds_each(functools.partial(pieces_of, text))
        report(f"Mask 2 kB of {kind}", each_piece, "µs")
    report("Mask a line of 80 characters", microseconds_each(lambda: pieces_of(manual, 80)), "µs")
    each_order = microseconds_each(lambda: [order(number) for number in range(PIECES)])
    report("Mask a record of six fields", each_order, "µs")
    slowest = max(map(seconds_for_a_megabyte_of, OPENINGS))
    report("Mask 1 MB of the worst repetitive text", slowest * 1000, "ms")


if __name__ == "__main__":
    main()
