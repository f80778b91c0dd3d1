"""A story as a sequence diagram: who said what to whom, in the order in which it happened."""

import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from spanloom._reports.account import is_origin_of_error, is_over_budget
from spanloom._reports.formats import duration, money
from spanloom._reports.notes import span_notes
from spanloom._reports.participants import TOOL_KINDS, Actor, Participants
from spanloom._reports.pauses import Pauses, Resume, pauses
from spanloom._reports.phrases import Phrases, phrases_of, say
from spanloom._reports.previews import error_text, line, preview, tools_asked_for
from spanloom._reports.stories import Clock, Story, end_of
from spanloom._runs.dialogue import turns_of
from spanloom._runs.totals import is_paid_for
from spanloom._runs.tree import owners
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run
from spanloom._schema.span import Span

ArrowKind = Literal[
    "message", "model", "tool", "handoff", "guardrail", "error", "approval", "event"
]

_LAST_WORDS: dict[str, tuple[ArrowKind, str]] = {
    "ok": ("message", "final_answer"),
    "blocked": ("guardrail", "run_blocked"),
    "cancelled": ("error", "run_cancelled"),
    "lost": ("error", "run_lost"),
}
_STILL_OPEN = ("running", "paused", "lost")


class Lifeline(Struct, frozen=True):
    kind: str
    name: str


class Arrow(Struct, omit_defaults=True):
    """`source` and `target` count lifelines. They are equal for a note on one lifeline."""

    kind: ArrowKind
    source: int
    target: int
    span_id: str
    at_ms: float
    label: str
    detail: str = ""
    metrics: str = ""
    node: str = ""
    opens: bool = False
    """The target is busy from here until the arrow of the same span that `returns`, if any."""
    returns: bool = False


class Lanes(Struct, frozen=True):
    lifelines: list[Lifeline]
    arrows: list[Arrow]


class _Move(Struct):
    """An arrow whose place in the diagram is not known yet."""

    kind: ArrowKind
    source: Actor
    target: Actor
    span: Span
    at: datetime
    label: str
    detail: str = ""
    metrics: list[str] = []
    opens: bool = False
    returns: bool = False


def lanes(story: Story) -> Lanes:
    """Draw a story as lifelines, and the arrows between them."""
    phrases = phrases_of(story[0])
    clock = Clock(story)
    models = _model_names(story, say(phrases, "unnamed_model"))
    asked = pauses(story)
    places: dict[Actor, int] = {}
    arrows = []
    for run in story:
        cast = Participants(run)
        nodes = owners(cast.tree, "node")
        for move in _RunMoves(run, cast, phrases, models).in_order(asked):
            arrow = Arrow(
                kind=move.kind,
                source=places.setdefault(move.source, len(places)),
                target=places.setdefault(move.target, len(places)),
                span_id=move.span.id,
                at_ms=clock.read(run, move.at),
                label=line(move.label),
                detail=move.detail,
                metrics=" · ".join(filter(None, move.metrics)),
                opens=move.opens,
                returns=move.returns,
            )
            # An agent's own nodes are its plumbing.
            if cast.agent(move.span).kind == "orchestrator":
                arrow.node = nodes[move.span.id] or ""
            arrows.append(arrow)
    return Lanes([Lifeline(actor.kind, line(actor.name)) for actor in places], arrows)


def _model_names(story: Story, unnamed: str) -> dict[str, str]:
    """Name each call's model, by span id. A failed call knows only the name that it asked for."""
    calls = [span for run in story for span in run.spans if span.kind == "model"]
    served = {c.billing.requested_model: c.model for c in calls if c.billing and c.status == "ok"}
    names = {}
    latest = unnamed
    for call in calls:
        if call.model and call.status == "ok":
            latest = call.model
        elif call.model:
            latest = served.get(call.model) or call.model
        names[call.id] = latest
    return names


class _RunMoves:
    """Turns the spans, marks and pauses of one run into moves."""

    def __init__(
        self, run: Run, cast: Participants, phrases: Phrases, models: dict[str, str]
    ) -> None:
        self._run = run
        self._cast = cast
        self._tree = cast.tree
        self._phrases = phrases
        self._models = models
        self._user = Actor("user", say(phrases, "user"))
        self._turns = turns_of(cast.tree)

    def in_order(self, asked: Pauses) -> Iterator[_Move]:
        run = self._run
        order = {span.id: index for index, span in enumerate(run.spans)}

        def place(move: _Move) -> tuple[datetime, bool, int]:
            # Of spans that end in the same instant, the inner one, which began later, is first.
            began = order[move.span.id]
            return move.at, move.returns, -began if move.returns else began

        between = [move for span in run.spans for move in self._moves_of(span)]
        between += self._marks()
        between += self._questions(asked)
        between += self._replies(asked)
        between += self._between_turns()
        between.sort(key=place)
        if not run.resumes:
            label = preview(run.question) or self._say("user_message_fallback")
            yield self._from_user("message", self._tree.root, run.started_at, label)
        yield from between
        if run.status not in ("running", "paused"):
            yield self._closing(between[-1].at if between else run.started_at)

    def _say(self, key: str, name: str = "", target: str = "") -> str:
        return say(self._phrases, key, name, target)

    def _from_user(self, kind: ArrowKind, span: Span, at: datetime, label: str) -> _Move:
        return _Move(kind, self._user, self._cast.first, span, at, label)

    def _to_user(self, kind: ArrowKind, span: Span, at: datetime, label: str, said: str) -> _Move:
        return _Move(kind, self._cast.last, self._user, span, at, label, said)

    def _between_turns(self) -> Iterator[_Move]:
        """Give each answer but the last, and the question that follows it."""
        root = self._tree.root
        for turn, following in itertools.pairwise(self._turns):
            at = following.steps[0].started_at
            if turn.answer:
                label = self._say("final_answer")
                yield self._to_user("message", root, at, label, preview(turn.answer))
            yield self._from_user("message", root, at, preview(following.question))

    def _questions(self, asked: Pauses) -> Iterator[_Move]:
        label = self._say("approval_required")
        for pause in asked.asked:
            if pause.span.id in self._tree.by_id:
                asks = preview(pause.span.attrs.get(Attr.QUESTION))
                yield self._to_user("approval", pause.span, end_of(pause.invocation), label, asks)

    def _replies(self, asked: Pauses) -> Iterator[_Move]:
        """Give a move for each reply, and one for each resume that brought none."""
        at_once = Counter(pause.invocation.id for pause in asked.asked)
        replies: list[tuple[Resume, str | None]] = [(resume, None) for resume in asked.unpaired]
        for pause in asked.asked:
            if pause.resume:
                # A reply names its question only where several were asked.
                is_one_of_several = at_once[pause.invocation.id] > 1
                replies.append((pause.resume, pause.asks if is_one_of_several else None))
        told = {resume.span.id for resume, _ in replies if resume.reply is not None}
        for resume, asks in replies:
            span = resume.span
            if span.id not in self._tree.by_id or (resume.reply is None and span.id in told):
                continue
            told.add(span.id)
            move = self._from_user("approval", span, span.started_at, self._say("user_resumed"))
            move.detail = line(resume.reply or "")
            if asks and resume.reply is not None:
                move.metrics = [f"to {line(asks)}"]
            yield move

    def _closing(self, last_seen: datetime) -> _Move:
        run = self._run
        span = self._tree.by_id.get(run.cause_span_id or "", self._tree.root)
        kind, key = _LAST_WORDS.get(run.status, ("error", "run_failed"))
        name = span.name
        if run.status == "blocked" and is_over_budget(run.error):
            name = self._say("budget")
        answer = None
        if run.status == "ok":
            answer = self._turns[-1].answer if self._turns else run.answer
        at = max(end_of(self._tree.root), last_seen)
        said = preview(answer or error_text(run.error))
        return self._to_user(kind, span, at, self._say(key, name, name), said)

    def _marks(self) -> Iterator[_Move]:
        for mark in self._run.marks:
            span = self._tree.by_id.get(mark.span_id or "", self._tree.root)
            is_actor = span.kind in ("agent", *TOOL_KINDS)
            actor = self._cast.own(span) if is_actor else self._cast.caller(span)
            yield _Move("event", actor, actor, span, mark.at, mark.name, preview(mark.attrs))

    def _moves_of(self, span: Span) -> Iterator[_Move]:
        cast = self._cast
        if span.kind == "model":
            yield from self._model_call(span)
        elif span.kind in TOOL_KINDS:
            yield from self._tool_call(span)
        elif span.kind == "guardrail":
            yield self._guardrail(span)
        elif span.kind == "handoff" and cast.is_transfer(span):
            yield self._transfer(span)
        elif span.kind == "handoff":
            yield from self._delegation(span, cast.agent(span))
        elif span.kind == "agent":
            is_drawn_as_handoff = span.id in cast.handed_to and cast.own(span) == cast.agent(span)
            if span.id not in cast.leading and not is_drawn_as_handoff:
                yield from self._delegation(span, cast.caller(span))
        elif span.parent_id and is_origin_of_error(span, self._tree):
            yield self._failure(span)

    def _model_call(self, span: Span) -> Iterator[_Move]:
        model = Actor("model", self._models[span.id])
        label = self._say("model_call", model.name)
        call = _call("model", self._cast.caller(span), model, span, label)
        metrics = []
        if span.usage:
            call.metrics = [f"{span.usage.input_tokens:,} in"]
            metrics.append(f"{span.usage.output_tokens:,} out")
        yield call

        metrics.append(_cost(span))
        wanted = Counter(tools_asked_for(span.output))
        names = ", ".join(name if n == 1 else f"{name} \u00d7{n}" for name, n in wanted.items())
        label = self._say("model_wants_tools", names) if wanted else self._say("model_reply")
        yield from self._return(call, label, metrics)

    def _tool_call(self, span: Span) -> Iterator[_Move]:
        label = self._say("tool_call", span.name, span.name)
        call = _call("tool", self._cast.caller(span), self._cast.own(span), span, label)
        call.metrics = span_notes(span)
        yield call
        metrics = list(call.metrics)
        if is_paid_for(span):
            metrics.append(_cost(span))
        yield from self._return(call, self._say("tool_result", span.name, span.name), metrics)

    def _transfer(self, span: Span) -> _Move:
        source = self._cast.agent(span)
        target = self._cast.own(span)
        label = self._say("handoff", source.name, target.name)
        return _Move("handoff", source, target, span, span.started_at, label)

    def _delegation(self, span: Span, source: Actor) -> Iterator[_Move]:
        target = self._cast.own(span)
        comes_back = span.id not in self._cast.handed_on
        label = self._say("delegate", target.name, target.name)
        call = _call("handoff", source, target, span, label)
        call.opens = comes_back
        if span.attrs.get(Attr.INFERRED):
            call.metrics = ["inferred"]
        if span.id not in self._cast.handed_to:
            yield call
        if comes_back:
            label = self._say("subagent_done", target.name, target.name)
            yield from self._return(call, label, [], failed="subagent_failed")

    def _return(
        self, call: _Move, label: str, metrics: list[str], failed: str = "step_failed"
    ) -> Iterator[_Move]:
        """Give the move that answers a call, if that has ended. `failed` is a phrase's key."""
        span = call.span
        if span.status in _STILL_OPEN:
            return
        move = _Move(call.kind, call.target, call.source, span, end_of(span), label, returns=True)
        move.metrics = [duration(span.duration_ms), *metrics]
        move.detail = preview(span.output)
        if span.status != "ok":
            key = failed if span.status == "error" else "step_stopped"
            move.kind = "error"
            move.label = self._say(key, call.target.name, call.target.name)
            move.detail = line(error_text(span.error)) or move.detail
        yield move

    def _guardrail(self, span: Span) -> _Move:
        if span.attrs.get(Attr.TRIGGERED) or span.status == "blocked":
            key = "guardrail_tripped"
        elif span.status == "error":
            key = "step_failed"
        elif span.status == "ok" and Attr.TRIGGERED in span.attrs:
            key = "guardrail_passed"
        else:
            key = "guardrail_checked"
        return self._note("error" if span.status == "error" else "guardrail", span, key)

    def _failure(self, span: Span) -> _Move:
        move = self._note("error", span, "step_failed")
        move.metrics = span_notes(span)
        return move

    def _note(self, kind: ArrowKind, span: Span, key: str) -> _Move:
        """Make a note of how a span ended, on the lifeline of its caller."""
        actor = self._cast.caller(span)
        label = self._say(key, span.name)
        return _Move(kind, actor, actor, span, end_of(span), label, line(error_text(span.error)))


def _cost(span: Span) -> str:
    cost = money(span.cost_usd, not span.cost_note)
    return f"cost {cost}" if span.cost_usd is None else cost


def _call(kind: ArrowKind, source: Actor, target: Actor, span: Span, label: str) -> _Move:
    """Make the move with which a span begins, and which keeps its target busy."""
    move = _Move(kind, source, target, span, span.started_at, label, opens=True)
    move.detail = preview(span.input)
    return move
