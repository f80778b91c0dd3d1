"""The messages of the three APIs, in the common shape."""

from typing import Any

from spanloom.adapter import MessageFormat, media_part
from spanloom_replay._exchange import parsed
from spanloom_replay._streams import Fields, fields, listed


def _call(call_id: Any, named: Fields) -> Fields:
    given = named.get("arguments", named.get("input"))
    arguments = parsed(given) if isinstance(given, str) else None
    shown = given if arguments is None else arguments
    return {"type": "tool_call", "id": call_id, "name": named.get("name"), "arguments": shown}


def _result(call_id: Any, content: Any) -> Fields:
    response = _parts(content) if isinstance(content, list) else content
    return {"type": "tool_call_response", "id": call_id, "response": response}


def _part(block: Fields) -> Fields:
    match block.get("type"):
        case "text" | "input_text" | "output_text":
            return {"type": "text", "content": block.get("text")}
        case "tool_use" | "function_call":
            return _call(block.get("call_id") or block.get("id"), block)
        case "tool_result":
            return _result(block.get("tool_use_id"), block.get("content"))
        case "function_call_output":
            return _result(block.get("call_id"), block.get("output"))
        case "thinking" | "reasoning":
            summary = "\n".join(str(each.get("text")) for each in listed(block.get("summary")))
            return {"type": "reasoning", "content": block.get("thinking", summary)}
        case "image" | "image_url" | "input_image":
            source = block.get("source") or block.get("image_url")
            found = fields(source).get("data") or fields(source).get("url") or source
            return media_part("image", found, fields(source).get("media_type"))
    return block


def _parts(content: Any) -> list[Fields]:
    if isinstance(content, str):
        return [{"type": "text", "content": content}] if content else []
    return list(map(_part, listed(content)))


def _convert(item: Fields) -> Fields:
    if item.get("role") == "tool":
        parts = [_result(item.get("tool_call_id"), item.get("content"))]
    elif "role" in item:
        calls = [
            _call(c.get("id"), fields(c.get("function"))) for c in listed(item.get("tool_calls"))
        ]
        parts = _parts(item.get("content")) + calls
    else:
        parts = [_part(item)]
    is_result = bool(parts) and all(part.get("type") == "tool_call_response" for part in parts)
    return {"role": "tool" if is_result else item.get("role", "assistant"), "parts": parts}


MESSAGES = MessageFormat(_convert)


def conversation_of(body: Fields) -> list[Fields]:
    system, said = (
        body.get("system") or body.get("instructions"),
        body.get("messages", body.get("input")),
    )
    spoken = [{"role": "user", "content": said}] if isinstance(said, str) else listed(said)
    return [{"role": "system", "content": system}, *spoken] if system else spoken
