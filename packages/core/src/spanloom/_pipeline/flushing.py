"""One call of `flush()`, on its way through the queue and the channels."""

import queue
import time
from collections.abc import Container


class Flush:
    def __init__(
        self, timeout: float, close: bool = False, only: Container[object] | None = None
    ) -> None:
        self.close = close
        self.only = only
        """The channels to wait for. None stands for all."""
        self._deadline = time.monotonic() + timeout
        # A SimpleQueue is safe in a signal handler, where apps like to flush.
        self._answers: queue.SimpleQueue[int | bool] = queue.SimpleQueue()
        self.reached_channels = False

    @property
    def remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def expect(self, channels: int) -> None:
        self.reached_channels = True
        self._answers.put(channels)

    def answer(self, stored: bool) -> None:
        self._answers.put(stored)

    def wait(self) -> bool:
        try:
            channels = self._answers.get(timeout=self.remaining)
            # One sink's failure must not end the wait for the others.
            answers = [self._answers.get(timeout=self.remaining) for _ in range(channels)]
        except queue.Empty:
            return False
        return all(answers)
