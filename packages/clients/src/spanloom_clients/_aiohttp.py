"""aiohttp, which google-genai prefers for async calls."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from spanloom.adapter import find_api, guarded
from spanloom_clients._attempts import Attempt
from spanloom_clients._background import in_background
from spanloom_clients._proxies import BodyProxy
from spanloom_clients._requests import Details, Route, attempt_for, host_in


class _Request(NamedTuple):
    method: Any
    url: Any
    options: dict[str, Any]


def wrap_request(request: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any, method: Any, url: Any, *args: Any, **kwargs: Any) -> Any:
        pending = request(self, method, url, *args, **kwargs)
        watched = _request_to_watch(pending, method, url, kwargs)
        return pending if watched is None else type(pending)(_send(pending, watched))

    return wrapper


@guarded
def _request_to_watch(
    pending: Any, method: Any, url: Any, options: dict[str, Any]
) -> _Request | None:
    # A test's stand-in for the method may return anything.
    if not type(pending).__module__.startswith("aiohttp"):
        return None
    request = _Request(method, url, options)
    return request if in_background or find_api(*_locate(request)) else None


async def _send(pending: Any, request: _Request) -> Any:
    try:
        attempt = attempt_for(request, _locate, _read)
    except BaseException:
        pending.close()
        raise
    if attempt is None:
        return await pending
    with attempt:
        response = await pending
    follow(response, attempt)
    return response


def _locate(request: _Request) -> Route:
    url = str(request.url).partition("?")[0]
    return str(request.method).upper(), url, host_in(url)


def _read(request: _Request) -> Details:
    body = request.options.get("json") or request.options.get("data")
    body = body.encode(errors="replace") if isinstance(body, str) else body
    return str(request.url), body if isinstance(body, bytes | dict) else b"", {}


@guarded
def follow(response: Any, attempt: Attempt) -> None:
    attempt.respond(response.status, response.headers, None)
    response.content = _Content(response.content, attempt)


class _Content(BodyProxy):
    """aiohttp has inflated these bytes already."""

    async def _note(self, reading: Awaitable[bytes]) -> bytes:
        try:
            chunk = await reading
        except BaseException as error:
            self._stop(error)
            raise
        self._attempt.add(chunk)
        if self._body.at_eof():
            self._attempt.end(reached_end=True)
        return chunk

    async def read(self, n: int = -1) -> bytes:
        return await self._note(self._body.read(n))

    async def readany(self) -> bytes:
        return await self._note(self._body.readany())

    async def readline(self, **options: Any) -> bytes:
        return await self._note(self._body.readline(**options))

    def iter_any(self) -> AsyncIterator[bytes]:
        return self._noting_async(self._body.iter_any())

    def iter_chunked(self, n: int) -> AsyncIterator[bytes]:
        return self._noting_async(self._body.iter_chunked(n))

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._noting_async(self._body)

    def set_exception(self, *arguments: Any) -> None:
        """This is how the response tells its body that it is released or closed."""
        self._attempt.end()
        self._body.set_exception(*arguments)
