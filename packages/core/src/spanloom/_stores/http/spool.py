"""Batches that could not be sent before exit, kept on disk for the next start."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from spanloom._stores.files import create_private, state_folder

MAX_BYTES = 64_000_000


class Spool:
    """Each server and key has its own, so that no run is sent to another's project."""

    def __init__(self, url: str, api_key: str | None) -> None:
        name = hashlib.sha256(f"{url} {api_key}".encode()).hexdigest()[:16]
        self.folder = state_folder() / f"spool-{name}"

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("*.jsonl.gz"))

    def add(self, body: bytes) -> bool:
        """False if there is no room."""
        if len(body) + sum(path.stat().st_size for path in self._files()) > MAX_BYTES:
            return False
        create_private(draft := self.folder / f"{time.time_ns()}-{os.getpid()}")
        draft.write_bytes(body)
        draft.rename(f"{draft}.jsonl.gz")
        return True

    def waiting(self) -> Iterator[tuple[Path, bytes]]:
        for path in self._files():
            # Another process may have sent it meanwhile.
            with contextlib.suppress(FileNotFoundError):
                yield path, path.read_bytes()
