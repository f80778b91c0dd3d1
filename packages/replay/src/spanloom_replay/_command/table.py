"""A row for each replayed run: as text, Markdown or JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Self

from msgspec import Struct

from spanloom import Run
from spanloom.cli import print_json, print_line, print_table
from spanloom.reports import code_span, money

_PASSING = ("matched", "forked")
_MOST_IN_A_COMMENT = 50
_COLUMNS = ("run", "~name", "result", ">calls", ">was", ">cost", ">was", "~where")


class Measures(Struct, frozen=True):
    """The figures of one run."""

    id: str
    status: str
    calls: int
    cost_usd: float | None
    cost_complete: bool
    answer: str | None

    @classmethod
    def of(cls, run: Run) -> Self:
        made = [s for s in run.spans if s.kind == "model"]
        # A call that a limit refused, or at which the replay stopped, was never made.
        calls = sum(not (s.billing and s.billing.free in ("not sent", "refused")) for s in made)
        return cls(run.id, run.status, calls, run.cost_usd, run.cost_complete, run.answer)


class Row(Struct, frozen=True):
    """How the replay of one run went."""

    id: str
    name: str
    result: str
    detail: str | None
    original: Measures
    replay: Measures | None


class _Sum(Struct, frozen=True):
    calls: int
    cost_usd: float | None
    cost_complete: bool


def _sum(runs: list[Measures]) -> _Sum:
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    complete = all(run.cost_complete for run in runs)
    return _Sum(sum(run.calls for run in runs), sum(costs) if costs else None, complete)


def _totals(rows: list[Row]) -> tuple[_Sum, _Sum]:
    """Add up the replays, and the originals that they stand against."""
    replays = [row.replay for row in rows if row.replay]
    return _sum(replays), _sum([row.original for row in rows if row.replay])


def has_passed(rows: list[Row]) -> bool:
    return bool(rows) and all(row.result in _PASSING for row in rows)


def _headline(rows: list[Row]) -> str:
    if not rows:
        return "failed: no run matches"
    counts = ", ".join(f"{n:,} {result}" for result, n in Counter(r.result for r in rows).items())
    return f"{'passed' if has_passed(rows) else 'failed'}: {counts}"


def _cells(now: Measures | _Sum | None, was: Measures | _Sum) -> list[str]:
    cost = money(now.cost_usd, now.cost_complete) if now else ""
    calls = f"{now.calls:,}" if now else ""
    return [calls, f"{was.calls:,}", cost, money(was.cost_usd, was.cost_complete)]


def _where(row: Row) -> str:
    return (row.detail or "").partition("\n")[0].rstrip(":")


def show(rows: list[Row], form: str) -> None:
    """Print the rows as `text`, `markdown` or `json`."""
    if form == "json":
        now, was = _totals(rows)
        total = {"original": was, "replay": now}
        print_json({"passed": has_passed(rows), "runs": rows, "total": total})
    elif form == "markdown":
        print_line("\n".join(_markdown(rows)))
    else:
        _print(rows)


def _print(rows: list[Row]) -> None:
    for row in rows:
        if row.result in _PASSING:
            continue
        print_line(f"{row.id[:8]} {row.result}", "bold")
        print_line("".join(f"  {line}\n" for line in (row.detail or "").splitlines()))
    lines = [
        [row.id[:8], row.name, row.result, *_cells(row.replay, row.original), _where(row)]
        for row in rows
    ]
    if sum(row.replay is not None for row in rows) > 1:
        lines.append(["", "all that ran", "", *_cells(*_totals(rows)), ""])
    if lines:
        print_table(_COLUMNS, lines)
    print_line(f"Replay {_headline(rows)}.", "bold")


def _cell(text: str) -> str:
    # A bar would end the cell even inside a code span.
    return text and code_span(text).replace("|", "\u00a6")


def _markdown(rows: list[Row]) -> Iterator[str]:
    yield f"### Spanloom replay {_headline(rows)}\n"
    if not rows:
        return
    yield "| " + " | ".join(column.lstrip("~>") for column in _COLUMNS) + " |"
    yield "|" + "|".join("--:" if column[0] == ">" else "---" for column in _COLUMNS) + "|"
    for row in sorted(rows, key=lambda row: row.result in _PASSING)[:_MOST_IN_A_COMMENT]:
        result = row.result if row.result in _PASSING else f"**{row.result}**"
        measures = map(_cell, _cells(row.replay, row.original))
        cells = [_cell(row.id[:8]), _cell(row.name), result, *measures, _cell(_where(row))]
        yield f"| {' | '.join(cells)} |"
    yield f"| | all that ran | | {' | '.join(map(_cell, _cells(*_totals(rows))))} | |"
    if len(rows) > _MOST_IN_A_COMMENT:
        yield f"\nAnd {len(rows) - _MOST_IN_A_COMMENT:,} more."
