"""How a recorded process hands its events to `spanloom record`: a file for each batch."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from spanloom._schema.events import Event
from spanloom._stores.files import naming_the_file
from spanloom._stores.wire import decode_batch, encode_batch


class Relay:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def emit(self, events: Sequence[Event]) -> None:
        with naming_the_file(draft := self._folder / f"{time.time_ns()}-{os.getpid()}"):
            draft.write_bytes(encode_batch(events))
            draft.rename(f"{draft}.jsonl")

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        """A file is open only during a write."""

    def take(self) -> Iterator[Event]:
        for path in sorted(self._folder.glob("*.jsonl")):
            yield from decode_batch(path.read_bytes(), trusted=True)
            path.unlink()
