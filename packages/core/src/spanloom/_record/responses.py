"""Carry the context into the streams and background tasks of Starlette, Flask and Django."""

import functools
from collections.abc import AsyncIterable, Callable, Iterable, Sized
from types import AsyncGeneratorType, GeneratorType, ModuleType
from typing import Any

from spanloom._patches import Method, when_imported, wrap_method, wrap_setter
from spanloom._record.handoffs import capture
from spanloom._record.holds import AsyncBody, HeldBody, Hold, Source, held_body
from spanloom._record.open_span import OpenSpan
from spanloom._safety.guard import guarded

_STARLETTE = "starlette.responses"
_WERKZEUG = "werkzeug.wrappers.response"
_DJANGO = "django.http.response"
_TASK_HOLD = "_spanloom_hold"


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
        with hold:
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
        with hold:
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
def follow_returned(span: OpenSpan, value: Any) -> bool:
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
