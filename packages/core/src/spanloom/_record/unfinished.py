"""Spans that stay open: heartbeats show their runs to be alive, and an exit cancels them."""

import math
import threading
from datetime import UTC, datetime
from types import ModuleType

from spanloom._export import routing, shutdown
from spanloom._export.records import BARE_BYTES, Record, next_number
from spanloom._patches import when_imported
from spanloom._record.open_span import OpenSpan, unfinished
from spanloom._schema.events import Mark
from spanloom._schema.records import HEARTBEAT_SECONDS, HeartbeatRecord

_next_beat = math.inf


def _open_spans() -> list[OpenSpan]:
    return [span for reference in unfinished.copy().values() if (span := reference()) is not None]


def beat(now: float) -> float:
    global _next_beat
    if not unfinished:
        _next_beat = math.inf
    elif _next_beat == math.inf:
        _next_beat = now + HEARTBEAT_SECONDS
    elif now >= _next_beat:
        _next_beat = now + HEARTBEAT_SECONDS
        for run in {run for span in _open_spans() for run in span._scope.runs}:
            at = datetime.now(UTC)
            mark = HeartbeatRecord().to_mark(
                run_id=run.id, project=run.project, id=run.root_id, at=at
            )
            for exporter in run.exporters:
                exporter.queue.put(Record(next_number(), Mark, mark, BARE_BYTES, (run,), None), run)
                routing.schedule(exporter, at_once=False)
    return _next_beat


def _cancel_open_spans() -> None:
    """Work that is still open at exit was abandoned, unless a thread is still being waited for."""
    this = threading.current_thread()
    if all(each.daemon or each is this or not each.is_alive() for each in threading.enumerate()):
        for span in reversed(_open_spans()):
            span._cancel()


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
