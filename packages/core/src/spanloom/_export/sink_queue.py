"""One sink's bounded queue: the only place that sheds load.

Content gives way first, then structure, and cost last. Nothing here takes a lock, since the app
may re-enter it from a finalizer or a signal handler.
"""

from collections import deque

from msgspec import structs

from spanloom._export.backlog import BATCH_BYTES, Backlog
from spanloom._export.calls import with_bill
from spanloom._export.losses import Losses
from spanloom._export.records import BARE_BYTES, LiveRun, Record, Unread
from spanloom._safety.guard import guard
from spanloom._schema.events import Mark, SpanEnd
from spanloom._schema.records import HeartbeatRecord, ScoreRecord
from spanloom._schema.span import Error, Span
from spanloom._schema.values import DROPPED

MAX_BYTES = 64_000_000
_SMALL_ATTR = 200
_LARGE_LABELS = 1000


class SinkQueue:
    def __init__(self) -> None:
        self.records: deque[tuple[Record, LiveRun]] = deque()
        self.backlog = Backlog()
        """The records that have become events."""
        self.bytes = 0
        """Of both."""
        self.merged: dict[float, int] = {}
        """The bytes of each start that was left out, by the number of the end that holds them."""
        self.losses = Losses()

    def put(self, record: Record, run: LiveRun) -> bool:
        """Returns whether the queue is filling up."""
        is_full = self.bytes >= MAX_BYTES
        if (kept := self._shed(record, run) if is_full else record) is not None:
            self.bytes += kept.size
            self.records.append((kept, run))
        return is_full or self.bytes >= BATCH_BYTES

    def _shed(self, record: Record, run: LiveRun) -> Record | None:
        subject, is_end = record.subject, record.type is SpanEnd
        if HeartbeatRecord.matches(subject) and record.policy is None:
            return None
        if ScoreRecord.matches(subject):
            # Without its content it would be no score, so it is kept whole or not at all.
            if self.bytes + record.size < MAX_BYTES * 1.3:
                return record
            self.losses.add(run, "events")
            return None
        record.is_waiting = False
        is_call = is_end and isinstance(subject, Span) and subject.kind == "model"
        ends_run = is_end and subject.id == run.root_id
        if ends_run and run.label_bytes > _LARGE_LABELS:
            _move_labels(run, record)
        # An end holds all that its start does.
        room = 1.5 if is_call or ends_run else 1.3 if is_end else 1.1
        if self.bytes < MAX_BYTES * room:
            self.losses.add(run, "contents")
            return _without_content(record)
        self.losses.add(run, "events", is_call)
        if ends_run:
            self.losses.run_ended(run)
        return None

    def emptied(self) -> "SinkQueue":
        """A queue that holds nothing. A run that goes on still gets the mark of what it lost."""
        for run in [run for _, run in self.records.copy()] + [e.run for e in self.backlog.items()]:
            self.losses.add(run, "events")
        self.losses.forget()
        queue = SinkQueue()
        queue.losses = self.losses
        return queue

    def holds_before(self, number: int) -> bool:
        is_queued = bool(self.records) and self.records[0][0].number < number
        return is_queued or self.backlog.holds_before(number)

    def count_runs(self) -> int:
        """Those that wait, and those that were dropped."""
        runs = {run for _, run in self.records.copy()} | {*self.losses.unmarked.copy()}
        return len(runs | {item.run for item in self.backlog.items()}) + self.losses.whole_runs


def _move_labels(run: LiveRun, end: Record) -> None:
    """Move the run's tags and metadata to its root's records, which only queues with room keep."""
    if run.tags is None and run.metadata is None:
        return
    labels = {"tags": run.tags, "metadata": run.metadata}
    for record in filter(None, (end, end.start)):
        record.labels = (record.labels or {}) | {run: labels}
    run.tags = run.metadata = None


def _without_content(record: Record) -> Record:
    # In this order, since our thread may be reading the call for another queue.
    unread = record.unread
    subject = record.subject
    if isinstance(subject, Mark):
        subject = structs.replace(subject, attrs={})
    else:
        if unread is not None:
            subject = _with_only_the_bill(subject, unread)
        error = record.caught or subject.error
        subject = structs.replace(
            subject,
            input=None if subject.input is None else DROPPED,
            output=None if subject.output is None else DROPPED,
            error=Error(error.type, DROPPED) if error else None,
            attrs={key: value for key, value in subject.attrs.items() if _is_small(value)},
        )
    number, runs, prices = record.number, record.runs, record.overrides
    return Record(number, record.type, subject, BARE_BYTES, runs, record.policy, overrides=prices)


def _with_only_the_bill(span: Span, unread: Unread) -> Span:
    """Read a call's bill at once, since there is no room to queue its bytes."""
    span = structs.replace(span, input=DROPPED)
    if not unread.has_reply:
        return span
    with guard("reading a call"):
        span = with_bill(span, unread, unread.call.ending(unread.cache))
    return structs.replace(span, output=DROPPED)


def _is_small(value: object) -> bool:
    if isinstance(value, str):
        return len(value) < _SMALL_ATTR
    return not isinstance(value, list | dict)
