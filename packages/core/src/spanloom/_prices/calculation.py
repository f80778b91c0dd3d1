"""Multiply a call's counts by its rates."""

import decimal
from datetime import datetime

from spanloom._prices import linear
from spanloom._prices.overrides import Overrides
from spanloom._prices.quote import Quote
from spanloom._prices.rates import find_rates
from spanloom._schema.span import Billing, Usage

# Tiers that never cost less than the standard one, which is then a lower bound.
_DEARER_TIERS = frozenset({"priority", "fast"})
_TOOL_RATES = {"web_searches": "web_searches_kcount", "storage_searches": "storage_searches_kcount"}


def calculate(
    model: str, usage: Usage, billing: Billing, at: datetime, overrides: Overrides
) -> Quote:
    rates = find_rates(model, billing, at, overrides)
    if rates is None:
        return Quote(note=f"no price is known for {model}", unknown_model=True)
    note = billing.missing
    if rates.unknown_tier:
        note = f"no rate is known for {model} in the {rates.unknown_tier} tier"
        if rates.unknown_tier not in _DEARER_TIERS:
            return Quote(note=note)
    for unit, rate in _TOOL_RATES.items():
        if billing.units.get(unit) and getattr(rates.prices, rate) is None:
            note = f"no rate is known for the {unit.replace('_', ' ')} of {model}"
    try:
        # The app may have lowered the precision that new threads start with.
        with decimal.localcontext(prec=28):
            total = linear.cost(rates.prices, usage, billing.units)
    except ValueError:
        return Quote(note="the reply's token counts contradict each other")
    return Quote(float(total), rates.source, note)
