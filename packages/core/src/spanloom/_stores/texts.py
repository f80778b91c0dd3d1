"""The pool of texts, in which a store keeps each message and long string once, by its hash.

`{"$": hash}` refers to a pooled text. A pooled `{"$": hash, "+": items}` is a list that extends
an earlier one, so a conversation takes linear room. `{"$": {...}}` escapes the user's own "$".
"""

import hashlib
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import structs

from spanloom._schema.events import Event, Mark
from spanloom._schema.values import Shared, is_message
from spanloom._stores import limits

_POOLED_STRING = 200
_LONG_HISTORY = 8
_HASHED_AT_ONCE = 2047
_MAX_KNOWN = 200_000
_id_of = operator.attrgetter("text_id")
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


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
    """Whether a list holds messages as an app keeps them for a provider.

    One with other `parts` does not count: once pooled, it would pass for an adapter's message.
    """
    return (
        type(items[0]) is dict
        and "role" in items[0]
        and all(type(each) is dict and ("parts" not in each or is_message(each)) for each in items)
    )


def _hash_of(body: bytes) -> str:
    """Hash a text in pieces for which Python keeps its lock. A busy app is slow to hand it back."""
    digest = hashlib.sha256(body[:_HASHED_AT_ONCE])
    start = _HASHED_AT_ONCE
    while start < len(body):
        digest.update(body[start : start + _HASHED_AT_ONCE])
        start += _HASHED_AT_ONCE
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
        """By its length and last message: a conversation's checksum, and its own hash."""

    def take_new(self) -> dict[str, bytes]:
        """Hand out the texts that were added since the last call, by hash."""
        new = self.new
        self.new = {}
        self._strings = {}
        if len(self._known) > _MAX_KNOWN:
            self._known = set()
            self._lists = {}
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
        packed = []
        for item in items:
            packer = _PACKERS.get(type(item))
            packed.append(item if packer is None else packer(self, item))
        return packed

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
        """Pool a list of messages, as an extension of an earlier one if possible."""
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
        text_ids = list(itertools.takewhile(self._known.__contains__, map(_id_of, messages)))
        for message in messages[len(text_ids) :]:
            text_ids.append(self._shared(message))
        return tuple(text_ids)

    def _longest_stored_prefix(self, text_ids: tuple[str, ...]) -> tuple[int, str | None]:
        """Return the length and hash of the longest stored list that these messages begin with."""
        tries = 3
        for length in range(len(text_ids), 1, -1):
            found = self._lists.get((length, text_ids[length - 1]))
            if found is None:
                continue
            if found[0] == hash(text_ids[:length]):
                return length, found[1]
            tries -= 1
            if not tries:
                break
        return 0, None


_PACKERS: dict[type, Callable[[Packer, Any], Any]] = {
    dict: Packer._fields,
    list: Packer._items,
    Shared: Packer._message,
    str: Packer._string,
}


class MissingTextError(LookupError):
    """A value refers to a text that the pool lacks."""


class TooDeepError(ValueError):
    """A value is nested past the limit."""


class TooLargeError(ValueError):
    """A value stands for more items than the limit allows."""


_Built = tuple[Any, int, int]
"""A text's value, the number of items that it stands for, and its depth."""


class Unpacker:
    """Puts the texts back into a value that a `Packer` has packed.

    Texts are built once and shared, so a value can stand for far more than it takes.
    """

    def __init__(self, fetch: Callable[[str], bytes | str | None]) -> None:
        self._fetch = fetch
        self._built: dict[str, _Built] = {}
        # These two measure the value that is being unpacked.
        self._size = 0
        self._deepest = 0
        self._room: float = math.inf
        self._most_depth: float = math.inf

    def unpack(self, value: Any) -> Any:
        """Return a value with the texts in the place of its references."""
        cls = type(value)
        return self._container(value, 1) if cls is dict or cls is list else value

    def _container(self, value: Any, depth: int) -> Any:
        pairs: Any
        if type(value) is list:
            pairs = enumerate(value)
        else:
            if "$" in value:
                value = value["$"]
                if type(value) is str:
                    return self._reference(value, depth - 1)
                if type(value) is not dict:
                    raise ValueError('"$" must hold a hash or an object')
            pairs = value.items()
        if depth > self._deepest:
            self._reach(depth)
        unpacked = value.copy()
        for key, item in pairs:
            cls = type(item)
            if cls is dict or cls is list:
                unpacked[key] = self._container(item, depth + 1)
        return unpacked

    def _reach(self, depth: int) -> None:
        if depth > self._most_depth:
            raise TooDeepError
        self._deepest = depth

    def _reference(self, text_id: str, depth: int) -> Any:
        value, size, own_depth = self._built.get(text_id) or self._build(text_id)
        self._size += size
        if depth + own_depth > self._deepest:
            self._reach(depth + own_depth)
        return value

    def _build(self, text_id: str) -> _Built:
        """Build a text, after the lists that it extends, and measure each by itself."""
        outer = self._size, self._deepest
        # A long conversation is a long chain, which recursion could not follow.
        extensions: dict[str, tuple[Any, int]] = {}
        while text_id not in self._built:
            text = self._fetch(text_id)
            if text is None or text_id in extensions:
                raise MissingTextError(text_id)
            body = _decode(text)
            if type(body) is dict and type(body.get("$")) is str:
                extensions[text_id] = body["+"], self._weight(text)
                text_id = body["$"]
            else:
                self._built[text_id] = self._whole(body, self._weight(text))
        built = self._built[text_id]
        while extensions:
            extension_id, (items, weight) = extensions.popitem()
            built = self._extended(built, items, weight)
            self._built[extension_id] = built
        self._size, self._deepest = outer
        return built

    def _whole(self, body: Any, weight: int) -> _Built:
        self._size = weight
        self._deepest = 0
        value = self.unpack(body)
        if type(value) is dict:
            value = Shared(value)
        return value, self._size, self._deepest

    def _extended(self, base: _Built, items: Any, weight: int) -> _Built:
        earlier, size, depth = base
        if type(earlier) is not list:
            raise TypeError
        self._size = size + weight
        self._deepest = depth
        self._spend(len(earlier))
        value = earlier + self.unpack(items)
        return value, self._size, self._deepest

    @staticmethod
    def _weight(json: Any) -> int:
        return 0

    def _spend(self, items: int) -> None:
        self._room -= items
        if self._room < 0:
            raise TooLargeError


class LimitedUnpacker(Unpacker):
    """Unpacks what comes from outside. All its events together may stand for `room` items."""

    _weight = staticmethod(limits.weight)

    def __init__(self, fetch: Callable[[str], bytes | None], room: float) -> None:
        super().__init__(fetch)
        self._room = room
        self._most_depth = limits.MAX_DEPTH

    def check_depth(self, value: Any) -> None:
        """Raise TooDeepError if a value that is never pooled is nested past the limit."""
        level = [value]
        for _ in range(limits.MAX_DEPTH + 1):
            containers = [each for each in level if type(each) in (dict, list)]
            if not containers:
                return
            level = []
            for container in containers:
                level += container.values() if type(container) is dict else container
        raise TooDeepError

    def end_event(self) -> None:
        """Count what was unpacked since the last call as one event. Raises TooLargeError."""
        size = self._size
        self._size = 0
        if size > limits.MAX_EVENT_EXPANSION:
            raise TooLargeError
        self._spend(size)
