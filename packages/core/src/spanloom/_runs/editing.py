"""Change the text that a run holds."""

import operator
from collections.abc import Callable
from typing import Any

from msgspec import structs

from spanloom._schema.events import Event, Mark
from spanloom._schema.records import edit_record, record_type
from spanloom._schema.shared import Shared, is_message
from spanloom._schema.span import Error

# The words of the message shape itself are not the user's text.
_SHAPE_KEYS = frozenset({"role", "type"})


class Mapper:
    """Applies `change` to the items of lists, and only once to each shared message.

    A conversation repeats its history in every call, so anything else would take quadratic time.
    """

    def __init__(self, change: Callable[[Any], Any]) -> None:
        self._change = change
        # By `id`. They keep what they name alive, so that nothing else gets its `id`.
        self._results: dict[int, tuple[Any, Any]] = {}
        self._histories: dict[int, tuple[list[Any], list[Any]]] = {}
        """By its first message, the latest conversation and its result."""

    def __call__(self, items: list[Any]) -> list[Any]:
        """The same list if no item has changed."""
        if not (items and type(items[0]) is Shared):
            results = [self._change(item) for item in items]
            return items if all(map(operator.is_, items, results)) else results
        old, results = self._histories.get(id(items[0]), ([], []))
        start = items[: len(old)]
        # Comparing is quick where the items are the very same.
        if not (start and start[-1] is old[-1] and start == old):
            old = results = []
        added = items[len(old) :]
        changed = list(map(self._once, added))
        is_same = results is old and all(map(operator.is_, added, changed))
        results = items if is_same else results + changed
        self._histories[id(items[0])] = items, results
        return results

    def _once(self, item: Any) -> Any:
        if id(item) not in self._results:
            self._results[id(item)] = item, self._change(item)
        return self._results[id(item)][1]


def like(old: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """`old` if `fields` has just its keys and values. Otherwise `fields`, shared if `old` is."""
    if list(old) == list(fields) and all(map(operator.is_, old.values(), fields.values())):
        return old
    return Shared(fields) if type(old) is Shared else fields


class TextEditor:
    """Passes every piece of text that came from the app through `edit`."""

    def __init__(self, edit: Callable[[str], str]) -> None:
        self._edit = edit
        self._items = Mapper(self._value)

    def event(self, event: Event) -> Event:
        event = structs.replace(event, project=self._edit(event.project))
        if isinstance(event, Mark):
            if record_type(event) is not None:
                return edit_record(event, self._value)
            return structs.replace(
                event, name=self._edit(event.name), attrs=self._value(event.attrs)
            )
        span, info, value = event.span, event.run, self._value
        span = structs.replace(
            span,
            name=value(span.name),
            input=value(span.input),
            output=value(span.output),
            attrs=value(span.attrs),
            error=span.error and Error(*map(value, structs.astuple(span.error))),
            model=value(span.model),
            cost_note=value(span.cost_note),
            billing=span.billing
            and structs.replace(
                span.billing,
                requested_model=value(span.billing.requested_model),
                host=value(span.billing.host),
            ),
        )
        if info:
            info = structs.replace(
                info,
                session_id=value(info.session_id),
                user_id=value(info.user_id),
                tags=value(info.tags),
                metadata=self._fields(info.metadata),
            )
        return structs.replace(event, span=span, run=info)

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            edited = self._edit(value)
            return value if edited == value else edited
        if isinstance(value, list):
            return self._items(value)
        if isinstance(value, dict):
            is_adapters = type(value) is Shared and is_message(value)
            return self._shaped(value) if is_adapters else self._fields(value)
        if type(value) in (int, float) and (edited := self._edit(str(value))) != str(value):
            return edited
        return value

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        edited: dict[str, Any] = {}
        for key, item in fields.items():
            name = self._edit(key)
            edited[f"{name} #{len(edited)}" if name in edited else name] = self._value(item)
        return like(fields, edited)

    def _shaped(self, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return self._value(fields)
        edited = {}
        for key, item in fields.items():
            if key == "parts" and isinstance(item, list):
                parts = [self._shaped(part) for part in item]
                edited[key] = item if all(map(operator.is_, item, parts)) else parts
            else:
                edited[key] = item if key in _SHAPE_KEYS else self._value(item)
        return like(fields, edited)
