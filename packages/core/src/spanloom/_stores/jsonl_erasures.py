"""The first lines of a JSON Lines file that has had an erasure or an edit. Others have none.

They say `"version": 3`, so an older release, which would ignore them, refuses the file.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from spanloom._runs.erasures import ErasedRun, HeldErasures
from spanloom._schema.errors import StoreError
from spanloom._stores import jsonl_format

T = TypeVar("T")

FORMAT = 3
LINE_START = b'{"type":"erasures",'
_RECORDS_A_LINE = 10_000


class _Line(Struct, tag_field="type", tag="erasures", omit_defaults=True):
    version: int
    edition: str = ""
    """Random, so that a writer sees from the first bytes that the file has been rewritten."""
    salt: bytes = b""
    runs: list[ErasedRun] = []
    users: list[tuple[bytes, int]] = []
    edited: list[str] = []


def _in_pieces(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while piece := list(itertools.islice(rest, _RECORDS_A_LINE)):
        yield piece


def to_lines(erasures: HeldErasures) -> bytes:
    lines = [
        *(_Line(FORMAT, runs=some) for some in _in_pieces(erasures.find_runs(list(erasures.runs)))),
        *(_Line(FORMAT, users=some) for some in _in_pieces(erasures.users.items())),
        *(_Line(FORMAT, edited=some) for some in _in_pieces(sorted(erasures.edited))),
    ]
    if not lines:
        return b""
    first = _Line(FORMAT, edition=os.urandom(8).hex(), salt=b"".join(erasures.salts))
    return msgspec.json.Encoder().encode_lines([first, *lines])


def read(path: Path) -> HeldErasures | None:
    """None if the file has no such lines. Reads no further than they go."""
    with path.open("rb") as file:
        if LINE_START not in file.read(100):
            return None
        file.seek(0)
        erasures = HeldErasures()
        for number, line in jsonl_format.numbered_lines(file):
            if not line.startswith(LINE_START):
                break
            _add(erasures, line, f"{path}, line {number}")
    return erasures


def _add(erasures: HeldErasures, line: bytes, place: str) -> None:
    try:
        parsed = msgspec.json.decode(line, type=_Line)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StoreError(f"{place}: the record of erasures is damaged: {error}") from None
    if parsed.version > FORMAT:
        raise StoreError(
            f"{place}: written by a newer Spanloom (format {parsed.version}); upgrade spanloom"
        )
    if parsed.salt:
        erasures.salts = [parsed.salt]
    for record in parsed.runs:
        erasures.add_run(record)
    for name, erased_at in parsed.users:
        erasures.add_user(name, erased_at)
    erasures.edited.update(parsed.edited)
