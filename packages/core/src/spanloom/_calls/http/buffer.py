"""What has arrived of a reply, in bounded memory."""

import bisect
import contextlib
import re
import zlib
from collections.abc import Callable, Iterator

Inflate = Callable[[Iterator[bytes]], Iterator[bytes]]

MOST_BYTES = 64_000_000
"""A stream of 128,000 tokens takes about 40 MB."""
_BYTES_AT_EACH_END = 4_000_000
_TIMED_CHUNKS = 10_000
_BYTES_INFLATED_AT_ONCE = 4096

_END_OF_EVENT = re.compile(rb"\n\r?\n")
# A frame's length, that of its headers, and the checksum of these two.
_AWS_PRELUDE = re.compile(rb"(?=(\0...\0\0..)(....))", re.DOTALL)


class ReplyBuffer:
    """Holds a reply's bytes as they arrive.

    Of a reply over `MOST_BYTES` it keeps the two ends, where a stream states its usage.

    A reply that comes in one piece is in the app's memory already, and is kept whole.
    """

    def __init__(self) -> None:
        self.size = 0
        self.is_cut = False
        self._start: bytes | bytearray = b""
        self._end = bytearray()
        self._arrivals: list[tuple[int, float | None]] = []
        """The size after each of the first chunks, and when that chunk came."""

    def add(self, chunk: bytes, came_at: float | None) -> None:
        is_first = not self.size
        self.size += len(chunk)
        if len(self._arrivals) < _TIMED_CHUNKS:
            self._arrivals.append((self.size, came_at))
        if is_first:
            self._start = chunk
        elif self.is_cut:
            self._end += chunk
        elif chunk:
            self._extend_start(chunk)
        del self._end[:-_BYTES_AT_EACH_END]

    def _extend_start(self, chunk: bytes) -> None:
        start = self._start
        if self.size > MOST_BYTES:
            self.is_cut = True
            self._end += start[-_BYTES_AT_EACH_END:]
            self._end += chunk
            self._start = start[:_BYTES_AT_EACH_END]
        elif isinstance(start, bytearray):
            start += chunk
        else:
            self._start = bytearray(start) + chunk

    @property
    def held(self) -> int:
        """The bytes that it keeps."""
        return len(self._start) + len(self._end)

    def time_of(self, offset: int) -> float | None:
        """Return when the reply had reached this many bytes, if that is known."""
        place = bisect.bisect_left(self._arrivals, offset, key=lambda arrival: arrival[0])
        return self._arrivals[place][1] if place < len(self._arrivals) else None

    def start(self, content_type: str) -> bytes:
        """Return the whole reply, or if it is cut, the whole events at its start."""
        start = bytes(self._start)
        return start[: max(_breaks(start, content_type), default=0)] if self.is_cut else start

    def body(self, content_type: str) -> bytes:
        """Return the whole reply, or if it is cut, the whole events at both its ends."""
        end = bytes(self._end)
        return self.start(content_type) + end[next(_breaks(end, content_type), len(end)) :]

    def inflated(self, inflate: Inflate) -> "ReplyBuffer":
        """Return a buffer with the reply inflated. Of one that is cut, only the start can be."""
        result = ReplyBuffer()
        taken = 0

        def pieces() -> Iterator[bytes]:
            nonlocal taken
            for end in (*(size for size, _ in self._arrivals), self.size):
                while taken < min(end, len(self._start)):
                    start = taken
                    taken = min(taken + _BYTES_INFLATED_AT_ONCE, end)
                    yield bytes(self._start[start:taken])

        # A body that was cut short cannot be inflated to its end.
        with contextlib.suppress(Exception):
            for piece in inflate(pieces()):
                result.add(piece, self.time_of(taken))
        if self.is_cut:
            result.is_cut = True
            result._end = bytearray()
            result._start = result._start[:_BYTES_AT_EACH_END]
        return result


def _breaks(piece: bytes, content_type: str) -> Iterator[int]:
    """Yield the offsets in a piece of a stream at which one event ends and the next begins."""
    if "amazon.eventstream" in content_type:
        preludes = _AWS_PRELUDE.finditer(piece)
        return (each.start() for each in preludes if zlib.crc32(each[1]) == int.from_bytes(each[2]))
    ending = re.compile(rb"\n") if "ndjson" in content_type else _END_OF_EVENT
    return (each.end() for each in ending.finditer(piece))
