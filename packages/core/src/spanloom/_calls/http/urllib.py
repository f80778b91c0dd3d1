"""The hook for the standard library's urllib."""

import contextlib
import functools
import http.client
import io
import itertools
import types
import urllib.error
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from spanloom._calls.exchanges.exchange import Exchange
from spanloom._calls.http import hooks, interception
from spanloom._calls.http.attempts import Attempt, BodyProxy, Request
from spanloom._patches import Method
from spanloom._safety.guard import guarded

_ANY_ZLIB_HEADER = zlib.MAX_WBITS + 32


def wrap_open(original: Method) -> Method:
    intercepted = functools.partial(_open_intercepted, original)

    def wrapper(self: Any, http_class: Any, req: Any, **options: Any) -> Any:
        send = intercepted if hooks.interceptor else original
        attempt = hooks.begin(_locate, _read, req)
        if attempt is None:
            return send(self, http_class, req, **options)
        with attempt:
            response = send(self, http_class, req, **options)
        _follow(response, attempt)
        return response

    return wrapper


def _locate(request: Any) -> hooks.Route:
    return hooks.route_of(request.get_method(), request.full_url)


def _read(request: Any) -> Request:
    headers = hooks.in_lower_case(request.header_items())
    return Request(request.get_method(), request.full_url, hooks.bytes_of(request.data), headers)


@guarded
def _follow(response: Any, attempt: Attempt) -> None:
    """Have the attempt see the reply as the app reads it."""
    lines = [f"HTTP/1.1 {response.status} -"]
    lines += [f"{name}: {value}" for name, value in response.getheaders()]
    head = "\r\n".join([*lines, "", ""]).encode("latin-1")
    attempt.respond(response.status, response.headers, functools.partial(_decode, head))
    response.fp = _SocketFile(response, attempt)


class _SocketFile(BodyProxy):
    """Stands in for the file under a response, so it sees the framing of the body's chunks too."""

    def __init__(self, response: Any, attempt: Attempt) -> None:
        super().__init__(response.fp, attempt)
        self._self_response = weakref.ref(response)

    def read(self, *size: int) -> bytes:
        return self._noting_read(self.__wrapped__.read, *size)

    def read1(self, *size: int) -> bytes:
        return self._noting_read(self.__wrapped__.read1, *size)

    def readline(self, *size: int) -> bytes:
        return self._noting_read(self.__wrapped__.readline, *size)

    def readinto(self, buffer: Any) -> int:
        return len(self._noting_read(lambda: bytes(buffer[: self.__wrapped__.readinto(buffer)])))

    def close(self) -> None:
        # A response closes its file at the end of the body, or else when it is closed itself.
        response = self._self_response()
        self._self_attempt.end(reached_end=response is not None and not response.closed)
        self.__wrapped__.close()


class _ChunkReader(io.RawIOBase):
    """A file that takes each chunk only when it is needed, so that its time of arrival is known."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or next(self._chunks, b"")
        size = min(len(rest), len(buffer))
        buffer[:size] = rest[:size]
        self._rest = rest[size:]
        return size


def _parse_response(chunks: Iterable[bytes]) -> http.client.HTTPResponse:
    file = io.BufferedReader(_ChunkReader(chunks))
    socket: Any = types.SimpleNamespace(makefile=lambda mode: file)
    response = http.client.HTTPResponse(socket)
    response.begin()
    return response


def _decode(head: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Turn what was read from the socket into the body."""
    response = _parse_response(itertools.chain([head], chunks))
    is_compressed = response.getheader("content-encoding") in ("gzip", "deflate")
    inflater = zlib.decompressobj(_ANY_ZLIB_HEADER)
    with contextlib.suppress(http.client.IncompleteRead):
        for piece in iter(response.read1, b""):
            yield inflater.decompress(piece) if is_compressed else piece


def _open_intercepted(
    original: Method, handler: Any, http_class: Any, request: Any, **options: Any
) -> Any:
    sent = _read(request)
    if not interception.covers(sent.method, sent.url, sent.headers):
        return original(handler, http_class, request, **options)
    body = hooks.bytes_of(request.data)
    capture = interception.Capture(sent.method, sent.url, body, sent.headers)
    if capture.answer is not None:
        return _replayed_response(capture.answer, sent.url)
    if capture.is_changed:
        request.full_url = capture.exchange.url
        request.data = capture.exchange.body
    with capture:
        response = original(handler, http_class, request, **options)
    _follow(response, capture)
    return response


def _replayed_response(answer: Exchange, url: str) -> Any:
    if not answer.status:
        raise urllib.error.URLError(interception.NO_REPLY)
    head = f"HTTP/1.1 {answer.status} -\r\n\r\n".encode()
    response: Any = _parse_response([head, answer.reply])
    for name, value in interception.replayed_headers(answer).items():
        response.headers[name] = value
    response.url = url
    response.msg = response.reason = http.client.responses.get(answer.status, "")
    return response
