"""One sink's bounded queue: the only place that sheds load.

Content gives way first, then structure, and cost last. Nothing here takes a lock, since the app
may re-enter it from a finalizer or a signal handler.
"""

import os
from collections import Counter, deque
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, field, structs

from spanloom._export.records import BARE_BYTES, LiveRun, Record, Unread, with_bill
from spanloom._safety.guard import counts, guard
from spanloom._schema.events import Event, Mark, SpanEnd
from spanloom._schema.records import HeartbeatRecord, LossRecord, ScoreRecord
from spanloom._schema.span import Error, Span
from spanloom._schema.values import DROPPED

BATCH_BYTES = 4_000_000
_STRIKES = 5

MAX_BYTES = 64_000_000
# How far past its limit a queue takes records without content. An end holds all that a start does.
_ROOM_FOR_OTHERS = 1.1
_ROOM_FOR_ENDS = 1.3
_ROOM_FOR_BILLS = 1.5
_SMALL_ATTR = 200
_LARGE_LABELS = 1000


class Item(Struct):
    """An event that is ready for the sink, and the room that it takes."""

    event: Event
    run: LiveRun
    size: int


class Batch(Struct, eq=False):
    number: int
    """That of its first record."""
    items: list[Item]
    size: int
    failed_at: int | None = None
    """How many batches the sink had taken when it last refused this one."""
    strikes: int = 0


class Backlog:
    """The events that are ready for one sink, in batches.

    A batch that fails goes to the back, so that it cannot hold up the rest.
    """

    def __init__(self) -> None:
        self._batches: deque[Batch] = deque()
        self._taken = 0

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add(self, number: int, items: list[Item], failed_at: int | None = None) -> None:
        self._batches.append(Batch(number, items, sum([item.size for item in items]), failed_at))

    def items(self) -> list[Item]:
        return [item for batch in self._batches.copy() for item in batch.items]

    def holds_before(self, number: int) -> bool:
        return any(batch.number < number for batch in self._batches.copy())

    def first(self) -> Batch:
        """Return the next batch, filled up from those behind it that have not failed.

        It stays here while the sink has it, so that an exit can count it or spool it.
        """
        batches = self._batches
        batch = batches[0]
        while len(batches) > 1 and batch.size < BATCH_BYTES:
            more = batches[1]
            if batch.failed_at is not None or more.failed_at is not None:
                break
            batch.number = min(batch.number, more.number)
            batch.items += more.items
            batch.size += more.size
            del batches[1]
        return batch

    def first_was_taken(self) -> None:
        self._batches.popleft()
        self._taken += 1

    def retry_first(self) -> bool:
        """Move the refused batch to the back, in halves if one of its events may be the cause.

        Returns false for one event that a working sink keeps refusing, which is then gone.
        """
        batch = self._batches[0]
        sink_works = batch.failed_at is not None and self._taken > batch.failed_at
        fails_alone = batch.failed_at is not None and len(self._batches) == 1
        half = len(batch.items) // 2
        if half and (sink_works or fails_alone):
            self.add(batch.number, batch.items[:half], self._taken)
            self.add(batch.number, batch.items[half:], self._taken)
        else:
            if sink_works:
                batch.strikes += 1
            batch.failed_at = self._taken
            if batch.strikes < _STRIKES:
                self._batches.append(batch)
        self._batches.popleft()
        return batch.strikes < _STRIKES


class _Tally(Struct):
    # The app's threads add to the first and the exporter to the second, so no lock is needed.
    lost: Counter[str] = field(default_factory=Counter)
    marked: Counter[str] = field(default_factory=Counter)


class Losses:
    """What a queue has dropped: counted for the process, and marked on each run.

    Its memory is bounded, since a run of which nothing was kept is only counted.
    """

    def __init__(self) -> None:
        self.unmarked: dict[LiveRun, None] = {}
        self.events = self.runs = self.whole_runs = 0
        """Since the user was last told."""
        self.total = 0
        """Of events and contents, ever."""

    def add(self, run: LiveRun, what: Literal["events", "contents"], is_call: bool = False) -> None:
        """Count one event of `run` as dropped, or its content."""
        if self not in run.losses:
            self.runs += 1
        lost = run.losses.setdefault(self, _Tally()).lost
        lost[what] += 1
        if is_call:
            lost["calls"] += 1
        if what == "events":
            self.events += 1
        counts[f"dropped_{what}"] += 1
        self.total += 1
        self.unmarked[run] = None

    def _kept_any(self, run: LiveRun) -> bool:
        return self not in run.losses or run.losses[self].lost["events"] < run.records

    def take_summary(self, sink: str) -> str:
        """Write what was dropped since the user was last told, and start counting anew."""
        events = self.events
        missing = self.whole_runs
        marked = self.runs - missing
        self.events = self.runs = self.whole_runs = 0
        return (
            f"{sink} has caught up. Events dropped: {events:,}. "
            f"Runs missing: {missing:,}. Runs marked as incomplete: {max(marked, 0):,}"
        )

    def forget(self) -> None:
        self.unmarked = {}
        self.events = self.runs = self.whole_runs = 0

    def run_ended(self, run: LiveRun) -> None:
        if not self._kept_any(run):
            self.unmarked.pop(run, None)
            self.whole_runs += 1

    def take_mark(self, run: LiveRun) -> Mark | None:
        """Make the mark of what the run has lost since its last one, if it has lost any."""
        self.unmarked.pop(run, None)
        tally: _Tally | None = run.losses.get(self)
        if tally is None or not self._kept_any(run):
            return None
        new = tally.lost.copy() - tally.marked
        if not new:
            return None
        tally.marked += new
        return LossRecord(**new).to_mark(
            run_id=run.id, project=run.project, id=os.urandom(8).hex(), at=datetime.now(UTC)
        )


class SinkQueue:
    """The records that wait for one sink, and the events that they have become."""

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
        """Queue a record, or what there is room for of it. Returns whether the queue is filling."""
        if self.bytes < MAX_BYTES:
            self.bytes += record.size
            self.records.append((record, run))
            return self.bytes >= BATCH_BYTES
        kept = self._shed(record, run)
        if kept is not None:
            self.bytes += kept.size
            self.records.append((kept, run))
        return True

    def _shed(self, record: Record, run: LiveRun) -> Record | None:
        """Return what a full queue keeps of a record, and count the rest as lost."""
        subject = record.subject
        is_end = record.type is SpanEnd
        if HeartbeatRecord.matches(subject) and record.policy is None:
            return None
        if ScoreRecord.matches(subject):
            # Without its content it would be no score, so it is kept whole or not at all.
            if self.bytes + record.size < MAX_BYTES * _ROOM_FOR_ENDS:
                return record
            self.losses.add(run, "events")
            return None
        record.is_waiting = False
        is_call = is_end and isinstance(subject, Span) and subject.kind == "model"
        ends_run = is_end and subject.id == run.root_id
        if ends_run and run.label_bytes > _LARGE_LABELS:
            _move_labels(run, record)
        if is_call or ends_run:
            room = _ROOM_FOR_BILLS
        elif is_end:
            room = _ROOM_FOR_ENDS
        else:
            room = _ROOM_FOR_OTHERS
        if self.bytes < MAX_BYTES * room:
            self.losses.add(run, "contents")
            return _without_content(record)
        self.losses.add(run, "events", is_call)
        if ends_run:
            self.losses.run_ended(run)
        return None

    def emptied(self) -> "SinkQueue":
        """Drop all that waits, and return an empty queue. A run that goes on gets its mark."""
        for run in self._waiting_runs():
            self.losses.add(run, "events")
        self.losses.forget()
        queue = SinkQueue()
        queue.losses = self.losses
        return queue

    def holds_before(self, number: int) -> bool:
        is_queued = bool(self.records) and self.records[0][0].number < number
        return is_queued or self.backlog.holds_before(number)

    def count_runs(self) -> int:
        """Count the runs that wait, and those that were dropped."""
        runs = {*self._waiting_runs(), *self.losses.unmarked.copy()}
        return len(runs) + self.losses.whole_runs

    def _waiting_runs(self) -> list[LiveRun]:
        """List the run of each record and event that waits."""
        runs = [run for _, run in self.records.copy()]
        return runs + [item.run for item in self.backlog.items()]


def _move_labels(run: LiveRun, end: Record) -> None:
    """Move the run's tags and metadata to its root's records, which only queues with room keep."""
    if run.tags is None and run.metadata is None:
        return
    labels = {"tags": run.tags, "metadata": run.metadata}
    for record in filter(None, (end, end.start)):
        record.labels = (record.labels or {}) | {run: labels}
    run.tags = run.metadata = None


def _without_content(record: Record) -> Record:
    """Copy a record with only its structure and its bill."""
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
    return Record(
        record.number,
        record.type,
        subject,
        BARE_BYTES,
        record.runs,
        record.policy,
        overrides=record.overrides,
    )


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
