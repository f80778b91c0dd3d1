"""Multiply a call's counts by its rates, or find the least that it can have cost."""

import decimal
import functools
import re
from collections import Counter
from datetime import datetime
from decimal import Decimal

import genai_prices
from genai_prices import types
from genai_prices.data_units import unit_data
from msgspec import Struct, structs

from spanloom._calls.prices import catalog, units
from spanloom._calls.prices.names import is_self_hosted
from spanloom._calls.prices.overrides import Overrides
from spanloom._calls.prices.quote import LEAST_CACHED_TOKENS, Quote
from spanloom._calls.prices.rates import Rates, find_rates
from spanloom._schema.span import Billing, Usage

# Tiers that never cost less than the standard one, which is then a lower bound.
_DEARER_TIERS = frozenset({"priority", "fast", "ultrafast", "latency-optimized"})

_ANY_SIZE = 1_000_000

_ABOUT_TOKENS = re.compile("token|cach", re.I)
# A cache write that lasts longer than usual costs more, and other tokens only add to the bill.
_NEVER_CHEAPER = re.compile(r"cache_write_\d+[hd]_tokens|tokens outside the input and output")
_PART_OF_INPUT = re.compile(r"(?:prompt|input)_tokens?_details\.|cache_write_")
_PART_OF_OUTPUT = re.compile(r"(?:completion|output)_tokens?_details\.")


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
    fees = {}
    for unit, count in billing.units.items():
        fee = units.fee(unit, count, rates.prices) if unit in units.FEES else None
        if fee is not None:
            fees[unit] = float(fee)
    note = "; ".join(dict.fromkeys(notes)) or None
    return Quote(float(total), rates.source, note, fees=fees, cache_saving=saving)


def _cache_saving(usage: Usage, billing: Billing, rates: Rates, total: Decimal) -> float | None:
    """Return what a cached prompt would have saved. None unless all fresh tokens cost the same.

    It is stored, so that a reader needs no price data.
    """
    size = usage.input_tokens
    if size < LEAST_CACHED_TOKENS or usage.cache_read_tokens * 2 >= size:
        return None
    if usage.cache_write_tokens or billing.units or billing.passes:
        return None
    cached = linear_cost(rates.prices, structs.replace(usage, cache_read_tokens=size), {})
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
    cost_of = _least_cost if is_bound else linear_cost
    total = cost_of(prices, part.usage, tokens) * (part.rates.factor or 1)
    for unit in part.counts.keys() - tokens.keys():
        total += units.fee(unit, part.counts[unit], prices) or 0
    return total


def exact_cost(prices: types.ModelPrice, usage: Usage, unit_counts: dict[str, int]) -> Decimal:
    """Have genai-prices work out a cost. Raises ValueError if the counts disagree."""
    counts = {unit: count for unit, count in unit_counts.items() if unit in unit_data}
    if counts.get("input_audio_seconds"):
        counts["audio_seconds"] = counts["input_audio_seconds"]
    # Where a reply does not say how much of a modality was cached, it is as little as can be.
    for modality in "audio", "image", "video":
        tokens = counts.get(f"input_{modality}_tokens")
        if tokens:
            read = max(tokens + usage.cache_read_tokens - usage.input_tokens, 0)
            counts.setdefault(f"cache_{modality}_read_tokens", read)
            counts.setdefault(f"cache_{modality}_write_tokens", 0)
            counts.setdefault(f"cache_{modality}_write_1h_tokens", 0)
    counts |= _token_counts(usage)
    return prices.calc_price(genai_prices.Usage(**counts))["total_price"]


def _token_counts(usage: Usage) -> dict[str, int]:
    """Give a usage's counts the names that the price data has for them."""
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "output_reasoning_tokens": usage.reasoning_tokens,
    }


def linear_cost(prices: types.ModelPrice, usage: Usage, unit_counts: dict[str, int]) -> Decimal:
    """Work out the same figure as `exact_cost`, as rates times tokens, which is far quicker."""
    fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    visible = usage.output_tokens - usage.reasoning_tokens
    if unit_counts or min(fresh, visible, usage.cache_read_tokens, usage.cache_write_tokens) < 0:
        return exact_cost(prices, usage, unit_counts)
    in_force = tuple(
        (key, _at_size(rate, usage.input_tokens)) for key, rate in vars(prices).items()
    )
    fee, *rates = _rates(in_force)
    parts = (
        fresh,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        visible,
        usage.reasoning_tokens,
    )
    return sum(map(Decimal.__mul__, rates, parts), fee)


def _at_size(rate: Decimal | types.TieredPrices | None, input_tokens: int) -> Decimal | None:
    """Return the rate that applies to a prompt of this length."""
    if not isinstance(rate, types.TieredPrices):
        return rate
    return next((t.price for t in reversed(rate.tiers) if input_tokens > t.start), rate.base)


@functools.lru_cache(maxsize=1024)
def _rates(in_force: tuple[tuple[str, Decimal | None], ...]) -> list[Decimal]:
    """Return the fee for a request, then the rate of each part, found by pricing it alone."""
    prices = types.ModelPrice(**dict(in_force))
    n = _ANY_SIZE
    fee = exact_cost(prices, Usage(), {})
    alone = Usage(n), Usage(n, 0, n), Usage(n, 0, 0, n), Usage(0, n), Usage(0, n, 0, 0, n)
    return [fee, *((exact_cost(prices, usage, {}) - fee) / n for usage in alone)]


def _least_cost(prices: types.ModelPrice, usage: Usage, counts: dict[str, int]) -> Decimal:
    """Price the tokens in the cheapest way that the reply allows.

    Raises ValueError if the counts contradict each other.
    """
    costs = [linear_cost(prices, usage, counts)]
    if units.MAYBE_CACHED in counts and usage.input_tokens >= LEAST_CACHED_TOKENS:
        all_read = usage.input_tokens - usage.cache_write_tokens
        costs.append(
            _with_media_cached(prices, structs.replace(usage, cache_read_tokens=all_read), counts)
        )
    if usage.cache_read_tokens:
        costs.append(_with_media_cached(prices, usage, counts))
    return max(min(costs) - _allowance(prices, usage, counts), Decimal(0))


def _with_media_cached(prices: types.ModelPrice, usage: Usage, counts: dict[str, int]) -> Decimal:
    """Price the call as if its cache reads were of the dearest input, unless it says otherwise."""
    modalities = "audio", "image", "video"
    stated = sum(counts.get(f"cache_{each}_read_tokens", 0) for each in modalities)
    left = max(usage.cache_read_tokens - stated, 0)
    assumed = dict(counts)
    for modality in modalities:
        unit = f"cache_{modality}_read_tokens"
        tokens = counts.get(f"input_{modality}_tokens")
        if tokens and unit not in counts:
            assumed[unit] = min(tokens, left)
            left -= assumed[unit]
    return linear_cost(prices, usage, assumed)


def _allowance(prices: types.ModelPrice, usage: Usage, counts: dict[str, int]) -> Decimal:
    """Return the most that the counts which we do not know can take off the cost.

    Such a count may be a part of the input or output that is cheaper, as cached tokens are.
    So it is taken to be free, and to be the dearest tokens that it can be a part of.
    """
    unknown = {"input": 0, "output": 0, "either": 0}
    for name, count in counts.items():
        if not _may_be_cheaper_tokens(name):
            continue
        if _PART_OF_INPUT.match(name):
            unknown["input"] += count
        elif _PART_OF_OUTPUT.match(name):
            unknown["output"] += count
        else:
            unknown["either"] += count
    if not any(unknown.values()):
        return Decimal(0)

    allowance = Decimal(0)
    left = {"input": usage.input_tokens, "output": usage.output_tokens}
    for rate, side, tokens in sorted(_priced_tokens(prices, usage, counts), reverse=True):
        for place in side, "either":
            taken = min(tokens, left[side], unknown[place])
            allowance += rate * taken
            tokens -= taken
            left[side] -= taken
            unknown[place] -= taken
    return allowance


def _may_be_cheaper_tokens(name: str) -> bool:
    if name in unit_data or name == units.MAYBE_CACHED or _NEVER_CHEAPER.fullmatch(name):
        return False
    return _ABOUT_TOKENS.search(name) is not None


def _priced_tokens(
    prices: types.ModelPrice, usage: Usage, counts: dict[str, int]
) -> list[tuple[Decimal, str, int]]:
    """List each priced kind of token: the rate for one, its side of the call, and its count."""
    known = counts | _token_counts(usage)
    parts = []
    for name, tokens in known.items():
        rate = _at_size(units.rate_of(name, prices), usage.input_tokens)
        if rate and name.endswith("_tokens"):
            unit = unit_data[name]
            parts.append((rate / unit["per"], unit["dimensions"]["direction"], tokens))
    return parts


# genai-prices imports parts of itself at its first calculation, which would be on our thread.
catalog.source()
exact_cost(types.ModelPrice(input_mtok=Decimal(1)), Usage(input_tokens=1), {})
