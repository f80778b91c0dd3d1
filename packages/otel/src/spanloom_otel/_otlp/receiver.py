"""Turns the spans of a request or a file into events, and finds the project of each.

The server's route and `spanloom import` are given a `Receiver`, and know nothing else of OTLP.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import spanloom
from spanloom import Event, Mark, Span, SpanEnd
from spanloom.adapter import Attr, prepare_events, store_fingerprints
from spanloom.records import LabelsRecord, ScoreRecord, is_reserved_name
from spanloom_otel._conventions import (
    ACTOR,
    JSON,
    MARKED_RUN,
    OWN_MARK,
    OWN_SPAN,
    PROJECT,
    RECORDED_IN,
    derived_id,
    to_time,
)
from spanloom_otel._otlp import files, own_spans, requests
from spanloom_otel._otlp.late_models import LateModels
from spanloom_otel._spans.model import OtelEvent, OtelSpan
from spanloom_otel._spans.reader import Reading, SpanReader

_TRACE_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")
_SPAN_ID = re.compile(r"(?!0{16})[0-9a-f]{16}")
_HOME = re.compile(r"(?:^|,) *spanloom=([0-9a-f]{32}):([0-9a-f]{16})?:([^, ]*)")
# The years 2000 and 2200, in nanoseconds.
_FIRST = 946_684_800 * 10**9
_LAST = 7_258_118_400 * 10**9
_UNNAMED = ""
"""Stands for the project of spans whose sender names none."""

ProjectFinder = Callable[[str], str | None]
"""Tells which project holds a run already."""


class Receiver:
    """Reads OTLP requests and files, and writes the answers to requests."""

    def __init__(self) -> None:
        self._reader = SpanReader()
        self._late_models = LateModels()

    def read_request(
        self, body: bytes, media_type: str, project: str | None, uris: Sequence[str] = ()
    ) -> "Batch":
        """Read a request. Raises a StoreError whose message speaks of the body as "it".

        With `project`, as a key gives it, whatever project the spans name is ignored. `uris` are
        those by which the receiving store is known.
        """
        read = requests.read_json if media_type == JSON else requests.read_protobuf
        spans = _with_parents(span for span in read(body) if not _is_recorded_in(uris, span))
        spans += self._late_models.complete(spans, project)
        return Batch(spans, project, self._reader)

    def read_file(self, path: Path) -> "Batch":
        """Read a file of OTLP JSON, or an export of Tempo or Jaeger."""
        return Batch(_with_parents(files.read(path)), None, self._reader)

    def success(self, batch: "Batch", media_type: str) -> bytes:
        """Write the answer to a request that was stored, in whole or in part."""
        response = ExportTraceServiceResponse()
        if batch.fault:
            response.partial_success.rejected_spans = batch.rejected
            response.partial_success.error_message = batch.fault
        return _encoded(response, media_type)

    def failure(self, message: str, media_type: str) -> bytes:
        """Write the answer to a request that was refused."""
        return _encoded(Status(message=message.encode(errors="replace").decode()), media_type)


def _encoded(message: Message, media_type: str) -> bytes:
    if media_type == JSON:
        return json_format.MessageToJson(message, indent=None).encode()
    return message.SerializeToString()


class Batch:
    """The events for the spans of one request or file, masked and priced."""

    def __init__(self, spans: Iterable[OtelSpan], project: str | None, reader: SpanReader) -> None:
        self._reader = reader
        self._default_project = spanloom.get_project()
        self._faults: Counter[str] = Counter()
        self._labels: dict[tuple[str, str, str], Mark] = {}
        """By the project that was named, the run, and the labels as text."""
        by_project: dict[str, list[Event]] = {}
        for span in spans:
            try:
                named = project or _project_named_by(span)
                by_project.setdefault(named, []).extend(self._events_of(span, named))
            except ValueError as fault:
                self._faults[str(fault)[:200]] += 1
        for (named, *_), mark in self._labels.items():
            by_project[named].append(mark)
        self._by_project = {named: prepare_events(each) for named, each in by_project.items()}

    @property
    def rejected(self) -> int:
        """How many spans were not valid."""
        return self._faults.total()

    @property
    def fault(self) -> str | None:
        """Why spans were rejected, if any were."""
        if not self._faults:
            return None
        reasons = (f"{count:,} with {fault}" for fault, count in self._faults.most_common(5))
        return f"spans were rejected: {'; '.join(reasons)}"

    def events(self, project_of: ProjectFinder) -> list[list[Event]]:
        """List the events of each project.

        Spans that name no project, and carry on a trace that began elsewhere, join that run's.
        """
        placed = {named: list(events) for named, events in self._by_project.items() if named}
        owners = {event.run_id: named for named, events in placed.items() for event in events}
        unnamed = self._by_project.get(_UNNAMED, [])
        for event in unnamed:
            if isinstance(event, SpanEnd) and not event.span.parent_id:
                owners.setdefault(event.run_id, self._default_project)
        for event in unnamed:
            if ScoreRecord.matches(event):
                # It waits for its run, in whichever project that will be.
                event.project = _UNNAMED
            else:
                if event.run_id not in owners:
                    owners[event.run_id] = project_of(event.run_id) or self._default_project
                event.project = owners[event.run_id]
            placed.setdefault(event.project, []).append(event)
        return [events for events in placed.values() if events]

    def _events_of(self, sent: OtelSpan, named: str) -> Sequence[Event]:
        """Make the events of one span. Raises a ValueError that says what is wrong with it."""
        span = _bare(sent)
        project = named or self._default_project
        if OWN_SPAN in sent.attributes or MARKED_RUN in sent.attributes:
            own = _own_events(sent, span, project)
            if own:
                return own
        reading = self._reader.read(sent)
        events: list[Event] = []
        for each in _filled(span, reading):
            events.append(SpanEnd(run_id=sent.trace_id, project=project, span=each))
        if span.parent_id and sent.has_remote_parent:
            span.attrs[Attr.REMOTE_PARENT] = True
        if reading.labels:
            self._note_labels(sent, named, reading)
        for place, event in enumerate(reading.events):
            mark = _mark(sent, project, place, event)
            # A sender's event must not pass for one of our records.
            if is_reserved_name(mark.name) and OWN_MARK not in mark.attrs:
                mark.name = f"otel.{mark.name}"
            events.append(mark)
        return events

    def _note_labels(self, sent: OtelSpan, named: str, reading: Reading) -> None:
        """Keep one mark for like labels. The latest counts, and the outermost span ends last."""
        key = (named, sent.trace_id, repr(reading.labels))
        known = self._labels.get(key)
        if known is None or known.at < to_time(sent.end):
            event = OtelEvent(LabelsRecord.MARK, sent.end, reading.labels)
            self._labels[key] = _mark(sent, named or self._default_project, event.name, event)


def _is_recorded_in(uris: Sequence[str], span: OtelSpan) -> bool:
    """Tell whether a span of Claude Code repeats a turn that an adapter sends to this store."""
    stores = span.resource.get(RECORDED_IN)
    if not (isinstance(stores, str) and span.name.startswith("claude_code.")):
        return False
    return any(each in stores for each in store_fingerprints(uris))


def _with_parents(spans: Iterable[OtelSpan]) -> list[OtelSpan]:
    """List spans, each in the run that it was made in and linked to its parent."""
    listed = list(spans)
    for span in listed:
        if span.trace_state:
            _move_home(span)
    by_id = {span.trace_id + span.id: span for span in listed}
    for span in listed:
        span.parent = by_id.get(span.trace_id + span.parent_id)
    return listed


def _move_home(span: OtelSpan) -> None:
    """Move a span to the run that the adapter `opentelemetry` has named in its trace state."""
    entry = _HOME.search(span.trace_state)
    if entry is None:
        return
    run_id, parent_id, project = entry.groups()
    span.trace_id = run_id
    if parent_id:
        span.parent_id = parent_id
        # If the run itself goes to another store, nothing here must wait for it.
        span.has_remote_parent = True
    if project:
        span.resource = {PROJECT: unquote(project)} | span.resource


def _project_named_by(span: OtelSpan) -> str:
    name = span.resource.get(PROJECT) or span.resource.get("openinference.project.name")
    if not name:
        return _UNNAMED
    if not (isinstance(name, str) and len(name) <= 200 and name.isprintable()):
        raise ValueError("a project's name that is not one line of at most 200 characters")
    return name.strip()


def _is_likely(nanoseconds: int) -> bool:
    """Tell whether a time can be right. One in another unit is far off."""
    return _FIRST <= nanoseconds < _LAST


def _bare(sent: OtelSpan) -> Span:
    """Make a span with only its ids and times, which are checked here."""
    if not _TRACE_ID.fullmatch(sent.trace_id):
        raise ValueError("a trace id that is not 16 bytes, in hex for JSON, or is all zeros")
    parent_id = sent.parent_id if sent.parent_id.strip("0") else None
    if not (_SPAN_ID.fullmatch(sent.id) and _SPAN_ID.fullmatch(parent_id or sent.id)):
        raise ValueError("a span id that is not 8 bytes, in hex for JSON, or is all zeros")
    if not (_is_likely(sent.start) and _is_likely(sent.end)):
        raise ValueError("a time that is not in nanoseconds, between the years 2000 and 2200")
    duration_ms = round((sent.end - sent.start) / 1e6, 3) if sent.end > sent.start else 0.0
    return Span(
        id=sent.id,
        parent_id=parent_id,
        kind="custom",
        name=sent.name,
        actor=ACTOR,
        started_at=to_time(sent.start),
        duration_ms=min(duration_ms, 1e12),
    )


def _own_events(sent: OtelSpan, bare: Span, project: str) -> Sequence[Event]:
    """Read what Spanloom itself sent. It is empty if a collector has cut or redacted that."""
    if all(_is_likely(event.time) for event in sent.events):
        with contextlib.suppress(ValueError, OverflowError, RecursionError):
            if OWN_SPAN in sent.attributes:
                return own_spans.read_span(sent, bare, project)
            return own_spans.read_marks(sent, project)
    # The conventions still tell most of it.
    sent.attributes.pop(OWN_SPAN, None)
    return []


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
    span.billing = reading.cost_of_tool()
    if span.billing:
        span.cost_usd = span.billing.reported_usd
        span.price_source = "stated by the app"
    if not reading.has_totals:
        return [span]
    # The bill's rule drops this one once the true calls are there.
    totals = Span(
        id=derived_id(span.id, "totals"),
        parent_id=span.id,
        kind="model",
        name=reading.totals_name,
        status="ok",
        actor=ACTOR,
        started_at=span.started_at,
        duration_ms=span.duration_ms,
        attrs={Attr.INFERRED: True},
        model=reading.model,
        usage=reading.usage,
        billing=reading.billing,
    )
    return [span, totals]


def _mark(sent: OtelSpan, project: str, key: object, event: OtelEvent) -> Mark:
    """Make a mark of an event. With the same `key`, it has the same id when it is sent again."""
    return Mark(
        run_id=sent.trace_id,
        project=project,
        id=derived_id(sent.id, key),
        span_id=sent.id,
        name=event.name,
        actor=ACTOR,
        at=to_time(event.time if _is_likely(event.time) else sent.start),
        attrs=event.attributes,
    )
