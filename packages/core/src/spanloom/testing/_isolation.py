"""Keep one test's settings, runs and failures from the next."""

import contextlib
import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from unittest import mock

from spanloom._calls.prices import overrides, project_file
from spanloom._export import delivery, ledger
from spanloom._export.delivery import all_exporters
from spanloom._plugins import adapters
from spanloom._record import sources
from spanloom._safety import guard
from spanloom._settings import settings
from spanloom._stores.memory import MemorySink
from spanloom._values import media

_FLUSH_SECONDS = 30.0


@contextlib.contextmanager
def isolated() -> Iterator[list[tuple[str, BaseException]]]:
    """Start from the default settings, and afterwards put back the old ones.

    Yields the failures that Spanloom has kept from the app. Any left in the list fail the test.
    """
    swallowed: list[tuple[str, BaseException]] = []
    were_enabled = set(adapters.enabled)
    guard.reset()
    project_file.in_force.cache_clear()
    with (
        mock.patch.object(settings, "current", settings.Settings()),
        mock.patch.object(media, "is_kept", False),
        mock.patch.object(overrides, "registered", overrides.Overrides()),
        mock.patch.object(delivery, "dropped_at_last_flush", 0),
        mock.patch.object(guard, "observers", [lambda *failure: swallowed.append(failure)]),
    ):
        try:
            yield swallowed
        finally:
            for name, adapter in adapters.installed().items():
                if name not in were_enabled:
                    adapters.disable(adapter)
            ledger.forget_ledgers(_FLUSH_SECONDS)
            # A sink that one test leaves broken must not fail every later flush.
            if not delivery.wait_until_stored(_FLUSH_SECONDS):
                for exporter in all_exporters():
                    exporter.abandon()
            project_file.in_force.cache_clear()
    for action, error in swallowed:
        raise AssertionError(f"Spanloom swallowed a failure in {action}") from error


@contextlib.contextmanager
def capture() -> Iterator[MemorySink]:
    """Give a block the default settings, and keep its runs in memory for `get_run`."""
    with isolated(), mock.patch.dict("os.environ", SPANLOOM_TRACKING_URI="", SPANLOOM_DISABLED=""):
        sink = MemorySink(max_runs=None)
        settings.configure(sinks=[sink])
        yield sink


@contextlib.contextmanager
def fixed_clock_and_ids(start: datetime = datetime(2026, 1, 1, tzinfo=UTC)) -> Iterator[None]:
    """Make times and ids the same on every run.

    Ids count up from 1, and the clock moves a millisecond whenever a span starts or ends.
    """
    ticks = [-1]

    def tick() -> float:
        ticks[0] += 1
        return ticks[0] / 1000

    counters = {64: itertools.count(1), 128: itertools.count(1)}
    with mock.patch.multiple(
        sources,
        wall_offset=start.timestamp,
        steady_clock=tick,
        peek_clock=lambda: ticks[0] / 1000,
        random_bits=lambda bits: next(counters[bits]),
    ):
        yield
