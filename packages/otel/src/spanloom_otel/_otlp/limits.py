"""What one request may hold. A few bytes can stand for a large object, so this is counted first."""

import functools
from typing import Any

from spanloom import StoreError
from spanloom.stores import BatchTooLargeError

MAX_DEPTH = 100
MAX_SPANS = 100_000
MAX_MESSAGES = 2_000_000
"""In protobuf: spans, events, attributes and their values."""
MAX_CONTAINERS = 2_000_000
MAX_ITEMS = 8_000_000
"""These two hold for JSON, and that includes the JSON within attributes."""
MAX_FILE_REQUEST = 256_000_000
"""The characters of one request in a file."""

_MAX_FIELDS = 3 * MAX_MESSAGES

_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}

# By the tag of each field that is a message, the same of that message.
_Schema = dict[int, "_Schema"]
_NOT_MARKS = bytes(set(range(256)).difference(b"[{,"))
_ESCAPED_MARKS = (rb"\u005b", rb"\u005B", rb"\u007b", rb"\u007B", rb"\u002c", rb"\u002C")


def check_json(body: bytes) -> None:
    """Refuse JSON that holds too many lists, objects or items.

    An attribute's text may be JSON too, so brackets count even within strings, or escaped.
    """
    if len(body) <= MAX_CONTAINERS:
        return
    marks = body.translate(None, _NOT_MARKS)
    items = len(marks)
    if b"\\u00" in body:
        items += sum(map(body.count, _ESCAPED_MARKS))
    if items > MAX_ITEMS or items - marks.count(b",") > MAX_CONTAINERS:
        raise BatchTooLargeError(
            f"it holds more than {MAX_CONTAINERS:,} lists and objects, or {MAX_ITEMS:,} items"
        )


def check_spans(count: int) -> None:
    """Refuse a request with too many spans."""
    if count > MAX_SPANS:
        raise BatchTooLargeError(f"it holds more than {MAX_SPANS:,} spans")


@functools.cache
def _schema_of(descriptor: Any) -> _Schema:
    known: dict[Any, _Schema] = {}

    def read(message: Any) -> _Schema:
        if message not in known:
            known[message] = {}
            for field in message.fields:
                if field.message_type:
                    known[message][field.number << 3 | _LENGTH_DELIMITED] = read(field.message_type)
        return known[message]

    return read(descriptor)


def check_protobuf(body: bytes, descriptor: Any) -> None:
    """Refuse protobuf that holds too many messages, or too much JSON within its texts."""
    check_json(body)
    # Each message has a tag and a length, so a usual request is cleared without a walk.
    if len(body) > 2 * MAX_MESSAGES:
        try:
            _count_messages(body, _schema_of(descriptor))
        except (IndexError, KeyError):
            raise StoreError("it is not valid protobuf") from None


def _count_messages(body: bytes, schema: _Schema) -> None:
    """Walk the fields without building anything, and raise if there are too many."""
    at = 0
    end = len(body)
    messages = 0
    outer: list[tuple[int, _Schema]] = []
    for _ in range(_MAX_FIELDS):
        while at >= end:
            if not outer:
                return
            end, schema = outer.pop()
        tag, at = _varint(body, at)
        wire_type = tag & 7
        if wire_type not in (_VARINT, _LENGTH_DELIMITED):
            at += _FIXED_BYTES[wire_type]
            continue
        size, at = _varint(body, at)
        if wire_type == _VARINT:
            continue
        inner = schema.get(tag)
        if inner is None:
            at += size
            continue
        messages += 1
        if messages > MAX_MESSAGES:
            break
        if size:
            if len(outer) >= MAX_DEPTH:
                raise StoreError(f"it is nested more than {MAX_DEPTH} deep")
            outer.append((end, schema))
            end = at + size
            schema = inner
    raise BatchTooLargeError(f"it holds more than {MAX_MESSAGES:,} spans, attributes and values")


def _varint(body: bytes, at: int) -> tuple[int, int]:
    """Read a number, and return it with the place after it."""
    if body[at] < 0x80:
        return body[at], at + 1
    number = 0
    for place, byte in enumerate(body[at : at + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise IndexError
