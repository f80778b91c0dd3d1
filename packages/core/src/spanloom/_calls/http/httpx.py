"""Hooks for httpx and httpx2, which carry openai, anthropic, google-genai and LiteLLM."""

import datetime
import functools
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from spanloom._calls.exchanges.exchange import Exchange
from spanloom._calls.http import hooks, interception
from spanloom._calls.http.attempts import Attempt, BodyProxy, Request
from spanloom._calls.http.interception import Capture
from spanloom._patches import Method
from spanloom._safety.guard import guarded


def wrap_send(original: Method) -> Method:
    intercepted = functools.partial(_send_intercepted, original)

    def wrapper(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        send = intercepted if hooks.interceptor else original
        attempt = hooks.begin(_locate, _read, request)
        if attempt is None:
            return send(self, request, *args, **kwargs)
        with attempt:
            response = send(self, request, *args, **kwargs)
        _follow(response, attempt)
        return response

    return wrapper


def wrap_async_send(original: Method) -> Method:
    intercepted = functools.partial(_send_intercepted_async, original)

    async def wrapper(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        send = intercepted if hooks.interceptor else original
        attempt = await hooks.begin_async(_locate, _read, request)
        if attempt is None:
            return await send(self, request, *args, **kwargs)
        with attempt:
            response = await send(self, request, *args, **kwargs)
        _follow(response, attempt)
        return response

    return wrapper


def _locate(request: Any) -> hooks.Route | None:
    try:
        method = request.method
        path = request.url.path
        host = request.url.raw_host.decode()
    except AttributeError:
        return None  # The library has its own error for what is no request.
    return (method, path, host) if type(path) is str else None


def _is_exempt(request: Any) -> bool:
    return request.extensions.get("spanloom") is False


def _read(request: Any) -> Request | None:
    if _is_exempt(request):
        return None
    return Request(request.method, str(request.url), _body_of(request), request.headers)


def _body_of(request: Any) -> Any:
    form = getattr(request.stream, "fields", None)
    if form is not None:
        # Files are named, and never read.
        return {field.name: getattr(field, "value", None) for field in form}
    try:
        return request.content
    except RuntimeError:
        return b""  # It comes from an iterator, which must not be consumed.


@guarded
def _follow(response: Any, attempt: Attempt) -> None:
    """Have the attempt see the reply as the app reads it."""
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
    """Decode a body with the library's own decoders, which it has offered the server."""
    copy = response_class(200, headers={"content-encoding": encoding}, content=chunks)
    return copy.iter_bytes()  # type: ignore[no-any-return]


class _Stream(BodyProxy):
    def __iter__(self) -> Iterator[bytes]:
        return self._noting(self.__wrapped__)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._noting_async(self.__wrapped__)

    def close(self) -> None:
        self._self_attempt.end()
        self.__wrapped__.close()

    async def aclose(self) -> None:
        self._self_attempt.end()
        await self.__wrapped__.aclose()


def _send_intercepted(original: Method, client: Any, request: Any, *args: Any, **kw: Any) -> Any:
    if not _is_covered(client, request):
        return original(client, request, *args, **kw)
    capture = Capture(request.method, str(request.url), request.read(), request.headers)
    if capture.answer is None:
        with capture:
            response = original(client, _request_to_send(request, capture), *args, **kw)
        _follow(response, capture)
        return response
    response = _replayed_response(client, request, capture.answer, _chunks)
    for hook in client.event_hooks["response"]:
        hook(response)
    if not kw.get("stream"):
        response.read()
    return response


async def _send_intercepted_async(
    original: Method, client: Any, request: Any, *args: Any, **kw: Any
) -> Any:
    if not _is_covered(client, request):
        return await original(client, request, *args, **kw)
    capture = Capture(request.method, str(request.url), await request.aread(), request.headers)
    if capture.answer is None:
        with capture:
            response = await original(client, _request_to_send(request, capture), *args, **kw)
        _follow(response, capture)
        return response
    if not capture.answer.status:
        await interception.wait_to_be_cancelled(capture.answer)
    response = _replayed_response(client, request, capture.answer, _chunks_async)
    for hook in client.event_hooks["response"]:
        await hook(response)
    if not kw.get("stream"):
        await response.aread()
    return response


def _is_covered(client: Any, request: Any) -> bool:
    if not hasattr(request, "extensions") or _is_exempt(request):
        return False
    # A test client's requests go to an app in this process, which makes its own calls.
    if hasattr(getattr(client, "_transport", None), "app"):
        return False
    return interception.covers(request.method, str(request.url), request.headers)


def _request_to_send(request: Any, capture: Capture) -> Any:
    if not capture.is_changed:
        return request
    return type(request)(
        request.method,
        capture.exchange.url,
        headers=[pair for pair in request.headers.raw if pair[0].lower() != b"content-length"],
        content=capture.exchange.body,
        extensions=request.extensions,
    )


def _replayed_response(
    client: Any, request: Any, answer: Exchange, chunks: Callable[..., Any]
) -> Any:
    packages = (cls.__module__.partition(".")[0] for cls in type(client).__mro__)
    library = sys.modules[next(name for name in packages if name in ("httpx", "httpx2"))]
    failure = interception.failure_of(answer, library, library.TransportError)
    error = failure("the recorded reply broke off here") if failure else None
    if error and not answer.status:
        raise error
    response = library.Response(
        answer.status,
        headers=interception.replayed_headers(answer),
        content=chunks(answer, error),
        request=request,
    )
    response.elapsed = datetime.timedelta()
    return response


def _chunks(answer: Exchange, error: Exception | None) -> Iterator[bytes]:
    yield answer.reply
    if error:
        raise error


async def _chunks_async(answer: Exchange, error: Exception | None) -> AsyncIterator[bytes]:
    yield answer.reply
    if error:
        await interception.wait_to_be_cancelled(answer)
        raise error
