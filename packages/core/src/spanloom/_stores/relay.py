"""How a recorded process hands its events to `spanloom record`: a file for each batch.

The batches of a process form a stream, in which each message is sent once. Otherwise every batch
would repeat the whole conversation.
"""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from spanloom._schema.events import Event, by_run
from spanloom._stores import jsonl_format
from spanloom._stores.files import naming_the_file
from spanloom._stores.texts import Packer, Unpacker, with_values

_MOST_STREAM_BYTES = 64_000_000
"""Then a new stream begins, so that the reader can forget the texts of the old one."""


class _Stream:
    """What the reader has seen of one process's stream."""

    def __init__(self) -> None:
        self._texts: dict[str, bytes] = {}
        self._unpacker = Unpacker(self._texts.get)

    def read(self, path: Path) -> Iterator[Event]:
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            parsed = jsonl_format.parse(line, path, number)
            if isinstance(parsed, jsonl_format.Text):
                self._texts[parsed.hash] = bytes(parsed.body)
            else:
                yield with_values(parsed, self._unpacker.unpack)


class Relay:
    """Both ends of the relay: a sink in the recorded process, and `take` in the recorder.

    A file is named TIME-SENDER-NUMBER, and the number 0 begins a stream.
    """

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._streams: dict[str, _Stream] = {}
        self._begin_stream(os.urandom(8).hex())

    def _begin_stream(self, sender: str) -> None:
        self._sender = sender
        self._pid = os.getpid()
        self._packer = Packer()
        self._batches = 0
        self._bytes = 0

    def emit(self, events: Sequence[Event]) -> None:
        if self._pid != os.getpid():
            self._begin_stream(os.urandom(8).hex())
        elif self._bytes > _MOST_STREAM_BYTES:
            self._begin_stream(self._sender)
        draft = self._folder / f"{time.monotonic_ns():020}-{self._sender}-{self._batches:09}"
        latest = (event for run in by_run(events).values() for event in run)
        try:
            lines = jsonl_format.to_lines(latest, self._packer)
            with naming_the_file(draft):
                draft.write_bytes(lines)
                draft.rename(f"{draft}.jsonl")
        except BaseException:
            # The packer has counted texts as sent that were not.
            self._begin_stream(os.urandom(8).hex())
            raise
        self._batches += 1
        self._bytes += len(lines)

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        """A file is open only during a write."""

    def take(self) -> Iterator[Event]:
        """Yield the events that have been written so far, and delete their files."""
        # A listing may lack a file that appeared during it, but a second one has all that were
        # written before those of the first.
        newest = max(self._folder.glob("*.jsonl"), default=None)
        if newest is None:
            return
        for path in sorted(each for each in self._folder.glob("*.jsonl") if each <= newest):
            _, sender, number = path.stem.split("-")
            if int(number) == 0:
                self._streams[sender] = _Stream()
            yield from self._streams[sender].read(path)
            path.unlink()
