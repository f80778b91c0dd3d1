"""Send each record to the exporters of its sinks, wait until it is stored, and count."""

import functools
import math
import sys
import time
import weakref
from collections.abc import Iterable

from msgspec import Struct

from spanloom._export import events, ledger, pool
from spanloom._export.exporter import Exporter, Flush, failing
from spanloom._export.records import Record
from spanloom._plugins import uris
from spanloom._safety.forks import ForkLock, alive, in_forked_child
from spanloom._safety.guard import counts, guard
from spanloom._schema.sinks import TraceSink

# An exporter lives while a run, a setting or its own work holds it.
_exporters: "weakref.WeakValueDictionary[object, Exporter]" = weakref.WeakValueDictionary()
_lock = ForkLock()

# A thread from before a monkey-patch may fail to wake us.
_LOOK_SECONDS = 0.1


def submit(record: Record) -> None:
    """Put a record in the queue of each sink of its runs."""
    counts["events"] += 1
    for run in record.runs:
        run.records += 1
        for exporter in run.exporters:
            if exporter.queue.put(record, run):
                exporter.warn_of_losses()
                schedule(exporter, at_once=not exporter.failure)
            elif exporter not in pool.scheduled:
                schedule(exporter, at_once=False)


def schedule(exporter: Exporter, at_once: bool) -> None:
    """Have a thread run the exporter, now or at the next tick."""
    if exporter not in pool.scheduled:
        exporter.due = 0.0 if at_once else pool.next_tick()
    elif at_once and exporter.due:
        exporter.due = 0.0
    elif not exporter.flushes:
        return
    pool.scheduled[exporter] = None
    pool.wake_by(exporter.due, jobs=len(_exporters))


def exporter_for(target: TraceSink | str) -> Exporter:
    """Return the target's one exporter. A URI is opened later, off the caller's thread."""
    if isinstance(target, str):
        return _exporter_for_uri(target)
    exporter = existing(target)
    if exporter is not None:
        return exporter
    return _add(id(target), Exporter(lambda: f"the sink {type(target).__name__}", lambda: target))


# With a handler for each request, the store would otherwise be opened for each.
@functools.lru_cache(maxsize=16)
def _exporter_for_uri(uri: str) -> Exporter:
    uris.load_sink(uri)
    return _add(uri, Exporter(lambda: uris.shown(uri), lambda: uris.open_sink(uri)))


def _add(key: object, exporter: Exporter) -> Exporter:
    # A plug-in may import as it makes its processors, which our threads must not.
    events.processors()
    with _lock:
        return _exporters.setdefault(key, exporter)


def existing(target: TraceSink | str) -> Exporter | None:
    return _exporters.get(target if isinstance(target, str) else id(target))


def all_exporters() -> list[Exporter]:
    return alive(_exporters)


def _leave_queues_to_parent() -> None:
    failing.clear()
    for exporter in all_exporters():
        exporter.start_afresh()


in_forked_child(_leave_queues_to_parent)


dropped_at_last_flush = 0


def flush_all(timeout: float | None) -> bool:
    """Do the work of `spanloom.flush`."""
    global dropped_at_last_flush
    with guard("flush"):
        stored = wait_until_stored(math.inf if timeout is None else timeout)
        # Stranded events are in a spool that this start has given up on.
        dropped = counts["dropped_events"] + counts["dropped_contents"] + counts["stranded_events"]
        before = dropped_at_last_flush
        dropped_at_last_flush = dropped
        return stored and dropped <= before
    return False


def wait_until_stored(timeout: float, only: Iterable[Exporter] | None = None) -> bool:
    """Wait for all exporters, or `only` some. Returns whether they stored all that they had."""
    # A sink that flushes would wait for itself.
    if pool.is_ours.get():
        return False
    pool.run_deferred()
    deadline = time.monotonic() + timeout
    is_reported = only is not None or not ledger.ledgers or ledger.wait_until_reported(timeout)
    exporters = all_exporters() if only is None else only
    busy = [each for each in exporters if each.has_work]
    return _wait_for(Flush(deadline - time.monotonic(), busy, close=False)) and is_reported


def close_sinks(timeout: float) -> None:
    """Close each open sink that has stored everything. One that is stuck cannot be closed."""
    exporters = [each for each in all_exporters() if each.is_open and not each.unstored]
    _wait_for(Flush(timeout, exporters, close=True))


def _wait_for(flush: Flush) -> bool:
    exporters = list(flush.waiting)
    if exporters and sys.is_finalizing():
        return False
    try:
        for exporter in exporters:
            exporter.flushes[flush] = None
            schedule(exporter, at_once=True)
        while flush.waiting and flush.remaining:
            if not pool.work_if_no_thread_can():
                flush.answered.acquire(timeout=min(flush.remaining, _LOOK_SECONDS))
        return flush.stored and not flush.waiting
    finally:
        for exporter in exporters:
            exporter.flushes.pop(flush, None)


def wait_for_target(target: TraceSink | str, timeout: float) -> None:
    exporter = existing(target)
    wait_until_stored(timeout, [exporter] if exporter else [])


def _forget_drops() -> None:
    global dropped_at_last_flush
    dropped_at_last_flush = 0
    counts.clear()


in_forked_child(_forget_drops)


class Stats(Struct, frozen=True):
    """This process's counts. An event that goes to two sinks is delivered, or dropped, twice."""

    events: int
    delivered_events: int
    dropped_events: int
    dropped_contents: int
    sink_errors: int
    anonymizer_failures: int
    internal_errors: int
    queued_bytes: int


def stats() -> Stats:
    """Count what this process has recorded, lost and failed at."""
    counted = {name: counts[name] for name in Stats.__struct_fields__}
    queued = sum(max(each.queue.bytes, 0) for each in all_exporters())
    return Stats(**counted | {"queued_bytes": queued})
