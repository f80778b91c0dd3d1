"""A store in a JSON Lines file, which several processes can append to."""

import contextlib
import errno
import mmap
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import portalocker

from spanloom._runs.copies import without_copy_marks
from spanloom._runs.edits import news_after_edit
from spanloom._runs.erasures import HeldErasures, RunKey, by_run_key
from spanloom._runs.ownership import report_foreign_scores
from spanloom._safety.forks import ForkLock
from spanloom._safety.guard import warn
from spanloom._schema.errors import StoreBusyError, StoreError
from spanloom._schema.events import Event
from spanloom._schema.queries import Aggregate, RunQuery
from spanloom._schema.records import ScoreRecord
from spanloom._schema.run import RunSummary
from spanloom._schema.scores import ANY_PROJECT
from spanloom._stores import jsonl_format, limits
from spanloom._stores.files import create_private, naming_the_file
from spanloom._stores.memory import FileContents
from spanloom._stores.texts import Packer

_BUSY_SECONDS = 2
_PATIENT_SECONDS = 60
_RUN_ID = re.compile(rb'"run_id"\s*:\s*"([0-9a-f]{32})"')


class _LastWrite(NamedTuple):
    """Enough of a file, just after a write, to tell later whether it is still that file."""

    inode: int
    head: bytes
    end: int
    tail: bytes

    def is_in(self, file: BinaryIO) -> bool:
        if os.fstat(file.fileno()).st_ino != self.inode or file.read(len(self.head)) != self.head:
            return False
        file.seek(self.end - len(self.tail))
        return file.read(len(self.tail)) == self.tail


def _lines_of(contents: FileContents) -> Iterator[bytes]:
    yield jsonl_format.erasures_to_lines(contents.erasures)
    packer = Packer()
    for run_id in contents.run_ids():
        yield jsonl_format.to_lines(without_copy_marks(contents.events(run_id)), packer)


def _mapped(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _may_be_foreign(score: Event, data: mmap.mmap) -> bool:
    """Whether the last span of a score's run in a file is another project's."""
    run = b'"run_id":"%s","project":' % score.run_id.encode()
    project = msgspec.json.encode(score.project)
    place = data.rfind(run, 0)
    while place >= 0:
        line_start = data.rfind(b"\n", 0, place) + 1
        if data[line_start:place].startswith(b'{"type":"span.'):
            after = place + len(run)
            return data[after : after + len(project)] != project
        place = data.rfind(run, 0, place)
    return False


def _copy_rights(source: Path, target: Path) -> None:
    """Give a rewritten file the old one's owner and mode, so that the same users can write."""
    # Only root may give a file away, and some file systems have neither owners nor modes.
    if sys.platform != "win32":
        facts = source.stat()
        with contextlib.suppress(OSError):
            os.chown(target, -1, facts.st_gid)
            os.chown(target, facts.st_uid, -1)
    with contextlib.suppress(OSError):
        shutil.copymode(source, target)


class JsonlSink:
    """Stores runs in the JSON Lines file `path`. Reading loads the whole file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = ForkLock()
        self._packer = Packer()
        self._last_write: _LastWrite | None = None
        self._loaded: tuple[object, FileContents] | None = None
        self._erasures = HeldErasures()
        self._edited: dict[str, list[Event]] = {}
        """The events of the edited runs that we have written to since."""

    @contextlib.contextmanager
    def _locked(self, wait: float) -> Iterator[None]:
        with self._lock, naming_the_file(self.path):
            # The lock has a file of its own, since a rewrite replaces the store's.
            lock = Path(f"{self.path.resolve()}.lock")
            create_private(lock)
            try:
                with portalocker.Lock(lock, timeout=wait, check_interval=0.02):
                    yield
            except portalocker.AlreadyLocked:
                raise StoreBusyError(f"{self.path} is locked by another process") from None

    def emit(self, events: Sequence[Event]) -> None:
        with naming_the_file(self.path):
            create_private(self.path)
        with self._locked(_BUSY_SECONDS):
            self._follow_file()
            if self._erasures.runs or self._erasures.salts or self._erasures.edited:
                events = self._admitted(events)
            self._write(events)
            self._report_foreign_scores(events)

    def _write(self, events: Sequence[Event]) -> None:
        self._last_write = None
        with self.path.open("r+b") as file:
            self._finish_last_line(file)
            lines = jsonl_format.to_lines(events, self._packer)
            end = file.seek(0, os.SEEK_END)
            self._append(lines, end)
            file.seek(0)
            self._last_write = _LastWrite(
                inode=os.fstat(file.fileno()).st_ino,
                head=file.read(100),
                end=end + len(lines),
                tail=lines[-500:],
            )

    def _report_foreign_scores(self, written: Sequence[Event]) -> None:
        """Report the scores that readers will leave out, since their run is another project's."""
        scores = [e for e in written if ScoreRecord.matches(e) and e.project != ANY_PROJECT]
        if not scores:
            return
        with self.path.open("rb") as file, _mapped(file) as data:
            suspects = [score for score in scores if _may_be_foreign(score, data)]
        if suspects:
            report_foreign_scores(self._take_contents().count_foreign_scores(suspects))

    def _follow_file(self) -> None:
        """Start afresh unless the file is the one that we last wrote to."""
        with self.path.open("rb") as file:
            # One that was rotated or rewritten may no longer hold the texts that we pooled.
            if self._last_write is not None and self._last_write.is_in(file):
                return
            erasures = jsonl_format.read_erasures(self.path)
            if erasures is None:
                self._check_first_line(file)
        self._packer = Packer()
        self._erasures = erasures or HeldErasures()
        self._edited = {}

    def _admitted(self, events: Sequence[Event]) -> list[Event]:
        """Return what erasures and edits let in."""
        sent = by_run_key(events)
        self._erase_late_runs(sent)
        for run in self._erasures.erased(sent):
            del sent[run]
        admitted = []
        for (project, run_id), own in sent.items():
            if run_id in self._erasures.edited and run_id not in self._edited:
                self._edited[run_id] = self._read().events(run_id)
            stored = [each for each in self._edited.get(run_id, ()) if each.project == project]
            admitted += news_after_edit(stored, own) if stored else own
        # An app has no use for the whole file.
        self._loaded = None
        return admitted

    def _erase_late_runs(self, sent: dict[RunKey, list[Event]]) -> None:
        """Erase the runs that these events show to be an erased user's."""
        known = self._erasures.erased(sent)
        suspects = {run: sent[run] for run in self._erasures.suspects(sent) if run not in known}
        if not suspects:
            return
        # The events may show it alone, or together with those that the file holds.
        is_plain = self._erasures.of_erased_users(suspects, lambda run_ids: [])
        if not (is_plain or self._holds(suspects)):
            return
        runs = self._take_contents()
        runs.add([event for own in suspects.values() for event in own])
        if runs.erased(list(suspects)):
            self._save(runs)
            self._follow_file()

    def _holds(self, runs: dict[RunKey, list[Event]]) -> bool:
        """Whether the file may have events of these runs. Far quicker than loading it."""
        ids = {run_id.encode() for _, run_id in runs}
        with self.path.open("rb") as file:
            return any(not ids.isdisjoint(_RUN_ID.findall(line)) for line in file)

    def _append(self, lines: bytes, end: int) -> None:
        """Write all lines or none, so that a batch which met a full disk can come again."""
        try:
            with self.path.open("ab") as file:
                file.write(lines)
        except OSError:
            os.truncate(self.path, end)
            raise

    def _check_first_line(self, file: BinaryIO) -> None:
        """Raise a StoreError if the file is not one of ours, before anything is added to it."""
        file.seek(0)
        for number, line in jsonl_format.numbered_lines(file):
            if not jsonl_format.is_cut_off(line) or file.read(1):
                jsonl_format.parse(line, self.path, number)
            return

    def _finish_last_line(self, file: BinaryIO) -> None:
        """End a last line that lacks its line break, or remove it if a crash has cut it off."""
        if not file.seek(0, os.SEEK_END):
            return
        with _mapped(file) as data:
            start = data.rfind(b"\n") + 1
            if len(data) - start > limits.MAX_LINE_BYTES:
                megabytes = limits.MAX_LINE_BYTES // 10**6
                raise StoreError(f"the last line of {self.path} is longer than {megabytes} MB")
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

    def _read(self) -> FileContents:
        """Return the file's contents, which are kept until the file changes."""
        with naming_the_file(self.path):
            if not self.path.exists():
                return FileContents()
            stat = self.path.stat()
            version = stat.st_ino, stat.st_size, stat.st_mtime_ns
            if self._loaded is None or self._loaded[0] != version:
                self._loaded = version, FileContents(*jsonl_format.read_file(self.path))
            return self._loaded[1]

    def _take_contents(self) -> FileContents:
        """Return the file's contents, which are not kept, so that the caller may change them."""
        contents = self._read()
        self._loaded = None
        return contents

    def search(self, query: RunQuery) -> list[RunSummary]:
        return self._read().search(query)

    def aggregate(self, by: str, **filters: Any) -> list[Aggregate]:
        return self._read().aggregate(by, **filters)

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        return self._read().events(run_id)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        if self.path.exists():
            with self._changing() as runs:
                runs.rewrite(run_ids, edit)

    def delete(self, run_ids: Sequence[str]) -> None:
        if self.path.exists():
            with self._changing() as runs:
                runs.delete(run_ids)

    def delete_user(self, user_id: str, project: str | None = None) -> list[RunSummary]:
        with self._changing() as runs:
            return runs.delete_user(user_id, project)

    def erased(self, runs: Sequence[RunKey]) -> dict[str, bool]:
        with naming_the_file(self.path):
            erasures = jsonl_format.read_erasures(self.path) if self.path.exists() else None
        return FileContents(erasures=erasures).erased(runs)

    def restore(self, runs: Sequence[RunKey]) -> None:
        if not all(self.erased(runs).values()):
            with self._changing() as contents:
                contents.restore(runs)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[FileContents]:
        """Yield the file's contents, which replace it at the end. No writer gets in between."""
        with self._locked(_PATIENT_SECONDS):
            runs = self._take_contents()
            yield runs
            self._save(runs)

    def _save(self, runs: FileContents) -> None:
        """Replace the file by these contents, in one step."""
        self._last_write = None
        path = self.path.resolve()
        # Under one name, so that the next rewrite removes what a killed one has left.
        draft = path.with_name(f".{path.name}.spanloom-draft")
        draft.unlink(missing_ok=True)
        try:
            create_private(draft)
            with draft.open("wb") as file:
                file.writelines(_lines_of(runs))
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                _copy_rights(path, draft)
            draft.replace(path)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise StoreError(
                f"cannot rewrite {self.path}: the disk is full, and a JSON Lines file needs room "
                "for a copy of what stays. Nothing has changed; free more, or keep fewer runs"
            ) from error
        finally:
            draft.unlink(missing_ok=True)
