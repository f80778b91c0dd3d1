"""`@trace`, for functions, coroutines and generators. The span lasts as long as their stream."""

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from types import AsyncGeneratorType, FrameType, GeneratorType
from typing import Any, TypeVar, cast, overload

from spanloom._record import context, responses, tools
from spanloom._record.blocks import app_kind
from spanloom._record.context import current as app_span
from spanloom._record.live_span import LiveSpan
from spanloom._record.parents import start_span
from spanloom._schema.attrs import Attr
from spanloom._values import limits

F = TypeVar("F", bound=Callable[..., Any])
Opener = Callable[[tuple[Any, ...], dict[str, Any]], LiveSpan]
ArgumentNamer = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any] | None]

_MAX_YIELDS = 10_000
_WEB_RESPONSE = "streamed web response"


@overload
def trace(function: F, /) -> F: ...
@overload
def trace(name: str | None = None, *, kind: str = "custom") -> Callable[[F], F]: ...
def trace(name: Any = None, *, kind: str = "custom") -> Any:
    """Record each call of a function as a span, with its arguments and result.

    If it returns a generator or a streaming web response, the span lasts until that stream ends.
    """
    if name is None or isinstance(name, str):
        return lambda function: _wrap(function, name, app_kind(kind))
    return _wrap(name, None, app_kind(kind))


def _wrap(function: F, name: str | None, kind: str) -> F:
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(_wrap(function.__func__, name, kind)))
    span_name = name or str(getattr(function, "__name__", type(function).__name__))
    name_arguments = _argument_namer(function)

    def opener(args: tuple[Any, ...], kwargs: dict[str, Any]) -> LiveSpan:
        return start_span(kind, span_name, input=name_arguments(args, kwargs), actor="app")

    body: Callable[..., Any] = function
    if kind == "tool":
        body = _interceptable(function, span_name, name_arguments)
    if inspect.isasyncgenfunction(function):
        wrapper: Callable[..., Any] = async_stream(body, opener)
    elif inspect.isgeneratorfunction(function):
        wrapper = stream(body, opener)
    elif inspect.iscoroutinefunction(function):
        wrapper = _coroutine(body, opener)
    else:
        wrapper = _function(body, opener)
    return cast(F, functools.wraps(function)(wrapper))


def _argument_namer(function: Callable[..., Any]) -> ArgumentNamer:
    """Return a function that gives a call's arguments by name, or None if there are none."""
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []

    def name_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        given = {k: v for k, v in zip(names, args, strict=False) if k not in ("self", "cls")}
        if len(args) > len(names):
            given["*args"] = args[len(names) :]
        return given | kwargs or None

    return name_arguments


def _interceptable(
    function: Callable[..., Any], name: str, name_arguments: ArgumentNamer
) -> Callable[..., Any]:
    """Return a function that calls the tool, or in a replay, what stands in for it."""
    tools.traced_names.add(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        interceptor = tools.interceptor
        if interceptor is None:
            return function(*args, **kwargs)
        stand_in = interceptor.replace(name, name_arguments(args, kwargs), function)
        return stand_in(*args, **kwargs)

    return call


def _function(function: Callable[..., Any], opener: Opener) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = opener(args, kwargs)
        with Steps(span):
            returned = function(*args, **kwargs)
        return end_with(span, returned)

    return wrapper


def _coroutine(function: Callable[..., Any], opener: Opener) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = opener(args, kwargs)
        with Steps(span):
            returned = await function(*args, **kwargs)
        return end_with(span, returned)

    return wrapper


class Steps:
    """Makes a span current for one stretch of the function, and ends it if that raises.

    `stream_type` says what kind of stream the function gives, if it gives one.
    """

    def __init__(self, span: LiveSpan, stream_type: str | None = None) -> None:
        self.span = span
        self._stream_type = stream_type if span.kind == "tool" else None
        self._item_types: list[tools.Types] = []
        self.yielded: list[Any] | None = None
        self._inner: LiveSpan | None = span
        self._outer: LiveSpan | None = None
        self._generator: FrameType | None = None
        self._omitted = 0
        self._kept_bytes = 0

    def __enter__(self) -> None:
        self._outer = app_span.get()
        app_span.set(self._inner)
        # This span may be older than the block of a generator that consumes it.
        if context.generator_blocks:
            self._generator = context.entering_generator()
        if self._generator is not None:
            context.hold_span_in_generator(self._generator, self.span, self._outer)

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        # A generator may yield inside a block of its own, which must not adopt its consumer.
        self._inner = app_span.get()
        app_span.set(self._outer)
        if self._generator is not None:
            context.release_from_generator(self._generator, self.span)
            self._generator = None
        if error is not None:
            self.finish(error)

    def keep(self, item: Any) -> None:
        """Copy an item that the stream has yielded, for the span's output, within the limits."""
        if not self.span.scope.keeps_content:
            return
        self.yielded = self.yielded or []
        if len(self.yielded) < _MAX_YIELDS and self._kept_bytes < limits.MAX_VALUE_TEXT:
            copies = self.span.scope.snapshot()
            self.yielded.append(copies.take(item))
            self._kept_bytes += copies.size
            if self._stream_type:
                self._item_types.append(tools.types_in(item))
        else:
            self._omitted += 1

    def finish(self, error: BaseException | None = None, returned: Any = None) -> None:
        """End the span, with the items as its output."""
        if self.yielded and self._omitted:
            self.yielded.append(limits.more_items(self._omitted))
        details: dict[str, Any] = {}
        if self._stream_type:
            types = {"": self._stream_type} | tools.of_items(self._item_types)
            details[Attr.PYTHON_TYPES] = tools.under("result", types)
            if returned is not None:
                details["returned"] = returned
        self.span.end(output=self.yielded, error=error, details=details)


def stream(
    function: Callable[..., Any], opener: Opener, is_dropped: Callable[[], bool] | None = None
) -> Callable[..., Any]:
    """Wrap a generator function. If `is_dropped` says so, its generator is let go, not closed."""

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        current = Steps(opener(args, kwargs), "generator")
        step, sent = inner.send, None
        while True:
            with current:
                try:
                    item = step(sent)
                except StopIteration as stop:
                    current.finish(sent if isinstance(sent, GeneratorExit) else None, stop.value)
                    return stop.value
            current.keep(item)
            try:
                step, sent = inner.send, (yield item)
            except BaseException as error:
                if is_dropped and is_dropped():
                    with current:
                        del inner, step
                        raise
                step, sent = inner.throw, error

    return wrapper


def async_stream(
    function: Callable[..., Any], opener: Opener, is_dropped: Callable[[], bool] | None = None
) -> Callable[..., Any]:
    """Like `stream`, for an async generator function."""

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        current = Steps(opener(args, kwargs), "async_generator")
        step, sent = inner.asend, None
        while True:
            with current:
                try:
                    item = await step(sent)
                except StopAsyncIteration:
                    current.finish()
                    return
            current.keep(item)
            try:
                step, sent = inner.asend, (yield item)
            except GeneratorExit:
                # At shutdown the event loop closes both generators, in either order.
                with current:
                    if is_dropped and is_dropped():
                        del inner, step
                    elif not inner.ag_running:
                        await inner.aclose()
                    raise
            except BaseException as error:
                step, sent = inner.athrow, error

    return wrapper


def end_with(span: LiveSpan, returned: Any) -> Any:
    """End a call's span, now or with the stream that it returned. Gives the caller's result."""
    cls = type(returned)
    if cls is GeneratorType or cls is AsyncGeneratorType:
        if _is_fresh(returned):
            return _followed(span, returned)
    elif cls is tuple and _is_from_flask(returned):
        body = returned[0]
        if type(body) is GeneratorType and _is_fresh(body):
            return _followed(span, body), *returned[1:]
        if _end_with_response(span, body):
            return returned
    elif _end_with_response(span, returned):
        return returned
    span.end(output=returned)
    return returned


def _end_with_response(span: LiveSpan, value: Any) -> bool:
    """End the span with a streamed web response. False if `value` is none."""
    if not responses.follow_returned(span, value):
        return False
    # Its pieces are a wire format, and are not kept. The spans within have the answer.
    Steps(span, _WEB_RESPONSE).finish()
    return True


def _is_from_flask(returned: tuple[Any, ...]) -> bool:
    """Whether this is a body or a response, followed by a status or headers, as Flask takes it."""
    if len(returned) not in (2, 3):
        return False
    if type(returned[0]) is not GeneratorType and not responses.is_flask_response(returned[0]):
        return False
    is_in_request = getattr(sys.modules.get("flask"), "has_request_context", bool)
    return bool(is_in_request())


def _is_fresh(generator: Any) -> bool:
    """Whether a wrapper can stand in for a generator: it waits for no `send`, and no `await`."""
    if type(generator) is GeneratorType:
        is_new = inspect.getgeneratorstate(generator) == inspect.GEN_CREATED
        # Flask's `stream_with_context` takes a first step at once, and is only ever iterated.
        is_flasks = generator.gi_code.co_qualname.startswith("stream_with_context.")
        return (is_new or is_flasks) and not inspect.isawaitable(generator)
    frame = generator.ag_frame
    return frame is not None and frame.f_lineno == frame.f_code.co_firstlineno


def _followed(span: LiveSpan, generator: Any) -> Any:
    """Return a generator that runs this one in the span. The app may also hold on to this one."""

    def is_dropped() -> bool:
        # Python clears the weak references to a generator before it closes a dropped one.
        return reference() is None

    wrap = stream if type(generator) is GeneratorType else async_stream
    # With `pop`, the wrapper's frame has the only reference of ours.
    wrapper = wrap([generator].pop, lambda args, kwargs: span, is_dropped)()
    wrapper.__name__ = generator.__name__
    wrapper.__qualname__ = generator.__qualname__
    reference = weakref.ref(wrapper)
    return wrapper
