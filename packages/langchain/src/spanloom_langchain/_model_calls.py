"""What LangChain says of a model call. The wire's figures win where it has seen the reply."""

from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from spanloom import Billing, Usage
from spanloom.adapter import (
    Attr,
    ModelCall,
    fingerprint,
    host_of,
    read_usage,
    snapshot,
    was_refused,
)

Fields = dict[str, Any]

_NO_USAGE = "the reply reported no usage; for a stream, pass stream_usage=True to the model"
_UNSTATED_FEE = "LangChain does not say what the provider's own tools cost"
_UNSTATED_PASSES = "LangChain counts only the last pass of a call that took several"
_UNSTATED_LIFETIME = "LangChain does not say how long the cache writes last; an hour costs more"
_FINISH_REASONS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason")
_BASE_URLS = ("openai_api_base", "azure_endpoint", "anthropic_api_url", "base_url", "api_base")
_LIFETIMES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_HOSTED_BLOCKS = frozenset(
    {
        *("server_tool_use", "server_tool_call", "web_search_call", "file_search_call"),
        *("code_interpreter_call", "image_generation_call", "shell_call"),
    }
)
_MOST_DETAILS = 64
_details_by_key: dict[bytes, Fields] = {}


class Request(NamedTuple):
    provider: str | None
    model: str | None
    messages: list[BaseMessage] | list[str]
    batch_size: int
    serialized: Any

    def texts(self) -> list[Any]:
        return [each if isinstance(each, str) else each.content for each in self.messages]


def details_of(settings: Fields) -> Fields:
    """Return the settings and tools to store, which the core rids of headers and keys."""
    key = fingerprint(settings)
    if key is None:
        return _read_details(settings)
    # An agent sends the same ones with every call.
    details = _details_by_key.get(key)
    if details is None:
        if len(_details_by_key) >= _MOST_DETAILS:
            _details_by_key.clear()
        details = _details_by_key[key] = snapshot(_read_details(settings))
    return details


def _read_details(settings: Fields) -> Fields:
    request = settings | {"_type": None, "model_name": None}
    tools = request.get("tools")
    if isinstance(tools, tuple):
        request["tools"] = list(tools)
    details: Fields = ModelCall("chat", request).opening()["details"]
    return details


def ending_of(request: Request, result: LLMResult) -> Fields:
    """Return the arguments that end the span of a call that has succeeded."""
    first = result.generations[0][0] if result.generations and result.generations[0] else None
    message = getattr(first, "message", None)
    metadata = _fields(result.llm_output) | _fields(getattr(first, "generation_info", None))
    metadata |= _fields(getattr(message, "response_metadata", None))
    counts = _fields(getattr(message, "usage_metadata", None))
    model = _once(metadata.get("model_name") or metadata.get("model")) or request.model
    reason = next(filter(None, map(metadata.get, _FINISH_REASONS)), None)
    attrs = {Attr.FINISH_REASON: reason} if reason else {}
    free = _why_free(request, message, metadata, counts)
    if free:
        return {"model": model, "usage": Usage(), "billing": Billing(free=free), "attrs": attrs}
    response_id = _once(metadata.get("id"))
    if response_id:
        attrs[Attr.RESPONSE_ID] = response_id
    # Text models have no `usage_metadata`.
    usage, units = read_usage(counts or _raw_usage(metadata))
    cost = metadata.get("cost", _raw_usage(metadata).get("cost"))
    billing = Billing(
        provider=request.provider,
        host=_host_of(request.serialized),
        requested_model=None if model == request.model else request.model,
        service_tier=_tier_in(metadata),
        units=units,
        reported_usd=cost if isinstance(cost, int | float) else None,
        missing=_what_is_missing(message, metadata, usage, counts, model),
    )
    return {"model": model, "usage": usage, "billing": billing, "attrs": attrs}


def ending_of_failure(request: Request, error: BaseException, streamed: bool) -> Fields:
    """Return the arguments that end the span of a call that has failed."""
    is_refused = not streamed and was_refused(error)
    billing = Billing(
        provider=request.provider,
        host=_host_of(request.serialized),
        free="refused" if is_refused else None,
    )
    return {"model": request.model, "usage": Usage() if is_refused else None, "billing": billing}


def _why_free(request: Request, message: object, metadata: Fields, counts: Fields) -> str | None:
    if counts.get("total_cost") == 0:
        return "cache hit"
    if message is None and request.batch_size > 1 and metadata.get("token_usage") == {}:
        return "billed with the first prompt of its batch"
    return None


def _raw_usage(metadata: Fields) -> Fields:
    return _fields(metadata.get("token_usage") or metadata.get("usage"))


def _what_is_missing(
    message: object, metadata: Fields, usage: Usage | None, counts: Fields, model: str | None
) -> str | None:
    if usage is None:
        return None if "cost" in metadata else _NO_USAGE
    content = getattr(message, "content", None)
    blocks = content if isinstance(content, list) else ()
    is_hosted = any(_fields(block).get("type") in _HOSTED_BLOCKS for block in blocks)
    if is_hosted or metadata.get("grounding_metadata"):
        return _UNSTATED_FEE
    if _raw_usage(metadata).get("iterations"):
        return _UNSTATED_PASSES
    if usage.cache_write_tokens and "claude" in (model or ""):
        details = _fields(counts.get("input_token_details"))
        if not any(map(details.get, _LIFETIMES)):
            return _UNSTATED_LIFETIME
    return None


def _tier_in(metadata: Fields) -> str | None:
    return _once(metadata.get("service_tier") or _fields(metadata.get("serviceTier")).get("type"))


def _host_of(serialized: Any) -> str | None:
    settings = _fields(_fields(serialized).get("kwargs"))
    for name in _BASE_URLS:
        url = settings.get(name)
        if isinstance(url, str):
            return host_of(url)
    return None


def _fields(value: object) -> Fields:
    return value if isinstance(value, dict) else {}


def _once(text: object) -> str | None:
    """Return a string that adding up a stream's chunks may have repeated."""
    if not isinstance(text, str) or not text:
        return None
    return text[: (text + text).index(text, 1)]
