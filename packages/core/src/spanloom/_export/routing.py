"""The one exporter of each sink or URI, and the way of a record into their queues."""

import functools
import weakref

from spanloom._export import monkey_patching, pool, prepare
from spanloom._export.exporter import Exporter, failing
from spanloom._export.records import Record
from spanloom._plugins import uris
from spanloom._safety.forks import ForkLock, alive, in_forked_child
from spanloom._safety.guard import counts
from spanloom._schema.sinks import TraceSink

# An exporter lives while a run, a setting or its own work holds it.
_exporters: "weakref.WeakValueDictionary[object, Exporter]" = weakref.WeakValueDictionary()
_lock = ForkLock()


def submit(record: Record) -> None:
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
    if exporter not in pool.scheduled:
        exporter.due = 0.0 if at_once else pool.next_tick()
    elif at_once and exporter.due:
        exporter.due = 0.0
    elif not exporter.flushes:
        return
    monkey_patching.watch()
    pool.scheduled[exporter] = None
    pool.wake_by(exporter.due, jobs=len(_exporters))


def exporter_for(target: TraceSink | str) -> Exporter:
    """The target's one exporter. A URI is opened later, off the caller's thread."""
    if isinstance(target, str):
        return _exporter_for_uri(target)
    return existing(target) or _add(
        id(target), Exporter(lambda: f"the sink {type(target).__name__}", lambda: target)
    )


# With a handler for each request, the store would otherwise be opened for each.
@functools.lru_cache(maxsize=16)
def _exporter_for_uri(uri: str) -> Exporter:
    uris.load_sink(uri)
    return _add(uri, Exporter(lambda: uris.shown(uri), lambda: uris.open_sink(uri)))


def _add(key: object, exporter: Exporter) -> Exporter:
    # A plug-in may import as it makes its processors, which our threads must not.
    prepare.processors()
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
