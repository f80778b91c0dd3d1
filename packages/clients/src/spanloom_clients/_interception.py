"""Stand between the process and its providers, to record their traffic or to answer for them."""

import atexit
import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, Self

from spanloom.adapter import current_span, guarded, secrets_in
from spanloom_clients import _keeping, _patches
from spanloom_clients._attempts import Attempt, sending
from spanloom_clients._exchanges.exchange import Exchange
from spanloom_clients._reply_buffer import Inflate

# A transport may pass the request on to another library.
_is_sending = ContextVar("spanloom_intercepted", default=False)
_open: "dict[Capture, None]" = {}


class Interceptor(Protocol):
    """What it raises reaches the program."""

    def covers(self, method: str, url: str, headers: Mapping[str, Any]) -> bool:
        """Asked of every request of the process."""

    def answer(self, exchange: Exchange, headers: Mapping[str, Any]) -> Exchange | None:
        """The reply to give, or None to send the request. Its `url` and `body` may be changed."""

    def keep(self, exchange: Exchange) -> None:
        """A request that was sent, with its reply. It comes again if more of that arrives."""


@contextlib.contextmanager
def intercept(interceptor: Interceptor) -> Iterator[Callable[[], None]]:
    """In all threads, and whether or not the adapter is on.

    Yields a function that hands the replies which are still open to `keep`.
    """
    outer, _patches.interceptor = _patches.interceptor, interceptor
    _patches.wrap_for_interceptor()
    try:
        yield _keep_open_replies
    finally:
        _keep_open_replies()
        _open.clear()
        _patches.interceptor = outer
        _patches.unwrap_if_unused()


@atexit.register
def _keep_open_replies() -> None:
    for capture in list(_open):
        capture.hand_over()


def is_off() -> bool:
    return _patches.interceptor is None


def covers(method: str, url: str, headers: Mapping[str, Any]) -> bool:
    interceptor = _patches.interceptor
    return bool(interceptor and not _is_sending.get() and interceptor.covers(method, url, headers))


class Capture(Attempt):
    """A request that the interceptor covers. Without an `answer`, it stands around the sending."""

    def __init__(self, method: str, url: str, body: bytes, headers: Mapping[str, Any]) -> None:
        body_type = headers.get("content-type") or headers.get("Content-Type") or ""
        body_type = body_type.decode() if isinstance(body_type, bytes) else body_type
        self.exchange = exchange = Exchange(method=method, url=url, body=body, body_type=body_type)
        exchange.secrets = _secrets_of(url.encode(errors="replace"), body)
        watched = found if (found := sending.get()) and found.url == url else None
        if watched and watched.span:
            exchange.span_id = watched.span.id
        elif parent := current_span():
            exchange.parent_id = parent.id
        self._interceptor = _patches.interceptor
        self.answer = self._interceptor.answer(exchange, headers) if self._interceptor else None
        self.is_changed = (exchange.url, exchange.body) != (url, body)
        if watched:
            watched.url = exchange.url
        super().__init__(exchange.url, None, lambda _: self._ended())

    def __enter__(self) -> Self:
        _open[self] = None
        _is_sending.set(True)
        return self

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        _is_sending.set(False)
        if error is not None:
            self.end(error)

    def respond(self, status: int, headers: Mapping[str, str], inflate: Inflate | None) -> None:
        super().respond(status, headers, inflate)
        self._keeps_body = True

    def _ended(self) -> None:
        _open.pop(self, None)
        self.hand_over()

    @guarded
    def hand_over(self) -> None:
        _keeping.fill(self.exchange, self)
        self.exchange.secrets += _secrets_of(self.exchange.reply)
        if self._interceptor:
            self._interceptor.keep(self.exchange)


def _secrets_of(*parts: bytes) -> tuple[str, ...]:
    return tuple(secret for part in parts for secret in secrets_in(part.decode(errors="replace")))


def replayed_headers(answer: Exchange) -> dict[str, str]:
    # The wait before a retry is not worth replaying.
    return answer.headers | {"retry-after-ms": "1"}


def failure_of(answer: Exchange, library: object, base: type[Exception]) -> type[Exception] | None:
    """The library's exception for a reply that broke off, or that the client did not wait for."""
    if answer.ending == "whole":
        return None
    named = getattr(library, answer.error or "ReadTimeout", None)
    return named if isinstance(named, type) and issubclass(named, base) else base


async def wait_to_be_cancelled(answer: Exchange) -> None:
    """The program gave this request up, after about as long."""
    import asyncio

    if answer.ending == "abandoned":
        await asyncio.sleep(max((answer.ended_at or 0) - answer.started_at, 0) + 5)
