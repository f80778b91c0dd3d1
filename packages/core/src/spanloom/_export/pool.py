"""The threads that run the exporters and the timers.

A few serve any number of sinks. A sink that stalls keeps its thread, and another takes that one's
place. The app's side takes no lock. The threads and their locks are made on first need, and made
again after a fork or after gevent's monkey-patch, when a native one would block the whole process.
"""

import contextlib
import contextvars
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Protocol

from spanloom._safety.forks import in_forked_child
from spanloom._safety.guard import guard, muted

INTERVAL = 0.16
"""Seconds between two batches. A kill loses about this much, and each wake costs the app."""
USUAL_THREADS = 8
STALL_SECONDS = 0.05
MAX_THREADS = 256
"""With a sink for each run, an outage would otherwise take threads without end."""


class Job(Protocol):
    due: float
    in_sink_since: float
    """When it called its sink, or infinity if it is not waiting for that."""
    is_process_wide: bool
    """Such a job never waits for a thread, since the settings name only so many sinks."""

    @property
    def has_work(self) -> bool: ...

    def step(self) -> None: ...


scheduled: dict[Job, None] = {}
timers: list[Callable[[float], float]] = []
"""Each gets the time, does what is due, and returns when it wants to be called again."""
is_ours = contextvars.ContextVar("spanloom_exporting", default=False)
interval = INTERVAL
_running: set[Job] = set()


def release(lock: threading.Lock) -> None:
    with contextlib.suppress(RuntimeError):
        lock.release()


class _Threads:
    """One of them at a time waits for the next job. The others wait for their turn."""

    def __init__(self) -> None:
        self.made_under = threading.get_ident
        self.started: list[threading.Thread] = []
        self.jobs = 1
        """How many jobs there are. More threads than that would have nothing to do."""
        self._may_end = False
        self._asleep_until = 0.0
        self._turn, self._alarm = threading.Lock(), threading.Lock()

    def add_if_needed(self) -> None:
        """Keep one thread free for the timers and the next job."""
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
        """For threads that have been replaced."""
        self._may_end = True
        while (alive := [t for t in self.started if t.is_alive()]) and time.monotonic() < give_up:
            release(self._alarm)
            alive[0].join(0.01)
        self._may_end = False

    def wake_by(self, moment: float) -> None:
        if moment < self._asleep_until:
            release(self._alarm)

    def _work(self) -> None:
        while self._do_next():
            if len(self.started) - len(_running) > USUAL_THREADS + 1:
                self.started.remove(threading.current_thread())
                self.add_if_needed()
                return
        # After a patch, or a greenlet's fork, `threading` would complain of this thread's end.
        while not self._may_end:
            self._alarm.acquire()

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
                self._alarm.acquire(timeout=min(max(due - time.monotonic(), 0), 3600))
        return None


_threads: _Threads | None = None


def _as_ours(work: Callable[[], None]) -> None:
    context = contextvars.Context()
    context.run(muted.set, True)
    context.run(is_ours.set, True)
    context.run(work)


def _claim() -> tuple[Job | None, float]:
    """A job that is due, or else the time when something is."""
    now, due = time.monotonic(), math.inf
    for timer in timers:
        with guard("a timer"):
            due = min(due, timer(now))
    waiting = scheduled.copy().keys() - _running
    if not _has_room(now):
        waiting = {job for job in waiting if job.is_process_wide}
        due = min(due, now + STALL_SECONDS)
    job = min(waiting, key=lambda job: job.due, default=None)
    if job is None or job.due > now:
        return None, min(due, job.due if job else due)
    _running.add(job)
    return job, now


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
    """Jobs and timers share their wakes."""
    return (time.monotonic() // interval + 1) * interval


def wake_by(moment: float, jobs: int | None = None) -> None:
    """Have a thread look for work by then. `jobs` is how many could be held up at once."""
    global _threads
    if _threads is None or _threads.made_under is not threading.get_ident:
        _threads = _Threads()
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
    """From Python 3.12, no thread starts in an exit handler. Returns whether a job was run."""
    if _threads is None or _threads.started or not (job := _claim()[0]):
        return False
    _as_ours(lambda: _run(job))
    return True


def _leave_to_parent() -> None:
    global _threads
    _threads = None
    scheduled.clear()
    _running.clear()


in_forked_child(_leave_to_parent)
