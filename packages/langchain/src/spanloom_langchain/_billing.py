"""What a model call used, from the places where LangChain's clients put it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from spanloom import Billing, Usage
from spanloom.adapter import hosted_tool_units, was_refused

NO_USAGE = "the reply reported no usage; for a stream, pass stream_usage=True to the model"
_TIER_PREFIXES = ("", "priority_", "flex_")
_NUMBERS = (int, float)

Fields = dict[str, Any]


class Request(NamedTuple):
    provider: str | None
    model: str | None
    settings: Fields
    messages: list[BaseMessage]
    batch_size: int


class Bill(NamedTuple):
    model: str | None
    usage: Usage | None
    billing: Billing


def _fields(value: object) -> Fields:
    return value if isinstance(value, dict) else {}


def _count(fields: Fields, key: str) -> int:
    """OpenAI's client renames the details in its service tiers."""
    total = 0
    for prefix in _TIER_PREFIXES if fields else ():
        if isinstance(count := fields.get(prefix + key), _NUMBERS):
            total += int(count)
    return total


def _once(text: object) -> str | None:
    """Adding up a stream's chunks repeats a string that several of them carry."""
    if not isinstance(text, str) or not text:
        return None
    return text[: (text + text).index(text, 1)]


def bill_of_failure(request: Request, error: BaseException, streamed: bool) -> Bill:
    free = "refused" if was_refused(error) and not streamed else None
    billing = Billing(provider=request.provider, requested_model=request.model, free=free)
    return Bill(request.model, Usage() if free else None, billing)


def bill_of(request: Request, result: LLMResult) -> Bill:
    first = result.generations[0][0] if result.generations and result.generations[0] else None
    message = getattr(first, "message", None)
    reply = _fields(result.llm_output) | _fields(getattr(message, "response_metadata", None))
    raw = _fields(reply.get("token_usage") or reply.get("usage"))
    reported = _fields(getattr(message, "usage_metadata", None)) or _legacy_usage(raw)
    model = _once(reply.get("model_name") or reply.get("model")) or request.model
    if reported.get("total_cost") == 0:
        return Bill(model, Usage(), Billing(free="cache hit"))
    if message is None and request.batch_size > 1 and reply.get("token_usage") == {}:
        return Bill(model, Usage(), Billing(free="billed with the first prompt of its batch"))

    details = _fields(reported.get("input_token_details"))
    hour_writes = _count(details, "ephemeral_1h_input_tokens")
    split_writes = hour_writes + _count(details, "ephemeral_5m_input_tokens")
    usage = Usage(
        _count(reported, "input_tokens"),
        _count(reported, "output_tokens"),
        _count(details, "cache_read"),
        split_writes or _count(details, "cache_creation"),
        _count(_fields(reported.get("output_token_details")), "reasoning"),
    )
    units, missing = _hosted_tools(message, reply, raw)
    if usage.cache_write_tokens and not split_writes:
        lifetimes = set(
            _cache_lifetimes([request.settings, *(m.content for m in request.messages)])
        )
        if lifetimes == {"1h"}:
            hour_writes = usage.cache_write_tokens
        elif "1h" in lifetimes:
            missing = "the stream did not say which cache writes last an hour; those cost more"
    units["cache_write_1h_tokens"] = hour_writes
    units["input_audio_tokens"] = _count(details, "audio")
    units["output_audio_tokens"] = _count(_fields(reported.get("output_token_details")), "audio")
    # Some clients fill in zeros for a reply that had no usage.
    known = bool(usage.input_tokens or usage.output_tokens)
    billing = Billing(
        provider=request.provider,
        requested_model=None if request.model == model else request.model,
        service_tier=_tier(request, reply, raw),
        units={unit: count for unit, count in units.items() if count},
        reported_usd=_stated_cost(reply, raw),
        missing=missing if known else NO_USAGE,
    )
    return Bill(model, usage if known else None, billing)


def _legacy_usage(raw: Fields) -> Fields:
    cached = _fields(raw.get("prompt_tokens_details")).get("cached_tokens")
    return {
        "input_tokens": raw.get("prompt_tokens"),
        "output_tokens": raw.get("completion_tokens"),
        "input_token_details": {"cache_read": cached},
    }


def _stated_cost(reply: Fields, raw: Fields) -> float | None:
    cost = raw.get("cost", reply.get("cost"))
    if isinstance(cost, bool) or not isinstance(cost, int | float):
        return None
    return float(cost) if math.isfinite(cost) and cost >= 0 else None


def _tier(request: Request, reply: Fields, raw: Fields) -> str | None:
    # A streamed Anthropic reply leaves out the speed, and is served at the one asked for.
    if (raw.get("speed") or request.settings.get("speed")) == "fast":
        return "fast"
    bedrock = _fields(reply.get("serviceTier")).get("type")
    return _once(reply.get("service_tier") or raw.get("service_tier") or bedrock)


def _hosted_tools(message: Any, reply: Fields, raw: Fields) -> tuple[dict[str, int], str | None]:
    content = getattr(message, "content", None)
    blocks = list(map(_fields, content)) if isinstance(content, list) else []
    if not (blocks or "server_tool_use" in raw or "grounding_metadata" in reply):
        return {}, None
    searches = _fields(raw.get("server_tool_use")).get("web_search_requests")
    if not isinstance(searches, int):
        queries = _fields(reply.get("grounding_metadata")).get("web_search_queries") or ()
        searches = sum(map(_is_search, blocks)) + len(queries) or None
    return hosted_tool_units(blocks, searches)


def _is_search(block: Fields) -> bool:
    is_hosted = block.get("type") in ("server_tool_use", "server_tool_call")
    return is_hosted and block.get("name") == "web_search"


def _cache_lifetimes(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key in ("cache_control", "cachePoint") and isinstance(item, dict):
                yield item.get("ttl") or "5m"
            else:
                yield from _cache_lifetimes(item)
    elif isinstance(value, list):
        for item in value:
            yield from _cache_lifetimes(item)
