"""Make a tool's result or exception again, from plain data and the classes that were noted.

A recording may be a stranger's. So no module that it names is imported, and no `__init__` of the
app's runs.
"""

import collections
import dataclasses
import datetime
import decimal
import enum
import pathlib
import re
import sys
import uuid
from collections.abc import Callable
from typing import Any

import msgspec

from spanloom import Error
from spanloom_replay._process.tools import calls
from spanloom_replay._protocol import ToolResult

Converter = Callable[[Any], Any]

_STAND_IN = "_is_spanloom_stand_in"
"""Marks the classes that are made here, which have the name of the app's own."""


class NotKeptError(Exception):
    """The recording does not hold enough of a value. The message is the name of its class."""


def _timedelta(text: str) -> datetime.timedelta:
    days, hours, minutes, seconds = re.findall(r"^(?:(-?\d+) days?, )?(\d+):(\d+):(.+)", text)[0]
    return datetime.timedelta(
        days=int(days or 0), hours=int(hours), minutes=int(minutes), seconds=float(seconds)
    )


def _as_it_is(value: Any) -> Any:
    return value


_BUILT_IN: dict[str, Converter] = {
    **dict.fromkeys(("str", "bool", "NoneType", "list", "dict"), _as_it_is),
    "int": int,
    "float": float,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict with int keys": lambda items: {int(key): item for key, item in items.items()},
    "collections.deque": collections.deque,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "datetime.datetime": datetime.datetime.fromisoformat,
    "datetime.date": datetime.date.fromisoformat,
    "datetime.time": datetime.time.fromisoformat,
    "datetime.timedelta": _timedelta,
    "decimal.Decimal": decimal.Decimal,
    "uuid.UUID": uuid.UUID,
}
_EMPTY: dict[str | None, type] = {"empty list": list, "empty dict": dict, "empty set": set}
"""The hidden fields of a dataclass that a recording describes, though it lacks their values."""


@dataclasses.dataclass
class Types:
    """The class of one value, and those of the values in it."""

    name: str | None = None
    inner: "dict[str, Types]" = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, result: ToolResult, root: str) -> "Types":
        top = cls()
        for path, name in result.types.items():
            node = top
            for step in path.split("/"):
                node = node.inner.setdefault(step.replace("~1", "/").replace("~0", "~"), cls())
            node.name = str(name)
        return top.inner.get(root, cls())

    def of_item(self, place: int) -> "Types":
        return self.inner.get(str(place)) or self.inner.get("*") or Types()


def rebuild(value: Any, types: Types, special: Callable[[Any, Types], Any] | None = None) -> Any:
    """Return the value that was recorded as `value`, or raise NotKeptError.

    `special` is tried first on each part. It returns NotImplemented for those that it leaves.
    """
    if special:
        made = special(value, types)
        if made is not NotImplemented:
            return made
    if isinstance(value, list):
        value = [rebuild(item, types.of_item(place), special) for place, item in enumerate(value)]
    elif isinstance(value, dict):
        value = {
            key: rebuild(item, types.inner.get(key, Types()), special)
            for key, item in value.items()
        }
        for key, inner in types.inner.items():
            if inner.name in _EMPTY:
                value[key] = _EMPTY[inner.name]()
    if types.name is None:
        return value
    try:
        if types.name in _BUILT_IN:
            return _BUILT_IN[types.name](value)
        return _instance(_loaded_class(types.name), value)
    except Exception:
        raise NotKeptError(types.name) from None


def value_or_stop(tool: str, value: Any, types: Types, **options: Any) -> Any:
    """Return the value that was recorded, or stop the program if it cannot be made again."""
    try:
        return rebuild(value, types, **options)
    except NotKeptError as error:
        reason = f"the result of the tool {tool} holds a {error}, which cannot be made again"
        calls.stop(tool, reason)


def value_for_the_model(tool: str, result: ToolResult, fallback: Any) -> Any:
    """Return a result that the framework passes to the model.

    One that cannot be made again is given as `fallback`. The next request shows if that matters.
    """
    try:
        return rebuild(result.output, Types.of(result, "result"))
    except NotKeptError as error:
        if result.seen is None:
            return value_or_stop(tool, result.output, Types.of(result, "result"))
        calls.note(
            f"the result of the tool {tool} holds a {error}, which cannot be made again, "
            "so the app sees what the model was told"
        )
        return fallback


def _instance(cls: Any, value: Any) -> Any:
    if issubclass(cls, enum.Enum):
        return next(member for member in cls if value in (member.value, _listed(member.value)))
    if issubclass(cls, pathlib.PurePath) and cls.__module__.startswith("pathlib"):
        return cls(value)
    if hasattr(cls, "__pydantic_fields__") and hasattr(cls, "model_construct"):
        return cls.model_construct(**value)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple.__new__(cls, [value[name] for name in cls._fields])
    if issubclass(cls, msgspec.Struct) and not hasattr(cls, "__post_init__"):
        return cls(**value)
    if not dataclasses.is_dataclass(cls):
        raise TypeError(cls)
    instance = object.__new__(cls)  # type: ignore[arg-type]
    for field in dataclasses.fields(cls):
        item = value.get(field.name, field.default)
        if item is dataclasses.MISSING:
            raise KeyError(field.name)
        object.__setattr__(instance, field.name, item)
    return instance


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _subclasses(base: type) -> list[type]:
    """List the classes below `base` that are loaded, the older of two siblings first."""
    found = [base]
    seen = {id(base)}
    for cls in found:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen and _STAND_IN not in vars(subclass):
                seen.add(id(subclass))
                found.append(subclass)
    return found


def _loaded_class(name: str) -> type | None:
    """Find a class by its full name, among those that the program has defined."""
    steps = name.split(".") if "." in name else ["builtins", name]
    for length in range(len(steps) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(steps[:length]))
        for step in steps[length:]:
            found = getattr(found, "__dict__", {}).get(step)
        if isinstance(found, type):
            return found
    # One that is defined in a function, or is generic, has no such path. The newest is meant.
    named = [cls for cls in _subclasses(object) if f"{cls.__module__}.{cls.__qualname__}" == name]
    return named[-1] if named else None


def exception_of(tool: str, result: ToolResult) -> BaseException:
    """Return the exception that the tool raised, with its message and its plain attributes."""
    error = result.error or Error("RuntimeError", str(result.seen or ""))
    types = Types.of(result, "error")
    cls = _exception_class(tool, types.name, error.type)
    fields = dict(result.attrs.get("error_fields") or {})
    arguments = tuple(fields.pop("args", [error.message] if error.message else []))
    lacking = {name: _lacking_attribute(tool, name) for name in types.inner if name != "args"}
    try:
        exception = _bare_exception(cls, arguments, fields)
        if not lacking and _message_of(exception) == error.message:
            return exception
        members = {
            "__module__": cls.__module__,
            "__qualname__": cls.__qualname__,
            "__str__": lambda _: error.message,
            _STAND_IN: True,
        }
        return _bare_exception(type(cls.__name__, (cls,), members | lacking), arguments, fields)
    except (TypeError, AttributeError):
        calls.stop(tool, f"the tool {tool} raised a {error.type}, which cannot be made again")


def _exception_class(tool: str, full_name: str | None, name: str) -> type[BaseException]:
    found = _loaded_class(full_name or name)
    if found is None and full_name is None:
        # An older release kept only the short name.
        named = [cls for cls in _subclasses(Exception) if cls.__name__ == name]
        found = named[0] if named else None
    if found is not None and issubclass(found, Exception | SystemExit):
        return found
    calls.note(f"the tool {tool} raised a {name}, which is not loaded, so it is a bare Exception")
    return type(name, (Exception,), {_STAND_IN: True})


def _bare_exception(
    cls: type[BaseException], arguments: tuple[Any, ...], fields: dict[str, Any]
) -> BaseException:
    built_in: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    exception: BaseException = built_in.__new__(cls)
    exception.args = arguments
    for name, value in fields.items():
        if not name.startswith("_"):
            object.__setattr__(exception, name, value)
    if isinstance(exception, SystemExit):
        exception.code = arguments[0] if arguments else None
    return exception


def _message_of(exception: BaseException) -> str | None:
    try:
        return str(exception)
    except Exception:
        return None


def _lacking_attribute(tool: str, name: str) -> property:
    def stop(exception: BaseException) -> None:
        reason = f"the program reads `{name}` of an error of the tool {tool}, and that is not kept"
        calls.stop(tool, reason)

    return property(stop)
