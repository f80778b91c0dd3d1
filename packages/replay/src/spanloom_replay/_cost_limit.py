"""`--max-cost`: what the live calls of one command, or of several, have cost so far."""

import threading

import spanloom
from spanloom import Span, Usage
from spanloom.adapter import Attr, price, snapshot
from spanloom.reports import money
from spanloom.traffic import Exchange
from spanloom_replay._recordings.calls import is_model_call, read_call, span_of

_BYTES_PER_TOKEN = 4
_UNREAD = ("gRPC", "unread WebSocket")


class CostLimit:
    """Adds up what the live calls cost, and says when no more may be made."""

    def __init__(self, usd: float) -> None:
        self._usd = usd
        self._uncounted: dict[str, Exchange] = {}
        self._costs: dict[str, float | None] = {}
        self._estimated: set[str] = set()
        self._bypasses: set[str | None] = set()
        """The model spans, and None for no span, within which a WebSocket or gRPC was used."""
        # Prices take a second to load, which the first call need not wait for.
        threading.Thread(target=lambda: spanloom.PRICES_AS_OF, daemon=True).start()

    def add(self, exchange: Exchange) -> None:
        """Take an exchange that was sent. It may come again, with more of its reply."""
        self._uncounted[exchange.id] = exchange

    def note_bypass(self, span_id: str | None) -> None:
        """Note that a WebSocket or gRPC is used, whose cost only the spans will tell."""
        self._bypasses.add(span_id)

    def add_cost(self, span_id: str, usd: float | None) -> None:
        """Count a call at once. Its span would come too late to refuse the next."""
        self._costs[span_id] = usd

    def add_unseen(self, span: Span) -> None:
        """Count a cost that has no exchange: a tool's, or a call's over a WebSocket or gRPC."""
        if span.kind != "model":
            self._costs[span.id] = span.cost_usd
            return
        if not self._bypasses or span.billing is None or span.billing.service_tier == "batch":
            return
        is_unread = span.attrs.get(Attr.OPERATION) in _UNREAD
        if span.billing.on_wire or is_unread or span.id in self._bypasses:
            self._costs[span.id] = span.cost_usd

    def refusal(self) -> str | None:
        """Say why no further call may be made, if so."""
        self._count()
        spent = sum(filter(None, self._costs.values()))
        if spent < self._usd:
            return None
        return f"{money(spent)} is spent, and --max-cost is {money(self._usd)}"

    def _count(self) -> None:
        exchanges = list(self._uncounted.values())
        for each in exchanges:
            is_done = each.ending != "open"
            if is_model_call(each):
                self._costs[each.id] = self._cost_of(each, exchanges)
                # The cost of a background response comes with a later poll.
                is_done = is_done and not read_call(each, exchanges).pending_id
            if is_done and self._uncounted.get(each.id) is each:
                del self._uncounted[each.id]

    def _cost_of(self, exchange: Exchange, others: list[Exchange]) -> float | None:
        span = span_of(exchange, others, content=False)
        self._estimated.discard(exchange.id)
        if span.usage is not None or exchange.status != 200:
            return span.cost_usd
        # Asking for a stream's usage would change the request, and a limit must still bind.
        said = snapshot(read_call(exchange, others).ending()["output"])
        sizes = len(str(exchange.read_body()).encode()), len(str(said or "").encode())
        span.usage = Usage(*(size // _BYTES_PER_TOKEN for size in sizes))
        cost = price(span).cost_usd
        if cost is not None:
            self._estimated.add(exchange.id)
        return cost

    def notes(self) -> list[str]:
        """Say which calls could not be counted exactly."""
        self._count()
        notes = []
        unpriced = sum(cost is None for cost in self._costs.values())
        if unpriced:
            notes.append(f"--max-cost could not count {unpriced} of the calls: no price or usage")
        if self._estimated:
            notes.append(
                f"--max-cost counted {len(self._estimated)} of the calls by their length, since "
                "the replies had no usage; a Chat Completions stream must ask for it"
            )
        return notes
