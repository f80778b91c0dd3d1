"""What recording leaves in a value: messages that recur from event to event, and stand-ins."""

import itertools
import operator
from typing import Any

MASK = "[masked]"
REDACTED = "[redacted]"
SCRUBBED = "[scrubbed]"
DROPPED = "<dropped: the queue was full>"

PATTERNS = {
    "masked": r"\[(?:masked|redacted|scrubbed|email|iban|card|ssn|ip|phone)\]|^anonymizer failed$",
    "cut": (
        rf"{DROPPED}|<(?:unrepresentable|cycle|cut|cut: too deep)>"
        r"|<cut: \d+ more (?:items|characters)>|<[\w.+/-]{1,100}, \d+ bytes>"
    ),
}
"""What each kind of stand-in looks like. JavaScript reads these too."""

_MESSAGE_FIELDS = frozenset({"role", "parts", "name", "finish_reason"})
_ROLES = ("system", "developer", "user", "assistant", "tool")
_PART_TYPES = (
    *("text", "reasoning", "media", "blob", "uri", "file"),
    *("tool_call", "tool_call_response", "server_tool_call", "server_tool_call_response"),
)


class Shared(dict[str, Any]):
    """A message or tool schema that is never changed, so each stage works on it only once.

    A conversation repeats its history in every call. The attributes hold each stage's result.
    """

    cleaned: "tuple[object, Shared] | None" = None
    text_id: str | None = None


def is_message(value: object) -> bool:
    """Whether a value is an adapter's message, or data of just that shape.

    `viewer/src/data/messages.ts` agrees.
    """
    if not (isinstance(value, dict) and "parts" in value and "role" in value):
        return False
    if type(value) is Shared:
        return True
    parts = value["parts"]
    return (
        value["role"] in _ROLES
        and value.keys() <= _MESSAGE_FIELDS
        and isinstance(parts, list)
        and all(isinstance(part, dict) and part.get("type") in _PART_TYPES for part in parts)
    )


def are_messages(items: list[Any]) -> bool:
    """Whether each item is a message. Quick for the long history that each call may have."""
    if set(map(type, items)) != {Shared}:
        return all(map(is_message, items))
    return all(
        all(map(operator.contains, items, itertools.repeat(key))) for key in ("parts", "role")
    )
