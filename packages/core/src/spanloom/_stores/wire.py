"""A batch on the wire: JSON Lines that hold every text which they refer to.

Since no hash is ever looked up in the store, a sender cannot reach another's text through one.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from spanloom._runs.assemble import by_run, time_of
from spanloom._schema.errors import BatchTooLargeError, StoreError
from spanloom._schema.events import Event, Mark
from spanloom._stores import jsonl_format
from spanloom._stores.pooling import Packer

MEDIA_TYPE = "application/x-ndjson"
MAX_DEPTH = 150
MAX_ITEMS = 30_000_000
_CHARACTERS_PER_ITEM = 100
_PLACE = "the batch"

Extent = tuple[int, int]
"""The items in a value, and its depth, once its references are followed."""


def encode_batch(events: Iterable[Event]) -> bytes:
    """A start is left out if its end is there too."""
    return jsonl_format.to_lines((e for run in by_run(events).values() for e in run), Packer())


def decode_batch(data: bytes, *, trusted: bool = False) -> list[Event]:
    """Raises a StoreError that names the line. Unless `trusted`, the limits apply."""
    numbered = jsonl_format.numbered_lines(data.splitlines())
    parsed = [(number, jsonl_format.parse(line, _PLACE, number)) for number, line in numbered]
    if not trusted:
        _check_limits(parsed)
    return jsonl_format.resolve(parsed, _PLACE)


def _check_limits(parsed: list[tuple[int, Event | jsonl_format.Text]]) -> None:
    """A few references can stand for a great deal, so that is measured before it is built."""
    texts: dict[str, Extent] = {}
    total = 0
    for number, line in parsed:
        try:
            if isinstance(line, jsonl_format.Text):
                if line.hash in texts:
                    raise ValueError("repeats a hash")
                items, depth = texts[line.hash] = _extent(msgspec.json.decode(line.body), texts)
            else:
                items, depth = _extent_of_event(line, texts)
        except RecursionError:
            items, depth = 0, MAX_DEPTH + 1
        except KeyError as error:
            raise StoreError(f"{_PLACE}, line {number}: no earlier line holds {error}") from None
        except (ValueError, msgspec.DecodeError) as error:
            raise StoreError(f"{_PLACE}, line {number}: {error}") from None
        if depth > MAX_DEPTH:
            raise StoreError(f"{_PLACE}, line {number}: nested more than {MAX_DEPTH} deep")
        if (total := total + items) > MAX_ITEMS:
            raise BatchTooLargeError(f"{_PLACE} expands to more than {MAX_ITEMS:,} items")


def _extent_of_event(event: Event, texts: dict[str, Extent]) -> Extent:
    if not 2000 <= time_of(event).year < 2200:
        raise ValueError("its time is not between the years 2000 and 2200")
    if not (0 < len(event.project) <= 200 and event.project.isprintable()):
        raise ValueError("a project's name must be one line of at most 200 characters")
    if isinstance(event, Mark):
        return _extent(event.attrs, texts)
    items, depth = _extent([event.span.input, event.span.output, event.span.attrs], texts)
    return items, max(depth, _extent(event.run and event.run.tags, None)[1])


def _extent(value: Any, texts: dict[str, Extent] | None) -> Extent:
    items = depth = 0
    if type(value) is dict:
        inner = value if texts is None else value.get("$", value)
        if texts is not None and type(inner) is str:
            items, depth = texts[inner]
            more, deeper = _extent(value["+"], texts) if "+" in value else (0, 0)
            return items + more, max(depth, deeper)
        if type(inner) is not dict:
            raise ValueError('"$" must hold a hash or an object')
        value = inner.values()
    elif type(value) is not list:
        return 1 + (len(value) // _CHARACTERS_PER_ITEM if type(value) is str else 0), 0
    for item in value:
        more, deeper = _extent(item, texts)
        items, depth = items + more, deeper if deeper > depth else depth
    return items + 1, depth + 1
