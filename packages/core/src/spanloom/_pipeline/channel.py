"""One sink behind its own bounded queue, so that no sink can hold up another."""

import functools
import threading
import time
import weakref
from collections.abc import Callable

from msgspec import structs

from spanloom._pipeline import pressure
from spanloom._pipeline.backlog import Backlog, Batch
from spanloom._pipeline.flushing import Flush
from spanloom._pipeline.pressure import Keep
from spanloom._plugins import uris
from spanloom._privacy.credentials import mask_credentials
from spanloom._safety.forking import in_forked_child
from spanloom._safety.guard import counts, logger, warn_once
from spanloom._schema.errors import SpanloomError, StoreBusyError
from spanloom._schema.events import HEARTBEAT, Event, Mark, SpanEnd
from spanloom._schema.sinks import TraceSink

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 2.0
_LONGEST_PAUSE_IN_FLUSH = 0.2


class Channel:
    """The worker fills it, and one courier at a time empties it."""

    def __init__(self, name: str, open_sink: Callable[[], TraceSink]) -> None:
        self.name = name
        self._open_sink = open_sink
        self._sink: TraceSink | None = None
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._losses = pressure.LossLedger()
        self._flushes: list[tuple[Flush, int]] = []
        self._pause = 0.0
        self.backlog = Backlog()
        self.due = 0.0
        self.failure: BaseException | None = None
        self.used = False
        self.has_warned = False

    @property
    def has_work(self) -> bool:
        return bool(self.backlog or self._flushes or self._losses)

    def add(self, items: list[tuple[Event, int]]) -> None:
        with self._lock:
            self.used = True
            if admitted := [kept for item in items if (kept := self._admit(*item))]:
                self.backlog.add(admitted)

    def _admit(self, event: Event, size: int) -> tuple[Event, int] | None:
        ended = event.span if isinstance(event, SpanEnd) else None
        keep = pressure.what_to_keep(self.backlog.bytes, ended)
        if keep is not Keep.ALL:
            if isinstance(event, Mark) and event.name.startswith("spanloom."):
                return None if event.name == HEARTBEAT or keep is Keep.NOTHING else (event, 0)
            self._losses.add(event.run_id, event.project, keep, ended)
            self._warn(f"{self.name} has fallen behind, so content and then events are dropped")
            if keep is Keep.NOTHING:
                return None
            size = pressure.BARE_EVENT_BYTES
            if isinstance(event, Mark):
                event = structs.replace(event, attrs={})
            else:
                event = structs.replace(event, span=pressure.bare(event.span))
        self.backlog.bytes += size
        return event, size

    def add_flush(self, flush: Flush) -> None:
        with self._lock:
            self._queue_loss_marks()
            self._flushes = [each for each in self._flushes if each[0].remaining]
            self._flushes.append((flush, self.backlog.last_number))
            self.due = 0.0

    def _queue_loss_marks(self) -> None:
        if self._losses and self.backlog.bytes < pressure.MAX_BYTES:
            self.backlog.add([(mark, 0) for mark in self._losses.take_marks()])

    def deliver(self) -> None:
        """Try one batch, then answer the flushes that it completes."""
        with self._lock:
            batch = self.backlog.take() if self.backlog else None
        if batch:
            try:
                self._sink = self._sink if self._sink is not None else self._open_sink()
                self._sink.emit([event for event, _ in batch.items])
            except BaseException as error:  # This is our own thread: even `sys.exit` ends here.
                self._refused(batch, error)
            else:
                with self._lock:
                    self.backlog.release(batch, delivered=True)
                    self.failure, self._pause = None, 0.0
                    counts["delivered_events"] += len(batch.items)
        with self._lock:
            if self._losses and not self.failure:
                self._queue_loss_marks()
                self._flushes = [(flush, self.backlog.last_number) for flush, _ in self._flushes]
        self._answer_flushes()

    def _refused(self, batch: Batch, error: BaseException) -> None:
        self._report(error)
        with self._lock:
            self.failure = error.with_traceback(None)
            longest = _LONGEST_PAUSE_IN_FLUSH if self._flushes else _LONGEST_PAUSE
            self._pause = min(max(self._pause * 2, _FIRST_PAUSE), longest)
            self.due = time.monotonic() + self._pause
            if isinstance(error, SpanloomError):
                self.backlog.put_back(batch)
            elif not self.backlog.retry(batch):
                self.backlog.release(batch, delivered=False)
                event = batch.items[0][0]
                ended = event.span if isinstance(event, SpanEnd) else None
                if not (isinstance(event, Mark) and event.name.startswith("spanloom.")):
                    self._losses.add(event.run_id, event.project, Keep.NOTHING, ended)

    def _answer_flushes(self) -> None:
        needs_mending = isinstance(self.failure, SpanloomError) and not self.is_locked
        with self._lock:
            waiting, done, self._flushes = self._flushes, [], []
            for flush, number in waiting:
                if not self.backlog.holds_up_to(number):
                    done.append(flush)
                elif needs_mending:
                    flush.answer(False)
                elif flush.remaining:
                    self._flushes.append((flush, number))
        for flush in done:
            try:
                flush.answer(self._flush_sink(flush))
            except BaseException as error:
                self._report(error)
                flush.answer(False)

    @property
    def is_locked(self) -> bool:
        return isinstance(self.failure, StoreBusyError)

    def _flush_sink(self, flush: Flush) -> bool:
        if self._sink is not None and flush.close:
            self._sink.close()
        elif self._sink is not None:
            return self._sink.flush(flush.remaining) is not False
        return True

    def _report(self, error: BaseException) -> None:
        counts["sink_errors"] += 1
        logger.debug("%s failed", self.name, exc_info=error)
        if isinstance(error, SpanloomError):
            if not isinstance(error, StoreBusyError):
                self._warn(f"runs are not being stored: {error}")
        else:
            cause = f"{type(error).__name__}: {mask_credentials(str(error))[:200]}"
            self._warn(f"{self.name} failed, and will be tried again: {cause}")

    def _warn(self, message: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            warn_once(message)


_channels: "weakref.WeakValueDictionary[object, Channel]" = weakref.WeakValueDictionary()


def channel_for(target: TraceSink | str) -> Channel:
    """The one channel of a sink or URI. A URI is opened later, off the caller's thread."""
    if isinstance(target, str):
        opened = functools.partial(uris.open_sink, target)
        return _channels.setdefault(target, Channel(uris.shown(target), opened))
    name = f"the sink {type(target).__name__}"
    return _channels.setdefault(id(target), Channel(name, lambda: target))


def used_channels() -> list[Channel]:
    live = (reference() for reference in _channels.valuerefs())
    return [channel for channel in live if channel is not None and channel.used]


def _leave_backlogs_to_parent() -> None:
    for channel in used_channels():
        channel.start_afresh()


in_forked_child(_leave_backlogs_to_parent)
