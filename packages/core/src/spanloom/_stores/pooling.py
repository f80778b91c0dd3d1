"""Store each message and long string once, by its hash.

`{"$": hash}` refers to a pooled text. A pooled `{"$": hash, "+": items}` is a list that extends
an earlier one, so a conversation takes linear room. `{"$": {...}}` escapes the user's own "$".
"""

import hashlib
import itertools
import operator
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import structs

from spanloom._schema.events import Event, Mark
from spanloom._schema.values import Shared, is_message

_POOLED_STRING = 200
_LONG_HISTORY = 8
_HASHED_AT_ONCE = 2047
_MAX_KNOWN = 200_000
_id_of = operator.attrgetter("text_id")
_encode = msgspec.json.Encoder().encode


def with_values(event: Event, change: Callable[[Any], Any]) -> Event:
    """Give the event with `change`, such as packing, applied to each value that may be pooled."""
    if isinstance(event, Mark):
        return structs.replace(event, attrs=change(event.attrs))
    span = event.span
    span = structs.replace(
        span, input=change(span.input), output=change(span.output), attrs=change(span.attrs)
    )
    return structs.replace(event, span=span)


def _is_plain_history(items: list[Any]) -> bool:
    """Messages as an app holds them for a provider. Pooled, `parts` would pass for an adapter's."""
    return (
        type(items[0]) is dict
        and "role" in items[0]
        and all(type(each) is dict and ("parts" not in each or is_message(each)) for each in items)
    )


def _hash_of(body: bytes) -> str:
    """Hash a text in pieces for which Python keeps its lock. A busy app is slow to hand it back."""
    digest = hashlib.sha256(body[:_HASHED_AT_ONCE])
    for start in range(_HASHED_AT_ONCE, len(body), _HASHED_AT_ONCE):
        digest.update(body[start : start + _HASHED_AT_ONCE])
    return digest.hexdigest()[:32]


class Packer:
    """Replaces the messages and long strings in a value by references, so that each is kept once.

    Collects in `new` the texts that it has not handed out before.
    """

    def __init__(self) -> None:
        self.new: dict[str, bytes] = {}
        self._known: set[str] = set()
        self._strings: dict[str, str] = {}
        self._lists: dict[tuple[int, str], tuple[int, str]] = {}

    def take_new(self) -> dict[str, bytes]:
        new, self.new, self._strings = self.new, {}, {}
        if len(self._known) > _MAX_KNOWN:
            self._known, self._lists = set(), {}
        return new

    def pack(self, value: Any) -> Any:
        """Return a value with references in the place of its messages and long strings."""
        packer = _PACKERS.get(type(value))
        return value if packer is None else packer(self, value)

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        packed = fields.copy()
        for key, item in fields.items():
            cls = type(item)
            if cls is str:
                if len(item) >= _POOLED_STRING:
                    packed[key] = self._string(item)
            elif cls in _PACKERS:
                packed[key] = _PACKERS[cls](self, item)
        return {"$": packed} if "$" in packed else packed

    def _items(self, items: list[Any]) -> Any:
        if len(items) > 1 and type(items[0]) is Shared and set(map(type, items)) == {Shared}:
            return {"$": self._conversation(items)}
        if len(items) >= _LONG_HISTORY and _is_plain_history(items):
            return {"$": self._conversation(list(map(Shared, items)))}
        return list(map(self.pack, items))

    def _message(self, message: Shared) -> dict[str, Any]:
        return {"$": self._shared(message)}

    def _string(self, text: str) -> Any:
        if len(text) < _POOLED_STRING:
            return text
        # A tool's result comes again as a message, mostly in the same batch.
        text_id = self._strings.get(text)
        if text_id is None:
            text_id = self._strings[text] = self._add(text)
        return {"$": text_id}

    def _add(self, packed: Any) -> str:
        body = _encode(packed)
        text_id = _hash_of(body)
        if text_id not in self._known:
            self._known.add(text_id)
            self.new[text_id] = body
        return text_id

    def _shared(self, message: Shared) -> str:
        text_id = message.text_id
        if text_id is None or text_id not in self._known:
            text_id = message.text_id = self._add(self._fields(message))
        return text_id

    def _conversation(self, messages: list[Shared]) -> str:
        text_ids = self._ids_of(messages)
        length, earlier = self._longest_stored_prefix(text_ids)
        if earlier and length == len(text_ids):
            return earlier
        rest = [{"$": text_id} for text_id in text_ids[length:]]
        stored = self._add({"$": earlier, "+": rest} if earlier else rest)
        self._lists[len(text_ids), text_ids[-1]] = hash(text_ids), stored
        return stored

    def _ids_of(self, messages: list[Shared]) -> tuple[str, ...]:
        """Store the messages that are new. In a conversation, those are the last few."""
        known = list(itertools.takewhile(self._known.__contains__, map(_id_of, messages)))
        return (*known, *map(self._shared, messages[len(known) :]))

    def _longest_stored_prefix(self, text_ids: tuple[str, ...]) -> tuple[int, str | None]:
        tries = 3
        for length in range(len(text_ids), 1, -1):
            if found := self._lists.get((length, text_ids[length - 1])):
                if found[0] == hash(text_ids[:length]):
                    return length, found[1]
                if not (tries := tries - 1):
                    break
        return 0, None


_PACKERS: dict[type, Callable[[Packer, Any], Any]] = {
    dict: Packer._fields,
    list: Packer._items,
    Shared: Packer._message,
    str: Packer._string,
}
