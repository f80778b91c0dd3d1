"""Turn a record, or another tracer's event, into events: mask, cut, price and process it."""

import binascii
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import structs

from spanloom._calls.prices import overrides
from spanloom._calls.prices.overrides import Overrides
from spanloom._calls.prices.quote import how_to_price, priced, quote
from spanloom._export.records import LiveRun, Record
from spanloom._plugins.registry import collect
from spanloom._plugins.specs import Processor
from spanloom._privacy.cleaner import Cleaner, clean_score
from spanloom._privacy.policy import Policy
from spanloom._runs.liveness import describe
from spanloom._safety.guard import counts, guard, warn, warn_once
from spanloom._schema.attrs import STRUCTURE, Attr
from spanloom._schema.events import Event, Mark, ResumePoint, RunInfo, SpanEnd, SpanStart, time_of
from spanloom._schema.records import (
    ExchangeRecord,
    LabelsRecord,
    LossRecord,
    MediaRecord,
    ScoreRecord,
    record_type,
)
from spanloom._schema.span import Billing, Span
from spanloom._settings import settings
from spanloom._values.exceptions import to_error
from spanloom._values.formats import MessageCache
from spanloom._values.media import Media, alive
from spanloom._values.snapshot import Snapshot

_NAMED_BY_CODE = frozenset({"tool", "node", "model"})
_IDS = ("session_id", "user_id")
_NAMES = (*_IDS, "release")
CONTENT_LABELS = ("tags", "metadata")
_AGENT_KINDS = frozenset({"agent", "handoff"})
_AGENT_ATTRS = frozenset({Attr.FROM, Attr.TO, Attr.HANDOFFS})


def event_for(record: Record, run: LiveRun) -> Event | None:
    """Return a record's event in one of its runs, or None if a processor has dropped it.

    The work is done once, however many sinks there are.
    """
    if record.events is None:
        subject = record.subject
        if record.policy is not None:
            subject = _clean(record, _cleaner(record.runs[0], record.policy))
        record.events = {each: _event(record, subject, each) for each in record.runs}
    return record.events[run]


def _event(record: Record, subject: Span | Mark, run: LiveRun) -> Event | None:
    event: Event
    if isinstance(subject, Mark):
        event = structs.replace(subject, run_id=run.id, project=run.project)
    else:
        info = None
        if subject.id == run.root_id and record.policy is not None:
            info = _run_info(record, run, record.policy)
            subject = structs.replace(subject, parent_id=run.parent_id)
        cls = SpanEnd if record.type is SpanEnd else SpanStart
        event = cls(run_id=run.id, project=run.project, span=subject, run=info)
    if record.policy is not None and processors():
        return processed(event)
    return event


def processed(event: Event | None) -> Event | None:
    """Pass an event through every processor. None if one of them drops it."""
    for processor in processors():
        event = event and _process(processor, event)
    return event


def _cleaner(run: LiveRun, policy: Policy) -> Cleaner:
    if not policy.anonymizers:
        return _plain_cleaner(policy.capture_content, policy.mask_credentials)
    return Cleaner(policy, functools.partial(_anonymizer_failed, run))


@functools.cache
def _plain_cleaner(capture_content: bool, mask_credentials: bool) -> Cleaner:
    return Cleaner(Policy(capture_content, mask_credentials), lambda how: None)


def _anonymizer_failed(run: LiveRun, how: str) -> None:
    counts["anonymizer_failures"] += 1
    if not run.anonymizer_failed:
        run.anonymizer_failed = True
        warn(f"the anonymizer {how} in run {run.id}; the values that it failed on are withheld")


def _clean(record: Record, cleaner: Cleaner) -> Span | Mark:
    """Return a record's span or mark as it is stored: masked, and a model call priced."""
    subject = record.subject
    if isinstance(subject, Mark):
        kind = record_type(subject)
        if kind is ScoreRecord:
            return clean_score(subject, cleaner)
        if kind is LabelsRecord:
            given = structs.asdict(LabelsRecord.from_attrs(subject.attrs))
            labels = clean_labels(given, record.runs[0], cleaner.policy)
            return LabelsRecord(**labels).put_in(subject)
        attrs = cleaner.payload(subject.attrs) if subject.attrs else None
        return structs.replace(subject, name=cleaner.name(subject.name), attrs=attrs or {})
    span = _clean_span(record, subject, cleaner)
    if span.kind == "model" and record.overrides:
        # The calls within a span may hold all of its bill.
        holds_calls = span.billing is not None and span.billing.on_wire is False
        return with_price(span, record.overrides, warns=not holds_calls)
    return span


def _clean_span(record: Record, span: Span, cleaner: Cleaner) -> Span:
    mask = cleaner.masker().value
    cleaned = structs.replace(span, attrs=mask(span.attrs) if span.attrs else {})
    if span.kind in _NAMED_BY_CODE:
        cleaned.name = mask(span.name)
    elif span.kind in _AGENT_KINDS:
        _clean_agent_names(span, cleaned, cleaner)
    else:
        cleaned.name = cleaner.name(span.name)
    if record.details:
        cleaned.attrs = cleaner.payload(record.details) | cleaned.attrs
    if span.input is not None:
        cleaned.input = _clean_input(record.start or record, span.input, cleaner)
    if span.output is not None:
        cleaned.output = cleaner.payload(span.output)
    error = to_error(record.caught) if record.caught else span.error
    if error is not None:
        cleaned.error = cleaner.error(error)
    if span.model:
        cleaned.model = mask(span.model)
    if span.billing is not None:
        cleaned.billing = _clean_billing(span.billing, mask)
    return cleaned


def _clean_input(start: Record, given: Any, cleaner: Cleaner) -> Any:
    """Mask a span's input. Its start and its end share the work."""
    known = start.cleaned_input
    if known is None or known[0] is not cleaner.policy or known[1] is not given:
        known = start.cleaned_input = cleaner.policy, given, cleaner.payload(given)
    return known[2]


def _clean_billing(billing: Billing, mask: Callable[[Any], Any]) -> Billing:
    stated = {name: value for name, value in structs.asdict(billing).items() if value}
    return structs.replace(billing, **mask(stated))


def _clean_agent_names(span: Span, cleaned: Span, cleaner: Cleaner) -> None:
    if cleaned.attrs.get(Attr.MAIN):
        cleaned.name = cleaner.name(span.name)
    else:
        cleaned.name = cleaner.agent_name(span.name)
    for key in _AGENT_ATTRS.intersection(cleaned.attrs):
        cleaned.attrs[key] = _agent_names(span.attrs[key], cleaner)


def _agent_names(value: Any, cleaner: Cleaner) -> Any:
    if isinstance(value, list):
        return [_agent_names(each, cleaner) for each in value]
    return cleaner.agent_name(value) if isinstance(value, str) else cleaner.payload(value)


def with_price(span: Span, overrides: Overrides, *, warns: bool) -> Span:
    """Return a model span with its cost, or with the reason that it has none."""
    with guard("pricing a call"):
        price = quote(span, overrides)
        if warns and price.unknown_model and span.model:
            warn_once(f"{price.note}, so its cost is unknown. Fix: {how_to_price(span.model)}")
        elif warns and price.usd is None and span.status == "ok":
            warn_once(f"the cost of a call to {span.name} is unknown: {price.note}")
        return priced(span, price)
    return structs.replace(span, cost_note="the price could not be worked out")


def labels_on(run: LiveRun | RunInfo) -> dict[str, Any]:
    return {name: getattr(run, name) for name in (*_IDS, *CONTENT_LABELS)}


def clean_labels(labels: dict[str, Any], run: LiveRun, policy: Policy) -> dict[str, Any]:
    """Mask labels, under the anonymizers of every span that gave the run one.

    The app's thread sets a label after its anonymizers, so the caller reads it before them.
    """
    cleaner = _cleaner(run, functools.reduce(Policy.adding, run.anonymizers, policy))
    return {
        name: cleaner.label(value) if name in _NAMES and value else cleaner.payload(value)
        for name, value in labels.items()
        if value is not None
    }


def _run_info(root: Record, run: LiveRun, policy: Policy) -> RunInfo:
    """Gather what travels with a run's root: its labels, its process and where it paused."""
    # In this order, since the app's thread may be moving them from the run to the record.
    labels = labels_on(run)
    if root.labels:
        labels |= root.labels.get(run, {})
    is_paused = isinstance(root.subject, Span) and root.subject.status == "paused"
    return RunInfo(
        **clean_labels(labels, run, policy),
        release=run.release,
        process=describe(os.getpid()),
        threads=tuple(
            # The key is only ever compared, and may be personal.
            ResumePoint(_hash(each.key), each.resumed, each.paused and is_paused)
            for each in list(run.threads.values())
        ),
    )


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]


@functools.cache
def processors() -> list[Processor]:
    return collect("spanloom_processors")


def _process(processor: Processor, event: Event) -> Event | None:
    with guard("a processor"):
        result = processor(event)
        if not isinstance(result, Event | None):
            raise TypeError(f"a processor returned {type(result).__name__}")
        return result
    return event


def media_marks(event: Event, run: LiveRun, sink: object) -> Iterator[Event]:
    """Make a hidden mark for the bytes of each medium in an event that the sink still lacks.

    The event's parts name them by their hash.
    """
    if not alive:
        return
    for media in _media_in(event):
        digest = media["sha256"]
        if (sink, digest) not in run.sent_media:
            run.sent_media |= {(sink, digest)}
            data = binascii.b2a_base64(media.content, newline=False).decode()
            record = MediaRecord(sha256=digest, base64=data)
            mark = record.to_mark(
                run_id=event.run_id, project=event.project, id=record.mark_id, at=time_of(event)
            )
            kept = processed(mark)
            if kept is not None:
                yield kept


def _media_in(event: Event) -> Iterator[Media]:
    pending: list[Any]
    if isinstance(event, Mark):
        pending = [] if ExchangeRecord.matches(event) else [event.attrs]
    else:
        pending = [event.span.input, event.span.output, event.span.attrs]
    while pending:
        value = pending.pop()
        if type(value) is Media:
            yield value
        elif isinstance(value, dict):
            pending += value.values()
        elif type(value) is list:
            pending += value


def prepare_events(events: Iterable[Event]) -> list[Event]:
    """Copy, mask, cut, price and process events that did not come from `open_span`.

    This process's settings apply. A call that is priced already keeps its price.
    """
    policy = settings.current.policy
    copies = Snapshot(MessageCache(), bool(policy.anonymizers))
    results = [_prepare_received(event, copies, policy) for event in events]
    prepared = [event for event in results if event is not None]
    if not policy.keeps_media:
        return prepared
    runs: dict[str, LiveRun] = {}
    for event in list(prepared):
        run = runs.setdefault(event.run_id, LiveRun(event.run_id, "", event.project, ()))
        prepared += media_marks(event, run, None)
    return prepared


def _prepare_received(event: Event, copies: Snapshot, policy: Policy) -> Event | None:
    run = LiveRun(event.run_id, "", event.project, ())
    keeps = policy.capture_content
    if isinstance(event, Mark):
        mark = event if keeps else _without_content(event)
        mark = structs.replace(mark, attrs=copies.take(mark.attrs))
        return event_for(Record(0, Mark, mark, 0, (run,), policy), run)
    told = event.span
    structure, details = _split_attrs(told.attrs)
    span = structs.replace(
        told,
        input=copies.take(told.input) if keeps else None,
        output=copies.take(told.output) if keeps else None,
        attrs=structure and copies.take(structure),
    )
    if span.kind == "model" and not (span.price_source or span.cost_note):
        # The span's note tells the sender what a server's log would not.
        span = with_price(span, overrides.registered, warns=False)
    kept = copies.take(details) if keeps and details else None
    done = event_for(Record(0, type(event), span, 0, (run,), policy, kept), run)
    if event.run and done and not isinstance(done, Mark):
        done.run = _clean_info(event.run, run, copies, policy)
    return done


def _without_content(mark: Mark) -> Mark:
    labels = LabelsRecord.read(mark)
    if labels is not None:
        return structs.replace(labels, tags=None, metadata=None).put_in(mark)
    # A score loses its comment when it is masked.
    if record_type(mark) in (ScoreRecord, LossRecord):
        return mark
    return structs.replace(mark, attrs={})


def _split_attrs(attrs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the attributes that are structure from those that are content."""
    if STRUCTURE.isdisjoint(attrs):
        return {}, attrs
    structure = {key: value for key, value in attrs.items() if key in STRUCTURE}
    details = {key: value for key, value in attrs.items() if key not in STRUCTURE}
    return structure, details


def _clean_info(info: RunInfo, run: LiveRun, copies: Snapshot, policy: Policy) -> RunInfo:
    if not policy.capture_content:
        info = structs.replace(info, tags=None, metadata={})
    labels = {name: copies.take(value) for name, value in labels_on(info).items()}
    return structs.replace(info, **clean_labels(labels, run, policy))
