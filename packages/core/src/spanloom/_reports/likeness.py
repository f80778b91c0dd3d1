"""Tell whether recorded values say the same."""

import bisect
from collections.abc import Hashable, Sequence
from typing import Any

_CALL_PARTS = ("tool_call", "tool_call_response")


class Likeness:
    """Numbers values, ignoring the order of keys and the ids that providers make up for calls."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        # A conversation repeats the very same objects. Each is held, so that its id stays its own.
        self._seen: dict[int, tuple[int, Any]] = {}

    def of(self, value: Any) -> int:
        if known := self._seen.get(id(value)):
            return known[0]
        key: Any
        if isinstance(value, dict):
            ignored = "id" if value.get("type") in _CALL_PARTS else None
            key = frozenset((k, self.of(item)) for k, item in value.items() if k != ignored)
        elif isinstance(value, list):
            key = tuple(map(self.of, value))
        else:
            key = type(value), value
        number = self._numbers.setdefault(key, len(self._numbers))
        self._seen[id(value)] = number, value
        return number


def common_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items the two have in common at their start."""
    most = min(len(one), len(other))
    if one[:most] == other[:most]:
        return most
    return bisect.bisect(range(most), False, key=lambda n: one[: n + 1] != other[: n + 1])
