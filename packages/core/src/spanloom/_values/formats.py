"""How adapters turn their framework's messages into the common shape."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import msgspec

_encode = msgspec.msgpack.Encoder().encode
_MAX_FINGERPRINT = 16_000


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
    format: MessageFormat
    items: list[Any]


_registered: dict[type, MessageFormat] = {}
by_type: dict[type, MessageFormat] = {}


def format_of(cls: type) -> MessageFormat | None:
    for base in cls.__mro__:
        if base in _registered:
            by_type[cls] = _registered[base]
            return _registered[base]
    return None
