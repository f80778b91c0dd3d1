"""A message in OpenTelemetry's GenAI conventions, from which ours differ in a few parts."""

from collections.abc import Mapping
from typing import Any

from spanloom._calls.providers.data import Fields, parse_json
from spanloom._values.media import media_part


def read_genai_message(message: Mapping[str, Any]) -> Fields:
    read = {k: v for k, v in message.items() if v is not None and k != "finish_reason"}
    parts = read["parts"] = list(map(_part, message["parts"]))
    only_results = all(type(p) is dict and p.get("type") == "tool_call_response" for p in parts)
    return read | {"role": "tool"} if parts and only_results else read


def _part(part: Any) -> Any:
    match part:
        case {"type": "text"}:
            return part
        case {"type": "blob" | "binary" | "uri" | "file"}:
            source = part.get("uri") or part.get("content")
            media = media_part(part.get("modality") or "file", source, part.get("mime_type"))
            return media | {"file_id": part["file_id"]} if "file_id" in part else media
        case {"type": "tool_call", "builtin": True, **rest}:
            return _part({"type": "tool_call"} | rest) | {"type": "server_tool_call"}
        case {"type": "tool_call", "arguments": str(text)} if isinstance(
            given := parse_json(text), dict
        ):
            return part | {"arguments": given}
        case {"type": "tool_call_response", "result": result} if "response" not in part:
            return {"type": "tool_call_response", "id": part.get("id"), "response": result}
        case {"type": "server_tool_call", "server_tool_call": {"arguments": arguments}, **rest}:
            return {"type": "server_tool_call", **rest, "arguments": arguments}
        case {"type": "thinking"}:
            return part | {"type": "reasoning"}
    return part
