"""Spans that are not finished: they may pause, or wait for a stream, and an exit cancels them.

Meanwhile heartbeats show their runs to be alive.
"""

import threading
import time
import weakref
from collections.abc import Iterable
from datetime import UTC, datetime
from types import ModuleType
from typing import TYPE_CHECKING, Any

from spanloom._export import delivery, pool, shutdown
from spanloom._export.records import BARE_BYTES, LiveRun, Record, next_number
from spanloom._patches import when_imported
from spanloom._safety.forks import in_forked_child
from spanloom._schema.events import Mark, ResumePoint
from spanloom._schema.records import HEARTBEAT_SECONDS, HeartbeatRecord

if TYPE_CHECKING:
    from spanloom._record.live_span import LiveSpan

open_spans: "dict[int, weakref.ref[LiveSpan]]" = {}
"""The spans whose start is recorded and whose end is not, by their order."""
# The spans that were open at a fork are the parent's to end.
in_forked_child(open_spans.clear)


class Pauses:
    """A span's part in lines of work that pause in one run and resume in another."""

    def __init__(self) -> None:
        self.thread: str | None = None
        """The key of the line of work that this span runs."""
        self.waiting: set[str] = set()
        """Those that paused within this span of the app's, and have not been resumed."""

    def join(self, key: str, resumed: bool, runs: Iterable[LiveRun]) -> None:
        self.thread = key
        for run in runs:
            first = run.threads.get(key)
            run.threads[key] = ResumePoint(key, first.resumed if first else resumed)

    def pause(self, key: str, runs: Iterable[LiveRun]) -> None:
        for run in runs:
            was_resumed = key in run.threads and run.threads[key].resumed
            run.threads[key] = ResumePoint(key, was_resumed, paused=True)

    def pass_on(self, old: LiveRun, new: LiveRun) -> None:
        new.threads = {key: each for key, each in old.threads.items() if key == self.thread}


class Postponement:
    """The end of a span that waits for the streams and background tasks that were made in it.

    Threads share it without a lock, since a hold may be released by the garbage collector.
    """

    __slots__ = ("ending", "error", "holds", "is_abandoned")

    def __init__(self) -> None:
        self.holds: set[object] = set()
        """The work that the span waits for."""
        self.ending: dict[str, Any] | None = None
        """The arguments of the span's `end`, once that has been called."""
        self.error: Exception | None = None
        """The first exception of that work."""
        self.is_abandoned = False

    def note(self, ending: dict[str, Any]) -> None:
        """Add what a call of `end` says. A stream may give its block's output later."""
        given = {name: value for name, value in ending.items() if value is not None}
        self.ending = (self.ending or {}) | given

    def release(self, hold: object, error: Exception | None, is_abandoned: bool) -> None:
        if self.error is None:
            self.error = error
        # A response that the block itself discards says nothing of how the block went.
        if is_abandoned and self.ending is not None:
            self.is_abandoned = True
        self.holds.discard(hold)

    @property
    def is_over(self) -> bool:
        """Whether the span can end. After a failure it can, since the other work may never run."""
        if self.ending is None:
            return False
        return not self.holds or self.error is not None or "error" in self.ending

    def outcome(self) -> dict[str, Any]:
        """Return the arguments with which the span ends."""
        ending = self.ending or {}
        if "error" in ending or "status" in ending:
            return ending
        if self.error is not None:
            return ending | {"error": self.error}
        if self.is_abandoned:
            return ending | {"status": "cancelled"}
        return ending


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
