"""The bytes of a run's media, each in one hidden mark. Its parts name them by their hash."""

import binascii
from collections.abc import Iterator
from typing import Any

from spanloom._export.prepare import processed
from spanloom._export.records import LiveRun
from spanloom._schema.events import Event, Mark, time_of
from spanloom._schema.records import ExchangeRecord, MediaRecord
from spanloom._values.media import Media, alive


def media_marks(event: Event, run: LiveRun, sink: object) -> Iterator[Event]:
    """For the media in a masked event that the sink has not had with this run."""
    for media in _media_in(event) if alive else ():
        if (sink, digest := media["sha256"]) not in run.sent_media:
            run.sent_media |= {(sink, digest)}
            data = binascii.b2a_base64(media.content, newline=False).decode()
            record = MediaRecord(sha256=digest, base64=data)
            mark = record.to_mark(
                run_id=event.run_id, project=event.project, id=record.mark_id, at=time_of(event)
            )
            if kept := processed(mark):
                yield kept


def _media_in(event: Event) -> Iterator[Media]:
    pending: list[Any]
    if isinstance(event, Mark):
        pending = [] if ExchangeRecord.matches(event) else [event.attrs]
    else:
        pending = [event.span.input, event.span.output, event.span.attrs]
    while pending:
        if type(value := pending.pop()) is Media:
            yield value
        elif isinstance(value, dict):
            pending += value.values()
        elif type(value) is list:
            pending += value
