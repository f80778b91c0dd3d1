"""The threads that run the exporters, the alarms and the deferred actions.

A few serve any number of sinks. A sink that stalls keeps its thread, and another takes that one's
place. The app's side takes no lock. The threads and their locks are made on first need, and made
again after a fork or after gevent's monkey-patch, when a native one would block the whole process.
"""

import contextlib
import contextvars
import functools
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from spanloom._patches import after_import
from spanloom._safety.forks import ForkLock, in_forked_child
from spanloom._safety.guard import guard, guarded, muted, report

INTERVAL = 0.16
"""Seconds between two batches. A kill loses about this much, and each wake costs the app."""
USUAL_THREADS = 8
STALL_SECONDS = 0.05
MAX_THREADS = 256
"""With a sink for each run, an outage would otherwise take threads without end."""


class Job(Protocol):
    """What a thread runs: an exporter."""

    due: float
    in_sink_since: float
    """When it called its sink, or infinity if it is not waiting for that."""
    is_process_wide: bool
    """Such a job never waits for a thread, since the settings name only so many sinks."""

    @property
    def has_work(self) -> bool: ...

    def step(self) -> None: ...


scheduled: dict[Job, None] = {}
"""The jobs that have work, or had some a tick ago."""
alarms: dict[Callable[[], None], float] = {}
"""When to call each function, once. It is seen when a thread next looks for work."""
is_ours = contextvars.ContextVar("spanloom_exporting", default=False)
interval = INTERVAL
_running: set[Job] = set()


def release(lock: threading.Lock) -> None:
    """Release a lock that may be free already."""
    with contextlib.suppress(RuntimeError):
        lock.release()


class _Threads:
    """The threads of this process. One at a time waits for the next job, the others for a turn."""

    def __init__(self) -> None:
        self.made_under = threading.get_ident
        self.started: list[threading.Thread] = []
        self.jobs = 1
        """How many jobs there are. More threads than that would have nothing to do."""
        self._may_end = False
        self._asleep_until = 0.0
        self._turn = threading.Lock()
        self._bell = threading.Lock()
        """The waiting thread sleeps on this, until another releases it."""

    def add_if_needed(self) -> None:
        """Keep one thread free for the alarms and the next job."""
        needed = min(self.jobs, max(USUAL_THREADS, len(_running) + 1))
        # A thread that is started while Python is being torn down never runs.
        if len(self.started) >= needed or sys.is_finalizing():
            return
        thread = threading.Thread(target=_as_ours, args=(self._work,), name="spanloom-exporter")
        thread.daemon = True
        # Listed first, since other threads run while this one starts.
        self.started.append(thread)
        try:
            thread.start()
        except RuntimeError:  # Python is exiting. A flush then does the work itself.
            self.started.remove(thread)

    def join(self, give_up: float) -> None:
        """Let the threads end, once they have been replaced, and wait for that."""
        self._may_end = True
        while time.monotonic() < give_up:
            alive = [thread for thread in self.started if thread.is_alive()]
            if not alive:
                break
            release(self._bell)
            alive[0].join(0.01)
        self._may_end = False

    def wake_by(self, moment: float) -> None:
        if moment < self._asleep_until:
            release(self._bell)

    def _work(self) -> None:
        while self._do_next():
            if len(self.started) - len(_running) > USUAL_THREADS + 1:
                self.started.remove(threading.current_thread())
                self.add_if_needed()
                return
        # After a patch, or a greenlet's fork, `threading` would complain of this thread's end.
        while not self._may_end:
            self._bell.acquire()

    def _do_next(self) -> bool:
        """Wait for a job, and run it. False once these threads have been replaced."""
        job = self._next()
        if job is None:
            return False
        self.add_if_needed()
        _run(job)
        if _threads is not None:
            others_may_wait = len(_running) + 1 >= USUAL_THREADS
            _threads.wake_by(0.0 if others_may_wait else job.due)
        return True

    def _next(self) -> Job | None:
        with self._turn:
            while _threads is self:
                self._asleep_until = math.inf
                job, due = _claim()
                self._asleep_until = 0.0 if job else due
                if job:
                    return job
                self._bell.acquire(timeout=min(max(due - time.monotonic(), 0), 3600))
        return None


_threads: _Threads | None = None


def _as_ours(work: Callable[[], None]) -> None:
    """Do `work` in a context that is marked as ours, where nothing is recorded."""
    context = contextvars.Context()
    context.run(muted.set, True)
    context.run(is_ours.set, True)
    context.run(work)


def _claim() -> tuple[Job | None, float]:
    """Take a job that is due. If there is none, return the time when something will be."""
    now = time.monotonic()
    due = _ring_alarms(now)
    waiting = scheduled.copy().keys() - _running
    if not _has_room(now):
        waiting = {job for job in waiting if job.is_process_wide}
        due = min(due, now + STALL_SECONDS)
    job = min(waiting, key=lambda job: job.due, default=None)
    if job is None:
        return None, due
    if job.due > now:
        return None, min(due, job.due)
    _running.add(job)
    return job, now


def _ring_alarms(now: float) -> float:
    """Call the functions that are due, and return the time of the next alarm."""
    for action, moment in alarms.copy().items():
        if moment <= now and alarms.pop(action, None) is not None:
            with guard("an alarm"):
                action()
    return min(alarms.copy().values(), default=math.inf)


def _has_room(now: float) -> bool:
    """Whether any job may start. Those whose sinks have stalled do not count as the usual few."""
    running = _running.copy()
    stalled = [job for job in running if now - job.in_sink_since > STALL_SECONDS]
    return len(running) - len(stalled) < USUAL_THREADS and len(running) < MAX_THREADS


def _run(job: Job) -> None:
    job.due = next_tick()
    if job.has_work:
        # It stays for one more tick, so that a busy app never has to wake a thread.
        with guard("delivering events"):
            job.step()
    else:
        scheduled.pop(job, None)
        # The app adds work before it looks in `scheduled`, so one of us sees the other.
        if job.has_work:
            scheduled[job] = None
    _running.discard(job)


def next_tick() -> float:
    """Return the time of the next batch. Jobs and deferred actions share these wakes."""
    return (time.monotonic() // interval + 1) * interval


def wake_by(moment: float, jobs: int | None = None) -> None:
    """Have a thread look for work by then. `jobs` is how many could be held up at once."""
    global _threads
    if _threads is None or _threads.made_under is not threading.get_ident:
        _threads = _Threads()
        _watch_gevent()
    if jobs is not None:
        _threads.jobs = jobs
    _threads.add_if_needed()
    _threads.wake_by(moment)


def retire(longest_wait: float) -> None:
    """Let the threads finish their jobs, and end. The next wake starts new ones."""
    global _threads
    retired, _threads = _threads, None
    if retired is not None:
        retired.join(time.monotonic() + longest_wait)


def work_if_no_thread_can() -> bool:
    """Run a job on the caller's thread if none of ours could start. Returns whether it did.

    From Python 3.12, no thread starts in an exit handler.
    """
    if _threads is None or _threads.started:
        return False
    job, _ = _claim()
    if job is None:
        return False
    _as_ours(lambda: _run(job))
    return True


def _leave_to_parent() -> None:
    global _threads
    _threads = None
    scheduled.clear()
    _running.clear()
    alarms.clear()


in_forked_child(_leave_to_parent)


# Deferred actions


class _Deferred(NamedTuple):
    action: Callable[[], object]
    due: float
    until: Callable[[], bool] | None


_MOST_DEFERRED = 10_000
_running_deferred = ForkLock()
_keys = itertools.count()
_deferred: dict[int, _Deferred] = {}


def defer(action: Callable[[], object], seconds: float, until: Callable[[], bool] | None) -> None:
    """Call `action` after `seconds`, once `until` is true, or at a flush. This takes no lock."""
    if len(_deferred) >= _MOST_DEFERRED:
        action()
        return
    _deferred[next(_keys)] = _Deferred(action, time.monotonic() + seconds, until)
    tick = next_tick()
    alarms.setdefault(_look_at_deferred, tick)
    wake_by(tick)


def run_deferred() -> None:
    """Call every deferred action now."""
    # A flush must not pass an action that another thread has begun.
    with _running_deferred:
        _run_due(math.inf)


def _look_at_deferred() -> None:
    """Call the deferred actions that are due, and look again at the next tick if any are left."""
    # The holder may be an action that waits for an exporter, which needs this thread.
    if _running_deferred.acquire(0):
        try:
            _run_due(time.monotonic())
        finally:
            _running_deferred.release()
    if _deferred:
        alarms[_look_at_deferred] = next_tick()


def _run_due(now: float) -> None:
    for key, (action, due, until) in _deferred.copy().items():
        try:
            is_due = due <= now or (until is not None and until())
            if is_due and _deferred.pop(key, None) is not None:
                action()
        except Exception as error:
            _deferred.pop(key, None)
            report("ending a span", error)


in_forked_child(_deferred.clear)


# gevent

_GEVENT_EVENTS = "gevent.events"
_LONGEST_WAIT_SECONDS = 10.0


@guarded
def _on_gevent_event(event: object) -> None:
    """Rest our threads during a monkey-patch, which breaks other threads' import locks."""
    stage = type(event).__name__
    module = getattr(event, "module_name", None)
    if stage == "GeventWillPatchModuleEvent" and module in ("thread", "_thread"):
        retire(_LONGEST_WAIT_SECONDS)
    elif stage == "GeventDidPatchModuleEvent" and module == "threading" and scheduled:
        wake_by(0.0, jobs=len(scheduled))


def _subscribe() -> None:
    sys.modules[_GEVENT_EVENTS].subscribers.append(_on_gevent_event)


@functools.cache
def _watch_gevent() -> None:
    if _GEVENT_EVENTS in sys.modules:
        _subscribe()
    else:
        after_import(_GEVENT_EVENTS, _subscribe)
