"""Tell whether recorded values say the same."""

import bisect
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

from spanloom._schema.values import is_message

T = TypeVar("T")

_CALL_PARTS = ("tool_call", "tool_call_response")


class Prefixes(Generic[T]):
    """What is known of lists that later ones may extend, as a conversation does turn by turn."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[list[Any], T]] = {}

    def add(self, items: list[Any], result: T) -> None:
        if items:
            self._known[len(items), id(items[-1])] = items, result

    def longest(self, items: list[Any]) -> tuple[int, T | None]:
        """Find the longest known list that `items` begins with: its length, and its result."""
        for length in range(len(items), 0, -1):
            key = length, id(items[length - 1])
            if key in self._known:
                prefix, result = self._known[key]
                if items[:length] == prefix:
                    return length, result
                break
        return 0, None


class Likeness:
    """Numbers values, ignoring the order of keys and the ids that providers make up for calls."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        # A conversation repeats the very same objects. Each is held, so that its id stays its own.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._lists: Prefixes[int] = Prefixes()

    def of(self, value: Any) -> int:
        """Return a number that only values which say the same have."""
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        key: Any
        if isinstance(value, dict):
            ignored = "id" if value.get("type") in _CALL_PARTS else None
            key = frozenset((k, self.of(item)) for k, item in value.items() if k != ignored)
        elif isinstance(value, list):
            key = list, self._of_items(value)
        else:
            key = type(value), value
        number = self._number(key)
        self._seen[id(value)] = number, value
        return number

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _of_items(self, items: list[Any]) -> int | None:
        length, number = self._lists.longest(items)
        for item in items[length:]:
            number = self._number((number, self.of(item)))
        if number is not None and is_message(items[-1]):
            self._lists.add(items, number)
        return number


def common_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Count the items that the two have in common at their start."""
    most = min(len(one), len(other))
    if one[:most] == other[:most]:
        return most
    return bisect.bisect(range(most), False, key=lambda n: one[: n + 1] != other[: n + 1])
