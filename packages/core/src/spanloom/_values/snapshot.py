"""Copy any Python value as JSON-safe data, as it is now."""

import dataclasses
import datetime
import decimal
import enum
import functools
import itertools
import math
import operator
import os
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from spanloom._safety.guard import muted
from spanloom._schema.values import Shared
from spanloom._values import environment, limits
from spanloom._values.formats import (
    LONG_CONVERSATION,
    Formatted,
    MessageCache,
    MessageFormat,
    by_type,
    format_of,
)
from spanloom._values.limits import MAX_DEPTH, MAX_ITEMS, MAX_VALUE_TEXT
from spanloom._values.media import SHORTEST, Media, in_place_of_bytes, in_place_of_text

Path = tuple[int, ...]
"""The ids of the values that hold this one. Its length is the depth."""

_BYTES_PER_ITEM = 80
"""With a short text, which is not measured."""
_BYTES_PER_REFERENCE = 16
_KEPT_AS_IS = frozenset({type(None), bool, Shared})
_ONLY_TEXT = frozenset({str})
_LARGEST_INTEGER = 2**63 - 1
_SMALLEST_INTEGER = -(2**63)


class Snapshot(Struct):
    """Takes copies and adds up their rough `size` in bytes.

    With `whole_text`, long strings stay uncut, for an anonymizer to see.
    """

    cache: MessageCache
    whole_text: bool = False
    size: int = 0
    items: int = 0
    text: int = 0

    def take(self, value: object) -> Any:
        """Return a copy of `value` that is within the limits."""
        if value is None:
            return None
        self.items = self.text = 0
        try:
            copy = _COPIERS.get(type(value), _other)(self, value, ())
        except Exception:
            copy = limits.UNREPRESENTABLE
        self.size += self.text + self.items * _BYTES_PER_ITEM
        return copy


def _dict(taken: Snapshot, value: dict[Any, Any], path: Path, owner: object = None) -> Any:
    """Copy a dict. `owner` is the object that it stands for, if any."""
    if id(value) in path or len(path) >= MAX_DEPTH:
        return _why_not_entered(path)
    # Another thread may change the original while we walk it.
    copy = value.copy()
    if not _ONLY_TEXT.issuperset(map(type, copy)):
        copy = _with_text_keys(copy)
    path += (id(value if owner is None else owner),)
    taken.text += sum(map(len, copy))
    taken.items += len(copy)
    if taken.items > MAX_ITEMS:
        copy = _first_fields(copy, len(copy) + MAX_ITEMS - taken.items)
    for key, item in copy.items():
        cls = type(item)
        # The usual items cost no call.
        if cls is str:
            if len(item) < SHORTEST:
                continue
        elif cls in _KEPT_AS_IS or (cls is int and 0 <= item <= _LARGEST_INTEGER):
            continue
        if taken.text >= MAX_VALUE_TEXT:
            return _first_fields(copy, list(copy).index(key))
        try:
            if cls is str:
                copy[key] = _text(taken, item, path, key, copy)
            else:
                copy[key] = _COPIERS.get(cls, _other)(taken, item, path)
        except Exception:
            copy[key] = limits.UNREPRESENTABLE
    return copy


def _why_not_entered(path: Path) -> str:
    return limits.CYCLE if len(path) < MAX_DEPTH else limits.TOO_DEEP


def _first_fields(fields: dict[str, Any], count: int) -> dict[str, Any]:
    """Return the first `count` fields, and a note of how many are left out."""
    kept = dict(itertools.islice(fields.items(), max(count, 0)))
    if len(kept) < len(fields):
        left_out = len(fields) - len(kept)
        kept[limits.CUT_KEY] = limits.more_items(left_out, fields.get(limits.CUT_KEY))
    return kept


def _with_text_keys(fields: dict[Any, Any]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for place, (key, item) in enumerate(fields.items(), start=1):
        name = key if type(key) is str else _key_as_text(key)
        if name != key and (name in fields or name in renamed):
            name = f"{name} #{place}"
        renamed[name] = item
    return renamed


def _key_as_text(key: object) -> str:
    try:
        simple = key if isinstance(key, tuple) else simplify(key)
        return simple if type(simple) is str else repr(key)
    except Exception:
        return limits.UNREPRESENTABLE


def _list(taken: Snapshot, value: list[Any] | tuple[Any, ...], path: Path) -> Any:
    """Copy a list or a tuple. One of nothing but messages is copied as a conversation."""
    if not value:
        return []
    if id(value) in path or len(path) >= MAX_DEPTH:
        return _why_not_entered(path)
    path += (id(value),)
    message_format = by_type.get(type(value[0]))
    if message_format is not None and taken.items + len(value) < MAX_ITEMS:
        messages = list(value)
        if len(messages) == 1 or len(set(map(by_type.get, map(type, messages)))) == 1:
            taken.items += len(messages)
            return _messages(taken, message_format, messages, path)
    copy: list[Any] = []
    for item in value:
        if taken.items >= MAX_ITEMS or taken.text >= MAX_VALUE_TEXT:
            copy.append(limits.more_items(len(value) - len(copy), value[-1]))
            break
        taken.items += 1
        try:
            copy.append(_COPIERS.get(type(item), _other)(taken, item, path))
        except Exception:
            copy.append(limits.UNREPRESENTABLE)
    return copy


def _text(
    taken: Snapshot, text: str, path: Path, key: str | None = None, other_keys: Iterable[str] = ()
) -> Any:
    """Return a text within the limits, or what stands in for it if it is inline media."""
    if len(text) < SHORTEST:
        return text
    stand_in = in_place_of_text(text, key, other_keys)
    if stand_in is not None:
        return _media(taken, stand_in, path) if isinstance(stand_in, Media) else stand_in
    if len(text) <= limits.MAX_TEXT:
        taken.text += len(text)
        return text
    if not taken.whole_text:
        text = limits.cut(text, limits.MAX_TEXT + limits.MASKING_MARGIN)
    taken.text += limits.MAX_TEXT
    taken.size += len(text) - limits.MAX_TEXT
    return text


def _integer(taken: Snapshot, number: int, path: Path) -> int | str:
    return number if _SMALLEST_INTEGER <= number <= _LARGEST_INTEGER else str(number)


def _float(taken: Snapshot, number: float, path: Path) -> float | str:
    return number if math.isfinite(number) else str(number)


def _as_it_is(taken: Snapshot, value: object, path: Path) -> object:
    return value


def _media(taken: Snapshot, media: Media, path: Path) -> Media:
    taken.size += media.uncounted
    media.uncounted = 0
    return media


def _formatted(taken: Snapshot, value: Formatted, path: Path) -> Any:
    taken.size += _BYTES_PER_REFERENCE * len(value.items)
    return _messages(taken, value.format, value.items, (*path, id(value)))


def _other(taken: Snapshot, value: Any, path: Path) -> Any:
    """Copy a value of a class that has no copier: as a message, or through `simplify`."""
    message_format = by_type.get(type(value)) or format_of(type(value))
    if message_format is not None:
        return _messages(taken, message_format, [value], path)[0]
    if id(value) in path or len(path) >= MAX_DEPTH:
        return _why_not_entered(path)
    token = muted.set(True)
    try:
        simple = simplify(value)
    finally:
        muted.reset(token)
    if type(simple) is dict:
        return _dict(taken, simple, path, value)
    return _COPIERS.get(type(simple), _other)(taken, simple, (*path, id(value)))


def _messages(
    taken: Snapshot, message_format: MessageFormat, items: list[Any], path: Path
) -> list[Any]:
    """Copy a conversation. Each call repeats it, so only what is new is looked at one by one."""
    cache = taken.cache
    found: list[Any] = []
    earlier = None
    if len(items) >= LONG_CONVERSATION:
        start, earlier = cache.take_conversation(message_format, items)
        if earlier:
            found = _messages(taken, message_format, items[:start], path)
            found += earlier.messages[: len(items) - start]
    known = cache[message_format]
    for item in items[len(found) :]:
        try:
            key = message_format.key(item)
            found.append(known.get(key) or _new_message(taken, message_format, item, key, path))
        except Exception:
            key = None
            found.append(limits.UNREPRESENTABLE)
        if earlier and key is not None and start + len(earlier.messages) + 1 == len(found):
            earlier.add(item, found[-1])
    if earlier:
        cache.keep(earlier)
    return found


def _new_message(
    taken: Snapshot, message_format: MessageFormat, item: Any, key: Any, path: Path
) -> Any:
    """Convert and copy a message that is not in the cache, and add it there."""
    message = message_format.convert(item)
    if type(message) is Shared:
        # The format has made it of JSON text, and vouches for it.
        size = len(item)
    else:
        # Each message has the limits to itself, so a long conversation is never cut.
        own = Snapshot(taken.cache, taken.whole_text)
        copy = _dict(own, message, path)
        message = Shared(copy) if type(copy) is dict else copy
        size = own.size + own.text + own.items * _BYTES_PER_ITEM
    taken.size += size
    if key is not None and type(message) is Shared:
        taken.cache.add(message_format, key, message, size)
    return message


_COPIERS: dict[type, Callable[[Snapshot, Any, Path], Any]] = {
    dict: _dict,
    list: _list,
    tuple: _list,
    str: _text,
    int: _integer,
    float: _float,
    Formatted: _formatted,
    Media: _media,
    **dict.fromkeys(_KEPT_AS_IS, _as_it_is),
}


def snapshot(value: object) -> Any:
    """Return a JSON-safe copy of `value`, for one that may change before it is recorded."""
    environment.note()
    return Snapshot(MessageCache(), whole_text=True).take(value)


def simplify(value: Any) -> object:
    """A built-in value that stands for `value`. Iterators are never consumed.

    Fields that their class hides from `repr` stay hidden: that is how secrets are declared.
    """
    return _simplifier(type(value))(value)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=512)
def _simplifier(cls: Any) -> Callable[[Any], object]:
    """Choose the function that takes a class's instances one step towards plain data."""
    if issubclass(cls, enum.Enum):
        return operator.attrgetter("value")
    for base, to_base in (str, str.__str__), (int, int.__int__), (float, float.__float__):
        if issubclass(cls, base):
            return to_base
    if hasattr(cls, "__pydantic_fields__") and hasattr(cls, "__pydantic_extra__"):
        return _model_fields
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls) if field.repr]
        return functools.partial(_dataclass_fields, names)
    if issubclass(cls, msgspec.Struct):
        return msgspec.structs.asdict
    if issubclass(cls, Mapping):
        return dict
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return operator.methodcaller("_asdict")
    if issubclass(cls, list | tuple | set | frozenset | deque):
        return list
    if issubclass(cls, bytes | bytearray | memoryview):
        return in_place_of_bytes
    if issubclass(cls, datetime.date | datetime.time):
        return operator.methodcaller("isoformat")
    if issubclass(cls, uuid.UUID | decimal.Decimal | os.PathLike | datetime.timedelta):
        return str
    return repr


def _model_fields(model: Any) -> dict[str, Any]:
    fields = type(model).__pydantic_fields__
    shown = {k: v for k, v in vars(model).items() if k in fields and fields[k].repr}
    return shown | (model.__pydantic_extra__ or {})


def _dataclass_fields(names: list[str], value: object) -> dict[str, object]:
    fields = {}
    for name in names:
        try:
            fields[name] = getattr(value, name)
        except Exception:
            fields[name] = limits.UNREPRESENTABLE
    return fields


def as_name(name: object) -> str:
    """Return any value as plain text. Never raises."""
    if type(name) is str:
        return name
    try:
        return str.__str__(name if isinstance(name, str) else str(name))
    except Exception:
        return type(name).__name__
