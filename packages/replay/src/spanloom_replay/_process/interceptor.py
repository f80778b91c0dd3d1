"""Hand a process's traffic to its session, and leave every base URL as it is."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from spanloom.adapter import find_api
from spanloom.traffic import Exchange, intercept
from spanloom_replay._messages import ProcessSettings, SessionProtocol
from spanloom_replay._process import sockets, subprocesses
from spanloom_replay._process.providers import base_of, header, is_providers
from spanloom_replay._process.stopping import stopping
from spanloom_replay._process.tools import wrapping
from spanloom_replay._recordings.calls import is_model_call

# The Agents SDK's own exporter sends traces when it likes, and nothing waits for the reply.
_TRACES = "/traces/ingest"


@contextlib.contextmanager
def taking_part(session: SessionProtocol, terms: ProcessSettings, proxy_url: str) -> Iterator[None]:
    interceptor = _Interceptor(session, terms, proxy_url)
    with contextlib.ExitStack() as stack:
        interceptor.keep_open_replies = stack.enter_context(intercept(interceptor))
        if terms.answers_tools:
            stack.enter_context(wrapping.answering(session))
            stack.enter_context(subprocesses.checked_by(session))
        if terms.is_offline:
            stack.enter_context(sockets.closed_to(terms.bases, session))
        yield


class _Interceptor:
    def __init__(self, session: SessionProtocol, terms: ProcessSettings, proxy_url: str) -> None:
        self._session, self._terms, self._proxy_url = session, terms, proxy_url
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
        sockets.allow(url)
        return False

    def answer(self, exchange: Exchange, headers: Mapping[str, Any]) -> Exchange | None:
        if exchange.url.startswith(self._proxy_url):
            exchange.variable = exchange.url.removeprefix(self._proxy_url).split("/")[1]
        elif not (is_providers(exchange.url, headers, self._bases) or is_model_call(exchange)):
            self._others.add(exchange.id)
            sockets.allow(exchange.url)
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
            decision = self._session.decide(exchange, wrapping.abilities())
        if decision.body:
            exchange.url, exchange.body = decision.url or exchange.url, decision.body
            exchange.request = None
        return decision.reply

    def keep(self, exchange: Exchange) -> None:
        if exchange.id not in self._others:
            with stopping():
                self._session.keep(exchange)
