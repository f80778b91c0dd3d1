"""The functions and blocks that the app traces with `kind="tool"`."""

import contextlib
import inspect
import typing
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Set
from typing import Any

import msgspec

from spanloom.adapter import intercept_tools
from spanloom_replay._process.tools import calls
from spanloom_replay._process.tools.values import Types, exception_of, value_or_stop
from spanloom_replay._protocol import ToolResult

names: Set[str] = frozenset()
"""Those of the traced functions."""


@contextlib.contextmanager
def intercepted() -> Iterator[None]:
    """Answer the traced functions, for the length of a block."""
    global names
    with intercept_tools(_Interceptor()) as names:
        yield


class _Interceptor:
    def replace(
        self, name: str, arguments: Any, function: Callable[..., Any]
    ) -> Callable[..., Any]:
        result = calls.result_of("function", name, None, arguments)
        if result is None:
            return _marked_as_running(function)
        answer = _Answer(name, function, result)
        recorded_as = result.types.get("result")
        if inspect.isasyncgenfunction(function):
            return answer.async_generator
        if inspect.isgeneratorfunction(function):
            return answer.generator
        give = answer.value
        if recorded_as == "async_generator":
            give = answer.async_generator
        elif recorded_as == "generator":
            give = answer.generator

        async def give_when_awaited(*args: Any, **kwargs: Any) -> Any:
            return give()

        return give_when_awaited if inspect.iscoroutinefunction(function) else give

    def enter(self, name: str) -> None:
        reason = (
            f"the tool {name} is a `with` block, which cannot be skipped. "
            'A function with @spanloom.trace(kind="tool") is answered from the recording'
        )
        calls.stop_unless_allowed(name, reason)


def _marked_as_running(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with calls.running():
            return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with calls.running():
            return await function(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(function) else call


class _Answer:
    """Stands in for one call. Each method takes the call's arguments, and ignores them."""

    def __init__(self, name: str, function: Callable[..., Any], result: ToolResult) -> None:
        self._name = name
        self._function = function
        self._result = result
        self._types = Types.of(result, "result")

    def value(self, *args: Any, **kwargs: Any) -> Any:
        # A span can fail or pause without an exception, as when it returns an MCP error.
        if self._result.output is None and "result" not in self._result.types:
            self._end()
        if self._types.name is None:
            return self._by_annotation(self._result.output)
        return value_or_stop(self._name, self._result.output, self._types)

    def generator(self, *args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        items = self._result.output or []
        if not isinstance(items, list):
            calls.stop(self._name, f"the recording lacks what the tool {self._name} yielded")
        if not self._result.is_stream:
            self._note_plain_data()
        for place, item in enumerate(items):
            yield value_or_stop(self._name, item, self._types.of_item(place))
        self._end()
        returned = self._result.attrs.get("returned")
        return value_or_stop(self._name, returned, Types.of(self._result, "returned"))

    async def async_generator(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        for item in self.generator():
            yield item

    def _end(self) -> None:
        """Raise what the tool raised, or stop if the recording does not say how it ended."""
        status = self._result.status
        if status in ("error", "blocked"):
            raise exception_of(self._name, self._result)
        if status != "ok":
            reason = f"the recorded call of the tool {self._name} was {status} before its end"
            calls.stop(self._name, reason)

    def _by_annotation(self, value: Any) -> Any:
        """Convert a result whose classes were not noted, as by an older release."""
        expected = Any
        with contextlib.suppress(Exception):
            expected = typing.get_type_hints(self._function).get("return", Any)
        if expected is Any:
            self._note_plain_data()
            return value
        try:
            return msgspec.convert(value, expected, dec_hook=_validated)
        except (TypeError, ValueError, msgspec.ValidationError):
            reason = f"the recorded result of the tool {self._name} is no {expected!r}"
            calls.stop(self._name, reason)

    def _note_plain_data(self) -> None:
        calls.note(
            f"the recording does not say which classes the tool {self._name} returned, "
            "so the app gets plain data"
        )


def _validated(cls: Any, value: Any) -> Any:
    if not hasattr(cls, "model_validate"):
        raise TypeError(cls)
    return cls.model_validate(value)
