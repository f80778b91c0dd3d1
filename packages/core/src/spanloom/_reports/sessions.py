"""A session as a conversation."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from spanloom._reports.account import cause_of
from spanloom._reports.costs import add_totals
from spanloom._reports.pauses import Pause, pauses
from spanloom._reports.previews import error_text
from spanloom._reports.stories import Story, end_of, ms_between, stories, total_ms
from spanloom._runs.dialogue import turns_of
from spanloom._runs.totals import lost_something, totals
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run
from spanloom._schema.span import Usage


class TurnPause(Struct, frozen=True):
    """A question to a person within a turn, and the reply."""

    asked: str | None
    """None for a reply of which the trace does not tell which question it answers."""
    replied: str | None
    """None while nobody has."""


class Turn(Struct, frozen=True, kw_only=True):
    """A run, with the runs that resume it."""

    run_ids: list[str]
    name: str
    status: str
    started_at: datetime
    question: str | None
    pauses: list[TurnPause]
    answer: str | None
    error: str | None
    """Where and why the turn ended without an answer."""
    duration_ms: float | None
    usage: Usage | None
    cost_usd: float | None
    cost_complete: bool


def turns(runs: Iterable[Run]) -> list[Turn]:
    """Tell a session's runs as turns, oldest first."""
    found = []
    for story in stories(runs):
        within = _turns_within(story[0]) if len(story) == 1 else []
        found += within or [_turn_of(story)]
    return sorted(found, key=lambda turn: (turn.started_at, turn.run_ids))


def _turns_within(run: Run) -> list[Turn]:
    """Give a turn for each question of a run that holds a whole conversation."""
    tree = Tree(run.spans)
    asked = pauses([run]).asked
    found = []
    for dialogue_turn in turns_of(tree):
        spans = {span.id: span for step in dialogue_turn.steps for span, _ in tree.walk(step)}
        total = totals(spans.values())
        first = dialogue_turn.steps[0]
        last = dialogue_turn.steps[-1]
        has_ended = last.duration_ms is not None
        turn = Turn(
            run_ids=[run.id],
            name=first.name,
            status=last.status,
            started_at=first.started_at,
            question=dialogue_turn.question,
            pauses=[_turn_pause(pause) for pause in asked if pause.span.id in spans],
            answer=dialogue_turn.answer,
            error=error_text(last.error) or None,
            duration_ms=ms_between(first.started_at, end_of(last)) if has_ended else None,
            usage=total.usage,
            cost_usd=total.cost_usd,
            cost_complete=total.cost_complete and not lost_something(run),
        )
        found.append(turn)
    return found


def _turn_of(story: Story) -> Turn:
    first = story[0]
    last = story[-1]
    total = add_totals(totals(run.spans) for run in story)
    found = pauses(story)
    turn_pauses = list(map(_turn_pause, found.asked))
    for resume in found.unpaired:
        if resume.waited_ms is not None:
            turn_pauses.append(TurnPause(None, resume.reply))
    cause = cause_of(last, Tree(last.spans))
    return Turn(
        run_ids=[run.id for run in story],
        name=first.name,
        status=last.status,
        started_at=first.started_at,
        question=first.question,
        pauses=turn_pauses,
        answer=last.answer,
        error=": ".join(filter(None, (cause.place, cause.error))) if cause else None,
        duration_ms=total_ms(run.duration_ms for run in story),
        usage=total.usage,
        cost_usd=total.cost_usd,
        cost_complete=all(run.cost_complete for run in story),
    )


def _turn_pause(pause: Pause) -> TurnPause:
    return TurnPause(pause.asks, pause.resume.reply if pause.resume else None)
