"""What a gateway says of a call's cost. It says so in the same way on every route."""

from collections.abc import Iterator, Mapping
from typing import Any

from spanloom._calls.providers.data import Fields, dollars, fields, objects, parse_json, text

_XAI_TICKS_PER_DOLLAR = 10**10
# Of Cloudflare, Helicone, OpenRouter and Portkey.
_CACHE_STATUS_HEADERS = (
    "cf-aig-cache-status",
    "helicone-cache",
    "x-openrouter-cache-status",
    "x-portkey-cache-status",
)
_HITS = ("HIT", "SEMANTIC HIT")
# Pydantic's gateway, under its present name and its earlier one.
_COST_BLOCKS = {"logfire_ai_gateway": "cost", "pydantic_ai_gateway": "cost_estimate"}


def is_cache_hit(headers: Mapping[str, str]) -> bool:
    """Whether a gateway sent an earlier reply again, with the usage that it had then."""
    for name in _CACHE_STATUS_HEADERS:
        if name in headers and headers[name].upper() in _HITS:
            return True
    # LiteLLM names the key only when it has found the reply under it.
    return bool(headers.get("x-litellm-cache-key")) and not litellm_cost(headers)


def litellm_cost(headers: Mapping[str, str]) -> float | None:
    """Return the cost in LiteLLM's header. It may be 0 for a model that LiteLLM cannot price."""
    return _amount(headers.get("x-litellm-response-cost"))


def cost_in_headers(headers: Mapping[str, str]) -> float | None:
    """Return the cost that the headers state. Those of a stream are sent too early to know it."""
    stated = headers.get("logfire-ai-gateway-cost", "")
    if stated.endswith("USD"):
        return _amount(stated.removesuffix("USD"))
    return litellm_cost(headers) or None


def cost_in_body(body: Fields) -> float | None:
    """Return the cost that a reply states, in the format of any provider."""
    for usage in body.get("usage"), body.get("usageMetadata"):
        stated = _cost_in_usage(fields(usage))
        if stated is not None:
            return stated
    for holder in _fields_for_extras(body):
        stated = _cost_in_block(holder)
        if stated is not None:
            return stated
    return None


def _fields_for_extras(body: Fields) -> Iterator[Fields]:
    """Yield the places that the clients of Bedrock and Gemini pass on unread."""
    yield fields(body.get("additionalModelResponseFields"))
    for candidate in objects(body.get("candidates")):
        for part in objects(fields(candidate.get("content")).get("parts")):
            yield fields(part.get("partMetadata"))


def _cost_in_block(holder: Fields) -> float | None:
    for block, key in _COST_BLOCKS.items():
        stated = _amount(fields(holder[block]).get(key)) if block in holder else None
        if stated is not None:
            return stated
    return None


def _cost_in_usage(usage: Fields) -> float | None:
    if not usage:
        return None
    stated = _cost_in_block(usage)
    if stated is not None:
        return stated
    ticks = usage.get("cost_in_usd_ticks")
    if type(ticks) is int:
        return dollars(ticks / _XAI_TICKS_PER_DOLLAR) if abs(ticks) < 10**19 else None
    cost = usage.get("cost", usage.get("estimated_cost"))
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    stated = dollars(cost)
    if stated is None or usage.get("is_byok") is not True:
        return stated
    # With the user's own key, OpenRouter's `cost` is only its fee.
    upstream = dollars(fields(usage.get("cost_details")).get("upstream_inference_cost"))
    return None if upstream is None else stated + upstream


def _amount(value: Any) -> float | None:
    """Read dollars that are given as a number or as text."""
    return dollars(parse_json(value) if text(value) else value)
