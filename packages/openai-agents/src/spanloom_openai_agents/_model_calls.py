"""What the SDK says of a model call. Its content is copied only if the wire has not seen it."""

from typing import Any

from agents.tracing import GenerationSpanData, ResponseSpanData
from msgspec import structs

from spanloom import Billing, Usage
from spanloom.adapter import (
    Attr,
    MessageFormat,
    ModelCall,
    host_of,
    read_message,
    read_usage,
    was_refused,
)
from spanloom_openai_agents import _internals

Fields = dict[str, Any]
CallData = ResponseSpanData | GenerationSpanData

MESSAGES = MessageFormat(read_message)
_NO_USAGE = "the reply reported no usage; for a stream, pass ModelSettings(include_usage=True)"
_NO_MODEL = "with trace_include_sensitive_data off, the SDK withholds the model's name"
_NO_LIFETIME = "the SDK does not say how long the cache writes last; an hour costs more"
_FAILED = "the SDK does not name the model of a call that failed"
_SETTINGS = ("temperature", "top_p", "max_output_tokens", "tool_choice", "reasoning")


def ending_of(data: CallData, error: BaseException | None, is_on_wire: bool) -> Fields:
    """Return the arguments that end the span of a call."""
    if isinstance(data, GenerationSpanData):
        ending = _stated_ending(data, data.model, error)
        return ending if is_on_wire else ending | _generation_content(data)
    if is_on_wire:
        return {"billing": Billing(missing=_NO_USAGE)}
    if data.response is not None:
        return _response_ending(data, data.response)
    ending = _stated_ending(data, None, error)
    if error is not None and _internals.was_cut_off(error):
        ending["attrs"] = {Attr.FINISH_REASON: "length"}
    if data.input is not None:
        ending["input"] = ModelCall("responses", {"input": _items(data.input)}).opening()["input"]
    return ending


def _stated_ending(data: CallData, model: str | None, error: BaseException | None) -> Fields:
    """Return the figures that the SDK keeps of any call."""
    usage, units = read_usage(data.usage or {})
    billing = Billing(host=_host_of(data), units=units)
    if usage is None and was_refused(error):
        usage = Usage()
        billing = structs.replace(billing, free="refused")
    elif usage is None:
        billing = structs.replace(billing, missing=_NO_USAGE)
    elif model is None:
        billing = structs.replace(billing, missing=_NO_MODEL if error is None else _FAILED)
    elif usage.cache_write_tokens and "claude" in model:
        billing = structs.replace(billing, missing=_NO_LIFETIME)
    return {"model": model, "usage": usage, "billing": billing}


def _host_of(data: CallData) -> str | None:
    config = getattr(data, "model_config", None) or {}
    return host_of(str(config.get("base_url")))


def _generation_content(data: GenerationSpanData) -> Fields:
    config = data.model_config or {}
    details: Fields = {}
    if data.tools:
        details = ModelCall("chat", {"tools": _items(data.tools)}).opening()["details"]
    details[Attr.SETTINGS] = {key: value for key, value in config.items() if value is not None}
    conversation = _items(data.input)
    return {
        "input": MESSAGES.wrap(conversation) if conversation else None,
        "output": answer_in(data),
        "details": details,
    }


def _response_ending(data: ResponseSpanData, response: Any) -> Fields:
    """Read the provider's own reply, which the SDK has kept whole."""
    reply = _plain(response)
    request = {name: reply.get(name) for name in (*_SETTINGS, "model", "tools", "instructions")}
    call = ModelCall("responses", request | {"input": _items(data.input)})
    call.read_reply(reply | {"usage": reply.get("usage") or data.usage, "error": None})
    opening = call.opening()
    ending = call.ending()
    ending["input"] = opening["input"] if data.input else None
    ending["details"] = opening["details"] | ending["details"]
    return ending


def answer_in(data: CallData) -> Any:
    """Return the model's reply as messages, or None if the SDK withholds it."""
    if isinstance(data, GenerationSpanData):
        said = _items(data.output) or []
        # A streamed chat completion is reported as one whole response.
        if not (said and said[0].get("object") == "response"):
            return MESSAGES.wrap(said) if said else None
        output = said[0].get("output")
    else:
        output = data.response and data.response.output
    call = ModelCall("responses", {})
    call.read_reply({"output": _items(output)})
    return call.ending()["output"]


def approval_request_in(data: CallData) -> Fields | None:
    """Return the call of a hosted MCP tool that the reply asks a human to approve, if any."""
    response = getattr(data, "response", None)
    for item in reversed(getattr(response, "output", None) or ()):
        if item.type == "mcp_approval_request":
            return {"tool": item.name, "arguments": item.arguments}
    return None


def last_question(given: Any) -> Any:
    """Return the user's last message in a conversation, or in a Runner's input."""
    # The state that resumes a run has none.
    if not isinstance(given, str | list):
        return None
    for item in reversed(_items(given) or ()):
        if isinstance(item, dict) and item.get("role") == "user":
            return MESSAGES.wrap([item])
    return None


def ends_with_a_result(conversation: Any) -> bool:
    """Whether the last item of a model's input is the result of a tool."""
    last = conversation if isinstance(conversation, str) else _plain(conversation[-1])
    if not isinstance(last, dict):
        return False
    return last.get("role") == "tool" or last.get("call_id") is not None


def _items(items: Any) -> list[Fields] | None:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if items is None:
        return None
    return [item if type(item) is dict else _plain(item) for item in items]


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True, warnings=False)
    return value
