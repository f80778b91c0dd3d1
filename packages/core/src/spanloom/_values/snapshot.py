"""Copy any Python value as JSON-safe data, as it is now."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from spanloom._safety.muting import muted
from spanloom._schema.shared import Shared
from spanloom._values import environment, limits
from spanloom._values.formats import Formatted, MessageFormat, by_type, format_of
from spanloom._values.media import SHORTEST, Media, in_place_of_text
from spanloom._values.message_cache import LONG_CONVERSATION, MessageCache
from spanloom._values.objects import simplify

Path = tuple[int, ...]
"""The ids of the values that hold this one."""

_BYTES_PER_ITEM = 60
_BYTES_PER_REFERENCE = 16
_KEPT_AS_IS = frozenset({type(None), bool, Shared})
_INTEGERS = range(-(2**63), 2**63)


class Snapshot(Struct):
    """Takes copies and adds up their rough `size` in bytes. It runs on the app's thread.

    With `whole_text`, long strings stay uncut, for an anonymizer to see.
    """

    cache: MessageCache
    whole_text: bool = False
    size: int = 0
    items: int = 0
    text: int = 0

    def take(self, value: object) -> Any:
        if value is None:
            return None
        self.items = self.text = 0
        try:
            copy = _COPIERS.get(type(value), _other)(self, value, 0, ())
        except Exception:
            copy = limits.UNREPRESENTABLE
        self.size += self.text + self.items * _BYTES_PER_ITEM
        return copy


def _dict(taken: Snapshot, value: dict[Any, Any], depth: int, path: Path) -> Any:
    if depth >= limits.MAX_DEPTH or id(value) in path:
        return limits.CYCLE if depth < limits.MAX_DEPTH else limits.TOO_DEEP
    copy: dict[str, Any] = {}
    # Another thread may change the original while we walk it.
    fields = value.copy()
    for key, item in fields.items():
        if taken.items >= limits.MAX_ITEMS or taken.text >= limits.MAX_VALUE_TEXT:
            copy[limits.CUT_KEY] = limits.more_items(
                len(value) - len(copy), value.get(limits.CUT_KEY)
            )
            break
        taken.items += 1
        if type(key) is not str:
            key = _key(key, taken.items, value, copy)
        taken.text += len(key)
        # The usual items cost no call.
        if (cls := type(item)) is str:
            if len(item) >= SHORTEST:
                item = _text(taken, item, depth, path, key, fields)
            else:
                taken.text += len(item)
        elif cls not in _KEPT_AS_IS and not (cls is int and item in _INTEGERS):
            try:
                item = _COPIERS.get(cls, _other)(taken, item, depth + 1, (*path, id(value)))
            except Exception:
                item = limits.UNREPRESENTABLE
        copy[key] = item
    return copy


def _key(key: object, place: int, *others: dict[Any, Any]) -> str:
    try:
        simple = key if isinstance(key, tuple) else simplify(key)
        name = simple if type(simple) is str else repr(key)
    except Exception:
        name = limits.UNREPRESENTABLE
    return f"{name} #{place}" if name != key and any(name in keys for keys in others) else name


def _list(taken: Snapshot, value: list[Any] | tuple[Any, ...], depth: int, path: Path) -> Any:
    if depth >= limits.MAX_DEPTH or id(value) in path:
        return limits.CYCLE if depth < limits.MAX_DEPTH else limits.TOO_DEEP
    if not value:
        return []
    depth, path = depth + 1, (*path, id(value))
    if (first := by_type.get(type(value[0]))) and taken.items + len(value) < limits.MAX_ITEMS:
        messages = list(value)
        if len(messages) == 1 or set(map(by_type.get, set(map(type, messages)))) == {first}:
            taken.items += len(messages)
            return _messages(taken, first, messages, depth, path)
    copy: list[Any] = []
    for item in value:
        if taken.items >= limits.MAX_ITEMS or taken.text >= limits.MAX_VALUE_TEXT:
            copy.append(limits.more_items(len(value) - len(copy), value[-1]))
            break
        taken.items += 1
        try:
            copy.append(_COPIERS.get(type(item), _other)(taken, item, depth, path))
        except Exception:
            copy.append(limits.UNREPRESENTABLE)
    return copy


def _text(
    taken: Snapshot,
    text: str,
    depth: int,
    path: Path,
    key: str | None = None,
    other_keys: Iterable[object] = (),
) -> Any:
    if len(text) >= SHORTEST:
        if found := in_place_of_text(text, key, other_keys):
            return _media(taken, found) if isinstance(found, Media) else found
        if len(text) > limits.MAX_TEXT:
            if not taken.whole_text:
                text = limits.cut(text, limits.MAX_TEXT + limits.MASKING_MARGIN)
            taken.text += limits.MAX_TEXT
            taken.size += len(text) - limits.MAX_TEXT
            return text
    taken.text += len(text)
    return text


def _media(taken: Snapshot, media: Media, *where: object) -> Media:
    taken.size += media.uncounted
    media.uncounted = 0
    return media


def _formatted(taken: Snapshot, value: Formatted, depth: int, path: Path) -> Any:
    taken.size += _BYTES_PER_REFERENCE * len(value.items)
    return _messages(taken, value.format, value.items, depth + 1, path)


def _other(taken: Snapshot, value: Any, depth: int, path: Path) -> Any:
    if message_format := by_type.get(cls := type(value)) or format_of(cls):
        return _messages(taken, message_format, [value], depth, path)[0]
    if depth >= limits.MAX_DEPTH or id(value) in path:
        return limits.CYCLE if depth < limits.MAX_DEPTH else limits.TOO_DEEP
    token = muted.set(True)
    try:
        simple = simplify(value)
    finally:
        muted.reset(token)
    return _COPIERS.get(type(simple), _other)(taken, simple, depth, (*path, id(value)))


def _messages(
    taken: Snapshot, message_format: MessageFormat, items: list[Any], depth: int, path: Path
) -> list[Any]:
    """Each call repeats the conversation, so only what is new is looked at one by one."""
    cache, found, earlier = taken.cache, [], None
    if len(items) >= LONG_CONVERSATION:
        start, earlier = cache.take_conversation(message_format, items)
        if earlier:
            found = _messages(taken, message_format, items[:start], depth, path)
            found += earlier.messages[: len(items) - start]
    known = cache[message_format]
    for item in items[len(found) :]:
        try:
            key = message_format.key(item)
            if (message := known.get(key)) is None:
                # Each message has the limits to itself, so a long conversation is never cut.
                own = Snapshot(cache, taken.whole_text)
                copy = _dict(own, message_format.convert(item), depth, path)
                message = Shared(copy) if type(copy) is dict else copy
                taken.size += (size := own.size + own.text + own.items * _BYTES_PER_ITEM)
                if key is not None and type(message) is Shared:
                    cache.add(message_format, key, message, size)
            found.append(message)
        except Exception:
            key = None
            found.append(limits.UNREPRESENTABLE)
        if earlier and key is not None and start + len(earlier.messages) + 1 == len(found):
            earlier.add(item, found[-1])
    if earlier:
        cache.keep(earlier)
    return found


_COPIERS: dict[type, Callable[[Snapshot, Any, int, Path], Any]] = {
    dict: _dict,
    list: _list,
    tuple: _list,
    str: _text,
    int: lambda _, number, *where: number if number in _INTEGERS else str(number),
    float: lambda _, number, *where: number if math.isfinite(number) else str(number),
    Formatted: _formatted,
    Media: _media,
    **dict.fromkeys(_KEPT_AS_IS, lambda _, value, *where: value),
}


def snapshot(value: object) -> Any:
    """Make a JSON-safe copy of `value`, for one that may change before it is recorded."""
    environment.note()
    return Snapshot(MessageCache(), whole_text=True).take(value)
