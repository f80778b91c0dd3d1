"""Keep a block's context, and its spans open, for work that a web server does after the block."""

import contextvars
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from types import AsyncGeneratorType
from typing import Any

from spanloom._record.context import Job
from spanloom._record.handoffs import Context
from spanloom._record.open_span import OpenSpan
from spanloom._safety.guard import guarded

_closing: "contextvars.ContextVar[Hold]" = contextvars.ContextVar("spanloom_closing")
"""Keeps a hold for as long as the task in which asyncio closes a dropped generator."""


class Hold:
    """Each `with` is one step of the work. Once the hold is released, a `with` does nothing.

    An exception from a step releases it. So does dropping it, for work that is never done.
    """

    def __init__(self, context: Context, is_stream: bool) -> None:
        self._job = Job(context.trace)
        self._is_stream = is_stream
        self._context = context.for_job(self._job, is_other_thread=False)
        self._replaced: Context | None = None
        self._spans: list[OpenSpan] = []
        span = context.span if context.trace else None
        while span is not None:
            if span._actor == "app" and not span.ended:
                span._wait_for(self._job)
                self._spans.append(span)
            span = span.parent

    @property
    def is_released(self) -> bool:
        return self._job.is_done

    def __enter__(self) -> None:
        if not self.is_released:
            self._replaced = self._context.swap_in()

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        replaced, self._replaced = self._replaced, None
        if replaced is not None:
            # A generator's own blocks stay open from one step to the next.
            self._context = replaced.swap_in()
        if isinstance(error, StopIteration | StopAsyncIteration):
            self.release()
        elif isinstance(error, Exception):
            self.release(error)
        elif error is not None:
            self.release(is_abandoned=True)

    @guarded
    def release(self, error: Exception | None = None, is_abandoned: bool = False) -> None:
        """Let the spans end, innermost first. A second call does nothing."""
        self._job.is_done = True
        self._context = Context()
        spans, self._spans = self._spans, []
        for span in spans:
            span._stop_waiting_for(self._job, error, is_abandoned)

    def drop(self) -> None:
        """The work will not be done. That cancels a stream's run, but not a background task's."""
        self.release(is_abandoned=self._is_stream)

    def __del__(self) -> None:
        if getattr(self, "_spans", None):
            self.drop()


class HeldBody:
    """Stands in for the body of a streamed response, and takes each step of it under a hold."""

    def __init__(self, body: Any, hold: Hold) -> None:
        self._body = body
        self._hold = hold
        self._iterator: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_body"), name)

    def close(self) -> None:
        """A WSGI server calls this, and so does Django, however far the stream has got."""
        with self._hold:
            if hasattr(self._body, "close"):
                self._body.close()
        self.abandon()

    def abandon(self) -> None:
        """Nobody will read any more."""
        self._hold.drop()


class SyncBody(HeldBody):
    def __iter__(self) -> Iterator[Any]:
        # An app may keep a response, and send it again to someone else.
        return iter(self._body) if self._hold.is_released else self

    def __next__(self) -> Any:
        with self._hold:
            if self._iterator is None:
                self._iterator = iter(self._body)
            return next(self._iterator)


class Source:
    """Has the only reference of ours to a plain generator that Starlette steps in threads.

    Those threads would otherwise be the last to drop it, and run its `finally` in no context.
    """

    def __init__(self, generator: Iterator[Any]) -> None:
        self._generator = generator

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._generator)

    def drop(self) -> None:
        self._generator = iter(())


class AsyncBody(HeldBody):
    source: Source | None = None

    def __aiter__(self) -> AsyncIterator[Any]:
        return aiter(self._body) if self._hold.is_released else self

    async def __anext__(self) -> Any:
        with self._hold:
            if self._iterator is None:
                self._iterator = aiter(self._body)
            try:
                return await anext(self._iterator)
            except BaseException:
                self._drop_source()
                raise

    async def aclose(self) -> None:
        with self._hold:
            if hasattr(self._body, "aclose"):
                await self._body.aclose()
        self._hold.drop()

    @guarded
    def abandon(self) -> None:
        """Nobody will read any more. A generator's `finally` still runs under the hold."""
        is_begun = isinstance(self._iterator, AsyncGeneratorType)
        if is_begun and not self._hold.is_released:
            contextvars.copy_context().run(self._let_go)
        else:
            self._hold.drop()

    def _let_go(self) -> None:
        """Drop the generator without closing it, since the app may have other uses for it."""
        hold, self._hold = self._hold, Hold(Context(), is_stream=True)
        self._hold.release()
        _closing.set(hold)
        with hold:
            if self._body is self._iterator:
                self._body = _nothing()
            self._iterator = None
            self._drop_source()

    def _drop_source(self) -> None:
        if self.source is not None:
            self.source.drop()

    def __del__(self) -> None:
        if "_iterator" in vars(self):
            self.abandon()


async def _nothing() -> AsyncIterator[Any]:
    pieces: tuple[Any, ...] = ()
    for piece in pieces:
        yield piece


def held_body(body: Iterable[Any] | AsyncIterable[Any], context: Context) -> HeldBody:
    """Return a stand-in of the same kind as `body`."""
    kind = SyncBody if isinstance(body, Iterable) else AsyncBody
    return kind(body, Hold(context, is_stream=True))
