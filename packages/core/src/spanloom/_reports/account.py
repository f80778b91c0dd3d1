"""A story in a few lines: what was asked, each pause with its reply, and how it ended."""

import itertools
from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from spanloom._reports.formats import duration
from spanloom._reports.pauses import Pause, Pauses, Resume, pauses
from spanloom._reports.previews import error_text
from spanloom._reports.stories import Story, end_of
from spanloom._runs.dialogue import turns_of
from spanloom._runs.tree import Tree
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.run import Run
from spanloom._schema.span import Error, Span

_OPENINGS = {
    "error": "Failed in",
    "blocked": "Blocked in",
    "paused": "Paused in",
    "cancelled": "Cancelled in",
    "lost": "Its process died in",
}


class Cause(Struct, frozen=True):
    """Why a run ended without an answer."""

    span_id: str
    place: str
    """Such as "Failed in node fetch"."""
    path: list[str]
    """The names from the root down to the span."""
    error: str
    traceback: str | None


class Line(Struct, frozen=True, omit_defaults=True):
    label: str
    """Question, Pause, Resume, Cause or Answer."""
    text: str
    place: str = ""
    """Stands before the text, and leads to the span."""
    span_id: str | None = None
    status: str | None = None

    @property
    def said(self) -> str:
        return " ".join(filter(None, (self.place, self.text)))


_Block = tuple[datetime, list[Line]]
"""Lines that stay together, and their place in time."""


def cause_of(run: Run, tree: Tree) -> Cause | None:
    """Find where and why a run failed or was stopped. A run that is only paused has no cause."""
    if run.cause_span_id is None or run.status == "paused":
        return None
    span = tree.by_id[run.cause_span_id]
    upwards = [span, *tree.ancestors(span)]
    error = error_text(run.error)
    traceback = run.error.traceback if run.error else None
    if (traceback or "").strip() == error:
        traceback = None
    return Cause(
        span_id=span.id,
        place=_place(span, run.status, run.error),
        path=[each.name for each in reversed(upwards)],
        error=error,
        traceback=traceback,
    )


def is_over_budget(error: Error | None) -> bool:
    """Tell whether a budget refused a call. A client may wrap that in an exception of its own."""
    name = BudgetExceeded.__name__
    return error is not None and (error.type == name or f"{name}: " in (error.traceback or ""))


def is_origin_of_error(span: Span, tree: Tree) -> bool:
    """Tell whether a span failed by itself, and not because one of its children did."""
    return span.status == "error" and all(child.status != "error" for child in tree.children(span))


def _place(span: Span, status: str, error: Error | None = None) -> str:
    if status == "blocked" and span.kind == "guardrail":
        return f"Blocked by guardrail {span.name}"
    if status == "blocked" and is_over_budget(error):
        return "Blocked by the budget"
    return f"{_OPENINGS.get(status, 'Ended in')} {span.kind} {span.name}"


def account(story: Story) -> list[Line]:
    """Tell a story in lines, in the order in which things happened."""
    found = pauses(story)
    blocks = [*_pause_blocks(found), *_cause_blocks(story), *_turn_blocks(story)]
    blocks.sort(key=lambda block: block[0])

    lines = []
    begins_midway = any(resume.waited_ms is None for resume in found.unpaired)
    if story[0].question and not begins_midway:
        lines.append(Line("Question", story[0].question))
    for _, block in blocks:
        lines += block
    last = story[-1]
    if last.answer and not turns_of(Tree(last.spans)):
        lines.append(Line("Answer", last.answer, status="ok"))
    return lines


def _cause_blocks(story: Story) -> Iterator[_Block]:
    for run in story:
        cause = cause_of(run, Tree(run.spans))
        if cause:
            line = Line("Cause", cause.error, cause.place, cause.span_id, run.status)
            yield end_of(run.spans[0]), [line]


def _turn_blocks(story: Story) -> Iterator[_Block]:
    """Give the questions and answers of runs that hold several, but for the story's first."""
    for run in story:
        turns = turns_of(Tree(run.spans))
        for turn, following in itertools.zip_longest(turns, turns[1:]):
            if run is not story[0] or turn is not turns[0]:
                yield turn.steps[0].started_at, [Line("Question", turn.question)]
            answered_at = end_of(turn.steps[-1])
            # Turns may run side by side, and an answer stays under its own question.
            if following:
                answered_at = min(answered_at, following.steps[0].started_at)
            if turn.answer:
                yield answered_at, [Line("Answer", turn.answer, status="ok")]


def _pause_blocks(found: Pauses) -> Iterator[_Block]:
    for _, group in itertools.groupby(found.asked, lambda pause: pause.invocation.id):
        at_once = list(group)
        yield end_of(at_once[0].invocation), list(_pause_lines(at_once, found.unpaired))
    for resume in found.unpaired:
        doubt = ""
        if resume.waited_ms is not None:
            doubt = " (the trace does not say which question this answers)"
        yield resume.span.started_at, [_resume_line(resume, doubt)]


def _pause_lines(asked: list[Pause], unpaired: list[Resume]) -> Iterator[Line]:
    """Give questions that were asked at once, each with its reply right under it."""
    for pause in asked:
        asking = "" if pause.asks is None else f"asking {pause.asks}"
        yield Line("Pause", asking, _place(pause.span, "paused"), pause.span.id, "paused")
        if pause.resume and pause.resume.reply is not None:
            yield _resume_line(pause.resume)
    # A resume that brought no reply is told once for them all.
    resumes = [pause.resume for pause in asked if pause.resume]
    is_silent = bool(resumes) and all(resume.reply is None for resume in resumes)
    if is_silent and all(resume.span is not resumes[0].span for resume in unpaired):
        yield _resume_line(resumes[0])


def _resume_line(resume: Resume, doubt: str = "") -> Line:
    place = "After an earlier run"
    if resume.waited_ms is not None:
        place = f"After {duration(resume.waited_ms)}"
    said = "" if resume.reply is None else f"with {resume.reply}{doubt}"
    return Line("Resume", said, place, resume.span.id)
