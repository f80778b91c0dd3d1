"""A diff in words, the same for the terminal and the viewer."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

from spanloom._reports.diff.comparison import Diff, Edit, Side, State, Step, Summary
from spanloom._reports.diff.shares import Change
from spanloom._reports.formats import counted, duration, money
from spanloom._reports.previews import line

_MOST_NAMED = 4
# No two runs take the same time, so a step's time differs only if it passes both of these.
_LEAST_TIME_FACTOR = 2
_LEAST_TIME_MS = 500
_PARTINGS = {
    "added": "only the new run has this step",
    "removed": "only the old run has this step",
    "settings": "its settings differ",
    "tools": "its tools differ",
}


class DiffRow(Struct, frozen=True):
    """A step, with the old and the new figure in each cell."""

    depth: int
    kind: str
    name: str
    change: State
    note: str
    time: str
    tokens: str
    cost: str
    edits: list[Edit]
    old_span_id: str | None
    new_span_id: str | None


class _Cells(NamedTuple):
    name: str = ""
    status: str = ""
    time: str = ""
    tokens: str = ""
    cost: str = ""


def summary_lines(diff: Diff) -> list[tuple[str, str]]:
    """Sum up a diff in a few lines, each with its label."""
    return [*_step_lines(diff.summary), *_story_lines(diff), *_figure_lines(diff)]


def row_of(step: Step) -> DiffRow:
    """Put a step into words. One that did the same work has changed if its figures have."""
    cells = _cells_of_both(step)
    # The cells show these two.
    notes = [field for field in step.differs if field not in ("status", "model")]
    change = step.change
    if change == "same" and step.old and step.new:
        notes = list(_changed_figures(step.old, step.new))
        change = "changed" if notes else "same"
    if cells.status != "ok":
        notes.insert(0, cells.status)
    return DiffRow(
        depth=step.depth,
        kind=line(step.kind),
        name=cells.name,
        change=change,
        note=", ".join(notes),
        time=cells.time,
        tokens=cells.tokens,
        cost=cells.cost,
        edits=step.edits,
        old_span_id=step.old.span_id if step.old else None,
        new_span_id=step.new.span_id if step.new else None,
    )


def _changed_figures(old: Side, new: Side) -> Iterator[str]:
    if old.duration_ms is not None and new.duration_ms is not None:
        shorter, longer = sorted((old.duration_ms, new.duration_ms))
        if longer >= max(shorter * _LEAST_TIME_FACTOR, shorter + _LEAST_TIME_MS):
            yield "time"
    was = _cells(old)
    now = _cells(new)
    if was.tokens != now.tokens:
        yield "tokens"
    if was.cost != now.cost:
        yield "cost"


def _cells_of_both(step: Step) -> _Cells:
    was = _cells(step.old)
    now = _cells(step.new)
    if step.old and step.new:
        was, now = _with_zeros(was, now), _with_zeros(now, was)
    return _Cells(*map(_both, was, now))


def _with_zeros(cells: _Cells, other: _Cells) -> _Cells:
    """Say that a side spent nothing, where the other's figure alone would read as that of both."""
    if other.tokens and not cells.tokens:
        cells = cells._replace(tokens="0")
    if other.cost and not cells.cost:
        cells = cells._replace(cost=money(0))
    return cells


def _cells(side: Side | None) -> _Cells:
    if side is None:
        return _Cells()
    cells = _Cells(line(side.name), line(side.status), duration(side.duration_ms))
    if side.calls or side.cost_usd:
        cells = cells._replace(cost=money(side.cost_usd, side.cost_complete))
    if not side.calls:
        return cells
    usage = side.usage
    tokens = f"{usage.input_tokens + usage.output_tokens:,}" if usage else "?"
    return cells._replace(tokens=tokens)


def _step_lines(summary: Summary) -> Iterator[tuple[str, str]]:
    first = summary.first_difference
    if first:
        what = _PARTINGS.get(first.what, f"its {first.what} differs")
        yield "Steps", f"The first difference is at {line(first.path, 200)}: {what}."
    else:
        yield "Steps", "The runs took the same steps, and no recorded input or result differs."
    for label, paths in ("Added", summary.added), ("Gone", summary.removed):
        counts = Counter(paths).items()
        if counts:
            yield label, _listed([f"{line(p)} (x{n})" if n > 1 else line(p) for p, n in counts])
    for each in summary.models_changed[:_MOST_NAMED]:
        yield "Model", f"{line(each.old)} → {line(each.new)}, in {counted(each.calls, 'call')}"


def _story_lines(diff: Diff) -> Iterator[tuple[str, str]]:
    for side, run, ids in ("old", diff.old, diff.old_runs), ("new", diff.new, diff.new_runs):
        if run.resumes:
            yield "Partial", f"The {side} run resumes one that is not here to count."
        elif len(ids) > 1:
            resumed = f"The {side} run was resumed {counted(len(ids) - 1, 'time')}."
            yield "Resumed", f"{resumed} Its figures cover all parts, without the waits."
    if diff.old.status != diff.new.status:
        yield "Status", _both(line(diff.old.status), line(diff.new.status))


def _figure_lines(diff: Diff) -> Iterator[tuple[str, str]]:
    summary = diff.summary
    runs = diff.old, diff.new
    costs = _both(*(money(run.cost_usd, run.cost_complete) for run in runs))
    by_cost = {share.key: share.cost_usd.change or 0 for share in summary.nodes}
    yield "Cost", f"{costs} {_explained(summary.cost_usd, by_cost, money)}"
    times = _both(*(duration(run.duration_ms) or "not ended" for run in runs))
    by_time = {share.key: share.effect_ms or 0 for share in summary.nodes}
    yield "Time", f"{times} {_explained(summary.duration_ms, by_time, duration)}"


def _explained(total: Change, parts: dict[str | None, float], words: Callable[[float], str]) -> str:
    """Say by how much a figure changed, and which nodes or agents account for that."""
    if total.change is None:
        return "(the change is not known)"
    if not total.change:
        said = "(no change)"
    elif total.old:
        said = f"({_signed(total.change, words)}, {total.change / total.old:+.0%})"
    else:
        said = f"({_signed(total.change, words)})"

    changed = sorted((key for key in parts if parts[key]), key=lambda key: -abs(parts[key]))
    if not any(changed):
        return said
    largest = abs(parts[changed[0]])
    notable = [key for key in changed if abs(parts[key]) * 20 >= largest]
    named = [f"{line(key or 'the rest', 60)} {_signed(parts[key], words)}" for key in notable]
    return f"{said}: {_listed(named)}"


def _both(old: str, new: str) -> str:
    if old and new and old != new:
        return f"{old} → {new}"
    return old or new


def _signed(amount: float, words: Callable[[float], str]) -> str:
    sign = "-" if amount < 0 else "+"
    return sign + words(abs(amount))


def _listed(items: list[str]) -> str:
    listed = ", ".join(items[:_MOST_NAMED])
    if len(items) > _MOST_NAMED:
        listed += f", and {len(items) - _MOST_NAMED:,} more"
    return listed
