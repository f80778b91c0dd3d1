"""The spans that model clients make by themselves: LiteLLM's and Anthropic's."""

import ast
from typing import Any

from spanloom_otel._spans.messages import Message
from spanloom_otel._spans.model import (
    COST,
    FREE,
    INPUT_MESSAGES,
    MISSING,
    OPERATION,
    OUTPUT_MESSAGES,
    REPLY,
    Attributes,
    Dialect,
    OtelSpan,
    grouped,
    kind_of,
    objects,
    parsed,
    take,
    take_text,
    take_under,
)

_LITELLM_NAMES = {
    "gen_ai.cost.total_cost": COST,
    "litellm.cost.total": COST,
    "metadata.user_api_key_end_user_id": "user.id",
}
_LONGEST_USAGE = 4000
_NO_SEARCHES = "the span of Anthropic's client does not say whether the model searched the web"


def _translate_litellm(span: OtelSpan) -> None:
    attributes = span.attributes
    if span.name == "raw_gen_ai_request":
        # It repeats the call around it, with its headers and its vectors.
        take_under(attributes, "llm.")
        return
    span.rename(_LITELLM_NAMES)
    # It writes every field that it has, and most are empty.
    for name in [name for name, value in attributes.items() if value == ""]:
        del attributes[name]
    take(attributes, "hidden_params", "metadata.requester_custom_headers")
    function = take_text(attributes, "llm.request.type")
    if function and "gen_ai.request.model" in attributes and not kind_of(attributes.get(OPERATION)):
        attributes[OPERATION] = "embeddings" if "embedding" in function else "chat"
    if attributes.get("litellm.cache_hit") is True:
        attributes[FREE] = "cache hit"
    usage = _python_value(take(attributes, "metadata.usage_object"))
    if isinstance(usage, dict):
        span.offer(REPLY, {"choices": [], "usage": usage})
    _read_litellm_messages(attributes)


def _python_value(text: Any) -> Any:
    """Read a small value that was written as Python prints it. None if it cannot be read."""
    if not isinstance(text, str) or len(text) > _LONGEST_USAGE:
        return None
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _read_litellm_messages(attributes: Attributes) -> None:
    """Mend the older logger's messages, which have `parts` but keep tool calls beside them."""
    prompt = objects(parsed(attributes.get(INPUT_MESSAGES)))
    if prompt:
        attributes[INPUT_MESSAGES] = list(map(_with_tool_parts, prompt))
    reply = objects(parsed(attributes.get(OUTPUT_MESSAGES)))
    if not reply or "parts" not in reply[0]:
        return
    calls = []
    for each in grouped(take_under(attributes, "gen_ai.completion.")):
        if "function_call.name" in each:
            name = each["function_call.name"]
            arguments = each.get("function_call.arguments")
            calls.append({"function": {"name": name, "arguments": arguments}})
    attributes[OUTPUT_MESSAGES] = [_with_tool_parts({"tool_calls": calls} | reply[0]), *reply[1:]]


def _with_tool_parts(message: Message) -> Message:
    if "parts" not in message:
        return message
    parts = [part for part in objects(message["parts"]) if part.get("content") != ""]
    if "tool_call_id" in message:
        result = "".join(str(part.get("content")) for part in parts)
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": result}]
    for call in objects(message.get("tool_calls")):
        function = call.get("function")
        if isinstance(function, dict):
            parts.append({"type": "tool_call", "id": call.get("id")} | function)
    kept = {key: message[key] for key in ("role", "name", "finish_reason") if key in message}
    return kept | {"parts": parts}


def _translate_anthropic(span: OtelSpan) -> None:
    attributes = span.attributes
    if attributes.get(OPERATION) == "chat":
        span.rename({"anthropic.message.stop_reason": "gen_ai.response.stop_reason"})
        span.offer(MISSING, _NO_SEARCHES)
    elif OPERATION not in attributes:
        # To count tokens or to set up a session names a model, but does not call it.
        span.rename({"gen_ai.request.model": "anthropic.request.model"})


LITELLM = Dialect(_translate_litellm, scopes=("litellm",), attributes=("litellm.", "gen_ai.cost."))
ANTHROPIC = Dialect(
    _translate_anthropic,
    scopes=("com.anthropic.sdk",),
    names=("anthropic.messages.create", "anthropic.messages.count_tokens"),
)
