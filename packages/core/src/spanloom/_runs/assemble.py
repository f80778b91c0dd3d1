"""Read a run from its events."""

from collections.abc import Iterable

from spanloom._calls.bill import billed_once
from spanloom._runs.causes import count_errors, find_cause
from spanloom._runs.dialogue import answer_of, question_of
from spanloom._runs.exchanges import exchanges
from spanloom._runs.hosted_tools import with_hosted_spans
from spanloom._runs.labelling import labelled
from spanloom._runs.ownership import without_foreign_scores
from spanloom._runs.processes import abandoned_spans, info_of
from spanloom._runs.received_pauses import with_pauses_passed_up
from spanloom._runs.repair import one_tree, settle_open_spans
from spanloom._runs.scores import scores_in
from spanloom._runs.totals import lost_something, totals
from spanloom._runs.tree import Tree
from spanloom._schema.events import Event, Mark, merge, time_of
from spanloom._schema.records import (
    LossRecord,
    MediaRecord,
    RepeatRecord,
    ScoreRecord,
    is_reserved_name,
)
from spanloom._schema.run import Losses, Run, RunSummary
from spanloom._schema.scores import AWAITED

_QUESTION_PREVIEW = 500


def assemble(events: Iterable[Event], resumes: str | None = None) -> Run:
    """Build the run that some events make. There must be at least one, and all of the same run."""
    latest: dict[str, Event] = {}
    for event in events:
        merge(latest, event)
    events = without_foreign_scores(list(latest.values()))
    marks = sorted((e for e in events if isinstance(e, Mark)), key=lambda m: (m.at, m.id))
    # A score says nothing of when its run began, or of whether it lives.
    is_awaited = all(map(ScoreRecord.matches, events))
    events = events if is_awaited else [event for event in events if not ScoreRecord.matches(event)]
    info = info_of(events)
    spans = one_tree([e.span for e in events if not isinstance(e, Mark)], min(map(time_of, events)))
    if any(span.status == "running" for span in spans):
        spans = settle_open_spans(spans, abandoned_spans(Tree(spans), events))

    spans = billed_once(with_pauses_passed_up(spans), _billed_elsewhere(marks))
    spans = with_hosted_spans(spans)
    tree = Tree(spans)
    info = labelled(info, tree, marks)
    root, cause, total = tree.root, find_cause(tree), totals(spans)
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
        error_count=count_errors(tree),
        losses=_losses_in(marks),
        tags=info.tags,
        user_id=info.user_id,
        metadata=info.metadata,
        release=info.release,
        scores=scores_in(marks),
        question=question_of(tree),
        answer=turns[0].answer if (turns := exchanges(tree)) else answer_of(tree),
        spans=spans,
        marks=[mark for mark in marks if not is_reserved_name(mark.name)],
        media=_media_in(marks),
    )
    run.cost_complete &= not lost_something(run)
    return run


def _billed_elsewhere(marks: list[Mark]) -> dict[str, str]:
    repeats = RepeatRecord.read_all(marks)
    return {mark.span_id: repeat.billed_in for mark, repeat in repeats if mark.span_id}


def _media_in(marks: list[Mark]) -> dict[str, str]:
    return {media.sha256: media.base64 for _, media in MediaRecord.read_all(marks)}


def _losses_in(marks: list[Mark]) -> Losses:
    losses = [loss for _, loss in LossRecord.read_all(marks)]
    return Losses(
        events=sum(loss.events for loss in losses),
        contents=sum(loss.contents for loss in losses),
    )


def summarize(run: Run) -> RunSummary:
    fields = {name: getattr(run, name) for name in RunSummary.__struct_fields__}
    fields["question"] = run.question and run.question[:_QUESTION_PREVIEW]
    return RunSummary(**fields)
