"""For a plug-in that records a process's traffic to its providers, or answers for them."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from spanloom._calls.exchanges.exchange import Exchange
from spanloom._calls.http.interception import Interceptor, announce, intercepting, report_cost
from spanloom._record.context import find_span

__all__ = ["Exchange", "Interceptor", "announce", "intercept", "report_cost"]


def intercept(interceptor: Interceptor) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """In this block, give the requests of all threads to `interceptor`, with or without `autolog`.

    Yields a function that hands the replies which are still open to its `keep`.
    """
    return intercepting(_WithParents(interceptor))


class _WithParents:
    """Tells each exchange that has no model span which span was current."""

    def __init__(self, interceptor: Interceptor) -> None:
        self._interceptor = interceptor
        self.bypassed = getattr(interceptor, "bypassed", None)
        self.spent = getattr(interceptor, "spent", None)
        self.is_replay = getattr(interceptor, "is_replay", False)

    def covers(self, method: str, url: str, headers: Mapping[str, Any]) -> bool:
        return self._interceptor.covers(method, url, headers)

    def answer(self, exchange: Exchange, headers: Mapping[str, Any]) -> Exchange | None:
        parent = find_span()
        if parent is not None and exchange.span_id is None:
            exchange.parent_id = parent.id
        return self._interceptor.answer(exchange, headers)

    def keep(self, exchange: Exchange) -> None:
        self._interceptor.keep(exchange)
