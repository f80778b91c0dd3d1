"""The least that a call's tokens can cost, when its reply leaves something unsaid."""

import re
from decimal import Decimal

from genai_prices import types
from genai_prices.data_units import unit_data
from msgspec import structs

from spanloom._calls.prices import linear, units
from spanloom._calls.prices.quote import LEAST_CACHED_TOKENS
from spanloom._schema.span import Usage

_ABOUT_TOKENS = re.compile("token|cach", re.I)
# A cache write that lasts longer than usual costs more, and other tokens only add to the bill.
_NEVER_CHEAPER = re.compile(r"cache_write_\d+[hd]_tokens|tokens outside the input and output")
_PART_OF_INPUT = re.compile(r"(?:prompt|input)_tokens?_details\.|cache_write_")
_PART_OF_OUTPUT = re.compile(r"(?:completion|output)_tokens?_details\.")


def least_cost(prices: types.ModelPrice, usage: Usage, counts: dict[str, int]) -> Decimal:
    """Price the tokens in the cheapest way that the reply allows.

    Raises ValueError if the counts contradict each other.
    """
    costs = [linear.cost(prices, usage, counts)]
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
    return linear.cost(prices, usage, assumed)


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
    for rate, side, tokens in sorted(_parts(prices, usage, counts), reverse=True):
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


def _parts(
    prices: types.ModelPrice, usage: Usage, counts: dict[str, int]
) -> list[tuple[Decimal, str, int]]:
    """List each priced kind of token: the rate for one, its side of the call, and its count."""
    known = counts | {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "output_reasoning_tokens": usage.reasoning_tokens,
    }
    parts = []
    for name, tokens in known.items():
        rate = linear.at_size(units.rate_of(name, prices), usage.input_tokens)
        if rate and name.endswith("_tokens"):
            unit = unit_data[name]
            parts.append((rate / unit["per"], unit["dimensions"]["direction"], tokens))
    return parts
