"""Work that was done again: loops and retries."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

from spanloom._reports.formats import counted, duration
from spanloom._reports.likeness import Likeness
from spanloom._reports.previews import error_text, line, preview
from spanloom._reports.stories import end_of
from spanloom._runs.dialogue import as_text
from spanloom._runs.hosted_tools import PROVIDER
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.markers import PATTERNS
from spanloom._schema.run import Finding, Run
from spanloom._schema.span import Span

_LOOP_ROUNDS = 3
_LOOP_HANDOFFS = 4
# Values that differed can look alike once parts of them are hidden, also by the app's anonymizer.
_HIDDEN = re.compile("|".join([*PATTERNS.values(), r"[<\[][A-Z_]{3,}[>\]]", "anonymizer failed"]))

Turn = tuple[str | None, Hashable]


def _turns(tree: Tree) -> dict[str, Turn]:
    """For each span: the line of work that it is in, and the turn there.

    Branches of a fan-out share a turn, and each sub-agent has a line of its own.
    """
    found: dict[str, Turn] = {}
    replies: dict[str | None, str] = {}
    for span, _ in tree.walk():
        scope, step = found.get(span.parent_id or "", (None, None))
        if span.kind == "agent":
            scope, step = span.id, None
        elif span.kind == "node":
            scope, step = span.parent_id, ("step", span.attrs.get(Attr.STEP, span.id))
        elif span.kind == "model" and Attr.OPERATION not in span.attrs:
            replies[scope] = span.id
        found[span.id] = scope, step
        if span.kind == "tool" and step is None:
            found[span.id] = (scope, replies[scope]) if scope in replies else (span.parent_id, None)
    return found


def _in_sequence(spans: list[Span], turns: dict[str, Turn]) -> list[Span]:
    """Those that began in a later turn than the one before, and after its end."""
    kept = spans[:1]
    for span in spans[1:]:
        turn = turns[span.id][1]
        if span.started_at >= end_of(kept[-1]) and (turn is None or turn != turns[kept[-1].id][1]):
            kept.append(span)
    return kept


def tool_loops(run: Run) -> Iterator[Finding]:
    turns, likeness = _turns(Tree(run.spans)), Likeness()
    groups: defaultdict[Hashable, list[Span]] = defaultdict(list)
    for span in run.spans:
        is_the_apps = span.kind == "tool" and span.actor != PROVIDER
        if is_the_apps and span.status == "ok" and span.input is not None:
            said = likeness.of(span.input), likeness.of(span.output)
            groups[turns[span.id][0], span.name, said].append(span)
    for calls in groups.values():
        first = calls[0]
        rounds = len(_in_sequence(calls, turns))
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
    rallies = [handoffs[:1]]
    for before, handoff in itertools.pairwise(handoffs):
        if _ends(handoff) != _ends(before)[::-1] or len(set(_ends(handoff))) == 1:
            rallies.append([])
        rallies[-1].append(handoff)
    return [rally for rally in rallies if len(rally) >= _LOOP_HANDOFFS]


def retries(run: Run) -> Iterator[Finding]:
    failing = {(span.kind, span.name) for span in run.spans if span.status == "error"}
    if not failing:
        return
    tree, likeness = Tree(run.spans), Likeness()
    turns = _turns(tree)
    groups: defaultdict[Hashable, list[Span]] = defaultdict(list)
    for span in run.spans:
        if span.kind == "node" and (span.kind, span.name) in failing:
            place: Hashable = span.parent_id, span.attrs.get(Attr.STEP)
        elif span.kind == "model" and span.input is not None:
            # A model's name changes once it answers, and a fallback is a retry too.
            groups[span.parent_id, likeness.of(span.input)].append(span)
            continue
        elif (span.kind, span.name) in failing and span.input is not None:
            place = turns[span.id][0] if span.kind == "tool" else span.parent_id
        else:
            continue
        groups[span.kind, span.name, place, likeness.of(span.input)].append(span)
    reported: set[str] = set()
    for spans in groups.values():
        attempts = _attempts(spans)
        # What failed inside a retried step is the same story.
        if attempts and not any(each.id in reported for each in tree.ancestors(attempts[0])):
            reported.update(each.id for each in attempts)
            yield _retried(attempts)


def _attempts(spans: list[Span]) -> list[Span]:
    """The failures that were tried again, and those tries."""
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
