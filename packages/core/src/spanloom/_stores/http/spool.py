"""Batches that could not be sent before exit, kept on disk for the next start."""

import contextlib
import gzip
import hashlib
import os
import time
import zlib
from pathlib import Path

import msgspec

from spanloom._safety.guard import warn_once
from spanloom._schema.errors import StoreError
from spanloom._schema.events import Event
from spanloom._stores.files import create_private, state_folder
from spanloom._stores.jsonl_format import decode_batch

MAX_BYTES = 64_000_000

_SUFFIX = ".jsonl.gz"
_ORIGIN = "origin.json"


class _Origin(msgspec.Struct):
    """Where a spool's batches are bound. It outlives the key, which may be replaced."""

    server: str
    project: str | None
    """None until the server has taken a batch with this key."""


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _files_in(folder: Path) -> list[Path]:
    return _matching(folder, f"*{_SUFFIX}")


def _matching(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        # The state folder may be another user's, which must not keep new events from being sent.
        return []


def _origin_of(folder: Path) -> _Origin | None:
    try:
        return msgspec.json.decode((folder / _ORIGIN).read_bytes(), type=_Origin)
    except (OSError, ValueError):
        return None


class Spool:
    """A folder of batches. Each server and key has its own, so none goes to another's project."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self.folder = state_folder() / f"spool-{_hash(f'{url} {api_key}')}"
        self._server = _hash(url)

    def add(self, body: bytes, event_count: int) -> bool:
        """Keep a compressed batch. False if there is no room."""
        if len(body) + sum(path.stat().st_size for path in _files_in(self.folder)) > MAX_BYTES:
            return False
        draft = self.folder / f"{time.time_ns()}-{os.getpid()}-{event_count}"
        create_private(draft)
        try:
            draft.write_bytes(body)
            draft.rename(f"{draft}{_SUFFIX}")
        finally:
            draft.unlink(missing_ok=True)
        if _origin_of(self.folder) is None:
            self._note(None)
        return True

    def waiting(self) -> list[Path]:
        """List the files that wait, oldest first."""
        return _files_in(self.folder)

    def adopt(self, project: str) -> bool:
        """Take over what waits for this key's project under other keys. False if nothing does."""
        ours = _Origin(self._server, project)
        has_adopted = False
        if _origin_of(self.folder) != ours:
            self._note(project)
        for folder in _matching(self.folder.parent, "spool-*"):
            files = _files_in(folder)
            if folder == self.folder or not files:
                continue
            origin = _origin_of(folder)
            if origin == ours:
                has_adopted = True
                for path in files:
                    with contextlib.suppress(OSError):
                        path.rename(self.folder / path.name)
            elif origin in (None, _Origin(self._server, None)):
                warn_once(
                    f"events wait in {folder} for another API key, whose project is unknown. If "
                    f"this key has replaced that one, move the {_SUFFIX} files to {self.folder}"
                )
        return has_adopted

    def _note(self, project: str | None) -> None:
        # An app may have no folder to write to.
        with contextlib.suppress(OSError):
            create_private(self.folder / _ORIGIN)
            (self.folder / _ORIGIN).write_bytes(msgspec.json.encode(_Origin(self._server, project)))


def events_in(path: Path) -> list[Event]:
    """Read a spooled file. Raises ValueError if it is damaged."""
    try:
        body = path.read_bytes()
    except FileNotFoundError:
        # Another process has sent it meanwhile.
        return []
    try:
        return decode_batch(gzip.decompress(body), trusted=True)
    except (OSError, EOFError, zlib.error, StoreError) as error:
        raise ValueError(f"their file is damaged ({error})") from None


def event_count(path: Path) -> int:
    """Return how many events a file was given. Release 0.2 did not note it, and so gets 1."""
    parts = path.name.removesuffix(_SUFFIX).split("-")
    return int(parts[2]) if len(parts) == 3 and parts[2].isdecimal() else 1
