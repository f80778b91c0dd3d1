"""LangChain's messages in the common shape."""

from collections.abc import Hashable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages

from spanloom.adapter import MessageFormat, fingerprint, media_part

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "HumanMessageChunk": "user",
    "function": "tool",
}
_SPOKEN_ROLES = ("user", "human", "assistant", "ai", "system", "developer")
_MODALITIES = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "audio": "audio",
    "input_audio": "audio",
    "video": "video",
    "file": "file",
    "input_file": "file",
    "document": "file",
    "media": "file",
}
_MEDIA_KEYS = ("url", "base64", "data", "file_data", "file_uri", "bytes")
# These repeat what `tool_calls` holds.
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "function_call", "input_json_delta")


def _media(kind: str, block: dict[str, Any]) -> dict[str, Any] | None:
    inner = block.get(kind) or block.get("source") or block.get("image_url") or {}
    fields = block | (inner if isinstance(inner, dict) else {"url": inner})
    if fields.get("type") == "text" or fields.get("source_type") == "text":
        return None
    source = next((fields[key] for key in _MEDIA_KEYS if fields.get(key)), None)
    mime_type = fields.get("mime_type") or fields.get("media_type")
    return media_part(_MODALITIES[kind], source, mime_type) if source else None


def _reasoning(block: dict[str, Any]) -> Any:
    found = block.get("thinking") or block.get("reasoning") or block.get("reasoning_content")
    pieces = [found] if found else block.get("summary") or []
    return "\n".join(each.get("text", "") if isinstance(each, dict) else each for each in pieces)


def _part(block: Any) -> Any:
    if not isinstance(block, dict):
        return {"type": "text", "content": block} if block else None
    kind = block.get("type")
    if kind in ("text", "input_text", "output_text"):
        return _part(block.get("text"))
    if kind in ("thinking", "reasoning", "reasoning_content", "redacted_thinking"):
        return {"type": "reasoning", "content": _reasoning(block)}
    if kind in _MODALITIES:
        return _media(kind, block) or block
    return None if kind in _CALL_BLOCKS else block


def parts_of(content: Any) -> list[Any]:
    return list(filter(None, map(_part, content if isinstance(content, list) else [content])))


def _convert(message: BaseMessage) -> dict[str, Any]:
    fields, content = message.__dict__, message.content
    role = fields.get("role") or _ROLES.get(message.type, message.type)
    if role == "remove":
        return {"remove_message": message.id}
    if "tool_call_id" in fields:
        response = content if isinstance(content, str) else parts_of(content)
        result = {"type": "tool_call_response", "id": fields["tool_call_id"], "response": response}
        failed = {"error": True} if fields.get("status") == "error" else {}
        return {"role": "tool", "parts": [result | failed]}
    parts = parts_of(content)
    if thought := message.additional_kwargs.get("reasoning_content"):
        parts.insert(0, {"type": "reasoning", "content": thought})
    parts += parts_of(message.additional_kwargs.get("refusal"))
    parts += [
        {"type": "tool_call", "id": c.get("id"), "name": c.get("name"), "arguments": c.get("args")}
        for c in (*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ()))
    ]
    return {"role": role, "parts": parts} | ({"name": message.name} if message.name else {})


def _key(message: BaseMessage) -> Hashable | None:
    """All that `_convert` reads: a message may be changed between two calls."""
    fields = message.__dict__
    content, extra = fields["content"], fields["additional_kwargs"]
    named: tuple[Any, ...] = fields["type"], fields["name"], fields["id"]
    if "tool_calls" in fields:
        extra = extra, fields["tool_calls"], fields.get("invalid_tool_calls")
    elif "tool_call_id" in fields:
        named += fields["tool_call_id"], fields.get("status")
    elif "role" in fields:
        named += (fields["role"],)
    if type(content) is not str:
        content, extra = None, (content, extra)
    rest = fingerprint(extra) if extra else b""
    return None if rest is None else (content, rest, named)


MessageFormat(_convert, _key).register(BaseMessage)
TOOL_SCHEMAS = MessageFormat(
    lambda tool: dict(tool) if isinstance(tool, Mapping) else {"tool": tool}
)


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
