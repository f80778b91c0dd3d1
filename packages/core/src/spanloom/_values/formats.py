"""How adapters turn their framework's messages into the common shape."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import msgspec

from spanloom._schema.shared import Shared

_encode = msgspec.msgpack.Encoder().encode
_MAX_FINGERPRINT = 16_000


def fingerprint(value: object) -> bytes | None:
    """Bytes that are equal only for equal plain data, or None for any other value."""
    try:
        encoded = _encode(value)
    except Exception:
        return None
    return encoded if len(encoded) < _MAX_FINGERPRINT else hashlib.sha256(encoded).digest()


class MessageFormat:
    """Converts one kind of recurring value, such as a framework's message, to a dict.

    Values with equal `key`s are converted, masked and stored once. None as a key opts out.
    """

    def __init__(
        self,
        convert: Callable[[Any], dict[str, Any]],
        key: Callable[[Any], Hashable | None] = fingerprint,
    ) -> None:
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
    format: MessageFormat
    items: list[Any]


class MessageCache(defaultdict[MessageFormat, dict[Hashable, Shared]]):
    """The messages that one run has converted so far. It empties itself when it grows large."""

    MAX_BYTES = 32_000_000

    def __init__(self) -> None:
        super().__init__(dict)
        self._bytes = 0

    def clear(self) -> None:
        super().clear()
        self._bytes = 0

    def add(self, message_format: MessageFormat, key: Hashable, message: Shared, size: int) -> None:
        if self._bytes > self.MAX_BYTES:
            self.clear()
        self[message_format][key] = message
        self._bytes += size


_registered: dict[type, MessageFormat] = {}
by_type: dict[type, MessageFormat] = {}


def format_of(cls: type) -> MessageFormat | None:
    for base in cls.__mro__:
        if base in _registered:
            by_type[cls] = _registered[base]
            return _registered[base]
    return None
