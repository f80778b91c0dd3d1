"""Which runs and spans answer a query. Every store's answer must equal this one."""

from collections.abc import Iterable, Iterator
from typing import Any

from spanloom._runs.assembly import assemble
from spanloom._runs.edits import Mapper, TextEditor
from spanloom._runs.labels import (
    SCORE,
    Label,
    Others,
    in_labels,
    label_filters,
    labels_of,
    wants_findings,
)
from spanloom._runs.order import first, place_before, run_place, span_place
from spanloom._runs.scores import counted_scores, passes
from spanloom._runs.words import Search, fold, readings
from spanloom._schema.events import Event
from spanloom._schema.queries import RunQuery, SpanQuery, SpanSummary
from spanloom._schema.records import ExchangeRecord
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.scores import AWAITED
from spanloom._schema.span import Error, Span

# Under these, every request and reply has words that nobody said, such as "completed".
_PROTOCOL_KEYS = frozenset(
    {
        "finishReason",
        "finish_reason",
        "framing",
        "label",
        "lengths",
        "object",
        "role",
        "service_tier",
        "status",
        "stopReason",
        "stop_reason",
        "type",
    }
)


def needs_content(query: RunQuery) -> bool:
    """Whether a run's inputs and outputs must be loaded to tell if it answers a query."""
    return bool(query.text or query.words) or wants_findings(query)


def matching(query: RunQuery, runs: Iterable[list[Event]]) -> Iterator[Run]:
    """Yield the runs that answer a query, out of some that are given as their events."""
    query = in_labels(query)
    search = Search.of(query.words) if query.words else None
    labels, others = label_filters(query)
    for events in runs:
        if not events or (query.text and not mentions(events, query.text)):
            continue
        run = assemble(events)
        if not _has_facts(run, query):
            continue
        if labels or others:
            held = labels_of(run, findings=wants_findings(query))
            if not (labels <= held and _has_others(run, held, others)):
                continue
        if search is None or search.finds(run):
            yield run


def _has_facts(run: RunSummary, query: RunQuery) -> bool:
    """Whether a run passes the filters that its summary can answer."""
    if not run.id.startswith(query.id_prefix or ""):
        return False
    if query.project not in (None, run.project):
        return False
    if query.content_removed not in (None, run.content_removed):
        return False
    if query.status not in (None, run.status):
        return False
    if query.status is None and run.status == AWAITED:
        return False
    if query.since is not None and run.started_at < query.since:
        return False
    if query.until is not None and run.started_at >= query.until:
        return False
    if query.min_cost is not None and (run.cost_usd is None or run.cost_usd < query.min_cost):
        return False
    before = place_before(query)
    if before is not None and run_place(run, query.sort) >= before:
        return False
    return passes(run, query.scores)


def _has_others(run: RunSummary, labels: set[Label], wanted: list[Others]) -> bool:
    """Whether a run has, for each name, a value other than those listed."""
    held = {*labels, ("project", run.project), ("status", run.status)}
    held |= {(SCORE + score.name, label) for score, _, label in counted_scores(run) if label}
    for name, listed, counts_without in wanted:
        values = {value for its_name, value in held if its_name == name}
        is_without = counts_without and ("without", name) in held
        if values.issubset(listed) and not is_without:
            return False
    return True


def matching_spans(query: SpanQuery, runs: Iterable[Run]) -> Iterator[SpanSummary]:
    """Yield the spans of these runs that answer a query."""
    for run in runs:
        for span in run.spans:
            if not _is_wanted(span, query):
                continue
            summary = summarize_span(run, span)
            if query.before is None or span_place(summary, query.sort) < query.before:
                yield summary


def _is_wanted(span: Span, query: SpanQuery) -> bool:
    return (
        query.kind in (None, span.kind)
        and query.name in (None, span.name)
        and query.status in (None, span.status)
        and query.model in (None, span.model)
    )


def first_runs(query: RunQuery, runs: Iterable[RunSummary]) -> list[RunSummary]:
    """Put runs in a query's order, and keep as many as its limit allows."""
    return first(runs, lambda run: run_place(run, query.sort), query.limit)


def first_spans(query: SpanQuery, spans: Iterable[SpanSummary]) -> list[SpanSummary]:
    """Put spans in a query's order, and keep as many as its limit allows."""
    return first(spans, lambda span: span_place(span, query.sort), query.limit)


def summarize_span(run: RunSummary, span: Span) -> SpanSummary:
    """Return a span without its content and its traceback."""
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
    finder = _TextFinder(text)
    return any(map(finder.finds_in, events))


class _TextFinder:
    """Looks for a text in all that an edit would reach, by making an edit that changes nothing."""

    def __init__(self, text: str) -> None:
        self._wanted = fold(text)
        self._is_found = False
        self._editor = TextEditor(self._look)
        self._look_at_items = Mapper(self._look_at_body)

    def finds_in(self, event: Event) -> bool:
        if ExchangeRecord.matches(event):
            self._look(event.project)
            self._look_at_body(ExchangeRecord.bodies_in(event))
        else:
            self._editor.event(event)
        return self._is_found

    def _look(self, text: str) -> str:
        if not self._is_found:
            self._is_found = any(self._wanted in reading for reading in readings(text))
        return text

    def _look_at_body(self, value: Any) -> Any:
        """Look at what was said in a request or a reply, and not at the protocol's own words."""
        if isinstance(value, str):
            self._look(value)
        elif isinstance(value, list):
            self._look_at_items(value)
        elif isinstance(value, dict):
            for key, item in value.items():
                if key not in _PROTOCOL_KEYS:
                    self._look_at_body(item)
        return value
