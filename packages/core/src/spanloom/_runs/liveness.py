"""Whether the process that records a run still lives."""

import contextlib
import functools
import hashlib
import os
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from spanloom._schema.events import Process
from spanloom._schema.records import HEARTBEAT_SECONDS

_SILENCE = timedelta(seconds=4 * HEARTBEAT_SECONDS)


@functools.cache
def _host() -> str:
    """Return a hash of this machine. Containers can share a name, so the namespace counts too."""
    facts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        facts += [os.readlink("/proc/self/ns/pid")]
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _created(process: psutil.Process) -> float:
    """Return when a process began."""
    created = process.create_time()
    if psutil.LINUX:
        # Counted from boot, since Linux's idea of the boot time moves when the clock is set.
        created -= psutil.boot_time()
    return round(created, 2)


@functools.cache
def describe(pid: int) -> Process | None:
    """Return what tells a process from all others. None in a sandbox that hides processes."""
    try:
        return Process(_host(), pid, _created(psutil.Process(pid)))
    except (psutil.Error, OSError):
        return None


def has_died(process: Process | None, last_seen: datetime) -> bool:
    """Whether a process has ended. One that cannot be seen from here has, once it is silent."""
    if process is not None and process.host == _host():
        try:
            found = psutil.Process(process.pid)
            is_another = abs(_created(found) - process.created) > 2
            return is_another or found.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except (psutil.Error, ValueError):
            pass
    return datetime.now(UTC) - last_seen > _SILENCE
