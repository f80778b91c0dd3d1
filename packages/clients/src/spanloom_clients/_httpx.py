"""httpx and httpx2, which carry openai, anthropic, google-genai and LiteLLM."""

import functools
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from spanloom.adapter import guarded
from spanloom_clients import _patches
from spanloom_clients._attempts import Attempt
from spanloom_clients._proxies import BodyProxy
from spanloom_clients._requests import Details, Route, attempt_for


def wrap_send(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        send = _patches.intercepted(original, "httpx.send")
        if (attempt := attempt_for(request, _locate, _read)) is None:
            return send(self, request, *args, **kwargs)
        with attempt:
            response = send(self, request, *args, **kwargs)
        follow(response, attempt)
        return response

    return wrapper


def wrap_async_send(original: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        send = _patches.intercepted(original, "httpx.send_async")
        if (attempt := attempt_for(request, _locate, _read)) is None:
            return await send(self, request, *args, **kwargs)
        with attempt:
            response = await send(self, request, *args, **kwargs)
        follow(response, attempt)
        return response

    return wrapper


def _locate(request: Any) -> Route | None:
    try:
        method, url = request.method, request.url
        path = url.path
        host = url.raw_host.decode() if method == "POST" else ""
    except AttributeError:
        return None  # The library has its own error for what is no request.
    return (method, path, host) if type(path) is str else None


def _read(request: Any) -> Details | None:
    if request.extensions.get("spanloom") is False:
        return None
    if (form := getattr(request.stream, "fields", None)) is not None:
        # Files are named, and never read.
        body: Any = {field.name: getattr(field, "value", None) for field in form}
    else:
        try:
            body = request.content
        except RuntimeError:
            body = b""  # It comes from an iterator, which must not be consumed.
    return str(request.url), body, request.headers


@guarded
def follow(response: Any, attempt: Attempt) -> None:
    if response.is_closed:
        attempt.respond(response.status_code, response.headers, None)
        try:
            attempt.add(response.content)
        except RuntimeError:
            attempt.end()  # An event hook has closed it unread.
        attempt.end(reached_end=True)
        return
    encoding = response.headers.get("content-encoding")
    inflate = functools.partial(_inflate, type(response), encoding) if encoding else None
    attempt.respond(response.status_code, response.headers, inflate)
    response.stream = _Stream(response.stream, attempt)


def _inflate(response_class: Any, encoding: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """With the library's own decoders, which are those that it asked the server for."""
    copy = response_class(200, headers={"content-encoding": encoding}, content=chunks)
    return copy.iter_bytes()  # type: ignore[no-any-return]


class _Stream(BodyProxy):
    def __iter__(self) -> Iterator[bytes]:
        return self._noting(self._body)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._noting_async(self._body)

    def close(self) -> None:
        self._attempt.end()
        self._body.close()

    async def aclose(self) -> None:
        self._attempt.end()
        await self._body.aclose()
