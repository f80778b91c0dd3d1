"""Price one call. This is a pure function of the call and the rates in force."""

import functools
import json
from collections.abc import Callable

from msgspec import Struct, structs

from spanloom._calls.prices import overrides
from spanloom._calls.prices.overrides import Overrides
from spanloom._safety.guard import guarded
from spanloom._schema.span import Billing, Span

LEAST_CACHED_TOKENS = 1024
"""No provider caches less."""
REPORTED = "the provider's reply"
_NO_BILLING = Billing()
_SEARCHES = frozenset({"web_searches", "storage_searches"})


class Quote(Struct, frozen=True):
    usd: float | None = None
    source: str | None = None
    note: str | None = None
    unknown_model: bool = False
    fees: dict[str, float] = {}
    cache_saving: float | None = None


@functools.cache
@guarded
def load() -> None:
    """Import all that pricing needs. The app's thread calls this, so that ours never has to."""
    _calculator()


def quote(span: Span, own: Overrides) -> Quote:
    """Work out what a model span costs, with the user's `own` rates before the listed ones."""
    billing = span.billing or _NO_BILLING
    if billing.free:
        return Quote(0.0, f"free ({billing.free})")
    if billing.reported_usd is not None:
        return Quote(billing.reported_usd, REPORTED, billing.missing)
    if span.usage is None:
        unfinished = span.status != "ok"
        reason = "the call ended before it reported usage" if unfinished else billing.missing
        return Quote(note=reason or "the reply reported no usage")
    if span.model is None:
        return Quote(note=billing.missing or "the call names no model")
    return _calculator()(span.model, span.usage, billing, span.started_at, own)


@functools.cache
def _calculator() -> Callable[..., Quote]:
    from spanloom._calls.prices.calculation import calculate

    return calculate


def priced(span: Span, found: Quote) -> Span:
    """Return a copy of the span with the figures of a quote."""
    billing = span.billing
    if billing and not _SEARCHES.isdisjoint(billing.units):
        searches = _SEARCHES.intersection(billing.units)
        fees = {unit: found.fees.get(unit) for unit in sorted(searches)}
        billing = structs.replace(billing, fees_usd=fees)
    if found.cache_saving != (billing or _NO_BILLING).cache_saving_usd:
        billing = structs.replace(billing or _NO_BILLING, cache_saving_usd=found.cache_saving)
    return structs.replace(
        span, billing=billing, cost_usd=found.usd, price_source=found.source, cost_note=found.note
    )


def how_to_price(model: str) -> str:
    """Return the code with which a user gives a model its rates."""
    name = json.dumps(model)
    return (
        f"spanloom.register_price({name}, spanloom.ModelPrice(input_per_1m=..., "
        f'output_per_1m=...)), or for a deployment spanloom.register_alias({name}, "MODEL")'
    )


def price(span: Span) -> Span:
    """Give a model span with its cost, at the rates now in force."""
    return priced(span, quote(span, overrides.registered))
