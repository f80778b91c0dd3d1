"""Take part in a session: hand it this process's traffic, and leave every base URL as it is."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from spanloom import BudgetExceeded
from spanloom.adapter import current_span, find_api, warn_once
from spanloom.traffic import Exchange, intercept
from spanloom_replay._link import RemoteSession
from spanloom_replay._process import providers, subprocesses
from spanloom_replay._process.providers import base_of, header, is_providers
from spanloom_replay._process.tools import wrappers
from spanloom_replay._protocol import ProcessSettings, ReplayDiverged, SessionProtocol, stopping
from spanloom_replay._recordings.calls import is_model_call

_for_good = contextlib.ExitStack()
_has_joined = False

# The Agents SDK's own exporter sends traces when it likes, and nothing waits for the reply.
_TRACES = "/traces/ingest"


def join_if_missed(settings: dict[str, Any]) -> None:
    """Join late, where `python -I` or a PYTHONPATH of its own has skipped our start-up file."""
    terms = settings["terms"]
    if settings["pid"] != os.getpid() and (terms["is_offline"] or terms["answers_tools"]):
        join(settings)


def join(settings: dict[str, Any]) -> None:
    """Take part in the session of the process that started this one, until the end."""
    global _has_joined
    if _has_joined:
        return
    _has_joined = True
    terms = msgspec.convert(settings["terms"], ProcessSettings)
    session = RemoteSession(settings["address"], terms.is_replay)
    _for_good.enter_context(taking_part(session, terms, settings["proxy"]))
    show = sys.excepthook

    def show_others(cls: type[BaseException], *rest: Any) -> None:
        # The session says why, and a traceback would only bury that.
        if not issubclass(cls, ReplayDiverged):
            show(cls, *rest)

    if terms.asks_first:
        sys.excepthook = show_others


@contextlib.contextmanager
def taking_part(session: SessionProtocol, terms: ProcessSettings, proxy_url: str) -> Iterator[None]:
    """Hand this process's model calls and tool calls to the session, for the length of a block."""
    interceptor = _Interceptor(session, terms, proxy_url)
    with contextlib.ExitStack() as stack:
        interceptor.keep_open_replies = stack.enter_context(intercept(interceptor))
        if terms.answers_tools:
            stack.enter_context(wrappers.answering(session))
        if terms.answers_tools or terms.is_offline:
            stack.enter_context(subprocesses.checked_by(session, terms.is_offline))
        if terms.is_offline:
            stack.enter_context(providers.closed_to(terms.bases, session))
        yield


class _Interceptor:
    """Chooses the requests that are a provider's, and asks the session about them."""

    def __init__(self, session: SessionProtocol, terms: ProcessSettings, proxy_url: str) -> None:
        self._session = session
        self._terms = terms
        self.is_replay = terms.is_replay
        self._proxy_url = proxy_url
        self._bases = set(terms.bases)
        self._others: set[str] = set()
        self.keep_open_replies: Callable[[], None] = lambda: None

    def covers(self, method: str, url: str, headers: Mapping[str, Any]) -> bool:
        # The proxy would answer as well, but could not know that this process answers tools.
        if url.startswith(self._proxy_url):
            return self._terms.is_offline
        path = urlsplit(url).path
        # A WebSocket passes unrecorded, so offline it is asked about, and refused.
        is_unkept = path.endswith(_TRACES) or "websocket" in header(headers, "upgrade").lower()
        if is_unkept and not self._terms.is_offline:
            return False
        if find_api(method, path) or is_providers(url, headers, self._bases):
            return True
        providers.allow(url)
        return False

    def answer(self, exchange: Exchange, headers: Mapping[str, Any]) -> Exchange | None:
        if exchange.url.startswith(self._proxy_url):
            exchange.variable = exchange.url.removeprefix(self._proxy_url).split("/")[1]
        elif not (is_providers(exchange.url, headers, self._bases) or is_model_call(exchange)):
            self._others.add(exchange.id)
            providers.allow(exchange.url)
            return None
        else:
            self._bases.add(base_of(exchange.url) or "")
        if exchange.url.endswith(_TRACES):
            return Exchange(method="", url="", status=204, ending="whole")
        if not self._terms.asks_first:
            return None
        # A stream that was read but not closed has been billed.
        self.keep_open_replies()
        with stopping():
            decision = self._session.decide(exchange, wrappers.abilities())
        decision.change(exchange)
        return decision.reply

    def bypassed(self, description: str) -> None:
        """Stop a replay, or else refuse the message once `--max-cost` is reached."""
        if self._terms.is_offline:
            with stopping():
                self._session.stop(
                    f"the program reaches a model through {description}, "
                    "which a recording cannot answer"
                )
        warn_once(f"{description} goes straight to the provider, so it cannot be replayed")
        if not self._terms.asks_first:
            return
        span = current_span()
        with stopping():
            reason = self._session.admit_bypass(span.id if span and span.kind == "model" else None)
        if reason:
            raise BudgetExceeded(reason)

    def spent(self, span_id: str, usd: float | None) -> None:
        if self._terms.asks_first:
            with stopping():
                self._session.count_cost(span_id, usd)

    def keep(self, exchange: Exchange) -> None:
        if exchange.id not in self._others:
            with stopping():
                self._session.keep(exchange)
