"""Store what is left when the process ends, and say what could not be stored."""

import contextlib
import gc
import signal
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from spanloom._export import delivery, ledger, pool
from spanloom._export.delivery import close_sinks, wait_until_stored
from spanloom._export.exporter import Exporter
from spanloom._plugins.adapters import warn_of_obstacles
from spanloom._safety import process
from spanloom._safety.forks import in_forked_child
from spanloom._safety.guard import counts, guard, warn_of_loss

# Less than uvicorn's shortest stop.
_SHORT_INTERVAL = 0.04

EXIT_SECONDS = 5.0
LONGEST_EXIT_SECONDS = 45.0


class UvicornStop:
    """Notices that uvicorn stops, without touching any signal handler.

    After a graceful stop, uvicorn puts back the handlers that it had replaced and raises the signal
    again, so the process dies without running `atexit`. Its own handlers are freed just before
    that, which a finalizer can see.
    """

    def __init__(self, on_stop: Callable[[], None]) -> None:
        self.can_store = True
        """Set to false to end the waits for a store that does not answer."""
        self._on_stop = on_stop
        self._handler_id = 0
        self._server: Callable[[], Any] = lambda: None
        self._has_searched = False
        self._has_stopped = False
        self._is_cold = False

    def look(self) -> None:
        """Watch the signal handlers, if they have changed since the last look."""
        handler = signal.getsignal(signal.SIGTERM)
        if callable(handler) and id(handler) != self._handler_id:
            # A reference would keep it alive.
            self._handler_id = id(handler)
            self._watch([handler, signal.getsignal(signal.SIGINT)])

    def must_store(self) -> bool:
        """Whether a run that ends now must be stored at once. The app may hold the handlers."""
        self.look()
        if self._is_cold:
            # Nothing can then delay a stop, so the slow first write must not be under way at it.
            self._is_cold = False
            return True
        return self.can_store and getattr(self._server(), "should_exit", False)

    def _watch(self, handlers: list[Any]) -> None:
        cls = getattr(sys.modules["uvicorn.server"], "Server", None)
        if cls is None:
            return
        owners = [getattr(each, "__self__", None) for each in handlers]
        servers = [each for each in owners if isinstance(each, cls)] or self._search(cls)
        if not servers:
            return
        self._server = weakref.ref(servers[0])
        self._has_stopped = False
        self.can_store = True
        for handler in handlers:
            with contextlib.suppress(TypeError):
                weakref.finalize(handler, self._handler_freed).atexit = False

    def _search(self, cls: type) -> list[Any]:
        """Find the started servers, once, where the app's handlers hide both of uvicorn's."""
        if self._has_searched:
            return []
        self._has_searched = True
        classes = [cls, *cls.__subclasses__()]
        referrers = gc.get_referrers(*classes)
        servers = [each for each in referrers if type(each) in classes and each.started]
        if servers:
            pool.interval = _SHORT_INTERVAL
            self._is_cold = True
        return servers

    def _handler_freed(self) -> None:
        self._handler_id = 0
        if getattr(self._server(), "should_exit", False) and not self._has_stopped:
            self._has_stopped = True
            with guard("storing the last runs"):
                self._on_stop()


_exited = process.is_exiting


def run_started() -> None:
    """Look for a server whose stop would lose the run."""
    # Its end may be left to our own thread, or come too late.
    if "uvicorn.server" in sys.modules:
        _uvicorn.look()


def run_ended() -> None:
    """Store the run at once if the process may die without waiting for it."""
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
        pool.run_deferred()
        cancel_open_spans()
        _exited = True
        _store_what_is_left()
        ledger.close_ledgers()
        close_sinks(EXIT_SECONDS / 2)


def _store_what_is_left() -> None:
    try:
        _wait_while_worthwhile()
    finally:
        ledger.spool_unreported()
        for exporter in delivery.all_exporters():
            if exporter.unstored:
                _spool_or_warn(exporter)


def _wait_while_worthwhile() -> None:
    """Wait for the sinks for as long as they make progress, or may yet."""
    give_up = time.monotonic() + LONGEST_EXIT_SECONDS
    while time.monotonic() < give_up:
        began = time.monotonic()
        delivered = counts["delivered_events"]
        unopened = [each for each in delivery.all_exporters() if not each.is_open]
        if wait_until_stored(EXIT_SECONDS) or time.monotonic() < began + EXIT_SECONDS:
            return
        is_promising = any(
            each.is_preparing or (each.is_locked and not each.can_spool)
            for each in delivery.all_exporters()
        )
        # A sink that has only just been opened has not had its time yet.
        is_promising |= any(each.is_open for each in unopened)
        if not (is_promising or counts["delivered_events"] > delivered):
            return


def _spool_or_warn(exporter: Exporter) -> None:
    """Keep an exporter's events for the next start if its sink can, and say what is lost."""
    name = exporter.name()
    unstored = exporter.unstored
    dropped = exporter.queue.losses.events
    spooled = exporter.spool(EXIT_SECONDS) if exporter.can_spool else None
    if spooled:
        count, place = spooled
        warn_of_loss(f"{count} events for {name} wait in {place}, until the next start")
        unstored = len(exporter.queue.records)
    elif exporter.needs_fixing:
        runs = exporter.queue.count_runs()
        warn_of_loss(f"{runs:,} {'run was' if runs == 1 else 'runs were'} not stored in {name}")
        return
    if unstored + dropped:
        warn_of_loss(f"{unstored + dropped} events were not stored: {_why_unstored(exporter)}")


def _why_unstored(exporter: Exporter) -> str:
    if exporter.is_locked:
        return f"{exporter.name()} stayed locked or out of reach"
    if exporter.failure:
        return f"{exporter.name()} kept failing"
    if exporter.is_preparing:
        return "the process ended before they were masked"
    return f"{exporter.name()} did not answer in time"


def _start_afresh() -> None:
    global _exited, _uvicorn
    _exited = False
    _uvicorn = UvicornStop(_store_what_is_left)


_uvicorn = UvicornStop(_store_what_is_left)
in_forked_child(_start_afresh)
