"""Empties one sink's queue, so that no sink can hold up another."""

import contextlib
import encodings.idna  # noqa: F401 (A sink's first socket would import it, on our thread.)
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from spanloom._export.events import event_for, media_marks, processors
from spanloom._export.pool import INTERVAL, release
from spanloom._export.records import LiveRun, Record, next_number, read_call
from spanloom._export.sink_queue import BATCH_BYTES, Item, SinkQueue
from spanloom._privacy.credentials import mask_credentials
from spanloom._safety.forks import ForkLock
from spanloom._safety.guard import count_dropped, counts, logger, report, warn_of_loss
from spanloom._schema.errors import SpanloomError, StoreBusyError
from spanloom._schema.events import SpanEnd
from spanloom._schema.records import HeartbeatRecord, LossRecord, record_type
from spanloom._schema.sinks import Spooling, TraceSink
from spanloom._values.snapshot import as_name

MAX_FAILING = 100
_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 2.0
_LONGEST_PAUSE_IN_FLUSH = 0.2
_SINK_FLUSH_SECONDS = 5.0
_QUIET_OUTAGE_SECONDS = 60.0
# Exporters share records, and the app's anonymizer need not be thread-safe.
PREPARING = ForkLock(patience=0)


class Flush:
    """One call of `flush()`, waiting for its exporters."""

    def __init__(self, timeout: float, exporters: "Iterable[Exporter]", close: bool) -> None:
        self.number = next_number()
        self.close = close
        self.waiting = set(exporters)
        self.stored = True
        self._deadline = time.monotonic() + min(timeout, threading.TIMEOUT_MAX / 2)
        # A bare lock is safe in a signal handler, where apps like to flush.
        self.answered = threading.Lock()
        self.answered.acquire()

    @property
    def remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def answer(self, exporter: "Exporter", stored: bool) -> None:
        """Note one exporter's answer. One sink's failure does not end the wait for the others."""
        if not stored:
            self.stored = False
        self.waiting.discard(exporter)
        if not self.waiting:
            release(self.answered)


failing: dict["Exporter", None] = {}


class Exporter:
    """Takes one sink's records from its queue to the sink, and tries again if that fails.

    The app's threads fill `queue`, and one thread of the pool at a time calls `step`.
    """

    def __init__(self, name: Callable[[], str], open_sink: Callable[[], TraceSink]) -> None:
        self.name = name
        self._open_sink = open_sink
        self.is_process_wide = False
        self._has_delivered = False
        self.start_afresh()

    def start_afresh(self) -> None:
        """Begin with an empty queue and no open sink, as a forked child must."""
        self.queue = SinkQueue()
        self.flushes: dict[Flush, None] = {}
        self.due = 0.0
        self.in_sink_since = math.inf
        self.failure: BaseException | None = None
        self.is_preparing = False
        self._sink: TraceSink | None = None
        self._unconfirmed = 0
        """Events that the sink has taken since its `flush` last returned true."""
        self._pause = 0.0
        self._failing_since = math.inf
        self._warned_of: set[str] = set()

    @property
    def unstored(self) -> int:
        return len(self.queue.records) + len(self.queue.backlog.items()) + self._unconfirmed

    @property
    def has_work(self) -> bool:
        queue = self.queue
        # In the order that events move in, so that one on its way is not missed.
        has_events = queue.records or self.is_preparing or queue.backlog or self._unconfirmed
        return bool(has_events or self.flushes or queue.losses.unmarked or queue.losses.events)

    @property
    def is_open(self) -> bool:
        return self._sink is not None

    @property
    def is_locked(self) -> bool:
        return isinstance(self.failure, StoreBusyError)

    @property
    def needs_fixing(self) -> bool:
        return isinstance(self.failure, SpanloomError) and not self.is_locked

    @property
    def can_spool(self) -> bool:
        """Whether a later start may deliver. A key that is revoked can be replaced by then."""
        return isinstance(self._sink, Spooling) and (self._has_delivered or not self.needs_fixing)

    def step(self) -> None:
        """Try one batch, then answer the flushes that it completes."""
        queue = self.queue
        flushes = list(self.flushes)
        # During an outage, marks for each retry would take memory without end.
        can_mark = not (self.failure and queue.backlog)
        is_behind = self._prepare(can_mark)
        if queue.backlog:
            self._emit(queue)
        done = []
        if can_mark or not queue.losses.unmarked:
            done = [each for each in flushes if not queue.holds_before(each.number)]
        # A sink may buffer, and the app may sit idle or let go of it.
        if self._unconfirmed and (done or not queue.backlog):
            self._confirm(max((flush.remaining for flush in done), default=_SINK_FLUSH_SECONDS))
        if not (queue.records or queue.backlog):
            # Threads change the figure without a lock, so it is set right whenever it is known.
            queue.bytes = 0
        if queue.losses.events and not (is_behind or queue.backlog):
            warn_of_loss(queue.losses.take_summary(self.name()))
        if self.needs_fixing:
            self._answer(flushes)
        elif not self._unconfirmed:
            self._answer(done)
        if not self.failure and (is_behind or self.flushes or queue.backlog):
            self.due = 0.0

    def _prepare(self, can_mark: bool) -> bool:
        """Turn a batch of records into events. Returns whether some are left for the next."""
        self.is_preparing = True
        try:
            with PREPARING:
                merges = getattr(type(self._sink), "merges_events", False) is True
                # A flush must find each start stored whose end came after it.
                before = min((each.number for each in self.flushes.copy()), default=next_number())
                is_behind = _add_batch(self.queue, before if merges else 0)
                if can_mark:
                    _add_loss_marks(self.queue)
                return is_behind
        finally:
            self.is_preparing = False

    @contextlib.contextmanager
    def _in_sink(self) -> Iterator[None]:
        """Let the pool see for how long the sink has had this thread."""
        self.in_sink_since = time.monotonic()
        try:
            yield
        finally:
            self.in_sink_since = math.inf

    def _emit(self, queue: SinkQueue) -> None:
        """Hand the first batch to the sink, which is opened if need be."""
        batch = queue.backlog.first()
        try:
            with self._in_sink():
                if self._sink is None:
                    self._sink = self._open_sink()
                self._sink.emit([item.event for item in batch.items])
        except BaseException as error:  # This is our own thread: even `sys.exit` ends here.
            if not isinstance(error, SpanloomError) and not queue.backlog.retry_first():
                queue.bytes -= batch.size
                event = batch.items[0].event
                # These two hold nothing of the app's, and the loss of one would make another.
                if record_type(event) not in (HeartbeatRecord, LossRecord):
                    is_call = isinstance(event, SpanEnd) and event.span.kind == "model"
                    queue.losses.add(batch.items[0].run, "events", is_call)
            self._failed(error)
        else:
            self._has_delivered = True
            self._unconfirmed += len(batch.items)
            counts["delivered_events"] += len(batch.items)
            queue.backlog.first_was_taken()
            queue.bytes -= batch.size
            self._recovered()

    def _confirm(self, timeout: float) -> None:
        """Have the sink store what it has taken."""
        try:
            with self._in_sink():
                if self._sink is not None and self._sink.flush(timeout) is False:
                    raise TimeoutError("its flush returned False")
        except BaseException as error:
            self._failed(error)
        else:
            self._unconfirmed = 0
            if not self.queue.backlog:
                self._recovered()

    def _answer(self, flushes: list[Flush]) -> None:
        for flush in flushes:
            sink = self._sink
            if flush.close and sink is not None:
                self._sink = None
                try:
                    with self._in_sink():
                        sink.close()
                except BaseException as error:
                    self._failed(error)
            self.flushes.pop(flush, None)
            flush.answer(self, not (self.needs_fixing and self.unstored))

    def spool(self, seconds: float) -> tuple[int, str] | None:
        """Have the sink keep what waits for the next start. Returns how many events, and where."""
        give_up = time.monotonic() + seconds
        while not self.is_preparing and time.monotonic() < give_up:
            if not self._prepare(can_mark=True):
                break
        events = [item.event for item in self.queue.backlog.items()]
        place = self._sink.keep_for_later(events) if isinstance(self._sink, Spooling) else None
        return (len(events), place) if place else None

    def abandon(self) -> None:
        """Drop what waits, and count it."""
        count_dropped(self._unconfirmed)
        self.queue = self.queue.emptied()
        self._unconfirmed = 0
        self._recovered()
        for flush in self.flushes.copy():
            flush.answer(self, False)

    def warn_of_losses(self) -> None:
        if self.queue.losses.unmarked and "loss" not in self._warned_of and not self.needs_fixing:
            slow = "masking" if self.is_preparing else self.name()
            self._warn("loss", f"{slow} cannot keep up, so content or events are dropped")

    def _recovered(self) -> None:
        self.failure = None
        self._pause = 0.0
        self._failing_since = math.inf
        failing.pop(self, None)

    def _failed(self, error: BaseException) -> None:
        """Count a failure of the sink, tell the user, and pause before the next try."""
        logger.debug("%s failed", self.name(), exc_info=error)
        self.failure = error.with_traceback(None)
        longest = _LONGEST_PAUSE_IN_FLUSH if self.flushes else _LONGEST_PAUSE
        self._pause = min(max(self._pause * 2, _FIRST_PAUSE), longest)
        self.due = time.monotonic() + self._pause
        self._failing_since = min(self._failing_since, time.monotonic())
        counts["sink_errors"] += 1
        cause = mask_credentials(as_name(error))
        if self.needs_fixing:
            self._warn("fix", f"runs are not being stored: {cause}")
        elif not self.is_locked:
            cause = f"{type(error).__name__}: {cause[:200]}"
            self._warn("failure", f"{self.name()} failed, and will be tried again: {cause}")
        elif time.monotonic() - self._failing_since > _QUIET_OUTAGE_SECONDS:
            self._warn("outage", f"runs are waiting to be stored: {cause}")
        if not self.is_process_wide:
            self._note_as_failing()

    def _note_as_failing(self) -> None:
        """Join the failing exporters, and abandon the oldest if there are too many.

        With a sink for each run, an outage would otherwise take memory without end.
        """
        failing[self] = None
        if len(failing) > MAX_FAILING:
            next(iter(failing.copy())).abandon()
            warn_of_loss(
                f"over {MAX_FAILING} sinks are failing, so the events of the oldest are dropped"
            )

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            warn_of_loss(message)


def _add_batch(queue: SinkQueue, merges_before: float) -> bool:
    """Turn the records at the front of a queue into a batch. Returns whether some had to be left.

    A start is left out if its end has a number below `merges_before`, since the end holds it all.
    """
    records = queue.records
    left = len(records)
    if not left:
        return False
    if processors():
        merges_before = 0
    number = records[0][0].number
    items: list[Item] = []
    size = 0
    give_up = time.monotonic() + INTERVAL
    while left and size < BATCH_BYTES and time.monotonic() < give_up:
        # It stays in the queue meanwhile, so that an exit can count it.
        record, run = records[0]
        weight = record.size + queue.merged.pop(record.number, 0)
        if record.end_number < merges_before and not run.losses:
            counts["delivered_events"] += 1
            queue.merged[record.end_number] = weight
        else:
            size += _add_events(items, queue, record, run, weight)
        record.is_waiting = False
        records.popleft()
        left -= 1
    # A mark travels with its run's events, so that no reader sees them without it.
    damaged = {item.run: None for item in items if item.run.losses}
    items += _loss_marks(queue, list(damaged))
    if items:
        queue.backlog.add(number, items)
    return left > 0


def _add_events(
    items: list[Item], queue: SinkQueue, record: Record, run: LiveRun, weight: int
) -> int:
    """Add a record's event to `items`, after its hidden marks. Returns the room that it takes."""
    event = None
    try:
        read_call(record)
        queue.bytes += record.size_change
        weight += record.size_change
        for exchange in record.exchanges:
            mark = event_for(exchange, run)
            if mark is not None:
                items.append(Item(mark, run, 0))
        event = event_for(record, run)
        if event is not None and record.policy and record.policy.keeps_media:
            items += [Item(mark, run, 0) for mark in media_marks(event, run, queue)]
    except BaseException as error:  # This is our own thread: even `sys.exit` ends here.
        report("preparing an event", error)
        queue.losses.add(run, "events")
    if event is None:
        queue.bytes -= weight
        return 0
    items.append(Item(event, run, weight))
    return weight


def _add_loss_marks(queue: SinkQueue) -> None:
    marks = _loss_marks(queue, list(queue.losses.unmarked))
    if marks:
        queue.backlog.add(0, marks)


def _loss_marks(queue: SinkQueue, runs: list[LiveRun]) -> list[Item]:
    marks = {run: queue.losses.take_mark(run) for run in runs}
    return [Item(mark, run, 0) for run, mark in marks.items() if mark is not None]
