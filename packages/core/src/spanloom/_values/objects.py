"""One step from an arbitrary object towards plain data."""

import dataclasses
import datetime
import decimal
import enum
import os
import uuid
from collections import deque
from collections.abc import Mapping
from typing import Any

import msgspec

from spanloom._values.limits import UNREPRESENTABLE


def simplify(value: Any) -> object:
    """A built-in value that stands for `value`. Iterators are never consumed.

    Fields that their class hides from `repr` stay hidden: that is how secrets are declared.
    """
    cls = type(value)
    if issubclass(cls, enum.Enum):
        return value.value
    if issubclass(cls, str):
        return str.__str__(value)
    if issubclass(cls, int):
        return int.__int__(value)
    if issubclass(cls, float):
        return float.__float__(value)
    if (fields := getattr(cls, "__pydantic_fields__", None)) is not None and hasattr(
        value, "__pydantic_extra__"
    ):
        shown = {k: v for k, v in vars(value).items() if k in fields and fields[k].repr}
        return shown | (value.__pydantic_extra__ or {})
    if dataclasses.is_dataclass(cls):
        return {f.name: _field(value, f.name) for f in dataclasses.fields(value) if f.repr}
    if issubclass(cls, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if issubclass(cls, Mapping):
        return dict(value)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return value._asdict()
    if issubclass(cls, list | tuple | set | frozenset | deque):
        return list(value)
    if issubclass(cls, bytes | bytearray | memoryview):
        return f"<binary, {memoryview(value).nbytes} bytes>"
    if issubclass(cls, datetime.date | datetime.time):
        return value.isoformat()
    if issubclass(cls, uuid.UUID | decimal.Decimal | os.PathLike | datetime.timedelta):
        return str(value)
    return repr(value)


def _field(value: object, name: str) -> object:
    try:
        return getattr(value, name)
    except Exception:
        return UNREPRESENTABLE


def as_name(name: object) -> str:
    try:
        return str.__str__(name if isinstance(name, str) else str(name))
    except Exception:
        return type(name).__name__
