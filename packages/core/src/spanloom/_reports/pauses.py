"""The questions that a story put to a person, each with the reply that it got."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from spanloom._reports.previews import messages_in, parts_in
from spanloom._reports.stories import Story, end_of, ms_between
from spanloom._runs.dialogue import as_text
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run
from spanloom._schema.span import Span

_COMMAND_FIELDS = {"resume", "update", "goto"}


class Resume(Struct, frozen=True):
    span: Span
    """The invocation that went on."""
    waited_ms: float | None
    reply: str | None
    """None if none was given, or it is not recorded."""


class Pause(Struct):
    span: Span
    invocation: Span
    """Questions that are asked at once have the same."""
    asks: str | None
    resume: Resume | None = None


class Pauses(Struct, frozen=True):
    asked: list[Pause]
    unpaired: list[Resume]
    """Those of which the trace does not tell which question they answer."""


def pauses(story: Story) -> Pauses:
    """Find a story's pauses. A reply is paired with one only where it can belong to no other."""
    found = Pauses([], [])
    waiting: list[Pause] = []
    for run in story:
        for _, each in sorted(_moments(run), key=lambda moment: moment[0]):
            if isinstance(each, Pause):
                found.asked.append(each)
                waiting.append(each)
            elif waiting or not found.asked:
                unpaired = _answer(waiting, each, run, story[0])
                if unpaired:
                    found.unpaired.append(unpaired)
                waiting = [pause for pause in waiting if pause.resume is None]
        # A block of the app's own can hold both an approval and the call that it let through.
        for pause in waiting:
            pause.resume = _verdict(pause, run)
        waiting = [pause for pause in waiting if pause.resume is None]
    return found


def _moments(run: Run) -> Iterator[tuple[datetime, Pause | Span]]:
    """Give the invocations in a run that resume, and its questions, each with its time."""
    resuming = [span for span in run.spans if _is_command(span)]
    if run.resumes and not resuming:
        resuming = run.spans[:1]
    for span in resuming:
        yield span.started_at, span

    paused = [span for span in run.spans if span.status == "paused"]
    if not paused:
        return
    tree = Tree(run.spans)
    around_a_pause = {span.parent_id for span in paused}
    for span in paused:
        if span.id not in around_a_pause:
            question = span.attrs.get(Attr.QUESTION)
            asks = None if question is None else as_text(question)
            invocation = _invocation(span, tree)
            yield end_of(invocation), Pause(span, invocation, asks)


def _is_command(span: Span) -> bool:
    """Tell whether a span is an invocation with LangGraph's `Command(resume=...)`."""
    is_invocation = span.kind in ("chain", "agent") and span.actor != "app"
    return is_invocation and _has_command_fields(span.input) and "resume" in span.input


def _has_command_fields(value: Any) -> bool:
    return type(value) is dict and bool(value) and value.keys() <= _COMMAND_FIELDS


def _invocation(span: Span, tree: Tree) -> Span:
    """Find the call of a graph or an agent that a paused span made return."""
    for outer in tree.ancestors(span):
        is_a_step = span.kind not in ("chain", "agent") or outer.kind in ("node", "tool")
        if outer.status != "paused" or outer.actor == "app" or not is_a_step:
            break
        span = outer
    return span


def _resume(pause: Pause, resuming: Span, reply: str | None) -> Resume:
    waited = max(ms_between(end_of(pause.invocation), resuming.started_at), 0)
    return Resume(resuming, waited, reply)


def _answer(waiting: list[Pause], span: Span, run: Run, first: Run) -> Resume | None:
    """Give the waiting pauses the replies that `span` brings. Return one that fits none clearly."""
    by_id = _replies_by_id(waiting, span)
    if by_id:
        addressed = {pause.invocation.id for pause in waiting if _id_of(pause) in by_id}
        for pause in waiting:
            if pause.invocation.id in addressed:
                pause.resume = _resume(pause, span, by_id.get(_id_of(pause)))
        return None

    given = _given(span, run, first)
    if not waiting:
        return Resume(span, None, given)
    unpaired = _resume(waiting[-1], span, given)
    if len({pause.invocation.id for pause in waiting}) > 1:
        return unpaired

    is_alone = len(waiting) == 1
    for pause in waiting:
        reply = given if is_alone else None
        verdict = _verdict(pause, run)
        if verdict and not _is_command(span):
            reply = verdict.reply
        pause.resume = _resume(pause, span, reply)
    return unpaired if given and not is_alone else None


def _replies_by_id(waiting: list[Pause], span: Span) -> dict[str | None, str]:
    """Read a command that maps the ids of waiting pauses to their replies."""
    if not _is_command(span):
        return {}
    value = span.input["resume"]
    ids = Counter(map(_id_of, waiting))
    if type(value) is not dict or any(ids[key] != 1 for key in value):
        return {}
    return {key: as_text(reply) for key, reply in value.items()}


def _id_of(pause: Pause) -> str | None:
    found = pause.span.attrs.get(Attr.INTERRUPT_ID)
    return found if isinstance(found, str) else None


def _given(span: Span, run: Run, first: Run) -> str | None:
    """Return all that a resume was given, since any part of a reply may be the one that says no."""
    if _is_command(span) and len(span.input) == 1:
        return as_text(span.input["resume"])
    if _has_command_fields(span.input):
        return as_text(span.input)
    # An agent that goes on from a saved state has its first question as its input again.
    return None if run.question == first.question else run.question


def _verdict(pause: Pause, run: Run) -> Resume | None:
    """Find what became of a tool call that waited: it ran, or the model got a result without it."""
    call_id = pause.span.attrs.get(Attr.CALL_ID)
    asks = pause.span.attrs.get(Attr.QUESTION)
    if not call_id or type(asks) is not dict or asks.keys() != {"tool", "arguments"}:
        return None
    for span in run.spans:
        if span.started_at <= pause.span.started_at:
            continue
        if _is_command(span):
            return None
        if span.kind == "tool" and span.attrs.get(Attr.CALL_ID) == call_id:
            if span.status == "paused":
                return None
            is_refused = span.error is not None and span.error.type == "ApprovalRejected"
            return _resume(pause, span, "a rejection" if is_refused else "approval")
        if span.kind == "model":
            results = parts_in(messages_in(span.input), "tool_call_response")
            if any(result.get("id") == call_id for result in results):
                return _resume(pause, span, "a rejection")
    return None
