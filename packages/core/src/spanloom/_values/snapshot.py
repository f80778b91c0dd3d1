"""Copy any Python value as JSON-safe data, as it is now."""

import math
from typing import Any

from spanloom._safety.muting import muted
from spanloom._schema.shared import Shared
from spanloom._values import limits
from spanloom._values.formats import Formatted, MessageCache, MessageFormat, by_type, format_of
from spanloom._values.media import media_note
from spanloom._values.objects import simplify

_LONG = 1000
_BYTES_PER_ITEM = 60
_BYTES_PER_REFERENCE = 16


class Snapshot:
    """Takes copies and adds up their rough `size` in bytes.

    With `whole_text`, long strings stay uncut, for an anonymizer to see.
    """

    __slots__ = ("_cache", "_items", "_path", "_text", "_whole_text", "size")

    def __init__(self, cache: MessageCache, whole_text: bool = False) -> None:
        self._cache = cache
        self._whole_text = whole_text
        self._path: set[int] = set()
        self._items = self._text = self.size = 0

    def take(self, value: object) -> Any:
        if value is None:
            return None
        self._items = self._text = 0
        copy = self._copy(value, 0)
        self.size += self._text + self._items * _BYTES_PER_ITEM
        return copy

    def _copy(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls is str:
            if len(value) > _LONG:
                return self._long_text(value)
            self._text += len(value)
            return value
        if value is None or cls is bool or cls is Shared:
            return value
        try:
            if cls is int:
                return value if -(2**63) <= value < 2**63 else str(value)
            if cls is float:
                return value if math.isfinite(value) else str(value)
            if cls in by_type:
                return self._messages(by_type[cls], [value], depth)[0]
            if depth >= limits.MAX_DEPTH:
                return limits.TOO_DEEP
            if (address := id(value)) in self._path:
                return limits.CYCLE
            self._path.add(address)
            try:
                if cls is dict:
                    return self._dict(value, depth + 1)
                if cls is list or cls is tuple:
                    return self._list(value, depth + 1)
                return self._object(value, depth)
            finally:
                self._path.discard(address)
        except Exception:
            return limits.UNREPRESENTABLE

    def _object(self, value: Any, depth: int) -> Any:
        if type(value) is Formatted:
            self.size += _BYTES_PER_REFERENCE * len(value.items)
            return self._messages(value.format, value.items, depth + 1)
        if message_format := format_of(type(value)):
            return self._messages(message_format, [value], depth)[0]
        token = muted.set(True)
        try:
            simple = simplify(value)
        finally:
            muted.reset(token)
        return self._copy(simple, depth)

    def _dict(self, value: dict[Any, Any], depth: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        # Another thread may change the original while we walk it.
        for key, item in value.copy().items():
            if self._items >= limits.MAX_ITEMS or self._text >= limits.MAX_VALUE_TEXT:
                copy[limits.CUT_KEY] = limits.more_items(
                    len(value) - len(copy), value.get(limits.CUT_KEY)
                )
                break
            self._items += 1
            if type(key) is not str:
                key = self._key(key, value, copy)
            self._text += len(key)
            if type(item) is not str:
                copy[key] = None if item is None else self._copy(item, depth)
            elif len(item) > _LONG:
                copy[key] = self._long_text(item, key)
            else:
                self._text += len(item)
                copy[key] = item
        return copy

    def _key(self, key: object, *taken: dict[Any, Any]) -> str:
        try:
            simple = key if isinstance(key, tuple) else simplify(key)
            name = simple if type(simple) is str else repr(key)
        except Exception:
            name = limits.UNREPRESENTABLE
        if name != key and any(name in keys for keys in taken):
            return f"{name} #{self._items}"
        return name

    def _list(self, value: list[Any] | tuple[Any, ...], depth: int) -> list[Any]:
        copy: list[Any] = []
        if value and type(value[0]) in by_type and self._items + len(value) < limits.MAX_ITEMS:
            items = list(value)
            match list(set(map(by_type.get, set(map(type, items))))):
                case [MessageFormat() as only]:
                    self._items += len(items)
                    return self._messages(only, items, depth)
        for item in value:
            if self._items >= limits.MAX_ITEMS or self._text >= limits.MAX_VALUE_TEXT:
                copy.append(limits.more_items(len(value) - len(copy), value[-1]))
                break
            self._items += 1
            copy.append(self._copy(item, depth))
        return copy

    def _long_text(self, text: str, key: str | None = None) -> str:
        if note := media_note(text, key):
            return note
        if not self._whole_text:
            text = limits.cut(text, limits.MAX_TEXT + limits.MASKING_MARGIN)
        counted = min(len(text), limits.MAX_TEXT)
        self._text += counted
        self.size += len(text) - counted
        return text

    def _messages(self, message_format: MessageFormat, items: list[Any], depth: int) -> list[Any]:
        """Each call repeats the conversation, so what is known is looked up in bulk."""
        try:
            keys = list(map(message_format.key, items))
            found = list(map(self._cache[message_format].get, keys))
        except Exception:
            if len(items) == 1:
                return [limits.UNREPRESENTABLE]
            return [self._messages(message_format, [item], depth)[0] for item in items]
        if not all(found):
            for place, known in enumerate(found):
                if known is None:
                    found[place] = self._convert(message_format, items[place], keys[place], depth)
        return found

    def _convert(self, message_format: MessageFormat, value: object, key: Any, depth: int) -> Any:
        try:
            if depth >= limits.MAX_DEPTH:
                return limits.TOO_DEEP
            # Each message has the limits to itself, so a long conversation is never cut.
            own = Snapshot(self._cache, self._whole_text)
            own._path = self._path
            message = Shared(own._dict(message_format.convert(value), depth + 1))
        except Exception:
            return limits.UNREPRESENTABLE
        size = own.size + own._text + own._items * _BYTES_PER_ITEM
        self.size += size
        if key is not None:
            self._cache.add(message_format, key, message, size)
        return message


def snapshot(value: object) -> Any:
    """A JSON-safe copy of `value`, for one that may change before it is recorded."""
    return Snapshot(MessageCache(), whole_text=True).take(value)
