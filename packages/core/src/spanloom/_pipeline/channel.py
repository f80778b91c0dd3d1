"""One sink behind its own bounded queue, so that no sink can hold up another."""

import threading
import time
from collections.abc import Callable

from msgspec import structs

from spanloom._pipeline import pressure
from spanloom._pipeline.backlog import Backlog, Batch
from spanloom._pipeline.flushing import Flush
from spanloom._pipeline.pressure import Keep
from spanloom._privacy.credentials import mask_credentials
from spanloom._safety.guard import counts, logger, warn_once
from spanloom._schema.errors import SpanloomError, StoreBusyError
from spanloom._schema.events import HEARTBEAT, LOSS, Event, Mark, SpanEnd
from spanloom._schema.sinks import Spooling, TraceSink
from spanloom._schema.span import Span
from spanloom._values.objects import as_name

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 2.0
_LONGEST_PAUSE_IN_FLUSH = 0.2
_SINK_FLUSH_SECONDS = 5.0


class Channel:
    """The worker fills it, and one courier at a time empties it."""

    def __init__(self, name: str, open_sink: Callable[[], TraceSink]) -> None:
        self.name = name
        self._open_sink = open_sink
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._sink: TraceSink | None = None
        self._losses = pressure.LossLedger()
        self._flushes: list[tuple[Flush, int]] = []
        self._in_hand: Batch | None = None
        self._pause = 0.0
        self._warned_of: set[str] = set()
        self.backlog = Backlog()
        self.unconfirmed = 0
        """Events that the sink has taken since its `flush` last returned true."""
        self.due = 0.0
        self.failure: BaseException | None = None
        self.used = False

    @property
    def unstored(self) -> int:
        return self.backlog.events + self.unconfirmed

    @property
    def has_work(self) -> bool:
        with self._lock:
            return bool(self.unstored or self._flushes or self._losses)

    @property
    def merges_events(self) -> bool:
        """Whether the sink would drop a start that comes with its end."""
        return getattr(type(self._sink), "merges_events", False) is True

    @property
    def is_locked(self) -> bool:
        return isinstance(self.failure, StoreBusyError)

    @property
    def needs_mending(self) -> bool:
        return isinstance(self.failure, SpanloomError) and not self.is_locked

    def add(self, items: list[tuple[Event, int]]) -> None:
        with self._lock:
            self.used = True
            admitted = [kept for item in items if (kept := self._admit(*item))]
            if admitted:
                self.backlog.add(admitted)
        if self._losses and not self.needs_mending:
            self._warn("loss", f"{self.name} cannot keep up, so content or events are dropped")

    def _admit(self, event: Event, size: int) -> tuple[Event, int] | None:
        keep = pressure.what_to_keep(self.backlog.bytes, _ended(event))
        if keep is not Keep.ALL and _is_ours(event):
            # A heartbeat can be missed, but the news of a loss must wait for room.
            if isinstance(event, Mark) and event.name == LOSS:
                self._losses.carry(event.run_id, event.project, event.attrs)
                return None
            if keep is Keep.NOTHING:
                return None
        elif keep is not Keep.ALL:
            self._losses.add(event.run_id, event.project, keep, _ended(event))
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
            self._flushes = [each for each in self._flushes if each[0].remaining]
            self._flushes.append((flush, self.backlog.last_number))
            self.due = 0.0

    @property
    def can_spool(self) -> bool:
        return isinstance(self._sink, Spooling) and not self.needs_mending

    def spool(self) -> str | None:
        """Hand what waits to a sink that can keep it for the next start. Returns where it is."""
        if not isinstance(sink := self._sink, Spooling):
            return None
        with self._lock:
            batches = dict.fromkeys(filter(None, [self._in_hand, *self.backlog.waiting()]))
            events = [event for batch in batches for event, _ in batch.items]
        return sink.keep_for_later(events)

    def abandon(self) -> None:
        """Drop what waits, and count it."""
        with self._lock:
            counts["dropped_events"] += self.unstored
            self.backlog, self._losses = Backlog(), pressure.LossLedger()
            self.unconfirmed, self.failure = 0, None
            flushes, self._flushes = self._flushes, []
        for flush, _ in flushes:
            flush.answer(False)

    def deliver(self) -> None:
        """Try one batch, then answer the flushes that it completes."""
        with self._lock:
            batch = self._in_hand = (backlog := self.backlog).take()
        if batch:
            self._emit(backlog, batch)
            self._in_hand = None
        with self._lock:
            if self._losses and not (self.failure and self.backlog):
                self.backlog.add([(mark, 0) for mark in self._losses.take_marks()])
                self._flushes = [(flush, self.backlog.last_number) for flush, _ in self._flushes]
            done = [f for f, number in self._flushes if not self.backlog.holds_up_to(number)]
            is_idle = not self.backlog
        # A sink may buffer, and the app may sit idle or let go of it.
        if self.unconfirmed and (done or is_idle):
            self._confirm(max((flush.remaining for flush in done), default=_SINK_FLUSH_SECONDS))
        self._answer(done)

    def _emit(self, backlog: Backlog, batch: Batch) -> None:
        taken = len(batch.items)
        try:
            self._sink = self._sink if self._sink is not None else self._open_sink()
            self._sink.emit([event for event, _ in batch.items])
        except BaseException as error:  # This is our own thread: even `sys.exit` ends here.
            with self._lock:
                if isinstance(error, SpanloomError):
                    backlog.put_back(batch)
                elif not backlog.retry(batch):
                    backlog.release(batch, delivered=False)
                    if not _is_ours(event := batch.items[0][0]):
                        self._losses.add(event.run_id, event.project, Keep.NOTHING, _ended(event))
            self._failed(error)
        else:
            with self._lock:
                self.unconfirmed += taken
                backlog.release(batch, delivered=True)
                self.failure, self._pause = None, 0.0
                counts["delivered_events"] += taken

    def _confirm(self, timeout: float) -> None:
        try:
            if self._sink is not None and self._sink.flush(timeout) is False:
                raise TimeoutError("its flush returned False")
        except BaseException as error:
            self._failed(error)
        else:
            self.unconfirmed = 0

    def _answer(self, done: list[Flush]) -> None:
        with self._lock:
            if self.needs_mending:
                done = [flush for flush, _ in self._flushes]
            elif self.unconfirmed:
                done = []
            self._flushes = [(f, n) for f, n in self._flushes if f.remaining and f not in done]
        for flush in done:
            if flush.close:
                self._close()
            flush.answer(not self.needs_mending or not self.unstored)

    def _close(self) -> None:
        sink, self._sink = self._sink, None
        try:
            if sink is not None:
                sink.close()
        except BaseException as error:
            self._failed(error)

    def _failed(self, error: BaseException) -> None:
        logger.debug("%s failed", self.name, exc_info=error)
        self.failure = error.with_traceback(None)
        longest = _LONGEST_PAUSE_IN_FLUSH if self._flushes else _LONGEST_PAUSE
        self._pause = min(max(self._pause * 2, _FIRST_PAUSE), longest)
        self.due = time.monotonic() + self._pause
        counts["sink_errors"] += 1
        cause = mask_credentials(as_name(error))
        if self.needs_mending:
            self._warn("mending", f"runs are not being stored: {cause}")
        elif not self.is_locked:
            cause = f"{type(error).__name__}: {cause[:200]}"
            self._warn("failure", f"{self.name} failed, and will be tried again: {cause}")

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            warn_once(message)


def _ended(event: Event) -> Span | None:
    return event.span if isinstance(event, SpanEnd) else None


def _is_ours(event: Event) -> bool:
    return isinstance(event, Mark) and event.name in (HEARTBEAT, LOSS)
