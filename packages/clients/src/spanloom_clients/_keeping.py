"""Keep a call's requests and replies with its span, so that any run can be replayed."""

import functools
import time
import weakref

from spanloom.adapter import OpenSpan, guarded, withheld_by
from spanloom_clients import _patches
from spanloom_clients._attempts import Attempt, sending
from spanloom_clients._exchanges.exchange import Exchange, attrs_of
from spanloom_clients._reply_buffer import MOST_BYTES

_WHY_NOT = "not_replayable"

_relayed: "weakref.WeakSet[Attempt]" = weakref.WeakSet()
"""Those that a gateway in this process answered. A replay runs that gateway again."""


class Traffic:
    """The attempts of one call that are not stored yet."""

    def __init__(self) -> None:
        self._span: weakref.ref[OpenSpan] | None = None
        self._waiting: dict[Attempt, Exchange] = {}
        self._latest: Attempt | None = None

    def add(self, span: OpenSpan, attempt: Attempt) -> None:
        if outer := sending.get():
            _relayed.add(outer)
        # An interceptor keeps the traffic itself.
        if _patches.interceptor is None:
            self._span = weakref.ref(span)
            self._waiting[attempt] = Exchange(method="POST", url=attempt.url)

    @guarded
    def store(self, latest: Attempt, is_whole: bool, attrs: dict[str, object]) -> None:
        """`is_whole` is about the latest attempt, and `attrs` are those of the span's end."""
        if self._span is None or (span := self._span()) is None:
            return
        # An anonymizer knows the shape of our messages, and might miss things in a provider's.
        if reason := withheld_by(span) or (None if _patches.keeps_traffic else "option"):
            attrs.update({} if reason == "switch" else {_WHY_NOT: reason})
            return
        if not self._waiting and latest is not self._latest:
            # It asks for the result of a call that runs in the background.
            method = "POST" if latest.url.endswith("/cancel") else "GET"
            self._waiting[latest] = Exchange(method=method, url=latest.url)
        self._latest = latest
        if is_whole or latest.ended_at is not None:
            self.mark(span, latest, is_whole=is_whole)
        else:
            latest.when_ended(functools.partial(self.mark, span))

    @guarded
    def mark(self, span: OpenSpan, latest: Attempt, *, is_whole: bool = False) -> None:
        waiting, self._waiting = self._waiting, {}
        if withheld_by(span) or not _patches.keeps_traffic:
            return
        for attempt, exchange in waiting.items():
            fill(exchange, attempt)
            if isinstance(sent := attempt.request_body, bytes):
                exchange.body = sent
            else:
                exchange.request = sent
            if is_whole and attempt is latest:
                exchange.ending, exchange.error = "whole", None
            if attempt not in _relayed:
                span.mark(Exchange.MARK, attrs_of(exchange, media=False), actor="client")


def fill(exchange: Exchange, attempt: Attempt) -> None:
    """With what has arrived so far."""
    now, error = time.perf_counter(), attempt.error
    exchange.status = attempt.status
    exchange.headers = {name.lower(): value for name, value in attempt.headers.items()}
    reply = attempt.reply()
    exchange.reply = reply.body(attempt.content_type)
    if reply.is_cut:
        exchange.withheld = f"is longer than {MOST_BYTES // 1_000_000} MB"
    exchange.ended_at = max(time.time() - (now - (attempt.ended_at or now)), exchange.started_at)
    if isinstance(error, Exception):
        exchange.ending, exchange.error = "broken", type(error).__name__
    else:
        exchange.ending = "whole" if attempt.reached_end else "abandoned"
