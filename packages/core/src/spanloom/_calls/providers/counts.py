"""A reply's usage figures. Those that a reader does not take stay, and make a lower bound."""

import re
from typing import Any

from spanloom._calls.providers.data import count

_NOT_BILLED = re.compile(r"(?:time|_ms|_per_sec(?:ond)?|latency\w*)(?:\.|$)|cost|^$")
_MOST_UNKNOWN = 20
_DEEPEST = 4


class Counts:
    """The figures above zero, by their dotted paths."""

    def __init__(self, usage: dict[str, Any]) -> None:
        self._left: dict[str, int] = {}
        self._add(usage, "")

    def __bool__(self) -> bool:
        return bool(self._left)

    def _add(self, usage: dict[str, Any], prefix: str) -> None:
        for key, value in usage.items():
            if not value:
                continue
            if isinstance(value, dict):
                if prefix.count(".") < _DEEPEST:
                    self._add(value, f"{prefix}{key}.")
            elif found := count(value):
                self._left[f"{prefix}{key}"] = found

    def take(self, *paths: str) -> int:
        """The first of several spellings of one figure."""
        if not self._left:
            return 0
        first = 0
        for path in paths:
            found = self._left.pop(path, 0)
            first = first or found
        return first

    def take_cache_lifetimes(self) -> dict[str, int]:
        """Cache writes by lifetime, as Anthropic, OpenAI and LiteLLM name them."""
        found = {}
        for path in list(self._left):
            if named := re.search(r"\.(?:ephemeral|ttl)_(\w{1,10}?)(?:_input)?_tokens$", path):
                found[named[1]] = self._left.pop(path)
        return found

    def unknown(self) -> dict[str, int]:
        left = [(path[:80], n) for path, n in self._left.items() if not _NOT_BILLED.search(path)]
        return dict(left[:_MOST_UNKNOWN])
