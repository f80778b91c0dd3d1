"""Work that was done again: loops and retries."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from spanloom._reports.formats import counted, duration
from spanloom._reports.likeness import Likeness
from spanloom._reports.previews import error_text, line, preview
from spanloom._reports.stories import end_of
from spanloom._runs.assembly import PROVIDER
from spanloom._runs.dialogue import as_text
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Finding, Run
from spanloom._schema.span import Span
from spanloom._schema.values import PATTERNS

_LOOP_ROUNDS = 3
_LOOP_HANDOFFS = 4
# Values that differed can look alike once parts of them are hidden, also by the app's anonymizer.
_HIDDEN = re.compile("|".join([*PATTERNS.values(), r"[<\[][A-Z_]{3,}[>\]]", "anonymizer failed"]))


class _Turn(NamedTuple):
    """Where a span stands: in which line of work, and in which step of it."""

    scope: str | None = None
    step: Hashable = None


def _turns(tree: Tree) -> dict[str, _Turn]:
    """Place each span. Branches of a fan-out share a step, and each sub-agent has its own scope."""
    found: dict[str, _Turn] = {}
    latest_reply: dict[str | None, str] = {}
    for span, _ in tree.walk():
        turn = found.get(span.parent_id or "", _Turn())
        if span.kind == "agent":
            turn = _Turn(span.id)
        elif span.kind == "node":
            turn = _Turn(span.parent_id, ("step", span.attrs.get(Attr.STEP, span.id)))
        elif span.kind == "model" and Attr.OPERATION not in span.attrs:
            latest_reply[turn.scope] = span.id
        elif span.kind == "tool" and turn.step is None and turn.scope in latest_reply:
            turn = _Turn(turn.scope, latest_reply[turn.scope])
        elif span.kind == "tool" and turn.step is None:
            turn = _Turn(span.parent_id)
        found[span.id] = turn
    return found


def _rounds(spans: list[Span], turns: dict[str, _Turn]) -> int:
    """Count the spans that began in a later step than the one before, and after its end."""
    kept = spans[:1]
    for span in spans[1:]:
        step = turns[span.id].step
        is_later_step = step is None or step != turns[kept[-1].id].step
        if is_later_step and span.started_at >= end_of(kept[-1]):
            kept.append(span)
    return len(kept)


def tool_loops(run: Run) -> Iterator[Finding]:
    """Find each tool that was called again and again, with the same arguments and result."""
    turns = _turns(Tree(run.spans))
    likeness = Likeness()
    groups: defaultdict[Hashable, list[Span]] = defaultdict(list)
    for span in run.spans:
        is_the_apps = span.kind == "tool" and span.actor != PROVIDER
        if is_the_apps and span.status == "ok" and span.input is not None:
            said = likeness.of(span.input), likeness.of(span.output)
            groups[turns[span.id].scope, span.name, said].append(span)
    for calls in groups.values():
        first = calls[0]
        rounds = _rounds(calls, turns)
        if rounds >= _LOOP_ROUNDS and not _HIDDEN.search(as_text([first.input, first.output])):
            yield Finding(
                "loop",
                f"{line(first.name)} was called {len(calls):,} times with the same arguments "
                f"({preview(first.input, 80) or 'none'}) and gave the same result "
                f"({preview(first.output, 80) or 'none'}).",
                [call.id for call in calls],
                "Have the result say what to do next, or limit the turns with spanloom.budget.",
            )


def handoff_loops(run: Run) -> Iterator[Finding]:
    """Find each two agents that kept handing the work back to each other."""
    tree = Tree(run.spans)
    lines: defaultdict[str | None, list[Span]] = defaultdict(list)
    for span in run.spans:
        if span.kind == "handoff":
            # Agents that hand over are siblings, unless the target runs inside the handoff.
            above = [each for each in tree.ancestors(span) if each.kind in ("agent", "node")]
            lines[above[-1].parent_id if above else None].append(span)
    for handoffs in lines.values():
        for rally in _rallies(handoffs):
            one, other = _ends(rally[0])
            yield Finding(
                "loop",
                f"{line(one)} and {line(other)} handed the work back and forth "
                f"{len(rally):,} times.",
                [each.id for each in rally],
                "Say in their instructions who has the last word, or remove one of the handoffs.",
            )


def _ends(handoff: Span) -> tuple[str, str]:
    return as_text(handoff.attrs.get(Attr.FROM)), as_text(handoff.attrs.get(Attr.TO))


def _rallies(handoffs: list[Span]) -> list[list[Span]]:
    """List the long series of handoffs in which each goes back to where the last came from."""
    rallies = [handoffs[:1]]
    for before, handoff in itertools.pairwise(handoffs):
        source, target = _ends(handoff)
        if source == target or _ends(before) != (target, source):
            rallies.append([])
        rallies[-1].append(handoff)
    return [rally for rally in rallies if len(rally) >= _LOOP_HANDOFFS]


def retries(run: Run) -> Iterator[Finding]:
    """Find each step that failed, and was tried again with the same input."""
    failing = {(span.kind, span.name) for span in run.spans if span.status == "error"}
    if not failing:
        return
    tree = Tree(run.spans)
    likeness = Likeness()
    turns = _turns(tree)
    groups: defaultdict[Hashable, list[Span]] = defaultdict(list)
    for span in run.spans:
        # A model's name changes once it answers, so any call may be the retry of another.
        may_be_retry = span.kind == "model" or (span.kind, span.name) in failing
        if may_be_retry and (span.kind == "node" or span.input is not None):
            groups[_task(span, turns), likeness.of(span.input)].append(span)
    reported: set[str] = set()
    for spans in groups.values():
        attempts = _attempts(spans)
        # What failed inside a retried step is the same story.
        if attempts and not any(each.id in reported for each in tree.ancestors(attempts[0])):
            reported.update(each.id for each in attempts)
            yield _retried(attempts)


def _task(span: Span, turns: dict[str, _Turn]) -> Hashable:
    """Return what the attempts at one step have in common, besides their input."""
    if span.kind == "model":
        # A fallback to another model is a retry too.
        return span.kind, span.parent_id
    if span.kind == "node":
        return span.kind, span.name, span.parent_id, span.attrs.get(Attr.STEP)
    if span.kind == "tool":
        return span.kind, span.name, turns[span.id].scope
    return span.kind, span.name, span.parent_id


def _attempts(spans: list[Span]) -> list[Span]:
    """List the failures that were tried again, and those tries."""
    found: dict[str, Span] = {}
    for before, span in itertools.pairwise(spans):
        is_later = span.started_at >= end_of(before) and span.attrs.get(Attr.ATTEMPT) != 1
        if before.status == "error" and is_later:
            found |= {before.id: before, span.id: span}
    return list(found.values())


def _retried(attempts: list[Span]) -> Finding:
    failed = [each for each in attempts if each.status == "error"]
    ending = {"ok": " before it succeeded", "error": ", and never succeeded"}
    lost = duration(sum(each.duration_ms or 0 for each in failed))
    return Finding(
        "retries",
        f"The {line(failed[0].kind)} {line(failed[0].name)} failed {counted(len(failed), 'time')}"
        f"{ending.get(attempts[-1].status, '')}. That took {lost}; the last error was "
        f"{line(error_text(failed[-1].error), 150) or 'not recorded'}",
        [each.id for each in attempts],
        "Fix the cause of the first failure, or stop retrying errors that cannot pass.",
    )
