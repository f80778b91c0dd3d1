"""What a span says of its model, its tokens and whatever else decides the price."""

import re
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from spanloom import Billing, Span, Usage
from spanloom.adapter import Attr, ModelCall
from spanloom_otel._conventions import OUR_PROVIDER, derived_id
from spanloom_otel._receiving.model import Attributes, take_text
from spanloom_otel._receiving.values import dig, fields

_GEN_AI, _OPENINFERENCE = "gen_ai.usage.", "llm.token_count."
_PREFIXES = (_GEN_AI, _OPENINFERENCE, "llm.usage.", "anthropic.usage.")
# Each figure, with its spellings after one of those prefixes.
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

_TIERS = (
    *("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    "anthropic.response.service_tier",
)
_QUOTED_STATUS = re.compile(r"(?:^|Error code: |status_code: )([45]\d\d)\b")
# After a timeout or a gateway's failure, the model may still have done the work.
_REFUSALS = frozenset(map(str, range(400, 600))) - {"408", "499", "502", "504", "524"}
_REFUSING_ERRORS = (
    *("BadRequestError", "AuthenticationError", "PermissionDeniedError", "NotFoundError"),
    *("RateLimitError", "OverloadedError"),
)


def has_usage(attributes: Attributes) -> bool:
    return any(name.startswith(_PREFIXES) for name in attributes)


def take_bill(span: Span, attributes: Attributes, settings: Attributes, raw_reply: Any) -> None:
    """`raw_reply` is what OpenInference kept as the output, and may be the provider's own."""
    requested = take_text(attributes, "gen_ai.request.model", "llm.request.model_name")
    requested = requested or take_text(settings, "model", "model_name")
    names = "gen_ai.response.model", "llm.response.model_name", "llm.model_name"
    span.model = take_text(attributes, *names, "embedding.model_name") or requested
    span.usage, units = _take_usage(attributes)
    providers = "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"
    provider = (take_text(attributes, *providers) or "").lower()
    from_langchain = _langchain_metadata(raw_reply) if raw_reply else {}
    tier = take_text(attributes, *_TIERS) or take_text(from_langchain, "service_tier")
    span.billing = billing = Billing(
        provider=OUR_PROVIDER.get(provider, provider) or None,
        requested_model=None if requested == span.model else requested,
        service_tier=tier,
        units=units,
        host=_take_host(attributes),
        free="refused" if span.usage is None and _was_refused(span, attributes) else None,
    )
    if billing.free:
        span.usage = Usage()
    reply_id = take_text(attributes, "gen_ai.response.id", "gen_ai.response_id")
    if reply_id := reply_id or take_text(from_langchain, "id"):
        span.attrs[Attr.RESPONSE_ID] = reply_id
    if api := _api_of(fields(raw_reply)):
        _read_raw_reply(span, billing, ModelCall(api, settings | {"model": requested}), raw_reply)


def move_totals_to_a_call(step: Span) -> list[Span]:
    """Only model spans carry usage. The core drops this one once the true calls are there."""
    if step.kind == "model" or step.billing is None:
        return []
    call = structs.replace(
        step,
        id=derived_id(step.id, "totals"),
        parent_id=step.id,
        kind="model",
        name=step.model or "model calls",
        status="ok",
        input=None,
        output=None,
        error=None,
        attrs={Attr.INFERRED: True},
    )
    step.model = step.usage = step.billing = None
    return [call] if call.usage and (call.usage.input_tokens or call.usage.output_tokens) else []


def _take_usage(attributes: Attributes) -> tuple[Usage | None, dict[str, int]]:
    """A figure that is not known here stays among the units, and makes the cost a lower bound."""
    found: dict[str, int] = {}
    for name in [name for name in attributes if name.startswith(_PREFIXES)]:
        spelling = name.split(".", 2)[2]
        if spelling in _FIGURES or not _NOT_BILLED.search(spelling):
            figure = _FIGURES.get(spelling, spelling[:80])
            if (count := _count(attributes[name])) is not None:
                del attributes[name]
                found[figure] = max(found.get(figure, 0), count)
    names = "input", "output", "total", "read", "written", "reasoning"
    sent, made, total, read, written, reasoning = (found.pop(name, 0) for name in names)
    # Older instrumentations count the cache apart from the input, or the reasoning from the output.
    beyond, cached = total - sent - made, read + written
    if cached > sent or 0 < cached == beyond:
        sent, beyond = sent + cached, beyond - cached
    if reasoning > made or 0 < reasoning == beyond:
        made, beyond = made + reasoning, beyond - reasoning
    if beyond > 0:
        found["tokens outside the input and output"] = beyond
    units = dict([each for each in found.items() if each[1]][:_MOST_UNITS])
    return Usage(sent, made, read, written, reasoning) if sent or made else None, units


def _count(value: Any) -> int | None:
    if type(value) is str and value.isdecimal() and len(value) < 20:
        value = int(value)
    return int(value) if type(value) in (int, float) and 0 <= value <= _MOST_TOKENS else None


def _take_host(attributes: Attributes) -> str | None:
    if host := take_text(attributes, "server.address"):
        port = take_text(attributes, "server.port")
        return (host if port in (None, "443") else f"{host}:{port}").lower()
    if not (base := take_text(attributes, "gen_ai.openai.api_base", "openai.api_base")):
        return None
    try:
        url = urlsplit(base)
    except ValueError:
        return None
    return url.netloc.rpartition("@")[2].lower().removesuffix(":443") or None


def _was_refused(span: Span, attributes: Attributes) -> bool:
    if span.error is None:
        return False
    quoted = _QUOTED_STATUS.search(span.error.type) or _QUOTED_STATUS.search(span.error.message)
    if status := attributes.get("http.response.status_code") or (quoted and quoted[1]):
        return str(status) in _REFUSALS
    return span.error.type.endswith(_REFUSING_ERRORS)


def _langchain_metadata(raw_reply: Any) -> Attributes:
    message = dig(raw_reply, "generations", 0, 0, "message", "kwargs")
    return fields(dig(raw_reply, "llm_output")) | fields(dig(message, "response_metadata"))


def _api_of(reply: Attributes) -> str | None:
    if "choices" in reply:
        return "chat"
    if reply.get("object") == "response":
        return "responses"
    return "anthropic" if reply.get("type") == "message" and "stop_reason" in reply else None


def _read_raw_reply(span: Span, told: Billing, call: ModelCall, reply: Attributes) -> None:
    """It holds what the attributes leave out: the id, the tier, a cache write's lifetime."""
    call.read_reply(reply)
    ending = call.ending(content=False)
    span.attrs = ending["attrs"] | span.attrs
    if ending["usage"] is not None:
        span.model, span.usage = span.model or ending["model"], ending["usage"]
        span.billing = structs.replace(
            ending["billing"],
            provider=told.provider or ending["billing"].provider,
            requested_model=told.requested_model,
            host=told.host,
        )
