"""Stand between the process and its providers, to record their traffic or to answer for them."""

import atexit
import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, Self

from spanloom._calls.exchanges.exchange import Exchange, fill_from
from spanloom._calls.http import hooks
from spanloom._calls.http.attempts import Attempt, Request, sending
from spanloom._calls.http.buffer import Inflate
from spanloom._privacy.credentials import secrets_in
from spanloom._safety.guard import guarded

NO_REPLY = "the recorded request got no reply"
_EXTRA_WAIT_SECONDS = 5

# A transport may pass the request on to another library.
_is_sending = ContextVar("spanloom_intercepted", default=False)
_open_captures: "dict[Capture, None]" = {}


class Interceptor(Protocol):
    """Sees the requests of the process, and may answer them. What it raises reaches the program.

    If it has a method `bypassed(description)`, that is called before a WebSocket, a gRPC call or
    another program reaches a model. If it has `spent(span_id, usd)`, that gets the cost of such a
    program's calls. If its `is_replay` is true, shared budgets leave their store alone.
    """

    def covers(self, method: str, url: str, headers: Mapping[str, Any]) -> bool:
        """Asked of every request of the process."""

    def answer(self, exchange: Exchange, headers: Mapping[str, Any]) -> Exchange | None:
        """Return the reply, or None to send the request, whose `url` and `body` may be changed."""

    def keep(self, exchange: Exchange) -> None:
        """Keep a sent request with its reply. It comes again if more of that arrives."""


@contextlib.contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[Callable[[], None]]:
    """Put an interceptor in force. Yields a function that has it keep the open replies."""
    outer = hooks.interceptor
    hooks.set_interceptor(interceptor)
    try:
        yield _keep_open_replies
    finally:
        _keep_open_replies()
        _open_captures.clear()
        hooks.set_interceptor(outer)


@atexit.register
def _keep_open_replies() -> None:
    for capture in list(_open_captures):
        capture.hand_over()


def covers(method: str, url: str, headers: Mapping[str, Any]) -> bool:
    interceptor = hooks.interceptor
    if interceptor is None or _is_sending.get():
        return False
    return interceptor.covers(method, url, headers)


def announce(description: str) -> None:
    """Tell a recording or a replay that a call which it cannot see is about to reach a model.

    A replay stops the program here, and a recording over `--max-cost` raises `BudgetExceeded`.
    """
    bypassed = getattr(hooks.interceptor, "bypassed", None)
    if bypassed is not None:
        bypassed(description)


def report_cost(span_id: str, usd: float | None) -> None:
    """Count a call that another program has made towards `--max-cost`. None is for unknown."""
    spent = getattr(hooks.interceptor, "spent", None)
    if spent is not None:
        spent(span_id, usd)


class Capture(Attempt):
    """A request that the interceptor covers. Without an `answer`, it stands around the sending."""

    def __init__(self, method: str, url: str, body: bytes, headers: Mapping[str, Any]) -> None:
        exchange = Exchange(method=method, url=url, body=body, body_type=_content_type(headers))
        exchange.secrets = _secrets_of(url.encode(errors="replace"), body)
        watched = sending.get()
        if watched is not None and watched.url != url:
            watched = None
        if watched is not None:
            exchange.span_id = watched.span_id
        self.exchange = exchange
        self._interceptor = hooks.interceptor
        self.answer = self._interceptor.answer(exchange, headers) if self._interceptor else None
        self.is_changed = (exchange.url, exchange.body) != (url, body)
        if watched is not None:
            watched.url = exchange.url
        super().__init__(Request(method, exchange.url, body, headers))
        self.when_ended(lambda attempt: self._close())

    def __enter__(self) -> Self:
        _open_captures[self] = None
        _is_sending.set(True)
        return self

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        _is_sending.set(False)
        if error is not None:
            self.end(error)

    def respond(self, status: int, headers: Mapping[str, str], inflate: Inflate | None) -> None:
        super().respond(status, headers, inflate)
        # A recording keeps media too.
        self._keeps_body = True

    def _close(self) -> None:
        _open_captures.pop(self, None)
        self.hand_over()

    @guarded
    def hand_over(self) -> None:
        """Give the interceptor what has arrived so far."""
        fill_from(self, self.exchange)
        self.exchange.secrets += _secrets_of(self.exchange.reply)
        if self._interceptor:
            self._interceptor.keep(self.exchange)


def _content_type(headers: Mapping[str, Any]) -> str:
    stated = headers.get("content-type") or headers.get("Content-Type") or ""
    return stated.decode() if isinstance(stated, bytes) else stated


def _secrets_of(*parts: bytes) -> tuple[str, ...]:
    return tuple(secret for part in parts for secret in secrets_in(part.decode(errors="replace")))


def replayed_headers(answer: Exchange) -> dict[str, str]:
    # The wait before a retry is not worth replaying.
    return answer.headers | {"retry-after-ms": "1"}


def failure_of(answer: Exchange, library: object, base: type[Exception]) -> type[Exception] | None:
    """Return the library's exception for a reply that broke off or was not waited for."""
    if answer.ending == "whole":
        return None
    named = getattr(library, answer.error or "ReadTimeout", None)
    if isinstance(named, type) and issubclass(named, base):
        return named
    return base


async def wait_to_be_cancelled(answer: Exchange) -> None:
    """If the program gave this request up, wait a little longer than it did then."""
    import asyncio

    if answer.ending == "abandoned":
        waited = max((answer.ended_at or 0) - answer.started_at, 0)
        await asyncio.sleep(waited + _EXTRA_WAIT_SECONDS)
