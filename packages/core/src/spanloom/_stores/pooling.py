"""Store each message and long string once, by its hash.

`{"$": hash}` refers to a pooled text. A pooled `{"$": hash, "+": items}` is a list that extends
an earlier one, so a conversation takes linear room. `{"$": {...}}` escapes the user's own "$".
"""

import hashlib
import operator
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import structs

from spanloom._schema.events import Event, Mark
from spanloom._schema.shared import Shared, is_message

_POOLED_STRING = 200
_LONG_HISTORY = 8
_MAX_KNOWN = 200_000
_CONTAINERS = frozenset({dict, list, Shared})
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
        cls = type(value)
        if cls is dict:
            return self._fields(value)
        if cls is list:
            if len(value) > 1 and type(value[0]) is Shared and set(map(type, value)) == {Shared}:
                return {"$": self._conversation(value)}
            if len(value) >= _LONG_HISTORY and _is_plain_history(value):
                return {"$": self._conversation(list(map(Shared, value)))}
            return [self.pack(item) for item in value] if value else value
        if cls is Shared:
            return {"$": value.text_id if value.text_id in self._known else self._shared(value)}
        if cls is str and len(value) >= _POOLED_STRING:
            # A tool's result comes again as a message, mostly in the same batch.
            if (text_id := self._strings.get(value)) is None:
                text_id = self._strings[value] = self._add(value)
            return {"$": text_id}
        return value

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        packed = fields
        for key, item in fields.items():
            cls = type(item)
            if cls in _CONTAINERS or (cls is str and len(item) >= _POOLED_STRING):
                if packed is fields:
                    packed = dict(fields)
                packed[key] = self.pack(item)
        return {"$": packed} if "$" in packed else packed

    def _add(self, packed: Any) -> str:
        body = _encode(packed)
        if (text_id := hashlib.sha256(body).hexdigest()[:32]) not in self._known:
            self._known.add(text_id)
            self.new[text_id] = body
        return text_id

    def _shared(self, message: Shared) -> str:
        if message.text_id is None or message.text_id not in self._known:
            message.text_id = self._add(self._fields(message))
        return message.text_id

    def _conversation(self, messages: list[Shared]) -> str:
        text_ids = tuple(map(_id_of, messages))
        if not self._known.issuperset(text_ids):
            text_ids = tuple(
                m.text_id if m.text_id in self._known else self._shared(m) for m in messages
            )
        length, earlier = self._longest_stored_prefix(text_ids)
        if earlier and length == len(text_ids):
            return earlier
        rest = [{"$": text_id} for text_id in text_ids[length:]]
        stored = self._add({"$": earlier, "+": rest} if earlier else rest)
        self._lists[len(text_ids), text_ids[-1]] = hash(text_ids), stored
        return stored

    def _longest_stored_prefix(self, text_ids: tuple[str, ...]) -> tuple[int, str | None]:
        tries = 3
        for length in range(len(text_ids), 1, -1):
            if found := self._lists.get((length, text_ids[length - 1])):
                if found[0] == hash(text_ids[:length]):
                    return length, found[1]
                if not (tries := tries - 1):
                    break
        return 0, None
