"""What a run was given, in a form that its framework takes."""

import copy
import re
from typing import Any

from spanloom import Run, SettingError, Span
from spanloom_replay._recordings.recorded import Recorded

CUT = re.compile(
    r"<dropped: [^>]*>|<(?:unrepresentable|cycle|cut|cut: too deep)>"
    r"|<cut: \d+ more (?:items|characters)>|<[\w.+/-]{1,100}, \d+ bytes>"
)
"""What recording leaves in place of a value that it did not keep."""


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and isinstance(value.get("parts"), list)


def _span_with_input(run: Run) -> Span | None:
    """Find the first span with an input. A block of the app's own may have none."""
    span: Span | None = run.spans[0]
    while span is not None and span.input is None:
        span = next((each for each in run.spans if each.parent_id == span.id), None)
    return span


def input_of(recorded: Recorded) -> Any:
    """Return what the first run was given, in a form that its framework takes."""
    span = _span_with_input(recorded.runs[0])
    if span is None:
        return None
    sent = next((e.request for e in recorded.exchanges if e.span_id), None)
    sent = sent if isinstance(sent, dict) else {}
    if span.kind == "model" and span.actor != "framework":
        said = next((sent[key] for key in ("messages", "input", "contents") if key in sent), None)
        return _plain(span.input if said is None else said)
    match span.input:
        case [{"role": "user", "parts": [{"type": "text", "content": str(text)}]}]:
            # The Agents SDK reports only the last question of a conversation that it is given.
            if span.kind == "chain" and _has_agent(recorded):
                return _conversation_ending_in(text, sent) or text
            return text
    return _plain(span.input)


def _conversation_ending_in(question: str, request: dict[str, Any]) -> Any:
    said = request.get("input") or request.get("messages")
    if not isinstance(said, list):
        return None
    said = [message for message in said if message.get("role") != "system"]
    if len(said) < 2 or said[-1].get("content") != question:
        return None
    return copy.deepcopy(_plain(said))


def _has_agent(recorded: Recorded) -> bool:
    return any(span.kind == "agent" for span in recorded.spans.values())


def _plain(value: Any) -> Any:
    if is_message(value) and all("type" in part for part in value["parts"]):
        return plain_message(value)
    if isinstance(value, dict) and value.get("type") == "media" and "sha256" in value:
        return _block(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def plain_message(message: dict[str, Any]) -> dict[str, Any]:
    """Convert a stored message to one with `content`, as LangChain takes it."""
    plain: dict[str, Any] = {key: message[key] for key in ("role", "name") if key in message}
    said = []
    calls = []
    for part in message["parts"]:
        if part["type"] == "tool_call":
            calls.append({"id": part["id"], "name": part["name"], "args": part["arguments"]})
        elif part["type"] == "tool_call_response":
            plain |= {"tool_call_id": part["id"], "content": content_of(part["response"])}
            if part.get("error"):
                plain["status"] = "error"
            return plain
        elif part["type"] != "reasoning":
            said.append(part)
    blocks = content_of(said)
    is_text = [block["type"] for block in blocks] in ([], ["text"])
    plain["content"] = "".join(block["text"] for block in blocks) if is_text else blocks
    if calls:
        plain["tool_calls"] = calls
    return plain


def content_of(parts: Any) -> Any:
    """Convert a message's parts to LangChain's content blocks."""
    return list(map(_block, parts)) if isinstance(parts, list) else parts


def _block(part: Any) -> Any:
    match part:
        case {"type": "text", "content": text}:
            return {"type": "text", "text": text}
        case {"type": "media", "modality": modality, "uri": uri}:
            return {"type": modality, "url": uri}
        case {"type": "media"}:
            raise SettingError(f"the run's input holds inline {part.get('modality')}, not replayed")
    return part
