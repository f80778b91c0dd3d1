"""The hook for aiohttp, which google-genai prefers for async calls."""

import asyncio
import functools
import json
from collections.abc import AsyncIterator, Awaitable
from http.client import responses
from typing import Any

import aiohttp
from aiohttp.base_protocol import BaseProtocol
from multidict import CIMultiDict, CIMultiDictProxy

from spanloom._calls.exchanges.exchange import Exchange
from spanloom._calls.http import hooks, interception
from spanloom._calls.http.attempts import Attempt, BodyProxy, Request
from spanloom._patches import Method
from spanloom._safety.guard import guarded

_NO_LIMIT = 2**40


def wrap_request(original: Method) -> Method:
    """Wrap `_request`, since `post` and the like do not pass through the public `request`."""
    intercepted = functools.partial(_send_intercepted, original)

    async def wrapper(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        send = intercepted if hooks.interceptor else original
        attempt = await hooks.begin_async(_locate, _read, self, method, str_or_url, options)
        if attempt is None:
            return await send(self, method, str_or_url, **options)
        with attempt:
            response = await send(self, method, str_or_url, **options)
        _follow(response, attempt)
        return response

    return wrapper


def _locate(session: Any, method: str, address: Any, options: dict[str, Any]) -> hooks.Route | None:
    url = str(address)
    if "://" not in url:
        url = str(_url_of(session, address, options))
    return hooks.route_of(method, url)


def _read(session: Any, method: str, address: Any, options: dict[str, Any]) -> Request | None:
    url = _url_of(session, address, options)
    headers = _headers_of(session, options)
    if url is None or headers is None:
        return None
    return Request(method.upper(), str(url), _body_of(options), headers)


def _url_of(session: Any, address: Any, options: dict[str, Any]) -> Any:
    try:
        return session._build_url(address).extend_query(options.get("params"))
    except (TypeError, ValueError):
        return None  # The library has its own errors for a request that it cannot build.


def _headers_of(session: Any, options: dict[str, Any]) -> CIMultiDict[str] | None:
    headers = CIMultiDict(session.headers)
    try:
        headers.update(options.get("headers") or {})
    except (TypeError, ValueError):
        return None
    return headers


def _body_of(options: dict[str, Any]) -> bytes:
    if options.get("json") is None:
        return hooks.bytes_of(options.get("data"))
    return json.dumps(options["json"], default=str).encode()


@guarded
def _follow(response: Any, attempt: Attempt) -> None:
    """Have the attempt see the reply as the app reads it."""
    attempt.respond(response.status, response.headers, None)
    response.content = _Content(response.content, attempt)


class _Content(BodyProxy):
    """Stands in for `response.content`, whose bytes aiohttp has inflated already."""

    async def _note(self, reading: Awaitable[bytes]) -> bytes:
        try:
            chunk = await reading
        except BaseException as error:
            self._stop(error)
            raise
        self._self_attempt.add(chunk)
        if self.__wrapped__.at_eof():
            self._self_attempt.end(reached_end=True)
        return chunk

    async def read(self, n: int = -1) -> bytes:
        return await self._note(self.__wrapped__.read(n))

    async def readany(self) -> bytes:
        return await self._note(self.__wrapped__.readany())

    async def readline(self, **options: Any) -> bytes:
        return await self._note(self.__wrapped__.readline(**options))

    async def readuntil(self, *args: Any, **options: Any) -> bytes:
        return await self._note(self.__wrapped__.readuntil(*args, **options))

    async def readchunk(self) -> tuple[bytes, bool]:
        chunk, ends_http_chunk = await self.__wrapped__.readchunk()
        self._self_attempt.add(chunk)
        if self.__wrapped__.at_eof():
            self._self_attempt.end(reached_end=True)
        return chunk, ends_http_chunk

    def iter_any(self) -> AsyncIterator[bytes]:
        return self._noting_async(self.__wrapped__.iter_any())

    def iter_chunked(self, n: int) -> AsyncIterator[bytes]:
        return self._noting_async(self.__wrapped__.iter_chunked(n))

    def iter_chunks(self) -> Any:
        return aiohttp.streams.ChunkTupleAsyncStreamIterator(self)  # type: ignore[arg-type]

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._noting_async(self.__wrapped__)

    def set_exception(self, *arguments: Any) -> None:
        """End the attempt. This is how a response tells its body that it is released or closed."""
        self._self_attempt.end()
        self.__wrapped__.set_exception(*arguments)


async def _send_intercepted(
    original: Method, session: Any, method: str, address: Any, **options: Any
) -> Any:
    url = _url_of(session, address, options)
    headers = _headers_of(session, options)
    if url is None or headers is None or not interception.covers(method.upper(), str(url), headers):
        return await original(session, method, address, **options)
    capture = interception.Capture(method.upper(), str(url), _body_of(options), headers)
    if capture.answer is not None:
        response = await _replayed_response(method, url, capture.answer)
        if options.get("raise_for_status", session.raise_for_status) is True:
            response.raise_for_status()
        return response
    if capture.is_changed:
        address = capture.exchange.url
        headers["content-type"] = "application/json"
        options.update(data=capture.exchange.body, json=None, params=None, headers=headers)
    with capture:
        response = await original(session, method, address, **options)
    _follow(response, capture)
    return response


async def _replayed_response(method: str, url: Any, answer: Exchange) -> aiohttp.ClientResponse:
    if not answer.status:
        await interception.wait_to_be_cancelled(answer)
        raise aiohttp.ServerTimeoutError(interception.NO_REPLY)
    return _ReplayedResponse(method, url, answer)


class _NoConnection(BaseProtocol):
    """With no connection, there is no reading to pause."""

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, *args: Any, **kwargs: Any) -> None:
        pass


class _ReplayedResponse(aiohttp.ClientResponse):
    """A response with a recorded reply. Its base's constructor would need a connection."""

    def __init__(self, method: str, url: Any, answer: Exchange) -> None:
        loop = asyncio.get_running_loop()
        self._loop = loop
        self._cache = {}
        self._traces = []
        self._url = self._real_url = url
        self._headers = CIMultiDictProxy(CIMultiDict(interception.replayed_headers(answer)))
        self._request_info = aiohttp.RequestInfo(url, method, CIMultiDictProxy(CIMultiDict()), url)
        self.method = method
        self.status = answer.status
        self.reason = responses.get(answer.status, "")
        self.content = aiohttp.StreamReader(_NoConnection(loop), _NO_LIMIT, loop=loop)
        self.content.feed_data(answer.reply)
        self.content.feed_eof()
