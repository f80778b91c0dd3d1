"""A call's cost as rates times tokens, which is far quicker than asking genai-prices each time."""

import functools
from decimal import Decimal

import genai_prices
from genai_prices import types
from genai_prices.data_units import unit_data

from spanloom._schema.span import Usage

_ANY_SIZE = 1_000_000


def exact_cost(prices: types.ModelPrice, usage: Usage, units: dict[str, int]) -> Decimal:
    """Raises ValueError if the counts contradict each other."""
    counts = {unit: count for unit, count in units.items() if unit in unit_data}
    if seconds := counts.get("input_audio_seconds"):
        counts["audio_seconds"] = seconds
    # Where a reply does not say how much of a modality was cached, it is as little as can be.
    for modality in "audio", "image", "video":
        if tokens := counts.get(f"input_{modality}_tokens"):
            read = max(tokens + usage.cache_read_tokens - usage.input_tokens, 0)
            counts.setdefault(f"cache_{modality}_read_tokens", read)
            counts.setdefault(f"cache_{modality}_write_tokens", 0)
            counts.setdefault(f"cache_{modality}_write_1h_tokens", 0)
    counts |= {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "output_reasoning_tokens": usage.reasoning_tokens,
    }
    return prices.calc_price(genai_prices.Usage(**counts))["total_price"]


def cost(prices: types.ModelPrice, usage: Usage, units: dict[str, int]) -> Decimal:
    """The same figure as `exact_cost`."""
    fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    visible = usage.output_tokens - usage.reasoning_tokens
    if units or min(fresh, visible, usage.cache_read_tokens, usage.cache_write_tokens) < 0:
        return exact_cost(prices, usage, units)
    in_force = tuple((key, at_size(rate, usage.input_tokens)) for key, rate in vars(prices).items())
    fee, *rates = _rates(in_force)
    parts = (
        fresh,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        visible,
        usage.reasoning_tokens,
    )
    return sum(map(Decimal.__mul__, rates, parts), fee)


def at_size(rate: Decimal | types.TieredPrices | None, input_tokens: int) -> Decimal | None:
    """Return the rate that applies to a prompt of this length."""
    if not isinstance(rate, types.TieredPrices):
        return rate
    return next((t.price for t in reversed(rate.tiers) if input_tokens > t.start), rate.base)


@functools.lru_cache(maxsize=1024)
def _rates(in_force: tuple[tuple[str, Decimal | None], ...]) -> list[Decimal]:
    """The fee for a request, then the rate of each part, found by pricing that part alone."""
    prices, n = types.ModelPrice(**dict(in_force)), _ANY_SIZE
    fee = exact_cost(prices, Usage(), {})
    alone = Usage(n), Usage(n, 0, n), Usage(n, 0, 0, n), Usage(0, n), Usage(0, n, 0, 0, n)
    return [fee, *((exact_cost(prices, usage, {}) - fee) / n for usage in alone)]
