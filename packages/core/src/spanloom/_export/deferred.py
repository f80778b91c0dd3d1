"""Actions that wait a little, but not past a flush. Adding one takes no lock."""

import itertools
import math
import time
from collections.abc import Callable

from spanloom._export import pool
from spanloom._safety.forks import ForkLock, in_forked_child
from spanloom._safety.guard import report

_MOST = 10_000
_running = ForkLock()
_keys = itertools.count()
_waiting: dict[int, tuple[Callable[[], object], float, Callable[[], bool] | None]] = {}


def add(action: Callable[[], object], seconds: float, until: Callable[[], bool] | None) -> None:
    if len(_waiting) < _MOST:
        _waiting[next(_keys)] = action, time.monotonic() + seconds, until
        pool.wake_by(pool.next_tick())
    else:
        action()


def run_all() -> None:
    # A flush must not pass an action that another thread has begun.
    with _running:
        _run_due(math.inf)


def _run_due(now: float) -> float:
    # The holder may be an action that waits for an exporter, which needs this thread.
    if not _running.acquire(0):
        return pool.next_tick()
    try:
        for key, (action, due, until) in _waiting.copy().items():
            try:
                if (due <= now or (until and until())) and _waiting.pop(key, None):
                    action()
            except Exception as error:
                _waiting.pop(key, None)
                report("ending a span", error)
    finally:
        _running.release()
    return pool.next_tick() if _waiting else math.inf


pool.timers.append(_run_due)
in_forked_child(_waiting.clear)
