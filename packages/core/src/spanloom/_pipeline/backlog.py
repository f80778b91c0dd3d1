"""The events that wait for one sink, and the order in which to try them."""

from collections import deque

from msgspec import Struct

from spanloom._schema.events import Event

_BATCH_BYTES = 4_000_000
_STRIKES = 5


class Batch(Struct, eq=False):
    number: int
    items: list[tuple[Event, int]]
    """Events with their sizes."""
    failed_at: int | None = None
    """How many batches the sink had taken when it last refused this one."""
    strikes: int = 0


class Backlog:
    """A batch that fails goes to the back, so that it cannot hold up the rest."""

    def __init__(self) -> None:
        self.bytes = 0
        self.events = 0
        self.last_number = 0
        self._batches: deque[Batch] = deque()
        self._taken = 0

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add(self, items: list[tuple[Event, int]]) -> None:
        self.last_number += 1
        self.events += len(items)
        self._batches.append(Batch(self.last_number, items))

    def waiting(self) -> list[Batch]:
        return list(self._batches)

    def holds_up_to(self, number: int) -> bool:
        return any(batch.number <= number for batch in self._batches)

    def take(self) -> Batch | None:
        if not self._batches:
            return None
        batch = self._batches.popleft()
        size = sum(size for _, size in batch.items)
        while self._batches and size < _BATCH_BYTES:
            if batch.failed_at is not None or self._batches[0].failed_at is not None:
                break
            more = self._batches.popleft().items
            batch.items += more
            size += sum(size for _, size in more)
        return batch

    def release(self, batch: Batch, delivered: bool) -> None:
        self.bytes -= sum(size for _, size in batch.items)
        self.events -= len(batch.items)
        self._taken += delivered

    def put_back(self, batch: Batch) -> None:
        self._batches.appendleft(batch)

    def retry(self, batch: Batch) -> bool:
        """Queue a refused batch again. False for one event that a working sink keeps refusing."""
        sink_works = batch.failed_at is not None and self._taken > batch.failed_at
        suspect = sink_works or (batch.failed_at is not None and not self._batches)
        if suspect and (half := len(batch.items) // 2):
            for items in batch.items[:half], batch.items[half:]:
                self._batches.append(Batch(batch.number, items, self._taken))
            return True
        batch.strikes += sink_works
        batch.failed_at = self._taken
        if batch.strikes < _STRIKES:
            self._batches.append(batch)
        return batch.strikes < _STRIKES
