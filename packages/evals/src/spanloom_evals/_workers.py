"""Do jobs several at a time, with progress, until they are done or someone says stop.

Every job runs in a thread. What a job has to await runs on one event loop, which is the caller's
if that is a coroutine. So sync and async code take the same path, in a notebook too.
"""

import asyncio
import contextlib
import contextvars
import inspect
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any

from spanloom import SettingError

Job = Callable[[], None]

_GRACE_SECONDS = 3.0
_LOOK_SECONDS = 0.1
_LOG_SECONDS = 15.0


class Workers:
    def __init__(self, concurrency: int) -> None:
        if type(concurrency) is not int or concurrency < 1:
            raise SettingError(f"concurrency must be a whole number, 1 or more, not {concurrency}")
        self._concurrency = concurrency
        self._lock = threading.Lock()
        self._waiting: list[Job] = []
        self._done = 0
        self._working = 0
        # Not `Thread.join`, which takes a thread for ended once Ctrl-C has interrupted it.
        self._idle = threading.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._awaited: set[Future[Any]] = set()
        self._crash: BaseException | None = None

    def run(self, jobs: Sequence[Job], label: str) -> None:
        """Do the jobs, and what they await on a loop of our own."""
        finished: Future[None] = Future()
        loop: Future[asyncio.AbstractEventLoop] = Future()

        async def serve() -> None:
            loop.set_result(asyncio.get_running_loop())
            await asyncio.wrap_future(finished)

        threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
        try:
            with self._working_on(jobs, label, loop.result()) as progress:
                while not self._idle.wait(_LOOK_SECONDS):
                    progress.show(self._done)
        finally:
            finished.set_result(None)

    async def run_async(self, jobs: Sequence[Job], label: str) -> None:
        """Do the jobs, and what they await on the running loop."""
        with self._working_on(jobs, label, asyncio.get_running_loop()) as progress:
            while not await asyncio.to_thread(self._idle.wait, _LOOK_SECONDS):
                progress.show(self._done)

    @contextlib.contextmanager
    def _working_on(
        self, jobs: Sequence[Job], label: str, loop: asyncio.AbstractEventLoop
    ) -> Iterator["_Progress"]:
        """Work during the block. After Ctrl-C, jobs that are paid for get a moment to end."""
        progress = _Progress(label, len(jobs))
        try:
            self._start(jobs, loop)
            yield progress
        except KeyboardInterrupt:
            self.stop()
            self._idle.wait(_GRACE_SECONDS)
            raise
        finally:
            self._abandon()
            progress.clear()
        if self._crash:
            raise self._crash

    def stop(self) -> None:
        """Start no more jobs."""
        with self._lock:
            self._waiting.clear()

    def result_of(self, value: Any) -> Any:
        """Within a job: await what a function returned, and read a stream to its end."""
        if inspect.isawaitable(value):
            value = self._wait_for(value)
        if inspect.isasyncgen(value):
            return _joined(self._wait_for(_collect(value)))
        if inspect.isgenerator(value):
            return _joined(list(value))
        return value

    def _wait_for(self, awaitable: Awaitable[Any]) -> Any:
        with self._lock:
            if self._loop is None:
                raise asyncio.CancelledError
            future = asyncio.run_coroutine_threadsafe(_outcome(awaitable), self._loop)
            self._awaited.add(future)
        try:
            value, error = future.result()
        except CancelledError:
            # Unlike the future's own error, this is no Exception, and so no failure of the task.
            raise asyncio.CancelledError from None
        finally:
            self._awaited.discard(future)
        if isinstance(error, asyncio.CancelledError):
            raise RuntimeError("something that it awaited was cancelled") from error
        if error is not None:
            raise error
        return value

    def _start(self, jobs: Sequence[Job], loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting = list(reversed(jobs))
        count = min(self._concurrency, max(len(jobs), 1))
        self._working = count
        for _ in range(count):
            # A daemon, so that a task that hangs cannot keep the program from ending.
            context = contextvars.copy_context()
            threading.Thread(target=self._work, args=[context], daemon=True).start()

    def _work(self, context: contextvars.Context) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._working -= 1
                    if not self._working:
                        self._idle.set()
                    return
                job = self._waiting.pop()
            try:
                context.copy().run(job)
            except BaseException as error:
                self._crash = self._crash or error
                self.stop()
            with self._lock:
                self._done += 1

    def _abandon(self) -> None:
        self.stop()
        with self._lock:
            self._loop = None
        for future in list(self._awaited):
            future.cancel()


async def _outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """Return an error instead of raising it, since some would end the loop."""
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


async def _collect(stream: Any) -> list[Any]:
    return [piece async for piece in stream]


def _joined(pieces: list[Any]) -> Any:
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces


class _Progress:
    """A line that counts the jobs off. A log gets one now and then."""

    def __init__(self, label: str, total: int) -> None:
        self._label = label
        self._total = total
        self._is_live = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        self._logged_at = time.monotonic()
        self._shown = ""
        self.show(0)

    def show(self, done: int) -> None:
        text = f"{self._label}: {done:,} of {self._total:,}"
        if self._is_live and text != self._shown:
            self._shown = text
            print(f"\r{text}", end="", file=sys.stderr, flush=True)
        elif not self._is_live and time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            print(text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._shown:
            print(f"\r{' ' * len(self._shown)}\r", end="", file=sys.stderr, flush=True)
