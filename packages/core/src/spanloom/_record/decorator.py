"""`@trace`, for functions, coroutines and both kinds of generator."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from spanloom._record import app_tools
from spanloom._record.blocks import app_kind
from spanloom._record.open_span import OpenSpan
from spanloom._record.parents import open_span
from spanloom._record.streams import Opener, Steps, async_stream, end_with, stream

F = TypeVar("F", bound=Callable[..., Any])
ArgumentNamer = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any] | None]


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

    def opener(args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenSpan:
        return open_span(kind, span_name, input=name_arguments(args, kwargs), actor="app")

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
    app_tools.names.add(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        interceptor = app_tools.interceptor
        if interceptor is None:
            return function(*args, **kwargs)
        stand_in = interceptor.replace(name, name_arguments(args, kwargs), function)
        return stand_in(*args, **kwargs)

    return call


def _function(function: Callable[..., Any], opener: Opener) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with Steps(span := opener(args, kwargs)):
            returned = function(*args, **kwargs)
        return end_with(span, returned)

    return wrapper


def _coroutine(function: Callable[..., Any], opener: Opener) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with Steps(span := opener(args, kwargs)):
            returned = await function(*args, **kwargs)
        return end_with(span, returned)

    return wrapper
