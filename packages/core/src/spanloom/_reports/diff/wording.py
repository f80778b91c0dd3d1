"""A diff in words, the same for the terminal and the viewer."""

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct

from spanloom._reports.diff.comparing import Diff, Edit, Side, Step, Summary
from spanloom._reports.diff.shares import Change
from spanloom._reports.formats import counted, duration, money
from spanloom._reports.previews import line

_MOST_NAMED = 4
_PARTINGS = {
    "added": "only the new run has this step",
    "removed": "only the old run has this step",
    "settings": "its settings differ",
    "tools": "its tools differ",
}


class Row(Struct, frozen=True):
    depth: int
    kind: str
    name: str
    change: str
    note: str
    time: str
    tokens: str
    cost: str
    edits: list[Edit]


def _both(old: str, new: str) -> str:
    return f"{old} → {new}" if old and new and old != new else old or new


def _signed(amount: float, words: Callable[[float], str]) -> str:
    return f"{'-' if amount < 0 else '+'}{words(abs(amount))}"


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f", and {more:,} more" if more > 0 else "")


def _moved(
    both: str,
    total: Change,
    parts: list[tuple[str | None, float | None]],
    words: Callable[[float], str],
) -> str:
    if total.change is None:
        return f"{both} (the change is not known)"
    share = f", {total.change / total.old:+.0%}" if total.old else ""
    changes = sorted(((amount, key) for key, amount in parts if amount), key=_size)
    named = [
        f"{line(key or 'the rest', 60)} {_signed(amount, words)}"
        for amount, key in changes
        if abs(amount) * 20 >= abs(changes[0][0])
    ]
    return (
        both
        + (f" ({_signed(total.change, words)}{share})" if total.change else " (no change)")
        + (f": {_listed(named)}" if any(key for _, key in changes) else "")
    )


def _size(part: tuple[float, str | None]) -> float:
    return -abs(part[0])


def _steps_of(summary: Summary) -> Iterator[tuple[str, str]]:
    if first := summary.first_difference:
        what = _PARTINGS.get(first.what, f"its {first.what} differs")
        yield "Parts at", f"{line(first.path, 200)}: {what}"
    else:
        yield "Steps", "The runs took the same steps, and no recorded input or result differs."
    for label, paths in ("Added", summary.added), ("Gone", summary.removed):
        if paths:
            counts = Counter(paths).items()
            yield label, _listed([line(path) + f" (x{n})" * (n > 1) for path, n in counts])
    for each in summary.models_changed[:_MOST_NAMED]:
        yield "Model", f"{line(each.old)} → {line(each.new)}, in {counted(each.calls, 'call')}"


def summary_lines(diff: Diff) -> list[tuple[str, str]]:
    """Each with its label."""
    summary, old, new = diff.summary, diff.old, diff.new
    lines = list(_steps_of(summary))
    for side, run, ids in ("old", old, diff.old_runs), ("new", new, diff.new_runs):
        if run.resumes:
            lines.append(("Partial", f"The {side} run resumes one that is not here to count."))
        elif len(ids) > 1:
            resumed = f"The {side} run was resumed {counted(len(ids) - 1, 'time')}."
            lines.append(("Resumed", f"{resumed} Its figures cover all parts, without the waits."))
    if old.status != new.status:
        lines.append(("Status", _both(line(old.status), line(new.status))))
    costs = _both(*(money(run.cost_usd, run.cost_complete) for run in (old, new)))
    times = _both(*(duration(run.duration_ms) or "not ended" for run in (old, new)))
    by_cost = [(share.key, share.cost_usd.change) for share in summary.nodes]
    by_time = [(share.key, share.effect_ms) for share in summary.nodes]
    lines.append(("Cost", _moved(costs, summary.cost_usd, by_cost, money)))
    lines.append(("Time", _moved(times, summary.duration_ms, by_time, duration)))
    return lines


def _cells(side: Side | None) -> tuple[str, str, str, str, str]:
    if side is None:
        return "", "", "", "", ""
    usage = side.usage
    tokens = f"{usage.input_tokens + usage.output_tokens:,}" if usage else "?"
    spent = (tokens, money(side.cost_usd, side.cost_complete)) if side.calls else ("", "")
    return line(side.name), line(side.status), duration(side.duration_ms), *spent


def row_of(step: Step) -> Row:
    name, status, time, tokens, cost = map(_both, _cells(step.old), _cells(step.new))
    shown = [each for each in step.differs if each not in ("status", "model")]
    note = ", ".join([status] * (status != "ok") + shown)
    return Row(step.depth, line(step.kind), name, step.change, note, time, tokens, cost, step.edits)
