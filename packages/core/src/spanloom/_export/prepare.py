"""Turn a record into events: mask, cut, price, and run the processors."""

import functools
import hashlib
import os
from collections.abc import Callable
from typing import Any

from msgspec import structs

from spanloom._calls.prices.overrides import Overrides
from spanloom._calls.prices.quote import how_to_price, priced, quote
from spanloom._export.records import LiveRun, Record
from spanloom._plugins.registry import collect
from spanloom._plugins.specs import Processor
from spanloom._privacy.cleaner import Cleaner, clean_score
from spanloom._privacy.policy import Policy
from spanloom._runs.liveness import describe
from spanloom._safety.guard import counts, guard, warn, warn_once
from spanloom._schema.attrs import Attr
from spanloom._schema.events import Event, Mark, ResumePoint, RunInfo, SpanEnd, SpanStart
from spanloom._schema.records import LabelsRecord, ScoreRecord, record_type
from spanloom._schema.span import Billing, Span
from spanloom._values.exceptions import to_error

_NAMED_BY_CODE = frozenset({"tool", "node", "model"})
_IDS = ("session_id", "user_id")
_NAMES = (*_IDS, "release")
CONTENT_LABELS = ("tags", "metadata")
_AGENT_KINDS = frozenset({"agent", "handoff"})
_AGENT_ATTRS = frozenset({Attr.FROM, Attr.TO, Attr.HANDOFFS})


def event_for(record: Record, run: LiveRun) -> Event | None:
    """None if a processor has dropped it. The work is done once, however many sinks there are."""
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
    return processed(event) if record.policy is not None and processors() else event


def processed(event: Event | None) -> Event | None:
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
    """The app's thread sets a label after its anonymizers, so the caller reads it before them."""
    cleaner = _cleaner(run, functools.reduce(Policy.adding, run.anonymizers, policy))
    return {
        name: cleaner.label(value) if name in _NAMES and value else cleaner.payload(value)
        for name, value in labels.items()
        if value is not None
    }


def _run_info(root: Record, run: LiveRun, policy: Policy) -> RunInfo:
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
