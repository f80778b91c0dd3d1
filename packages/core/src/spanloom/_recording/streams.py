"""Keep a traced function's span current, and open, for as long as its stream runs."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Sequence
from types import AsyncGeneratorType, FrameType, GeneratorType
from typing import Any

from spanloom._recording import generators, result_types
from spanloom._recording.context import current as app_span
from spanloom._recording.open_span import OpenSpan
from spanloom._safety.guard import guarded
from spanloom._values import limits

Opener = Callable[[tuple[Any, ...], dict[str, Any]], OpenSpan]

_MAX_YIELDS = 10_000
_WEB_RESPONSE = "streamed web response"
_GENERATORS = (GeneratorType, AsyncGeneratorType)
_BODIES = {"starlette.responses": "body_iterator", "werkzeug.wrappers.response": "response"}
"""By the module of a web response's base class, the attribute that holds its body."""


class Steps:
    """Makes a span current for one stretch of the function, and ends it if that raises.

    `stream_type` says what kind of stream the function gives, if it gives one.
    """

    def __init__(self, span: OpenSpan, stream_type: str | None = None) -> None:
        self.span = span
        self._stream_type = stream_type if span.kind == "tool" else None
        self._item_types: list[result_types.Types] = []
        self.yielded: list[Any] | None = None
        self._inner: OpenSpan | None = span
        self._outer: OpenSpan | None = None
        self._generator: FrameType | None = None
        self._omitted = self._kept_bytes = 0

    def __enter__(self) -> None:
        self._outer = app_span.get()
        app_span.set(self._inner)
        # This span may be older than the block of a generator that consumes it.
        if generators.held and (generator := generators.entering_generator()):
            self._generator = generator
            generators.hold_span(generator, self.span, self._outer)

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        # A generator may yield inside a block of its own, which must not adopt its consumer.
        self._inner = app_span.get()
        app_span.set(self._outer)
        if self._generator is not None:
            generators.release(self._generator, self.span)
            self._generator = None
        if error is not None:
            self.finish(error)

    def keep(self, item: Any) -> None:
        if not self.span._scope.keeps_content:
            return
        self.yielded = self.yielded or []
        if len(self.yielded) < _MAX_YIELDS and self._kept_bytes < limits.MAX_VALUE_TEXT:
            copies = self.span._scope.snapshot()
            self.yielded.append(copies.take(item))
            self._kept_bytes += copies.size
            if self._stream_type:
                self._item_types.append(result_types.types_in(item))
        else:
            self._omitted += 1

    def finish(self, error: BaseException | None = None, returned: Any = None) -> None:
        if self.yielded and self._omitted:
            self.yielded.append(limits.more_items(self._omitted))
        details: dict[str, Any] = {}
        if self._stream_type:
            types = {"": self._stream_type} | result_types.of_items(self._item_types)
            details[result_types.TYPES] = result_types.under("result", types)
            if returned is not None:
                details["returned"] = returned
        self.span.end(output=self.yielded, error=error, details=details)


def stream(function: Callable[..., Any], opener: Opener, keeps: bool = True) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        current = Steps(opener(args, kwargs), "generator" if keeps else _WEB_RESPONSE)
        step, sent = inner.send, None
        while True:
            with current:
                try:
                    item = step(sent)
                except StopIteration as stop:
                    current.finish(sent if isinstance(sent, GeneratorExit) else None, stop.value)
                    return stop.value
            if keeps:
                current.keep(item)
            try:
                step, sent = inner.send, (yield item)
            except BaseException as error:
                step, sent = inner.throw, error

    return wrapper


def async_stream(
    function: Callable[..., Any], opener: Opener, keeps: bool = True
) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        current = Steps(opener(args, kwargs), "async_generator" if keeps else _WEB_RESPONSE)
        step, sent = inner.asend, None
        while True:
            with current:
                try:
                    item = await step(sent)
                except StopAsyncIteration:
                    current.finish()
                    return
            if keeps:
                current.keep(item)
            try:
                step, sent = inner.asend, (yield item)
            except GeneratorExit:
                # At shutdown the event loop closes both generators, in either order.
                with current:
                    if not inner.ag_running:
                        await inner.aclose()
                    raise
            except BaseException as error:
                step, sent = inner.athrow, error

    return wrapper


def end_with(span: OpenSpan, returned: list[Any]) -> Any:
    """End the span of a call, now or with the stream that it returned. Gives the caller's result.

    The result comes in a list, so that its references can be counted.
    """
    cls: type = type(returned[0])
    if cls is GeneratorType or cls is AsyncGeneratorType:
        if _can_wrap(returned):
            return _followed(span, returned[0], keeps=True)
    elif cls is tuple and len(returned[0]) in (2, 3) and _is_from_flask(returned[0]):
        # Flask takes a status and headers after the body.
        if type(returned[0][0]) is not GeneratorType:
            if _follow_body(span, returned[0]):
                return returned[0]
        elif sys.getrefcount(returned[0]) == 2 and _can_wrap(returned[0]):
            return _followed(span, returned[0][0], keeps=True), *returned[0][1:]
    elif type(cls) is type and _body_attribute(cls) and _follow_body(span, returned):
        return returned[0]
    span.end(output=returned[0])
    return returned[0]


def _can_wrap(holder: Sequence[Any]) -> bool:
    """To drop our wrapper closes the generator, which must not be anyone else's."""
    return sys.getrefcount(holder[0]) == 2 and _is_fresh(holder[0])


def _is_from_flask(returned: tuple[Any, ...]) -> bool:
    first: type = type(returned[0])
    if first is not GeneratorType and not (type(first) is type and _body_attribute(first)):
        return False
    is_in_request = getattr(sys.modules.get("flask"), "has_request_context", bool)
    return bool(is_in_request())


@guarded
def _follow_body(span: OpenSpan, holder: Sequence[Any]) -> bool:
    """Its pieces are a wire format, and are not kept. The spans within have the answer."""
    # A response that the app keeps may be sent again, and a generator runs only once.
    is_kept = sys.getrefcount(holder[0]) > 2
    cls: type = type(response := holder[0])
    name = _body_attribute(cls) or ""
    if type(body := getattr(response, name, None)) in _GENERATORS:
        setattr(response, name, _followed(span, body, keeps=False))
    elif name == "body_iterator" and isinstance(body, AsyncIterable) and not is_kept:
        # Starlette only ever iterates over it. A WSGI server also closes a body, or sends its file.
        setattr(response, name, _followed(span, _pieces(body), keeps=False))
    else:
        return False
    return True


async def _pieces(body: AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    async for piece in body:
        yield piece


@functools.lru_cache(maxsize=256)
def _body_attribute(cls: type) -> str | None:
    modules = (str(getattr(each, "__module__", "")) for each in cls.__mro__)
    return next(filter(None, map(_BODIES.get, modules)), None)


def _is_fresh(generator: Any) -> bool:
    """A wrapper could not stand in for one that waits for `send`, or is to be awaited."""
    if type(generator) is GeneratorType:
        is_new = inspect.getgeneratorstate(generator) == inspect.GEN_CREATED
        # Flask's `stream_with_context` takes a first step at once, and is only ever iterated.
        is_flasks = generator.gi_code.co_qualname.startswith("stream_with_context.")
        return (is_new or is_flasks) and not inspect.isawaitable(generator)
    frame = generator.ag_frame
    return frame is not None and frame.f_lineno == frame.f_code.co_firstlineno


def _followed(span: OpenSpan, generator: Any, keeps: bool) -> Any:
    wrap = stream if type(generator) is GeneratorType else async_stream
    wrapper = wrap(lambda: generator, lambda args, kwargs: span, keeps)()
    wrapper.__name__, wrapper.__qualname__ = generator.__name__, generator.__qualname__
    return wrapper
