"""Two runs as a summary and one merged tree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from spanloom._reports.costs import inclusive_totals
from spanloom._reports.diff.alignment import Pair, align, joined, sides
from spanloom._reports.diff.shares import Change, Share, change, shares
from spanloom._reports.diff.words import Comparer, Piece
from spanloom._reports.likeness import Likeness
from spanloom._reports.previews import error_text
from spanloom._runs.assembly import summarize
from spanloom._runs.totals import Totals
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.span import Span, Usage

State = Literal["same", "changed", "added", "removed"]

_LONGEST_PATH = 8
_AT_THE_START = ("order", "model", "settings", "tools", "input")
_WITH_TEXT = ("settings", "tools", "input", "output", "error")


class Side(Struct, frozen=True):
    """A step in one of the runs. Tokens and cost include all that is below it."""

    span_id: str
    name: str
    status: str
    duration_ms: float | None
    calls: int
    usage: Usage | None
    cost_usd: float | None
    cost_complete: bool


class Edit(Struct, frozen=True):
    field: str
    pieces: list[Piece]


class Step(Struct, frozen=True):
    depth: int
    kind: str
    path: str
    change: State
    differs: list[str]
    old: Side | None
    new: Side | None
    edits: list[Edit]
    """The changed passages that no other step shows."""


class Parting(Struct, frozen=True):
    step: int
    """Its place among the steps."""
    path: str
    what: str
    """`added`, `removed`, or what differs."""


class ModelChange(Struct, frozen=True):
    old: str
    new: str
    calls: int


class Summary(Struct, frozen=True):
    first_difference: Parting | None
    added: list[str]
    removed: list[str]
    models_changed: list[ModelChange]
    cost_usd: Change
    duration_ms: Change
    nodes: list[Share]


class Diff(Struct, frozen=True):
    summary: Summary
    old: RunSummary
    new: RunSummary
    steps: list[Step]
    old_runs: list[str]
    """The ids of the runs that `old` adds up: a paused one, and those that resume it."""
    new_runs: list[str]


def compare(old: Run, new: Run, related: Sequence[Run] = ()) -> Diff:
    """Compare two runs. Each stands for its whole story, as far as `related` holds it."""
    old_story, new_story = sides(old, new, related)
    old = joined(old_story, old.id)
    new = joined(new_story, new.id)
    old_tree = Tree(old.spans)
    new_tree = Tree(new.spans)
    likeness = Likeness()
    pairs = align(old_tree, new_tree, likeness)
    old_totals = inclusive_totals(old, old_tree)
    new_totals = inclusive_totals(new, new_tree)
    steps = list(_steps(pairs, old_totals, new_totals, likeness))
    _add_edits(pairs, steps)
    return Diff(
        summary=_summary(old, new, steps),
        old=summarize(old),
        new=summarize(new),
        steps=steps,
        old_runs=[run.id for run in old_story],
        new_runs=[run.id for run in new_story],
    )


def _summary(old: Run, new: Run, steps: list[Step]) -> Summary:
    models = Counter(
        (step.old.name, step.new.name)
        for step in steps
        if step.old and step.new and "model" in step.differs
    )
    return Summary(
        first_difference=next(_partings(steps), None),
        added=_outermost(steps, "added"),
        removed=_outermost(steps, "removed"),
        models_changed=[ModelChange(*names, calls) for names, calls in models.items()],
        cost_usd=change(old.cost_usd, new.cost_usd, old.cost_complete and new.cost_complete),
        duration_ms=change(old.duration_ms, new.duration_ms, not (old.resumes or new.resumes)),
        nodes=shares(old, new),
    )


def _add_edits(pairs: list[Pair], steps: list[Step]) -> None:
    """Give each changed passage to one step: where it was said, not where a state carries it."""
    comparer = Comparer()
    for pair, step in sorted(zip(pairs, steps, strict=True), key=lambda each: _rank(each[0])):
        if pair.old and pair.new:
            was = _facts(pair.old)
            now = _facts(pair.new)
            for field in _WITH_TEXT:
                if field in step.differs:
                    changes = comparer.changes(was[field], now[field])
                    step.edits.extend(Edit(field, pieces) for pieces in changes)
        elif step.kind == "model":
            comparer.pass_over(pair.span.input, is_new=pair.old is None)


def _rank(pair: Pair) -> tuple[bool, bool]:
    """Put models and tools first, and among them those that both runs have."""
    return pair.span.kind not in ("model", "tool"), not (pair.old and pair.new)


def _facts(span: Span) -> dict[str, Any]:
    """Collect what may differ between two steps, in the order of cause and effect."""
    is_call = span.kind == "model"
    return {
        "model": span.model,
        "settings": span.attrs.get(Attr.SETTINGS) if is_call else None,
        "tools": span.attrs.get(Attr.TOOLS) if is_call else None,
        "input": span.input,
        "status": span.status,
        "error": error_text(span.error) or None,
        "output": span.output,
    }


def _side(span: Span | None, below: dict[str, Totals]) -> Side | None:
    if span is None:
        return None
    total = below[span.id]
    return Side(
        span_id=span.id,
        name=span.model or span.name,
        status=span.status,
        duration_ms=span.duration_ms,
        calls=total.calls,
        usage=total.usage,
        cost_usd=total.cost_usd,
        cost_complete=total.cost_complete,
    )


def _steps(
    pairs: list[Pair], was: dict[str, Totals], now: dict[str, Totals], likeness: Likeness
) -> Iterator[Step]:
    names: list[str] = []
    for pair in pairs:
        names[pair.depth :] = [pair.span.model or pair.span.name]
        differs = _differences(pair, likeness)
        yield Step(
            depth=pair.depth,
            kind=pair.span.kind,
            path=" > ".join(names[1:][-_LONGEST_PATH:] or names),
            change=_state(pair, differs),
            differs=differs,
            old=_side(pair.old, was),
            new=_side(pair.new, now),
            edits=[],
        )


def _differences(pair: Pair, likeness: Likeness) -> list[str]:
    if pair.old is None or pair.new is None:
        return []
    was = _facts(pair.old)
    now = _facts(pair.new)
    # A call that failed has no served name to compare.
    if pair.old.status != "ok" or pair.new.status != "ok":
        del was["model"]
    differs = [name for name in was if likeness.of(was[name]) != likeness.of(now[name])]
    return ["order", *differs] if pair.moved else differs


def _state(pair: Pair, differs: list[str]) -> State:
    if pair.old is None:
        return "added"
    if pair.new is None:
        return "removed"
    return "changed" if differs else "same"


def _partings(steps: list[Step]) -> Iterator[Parting]:
    """Give the differences as they came about: a step's start, what is inside it, and its end."""
    endings: list[tuple[int, Parting]] = []
    for place, step in enumerate(steps):
        while endings and endings[-1][0] >= step.depth:
            yield endings.pop()[1]
        if step.change != "same":
            parting = Parting(place, step.path, (step.differs or [step.change])[0])
            if step.change != "changed" or parting.what in _AT_THE_START:
                yield parting
            else:
                endings.append((step.depth, parting))
    yield from (parting for _, parting in reversed(endings))


def _outermost(steps: list[Step], state: str) -> list[str]:
    """List the paths of the steps in a state, without those that lie inside one of them."""
    paths = []
    listed_depth = None
    for step in steps:
        if listed_depth is not None and step.depth > listed_depth:
            continue
        listed_depth = None
        if step.change == state:
            paths.append(step.path)
            listed_depth = step.depth
    return paths
