"""Carry the context into the streams and background tasks of Starlette, Flask and Django."""

import contextvars
import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sized
from types import AsyncGeneratorType, GeneratorType, ModuleType
from typing import Any

from spanloom._patches import Method, when_imported, wrap_method, wrap_setter
from spanloom._record.context import Context, Job, capture
from spanloom._record.live_span import LiveSpan
from spanloom._safety.guard import guarded

_closing: "contextvars.ContextVar[Hold]" = contextvars.ContextVar("spanloom_closing")
"""Keeps a hold for as long as the task in which asyncio closes a dropped generator."""

_STARLETTE = "starlette.responses"
_WERKZEUG = "werkzeug.wrappers.response"
_DJANGO = "django.http.response"
_TASK_HOLD = "_spanloom_hold"


class Hold:
    """Keeps a block's context, and its spans open, for work that a server does after the block.

    An exception from a step releases it. So does dropping it, for work that is never done.
    """

    def __init__(self, context: Context, is_stream: bool) -> None:
        self._job = Job(context.trace)
        self._is_stream = is_stream
        self._context = context.for_job(self._job, is_other_thread=False)
        self._spans: list[LiveSpan] = []
        span = context.span if context.trace else None
        while span is not None:
            if span.actor == "app" and not span.ended:
                span.wait_for(self._job)
                self._spans.append(span)
            span = span.parent

    @property
    def is_released(self) -> bool:
        return self._job.is_done

    def step(self) -> "_Step":
        """Return a `with` block for one step of the work. After the release it does nothing."""
        return _Step(self)

    def begin_step(self) -> Context | None:
        """Put the held context in force, and return the one to give to `end_step`."""
        return None if self.is_released else self._context.swap_in()

    def end_step(self, replaced: Context | None, error: BaseException | None) -> None:
        if replaced is not None:
            # A generator's own blocks stay open from one step to the next.
            context = replaced.swap_in()
            if not self.is_released:
                self._context = context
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
        spans = self._spans
        self._spans = []
        for span in spans:
            span.stop_waiting_for(self._job, error, is_abandoned)

    def drop(self) -> None:
        """The work will not be done. That cancels a stream's run, but not a background task's."""
        self.release(is_abandoned=self._is_stream)

    def __del__(self) -> None:
        if getattr(self, "_spans", None):
            self.drop()


class _Step:
    """One step under a hold. Steps can overlap, as when another thread closes a running stream."""

    def __init__(self, hold: Hold) -> None:
        self._hold = hold

    def __enter__(self) -> None:
        self._replaced = self._hold.begin_step()

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        self._hold.end_step(self._replaced, error)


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
        with self._hold.step():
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
        with self._hold.step():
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
        with self._hold.step():
            if self._iterator is None:
                self._iterator = aiter(self._body)
            try:
                return await anext(self._iterator)
            except BaseException:
                self._drop_source()
                raise

    async def aclose(self) -> None:
        with self._hold.step():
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
        hold = self._hold
        self._hold = Hold(Context(), is_stream=True)
        self._hold.release()
        _closing.set(hold)
        with hold.step():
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


def install() -> None:
    when_imported(_STARLETTE, _patch_starlette)
    when_imported("starlette.background", _patch_background_tasks)
    when_imported(_WERKZEUG, _patch_werkzeug)
    when_imported(_DJANGO, _patch_django)


def _patch_starlette(module: ModuleType) -> None:
    # Unlike `__init__`, this is called by the responses of middleware and of sse-starlette too.
    wrap_method(module.Response, "init_headers", _followed_by(_hold_starlette_body))
    wrap_method(module.StreamingResponse, "__init__", _wrap_making)
    wrap_method(module.StreamingResponse, "__call__", _wrap_sending)


def _patch_background_tasks(module: ModuleType) -> None:
    wrap_method(module.BackgroundTask, "__init__", _followed_by(_hold_task))
    wrap_method(module.BackgroundTask, "__call__", _wrap_task)


def _patch_werkzeug(module: ModuleType) -> None:
    wrap_method(module.Response, "__init__", _followed_by(_hold_werkzeug_body))
    wrap_method(module.Response, "call_on_close", _wrap_call_on_close)


def _patch_django(module: ModuleType) -> None:
    wrap_setter(module.StreamingHttpResponse, "streaming_content", _wrap_django_setter)


def _followed_by(action: Callable[[Any], None]) -> Callable[[Method], Method]:
    """Make a wrapper that calls `action(self)` after the method."""

    def make_wrapper(method: Method) -> Method:
        def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = method(self, *args, **kwargs)
            action(self)
            return result

        return wrapper

    return make_wrapper


def _is_ready(body: Any) -> bool:
    """Whether a body is text, a list or a file, so that to send it runs none of the app's work."""
    return isinstance(body, Sized) or hasattr(body, "read")


def _held(body: Any) -> Any:
    """Return a stand-in for the body, or the body itself if there is no context to hold."""
    if isinstance(body, HeldBody) or not isinstance(body, Iterable | AsyncIterable):
        return body
    context = capture()
    return body if context is None else held_body(body, context)


# Starlette


@guarded
def _hold_starlette_body(response: Any) -> None:
    body = getattr(response, "body_iterator", None)
    # Starlette iterates asynchronously over a body that allows both ways.
    if body is not None and isinstance(body, AsyncIterable) and not isinstance(body, HeldBody):
        context = capture()
        if context is not None:
            response.body_iterator = AsyncBody(body, Hold(context, is_stream=True))


def _wrap_making(make: Method) -> Method:
    def wrapper(response: Any, /, *args: Any, **kwargs: Any) -> None:
        content = args[0] if args else kwargs.get("content")
        if type(content) is not GeneratorType or capture() is None:
            make(response, *args, **kwargs)
            return
        source = Source(content)
        if args:
            make(response, source, *args[1:], **kwargs)
        else:
            make(response, **kwargs | {"content": source})
        if isinstance(response.body_iterator, AsyncBody):
            response.body_iterator.source = source

    return wrapper


def _wrap_sending(send: Method) -> Method:
    async def wrapper(response: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return await send(response, *args, **kwargs)
        finally:
            _drop_what_is_left(response)

    return wrapper


@guarded
def _drop_what_is_left(response: Any) -> None:
    """When the client leaves, Starlette closes no body, and may run no background task."""
    if isinstance(response.body_iterator, AsyncBody):
        response.body_iterator.abandon()
    for task in getattr(response.background, "tasks", [response.background]):
        hold = getattr(task, _TASK_HOLD, None)
        if hold is not None:
            hold.drop()


@guarded
def _hold_task(task: Any) -> None:
    context = capture()
    if context is not None:
        setattr(task, _TASK_HOLD, Hold(context, is_stream=False))


def _wrap_task(call: Method) -> Method:
    async def wrapper(task: Any, /) -> Any:
        # A task that is kept and run again is then nobody's.
        hold = vars(task).pop(_TASK_HOLD, None)
        if hold is None:
            return await call(task)
        with hold.step():
            result = await call(task)
        hold.release()
        return result

    return wrapper


# Flask


@guarded
def _hold_werkzeug_body(response: Any) -> None:
    body = response.response
    if _is_ready(body):
        return
    # These wrap a file, or the output of an app that has run already.
    is_wrapper = hasattr(body, "filelike") or type(body).__module__ == "werkzeug.wsgi"
    if not is_wrapper and "werkzeug.test" not in _modules_of(type(response)):
        response.response = _held(body)


def _wrap_call_on_close(register: Method) -> Method:
    def wrapper(response: Any, /, func: Any) -> Any:
        register(response, _held_callback(func) or func)
        return func

    return wrapper


@guarded
def _held_callback(function: Any) -> Callable[[], Any] | None:
    # Werkzeug itself registers the `close` of a body that it has read to the end.
    if function is None or getattr(function, "__name__", None) == "close":
        return None
    context = capture()
    if context is None:
        return None
    hold = Hold(context, is_stream=False)

    def callback() -> Any:
        with hold.step():
            result = function()
        hold.release()
        return result

    return callback


# Django


def _wrap_django_setter(set_content: Method) -> Method:
    def wrapper(response: Any, content: Any) -> None:
        held = _held_django_content(content)
        set_content(response, content if held is None else held)

    return wrapper


@guarded
def _held_django_content(content: Any) -> Any:
    return content if _is_ready(content) else _held(content)


# What a traced function returns


@guarded
def follow_returned(span: LiveSpan, value: Any) -> bool:
    """Whether `value` is a streamed response. If its generator was made elsewhere, hold that."""
    modules = _modules_of(type(value))
    if _DJANGO in modules:
        return bool(getattr(value, "streaming", False))
    if _STARLETTE in modules:
        attribute = "body_iterator"
    elif _WERKZEUG in modules:
        attribute = "response"
    else:
        return False
    body = getattr(value, attribute, None)
    if type(body) in (GeneratorType, AsyncGeneratorType):
        with span.as_current():
            body = _held(body)
        setattr(value, attribute, body)
    return isinstance(body, HeldBody)


def is_flask_response(value: Any) -> bool:
    return _WERKZEUG in _modules_of(type(value))


def _modules_of(cls: type) -> frozenset[str]:
    """The modules of a class and its bases. A class with a metaclass may not be hashable."""
    return _cached_modules_of(cls) if type(cls) is type else frozenset()


@functools.lru_cache(maxsize=256)
def _cached_modules_of(cls: type) -> frozenset[str]:
    return frozenset(str(getattr(each, "__module__", "")) for each in cls.__mro__)
