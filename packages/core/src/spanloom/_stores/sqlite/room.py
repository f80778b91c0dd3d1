"""How far a store can grow, before its disk is full or it is as large as a file may be."""

import math
import shutil
import sqlite3
import sys
from pathlib import Path

from spanloom._stores.sql.database import NoRoomError

if sys.platform != "win32":
    import resource


def free_bytes(path: Path) -> float:
    """The room on the file's disk. Infinite where the system does not tell."""
    try:
        usage = shutil.disk_usage(path)
    except OSError:
        return math.inf
    return usage.free if usage.total else math.inf


def bytes_below_limit(path: Path) -> float:
    """How far the file is from the largest that this process may write, as `ulimit -f` sets it."""
    if sys.platform == "win32":
        return math.inf
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if limit == resource.RLIM_INFINITY:
        return math.inf
    try:
        return limit - path.stat().st_size
    except OSError:
        return limit


def check_that_log_fits(db: sqlite3.Connection, path: Path, spare_pages: int = 0) -> None:
    """Raise `NoRoomError` if the file cannot grow to hold the pages of its write-ahead log.

    `spare_pages` are those that have yet to be written to the log, on the same disk.
    """
    [(page_size, pages)] = db.execute("SELECT * FROM pragma_page_size, pragma_page_count")
    growth = page_size * pages - path.stat().st_size
    past_limit = max(growth, 0) - bytes_below_limit(path)
    if past_limit > 0:
        raise NoRoomError(
            f"cannot use {path}: it is too large for `ulimit -f`; "
            f"raise that by at least {_kilobytes(past_limit)}"
        )
    missing = growth + spare_pages * page_size - free_bytes(path)
    if growth > 0 and missing > 0:
        raise NoRoomError(
            f"cannot use {path}: the disk is full; free at least {_kilobytes(missing)}"
        )


def _kilobytes(size: float) -> str:
    return f"{math.ceil(size / 1000):,} kB"
