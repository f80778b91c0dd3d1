"""Store what is left when the process ends, and say what could not be stored."""

import contextlib
import sys
import time
from collections.abc import Callable

from spanloom._export import deferred, pool, routing
from spanloom._export.exporter import Exporter
from spanloom._export.flushing import close_sinks, wait_until_stored
from spanloom._export.uvicorn_stop import UvicornStop
from spanloom._plugins.adapters import warn_of_obstacles
from spanloom._safety import process
from spanloom._safety.forks import in_forked_child
from spanloom._safety.guard import counts, guard, warn_of_loss

EXIT_SECONDS = 5.0
LONGEST_EXIT_SECONDS = 45.0

_exited = process.is_exiting


def run_started() -> None:
    # Its end may be left to our own thread, or come too late.
    if "uvicorn.server" in sys.modules:
        _uvicorn.look()


def run_ended() -> None:
    # Nobody else will wait for a run that ends after our exit handler has run.
    if _exited:
        wait_until_stored(EXIT_SECONDS)
    elif "uvicorn.server" in sys.modules and not pool.is_ours.get() and _uvicorn.must_store():
        _uvicorn.can_store = wait_until_stored(EXIT_SECONDS)


def finish(cancel_open_spans: Callable[[], None]) -> None:
    """End what is still open, store what is left and close the sinks. It works only once."""
    global _exited
    if _exited:
        return
    with contextlib.suppress(KeyboardInterrupt), guard("finishing"):
        warn_of_obstacles()
        deferred.run_all()
        cancel_open_spans()
        _exited = True
        _store_what_is_left()
        close_sinks(EXIT_SECONDS / 2)


def _store_what_is_left() -> None:
    try:
        _wait_while_worthwhile()
    finally:
        for exporter in routing.all_exporters():
            if exporter.unstored:
                _spool_or_warn(exporter)


def _wait_while_worthwhile() -> None:
    give_up = time.monotonic() + LONGEST_EXIT_SECONDS
    while (began := time.monotonic()) < give_up:
        delivered = counts["delivered_events"]
        unopened = [each for each in routing.all_exporters() if not each.is_open]
        if wait_until_stored(EXIT_SECONDS) or time.monotonic() < began + EXIT_SECONDS:
            return
        is_promising = any(
            each.is_preparing or (each.is_locked and not each.can_spool)
            for each in routing.all_exporters()
        )
        # A sink that has only just been opened has not had its time yet.
        is_promising |= any(each.is_open for each in unopened)
        if not (is_promising or counts["delivered_events"] > delivered):
            return


def _spool_or_warn(exporter: Exporter) -> None:
    name, count, dropped = exporter.name(), exporter.unstored, exporter.queue.losses.events
    spooled = exporter.spool(EXIT_SECONDS) if exporter.can_spool else None
    if exporter.needs_fixing and not spooled:
        runs = exporter.queue.count_runs()
        warn_of_loss(f"{runs:,} {'run was' if runs == 1 else 'runs were'} not stored in {name}")
        return
    if spooled:
        warn_of_loss(f"{spooled[0]} events for {name} wait in {spooled[1]}, until the next start")
        count = len(exporter.queue.records)
    if exporter.is_locked:
        why = f"{name} stayed locked or out of reach"
    elif exporter.is_preparing and not exporter.failure:
        why = "the process ended before they were masked"
    else:
        why = f"{name} {'kept failing' if exporter.failure else 'did not answer in time'}"
    if count + dropped:
        warn_of_loss(f"{count + dropped} events were not stored: {why}")


def _start_afresh() -> None:
    global _exited, _uvicorn
    _exited, _uvicorn = False, UvicornStop(_store_what_is_left)


_uvicorn = UvicornStop(_store_what_is_left)
in_forked_child(_start_afresh)
