"""A comparison as text for a terminal, or as Markdown in which recorded text stays text."""

from collections.abc import Callable, Iterator

from spanloom.cli import print_line, print_table
from spanloom.reports import code_span, counted, duration, money, shortened
from spanloom_evals._comparison import Comparison, Figures, Moves, WorseCase
from spanloom_evals._trials import Trial
from spanloom_evals._words import figure

DiffCommand = Callable[[WorseCase], str]

_HEADINGS = ["", "old", "new", "change", "95% interval", "verdict"]
_MOST_CASES = 10
_LONGEST_LINE = 300
_NO_SCORES = "There is no score to compare, so the answers are not checked."


def print_text(comparison: Comparison, diff_command: DiffCommand) -> None:
    headings = ["~", *(f">{heading}" for heading in _HEADINGS[1:-1]), _HEADINGS[-1]]
    print_table(headings, rows(comparison, str))
    if comparison.worse_cases:
        print()
        print_line(f"{counted(len(comparison.worse_cases), 'case')} got worse:", "bold")
    for case in comparison.worse_cases[:_MOST_CASES]:
        print()
        print_line(_one_line(f"{case.case}: {_falls(case)}"), "bold")
        for label, text in _details(case):
            print_line(f"  {label:<5}  {_one_line(text)}")
        print_line(f"  {diff_command(case)}")
    print()
    for line in _notes(comparison):
        print_line(line)
    for problem in comparison.problems:
        print_line(f"{_one_line(problem)}.", "red")
    print_line(f"Comparison {_outcome(comparison)}.", "bold")


def markdown(comparison: Comparison, diff_command: DiffCommand) -> Iterator[str]:
    yield f"### Spanloom comparison {_outcome(comparison)}"
    yield ""
    for problem in comparison.problems:
        yield f"- {code_span(problem)}"
    if comparison.problems:
        yield ""
    yield f"| {' | '.join(_HEADINGS)} |"
    yield "|---|--:|--:|--:|--:|---|"
    for row in rows(comparison, _cell):
        # Two dollar signs on a line would enclose mathematics.
        cells = [code_span(cell) if cell.startswith(("$", "at least")) else cell for cell in row]
        yield f"| {' | '.join(cells)} |"
    if comparison.worse_cases:
        yield ""
        yield f"**{counted(len(comparison.worse_cases), 'case')} got worse**"
        yield ""
    for case in comparison.worse_cases[:_MOST_CASES]:
        yield f"- {code_span(case.case)}: {code_span(_falls(case))}"
        for label, text in _details(case):
            yield f"  - {label}: {code_span(text)}"
        yield f"  - {code_span(diff_command(case))}"
    for line in _notes(comparison):
        yield ""
        yield line


def _cell(text: str) -> str:
    # A bar would end the cell even inside a code span.
    return code_span(text).replace("|", "\u00a6")


def _one_line(text: str) -> str:
    return shortened(" ".join(text.split()), _LONGEST_LINE)


def _outcome(comparison: Comparison) -> str:
    return f"{'passed' if comparison.passed else 'failed'}: {counted(comparison.cases, 'case')}"


def _notes(comparison: Comparison) -> Iterator[str]:
    hidden = len(comparison.worse_cases) - _MOST_CASES
    if hidden > 0:
        yield f"{counted(hidden, 'more case')} got worse, and `--json` lists all."
    if comparison.passed and not comparison.scores:
        yield _NO_SCORES


def rows(comparison: Comparison, quote: Callable[[str], str]) -> Iterator[list[str]]:
    """Give the table's rows, with the user's own words passed through `quote`."""
    old = comparison.old
    new = comparison.new
    for name, score in comparison.scores.items():
        means = [figure(score.old), figure(score.new), figure(score.new - score.old, "+")]
        bounds = f"{figure(score.low, '+')} to {figure(score.high, '+')}"
        yield [quote(name), *means, bounds, score.verdict]
    for name in old.labels | new.labels:
        before = old.labels.get(name, {})
        after = new.labels.get(name, {})
        for label in list(before | after)[:_MOST_CASES]:
            counts = [f"{before.get(label, 0):,}", f"{after.get(label, 0):,}"]
            yield [quote(f"{name}={label}"), *counts, "", "", ""]

    costs = [money(side.cost_usd, side.cost_complete) for side in (old, new)]
    is_known = old.cost_complete and new.cost_complete
    yield ["cost", *costs, _change(old.cost_usd, new.cost_usd) if is_known else "", "", ""]
    tokens = [figure(side.tokens) for side in (old, new)]
    yield ["tokens", *tokens, _change(old.tokens, new.tokens), "", ""]
    times = [duration(side.mean_duration_ms) or "unknown" for side in (old, new)]
    yield ["mean time", *times, _change(old.mean_duration_ms, new.mean_duration_ms), "", ""]
    yield ["failed", _failed(old), _failed(new), "", "", ""]


def _change(old: float | None, new: float | None) -> str:
    return f"{new / old - 1:+.0%}" if old and new is not None else ""


def _failed(side: Figures) -> str:
    return f"{side.failed_trials:,} of {side.trials:,}"


def moves(scores: Moves) -> str:
    return ", ".join(f"{name} {figure(was)} → {figure(now)}" for name, (was, now) in scores.items())


def _falls(case: WorseCase) -> str:
    return moves(case.scores) or "it fails"


def _details(case: WorseCase) -> list[tuple[str, str]]:
    return [("input", case.old.input or ""), ("old", said(case.old)), ("new", said(case.new))]


def said(trial: Trial) -> str:
    return f"(failed) {trial.error}" if trial.error else trial.answer or "(no answer)"
