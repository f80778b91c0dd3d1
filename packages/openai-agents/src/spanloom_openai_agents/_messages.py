"""Responses items and Chat Completions messages in the common shape."""

import json
from typing import Any

from spanloom.adapter import MessageFormat, fingerprint, media_part

_TEXT_KINDS = ("text", "input_text", "output_text")
_MEDIA_SOURCES = ("image_url", "url", "file_url", "file_data", "data")


def fields_of(item: Any) -> dict[str, Any]:
    if isinstance(item, dict):
        return item
    dumped: dict[str, Any] = item.model_dump(exclude_none=True, warnings=False)
    return dumped


def parsed(arguments: Any) -> Any:
    """Arguments travel as JSON text, which a model can get wrong."""
    try:
        return json.loads(arguments)
    except (TypeError, ValueError, RecursionError):
        return arguments


def _part(block: Any) -> Any:
    if not isinstance(block, dict):
        return {"type": "text", "content": block} if block else None
    kind = str(block.get("type"))
    if kind in _TEXT_KINDS or kind == "refusal":
        return _part(block.get("text") or block.get("refusal"))
    for modality in ("image", "audio", "file"):
        if modality in kind:
            fields = block | block[kind] if isinstance(block.get(kind), dict) else block
            sources = (fields.get(key) for key in _MEDIA_SOURCES)
            source = next((each for each in sources if isinstance(each, str)), None)
            return media_part(modality, source) if source else block
    return block


def _parts(content: Any) -> list[Any]:
    return list(filter(None, map(_part, content if isinstance(content, list) else [content])))


def _call(call_id: Any, function: dict[str, Any]) -> dict[str, Any]:
    arguments = parsed(function.get("arguments", function.get("input")))
    return {
        "type": "tool_call",
        "id": call_id,
        "name": function.get("name"),
        "arguments": arguments,
    }


def _result(call_id: Any, content: Any) -> dict[str, Any]:
    response = _parts(content) if isinstance(content, list) else content
    part = {"type": "tool_call_response", "id": call_id, "response": response}
    return {"role": "tool", "parts": [part]}


def _convert(item: Any) -> dict[str, Any]:
    fields = fields_of(item)
    kind, role = fields.get("type") or "message", fields.get("role") or "assistant"
    if role == "tool":
        return _result(fields.get("tool_call_id"), fields.get("content"))
    if kind.endswith("_output"):
        return _result(fields.get("call_id"), fields.get("output"))
    if kind == "message":
        thought = fields.get("reasoning_content")
        parts = [{"type": "reasoning", "content": thought}] if thought else []
        parts += _parts(fields.get("content")) + _parts(fields.get("refusal"))
        parts += [
            _call(c.get("id"), c.get("function") or {}) for c in fields.get("tool_calls") or ()
        ]
    elif kind in ("function_call", "custom_tool_call"):
        parts = [_call(fields.get("call_id"), fields)]
    elif kind == "reasoning":
        pieces = fields.get("summary") or fields.get("content") or ()
        parts = [{"type": "reasoning", "content": "\n".join(p.get("text", "") for p in pieces)}]
    elif kind == "image_generation_call":
        parts = [media_part("image", fields.get("result"))]
    else:
        parts = [fields]
    return {"role": role, "parts": parts}


MESSAGES = MessageFormat(_convert)
TOOL_SCHEMAS = MessageFormat(fields_of, lambda tool: fingerprint(getattr(tool, "__dict__", tool)))
