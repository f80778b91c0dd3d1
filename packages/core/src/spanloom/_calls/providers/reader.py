"""What a provider's module gives for each of its APIs, and what that finds in a reply."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from spanloom._calls.providers import streams
from spanloom._calls.providers.data import Fields, count, fields, parse_json
from spanloom._schema.span import BillingPass, Usage

# The price data's rate for cache writes is that of the provider's default lifetime.
_DEFAULT_LIFETIMES = ("5m", "30m")

_NOT_BILLED = re.compile(r"(?:time|_ms|_per_sec(?:ond)?|latency\w*)(?:\.|$)|cost|^$")
_MOST_UNKNOWN = 20
_DEEPEST = 4


class Reply(Struct, kw_only=True):
    """What a reader has found in a reply. `usage` and `units` include the `passes`."""

    id: str | None = None
    model: str | None = None
    output: Any = None
    finish_reason: str | None = None
    usage: Usage | None = None
    units: dict[str, int] = {}
    passes: tuple[BillingPass, ...] = ()
    provider: str | None = None
    tier: str | None = None
    region: str | None = None
    stated_usd: float | None = None
    free: str | None = None
    missing: str | None = None
    searches: list[Fields] = []
    """The searches that the provider ran, each with its `tool` and `input`."""
    has_lifetimes: bool = False
    """Whether the reply says how long its cache writes last."""
    has_cache_count: bool = False
    """Whether the reply says how much was read from the cache, even if that is nothing."""
    is_pending: bool = False
    """Whether the work goes on in the background."""

    def add_cache_writes(self, by_lifetime: dict[str, int]) -> None:
        self.has_lifetimes = bool(by_lifetime)
        for lifetime, tokens in by_lifetime.items():
            if lifetime not in _DEFAULT_LIFETIMES:
                self.units[f"cache_write_{lifetime}_tokens"] = tokens


def _last_with_usage(events: list[Fields]) -> tuple[Fields, bool | None]:
    last = next((event for event in reversed(events) if event.get("usage")), None)
    return (last, True) if last else ({}, None)


class Reader(Struct, frozen=True, kw_only=True):
    """How to read the requests and replies of one API."""

    content: tuple[str, ...]
    """The request's fields that hold its prompt. The rest, but for the tools, are settings."""
    read_prompt: Callable[[Fields], Any]
    read_reply: Callable[[Fields, Fields], Reply]
    """Is given the reply, and the request with its `model`."""
    split_stream: Callable[[bytes], list[streams.Located] | None] = streams.events_in
    join_stream: Callable[[list[Fields]], tuple[Fields, bool | None]] = _last_with_usage
    """The reply as it would have come unstreamed, and whether the events reach its end.

    None if only the end of the body can tell.
    """
    has_token: Callable[[Fields], Any] = fields
    read_tools: Callable[[Fields], Any] = lambda request: request.get("tools")
    is_call: Callable[[Fields], Any] | None = None
    """Tells a model call from other traffic on such a path. By default, it has a model."""
    parse: Callable[[bytes], Any] = parse_json
    operation: str | None = None
    """None for text generation."""
    no_usage: str = "the reply reported no usage"
    asks_for_usage: Callable[[Fields], Any] = lambda request: False
    """Whether the request asks for one more event after the answer, with the usage."""


class Counts:
    """A usage's figures above zero, by their dotted paths.

    Those that a reader does not take stay, and make the call's cost a lower bound.
    """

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
                continue
            found = count(value)
            if found:
                self._left[f"{prefix}{key}"] = found

    def take(self, *paths: str) -> int:
        """Remove several spellings of one figure, and return the first that is there."""
        if not self._left:
            return 0
        first = 0
        for path in paths:
            found = self._left.pop(path, 0)
            first = first or found
        return first

    def take_cache_lifetimes(self) -> dict[str, int]:
        """Remove and return the cache writes by their lifetime, such as `1h`."""
        found = {}
        for path in list(self._left):
            named = re.search(r"\.(?:ephemeral|ttl)_(\w{1,10}?)(?:_input)?_tokens$", path)
            if named:
                found[named[1]] = self._left.pop(path)
        return found

    def unknown(self) -> dict[str, int]:
        """Return the figures that nobody has taken, and that may be billed."""
        left = [(path[:80], n) for path, n in self._left.items() if not _NOT_BILLED.search(path)]
        return dict(left[:_MOST_UNKNOWN])
