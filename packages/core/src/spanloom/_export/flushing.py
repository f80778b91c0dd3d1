"""Wait until what has been recorded is stored."""

import math
import sys
from collections.abc import Iterable

from spanloom._export import deferred, pool, routing
from spanloom._export.exporter import Exporter
from spanloom._export.flush_request import Flush
from spanloom._safety.forks import in_forked_child
from spanloom._safety.guard import counts, guard
from spanloom._schema.sinks import TraceSink

# A thread from before a monkey-patch may fail to wake us.
_LOOK_SECONDS = 0.1
dropped_at_last_flush = 0


def flush_all(timeout: float | None) -> bool:
    global dropped_at_last_flush
    with guard("flush"):
        stored = wait_until_stored(math.inf if timeout is None else timeout)
        # Stranded events are in a spool that this start has given up on.
        dropped = counts["dropped_events"] + counts["dropped_contents"] + counts["stranded_events"]
        before, dropped_at_last_flush = dropped_at_last_flush, dropped
        return stored and dropped <= before
    return False


def wait_until_stored(timeout: float, only: Iterable[Exporter] | None = None) -> bool:
    # A sink that flushes would wait for itself.
    if pool.is_ours.get():
        return False
    deferred.run_all()
    exporters = routing.all_exporters() if only is None else only
    return _wait_for(Flush(timeout, [each for each in exporters if each.has_work], close=False))


def close_sinks(timeout: float) -> None:
    """One that is stuck cannot be closed."""
    exporters = [each for each in routing.all_exporters() if each.is_open and not each.unstored]
    _wait_for(Flush(timeout, exporters, close=True))


def _wait_for(flush: Flush) -> bool:
    exporters = list(flush.waiting)
    if exporters and sys.is_finalizing():
        return False
    try:
        for exporter in exporters:
            exporter.flushes[flush] = None
            routing.schedule(exporter, at_once=True)
        while flush.waiting and flush.remaining:
            if not pool.work_if_no_thread_can():
                flush.answered.acquire(timeout=min(flush.remaining, _LOOK_SECONDS))
        return flush.stored and not flush.waiting
    finally:
        for exporter in exporters:
            exporter.flushes.pop(flush, None)


def wait_for_target(target: TraceSink | str, timeout: float) -> None:
    wait_until_stored(timeout, filter(None, [routing.existing(target)]))


def _forget_drops() -> None:
    global dropped_at_last_flush
    dropped_at_last_flush = 0
    counts.clear()


in_forked_child(_forget_drops)
