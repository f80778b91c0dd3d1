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

_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}

# By the tag of each field that is a message, the same of that message.
_Schema = dict[int, "_Schema"]
_NOT_MARKS = bytes(set(range(256)).difference(b"[{,"))


def check_json(body: bytes) -> None:
    """An attribute's text may be JSON too, so brackets count even within strings, or escaped."""
    if len(body) <= MAX_CONTAINERS:
        return
    marks = body.translate(None, _NOT_MARKS)
    escaped = body.count(b"\\u00") and sum(
        body.count(b"\\u00" + code) for code in (b"5b", b"5B", b"7b", b"7B", b"2c", b"2C")
    )
    items = len(marks) + escaped
    if items > MAX_ITEMS or items - marks.count(b",") > MAX_CONTAINERS:
        raise BatchTooLargeError(
            f"it holds more than {MAX_CONTAINERS:,} lists and objects, or {MAX_ITEMS:,} items"
        )


def check_spans(count: int) -> None:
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
    check_json(body)
    # Each message has a tag and a length, so a usual request is cleared without a walk.
    if len(body) > 2 * MAX_MESSAGES:
        try:
            _walk(body, _schema_of(descriptor))
        except (IndexError, KeyError):
            raise StoreError("it is not valid protobuf") from None


def _walk(body: bytes, schema: _Schema) -> None:
    at, end, messages = 0, len(body), 0
    outer: list[tuple[int, _Schema]] = []
    for _ in range(_MAX_FIELDS):
        while at >= end:
            if not outer:
                return
            end, schema = outer.pop()
        tag, at = (body[at], at + 1) if body[at] < 0x80 else _varint(body, at)
        if tag & 7 not in (0, _LENGTH_DELIMITED):
            at += _FIXED_BYTES[tag & 7]
            continue
        size, at = (body[at], at + 1) if body[at] < 0x80 else _varint(body, at)
        if tag & 7 == _LENGTH_DELIMITED:
            inner = schema.get(tag)
            if (messages := messages + (inner is not None)) > MAX_MESSAGES:
                break
            if inner is None or not size:
                at += size
            elif len(outer) < MAX_DEPTH:
                outer.append((end, schema))
                end, schema = at + size, inner
            else:
                raise StoreError(f"it is nested more than {MAX_DEPTH} deep")
    raise BatchTooLargeError(f"it holds more than {MAX_MESSAGES:,} spans, attributes and values")


def _varint(body: bytes, at: int) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(body[at : at + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise IndexError
