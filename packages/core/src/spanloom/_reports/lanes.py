"""A story as a sequence diagram: who said what to whom, in the order in which it happened."""

import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from spanloom._reports.formats import duration, money
from spanloom._reports.notes import span_notes
from spanloom._reports.outcome import is_over_budget
from spanloom._reports.participants import TOOL_KINDS, Actor, Participants
from spanloom._reports.pauses import Pauses, pauses
from spanloom._reports.phrases import Phrases, phrases_of, say
from spanloom._reports.previews import error_text, line, preview, tools_asked_for
from spanloom._reports.stories import Clock, Story, end_of
from spanloom._runs.exchanges import exchanges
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
    metrics: tuple[str, ...] = ()
    opens: bool = False
    returns: bool = False


def lanes(story: Story) -> Lanes:
    phrases = phrases_of(story[0])
    clock, models = Clock(story), _model_names(story, say(phrases, "unnamed_model"))
    places: dict[Actor, int] = {}
    arrows, asked = [], pauses(story)
    for run in story:
        steps = _Steps(run, models, phrases, asked)
        nodes = owners(steps.participants.tree, "node")
        for move in steps.moves():
            # An agent's own nodes are its plumbing.
            is_in_graph = steps.participants.agent(move.span).kind == "orchestrator"
            arrows.append(
                Arrow(
                    move.kind,
                    places.setdefault(move.source, len(places)),
                    places.setdefault(move.target, len(places)),
                    move.span.id,
                    clock.read(run, move.at),
                    line(move.label),
                    move.detail,
                    " · ".join(filter(None, move.metrics)),
                    (is_in_graph and nodes[move.span.id]) or "",
                    move.opens,
                    move.returns,
                )
            )
    return Lanes([Lifeline(actor.kind, line(actor.name)) for actor in places], arrows)


def _model_names(story: Story, unnamed: str) -> dict[str, str]:
    """By span id. A call without a reply knows only the name that it asked for."""
    calls = [span for run in story for span in run.spans if span.kind == "model"]
    answered = [call for call in calls if call.status == "ok" and call.billing]
    served = {call.billing.requested_model: call.model for call in answered if call.billing}
    names, last = {}, unnamed
    for call in calls:
        if call.model:
            last = call.model if call.status == "ok" else served.get(call.model) or call.model
        names[call.id] = last
    return names


class _Steps:
    """The moves of one run."""

    def __init__(self, run: Run, models: dict[str, str], phrases: Phrases, asked: Pauses) -> None:
        self._pauses = asked
        self.participants = Participants(run)
        self._run, self._models, self._phrases = run, models, phrases
        self._user = Actor("user", say(phrases, "user"))
        self._turns = exchanges(self.participants.tree)

    def moves(self) -> Iterator[_Move]:
        between = [move for span in self._run.spans for move in self._moves_of(span)]
        between += self._marks()
        between += self._approvals()
        between += self._between_turns()
        # Of spans that end in the same instant, the inner one, which began later, returns first.
        order = {span.id: index for index, span in enumerate(self._run.spans)}
        between.sort(
            key=lambda m: (m.at, m.returns, -order[m.span.id] if m.returns else order[m.span.id])
        )
        yield from self._opening()
        yield from between
        if self._run.status not in ("running", "paused"):
            yield self._closing(between[-1].at if between else self._run.started_at)

    def _say(self, key: str, name: str = "", target: str = "") -> str:
        return say(self._phrases, key, name, target)

    def _opening(self) -> Iterator[_Move]:
        run, first = self._run, self.participants.first
        if not run.resumes:
            label = preview(run.question) or self._say("user_message_fallback")
            yield _Move("message", self._user, first, run.spans[0], run.started_at, label)

    def _between_turns(self) -> Iterator[_Move]:
        """The opening has the first question, and the closing the last answer."""
        user, root, cast = self._user, self.participants.tree.root, self.participants
        for turn, following in itertools.pairwise(self._turns):
            at = following.steps[0].started_at
            if turn.answer:
                said = self._say("final_answer"), preview(turn.answer)
                yield _Move("message", cast.last, user, root, at, *said)
            yield _Move("message", user, cast.first, root, at, preview(following.question))

    def _approvals(self) -> Iterator[_Move]:
        """An arrow for each question, and one for each reply."""
        own, user = self.participants.tree.by_id, self._user
        at_once = Counter(pause.invocation.id for pause in self._pauses.asked)
        replies = [(resume, "") for resume in self._pauses.unpaired]
        for pause in self._pauses.asked:
            if pause.span.id in own:
                label, at = self._say("approval_required"), end_of(pause.invocation)
                asks = preview(pause.span.attrs.get(Attr.QUESTION))
                yield _Move("approval", self.participants.last, user, pause.span, at, label, asks)
            if pause.resume:
                replies.append(
                    (pause.resume, pause.asks or "" if at_once[pause.invocation.id] > 1 else "")
                )
        told = {resume.span.id for resume, _ in replies if resume.reply is not None}
        for resume, asks in replies:
            span = resume.span
            if span.id in own and (resume.reply is not None or span.id not in told):
                told.add(span.id)
                to = (f"to {line(asks)}",) if asks and resume.reply is not None else ()
                said = self._say("user_resumed"), line(resume.reply or ""), to
                yield _Move("approval", user, self.participants.first, span, span.started_at, *said)

    def _closing(self, last_seen: datetime) -> _Move:
        run, root = self._run, self.participants.tree.root
        span = self.participants.tree.by_id.get(run.cause_span_id or "", root)
        kind, key = _LAST_WORDS.get(run.status, ("error", "run_failed"))
        by_budget = run.status == "blocked" and is_over_budget(run.error)
        name = self._say("budget") if by_budget else span.name
        final = self._turns[-1].answer if self._turns else run.answer
        answer = final if run.status == "ok" else None
        at, said = max(end_of(root), last_seen), preview(answer or error_text(run.error))
        return _Move(
            kind, self.participants.last, self._user, span, at, self._say(key, name, name), said
        )

    def _marks(self) -> Iterator[_Move]:
        for mark in self._run.marks:
            span = self.participants.tree.by_id.get(mark.span_id or "", self.participants.tree.root)
            is_actor = span.kind in ("agent", *TOOL_KINDS)
            actor = self.participants.own(span) if is_actor else self.participants.caller(span)
            yield _Move("event", actor, actor, span, mark.at, mark.name, preview(mark.attrs))

    def _moves_of(self, span: Span) -> Iterator[_Move]:
        participants = self.participants
        if span.kind == "model":
            yield from self._model_call(span)
        elif span.kind in TOOL_KINDS:
            yield from self._tool_call(span)
        elif span.kind == "guardrail":
            yield self._guardrail(span)
        elif span.kind == "handoff" and participants.is_transfer(span):
            source, target = participants.agent(span), participants.own(span)
            label = self._say("handoff", source.name, target.name)
            yield _Move("handoff", source, target, span, span.started_at, label)
        elif span.kind == "handoff":
            yield from self._delegation(span, participants.agent(span))
        elif span.kind == "agent" and span.id not in participants.leading:
            if (
                participants.own(span) != participants.agent(span)
                or span.id not in participants.handed_to
            ):
                yield from self._delegation(span, participants.caller(span))
        elif span.status == "error" and span.parent_id and span.kind != "agent":
            yield from self._failure(span)

    def _model_call(self, span: Span) -> Iterator[_Move]:
        ends = self.participants.caller(span), Actor("model", self._models[span.id])
        usage = span.usage
        sent = (f"{usage.input_tokens:,} in",) if usage else ()
        label, prompt = self._say("model_call", ends[1].name), preview(span.input)
        yield _Move("model", *ends, span, span.started_at, label, prompt, sent, opens=True)
        wanted = Counter(tools_asked_for(span.output))
        names = ", ".join(name if n == 1 else f"{name} \u00d7{n}" for name, n in wanted.items())
        label = self._say("model_wants_tools", names) if wanted else self._say("model_reply")
        cost = money(span.cost_usd, not span.cost_note)
        metrics = [f"{usage.output_tokens:,} out"] if usage else []
        metrics.append(cost if span.cost_usd is not None else f"cost {cost}")
        yield from self._return("model", *ends, span, label, "step_failed", *metrics)

    def _tool_call(self, span: Span) -> Iterator[_Move]:
        ends, notes = (
            (self.participants.caller(span), self.participants.own(span)),
            tuple(span_notes(span)),
        )
        label, arguments = self._say("tool_call", span.name, span.name), preview(span.input)
        yield _Move("tool", *ends, span, span.started_at, label, arguments, notes, opens=True)
        label = self._say("tool_result", span.name, span.name)
        yield from self._return("tool", *ends, span, label, "step_failed", *notes)

    def _delegation(self, span: Span, source: Actor) -> Iterator[_Move]:
        target, comes_back = self.participants.own(span), span.id not in self.participants.handed_on
        if span.id not in self.participants.handed_to:
            label, task = self._say("delegate", target.name, target.name), preview(span.input)
            notes = ("inferred",) if span.attrs.get(Attr.INFERRED) else ()
            at = span.started_at
            yield _Move("handoff", source, target, span, at, label, task, notes, opens=comes_back)
        if comes_back:
            label = self._say("subagent_done", target.name, target.name)
            yield from self._return("handoff", source, target, span, label, "subagent_failed")

    def _return(
        self,
        kind: ArrowKind,
        caller: Actor,
        callee: Actor,
        span: Span,
        label: str,
        failed: str,
        *metrics: str,
    ) -> Iterator[_Move]:
        if span.status in _STILL_OPEN:
            return
        if span.status == "ok":
            detail = preview(span.output)
        else:
            key = failed if span.status == "error" else "step_stopped"
            kind, label = "error", self._say(key, callee.name, callee.name)
            detail = line(error_text(span.error)) or preview(span.output)
        metrics = (duration(span.duration_ms), *metrics)
        yield _Move(kind, callee, caller, span, end_of(span), label, detail, metrics, returns=True)

    def _guardrail(self, span: Span) -> _Move:
        actor, detail = self.participants.caller(span), line(error_text(span.error))
        if span.attrs.get(Attr.TRIGGERED) or span.status == "blocked":
            key = "guardrail_tripped"
        elif span.status == "ok":
            key = "guardrail_passed" if Attr.TRIGGERED in span.attrs else "guardrail_checked"
        else:
            key = "step_failed" if span.status == "error" else "guardrail_checked"
        kind: ArrowKind = "error" if span.status == "error" else "guardrail"
        return _Move(kind, actor, actor, span, end_of(span), self._say(key, span.name), detail)

    def _failure(self, span: Span) -> Iterator[_Move]:
        """An error that came up from below has been shown there."""
        if not any(child.status == "error" for child in self.participants.tree.children(span)):
            actor, label = self.participants.caller(span), self._say("step_failed", span.name)
            detail, notes = line(error_text(span.error)), tuple(span_notes(span))
            yield _Move("error", actor, actor, span, end_of(span), label, detail, notes)
