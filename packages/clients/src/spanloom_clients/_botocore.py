"""botocore, which carries Bedrock."""

from collections.abc import Callable, Iterator
from typing import Any

from spanloom.adapter import guarded
from spanloom_clients import _patches
from spanloom_clients._attempts import Attempt
from spanloom_clients._proxies import BodyProxy
from spanloom_clients._requests import Details, Route, attempt_for, host_in


def wrap_send(original: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any, request: Any) -> Any:
        send = _patches.intercepted(original, "botocore.send")
        attempt = attempt_for(request, _locate, _read)
        if attempt is None:
            return send(self, request)
        with attempt:
            response = send(self, request)
        follow(request, response, attempt)
        return response

    return wrapper


def _locate(request: Any) -> Route:
    # A key in S3 can look like any path. Its POSTs have a query, so no route matches the URL.
    url = str(request.url)
    return request.method, url, host_in(url)


def _read(request: Any) -> Details:
    body = request.body
    body = body.getvalue() if hasattr(body, "getvalue") else body
    body = body.encode(errors="replace") if isinstance(body, str) else body
    return request.url, body if isinstance(body, bytes) else b"", request.headers


@guarded
def follow(request: Any, response: Any, attempt: Attempt) -> None:
    attempt.respond(response.status_code, response.headers, None)
    if request.stream_output:
        response.raw = RawBody(response.raw, attempt)
    else:
        attempt.add(response.content)
        attempt.end(reached_end=True)


class RawBody(BodyProxy):
    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._noting(self._body.stream(*args, **kwargs))

    def read(self, *args: Any, **kwargs: Any) -> bytes:
        try:
            chunk: bytes = self._body.read(*args, **kwargs)
        except BaseException as error:
            self._stop(error)
            raise
        self._attempt.add(chunk)
        if self._body.closed:
            self._attempt.end(reached_end=True)
        return chunk

    def close(self) -> None:
        self._attempt.end()
        self._body.close()
