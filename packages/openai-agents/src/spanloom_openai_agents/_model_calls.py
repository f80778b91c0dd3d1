"""What a response span or a generation span says of its model call."""

from typing import Any, NamedTuple

from agents.tracing import GenerationSpanData, ResponseSpanData

from spanloom import Billing, Usage
from spanloom.adapter import hosted_tool_units, was_refused
from spanloom_openai_agents._messages import MESSAGES, TOOL_SCHEMAS

_NO_USAGE = "the reply reported no usage; for a stream, pass ModelSettings(include_usage=True)"
_NO_MODEL = "with trace_include_sensitive_data off, the SDK withholds the model's name"
_FAILED = "the SDK does not name the model of a call that failed"


class ModelCall(NamedTuple):
    """`conversation` and `reply` are None where the SDK withholds them."""

    model: str | None
    instructions: Any
    conversation: list[Any] | None
    reply: list[Any] | None
    tools: Any
    settings: dict[str, Any]
    finish_reason: str | None = None
    tier: str | None = None
    searches: int | None = None


def field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


def read_call(data: ResponseSpanData | GenerationSpanData) -> ModelCall:
    given = data.input
    conversation = [{"role": "user", "content": given}] if isinstance(given, str) else given
    listed = None if conversation is None else list(conversation)
    if isinstance(data, GenerationSpanData):
        reply = None if data.output is None else list(data.output)
        # A streamed chat completion is reported as one whole response.
        if reply and field(reply[0], "object") == "response":
            reply = list(field(reply[0], "output") or ())
        return ModelCall(data.model, None, listed, reply, data.tools, dict(data.model_config or {}))
    response = data.response
    if response is None:
        return ModelCall(None, None, listed, None, None, {})
    names = ("temperature", "top_p", "max_output_tokens", "tool_choice", "reasoning")
    cut_short = field(response.incomplete_details, "reason")
    return ModelCall(
        response.model,
        response.instructions,
        listed,
        list(response.output or ()),
        response.tools,
        {name: field(response, name) for name in names},
        "length" if cut_short == "max_output_tokens" else cut_short,
        response.service_tier,
        field(field(field(response, "tool_usage"), "web_search"), "num_requests"),
    )


def outcome_of(call: ModelCall, counts: Any, error: BaseException | None) -> dict[str, Any]:
    """The arguments that end the call's span."""
    system = [{"role": "system", "content": call.instructions}] if call.instructions else []
    details: dict[str, Any] = {
        "settings": {k: v for k, v in call.settings.items() if v is not None}
    }
    if call.tools:
        details["tools"] = TOOL_SCHEMAS.wrap(call.tools)
    usage = _usage(counts)
    refused = usage is None and was_refused(error)
    # The SDK raises on a response that was cut short, and keeps only its usage.
    was_cut = usage is not None and error is not None and "'max_output_tokens'" in str(error)
    reason = "length" if was_cut else call.finish_reason
    return {
        "name": call.model,
        "model": call.model,
        "input": call.conversation and MESSAGES.wrap([*system, *call.conversation]),
        "output": call.reply and MESSAGES.wrap(call.reply),
        "attrs": {"finish_reason": reason} if reason else {},
        "details": details,
        "usage": Usage() if refused else usage,
        "billing": Billing(free="refused") if refused else _billing(call, usage, error is not None),
    }


def _usage(counts: Any) -> Usage | None:
    given = field(counts, "input_tokens_details")
    usage = Usage(
        field(counts, "input_tokens") or 0,
        field(counts, "output_tokens") or 0,
        field(given, "cached_tokens") or 0,
        field(given, "cache_write_tokens") or 0,
        field(field(counts, "output_tokens_details"), "reasoning_tokens") or 0,
    )
    # The SDK fills in zeros for a reply that had no usage.
    return usage if usage.input_tokens or usage.output_tokens else None


def _billing(call: ModelCall, usage: Usage | None, failed: bool) -> Billing:
    units, missing = hosted_tool_units(call.reply or (), call.searches)
    if call.model is None:
        missing = _FAILED if failed else _NO_MODEL
    return Billing(
        service_tier=call.tier,
        units=units,
        missing=_NO_USAGE if usage is None else missing,
    )
