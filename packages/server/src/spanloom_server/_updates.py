"""What has changed in a page's data since the browser last asked.

A large run's data is megabytes, of which little changes from one poll to the next. So its JSON is
sent in pieces, and a piece that the browser holds is only named. The server keeps nothing.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import msgspec
from fastapi import Depends

from spanloom import RunSummary

_BETWEEN_OBJECTS = b"},{"
_PIECES = 100
"""About how many there are. Their names must fit in an address."""
_LEAST_OBJECTS = 64


class Update(msgspec.Struct):
    stamp: str
    pieces: list[tuple[str, str | None]] | None
    """Each one's name, and its text unless the browser holds it. None if the stamp still holds."""


class Held:
    """What the browser has of a page: the stamp of its runs, and the names of its pieces."""

    def __init__(self, stamp: str = "", pieces: str = "") -> None:
        self._stamp = stamp
        self._pieces = set(pieces.split())

    def update(self, runs: Sequence[RunSummary], view: Callable[[], object]) -> Update:
        """Bring it up to date. `view` is called only if the runs' summaries have changed."""
        stamp = _name(msgspec.json.encode(runs, order="sorted"))
        if stamp == self._stamp:
            return Update(stamp, None)
        pieces = []
        for piece in _split(msgspec.json.encode(view())):
            name = _name(piece)
            pieces.append((name, None if name in self._pieces else piece.decode()))
        return Update(stamp, pieces)


Known = Annotated[Held, Depends()]


def _name(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _split(text: bytes) -> Iterator[bytes]:
    """Cut JSON after some objects. Their own bytes choose them, so a new one moves no other cut."""
    objects = text.split(_BETWEEN_OBJECTS)
    # A power of two, so that it seldom changes as a run grows.
    every = max(_LEAST_OBJECTS, 1 << (len(objects) // _PIECES).bit_length())
    start = 0
    end = 0
    cut_after: set[bytes] = set()
    for each in objects[:-1]:
        end += len(each) + len(_BETWEEN_OBJECTS)
        if zlib.crc32(each) % every == 0 and each not in cut_after:
            cut_after.add(each)
            yield text[start:end]
            start = end
    yield text[start:]
