"""One call of `flush()`, waiting for its exporters."""

import threading
import time
from collections.abc import Iterable
from typing import Any

from spanloom._export.pool import release
from spanloom._export.records import next_number


class Flush:
    def __init__(self, timeout: float, exporters: Iterable[Any], close: bool) -> None:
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

    def answer(self, exporter: object, stored: bool) -> None:
        """One sink's failure does not end the wait for the others."""
        if not stored:
            self.stored = False
        self.waiting.discard(exporter)
        if not self.waiting:
            release(self.answered)
