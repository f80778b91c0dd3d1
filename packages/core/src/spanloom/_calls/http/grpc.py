"""Hooks in gRPC, for the methods of model providers. Their replies are not read.

An interceptor must be given when a channel is made, before any of its methods is known, and then
changes how every call on that channel runs. So these hooks stand where a stub asks its channel
for a method, and hand all others on untouched.
"""

import sys
import weakref
from collections.abc import AsyncIterator
from typing import Any

import wrapt

from spanloom._calls.http import hooks, interception
from spanloom._calls.http.hooks import Finish
from spanloom._calls.providers.routes import is_billed_grpc
from spanloom._patches import Method
from spanloom._safety.guard import guarded


class _BilledMethod(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """One of a stub's methods."""

    def __init__(self, method: Any, name: str) -> None:
        super().__init__(method)
        self._self_name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._self_name, self.__wrapped__, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        if name in ("with_call", "future"):
            return _BilledMethod(found, self._self_name)
        return found


def _call(name: str, method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    request = args[0] if args else kwargs.get("request")
    if hooks.interceptor:
        interception.announce("a gRPC call")
    finish = hooks.guard_but_refusal(_begin, name, request)
    if finish is None:
        return method(*args, **kwargs)
    try:
        result = method(*args, **kwargs)
    except BaseException as error:
        finish(error)
        raise
    stand_in = _follow(result, finish)
    return result if stand_in is None else stand_in


def _begin(name: str, request: object) -> Finish | None:
    listener = hooks.listener
    finish = listener.grpc_call(name, _model_of(request)) if listener else None
    return finish and guarded(finish)


def _model_of(request: object) -> str | None:
    for field in "model", "endpoint":
        named = getattr(request, field, None)
        if isinstance(named, str) and named:
            return named.rpartition("models/")[2]
    return None


@guarded
def _follow(result: Any, finish: Finish) -> "_AsyncStream | None":
    """Finish when the call does. For an async stream, return the stand-in that the app must get.

    A stream is cancelled when it is dropped, so none may be held.
    """
    if hasattr(result, "__aiter__"):
        return _AsyncStream(result, finish)
    if hasattr(result, "__next__") and hasattr(result, "add_callback"):
        stream = weakref.ref(result)
        # A callback that raises would end the thread that serves the whole channel.
        on_end = guarded(lambda: _finish(stream(), finish))
        if not result.add_callback(on_end):
            _finish(result, finish)
    elif hasattr(result, "add_done_callback"):
        result.add_done_callback(guarded(lambda call: _finish(call, finish)))
    else:
        finish(None)
    return None


def _finish(call: Any, finish: Finish) -> None:
    if call is None or not call.done() or call.cancelled():
        finish(GeneratorExit())
    elif hasattr(call, "exception"):
        finish(call.exception())
    else:
        finish(_async_error(call))


def _async_error(call: Any) -> BaseException | None:
    """Give the error of a call of `grpc.aio` that has ended."""
    grpc = sys.modules["grpc"]
    code = None
    try:
        # The code has to be awaited, but an ended call gives it at the first step.
        call.code().send(None)
    except StopIteration as result:
        code = result.value
    if code is grpc.StatusCode.OK:
        return None
    error: BaseException = grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata())
    return error


class _AsyncStream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A stream of `grpc.aio`, which is watched as it is read.

    A callback would hold it, and so keep older releases of gRPC from cancelling it when dropped.
    """

    def __init__(self, call: Any, finish: Finish) -> None:
        super().__init__(call)
        self._self_finish = weakref.finalize(self, guarded(_finish), call, finish)
        self._self_finish.atexit = False

    async def __aiter__(self) -> AsyncIterator[Any]:
        try:
            async for message in self.__wrapped__:
                yield message
        finally:
            self._finish_if_done()

    async def read(self) -> Any:
        try:
            return await self.__wrapped__.read()
        finally:
            self._finish_if_done()

    async def wait_for_connection(self) -> Any:
        try:
            return await self.__wrapped__.wait_for_connection()
        finally:
            self._finish_if_done()

    def cancel(self) -> Any:
        try:
            return self.__wrapped__.cancel()
        finally:
            self._finish_if_done()

    @guarded
    def _finish_if_done(self) -> None:
        if self.__wrapped__.done():
            self._self_finish()


def wrap_channel_method(original: Method) -> Method:
    """Wrap `unary_unary`, or one of its three siblings."""

    def wrapper(self: Any, method: Any, *args: Any, **kwargs: Any) -> Any:
        found = original(self, method, *args, **kwargs)
        return _watched_method(found, method) or found

    return wrapper


@guarded
def _watched_method(method: Any, name: object) -> _BilledMethod | None:
    if isinstance(name, str) and is_billed_grpc(name):
        return _BilledMethod(method, name)
    return None
