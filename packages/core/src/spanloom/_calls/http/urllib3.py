"""Hooks for urllib3, and for requests and botocore, which are built on it."""

import functools
import io
import sys
from collections.abc import Iterator
from typing import Any

from spanloom._calls.exchanges.exchange import Exchange
from spanloom._calls.http import hooks, interception
from spanloom._calls.http.attempts import Attempt, BodyProxy, Request
from spanloom._calls.http.interception import Capture
from spanloom._patches import Method
from spanloom._safety.guard import guarded

_STACK = "urllib3"


class _RawBody(BodyProxy):
    """Stands in for a response of urllib3."""

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._noting(self.__wrapped__.stream(*args, **kwargs))

    def read_chunked(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._noting(self.__wrapped__.read_chunked(*args, **kwargs))

    def __iter__(self) -> Iterator[bytes]:
        return self._noting(self.__wrapped__)

    def read(self, *args: Any, **kwargs: Any) -> bytes:
        return self._read_with(self.__wrapped__.read, *args, **kwargs)

    def read1(self, *args: Any, **kwargs: Any) -> bytes:
        return self._read_with(self.__wrapped__.read1, *args, **kwargs)

    def readline(self, *args: Any) -> bytes:
        return self._read_with(self.__wrapped__.readline, *args)

    def _read_with(self, read: Method, *args: Any, **kwargs: Any) -> bytes:
        chunk = self._noting_read(read, *args, **kwargs)
        if self.__wrapped__.closed:
            self._self_attempt.end(reached_end=True)
        return chunk

    def close(self) -> None:
        self._self_attempt.end()
        self.__wrapped__.close()


def _take_whole(attempt: Attempt, body: bytes) -> None:
    attempt.add(body)
    attempt.end(reached_end=True)


def _replayed_body(answer: Exchange) -> Any:
    headers = interception.replayed_headers(answer)
    # A length that is never reached makes a reply break off where it did.
    headers["content-length"] = str(len(answer.reply) + (answer.ending == "broken"))
    response_class = sys.modules["urllib3"].HTTPResponse
    return response_class(io.BytesIO(answer.reply), headers, answer.status, preload_content=False)


def _read_prepared(request: Any) -> Request:
    """Read a request that requests or botocore has prepared."""
    body = hooks.bytes_of(request.body)
    return Request(request.method, str(request.url), body, request.headers, _STACK)


def _capture_of(request: Any) -> Capture | None:
    """Return None for a prepared request that no interceptor covers."""
    if not interception.covers(request.method, request.url, request.headers):
        return None
    return Capture(request.method, request.url, hooks.bytes_of(request.body), request.headers)


def wrap_urlopen(urlopen: Method) -> Method:
    def wrapper(self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        attempt = hooks.begin(_locate_in_pool, _read_in_pool, self, method, url, args, kwargs)
        if attempt is None:
            return urlopen(self, method, url, *args, **kwargs)
        with attempt:
            response = urlopen(self, method, url, *args, **kwargs)
        return _follow_pool(response, attempt, kwargs.get("preload_content", True)) or response

    return wrapper


def _url_in_pool(pool: Any, url: str) -> str:
    if not url.startswith("/"):
        return url
    port = "" if pool.port in (None, 80, 443) else f":{pool.port}"
    return f"{pool.scheme}://{pool.host}{port}{url}"


def _locate_in_pool(pool: Any, method: str, url: str, *options: object) -> hooks.Route:
    return hooks.route_of(method, _url_in_pool(pool, str(url)))


def _read_in_pool(
    pool: Any, method: str, url: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Request | None:
    options = dict(zip(("body", "headers"), args, strict=False)) | kwargs
    body = hooks.bytes_of(options.get("body"))
    headers = hooks.in_lower_case(options.get("headers"))
    return Request(method.upper(), _url_in_pool(pool, url), body, headers, _STACK)


@guarded
def _follow_pool(response: Any, attempt: Attempt, is_preloaded: bool) -> Any:
    """Return the response for the app, through which the attempt sees the reply."""
    attempt.respond(response.status, response.headers, None)
    if not is_preloaded:
        return _RawBody(response, attempt)
    _take_whole(attempt, response.data)
    return response


def wrap_session_send(send: Method) -> Method:
    def wrapper(self: Any, request: Any, **kwargs: Any) -> Any:
        attempt = hooks.begin(_locate_prepared, _read_prepared, request)
        if attempt is None:
            return send(self, request, **kwargs)
        with attempt:
            response = send(self, request, **kwargs)
        _follow_requests(response, attempt, kwargs.get("stream", self.stream))
        return response

    return wrapper


def _locate_prepared(request: Any) -> hooks.Route | None:
    url = getattr(request, "url", None)
    return hooks.route_of(request.method, url) if isinstance(url, str) else None


@guarded
def _follow_requests(response: Any, attempt: Attempt, is_streamed: bool) -> None:
    attempt.respond(response.status_code, response.headers, None)
    if is_streamed:
        response.raw = _RawBody(response.raw, attempt)
    else:
        _take_whole(attempt, response.content or b"")


def wrap_adapter_send(send: Method) -> Method:
    def wrapper(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        capture = _capture_of(request) if hooks.interceptor else None
        if capture is None:
            return send(self, request, *args, **kwargs)
        if capture.answer is not None:
            _raise_if_unanswered(capture.answer)
            return self.build_response(request, _replayed_body(capture.answer))
        if capture.is_changed:
            request = request.copy()
            request.url = capture.exchange.url
            request.body = capture.exchange.body
            request.prepare_content_length(request.body)
        with capture:
            response = send(self, request, *args, **kwargs)
        _follow_requests(response, capture, is_streamed=True)
        return response

    return wrapper


def _raise_if_unanswered(answer: Exchange) -> None:
    errors = sys.modules["requests.exceptions"]
    failure = interception.failure_of(answer, errors, errors.RequestException)
    if failure and not answer.status:
        raise failure(interception.NO_REPLY)


def wrap_botocore_send(original: Method) -> Method:
    intercepted = functools.partial(_send_botocore_intercepted, original)

    def wrapper(self: Any, request: Any) -> Any:
        send = intercepted if hooks.interceptor else original
        attempt = hooks.begin(_locate_prepared, _read_prepared, request)
        if attempt is None:
            return send(self, request)
        with attempt:
            response = send(self, request)
        _follow_botocore(request, response, attempt)
        return response

    return wrapper


@guarded
def _follow_botocore(request: Any, response: Any, attempt: Attempt) -> None:
    attempt.respond(response.status_code, response.headers, None)
    if request.stream_output:
        response.raw = _RawBody(response.raw, attempt)
    else:
        _take_whole(attempt, response.content)


def _send_botocore_intercepted(original: Method, session: Any, request: Any) -> Any:
    """Send a request as it is, or answer it. It is signed by now, so it cannot be changed."""
    capture = _capture_of(request)
    if capture is None:
        return original(session, request)
    answer = capture.answer
    if answer is None:
        with capture:
            response = original(session, request)
        _follow_botocore(request, response, capture)
        return response
    if not answer.status:
        raise sys.modules["botocore.exceptions"].ReadTimeoutError(endpoint_url=request.url)
    body = _replayed_body(answer)
    response_class = sys.modules["botocore.awsrequest"].AWSResponse
    return response_class(request.url, answer.status, body.headers, body)
