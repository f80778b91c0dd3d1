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
    """Containers can share a name but not their process ids, so the namespace counts too."""
    facts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        facts += [os.readlink("/proc/self/ns/pid")]
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _created(process: psutil.Process) -> float:
    """Linux counts from boot, and its idea of the boot time moves when the clock is set."""
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)


@functools.cache
def describe(pid: int) -> Process | None:
    """None in a sandbox that hides its processes. The heartbeat then decides."""
    try:
        return Process(_host(), pid, _created(psutil.Process(pid)))
    except (psutil.Error, OSError):
        return None


def has_died(process: Process | None, last_seen: datetime) -> bool:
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
