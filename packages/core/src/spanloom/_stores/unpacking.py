"""Put pooled texts back, within limits: a few references can stand for a great deal."""

import math
from collections.abc import Callable
from typing import Any

import msgspec

from spanloom._schema.values import Shared
from spanloom._stores import limits

_decode = msgspec.json.Decoder().decode


class MissingTextError(LookupError):
    pass


class TooDeepError(ValueError):
    pass


class TooLargeError(ValueError):
    pass


class Unpacker:
    """Puts the texts back into a value that a `Packer` has packed.

    Texts are built once and shared, so a value can stand for far more than it takes.
    """

    def __init__(self, fetch: Callable[[str], bytes | str | None]) -> None:
        self._fetch = fetch
        self._done: dict[str, tuple[Any, int, int]] = {}
        """Each text, with the items that it stands for and its depth."""
        self._size = self._deepest = 0
        self._room: float = math.inf
        self._most_depth: float = math.inf

    def unpack(self, value: Any) -> Any:
        cls = type(value)
        return self._container(value, 1) if cls is dict or cls is list else value

    def _container(self, value: Any, depth: int) -> Any:
        pairs: Any
        if type(value) is list:
            value = value.copy()
            pairs = enumerate(value)
        else:
            if type(inner := value.get("$", value)) is str:
                return self._reference(inner, depth - 1)
            if type(inner) is not dict:
                raise ValueError('"$" must hold a hash or an object')
            value = inner.copy()
            pairs = inner.items()
        if depth > self._deepest:
            self._reach(depth)
        for key, item in pairs:
            if (cls := type(item)) is dict or cls is list:
                value[key] = self._container(item, depth + 1)
        return value

    def _reach(self, depth: int) -> None:
        if depth > self._most_depth:
            raise TooDeepError
        self._deepest = depth

    def _reference(self, text_id: str, depth: int) -> Any:
        value, size, deep = self._done.get(text_id) or self._build(text_id)
        self._size += size
        if depth + deep > self._deepest:
            self._reach(depth + deep)
        return value

    def _build(self, text_id: str) -> tuple[Any, int, int]:
        outer = self._size, self._deepest
        # A long conversation is a long chain, which recursion could not follow.
        extensions: dict[str, tuple[Any, int]] = {}
        while text_id not in self._done:
            if text_id in extensions or (text := self._fetch(text_id)) is None:
                raise MissingTextError(text_id)
            body, weight = _decode(text), self._weight(text)
            if type(body) is dict and type(body.get("$")) is str:
                extensions[text_id] = body["+"], weight
                text_id = body["$"]
            else:
                self._size, self._deepest = weight, 0
                value = self.unpack(body)
                value = Shared(value) if type(value) is dict else value
                self._done[text_id] = value, self._size, self._deepest
        found = self._done[text_id]
        for extended, (items, weight) in reversed(extensions.items()):
            self._size, self._deepest = found[1] + weight, found[2]
            if type(found[0]) is not list:
                raise TypeError
            self._spend(len(found[0]))
            value = found[0] + self.unpack(items)
            found = self._done[extended] = value, self._size, self._deepest
        self._size, self._deepest = outer
        return found

    def _weight(self, text: Any) -> int:
        return 0

    def _spend(self, items: int) -> None:
        self._room -= items
        if self._room < 0:
            raise TooLargeError


class LimitedUnpacker(Unpacker):
    """For what comes from outside. All its events together may stand for `room` items."""

    def __init__(self, fetch: Callable[[str], bytes | None], room: float) -> None:
        super().__init__(fetch)
        self._room, self._most_depth = room, limits.MAX_DEPTH

    def _weight(self, text: Any) -> int:
        return limits.weight(text)

    def check_depth(self, value: Any) -> None:
        """For a value that is never pooled."""
        level = [value]
        for _ in range(limits.MAX_DEPTH + 1):
            containers = [each for each in level if type(each) in (dict, list)]
            level = [
                i for each in containers for i in (each.values() if type(each) is dict else each)
            ]
            if not containers:
                return
        raise TooDeepError

    def end_event(self) -> None:
        size, self._size = self._size, 0
        if size > limits.MAX_EVENT_EXPANSION:
            raise TooLargeError
        self._spend(size)
