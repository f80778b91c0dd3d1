"""What is billed besides plain tokens, and whether a model's rates cover it."""

import re
from decimal import Decimal

from genai_prices import types
from genai_prices.data_units import unit_data

from spanloom._schema.span import Billing, Usage

FEES = frozenset(
    name for name, unit in unit_data.items() if "tool_calls" in unit["dimensions"].values()
)
"""The units that are billed for each use of a hosted tool."""

MAYBE_CACHED = "maybe_cached_tokens"
"""The input of a stream that ended before it said how much was read from the cache."""

# Without a rate of their own, these cost what other input costs.
_AS_TEXT = re.compile(r"input_(?:text|image|video)_tokens|cache_\w+_read_tokens|cache_write_5m_\w+")
# OpenAI's surcharge for data residency began with the models of March 2026.
_SINCE_MARCH_2026 = re.compile(r"gpt-(?:5\.[4-9]|5\.\d\d|[6-9])")
# Vertex's began with Claude 4.5 and with the stable models of Gemini 3.
_DEARER_AT_VERTEX = re.compile(
    r"claude-(?!\d|v1|\w+-4-[01]$)|gemini-(?:3\.|[4-9])(?!.*(?:preview|live|tts|transcribe))"
)
_VERTEX_REGION = re.compile(
    r"(?:(?!global-)[\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com"
)
_SURCHARGE = Decimal("1.1")


def rate_of(unit: str, prices: types.ModelPrice) -> Decimal | types.TieredPrices | None:
    return getattr(prices, unit_data[unit]["price_key"]) if unit in unit_data else None


def fee(unit: str, count: int, prices: types.ModelPrice) -> Decimal | None:
    rate = rate_of(unit, prices)
    return rate * count / unit_data[unit]["per"] if isinstance(rate, Decimal) else None


def without_rate(
    model: str, usage: Usage, units: dict[str, int], prices: types.ModelPrice
) -> list[str]:
    """Name the figures that the rates leave out, or price too low."""
    names = [
        unit for unit, count in units.items() if count and not _is_covered(unit, model, prices)
    ]
    # A model with no rate at all is free.
    if (prices.input_mtok is None or prices.output_mtok is None) and any(vars(prices).values()):
        plain = "input_tokens", "output_tokens"
        names += [unit for unit in plain if getattr(usage, unit) and rate_of(unit, prices) is None]
    return names


def _is_covered(unit: str, model: str, prices: types.ModelPrice) -> bool:
    if rate_of(unit, prices) is not None or _AS_TEXT.fullmatch(unit) or unit == MAYBE_CACHED:
        return True
    # The price data lists these models' only kind of input, or of output, under the plain rate.
    match unit:
        case "input_audio_tokens":
            return "gemini" in model
        case "input_audio_seconds":
            return prices.audio_hours is not None
        case "output_audio_tokens":
            return "tts" in model
        case "output_image_tokens":
            return "gpt-image" in model
    return False


def surcharge(model: str, provider: str | None, billing: Billing) -> Decimal | None:
    """Return the factor on tokens for keeping a call in one region. None if it is not known."""
    if provider == "anthropic" and billing.region:
        return _SURCHARGE if billing.region == "us" else None
    if _VERTEX_REGION.fullmatch(billing.host or ""):
        return _SURCHARGE if _DEARER_AT_VERTEX.match(model) else Decimal(1)
    is_regional = (billing.host or "").endswith(".api.openai.com")
    return _SURCHARGE if is_regional and _SINCE_MARCH_2026.match(model) else Decimal(1)
