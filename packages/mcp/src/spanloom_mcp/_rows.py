"""Runs, spans and sums in short, so that a reply is small whatever was recorded."""

from typing import Any

from spanloom import Run, RunSummary, Score, Span, reports
from spanloom.reports import preview

Row = dict[str, Any]

_MOST_LISTED = 8
_PASSAGE = 500


def run_row(run: RunSummary) -> Row:
    return _given(
        id=run.id,
        name=preview(run.name),
        status=run.status,
        started_at=run.started_at,
        duration_ms=run.duration_ms,
        project=preview(run.project),
        release=preview(run.release),
        user_id=preview(run.user_id),
        question=preview(run.question),
        error=_error(run),
        scores=_few([_score_row(each) for each in _latest_scores(run) if not each.span_id]),
    ) | _cost(run)


def _latest_scores(run: RunSummary) -> list[Score]:
    """Leave out each score that a later one has replaced."""
    return list({(score.name, score.span_id): score for score in run.scores}.values())


def _score_row(score: Score) -> Row:
    value = preview(score.value) if isinstance(score.value, str) else score.value
    return _given(name=preview(score.name), value=value, span=preview(score.span_id))


def account(run: Run) -> Row:
    """Tell what was asked and answered, and what went wrong."""
    cause = reports.Tree(run.spans).by_id.get(run.cause_span_id or "")
    findings = [
        _given(
            kind=preview(each.kind),
            message=preview(each.message, 300),
            advice=preview(each.advice, 300),
            spans=_few(each.span_ids),
        )
        for each in run.findings
    ]
    scores = [
        _score_row(each) | _given(comment=preview(each.comment, 300))
        for each in _latest_scores(run)
    ]
    return run_row(run) | _given(
        session_id=preview(run.session_id),
        resumes=run.resumes,
        tags=preview(run.tags),
        metadata=preview(run.metadata, _PASSAGE),
        question=preview(run.question, _PASSAGE),
        answer=preview(run.answer, _PASSAGE),
        cause=cause and span_row(cause) | _given(error=_error(cause, _PASSAGE)),
        findings=_few(findings),
        scores=_few(scores),
        notes=_few([preview(note, 300) for note in reports.footnotes(run)]),
    )


def span_row(span: Span, depth: int | None = None) -> Row:
    row = _given(
        id=span.id,
        depth=depth,
        kind=preview(span.kind),
        name=preview(span.model or span.name),
        status=preview(span.status),
        duration_ms=span.duration_ms and round(span.duration_ms, 1),
        error=_error(span),
    )
    spent = reports.totals([span])
    return row | _cost(spent) if spent.has_spent else row


def span_in_short(span: Span) -> Row:
    return span_row(span) | _given(
        parent_id=span.parent_id,
        usage=span.usage,
        cost_note=preview(span.cost_note, _PASSAGE),
        input=preview(span.input, _PASSAGE),
        output=preview(span.output, _PASSAGE),
        attrs=preview(span.attrs, _PASSAGE),
        error=_error(span, _PASSAGE),
    )


def cost_row(row: reports.CostRow) -> Row:
    keys = row.key if isinstance(row.key, tuple) else (row.key,)
    return _given(
        key=[key and preview(key) for key in keys],
        project=preview(row.project),
        runs=row.runs,
        failed_runs=row.failed_runs,
        calls=row.calls,
        usage=row.usage,
        mean_scores=_few([(preview(name), mean) for name, mean in (row.scores or {}).items()]),
    ) | _cost(row)


def step_row(step: Any) -> Row:
    row = reports.diff_row(step)
    return _given(
        path=preview(step.path, 200),
        change=row.change,
        differs=row.note,
        old_span=row.old_span_id,
        new_span=row.new_span_id,
        time=row.time,
        cost=row.cost,
        passages=_few([_passage(edit) for edit in step.edits]),
    )


def _passage(edit: Any) -> Row:
    old = "".join(piece.text for piece in edit.pieces if piece.change != "added")
    new = "".join(piece.text for piece in edit.pieces if piece.change != "removed")
    return {"field": edit.field, "old": preview(old, 200), "new": preview(new, 200)}


def _few(items: list[Any]) -> list[Any]:
    """Keep the first items, and say how many are left out."""
    left_out = len(items) - _MOST_LISTED
    return [*items[:_MOST_LISTED], f"({left_out} more)"] if left_out > 0 else items


def _given(**fields: Any) -> Row:
    """Leave out the fields that say nothing."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def _error(of: RunSummary | Span, limit: int = 120) -> str | None:
    if of.error is None:
        return None
    return preview(f"{of.error.type}: {of.error.message}", limit)


def _cost(of: Any) -> Row:
    return {"cost_usd": of.cost_usd, "cost_complete": of.cost_complete}
