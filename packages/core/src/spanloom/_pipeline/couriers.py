"""A few threads that call the sinks, however many sinks there are."""

import contextlib
import threading
import time

from spanloom._pipeline.channel import Channel
from spanloom._pipeline.threads import start_thread
from spanloom._safety.guard import guard, warn_once

MAX_COURIERS = 8
MAX_FAILING = 100


class Couriers:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Channel, None] = {}
        self._serving: set[Channel] = set()
        self._failing: dict[Channel, None] = {}
        self._hired = 0

    def hire(self) -> None:
        with self._changed:
            start_thread("spanloom-courier", self._serve)
            self._hired += 1

    def call(self, channel: Channel) -> None:
        with self._changed:
            self._waiting[channel] = None
            if self._hired < MAX_COURIERS and self._hired < len(self._serving | {*self._waiting}):
                # No thread can start once Python is exiting. Those that we have will do.
                with contextlib.suppress(RuntimeError):
                    self.hire()
            self._changed.notify_all()

    def _serve(self) -> None:
        while True:
            self._serve_one(self._next())

    def _serve_one(self, channel: Channel) -> None:
        with guard("delivering events"):
            channel.deliver()
        with self._changed:
            self._serving.discard(channel)
            if has_work := channel.has_work:
                self._waiting[channel] = None
                self._changed.notify_all()
            if has_work and channel.failure:
                self._failing[channel] = None
            else:
                self._failing.pop(channel, None)
            if len(self._failing) > MAX_FAILING:
                self._give_up(next(iter(self._failing)))

    def _give_up(self, channel: Channel) -> None:
        """With a sink for each run, an outage would otherwise take memory without end."""
        del self._failing[channel]
        channel.abandon()
        warn_once(f"over {MAX_FAILING} sinks are failing, so the events of the oldest are dropped")

    def _next(self) -> Channel:
        with self._changed:
            while True:
                free = [channel for channel in self._waiting if channel not in self._serving]
                first = min(free, key=lambda channel: channel.due, default=None)
                wait = first.due - time.monotonic() if first else None
                if first and wait is not None and wait <= 0:
                    del self._waiting[first]
                    self._serving.add(first)
                    return first
                self._changed.wait(wait)
