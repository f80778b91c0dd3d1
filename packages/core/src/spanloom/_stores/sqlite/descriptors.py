"""Descriptors whose locks last until we release them, on Linux and macOS.

A POSIX lock belongs to the process, and goes when any of its descriptors for the file is closed.
These are "open file description" locks, which belong to one descriptor. The two kinds exclude
each other, even within a process.
"""

import contextlib
import errno
import os
import struct
import sys
import weakref
from pathlib import Path
from typing import NamedTuple

from spanloom._safety.forks import alive, in_forked_child

if sys.platform != "win32":
    import fcntl

# Python names these commands on macOS only if it was built there lately.
_GET_LOCK, _SET_LOCK = (92, 90) if sys.platform == "darwin" else (36, 37)

_all: "weakref.WeakValueDictionary[int, Descriptor]" = weakref.WeakValueDictionary()
_spare: "dict[int, Descriptor]" = {}


class Range(NamedTuple):
    start: int
    length: int = 1


_WHOLE_FILE = Range(0, 0)


class Descriptor:
    """An open file of the store at `database`. Get one from `take`, and end with `give_back`."""

    def __init__(self, path: Path, database: Path, is_writable: bool, mode: int | None) -> None:
        flags = os.O_RDWR if is_writable else os.O_RDONLY
        if mode is not None:
            flags |= os.O_CREAT
        self.number = os.open(path, flags, mode or 0)
        self.facts = os.fstat(self.number)
        self.database = database
        self.is_writable = is_writable
        _all[id(self)] = self

    @property
    def is_open(self) -> bool:
        return self.number >= 0

    def _request(self, command: int, kind: int, where: Range) -> bytes:
        if sys.platform == "darwin":
            request = struct.pack("qqihh", where.start, where.length, 0, kind, os.SEEK_SET)
        else:
            request = struct.pack("hhqqi0q", kind, os.SEEK_SET, where.start, where.length, 0)
        return fcntl.fcntl(self.number, command, request)

    def try_lock(self, where: Range, *, exclusive: bool = False) -> bool:
        """Take a lock, or change its kind. A read-only file can only have shared ones."""
        kind = fcntl.F_WRLCK if exclusive and self.is_writable else fcntl.F_RDLCK
        try:
            self._request(_SET_LOCK, kind, where)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def try_take_over(self, where: Range) -> bool:
        """Turn the process's exclusive POSIX lock into a shared one of ours, with no gap."""
        try:
            fcntl.lockf(self.number, fcntl.LOCK_SH | fcntl.LOCK_NB, where.length, where.start)
        except (BlockingIOError, PermissionError):
            return False
        return self.try_lock(where)

    def unlock(self, where: Range) -> None:
        if self.is_open:
            self._request(_SET_LOCK, fcntl.F_UNLCK, where)

    def is_locked_by_another(self, where: Range) -> bool:
        answer = self._request(_GET_LOCK, fcntl.F_WRLCK, where)
        [kind] = struct.unpack_from("h", answer, 20 if sys.platform == "darwin" else 0)
        return bool(kind != fcntl.F_UNLCK)

    def can_lock(self) -> bool:
        """Whether the kernel and the file system have this kind of lock."""
        try:
            self.is_locked_by_another(_WHOLE_FILE)
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.ENOLCK):
                return False
            raise
        return True

    def _may_be_in_use(self) -> bool:
        """Whether a connection that is not ours may have locks on the file."""
        if os.fstat(self.number).st_nlink == 0:
            return False
        return any(os.path.exists(f"{self.database}-{name}") for name in ("shm", "journal"))

    def _close(self) -> None:
        if self.is_open:
            os.close(self.number)
            self.number = -1


def take(path: Path, database: Path, *, is_writable: bool, mode: int | None = None) -> Descriptor:
    """Return a descriptor that holds no lock. With `mode`, a missing file is created."""
    if path.exists():
        facts = path.stat()
        for key, spare in _spare.copy().items():
            fits = os.path.samestat(facts, spare.facts) and spare.is_writable == is_writable
            if fits and _spare.pop(key, None) is not None:
                return spare
    return Descriptor(path, database, is_writable, mode)


def give_back(descriptor: Descriptor) -> None:
    """Unlock and close the descriptor, but keep it for a `take` while the store is in use.

    Closing it would drop the locks of a connection that the app itself has made to the store.
    """
    if descriptor.is_open:
        # Unlocking fails where locking does.
        with contextlib.suppress(OSError):
            descriptor.unlock(_WHOLE_FILE)
        _spare[id(descriptor)] = descriptor
    for key in _spare.copy():
        spare = _spare.pop(key, None)
        if spare is None:
            continue
        if spare._may_be_in_use():
            _spare[key] = spare
        else:
            spare._close()


def _close_inherited() -> None:
    """Close a forked child's descriptors. The locks that they share with the parent's stay."""
    for descriptor in alive(_all):
        descriptor._close()
    _spare.clear()


in_forked_child(_close_inherited)
