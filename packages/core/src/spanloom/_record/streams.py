"""Keep a traced function's span current, and open, for as long as its stream runs."""

import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from types import AsyncGeneratorType, FrameType, GeneratorType
from typing import Any

from spanloom._record import generators, responses, result_types
from spanloom._record.context import current as app_span
from spanloom._record.open_span import OpenSpan
from spanloom._schema.attrs import Attr
from spanloom._values import limits

Opener = Callable[[tuple[Any, ...], dict[str, Any]], OpenSpan]

_MAX_YIELDS = 10_000
_WEB_RESPONSE = "streamed web response"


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
            details[Attr.PYTHON_TYPES] = result_types.under("result", types)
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


def end_with(span: OpenSpan, returned: Any) -> Any:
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


def _end_with_response(span: OpenSpan, value: Any) -> bool:
    """False if `value` is no streamed web response."""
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
    """A wrapper could not stand in for one that waits for `send`, or is to be awaited."""
    if type(generator) is GeneratorType:
        is_new = inspect.getgeneratorstate(generator) == inspect.GEN_CREATED
        # Flask's `stream_with_context` takes a first step at once, and is only ever iterated.
        is_flasks = generator.gi_code.co_qualname.startswith("stream_with_context.")
        return (is_new or is_flasks) and not inspect.isawaitable(generator)
    frame = generator.ag_frame
    return frame is not None and frame.f_lineno == frame.f_code.co_firstlineno


def _followed(span: OpenSpan, generator: Any) -> Any:
    """Return a generator that runs this one in the span. The app may also hold on to this one."""

    def is_dropped() -> bool:
        # Python clears the weak references to a generator before it closes a dropped one.
        return reference() is None

    wrap = stream if type(generator) is GeneratorType else async_stream
    # With `pop`, the wrapper's frame has the only reference of ours.
    wrapper = wrap([generator].pop, lambda args, kwargs: span, is_dropped)()
    wrapper.__name__, wrapper.__qualname__ = generator.__name__, generator.__qualname__
    reference = weakref.ref(wrapper)
    return wrapper
