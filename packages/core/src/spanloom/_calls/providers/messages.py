"""What a request says, in the stored shape: its messages as `{role, parts}`, tools and settings."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from spanloom._calls.providers.data import (
    Fields,
    fields,
    given,
    objects,
    parse_json,
    parsed_or_text,
)
from spanloom._schema.values import MASK
from spanloom._values.formats import MessageFormat
from spanloom._values.media import media_part

_MODALITIES = {
    **dict.fromkeys(("image", "image_url", "input_image", "output_image"), "image"),
    **dict.fromkeys(("audio", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("video", "video_url"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "media"), "file"),
}
_MEDIA_KEYS = ("image_url", "url", "file_url", "base64", "data", "file_data", "file_uri", "bytes")
_ASIDES = ("reasoning_content", "reasoning", "refusal", "audio", "images", "function_call")
# These place a block in a stream, or mark it for the cache. They are not what was said.
_NOT_CONTENT = ("index", "cache_control", "cachePoint")

_ACCESS = re.compile(
    r"headers$|^(?:extra|default)_query$|^auth(?:entication|orization|_?config|$)|secrets$"
    r"|credentials?$|connection_?string$|api_?key$",
    re.I,
)
# In a JSON schema such a name is only a field's.
_SCHEMAS = frozenset({"properties", "$defs", "definitions"})
_CONTAINERS = (dict, list, tuple, Mapping)
_DEEPEST = 20


def system_message(content: Any) -> list[Fields]:
    """Return a list with the system's message, or an empty one if it says nothing."""
    return [{"role": "system", "content": content}] if content else []


def text_part(said: Any) -> Fields | None:
    return {"type": "text", "content": said} if said else None


def reasoning_part(thought: Any) -> Fields:
    return {"type": "reasoning", "content": thought or ""}


def call_part(call_id: Any, name: Any, arguments: Any, kind: str = "tool_call") -> Fields:
    if isinstance(arguments, str):
        arguments = parsed_or_text(arguments)
    return {"type": kind, "id": call_id, "name": name, "arguments": arguments}


def result_part(call_id: Any, response: Any, failed: bool = False) -> Fields:
    """Make the part for a tool's result. `response` is any value, or a list of parts."""
    match response:
        case [{"type": "text", "content": said}]:
            response = said
    part = {"type": "tool_call_response", "id": call_id, "response": response}
    return part | {"error": True} if failed else part


def message_of(role: Any, parts: Iterable[Any]) -> Fields:
    """Make a message of the parts that are not empty. One of only results is the tool's."""
    kept = list(filter(None, parts))
    for part in kept:
        if fields(part).get("type") != "tool_call_response":
            return {"role": role, "parts": kept}
    return {"role": "tool" if kept else role, "parts": kept}


def _result(call_id: Any, content: Any, failed: bool = False) -> Fields:
    return result_part(call_id, _parts(content) if isinstance(content, list) else content, failed)


def _reasoning(block: Fields) -> Fields:
    found = block.get("thinking") or block.get("reasoning") or block.get("reasoning_content")
    pieces = [found] if found else block.get("summary") or block.get("content") or []
    texts = (each.get("text") if isinstance(each, dict) else each for each in pieces)
    return reasoning_part("\n".join(each for each in texts if isinstance(each, str)))


def _media(kind: str, block: Fields) -> Fields | None:
    """Return the part for an image, sound, video or file. None if the block has no such source."""
    inner = block.get(kind) or block.get("source") or block.get("image_url")
    if not isinstance(inner, dict):
        inner = {"url": inner}
    known = block | {"image_url": None} | inner
    known["url"] = known.get("url") or block.get("url")
    source = next(filter(None, map(known.get, _MEDIA_KEYS)), None)
    if source is None or "text" in (known.get("type"), known.get("source_type")):
        return None
    mime_type = known.get("mime_type") or known.get("media_type")
    return media_part(_MODALITIES[kind], source, mime_type)


def _part(block: Any) -> Any:
    """Convert one block of OpenAI, Anthropic or LangChain. An unknown one is kept as it is."""
    if not isinstance(block, dict):
        return text_part(block)
    kind = str(block.get("type"))
    match kind:
        case "text" | "input_text" | "output_text" | "refusal":
            return text_part(block.get("text") or block.get("refusal"))
        case "thinking" | "redacted_thinking" | "reasoning" | "reasoning_content" | "thought":
            return _reasoning(block)
        case "tool_use" | "function_call" | "custom_tool_call":
            arguments = block.get("arguments", block.get("input"))
            return call_part(block.get("call_id") or block.get("id"), block.get("name"), arguments)
        case "tool_result":
            failed = bool(block.get("is_error"))
            return _result(block.get("tool_use_id"), block.get("content"), failed)
        case "server_tool_use" | "server_tool_call":
            arguments = block.get("input") or block.get("args") or block.get("partial_json")
            return call_part(block.get("id"), block.get("name"), arguments, "server_tool_call")
        case "web_search_call":
            action = given(block.get("action"))
            return call_part(block.get("id"), "web_search", action, "server_tool_call")
        case "image_generation_call":
            return media_part("image", block.get("result"))
    if kind.endswith("_output") and "call_id" in block:
        return _result(block["call_id"], block.get("output"))
    media = _media(kind, block) if kind in _MODALITIES else None
    if media:
        return media
    return {key: value for key, value in given(block).items() if key not in _NOT_CONTENT}


def _parts(content: Any) -> list[Any]:
    return list(filter(None, map(_part, content if isinstance(content, list) else [content])))


def read_message(message: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a message of OpenAI or Anthropic, or a Responses item, to `{role, parts}`.

    Its `content` is text, or a list of the blocks that either provider or LangChain uses.
    Or it has `parts`, as in OpenTelemetry's GenAI conventions.
    """
    role = message.get("role")
    content = message.get("content")
    if content is None and type(message.get("parts")) is list:
        return _read_genai_message(message)
    if role in ("tool", "function"):
        failed = bool(message.get("is_error"))
        return {"role": "tool", "parts": [_result(message.get("tool_call_id"), content, failed)]}
    # Most messages are only text.
    if role and content and type(content) is str and len(message) == 2:
        return {"role": role, "parts": [{"type": "text", "content": content}]}
    if role is None and message.get("type") not in (None, "message"):
        return message_of("assistant", [_part(dict(message))])
    parts: list[Any] = [text_part(content)] if type(content) is str else _parts(content)
    if any(map(message.get, _ASIDES)):
        parts = _with_asides(parts, message)
    parts += map(_call, objects(message.get("tool_calls")))
    result = message_of(role or "assistant", parts)
    if message.get("name"):
        result["name"] = message["name"]
    return result


def _with_asides(parts: list[Any], message: Mapping[str, Any]) -> list[Any]:
    """Add what a message holds beside its content: reasoning, a refusal, media or a call."""
    thought = message.get("reasoning_content") or message.get("reasoning")
    if isinstance(thought, str) and thought:
        parts = [reasoning_part(thought), *parts]
    parts += _parts(message.get("refusal") or [])
    sound = fields(message.get("audio"))
    if sound:
        parts += [*_parts(sound.get("transcript")), media_part("audio", sound.get("data"))]
    parts += _parts(message.get("images") or [])
    if message.get("function_call"):
        parts.append(_call({"function": message["function_call"]}))
    return parts


def _call(call: Fields) -> Fields:
    named = fields(call.get("function") or call.get("custom"))
    return call_part(call.get("id"), named.get("name"), named.get("arguments", named.get("input")))


MESSAGES = MessageFormat(read_message)
TOOL_SCHEMAS = MessageFormat(
    lambda tool: without_credentials(tool if isinstance(tool, Mapping) else {"tool": tool})
)


def split_results(
    messages: list[Fields], key: str, is_result: Callable[[Fields], bool]
) -> Iterator[Fields]:
    """Yield a message for each tool's result in a turn, and one for the rest of that turn."""
    for message in messages:
        blocks = message.get(key)
        if not isinstance(blocks, list) or len(blocks) < 2:
            yield message
            continue
        rest = []
        for block in blocks:
            if is_result(fields(block)):
                yield message | {key: [block]}
            else:
                rest.append(block)
        if rest:
            yield message | {key: rest}


def _read_genai_message(message: Mapping[str, Any]) -> Fields:
    """Convert a message in OpenTelemetry's GenAI conventions, from which ours differ a little."""
    converted = {k: v for k, v in message.items() if v is not None and k != "finish_reason"}
    parts = list(map(_genai_part, message["parts"]))
    converted["parts"] = parts
    if parts and all(fields(part).get("type") == "tool_call_response" for part in parts):
        converted["role"] = "tool"
    return converted


def _genai_part(part: Any) -> Any:
    match part:
        case {"type": "text"}:
            return part
        case {"type": "blob" | "binary" | "uri" | "file"}:
            source = part.get("uri") or part.get("content")
            media = media_part(part.get("modality") or "file", source, part.get("mime_type"))
            return media | {"file_id": part["file_id"]} if "file_id" in part else media
        case {"type": "tool_call", "builtin": True, **rest}:
            return _genai_part({"type": "tool_call"} | rest) | {"type": "server_tool_call"}
        case {"type": "tool_call", "arguments": str(text)}:
            arguments = parse_json(text)
            if isinstance(arguments, dict):
                return part | {"arguments": arguments}
        case {"type": "tool_call_response", "result": result} if "response" not in part:
            return {"type": "tool_call_response", "id": part.get("id"), "response": result}
        case {"type": "server_tool_call", "server_tool_call": {"arguments": arguments}, **rest}:
            return {"type": "server_tool_call", **rest, "arguments": arguments}
        case {"type": "thinking"}:
            return part | {"type": "reasoning"}
    return part


@functools.lru_cache(maxsize=1024)
def _grants_access(name: object) -> bool:
    return _ACCESS.search(str(name)) is not None


def without_credentials(value: Any) -> Any:
    """Copy a request's settings, with headers and whatever else grants access masked whole."""
    return _masked(value, ())


def _masked(value: Any, within: tuple[int, ...]) -> Any:
    if not isinstance(value, _CONTAINERS):
        return value
    if id(value) in within or len(within) > _DEEPEST:
        return MASK
    within += (id(value),)
    if isinstance(value, list | tuple):
        return [_masked(item, within) for item in value]
    kept = {}
    for key, item in value.items():
        if key in _SCHEMAS or item is None:
            kept[key] = item
        else:
            kept[key] = MASK if _grants_access(key) else _masked(item, within)
    return kept
