"""A store in a JSON Lines file, which several processes can append to."""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import portalocker

from spanloom._safety.forking import ForkLock
from spanloom._safety.guard import warn
from spanloom._schema.errors import StoreBusyError
from spanloom._schema.events import Event
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import Aggregate, RunQuery
from spanloom._stores import jsonl_format
from spanloom._stores.files import create_private, naming_the_file
from spanloom._stores.memory import MemorySink
from spanloom._stores.pooling import Packer


class JsonlSink:
    """Appends events to `path`. Reading loads the whole file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = ForkLock()
        self._packer = Packer()
        self._last_write: tuple[int, int, bytes] | None = None
        self._loaded: tuple[object, MemorySink] | None = None

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock, naming_the_file(self.path):
            # The lock has a file of its own, since a rewrite replaces the store's.
            create_private(lock := Path(f"{self.path.resolve()}.lock"))
            try:
                with portalocker.Lock(lock, timeout=2, check_interval=0.02):
                    yield
            except portalocker.AlreadyLocked:
                raise StoreBusyError(f"{self.path} is locked by another process") from None

    def emit(self, events: Sequence[Event]) -> None:
        with naming_the_file(self.path):
            create_private(self.path)
        with self._locked(), self.path.open("r+b") as file:
            if not self._holds_last_write(file):
                self._check_first_line(file)
                self._packer = Packer()
            self._last_write = None
            self._finish_last_line(file)
            lines = jsonl_format.to_lines(events, self._packer)
            self._append(lines, end := file.seek(0, os.SEEK_END))
            self._last_write = os.fstat(file.fileno()).st_ino, end + len(lines), lines[-500:]

    def _append(self, lines: bytes, end: int) -> None:
        """All or nothing, so that a batch which met a full disk can come again."""
        try:
            with self.path.open("ab") as file:
                file.write(lines)
        except OSError:
            os.truncate(self.path, end)
            raise

    def _holds_last_write(self, file: BinaryIO) -> bool:
        """A file that was rotated or rewritten may no longer hold the texts that we pooled."""
        if self._last_write is None:
            return False
        inode, end, tail = self._last_write
        file.seek(end - len(tail))
        return os.fstat(file.fileno()).st_ino == inode and file.read(len(tail)) == tail

    def _check_first_line(self, file: BinaryIO) -> None:
        file.seek(0)
        for number, line in jsonl_format.numbered_lines(file):
            if not jsonl_format.is_cut_off(line) or file.read(1):
                jsonl_format.parse(line, self.path, number)
            return

    def _finish_last_line(self, file: BinaryIO) -> None:
        if not file.seek(0, os.SEEK_END):
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start = data.rfind(b"\n") + 1
            last = data[start:]
        if last.strip() and jsonl_format.is_cut_off(last):
            warn(f"{self.path}: the last line was cut off, and has been removed")
            file.truncate(file.seek(start))
        elif last:
            file.write(b"\n")

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        """The file is open only during a write."""

    def _read(self) -> MemorySink:
        with naming_the_file(self.path):
            if not self.path.exists():
                return MemorySink()
            stat = self.path.stat()
            version = stat.st_ino, stat.st_size, stat.st_mtime_ns
            if self._loaded is None or self._loaded[0] != version:
                runs = MemorySink(max_runs=None)
                runs.emit(jsonl_format.read(self.path))
                self._loaded = version, runs
            return self._loaded[1]

    def search(self, query: RunQuery) -> list[RunSummary]:
        return self._read().search(query)

    def aggregate(self, by: str, **filters: Any) -> list[Aggregate]:
        return self._read().aggregate(by, **filters)

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        return self._read().events(run_id)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        if not self.path.exists():
            return
        with self._locked():
            runs, self._loaded, self._last_write = self._read(), None, None
            runs.rewrite(run_ids, edit)
            path, packer = self.path.resolve(), Packer()
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                create_private(new := Path(folder, path.name))
                with new.open("wb") as file:
                    for run_id in runs.run_ids():
                        file.write(jsonl_format.to_lines(runs.events(run_id), packer))
                    file.flush()
                    os.fsync(file.fileno())
                new.replace(path)

    def delete(self, run_ids: Sequence[str]) -> None:
        self.rewrite(run_ids, lambda events: [])
