"""Messages: how adapters turn theirs into the common shape, and the cache that does it once."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import msgspec

from spanloom._schema.values import Shared

_encode = msgspec.msgpack.Encoder().encode
_MAX_FINGERPRINT = 16_000

LONG_CONVERSATION = 12
"""From this many messages, comparing them in bulk is quicker than a key for each."""
_MAX_BYTES = 32_000_000
_MAX_CONVERSATIONS = 4
_MAX_LEADING = 3


def fingerprint(value: object) -> bytes | None:
    """Make bytes that are equal only for equal plain data, or None for any other value."""
    try:
        encoded = _encode(value)
    except Exception:
        return None
    return encoded if len(encoded) < _MAX_FINGERPRINT else hashlib.sha256(encoded).digest()


class MessageFormat:
    """Converts one kind of recurring value, such as a framework's message, to a dict.

    Values with equal `key`s are converted, masked and stored once. None as a key opts out.
    For objects, `fields` names the lists and dicts among the attributes that `convert` reads. A
    long conversation is then compared in bulk, which is quicker.
    """

    def __init__(
        self,
        convert: Callable[[Any], dict[str, Any]],
        key: Callable[[Any], Hashable | None] = fingerprint,
        *,
        fields: tuple[str, ...] | None = None,
    ) -> None:
        self._fields = fields
        self.convert = convert
        self.key = key

    def register(self, cls: type) -> None:
        """Use this format for instances of `cls`, wherever they appear in a recorded value."""
        _registered[cls] = self
        by_type.clear()

    def wrap(self, items: Iterable[Any]) -> object:
        """A value that is recorded as the list of `items`, each in this format."""
        return Formatted(self, list(items))


class Formatted(msgspec.Struct):
    """What `MessageFormat.wrap` returns."""

    format: MessageFormat
    items: list[Any]


_registered: dict[type, MessageFormat] = {}
by_type: dict[type, MessageFormat] = {}


def format_of(cls: type) -> MessageFormat | None:
    """Find the format that is registered for a class or one of its bases."""
    for base in cls.__mro__:
        if base in _registered:
            by_type[cls] = _registered[base]
            return _registered[base]
    return None


class Conversation(msgspec.Struct, eq=False):
    """Messages that were recorded in this order. The app may have changed them in place since."""

    format: MessageFormat
    originals: list[Any] = []
    """Copies of their fields, which Python compares without a call for each."""
    messages: list[Any] = []

    def add(self, item: Any, message: Any) -> None:
        """Append a message. One that is not plain data is left out, and so are all that follow."""
        names = self.format._fields
        try:
            if names is None:
                original = item
                copy = msgspec.to_builtins(item)
            else:
                original = vars(item)
                read = {name: original[name] for name in names if name in original}
                copy = original | msgspec.to_builtins(read)
            if type(message) is Shared and copy == original:
                self.originals.append(copy)
                self.messages.append(message)
        except Exception:
            return


class MessageCache(defaultdict[MessageFormat, dict[Hashable, Shared]]):
    """The messages that one trace has converted so far. It empties itself when it grows large."""

    def __init__(self) -> None:
        super().__init__(dict)
        self._bytes = 0
        self._conversations: dict[Conversation, None] = {}

    def clear(self) -> None:
        super().clear()
        self._bytes = 0
        self._conversations = {}

    def add(self, message_format: MessageFormat, key: Hashable, message: Shared, size: int) -> None:
        if self._bytes > _MAX_BYTES:
            self.clear()
        self[message_format][key] = message
        self._bytes += size

    def take_conversation(
        self, of: MessageFormat, items: list[Any]
    ) -> tuple[int, Conversation | None]:
        """Find a conversation that `items` repeat, or begin one. Returns where it starts, and it.

        The first message is left out of a new one: a system prompt may change with each call, and
        a graph's state has none. No other thread gets the conversation until `keep`.
        """
        if of._fields is None and of.key is not fingerprint:
            return 0, None
        try:
            now = items if of._fields is None else list(map(vars, items))
            for each in reversed(self._conversations.copy()):
                seen = each.originals.copy()
                if each.format is not of or seen[0] not in now[:_MAX_LEADING]:
                    continue
                start = now.index(seen[0])
                if now[start : start + len(seen)] != seen[: len(now) - start]:
                    continue
                # Another thread may have taken it, or added to it, since it was compared.
                is_free = self._conversations.pop(each, False) is None
                if is_free and len(each.originals) == len(seen):
                    return start, each
                return start, None
        except Exception:
            return 0, None
        return 1, Conversation(of)

    def keep(self, conversation: Conversation) -> None:
        """Give a conversation back, and forget the oldest if there are too many."""
        conversations = self._conversations
        if conversation.messages:
            conversations[conversation] = None
        if len(conversations) > _MAX_CONVERSATIONS:
            conversations.pop(next(iter(conversations.copy())), None)
