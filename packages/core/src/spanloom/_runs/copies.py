"""Calls that are in several runs of one project.

A store indexes a `Sighting` for each model span with a response id. When a run is read, the store
adds a mark for each of its spans whose call another run pays for. These marks are never stored, so
they follow the runs that arrive and go. No project's runs bear on another's.
"""

from collections.abc import Iterable, Iterator, Sequence

from spanloom._calls.bill import Sighting, copies_among, sighting_of
from spanloom._schema.events import Event, Mark, SpanEnd, to_time
from spanloom._schema.records import RepeatRecord


def sightings_in(events: Iterable[Event]) -> Iterator[Sighting]:
    """List the response ids in these events, which a store must index."""
    for event in events:
        if isinstance(event, SpanEnd) and event.span.kind == "model":
            sighting = sighting_of(event.span, event.run_id, event.project)
            if sighting is not None:
                yield sighting


def without_copy_marks(events: Iterable[Event]) -> list[Event]:
    """Leave out the marks of `copy_marks`, which a store does not keep."""
    return [event for event in events if not RepeatRecord.matches(event)]


def copy_marks(sightings: Iterable[Sighting], run_id: str, project: str) -> list[Mark]:
    """Mark one run's calls that another run pays for, given the sightings of its response ids."""
    copies = copies_among(sightings).items()
    return [
        _mark(copy, billed, project)
        for copy, billed in copies
        if copy.run_id == run_id and billed.run_id != run_id
    ]


def _mark(copy: Sighting, billed: Sighting, project: str) -> Mark:
    return RepeatRecord(billed_in=billed.run_id).to_mark(
        run_id=copy.run_id,
        project=project,
        id=copy.span_id,
        span_id=copy.span_id,
        actor="store",
        at=to_time(copy.started_at),
    )


class ReplyIndex:
    """The index of response ids, for a store in memory."""

    def __init__(self) -> None:
        self._of_run: dict[str, dict[str, Sighting]] = {}
        self._of_reply: dict[int, set[Sighting]] = {}
        self._copies: dict[int, dict[Sighting, Sighting]] = {}
        """Kept until a reply's sightings change, since a mock gives all its replies one id."""

    def add(self, events: Sequence[Event]) -> None:
        """Index the response ids in these events."""
        for sighting in sightings_in(events):
            # Of two ends of one span, the first counts.
            own = self._of_run.setdefault(sighting.run_id, {})
            if sighting.span_id not in own:
                own[sighting.span_id] = sighting
                self._of_reply.setdefault(sighting.reply, set()).add(sighting)
                self._copies.pop(sighting.reply, None)

    def remove(self, run_id: str) -> None:
        """Forget a run's response ids."""
        for sighting in self._of_run.pop(run_id, {}).values():
            self._copies.pop(sighting.reply, None)
            self._of_reply[sighting.reply].remove(sighting)
            if not self._of_reply[sighting.reply]:
                del self._of_reply[sighting.reply]

    def marks(self, run_id: str, project: str) -> list[Mark]:
        """Mark a run's calls that another run pays for."""
        marks = []
        for sighting in self._of_run.get(run_id, {}).values():
            reply = sighting.reply
            if len(self._of_reply[reply]) == 1:
                continue
            if reply not in self._copies:
                self._copies[reply] = copies_among(self._of_reply[reply])
            billed = self._copies[reply].get(sighting)
            if billed is not None and billed.run_id != run_id:
                marks.append(_mark(sighting, billed, project))
        return marks
