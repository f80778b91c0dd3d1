"""Which runs and spans answer a query. Every store's answer must equal this one."""

from collections.abc import Iterable, Iterator
from typing import Any

from spanloom._runs.assemble import assemble
from spanloom._runs.editing import Mapper, TextEditor
from spanloom._runs.labels import labels_of, labels_wanted
from spanloom._runs.ordering import first, place_before, run_place, span_place
from spanloom._runs.others import has_others, others_wanted
from spanloom._runs.scores import passes
from spanloom._runs.traits import wants_findings
from spanloom._runs.words import Search, fold, readings
from spanloom._schema.events import Event
from spanloom._schema.queries import SpanQuery, SpanSummary
from spanloom._schema.records import ExchangeRecord
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.scores import AWAITED
from spanloom._schema.sinks import RunQuery
from spanloom._schema.span import Error, Span

_WIRE_KEYS = frozenset(
    """finishReason finish_reason framing label lengths object role service_tier status stopReason
    stop_reason type""".split()  # noqa: SIM905
)


def needs_content(query: RunQuery) -> bool:
    return bool(query.text or query.words) or wants_findings(query)


def matching(query: RunQuery, runs: Iterable[list[Event]]) -> Iterator[Run]:
    """Of runs given as their events, those that answer the query."""
    search, labels = query.words and Search.of(query.words), labels_wanted(query)
    others = others_wanted(query)
    for events in runs:
        if events and (not query.text or mentions(events, query.text)):
            run = assemble(events)
            held = labels_of(run, findings=wants_findings(query)) if labels or others else set()
            is_labelled = labels <= held and (not others or has_others(run, held, others))
            if _matches(run, query) and is_labelled and (not search or search.finds(run)):
                yield run


def _matches(run: RunSummary, query: RunQuery) -> bool:
    before = place_before(query)
    return (
        run.id.startswith(query.id_prefix or "")
        and query.project in (None, run.project)
        and (run.status != AWAITED if query.status is None else run.status == query.status)
        and passes(run, query.scores)
        and (query.since is None or run.started_at >= query.since)
        and (query.until is None or run.started_at < query.until)
        and (
            query.min_cost is None or (run.cost_usd is not None and run.cost_usd >= query.min_cost)
        )
        and (before is None or run_place(run, query.sort) < before)
    )


def first_runs(query: RunQuery, runs: Iterable[RunSummary]) -> list[RunSummary]:
    return first(runs, lambda run: run_place(run, query.sort), query.limit)


def first_spans(query: SpanQuery, spans: Iterable[SpanSummary]) -> list[SpanSummary]:
    return first(spans, lambda span: span_place(span, query.sort), query.limit)


def matching_spans(query: SpanQuery, runs: Iterable[Run]) -> Iterator[SpanSummary]:
    for run in runs:
        for span in run.spans:
            if (
                query.kind in (None, span.kind)
                and query.name in (None, span.name)
                and query.status in (None, span.status)
                and query.model in (None, span.model)
            ):
                found = summarize_span(run, span)
                if query.before is None or span_place(found, query.sort) < query.before:
                    yield found


def summarize_span(run: RunSummary, span: Span) -> SpanSummary:
    return SpanSummary(
        run_id=run.id,
        project=run.project,
        id=span.id,
        parent_id=span.parent_id,
        kind=span.kind,
        name=span.name,
        status=span.status,
        started_at=span.started_at,
        duration_ms=span.duration_ms,
        model=span.model,
        usage=span.usage,
        cost_usd=span.cost_usd,
        cost_note=span.cost_note,
        error=span.error and Error(span.error.type, span.error.message),
    )


def mentions(events: Iterable[Event], text: str) -> bool:
    """Whether `text` stands anywhere in the events, in any case, accents and escapes aside."""
    wanted, found = fold(text), False

    def look(each: str) -> str:
        nonlocal found
        found = found or any(wanted in reading for reading in readings(each))
        return each

    def look_at_said(value: Any) -> Any:
        """Every request has words such as "message" and "completed", which nobody said."""
        if isinstance(value, str):
            look(value)
        elif isinstance(value, list):
            items(value)
        elif isinstance(value, dict):
            for key, item in value.items():
                if key not in _WIRE_KEYS:
                    look_at_said(item)
        return value

    editor, items = TextEditor(look), Mapper(look_at_said)
    for event in events:
        if ExchangeRecord.matches(event):
            look(event.project)
            look_at_said(ExchangeRecord.bodies_in(event))
        else:
            editor.event(event)
        if found:
            return True
    return False
