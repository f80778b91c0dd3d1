"""The quick calculation gives what genai-prices gives, for every model that it knows."""

import random
from datetime import UTC, datetime

from genai_prices import types

from spanloom import Usage
from spanloom._calls.prices import calculation, catalog


def outcome(calculate, prices, usage):
    try:
        return calculate(prices, usage, {})
    except ValueError:
        return None


def test_it_agrees_with_the_library_on_both_sides_of_each_tier():
    pick, tiered, priced = random.Random(0).randint, 0, 0
    now = datetime(2026, 6, 1, tzinfo=UTC)
    for _, model in catalog.entries():
        prices = model.get_prices(now)
        rates = [rate for rate in vars(prices).values() if isinstance(rate, types.TieredPrices)]
        edges = {tier.start + step for rate in rates for tier in rate.tiers for step in (0, 1)}
        tiered += bool(edges)
        for sent in {pick(0, 50_000), *edges}:
            read, answered = pick(0, sent), pick(0, 5000)
            usage = Usage(sent, answered, read, pick(0, sent - read), pick(0, answered))
            exact = outcome(calculation.exact_cost, prices, usage)
            assert outcome(calculation.linear_cost, prices, usage) == exact, (model.id, usage)
            priced += bool(exact)
    assert tiered > 10
    assert priced > 500
