"""Find the model span of an exchange that came without one, as those of the proxy do."""

import math
from collections.abc import Callable
from typing import Any

from msgspec import structs

from spanloom import Span
from spanloom.adapter import Attr, price
from spanloom.traffic import Exchange
from spanloom_replay._recordings.calls import is_model_call, span_of

_SLACK_SECONDS = 0.02
_LISTED = "genai-prices"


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
    ids = [each.attrs.get(Attr.RESPONSE_ID) for each in (span, seen)]
    if span.attrs.get(Attr.OPERATION) != seen.attrs.get(Attr.OPERATION) and span.actor == "client":
        return None
    signs = (
        ids[0] == ids[1] is not None,
        _said(seen.output, "assistant") == _said(span.output, "assistant") != [],
        len(counts) == 2 and counts[0] == counts[1],
        _said(seen.input, "user") == _said(span.input, "user") != [],
        span.input == seen.input is not None,
        max(names).startswith(min(names)) or span.name == asked,
    )
    are_both_billed = len(counts) == 2 and all(map(any, counts))
    return signs if any(signs) and (signs[0] or signs[2] or not are_both_billed) else None


class Joiner:
    """`exchanges` gives those that came without a span."""

    def __init__(self, exchanges: Callable[[], list[Exchange]]) -> None:
        self._exchanges = exchanges
        self._spans: dict[Exchange, Span] = {}

    def _seen(self, exchange: Exchange) -> Span:
        if exchange.ending == "open" or exchange.read_body().get("background"):
            return span_of(exchange, self._exchanges())
        if exchange not in self._spans:
            self._spans[exchange] = span_of(exchange)
        return self._spans[exchange]

    def join(self, span: Span, is_last_chance: bool) -> Span | None:
        """The span, with what only the wire shows. None if its exchange may be still to end."""
        exchanges, began = self._exchanges(), span.started_at.timestamp()
        end = math.inf if span.duration_ms is None else began + span.duration_ms / 1000
        during = [
            each
            for each in exchanges
            if each.span_id is None
            and began - _SLACK_SECONDS <= each.started_at <= end
            and isinstance(each.read_body(), dict)
            and is_model_call(each)
        ]
        scored = [(signs, e) for e in during if (signs := _evidence(span, self._seen(e)))]
        if not scored:
            return span if is_last_chance or not during else None

        def rank(pair: tuple[tuple[bool, ...], Exchange]) -> tuple[bool, ...]:
            return *pair[0], (pair[1].ended_at or math.inf) < end + _SLACK_SECONDS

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


def _merged(span: Span, seen: Span) -> Span:
    """The wire has the served model and tier. The app may have rates that are unknown here."""
    is_free = seen.billing is not None and seen.billing.free is not None
    has_own_rates = span.cost_usd is not None and not str(span.price_source).startswith(_LISTED)
    if not is_free and (seen.usage is None or (has_own_rates and span.usage == seen.usage)):
        return span
    merged = structs.replace(span, model=seen.model, usage=seen.usage, billing=seen.billing)
    # Only the client knows of an attempt that never reached the proxy's answer.
    if seen.billing and span.billing and span.attrs.get(Attr.ATTEMPT) and not is_free:
        merged.billing = structs.replace(seen.billing, missing=span.billing.missing)
    merged = price(merged)
    # An alias that the app gave in code is unknown here too.
    is_assumed = "assumed" in str(span.price_source)
    is_aliased = merged.cost_usd is None and span.cost_usd is not None and not is_assumed
    return span if is_aliased else merged
