"""LangChain's messages in the common shape."""

from collections.abc import Hashable
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages

from spanloom.adapter import MessageFormat, fingerprint, read_message

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "HumanMessageChunk": "user",
    "function": "tool",
}
_FLAT = ("type", "role", "name", "id", "tool_call_id", "status")
_NESTED = ("content", "additional_kwargs", "tool_calls", "invalid_tool_calls")
_SPOKEN_ROLES = ("user", "human", "assistant", "ai", "system", "developer")
_SAID_ASIDE = ("reasoning_content", "refusal", "audio")
# These repeat what `tool_calls` holds.
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "function_call", "input_json_delta")


def parts_of(content: Any) -> Any:
    """Convert a message's content, which is text or a list of blocks, to parts."""
    return read_message({"content": content})["parts"]


def _convert(message: BaseMessage) -> dict[str, Any]:
    """Convert a message to `{role, parts}`, by way of OpenAI's shape."""
    fields = message.__dict__
    content = message.content
    role = fields.get("role") or _ROLES.get(message.type, message.type)
    if role == "remove":
        return {"remove_message": message.id}
    if "tool_call_id" in fields or role == "tool":
        return read_message(
            {
                "role": "tool",
                "content": content,
                "tool_call_id": fields.get("tool_call_id"),
                "is_error": fields.get("status") == "error",
            }
        )
    if isinstance(content, list):
        content = [block for block in content if not _is_call_block(block)]
    converted = {"role": role, "content": content}
    calls = [*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ())]
    if calls or message.name:
        converted["tool_calls"] = list(map(_as_openai_call, calls))
        converted["name"] = message.name
    for key in message.additional_kwargs.keys() & _SAID_ASIDE:
        converted[key] = message.additional_kwargs[key]
    return read_message(converted)


def _is_call_block(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in _CALL_BLOCKS


def _as_openai_call(call: dict[str, Any]) -> dict[str, Any]:
    function = {"name": call.get("name"), "arguments": call.get("args")}
    return {"id": call.get("id"), "function": function}


def _key(message: BaseMessage) -> Hashable | None:
    """Return a key of all that `_convert` reads, since a message may change between two calls."""
    field = message.__dict__.get
    flat = tuple(map(field, _FLAT))
    nested = tuple(map(field, _NESTED))
    if type(nested[0]) is not str:
        key = fingerprint(nested)
        return key and (flat, key)
    rest = nested[1:]
    if not any(rest):
        return flat, nested[0]
    key = fingerprint(rest)
    return key and (flat, nested[0], key)


MessageFormat(_convert, _key, fields=_NESTED).register(BaseMessage)


def text_message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": parts_of(text)}


def _is_shorthand(item: object) -> bool:
    if type(item) is dict:
        return item.keys() == {"role", "content"} and item["role"] in _SPOKEN_ROLES
    return type(item) is tuple and len(item) == 2 and item[0] in _SPOKEN_ROLES


def with_messages(value: Any) -> Any:
    """Spell out shorthand such as `("user", "Hi")` in the state that a graph is given."""
    items = value.get("messages") if type(value) is dict else None
    if type(items) is not list or not any(map(_is_shorthand, items)):
        return value
    try:
        spelled = [convert_to_messages([i])[0] if _is_shorthand(i) else i for i in items]
    except ValueError:
        return value
    return value | {"messages": spelled}
