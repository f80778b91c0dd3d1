"""Events that arrive for a run while it is edited, or afterwards."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import structs

from spanloom._schema.events import Event, Mark, SpanEnd, SpanStart, merge
from spanloom._schema.markers import SCRUBBED
from spanloom._schema.times import to_micros


def slot_of(event: Event) -> str:
    """What an event shares with those that it replaces, or that replace it."""
    return f"mark {event.id}" if isinstance(event, Mark) else event.span.id


def name_of(event: Event) -> str:
    """What tells an event from all others of its run. Only an edit changes it under this name."""
    if isinstance(event, Mark):
        return f"{slot_of(event)} {to_micros(event.at)}"
    return f"{slot_of(event)} {'end' if isinstance(event, SpanEnd) else 'start'}"


def arrived_between(before: Iterable[Event], after: Iterable[Event]) -> list[Event]:
    known = set(map(name_of, before))
    return [event for event in after if name_of(event) not in known]


def in_project(events: Iterable[Event], project: str) -> list[Event]:
    return [structs.replace(event, project=project) for event in events]


def news_after_edit(stored: Sequence[Event], sent: Iterable[Event]) -> list[Event]:
    """Choose what to store of the events that are sent for an edited run, so that the edit holds.

    An event that is stored already is left out. An end repeats its start's input, so it takes
    over what was scrubbed there.
    """
    latest = {slot_of(event): event for event in stored}
    news = []
    for event in sent:
        old = latest.get(slot_of(event))
        if isinstance(old, SpanStart) and isinstance(event, SpanEnd):
            event = _scrubbed_like(old, event)
        merge(latest, event)
        if latest[slot_of(event)] is not old:
            news.append(event)
    return news


def _scrubbed_like(start: SpanStart, end: SpanEnd) -> SpanEnd:
    def carried(old: Any, new: Any, *names: str) -> Any:
        fields = {name: _carried(getattr(old, name), getattr(new, name)) for name in names}
        return structs.replace(new, **fields)

    span = carried(start.span, end.span, "name", "input", "attrs", "model")
    info = end.run
    if start.run and info:
        info = carried(start.run, info, "session_id", "user_id", "tags", "metadata")
    return structs.replace(end, span=span, run=info)


def _carried(old: Any, new: Any) -> Any:
    """`new`, but with each text of `old` that is a scrubbed form of the one in the same place."""
    if isinstance(old, str):
        return old if _is_scrubbed_form(old, new) else new
    if isinstance(old, list) and isinstance(new, list):
        return [*map(_carried, old, new), *new[len(old) :]]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    renamed = [key for key in old if key not in new and SCRUBBED in key]
    fields = {}
    for key, item in new.items():
        if key not in old:
            key = next((each for each in renamed if _is_scrubbed_form(each, key)), key)
            renamed = [each for each in renamed if each != key]
        fields[key] = _carried(old.get(key), item)
    return type(new)(fields)


def _is_scrubbed_form(scrubbed: str, value: Any) -> bool:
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
