"""A recorded value as text, whole or in one short line."""

import itertools
from typing import Any

from spanloom._reports.formats import shortened
from spanloom._runs.dialogue import as_text, message_text
from spanloom._runs.dialogue import messages_in as messages_in
from spanloom._schema.span import Error

# Emoji and several scripts need these, though Python counts them as unprintable.
_JOINERS = "\u200c\u200d"


def line(text: str, limit: int = 120) -> str:
    """Put text on one line, without control characters or those that turn its direction."""
    words = " ".join(text[: limit * 4].split())
    if not words.isprintable():
        words = "".join(c if c.isprintable() or c in _JOINERS else "\ufffd" for c in words)
    return shortened(words, limit)


def preview(value: Any, limit: int = 120) -> str:
    """Put any value on one line. A conversation is known by its last message."""
    # A tool may answer with a LangGraph command, whose update holds what it says.
    update = value.get("update") if isinstance(value, dict) else None
    messages = messages_in(value) or messages_in(update)
    if messages:
        return line(message_text(messages[-1]), limit)
    if isinstance(value, dict):
        fields = itertools.islice(value.items(), limit // 4)
        return line(", ".join(f"{key}: {as_text(item)[:limit]}" for key, item in fields), limit)
    if value in (None, []):
        return ""
    return line(as_text(value), limit)


def parts_of(message: dict[str, Any]) -> list[Any]:
    """List a message's parts. Content that was cut or withheld stands as a single part."""
    parts = message["parts"]
    return parts if isinstance(parts, list) else [parts]


def parts_in(messages: list[dict[str, Any]], kind: str) -> list[dict[str, Any]]:
    """List the parts of one kind, such as "tool_call"."""
    parts = (part for message in messages for part in parts_of(message))
    return [part for part in parts if isinstance(part, dict) and part.get("type") == kind]


def tools_asked_for(output: Any) -> list[str]:
    return [as_text(part.get("name")) for part in parts_in(messages_in(output), "tool_call")]


class MessageTexts:
    """Spells out all that a message says, without the ids of its calls.

    A conversation repeats the very same objects in each call, so each is spelled out only once.
    """

    def __init__(self) -> None:
        self._by_identity: dict[int, str] = {}

    def of(self, message: dict[str, Any]) -> str:
        if id(message) not in self._by_identity:
            said = "\n".join(map(_part_text, parts_of(message)))
            self._by_identity[id(message)] = f"{as_text(message['role'])}: {said}"
        return self._by_identity[id(message)]


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    if part.get("type") == "tool_call":
        return f"calls {as_text(part.get('name'))} {as_text(part.get('arguments'))}"
    return as_text(part.get("content", part.get("response", part)))


def error_text(error: Error | None) -> str:
    if error is None:
        return ""
    return ": ".join(filter(None, (error.type, error.message)))
