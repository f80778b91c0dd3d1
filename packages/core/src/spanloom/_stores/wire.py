"""A batch on the wire: JSON Lines that hold every text which they refer to.

Since no hash is ever looked up in the store, a sender cannot reach another's text through one.
"""

import io
import math
from collections.abc import Iterable

from spanloom._schema.errors import BatchTooLargeError, StoreError
from spanloom._schema.events import Event, by_run, time_of
from spanloom._schema.records import ScoreRecord
from spanloom._schema.scores import ANY_PROJECT
from spanloom._stores import jsonl_format, limits
from spanloom._stores.pooling import Packer

MEDIA_TYPE = "application/x-ndjson"
_PLACE = "the batch"


def encode_batch(events: Iterable[Event]) -> bytes:
    """Write events as a batch. A start is left out if its end is there too."""
    latest = (event for run in by_run(events).values() for event in run)
    return jsonl_format.to_lines(latest, Packer())


def decode_batch(data: bytes, *, trusted: bool = False) -> list[Event]:
    """Read the events of a batch.

    Raises a StoreError that names the line. Unless `trusted`, the limits of a batch apply.
    """
    if not trusted:
        if max(data.count(b"\n"), data.count(b"\r")) > limits.MAX_BATCH_LINES:
            raise BatchTooLargeError(f"{_PLACE} has more than {limits.MAX_BATCH_LINES:,} lines")
        limits.check_items(data, _PLACE)
    lines = jsonl_format.numbered_lines(io.BytesIO(data))
    events = []
    for number, event in jsonl_format.events_in(
        lines, _PLACE, math.inf if trusted else limits.MAX_EXPANSION
    ):
        if not trusted and (fault := _fault(event)):
            raise StoreError(f"{_PLACE}, line {number}: {fault}")
        events.append(event)
    return events


def _fault(event: Event) -> str | None:
    if not 2000 <= time_of(event).year < 2200:
        return "its time is not between the years 2000 and 2200"
    is_named = 0 < len(event.project) <= 200 and event.project.isprintable()
    if not is_named and not (event.project == ANY_PROJECT and ScoreRecord.matches(event)):
        return "a project's name must be one line of at most 200 characters"
    return None
