"""The events that are ready for one sink, and the order in which to try them."""

from collections import deque

from msgspec import Struct

from spanloom._export.records import LiveRun
from spanloom._schema.events import Event

BATCH_BYTES = 4_000_000
_STRIKES = 5


class Item(Struct):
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
    """A batch that fails goes to the back, so that it cannot hold up the rest."""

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
        """It stays here while the sink has it, so that an exit can count it or spool it."""
        batches = self._batches
        batch = batches[0]
        while len(batches) > 1 and batch.size < BATCH_BYTES:
            if batch.failed_at is not None or (more := batches[1]).failed_at is not None:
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
        """False for one event that a working sink keeps refusing, which is then gone."""
        batch = self._batches[0]
        sink_works = batch.failed_at is not None and self._taken > batch.failed_at
        suspect = sink_works or (batch.failed_at is not None and len(self._batches) == 1)
        if suspect and (half := len(batch.items) // 2):
            for items in batch.items[:half], batch.items[half:]:
                self.add(batch.number, items, self._taken)
        else:
            batch.strikes += sink_works
            batch.failed_at = self._taken
            if batch.strikes < _STRIKES:
                self._batches.append(batch)
        self._batches.popleft()
        return batch.strikes < _STRIKES
