"""A run on a terminal: its outcome, its tree and its conversation."""

import sys
from collections.abc import Iterator

from rich.text import Text

from spanloom._cli.tables import Row, print_fitted, token_cells
from spanloom._cli.terminal import (
    local_time,
    one_line,
    print_labelled,
    print_line,
    print_wrapped,
    status_text,
    styled,
)
from spanloom._reports.account import Cause, account, cause_of
from spanloom._reports.costs import finding_costs, inclusive_totals
from spanloom._reports.formats import counted, duration, money, tokens
from spanloom._reports.notes import footnotes, score_text, span_notes, story_note
from spanloom._reports.previews import error_text
from spanloom._reports.stories import Story
from spanloom._reports.transcript import transcript
from spanloom._runs.dialogue import as_text
from spanloom._runs.totals import Totals, is_paid_for, totals
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run
from spanloom._schema.span import Span

_KIND_STYLES = {"agent": "magenta", "handoff": "magenta", "model": "blue", "tool": "cyan"}
_TRACEBACK_LINES = 12
_DEEPEST_INDENT = 20
_NARROWEST_TREE = 50
_MOST_FINDINGS = 8
_MOST_SCORES = 10
_MOST_ACCOUNT_LINES = 20


def print_run(run: Run, full: bool = False, earlier: Story = ()) -> None:
    """Print a run as `spanloom show` does. `earlier` holds the paused runs that it resumes."""
    tree = Tree(run.spans)
    story = [*earlier, run]
    _print_heading(run)
    _print_labels(run)
    if earlier:
        print_wrapped(story_note(story), "dim")
    cause = cause_of(run, tree)
    if cause:
        _print_cause(cause, run.status, full)
    _print_findings(run, full)
    _print_account(story, full)
    _print_scores(run, full)
    print()
    columns = ["~span", ">time", ">tokens in", ">out", ">cost"]
    print_fitted(columns, _tree_rows(run, tree), [">out", ">tokens in"], _NARROWEST_TREE)
    _print_notes(run)
    if full:
        _print_transcript(tree)


def _print_heading(run: Run) -> None:
    figures = []
    if run.duration_ms is not None:
        figures.append(duration(run.duration_ms))
    if any(span.kind == "model" for span in run.spans):
        figures.append(f"tokens {tokens(run.usage)}")
    if totals(run.spans).has_spent:
        figures.append(f"cost {money(run.cost_usd, run.cost_complete)}")
    if run.status == "ok" and run.error_count:
        figures.append(f"recovered from {counted(run.error_count, 'error')}")
    heading = styled(one_line(run.name), "bold") + "  " + status_text(run.status)
    for figure in figures:
        heading += styled(f"  {figure}")
    print_wrapped(heading)


def _print_labels(run: Run) -> None:
    facts = [f"run {run.id}", local_time(run.started_at), f"project {run.project}"]
    if run.user_id:
        facts.append(f"user {run.user_id}")
    if run.session_id:
        facts.append(f"session {run.session_id}")
    if run.release:
        facts.append(f"release {run.release}")
    if run.resumes:
        facts.append(f"resumes {run.resumes[:8]}")
    if run.tags:
        facts.append(f"tags {as_text(run.tags)}")
    if run.metadata:
        facts.append(f"metadata {as_text(run.metadata)}")
    print_wrapped(one_line(", ".join(facts), 1000), "dim")


def _print_cause(cause: Cause, status: str, full: bool) -> None:
    place = cause.place
    if len(cause.path) > 1:
        place += f" ({' > '.join(cause.path)})"
    print()
    print_wrapped(one_line(place), "bold")
    print_wrapped(one_line(cause.error, 1000), "red" if status == "error" else "yellow")
    lines = (cause.traceback or "").splitlines()
    if not full:
        lines = [line[:300] for line in lines]
        if len(lines) > _TRACEBACK_LINES:
            lines = ["Traceback, last lines (--full shows all):", *lines[-_TRACEBACK_LINES:]]
    print_line("\n".join(f"  {line}" for line in lines), "dim")
    print()


def _print_findings(run: Run, full: bool) -> None:
    shown = run.findings if full else run.findings[:_MOST_FINDINGS]
    for finding, spent in zip(shown, finding_costs([run]), strict=False):
        kind = styled(one_line(finding.kind), "bold yellow")
        print_wrapped(kind + styled(f": {one_line(finding.message, 1000)}"))
        print_wrapped(spent.total, indent=2)
        if full:
            for call in spent.calls:
                facts = filter(None, [call.span_id, call.name, call.time, call.cost])
                print_wrapped("  ".join(map(one_line, facts)), "dim", indent=4)
        print_wrapped(one_line(finding.advice or "", 1000), "dim", indent=2)
    left_out = len(run.findings) - len(shown)
    if left_out:
        print_line(f"And {counted(left_out, 'more finding')}; --full shows all.", "dim")
    if shown:
        print()


def _print_account(story: Story, full: bool) -> None:
    """Print the questions, pauses and answers. Of very many, print the first and the last."""
    lines = [line for line in account(story) if line.label != "Cause"]
    half = _MOST_ACCOUNT_LINES // 2
    left_out = range(0) if full else range(half, len(lines) - half)
    for place, line in enumerate(lines):
        if place not in left_out:
            said = line.said
            if not full:
                said = one_line(said, 1000 if line.place else 300)
            print_labelled(line.label, said, "yellow" if line.label == "Pause" else "")
        elif place == half:
            print_labelled("", f"({counted(len(left_out), 'more line')}; --full shows all)", "dim")


def _print_scores(run: Run, full: bool) -> None:
    shown = run.scores if full else run.scores[-_MOST_SCORES:]
    left_out = len(run.scores) - len(shown)
    if left_out:
        print_line(f"Score     {counted(left_out, 'earlier score')}; --full shows all.", "dim")
    for score in shown:
        said = score_text(score, run)
        print_labelled("Score", said if full else one_line(said))


def _print_notes(run: Run) -> None:
    notes = footnotes(run)
    if notes:
        print()
        print_wrapped("\n".join(one_line(note, 1000) for note in notes), "dim")


def _tree_rows(run: Run, tree: Tree) -> Iterator[Row]:
    """Give a row for each span, and one below it for an error that was raised there."""
    if (sys.stdout.encoding or "utf-8").lower().startswith("utf"):
        corner, fork, upright = "└─ ", "├─ ", "│  "
    else:
        corner, fork, upright = "`- ", "|- ", "|  "
    blank = "   "
    inclusive = inclusive_totals(run, tree)
    guides: list[str] = []
    for span, depth in tree.walk():
        prefix = ""
        if span.parent_id is not None and depth:
            is_last = tree.children(tree.by_id[span.parent_id])[-1] is span
            del guides[depth - 1 :]
            prefix = "".join(guides[-_DEEPEST_INDENT:]) + (corner if is_last else fork)
            guides.append(blank if is_last else upright)
        name = styled(prefix, "dim") + _label(span)
        yield [name, duration(span.duration_ms), *_figures(span, inclusive[span.id])]

        children = tree.children(span)
        if _has_own_error(span, children):
            prefix = "".join(guides[-_DEEPEST_INDENT - 1 :]) + (upright if children else blank)
            yield [styled(prefix, "dim") + styled(one_line(error_text(span.error)), "red")]


def _figures(span: Span, total: Totals) -> Row:
    """Return the tokens and cost of a span. A sum of the calls under it is dimmed."""
    if not total.has_spent:
        return ["", "", ""]
    counts = token_cells(total.usage, unknown="?") if total.calls else ["", ""]
    cells = [*counts, money(total.cost_usd, total.cost_complete)]
    style = "" if is_paid_for(span) else "dim"
    return [styled(cell, style) for cell in cells]


def _has_own_error(span: Span, children: list[Span]) -> bool:
    """Tell whether the span's error was raised there, and did not just pass through."""
    if span.status != "error" or span.error is None:
        return False
    below = {(child.error.type, child.error.message) for child in children if child.error}
    return (span.error.type, span.error.message) not in below


def _label(span: Span) -> Text:
    label = styled(one_line(span.kind), _KIND_STYLES.get(span.kind, "dim"))
    label += styled(f" {one_line(span.model or span.name)}")
    notes = span_notes(span)
    if notes:
        label += styled(f" ({one_line(', '.join(notes))})", "dim")
    if span.status != "ok":
        label += styled(" ") + status_text(span.status)
    return label


def _print_transcript(tree: Tree) -> None:
    speaker = None
    for entry in transcript(tree):
        if entry.span is not speaker:
            speaker = entry.span
            print()
            print_wrapped(_label(speaker) + styled(_owner_note(speaker, tree), "dim"))
        print_labelled(entry.label, entry.text, "dim" if entry.is_detail else "", indent=2)


def _owner_note(span: Span, tree: Tree) -> str:
    """Name the agent that a span is in, or else the node."""
    for kind in "agent", "node":
        for ancestor in tree.ancestors(span):
            if ancestor.kind == kind:
                return f"  in {kind} {one_line(ancestor.name)}"
    return ""
