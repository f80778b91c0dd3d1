"""What a replay needs of the app's tools: a way to stand in for them, and their results' classes.

A result is stored as plain data, so its classes are noted beside it, by path, such as
`{"result": "shop.Invoice", "result/lines/*/price": "decimal.Decimal"}`. Below the top, a value that
is plain data has no entry. `*` stands for every item of a list.
"""

import contextlib
import dataclasses
import enum
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any, Protocol

import msgspec

from spanloom._schema.attrs import Attr
from spanloom._values import limits
from spanloom._values.formats import Formatted, format_of
from spanloom._values.snapshot import simplify

ERROR_FIELDS = "error_fields"
_ALWAYS_PLAIN = frozenset({str, bool, type(None), Formatted})
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, msgspec.Struct)
_MOST_ENTRIES = 2000
_UNKNOWN = "value too large to describe"
_OS_ERROR_FIELDS = ("errno", "strerror", "filename", "filename2")


class ToolInterceptor(Protocol):
    """Decides whether the app's tools run. What it raises reaches the app."""

    def replace(
        self, name: str, arguments: Any, function: Callable[..., Any]
    ) -> Callable[..., Any]:
        """Return what to call in place of a function that is traced with `kind="tool"`."""

    def enter(self, name: str) -> None:
        """Called before the body of a `span(kind="tool")` block. Only raising can skip that."""


interceptor: ToolInterceptor | None = None
traced_names: set[str] = set()
"""The names of the functions that are traced with `kind="tool"`."""


@contextlib.contextmanager
def intercept_tools(chosen: ToolInterceptor) -> Iterator[Set[str]]:
    """Pass the app's own tools to `chosen`, in all threads and whether or not spans are kept.

    Yields the names of the functions that are traced as tools. More are added as they are defined.
    """
    global interceptor
    outer = interceptor
    interceptor = chosen
    try:
        yield traced_names
    finally:
        interceptor = outer


Types = dict[str, str]
"""Relative to one value, whose own path is empty."""


def name_of(cls: type) -> str:
    if cls.__module__ == "builtins":
        return cls.__qualname__
    return f"{cls.__module__}.{cls.__qualname__}"


def types_in(value: Any) -> Types:
    """Return the classes in `value` that plain data does not show."""
    if type(value) in _ALWAYS_PLAIN:
        return {}
    try:
        types = _Walk().visit(value, 0)
    except Exception:
        return {"": _UNKNOWN}
    return types if len(types) <= _MOST_ENTRIES else {"": _UNKNOWN}


def under(path: str, types: Types) -> Types:
    return {path + rest: name for rest, name in types.items()}


def of_items(items: list[Types]) -> Types:
    """Join the types of a list's items."""
    if items and items.count(items[0]) == len(items):
        return under("/*", items[0])
    joined: Types = {}
    for place, types in enumerate(items):
        if types:
            joined |= under(f"/{place}", types)
    return joined


def with_types(
    details: Mapping[str, Any] | None, output: Any, error: BaseException | None, always: bool
) -> dict[str, Any]:
    """Add to the details of a tool's span what its result or exception was made of.

    With `always`, a plain result is noted too, which tells it from one that an older release kept.
    """
    details = dict(details or {})
    # A generator's items were described one by one, before they were copied.
    types: Types = dict(details.pop(Attr.PYTHON_TYPES, {}))
    for name, value in (*details.items(), ("result", output)):
        if type(value) is not str:
            types |= under(name, types_in(value))
    if error is not None:
        fields, lacking = _fields_of(error)
        if fields:
            details[ERROR_FIELDS] = fields
        if always or type(error).__module__ != "builtins":
            types["error"] = name_of(type(error))
        types |= under("error/", lacking)
    elif always:
        types.setdefault("result", name_of(type(output)))
    if types:
        details[Attr.PYTHON_TYPES] = types
    return details


def _fields_of(error: BaseException) -> tuple[dict[str, Any], Types]:
    """Split an exception's public attributes into the plain ones, and the classes of the others.

    Those others are not kept: a request or a connection may hold credentials.
    """
    found = {name: value for name, value in vars(error).items() if not name.startswith("_")}
    if isinstance(error, OSError):
        found |= {name: getattr(error, name) for name in _OS_ERROR_FIELDS if getattr(error, name)}
    is_only_a_message = len(error.args) == 1 and type(error.args[0]) is str
    if error.args and (isinstance(error, KeyError) or not is_only_a_message):
        found["args"] = list(error.args)
    fields = {}
    lacking = {}
    for name, value in found.items():
        if types_in(value):
            lacking[name] = name_of(type(value))
        else:
            fields[name] = value
    return fields, lacking


class _Walk:
    """Finds the classes in a value. It goes where a snapshot goes, and no further."""

    def __init__(self) -> None:
        self._items = 0

    def visit(self, value: Any, depth: int) -> Types:
        cls = type(value)
        if cls in _ALWAYS_PLAIN:
            return {}
        if cls is int and -(2**63) <= value < 2**63:
            return {}
        if cls is float and math.isfinite(value):
            return {}
        if cls is dict or cls is list:
            return self._contents(value.copy(), depth)
        name = name_of(cls)
        if format_of(cls) or not _has_contents(value):
            return {"": name}
        contents = simplify(value)
        types = self._contents(contents, depth)
        empty = _empty_hidden_fields(value)
        if "" in types or _has_hidden_fields(value, contents, empty):
            return {"": f"{name} with fields that are not kept"}
        return {"": name} | types | under("/", empty)

    def _contents(self, contents: Any, depth: int) -> Types:
        self._items += len(contents)
        if depth >= limits.MAX_DEPTH or self._items > limits.MAX_ITEMS:
            raise OverflowError
        if type(contents) is list:
            if _ALWAYS_PLAIN.issuperset(map(type, contents)):
                return {}
            return of_items([self.visit(item, depth + 1) for item in contents])
        types: Types = {}
        key_classes = set(map(type, contents))
        if key_classes == {int}:
            types[""] = "dict with int keys"
        elif key_classes - {str}:
            return {"": "dict whose keys are not text"}
        for key, item in contents.items():
            if type(item) in _ALWAYS_PLAIN:
                continue
            inner = self.visit(item, depth + 1)
            if inner:
                step = str(key).replace("~", "~0").replace("/", "~1")
                types |= under(f"/{step}", inner)
        return types


def _has_contents(value: Any) -> bool:
    cls = type(value)
    if issubclass(cls, enum.Enum):
        return False
    is_model = hasattr(cls, "__pydantic_fields__") and hasattr(cls, "__pydantic_extra__")
    return is_model or issubclass(cls, _CONTAINERS) or dataclasses.is_dataclass(cls)


def _empty_hidden_fields(value: Any) -> Types:
    """Describe a dataclass's hidden fields that are empty, such as `{"_cache": "empty dict"}`.

    Only running the app's `default_factory` could tell whether they are at their default.
    """
    if not dataclasses.is_dataclass(value):
        return {}
    names = [field.name for field in dataclasses.fields(value) if not field.repr]
    hidden = {name: getattr(value, name, None) for name in names}
    return {
        name: f"empty {type(item).__name__}"
        for name, item in hidden.items()
        if type(item) in (list, dict, set) and not item
    }


def _has_hidden_fields(value: Any, contents: Any, empty: Types) -> bool:
    """Whether `value` holds something that its copy lacks. A field at its default is no loss."""
    if getattr(value, "__pydantic_private__", None):
        return True
    state = dict(getattr(value, "__dict__", {}))
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            state[field.name] = getattr(value, field.name, None)
            if state[field.name] is field.default:
                del state[field.name]
    shown = contents if type(contents) is dict else {}
    return bool(state.keys() - {*shown, *empty, "__orig_class__"})
