"""Find, for each model span of an adapter, the exchange that it was."""

from datetime import timedelta
from typing import Any

from msgspec import structs

from spanloom import Span
from spanloom_replay._calls import span_of
from spanloom_replay._exchange import Exchange

_SLACK = timedelta(milliseconds=20)
_OWN_RATES = "rates given in code"


def _said(messages: Any, role: str) -> list[Any]:
    """The texts and tool calls of one role, which every framework reports alike."""
    return [
        part.get("content") or part.get("id")
        for message in (messages if isinstance(messages, list) else ())
        if isinstance(message, dict) and message.get("role") == role
        for part in message.get("parts", ())
        if isinstance(part, dict) and part.get("type") in ("text", "tool_call")
    ]


def _evidence(span: Span, seen: Span) -> tuple[bool, ...] | None:
    """How alike an adapter's span and the proxy's are, the strongest sign first."""
    counts = [(s.usage.input_tokens, s.usage.output_tokens) for s in (span, seen) if s.usage]
    names = [(each.model or "").rpartition("/")[2] for each in (span, seen)]
    asked = seen.billing and seen.billing.requested_model
    signs = (
        _said(seen.output, "assistant") == _said(span.output, "assistant") != [],
        len(counts) == 2 and counts[0] == counts[1],
        _said(seen.input, "user") == _said(span.input, "user") != [],
        max(names).startswith(min(names)) or span.name == asked,
    )
    are_both_billed = len(counts) == 2 and all(map(any, counts))
    return signs if any(signs) and (signs[1] or not are_both_billed) else None


class Joiner:
    def __init__(self, exchanges: list[Exchange]) -> None:
        self._exchanges = exchanges
        self._spans: dict[Exchange, Span] = {}

    def _seen(self, exchange: Exchange) -> Span:
        if exchange.ending == "open":
            return span_of(exchange)
        if exchange not in self._spans:
            self._spans[exchange] = span_of(exchange)
        return self._spans[exchange]

    def join(self, span: Span, is_last_chance: bool) -> Span | None:
        """The span, with what only the wire shows. None if its exchange may be still to end."""
        lasted = timedelta(milliseconds=span.duration_ms) if span.duration_ms is not None else None
        during = [
            each
            for each in list(self._exchanges)
            if each.span_id is None
            and each.started_at >= span.started_at - _SLACK
            and (lasted is None or each.started_at <= span.started_at + lasted)
            and each.api
        ]
        scored = [(signs, e) for e in during if (signs := _evidence(span, self._seen(e)))]
        if not scored:
            return span if is_last_chance or not during else None

        def rank(pair: tuple[tuple[bool, ...], Exchange]) -> tuple[bool, ...]:
            ended = pair[1].ended_at
            return *pair[0], bool(lasted and ended and ended <= span.started_at + lasted + _SLACK)

        # Of equals the earliest is taken, which leaves the later ones to spans that began later.
        best = max(scored, key=rank)[1]
        if best.ending == "open" and not is_last_chance:
            return None
        # A client's own retries of a refused request belong to the same call.
        for each in during:
            if each is best or (each.request == best.request and each.status >= 400):
                each.span_id = span.id
        seen = self._seen(best)
        self._spans.pop(best, None)
        return _merged(span, seen)

    def unseen(self) -> list[Exchange]:
        return [each for each in self._exchanges if each.api and each.span_id is None]


def _merged(span: Span, seen: Span) -> Span:
    """The wire has the served model and tier. The app may have rates that are unknown here."""
    is_free = seen.billing is not None and seen.billing.free is not None
    knows_better = span.cost_usd is not None and (
        seen.cost_usd is None or span.price_source == _OWN_RATES
    )
    if not is_free and (seen.usage is None or knows_better):
        return span
    names = ("model", "usage", "billing", "cost_usd", "price_source", "cost_note")
    return structs.replace(span, **{name: getattr(seen, name) for name in names})
