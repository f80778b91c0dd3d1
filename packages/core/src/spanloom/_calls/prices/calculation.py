"""Multiply a call's counts by its rates."""

import decimal
from collections import Counter
from datetime import datetime
from decimal import Decimal

from genai_prices import types
from msgspec import Struct, structs

from spanloom._calls.prices import bounds, catalog, linear, units
from spanloom._calls.prices.names import is_self_hosted
from spanloom._calls.prices.overrides import Overrides
from spanloom._calls.prices.quote import LEAST_CACHED_TOKENS, Quote
from spanloom._calls.prices.rates import Rates, find_rates
from spanloom._schema.span import Billing, Usage

# Tiers that never cost less than the standard one, which is then a lower bound.
_DEARER_TIERS = frozenset({"priority", "fast", "ultrafast", "latency-optimized"})


class _Part(Struct, frozen=True):
    """The work of one model within a call."""

    model: str
    usage: Usage
    counts: dict[str, int]
    rates: Rates


def calculate(
    model: str, usage: Usage, billing: Billing, at: datetime, overrides: Overrides
) -> Quote:
    """Price a call. With a note, the figure is the least that the call can have cost."""
    rates = find_rates(model, billing, at, overrides)
    if rates is None:
        where = " on a self-hosted server" if is_self_hosted(model, billing) else ""
        return Quote(note=f"no price is known for {model}{where}", unknown_model=True)
    notes = [billing.missing] if billing.missing else []
    if rates.unknown_tier:
        notes.append(f"no rate is known for {model} in the {rates.unknown_tier} tier")
        if rates.unknown_tier not in _DEARER_TIERS:
            return Quote(note=notes[-1])
    parts = [_Part(model, *_without_passes(usage, billing), rates)]
    for each in billing.passes:
        found = _rates_of_pass(each.model, billing, at, overrides) if each.model else rates
        if found is None:
            notes.append(f"no price is known for {each.model}, which ran a pass")
        else:
            parts.append(_Part(each.model or model, each.usage, each.units, found))
    for part in parts:
        notes += _gaps(part)
    try:
        # The app may have lowered the precision that new threads start with.
        with decimal.localcontext(prec=28):
            total = sum((_cost(part, is_bound=bool(notes)) for part in parts), Decimal(0))
            saving = _cache_saving(usage, billing, rates, total)
    except ValueError:
        return Quote(note="the reply's token counts contradict each other")
    fees = {
        unit: float(fee)
        for unit, count in billing.units.items()
        if unit in units.FEES and (fee := units.fee(unit, count, rates.prices)) is not None
    }
    note = "; ".join(dict.fromkeys(notes)) or None
    return Quote(float(total), rates.source, note, fees=fees, cache_saving=saving)


def _cache_saving(usage: Usage, billing: Billing, rates: Rates, total: Decimal) -> float | None:
    """Stored, so that a reader needs no price data. None unless all fresh tokens cost the same."""
    size = usage.input_tokens
    if size < LEAST_CACHED_TOKENS or usage.cache_read_tokens * 2 >= size:
        return None
    if usage.cache_write_tokens or billing.units or billing.passes:
        return None
    cached = linear.cost(rates.prices, structs.replace(usage, cache_read_tokens=size), {})
    return max(float(total - cached * (rates.factor or 1)), 0.0)


def _without_passes(usage: Usage, billing: Billing) -> tuple[Usage, dict[str, int]]:
    counts = billing.units
    for each in billing.passes:
        usage = Usage(*map(int.__sub__, structs.astuple(usage), structs.astuple(each.usage)))
        counts = Counter(counts) - Counter(each.units)
    return usage, counts


def _rates_of_pass(
    model: str, billing: Billing, at: datetime, overrides: Overrides
) -> Rates | None:
    """Find the rates of another model that worked within the call, and shares its discount."""
    tier = None if billing.service_tier in _DEARER_TIERS else billing.service_tier
    where = Billing(
        provider=billing.provider, host=billing.host, region=billing.region, service_tier=tier
    )
    rates = find_rates(model, where, at, overrides)
    return None if rates is None or rates.unknown_tier else rates


def _gaps(part: _Part) -> list[str]:
    """Say what the rates leave out."""
    rates = part.rates
    notes = [rates.gap] if rates.gap else []
    unpriced = units.without_rate(rates.model, part.usage, part.counts, rates.prices)
    if unpriced:
        names = ", ".join(name.replace("_searches", " searches") for name in unpriced)
        notes.append(f"no rate is known for the {names} of {part.model}")
    if rates.factor is None:
        notes.append(f"no rate is known for {part.model} in its region")
    return notes


def _cost(part: _Part, is_bound: bool) -> Decimal:
    prices = part.rates.prices
    tokens = {unit: count for unit, count in part.counts.items() if unit not in units.FEES}
    cost_of = bounds.least_cost if is_bound else linear.cost
    total = cost_of(prices, part.usage, tokens) * (part.rates.factor or 1)
    for unit in part.counts.keys() - tokens.keys():
        total += units.fee(unit, part.counts[unit], prices) or 0
    return total


# genai-prices imports parts of itself at its first calculation, which would be on our thread.
catalog.source()
linear.exact_cost(types.ModelPrice(input_mtok=Decimal(1)), Usage(input_tokens=1), {})
