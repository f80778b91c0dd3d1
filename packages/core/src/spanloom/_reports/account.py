"""A story in a few lines: what was asked, each pause with its reply, and how it ended."""

import itertools
from collections.abc import Iterator

from msgspec import Struct

from spanloom._reports.formats import duration
from spanloom._reports.outcome import cause_of, place_of
from spanloom._reports.pauses import Pause, Resume, pauses
from spanloom._reports.stories import Story, end_of
from spanloom._runs.exchanges import exchanges
from spanloom._runs.tree import Tree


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


def account(story: Story) -> list[Line]:
    found = pauses(story)
    blocks = []
    for _, at_once in itertools.groupby(found.asked, lambda pause: pause.invocation.id):
        asked = list(at_once)
        blocks.append((end_of(asked[0].invocation), list(_pause_lines(asked, found.unpaired))))
    for resume in found.unpaired:
        is_first = resume.waited_ms is None
        doubt = "" if is_first else " (the trace does not say which question this answers)"
        blocks.append((resume.span.started_at, [_resume_line(resume, doubt)]))
    for run in story:
        if run.status != "paused" and (cause := cause_of(run, Tree(run.spans))):
            line = Line("Cause", cause.error, cause.place, cause.span_id, run.status)
            blocks.append((end_of(run.spans[0]), [line]))
    first, last = story[0], story[-1]
    has_turns = False
    for run in story:
        turns = exchanges(Tree(run.spans))
        has_turns = bool(turns)
        for turn, following in itertools.zip_longest(turns, turns[1:]):
            began = turn.steps[0].started_at
            if run is not first or turn is not turns[0]:
                blocks.append((began, [Line("Question", turn.question)]))
            # Turns may run side by side, and an answer stays under its own question.
            ended = end_of(turn.steps[-1])
            at = min(ended, following.steps[0].started_at) if following else ended
            if turn.answer:
                blocks.append((at, [Line("Answer", turn.answer, status="ok")]))
    blocks.sort(key=lambda block: block[0])
    begins_midway = any(resume.waited_ms is None for resume in found.unpaired)
    return [
        *([Line("Question", first.question)] if first.question and not begins_midway else []),
        *(line for _, lines in blocks for line in lines),
        *([Line("Answer", last.answer, status="ok")] if last.answer and not has_turns else []),
    ]


def _pause_lines(asked: list[Pause], unpaired: list[Resume]) -> Iterator[Line]:
    """Each reply stands right under its own question."""
    for pause in asked:
        asking = "" if pause.asks is None else f"asking {pause.asks}"
        yield Line("Pause", asking, place_of(pause.span, "paused"), pause.span.id, "paused")
        if pause.resume and pause.resume.reply is not None:
            yield _resume_line(pause.resume)
    resumes = [pause.resume for pause in asked if pause.resume]
    is_told = any(each.reply is not None for each in resumes)
    if resumes and not is_told and all(each.span is not resumes[0].span for each in unpaired):
        yield _resume_line(resumes[0])


def _resume_line(resume: Resume, doubt: str = "") -> Line:
    waited = resume.waited_ms
    place = "After an earlier run" if waited is None else f"After {duration(waited)}"
    said = "" if resume.reply is None else f"with {resume.reply}{doubt}"
    return Line("Resume", said, place, resume.span.id)
