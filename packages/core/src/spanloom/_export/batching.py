"""Turn the records at the front of a queue into a batch of events."""

import time

from spanloom._export import prepare
from spanloom._export.backlog import BATCH_BYTES, Item
from spanloom._export.calls import read_call
from spanloom._export.media import media_marks
from spanloom._export.pool import INTERVAL
from spanloom._export.records import LiveRun
from spanloom._export.sink_queue import SinkQueue
from spanloom._safety.guard import counts, report


def add_batch(queue: SinkQueue, merges_before: float) -> bool:
    """Returns whether records had to be left for the next batch.

    A start is left out if its end has a number below `merges_before`, since the end holds it all.
    """
    items: list[Item] = []
    records, size, left = queue.records, 0, len(queue.records)
    number = records[0][0].number if left else 0
    give_up = time.monotonic() + INTERVAL
    merges_before = 0 if prepare.processors() else merges_before
    while left and size < BATCH_BYTES and time.monotonic() < give_up:
        # It stays in the queue meanwhile, so that an exit can count it.
        record, run = records[0]
        event, weight = None, record.size + queue.merged.pop(record.number, 0)
        if record.end_number < merges_before and not run.losses:
            counts["delivered_events"] += 1
            queue.merged[record.end_number], weight = weight, 0
        else:
            try:
                read_call(record)
                queue.bytes += record.size_change
                weight += record.size_change
                for exchange in record.exchanges:
                    if mark := prepare.event_for(exchange, run):
                        items.append(Item(mark, run, 0))
                event = prepare.event_for(record, run)
                if event and (policy := record.policy) and policy.keeps_media:
                    items += (Item(m, run, 0) for m in media_marks(event, run, queue))
            except BaseException as error:  # This is our own thread: even `sys.exit` ends here.
                report("preparing an event", error)
                queue.losses.add(run, "events")
        record.is_waiting = False
        records.popleft()
        left -= 1
        if event is None:
            queue.bytes -= weight
        else:
            items.append(Item(event, run, weight))
            size += weight
    # A mark travels with its run's events, so that no reader sees them without it.
    items += _loss_marks(queue, list({item.run: None for item in items if item.run.losses}))
    if items:
        queue.backlog.add(number, items)
    return left > 0


def add_loss_marks(queue: SinkQueue) -> None:
    if marks := _loss_marks(queue, list(queue.losses.unmarked)):
        queue.backlog.add(0, marks)


def _loss_marks(queue: SinkQueue, runs: list[LiveRun]) -> list[Item]:
    return [Item(mark, run, 0) for run in runs if (mark := queue.losses.take_mark(run))]
