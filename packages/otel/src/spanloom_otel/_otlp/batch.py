"""The events for the spans of one request or file, and the runs that they go to."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable

import spanloom
from spanloom import Event, Mark, Span, SpanEnd
from spanloom.adapter import Attr, prepare_events
from spanloom.records import LabelsRecord, ScoreRecord, is_reserved_name
from spanloom_otel._conventions import (
    ACTOR,
    MARKED_RUN,
    OWN_MARK,
    OWN_SPAN,
    PROJECT,
    derived_id,
    to_time,
)
from spanloom_otel._otlp import own
from spanloom_otel._spans.model import OtelEvent, OtelSpan
from spanloom_otel._spans.reader import Reading, SpanReader

_TRACE_ID = re.compile(r"(?!0+$)[0-9a-f]{32}")
_SPAN_ID = re.compile(r"(?!0+$)[0-9a-f]{16}")
# The years 2000 and 2200.
_FIRST, _LAST = 946_684_800 * 10**9, 7_258_118_400 * 10**9
_UNNAMED = ""


class Batch:
    """With `project`, as a key gives it, whatever project the spans name is ignored."""

    def __init__(self, told: Iterable[OtelSpan], project: str | None, reader: SpanReader) -> None:
        self._reader = reader
        self._project = project
        self._default = spanloom.get_project()
        self._faults: Counter[str] = Counter()
        self._labels: dict[tuple[str, str, str], Mark] = {}
        # By the project that their sender named.
        events: dict[str, list[Event]] = {}
        for span in _with_parents(told):
            try:
                named = self._project_named_by(span)
                events.setdefault(named, []).extend(self._events_of(span, named))
            except ValueError as fault:
                self._faults[str(fault)[:200]] += 1
        for (named, *_), mark in self._labels.items():
            events[named].append(mark)
        self._events = {named: prepare_events(each) for named, each in events.items()}

    @property
    def rejected(self) -> int:
        return self._faults.total()

    @property
    def fault(self) -> str | None:
        reasons = (f"{count:,} with {fault}" for fault, count in self._faults.most_common(5))
        return f"spans were rejected: {'; '.join(reasons)}" if self._faults else None

    def events(self, project_of: Callable[[str], str | None]) -> list[list[Event]]:
        """A list for each project. `project_of` tells which project holds a run already.

        Spans that name no project, and carry on a trace that began elsewhere, join that run's.
        """
        placed = {named: list(events) for named, events in self._events.items() if named}
        owners = {event.run_id: named for named, events in placed.items() for event in events}
        unnamed = self._events.get(_UNNAMED, [])
        rooted = {e.run_id for e in unnamed if isinstance(e, SpanEnd) and not e.span.parent_id}
        for event in unnamed:
            if ScoreRecord.matches(event):
                # It waits for its run, in whichever project that will be.
                owner: str | None = _UNNAMED
            elif (owner := owners.get(event.run_id)) is None:
                owner = None if event.run_id in rooted else project_of(event.run_id)
                owner = owners[event.run_id] = owner or self._default
            event.project = owner or _UNNAMED
            placed.setdefault(event.project, []).append(event)
        return [each for each in placed.values() if each]

    def _project_named_by(self, span: OtelSpan) -> str:
        name = self._project or span.resource.get(PROJECT)
        name = name or span.resource.get("openinference.project.name") or _UNNAMED
        if not (isinstance(name, str) and len(name) <= 200 and name.isprintable()):
            raise ValueError("a project's name that is not one line of at most 200 characters")
        return name.strip()

    def _events_of(self, told: OtelSpan, named: str) -> list[Event]:
        span, project = _bare(told), named or self._default
        if MARKED_RUN in told.attributes and all(_FIRST <= e.time < _LAST for e in told.events):
            with contextlib.suppress(ValueError, RecursionError):
                if marks := own.carried_marks(told, project):
                    return list(marks)
        if OWN_SPAN in told.attributes:
            try:
                end, marks = own.events_of(span, told, project)
                if all(_FIRST <= event.time < _LAST for event in told.events):
                    return [end, *marks]
            except (ValueError, OverflowError, RecursionError):
                # A collector may have cut or redacted it. The conventions still tell most.
                del told.attributes[OWN_SPAN]
        reading = self._reader.read(told)
        labels, moments = reading.labels, reading.events
        parts = _filled(span, reading)
        if span.parent_id and told.has_remote_parent:
            span.attrs[Attr.REMOTE_PARENT] = True
        if labels:
            # The latest mark counts, and the outermost span is the last to end.
            key = named, told.trace_id, repr(labels)
            if key not in self._labels or self._labels[key].at < to_time(told.end):
                self._labels[key] = _mark(
                    told, project, LabelsRecord.MARK, OtelEvent(LabelsRecord.MARK, told.end, labels)
                )
        events: list[Event] = [
            SpanEnd(run_id=told.trace_id, project=project, span=s) for s in parts
        ]
        if moments:
            for place, moment in enumerate(moments):
                events.append(_ordinary(_mark(told, project, place, moment)))
        return events


def _with_parents(spans: Iterable[OtelSpan]) -> list[OtelSpan]:
    listed = list(spans)
    by_id = {(span.trace_id, span.id): span for span in listed}
    for span in listed:
        span.parent = by_id.get((span.trace_id, span.parent_id))
    return listed


def _mark(told: OtelSpan, project: str, key: object, event: OtelEvent) -> Mark:
    return Mark(
        run_id=told.trace_id,
        project=project,
        id=derived_id(told.id, key),
        span_id=told.id,
        name=event.name,
        actor=ACTOR,
        at=to_time(event.time if _FIRST <= event.time < _LAST else told.start),
        attrs=event.attributes,
    )


def _ordinary(mark: Mark) -> Mark:
    """Rename a sender's event that is named like ours, unless Spanloom itself has sent it."""
    if is_reserved_name(mark.name) and OWN_MARK not in mark.attrs:
        mark.name = f"otel.{mark.name}"
    return mark


def _bare(told: OtelSpan) -> Span:
    if not _TRACE_ID.fullmatch(told.trace_id):
        raise ValueError("a trace id that is not 16 bytes, in hex for JSON, or is all zeros")
    parent_id = told.parent_id if told.parent_id.strip("0") else None
    if not (_SPAN_ID.fullmatch(told.id) and _SPAN_ID.fullmatch(parent_id or told.id)):
        raise ValueError("a span id that is not 8 bytes, in hex for JSON, or is all zeros")
    if not (_FIRST <= told.start < _LAST and _FIRST <= told.end < _LAST):
        raise ValueError("a time that is not in nanoseconds, between the years 2000 and 2200")
    return Span(
        id=told.id,
        parent_id=parent_id,
        kind="custom",
        name=told.name or "unnamed",
        status="ok",
        actor=ACTOR,
        started_at=to_time(told.start),
        duration_ms=min(round(max(told.end - told.start, 0) / 1e6, 3), 1e12),
    )


def _filled(span: Span, reading: Reading) -> list[Span]:
    """Fill a span in. A step's totals go to a call within it, since only calls carry usage."""
    span.kind = reading.kind
    span.name = reading.name
    span.status = reading.status
    span.error = reading.error
    span.input = reading.input
    span.output = reading.output
    span.attrs = reading.attrs | reading.details
    if span.kind == "model":
        span.model = reading.model
        span.usage = reading.usage
        span.billing = reading.billing
        return [span]
    usage = reading.usage
    if not (usage and (usage.input_tokens or usage.output_tokens)):
        return [span]
    # The bill's rule drops this one once the true calls are there.
    totals = Span(
        id=derived_id(span.id, "totals"),
        parent_id=span.id,
        kind="model",
        name=reading.model or "model calls",
        status="ok",
        actor=ACTOR,
        started_at=span.started_at,
        duration_ms=span.duration_ms,
        attrs={Attr.INFERRED: True},
        model=reading.model,
        usage=usage,
        billing=reading.billing,
    )
    return [span, totals]
