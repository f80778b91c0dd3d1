"""What a span says of its model, its tokens and whatever else decides the price."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, structs

from spanloom import Billing, Error, Usage
from spanloom.adapter import Attr, ModelCall
from spanloom_otel._conventions import OUR_PROVIDER
from spanloom_otel._spans.model import (
    COST,
    FREE,
    MISSING,
    REPLY,
    SERVICE_TIER,
    USAGE,
    Attributes,
    OtelSpan,
    dig,
    fields,
    parsed,
    take,
    take_text,
)

# Senders mix these prefixes and spellings freely, so they are not left to the dialects.
_PREFIXES = (USAGE, "llm.token_count.", "llm.usage.", "anthropic.usage.")
_SPELLINGS = {
    "input": ("input_tokens", "prompt_tokens", "prompt"),
    "output": ("output_tokens", "completion_tokens", "completion"),
    "total": ("total_tokens", "total"),
    "read": (
        *("cache_read.input_tokens", "cache_read_input_tokens", "cache_read_tokens"),
        *("prompt_details.cache_read", "prompt_details.cache_input", "input_tokens.cached"),
        *("details.cache_read_tokens", "details.cache_read_input_tokens", "cached_tokens"),
    ),
    "written": (
        *("cache_write.input_tokens", "cache_creation.input_tokens", "cache_write_input_tokens"),
        *("cache_creation_input_tokens", "prompt_details.cache_write", "cache_write_tokens"),
        *("details.cache_write_tokens", "details.cache_creation_input_tokens"),
    ),
    "reasoning": (
        *("reasoning.output_tokens", "reasoning_tokens", "completion_details.reasoning"),
        *("details.reasoning_tokens", "details.thoughts_tokens", "output_tokens.reasoning"),
    ),
    "cache_write_1h_tokens": ("cache_creation.ephemeral_1h_input_tokens",),
    "input_audio_tokens": (
        *("audio.input_tokens", "prompt_details.audio", "details.input_audio_tokens"),
    ),
    "output_audio_tokens": (
        *("audio.output_tokens", "completion_details.audio", "details.output_audio_tokens"),
    ),
    "cache_audio_read_tokens": ("audio.cache_read.input_tokens",),
    "input_image_tokens": ("image.input_tokens",),
    "output_image_tokens": ("image.output_tokens",),
    "cache_image_read_tokens": ("image.cache_read.input_tokens",),
    "web_searches": ("server_tool_use.web_search_requests", "details.web_search_requests"),
}
_FIGURES = {name: figure for figure, names in _SPELLINGS.items() for name in names}
_NOT_BILLED = re.compile(r"^(?:details|text)\.|cost|ephemeral_5m|prediction|time")
_MOST_TOKENS = 10**11
_MOST_UNITS = 30
_MOST_USD = 10**9

_TIERS = (
    *("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    *("anthropic.response.service_tier", SERVICE_TIER),
)
_SEARCH_TOOL = re.compile(r"web_search|google_?search", re.IGNORECASE)
_NO_SEARCH_COUNT = "the model could search the web, and the span does not say how often it did"
_QUOTED_STATUS = re.compile(r"(?:^|Error code: |status_code: )([45]\d\d)\b")
# After a timeout or a gateway's failure, the model may still have done the work.
_REFUSALS = frozenset(map(str, range(400, 600))) - {"408", "499", "502", "504", "524"}
_REFUSING_ERRORS = (
    *("BadRequestError", "AuthenticationError", "PermissionDeniedError", "NotFoundError"),
    *("RateLimitError", "OverloadedError"),
)


class Bill(Struct):
    """The fields of a span that decide its cost, and the `attrs` that were found with them."""

    model: str | None
    usage: Usage | None
    billing: Billing
    attrs: Attributes


class _Counts(Struct):
    usage: Usage | None
    units: dict[str, int]
    missing: str | None


def has_usage(attributes: Attributes) -> bool:
    """Tell whether a span has any usage figure."""
    return any(name.startswith(_PREFIXES) for name in attributes)


def note_uncounted_cache(span: OtelSpan, reason: str) -> None:
    """Say that a sender leaves out the cache. The least that the call cost is then all cached."""
    span.offer(MISSING, reason)
    span.offer(USAGE + "maybe_cached_tokens", span.attributes.get(USAGE + "input_tokens"))


def take_bill(
    attributes: Attributes,
    *,
    settings: Attributes,
    tools: Sequence[Attributes] = (),
    output: Any = None,
    error: Error | None = None,
    is_embedding: bool = False,
) -> Bill:
    """Take out all that decides a span's cost. Its `output` may be the provider's own reply."""
    requested = take_text(attributes, "gen_ai.request.model")
    requested = requested or take_text(settings, "model", "model_name")
    model = take_text(attributes, "gen_ai.response.model") or requested
    provider = (take_text(attributes, "gen_ai.provider.name", "gen_ai.system") or "").lower()
    reply = fields(parsed(take(attributes, REPLY)) or output)
    from_langchain = _langchain_metadata(reply)
    stated_usd = _usd(take(attributes, COST))
    counts = _take_counts(attributes, is_embedding)
    missing = take_text(attributes, MISSING) or counts.missing
    if "web_searches" not in counts.units and any(map(_is_search, tools)):
        missing = missing or _NO_SEARCH_COUNT
    free = take_text(attributes, FREE)
    if error and counts.usage is None and _was_refused(error, attributes):
        free = "refused"
    billing = Billing(
        provider=OUR_PROVIDER.get(provider, provider) or None,
        requested_model=None if requested == model else requested,
        service_tier=take_text(attributes, *_TIERS) or take_text(from_langchain, "service_tier"),
        units=counts.units,
        reported_usd=stated_usd,
        free=free,
        missing=None if free or stated_usd else missing,
        host=_take_host(attributes),
    )
    bill = Bill(model, Usage() if free else counts.usage, billing, {})
    reply_id = take_text(attributes, "gen_ai.response.id", "gen_ai.response_id")
    reply_id = reply_id or take_text(from_langchain, "id")
    if reply_id:
        bill.attrs[Attr.RESPONSE_ID] = reply_id
    if reply and not free:
        _add_reply(bill, reply, settings | {"model": requested})
    return bill


def _is_search(tool: Attributes) -> bool:
    """Tell whether a tool is the provider's own search, for which it charges a fee."""
    kind = str(tool.get("type", ""))
    if kind == "function":
        return False
    # Gemini names such a tool by its key, and Vercel's AI SDK by its id.
    return bool(_SEARCH_TOOL.search(f"{kind} {tool.get('id')} {list(tool)}"))


def _take_counts(attributes: Attributes, is_embedding: bool) -> _Counts:
    """Take the usage. An unknown figure stays among the units, and makes a lower bound."""
    figures, missing = _take_figures(attributes)
    has_output = "output" in figures
    sent = figures.pop("input", 0)
    made = figures.pop("output", 0)
    total = figures.pop("total", 0)
    read = figures.pop("read", 0)
    written = figures.pop("written", 0)
    reasoning = figures.pop("reasoning", 0)
    if is_embedding:
        sent = sent or total

    # Some senders count the cache apart from the input, or the reasoning from the output.
    beyond = total - sent - made
    cached = read + written
    if cached > sent or 0 < cached == beyond:
        sent += cached
        beyond -= cached
    if reasoning > made or 0 < reasoning == beyond:
        made += reasoning
        beyond -= reasoning
    if beyond > 0:
        figures["tokens outside the input and output"] = beyond

    units = dict([each for each in figures.items() if each[1]][:_MOST_UNITS])
    if not (sent or made):
        return _Counts(None, units, missing)
    if not sent:
        missing = missing or "the span has no count of input tokens"
    elif not (has_output or total or is_embedding):
        missing = missing or "the span has no count of output tokens"
    return _Counts(Usage(sent, made, read, written, reasoning), units, missing)


def _take_figures(attributes: Attributes) -> tuple[dict[str, int], str | None]:
    """Take each count under our name for it, and say which one could not be read, if any."""
    figures: dict[str, int] = {}
    missing = None
    for name in [name for name in attributes if name.startswith(_PREFIXES)]:
        spelling = name.split(".", 2)[2]
        if spelling not in _FIGURES and _NOT_BILLED.search(spelling):
            continue
        count = as_count(attributes[name])
        if count is not None:
            del attributes[name]
            figure = _FIGURES.get(spelling, spelling[:80])
            figures[figure] = max(figures.get(figure, 0), count)
        elif spelling in _FIGURES or "token" in spelling:
            missing = f"the span's {name[:80]} is not a count"
    return figures, missing


def as_count(value: Any) -> int | None:
    """Return a number of tokens, which may be written as text. None if it cannot be one."""
    if type(value) is str and value.isdecimal() and len(value) < 20:
        value = int(value)
    if type(value) in (int, float) and 0 <= value <= _MOST_TOKENS:
        return int(value)
    return None


def _usd(value: Any) -> float | None:
    """Return a stated cost. Senders state 0 for a model whose price they do not know."""
    value = parsed(value, is_json=True)
    if type(value) in (int, float) and 0 < value < _MOST_USD:
        return float(value)
    return None


def _take_host(attributes: Attributes) -> str | None:
    host = take_text(attributes, "server.address")
    if host and "://" not in host:
        port = take_text(attributes, "server.port")
        return (host if port in (None, "443") else f"{host}:{port}").lower()
    base = host or take_text(attributes, "gen_ai.openai.api_base", "openai.api_base")
    if not base:
        return None
    try:
        url = urlsplit(base)
    except ValueError:
        return None
    return url.netloc.rpartition("@")[2].lower().removesuffix(":443") or None


def _was_refused(error: Error, attributes: Attributes) -> bool:
    """Tell whether the provider turned the call down, and so did not bill it."""
    quoted = _QUOTED_STATUS.search(error.type) or _QUOTED_STATUS.search(error.message)
    status = attributes.get("http.response.status_code") or (quoted and quoted[1])
    if status:
        return str(status) in _REFUSALS
    return error.type.endswith(_REFUSING_ERRORS)


def _langchain_metadata(reply: Attributes) -> Attributes:
    """Return what LangChain's `LLMResult` keeps of the provider's reply."""
    if "generations" not in reply:
        return {}
    metadata = dig(reply, "generations", 0, 0, "message", "kwargs", "response_metadata")
    return fields(reply.get("llm_output")) | fields(metadata)


def _api_of(reply: Attributes) -> str | None:
    """Name the provider's API that a reply is from, by its shape."""
    if "choices" in reply:
        return "chat"
    if reply.get("object") == "response":
        return "responses"
    if reply.get("type") == "message" and "stop_reason" in reply:
        return "anthropic"
    if "usageMetadata" in reply:
        return "gemini"
    return None


def _add_reply(bill: Bill, reply: Attributes, request: Attributes) -> None:
    """Add what only the provider's reply holds: its id, the tier, a cache write's lifetime."""
    api = _api_of(reply)
    if api is None:
        return
    call = ModelCall(api, request)
    call.read_reply(reply)
    ending = call.ending(content=False)
    bill.attrs = ending["attrs"] | bill.attrs
    if ending["usage"] is None:
        return
    told = bill.billing
    read = ending["billing"]
    bill.model = bill.model or ending["model"]
    bill.usage = ending["usage"]
    bill.billing = structs.replace(
        read,
        provider=told.provider or read.provider,
        requested_model=told.requested_model,
        service_tier=read.service_tier or told.service_tier,
        reported_usd=read.reported_usd or told.reported_usd,
        missing=None if told.reported_usd else read.missing,
        host=told.host,
    )
