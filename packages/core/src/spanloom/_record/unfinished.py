"""Spans that stay open: heartbeats show their runs to be alive, and an exit cancels them."""

import threading
import time
import weakref
from datetime import UTC, datetime
from types import ModuleType
from typing import TYPE_CHECKING

from spanloom._export import delivery, pool, shutdown
from spanloom._export.records import BARE_BYTES, Record, next_number
from spanloom._patches import when_imported
from spanloom._safety.forks import in_forked_child
from spanloom._schema.events import Mark
from spanloom._schema.records import HEARTBEAT_SECONDS, HeartbeatRecord

if TYPE_CHECKING:
    from spanloom._record.live_span import LiveSpan

open_spans: "dict[int, weakref.ref[LiveSpan]]" = {}
"""The spans whose start is recorded and whose end is not, by their order."""
# The spans that were open at a fork are the parent's to end.
in_forked_child(open_spans.clear)


def _living_spans() -> "list[LiveSpan]":
    spans = [reference() for reference in open_spans.copy().values()]
    return [span for span in spans if span is not None]


def set_heartbeat() -> None:
    """Have the next heartbeats sent in time, unless they are due already."""
    pool.alarms.setdefault(send_heartbeats, time.monotonic() + HEARTBEAT_SECONDS)


def send_heartbeats() -> None:
    """Queue a heartbeat for each run that has an open span."""
    runs = {run for span in _living_spans() for run in span.scope.runs}
    if runs:
        set_heartbeat()
    now = datetime.now(UTC)
    for run in runs:
        mark = HeartbeatRecord().to_mark(run_id=run.id, project=run.project, id=run.root_id, at=now)
        for exporter in run.exporters:
            exporter.queue.put(Record(next_number(), Mark, mark, BARE_BYTES, (run,), None), run)
            delivery.schedule(exporter, at_once=False)


def _cancel_open_spans() -> None:
    """Cancel the work that is still open at exit, unless a thread is still being waited for."""
    this = threading.current_thread()
    if all(each.daemon or each is this or not each.is_alive() for each in threading.enumerate()):
        for span in reversed(_living_spans()):
            span.cancel()


def finish(**_: object) -> None:
    """End the open spans and store everything, since the process is ending."""
    shutdown.finish(_cancel_open_spans)


def _finish_with_celery(signals: ModuleType) -> None:
    signals.worker_process_shutdown.connect(finish)


def _finish_with_multiprocessing(util: ModuleType) -> None:
    def register(_: object = None) -> None:
        util.Finalize(None, finish, exitpriority=-100)

    if util.process.parent_process() is not None:
        register()
    # A child forgets what was registered before it began its work.
    util.register_after_fork(finish, register)


# The processes of these pools end without running `atexit`.
when_imported("celery.signals", _finish_with_celery)
when_imported("multiprocessing.util", _finish_with_multiprocessing)
