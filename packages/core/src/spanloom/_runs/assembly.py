"""Build a run from its events. Nothing that is worked out here is stored with them."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from spanloom._calls.bill import billed_once
from spanloom._runs.content import is_all_removed
from spanloom._runs.dialogue import answer_of, question_of
from spanloom._runs.outcomes import (
    error_origins,
    find_cause,
    settle_open_spans,
    with_pauses_passed_up,
)
from spanloom._runs.ownership import without_foreign_scores
from spanloom._runs.run_info import info_of, labelled
from spanloom._runs.scores import scores_in
from spanloom._runs.totals import lost_something, totals
from spanloom._runs.tree import Tree, one_tree
from spanloom._schema.attrs import Attr
from spanloom._schema.events import Event, Mark, marks_in, merge, spans_in, time_of
from spanloom._schema.records import (
    LossRecord,
    MediaRecord,
    RepeatRecord,
    ScoreRecord,
    is_reserved_name,
)
from spanloom._schema.run import Losses, Run, RunSummary
from spanloom._schema.scores import AWAITED
from spanloom._schema.span import Span

PROVIDER = "provider"
"""The actor of the span of a hosted tool, which the provider ran within a model call."""
FEE = "fee_usd"
"""The attribute of such a span that holds its part of the model call's cost."""

_HOSTED_TOOLS = {"web_searches": "web_search", "storage_searches": "file_search"}
"""By the unit in which each is billed."""
_MOST_HOSTED_SPANS = 200
_QUESTION_PREVIEW = 500


def assemble(events: Iterable[Event], resumes: str | None = None) -> Run:
    """Build the run that some events make. There must be at least one, and all of the same run."""
    latest: dict[str, Event] = {}
    for event in events:
        merge(latest, event)
    events = without_foreign_scores(list(latest.values()))
    marks = marks_in(events)

    # A score says nothing of when its run began, or of whether it lives.
    is_awaited = all(map(ScoreRecord.matches, events))
    if marks and not is_awaited:
        events = [event for event in events if not ScoreRecord.matches(event)]

    spans = _spans_of(events, marks)
    tree = Tree(spans)
    root = tree.root
    info = labelled(info_of(events), tree, marks)
    cause = find_cause(tree)
    total = totals(spans)
    run = Run(
        id=events[0].run_id,
        name=root.name,
        project=events[0].project,
        session_id=info.session_id,
        resumes=resumes,
        status=AWAITED if is_awaited else root.status,
        started_at=root.started_at,
        duration_ms=root.duration_ms,
        span_count=len(spans),
        usage=total.usage,
        cost_usd=total.cost_usd,
        cost_complete=total.cost_complete,
        price_sources=sorted({span.price_source for span in spans if span.price_source}),
        error=(cause.error or root.error) if cause else None,
        cause_span_id=cause.id if cause else None,
        error_count=len(error_origins(tree)),
        losses=_losses_in(marks),
        tags=info.tags,
        user_id=info.user_id,
        metadata=info.metadata,
        release=info.release,
        content_removed=is_all_removed(events),
        scores=scores_in(marks),
        question=question_of(tree),
        answer=answer_of(tree),
        spans=spans,
        marks=[mark for mark in marks if not is_reserved_name(mark.name)],
        media={media.sha256: media.base64 for _, media in MediaRecord.read_all(marks)},
    )
    if lost_something(run):
        run.cost_complete = False
    return run


def summarize(run: Run) -> RunSummary:
    """Return a run without its spans, and with only the beginning of a long question."""
    fields = {name: getattr(run, name) for name in RunSummary.__struct_fields__}
    if run.question:
        fields["question"] = run.question[:_QUESTION_PREVIEW]
    return RunSummary(**fields)


def _spans_of(events: list[Event], marks: list[Mark]) -> list[Span]:
    """Return a run's spans as they are shown: one tree, in which each call is billed once."""
    spans = one_tree(spans_in(events), min(map(time_of, events)))
    spans = settle_open_spans(spans, events)
    spans = with_pauses_passed_up(spans)
    spans = billed_once(spans, _billed_elsewhere(marks))
    return _with_hosted_spans(spans)


def _billed_elsewhere(marks: list[Mark]) -> dict[str, str]:
    """Return, by span, the other run that pays for its call."""
    repeats = RepeatRecord.read_all(marks)
    return {mark.span_id: repeat.billed_in for mark, repeat in repeats if mark.span_id}


def _losses_in(marks: list[Mark]) -> Losses:
    losses = [loss for _, loss in LossRecord.read_all(marks)]
    return Losses(
        events=sum(loss.events for loss in losses),
        contents=sum(loss.contents for loss in losses),
    )


def _with_hosted_spans(spans: list[Span]) -> list[Span]:
    """Return the spans, with those of its hosted tools after each model call."""
    found = []
    for span in spans:
        found.append(span)
        if span.billing and span.billing.fees_usd:
            found += hosted_spans(span)
    return found


def hosted_spans(call: Span) -> Iterator[Span]:
    """Yield a span for each use of a tool that the provider ran and billed within a model call."""
    if call.billing is None:
        return
    for unit, tool in _HOSTED_TOOLS.items():
        uses = min(call.billing.units.get(unit, 0), _MOST_HOSTED_SPANS)
        if unit not in call.billing.fees_usd or uses < 1:
            continue
        fee = call.billing.fees_usd[unit]
        if fee:
            fee = round(fee / uses, 15)
        # Spans of one instant are ordered by id, so the ids differ only in their ends.
        id_start = hashlib.sha256(f"{call.id} {tool}".encode()).hexdigest()[:14]
        for place, given in enumerate(_inputs_of(call, tool, uses)):
            yield Span(
                id=f"{id_start}{place:02x}",
                parent_id=call.id,
                kind="tool",
                name=tool,
                status="ok",
                actor=PROVIDER,
                started_at=call.started_at,
                input=given,
                attrs={FEE: fee},
            )


def _inputs_of(call: Span, tool: str, uses: int) -> list[Any]:
    """Return the input of each use of a hosted tool, or None where the reply does not say."""
    searches = call.attrs.get(Attr.SEARCHES)
    if not isinstance(searches, list):
        searches = []
    inputs = [s.get("input") for s in searches if isinstance(s, dict) and s.get("tool") == tool]
    if uses == 1 and len(inputs) > 1:
        # Older Gemini models bill several queries as one search.
        return [inputs]
    return inputs[:uses] + [None] * (uses - len(inputs))
