"""Spans that stay open: heartbeats show their runs to be alive, and an exit cancels them."""

import math
import threading
from datetime import UTC, datetime

from spanloom._export import routing
from spanloom._export.records import BARE_BYTES, Record, next_number
from spanloom._record.open_span import OpenSpan, unfinished
from spanloom._schema.events import HEARTBEAT, HEARTBEAT_SECONDS, Mark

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
            mark = Mark(run_id=run.id, project=run.project, id=run.root_id, name=HEARTBEAT, at=at)
            for exporter in run.exporters:
                exporter.queue.put(Record(next_number(), Mark, mark, BARE_BYTES, (run,), None), run)
                routing.schedule(exporter, at_once=False)
    return _next_beat


def cancel_at_exit() -> None:
    """Work that is still open at exit was abandoned, unless a thread is still being waited for."""
    this = threading.current_thread()
    if all(each.daemon or each is this or not each.is_alive() for each in threading.enumerate()):
        for span in reversed(_open_spans()):
            span._cancel()
