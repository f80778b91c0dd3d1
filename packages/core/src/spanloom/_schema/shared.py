"""Values that recur from event to event."""

import itertools
import operator
from typing import Any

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
    """An adapter's message, or data of just that shape. `viewer/src/data/messages.ts` agrees."""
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
    """`is_message` of each. Quick for a long history, which every call of a conversation has."""
    if set(map(type, items)) != {Shared}:
        return all(map(is_message, items))
    return all(
        all(map(operator.contains, items, itertools.repeat(key))) for key in ("parts", "role")
    )
