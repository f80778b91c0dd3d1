"""Edit the text that a run holds, and keep the edit when more events arrive for the run."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct, structs

from spanloom._runs.content import takes_no_content, without_content
from spanloom._schema.events import (
    Event,
    Mark,
    RunInfo,
    SpanEnd,
    SpanStart,
    merge,
    slot_of,
    to_micros,
)
from spanloom._schema.records import edit_record, record_type
from spanloom._schema.span import Span
from spanloom._schema.values import SCRUBBED, Shared, is_message

S = TypeVar("S", bound=Struct)

# The words of the message shape itself are not the user's text.
_SHAPE_KEYS = frozenset({"role", "type"})


def _are_same(items: Iterable[Any], others: Iterable[Any]) -> bool:
    """Whether two sequences of one length hold the very same objects."""
    return all(map(operator.is_, items, others))


def like(old: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Return the edited `fields` of `old`, shared if it is. If none has changed, return `old`."""
    if list(old) == list(fields) and _are_same(old.values(), fields.values()):
        return old
    if type(old) is Shared:
        return Shared(fields)
    return fields


class Mapper:
    """Applies `change` to the items of lists, and only once to each shared message.

    A conversation repeats its history in every call, so anything else would take quadratic time.
    """

    def __init__(self, change: Callable[[Any], Any]) -> None:
        self._change = change
        # Both are by `id`. They keep what they name alive, so that nothing else gets its `id`.
        self._results: dict[int, tuple[Any, Any]] = {}
        self._histories: dict[int, tuple[list[Any], list[Any]]] = {}
        """By its first message, the latest conversation and its result."""

    def __call__(self, items: list[Any]) -> list[Any]:
        """Return the changed items, or the same list if no item has changed."""
        if items and type(items[0]) is Shared:
            return self._conversation(items)
        results = [self._change(item) for item in items]
        return items if _are_same(items, results) else results

    def _conversation(self, messages: list[Any]) -> list[Any]:
        history, results = self._history_of(messages)
        added = messages[len(history) :]
        changed = list(map(self._once, added))
        if results is history and _are_same(added, changed):
            results = messages
        else:
            results = results + changed
        self._histories[id(messages[0])] = messages, results
        return results

    def _history_of(self, messages: list[Any]) -> tuple[list[Any], list[Any]]:
        """Return the earlier conversation that this one extends, and its result."""
        history, results = self._histories.get(id(messages[0]), ([], []))
        start = messages[: len(history)]
        # Comparing is quick where the items are the very same.
        if start and start[-1] is history[-1] and start == history:
            return history, results
        nothing: list[Any] = []
        return nothing, nothing

    def _once(self, item: Any) -> Any:
        if id(item) not in self._results:
            self._results[id(item)] = item, self._change(item)
        return self._results[id(item)][1]


def text_scrubber(texts: Iterable[str]) -> Callable[[str], str]:
    """Make the function that replaces each of these texts, in any case."""
    longest_first = sorted(texts, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)), re.I)
    stand_in = "*" if pattern.search(SCRUBBED) else SCRUBBED
    return lambda text: pattern.sub(stand_in, text)


class TextEditor:
    """Passes every piece of text that came from the app through `edit`."""

    def __init__(self, edit: Callable[[str], str]) -> None:
        self._edit = edit
        self._items = Mapper(self._value)

    def event(self, event: Event) -> Event:
        """Return an edited copy of an event."""
        event = structs.replace(event, project=self._edit(event.project))
        if isinstance(event, Mark):
            return self._mark(event)
        span = self._span(event.span)
        return structs.replace(event, span=span, run=event.run and self._info(event.run))

    def _mark(self, mark: Mark) -> Mark:
        if record_type(mark) is not None:
            return edit_record(mark, self._value)
        return self._struct(mark, "name", "attrs")

    def _span(self, span: Span) -> Span:
        span = self._struct(span, "name", "input", "output", "attrs", "model", "cost_note")
        if span.error:
            span.error = self._struct(span.error, "type", "message", "traceback")
        if span.billing:
            span.billing = self._struct(span.billing, "requested_model", "host")
        return span

    def _info(self, info: RunInfo) -> RunInfo:
        info = self._struct(info, "session_id", "user_id", "release", "tags")
        return structs.replace(info, metadata=self._fields(info.metadata))

    def _struct(self, struct: S, *names: str) -> S:
        """Return a copy of a struct, with the named fields edited."""
        edited = {name: self._value(getattr(struct, name)) for name in names}
        return structs.replace(struct, **edited)

    def _value(self, value: Any) -> Any:
        """Return an edited value, or the very same one if nothing in it has changed."""
        if isinstance(value, list):
            return self._items(value)
        if type(value) is Shared and is_message(value):
            return self._message(value)
        if isinstance(value, dict):
            return self._fields(value)
        if isinstance(value, str):
            text = value
        elif type(value) in (int, float):
            text = str(value)
        else:
            return value
        edited = self._edit(text)
        return value if edited == text else edited

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        edited: dict[str, Any] = {}
        for key, item in fields.items():
            name = self._edit(key)
            if name in edited:
                # The edit has made two keys alike.
                name = f"{name} #{len(edited)}"
            edited[name] = self._value(item)
        return like(fields, edited)

    def _message(self, fields: Any) -> Any:
        """Edit a message, or one of its parts, and leave its shape alone."""
        if not isinstance(fields, dict):
            return self._value(fields)
        edited = dict(fields)
        for key, item in fields.items():
            if key == "parts" and isinstance(item, list):
                parts = [self._message(part) for part in item]
                if not _are_same(item, parts):
                    edited[key] = parts
            elif key not in _SHAPE_KEYS:
                edited[key] = self._value(item)
        return like(fields, edited)


def name_of(event: Event) -> str:
    """Return what tells an event from all others of its run. Only an edit changes it under that."""
    if isinstance(event, Mark):
        return f"{slot_of(event)} {to_micros(event.at)}"
    if isinstance(event, SpanEnd):
        return f"{slot_of(event)} end"
    return f"{slot_of(event)} start"


def arrived_between(before: Iterable[Event], after: Iterable[Event]) -> list[Event]:
    """Return the events that a later reading of a run has, and an earlier one lacked."""
    known = set(map(name_of, before))
    return [event for event in after if name_of(event) not in known]


def in_project(events: Iterable[Event], project: str) -> list[Event]:
    """Return copies of events that belong to another project."""
    return [structs.replace(event, project=project) for event in events]


def news_after_edit(stored: Sequence[Event], sent: Iterable[Event]) -> list[Event]:
    """Choose what to store of the events that are sent for an edited run, so that the edit holds.

    An event that is stored already is left out. An end repeats its start's input, so it takes
    over what was scrubbed there. A run whose content has been removed takes no more.
    """
    if takes_no_content(stored):
        sent = without_content(sent)
    latest = {slot_of(event): event for event in stored}
    news = []
    for event in sent:
        old = latest.get(slot_of(event))
        if isinstance(old, SpanStart) and isinstance(event, SpanEnd):
            event = _end_scrubbed_like(old, event)
        merge(latest, event)
        if latest[slot_of(event)] is not old:
            news.append(event)
    return news


def _end_scrubbed_like(start: SpanStart, end: SpanEnd) -> SpanEnd:
    span = _struct_scrubbed_like(start.span, end.span, "name", "input", "attrs", "model")
    info = end.run
    if start.run and info:
        labels = "session_id", "user_id", "release", "tags", "metadata"
        info = _struct_scrubbed_like(start.run, info, *labels)
    return structs.replace(end, span=span, run=info)


def _struct_scrubbed_like(old: S, new: S, *names: str) -> S:
    fields = {name: _scrubbed_like(getattr(old, name), getattr(new, name)) for name in names}
    return structs.replace(new, **fields)


def _scrubbed_like(old: Any, new: Any) -> Any:
    """Return `new`, with each text of `old` that is a scrubbed form of the one in its place."""
    if isinstance(old, str) and _is_scrubbed_form(old, new):
        return old
    if isinstance(old, list) and isinstance(new, list):
        return [*map(_scrubbed_like, old, new), *new[len(old) :]]
    if isinstance(old, dict) and isinstance(new, dict):
        return _fields_scrubbed_like(old, new)
    return new


def _fields_scrubbed_like(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    scrubbed_keys = [key for key in old if key not in new and SCRUBBED in key]
    fields = {}
    for key, item in new.items():
        if key not in old:
            key = next((each for each in scrubbed_keys if _is_scrubbed_form(each, key)), key)
            scrubbed_keys = [each for each in scrubbed_keys if each != key]
        fields[key] = _scrubbed_like(old.get(key), item)
    return type(new)(fields)


def _is_scrubbed_form(scrubbed: str, value: Any) -> bool:
    """Whether scrubbing some pieces out of `value` could have left the text `scrubbed`."""
    if SCRUBBED not in scrubbed or type(value) not in (str, int, float):
        return False
    text = str(value)
    first, *middle, last = scrubbed.split(SCRUBBED)
    place = len(first)
    for part in middle:
        found = text.find(part, place + 1)
        if found < 0:
            return False
        place = found + len(part)
    return text.startswith(first) and text.endswith(last) and place < len(text) - len(last)
