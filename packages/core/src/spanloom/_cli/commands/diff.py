"""`spanloom diff`"""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from spanloom._cli import options, selection
from spanloom._cli.commands.view import open_in_browser, write_page
from spanloom._cli.data_formats import print_json
from spanloom._cli.tables import Row, print_fitted
from spanloom._cli.terminal import (
    local_time,
    one_line,
    print_labelled,
    print_line,
    print_wrapped,
    styled,
)
from spanloom._reports.diff.comparison import Diff, Edit, compare
from spanloom._reports.diff.description import DiffRow, row_of, summary_lines
from spanloom._reports.diff.folds import folds
from spanloom._reports.formats import counted
from spanloom._viewer.page import diff_page

_SIGNS = {"same": " ", "changed": "~", "added": "+", "removed": "-"}
_STYLES = {"same": "", "changed": "yellow", "added": "green", "removed": "red"}
_BRACKETS = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}
_MOST_EDITS = 20
_DEEPEST_INDENT = 20


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help=f"The old run. {options.RUN_HELP}")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new run.")],
    full: Annotated[bool, typer.Option("--full", help="Show every step and passage.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write an HTML page.")
    ] = None,
    open_page: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show where two runs differ, and what that did to cost and time."""
    wants_page = output is not None or open_page
    options.refuse_with_json(as_json, "a page", wants_page)
    old_run, old_related = selection.with_related(old, uri)
    new_run, new_related = selection.with_related(new, uri)
    related = old_related + new_related
    if wants_page:
        output = output or Path("diff.html")
        write_page(output, diff_page(old_run, new_run, related).encode())
        print_line(
            f"Wrote {output}. It holds both questions and answers, and the text that differs."
        )
        if open_page:
            open_in_browser(output)
        return
    found = compare(old_run, new_run, related)
    if as_json:
        print_json(found)
    else:
        _print_summary(found)
        print()
        _print_steps(found, full)
        _print_edits(found, full)


def _print_summary(found: Diff) -> None:
    for label, run in ("Old", found.old), ("New", found.new):
        facts = f"{run.id[:8]} {one_line(run.name)}, {local_time(run.started_at)}"
        print_labelled(label, facts, "dim")
    for label, text in summary_lines(found):
        print_labelled(label, text)


def _print_steps(found: Diff, full: bool) -> None:
    rows = list(map(row_of, found.steps))
    lines = list(map(_line, rows))
    folded = [] if full else folds(rows)
    for fold in reversed(folded):
        lines[fold.start : fold.end] = [[styled(f"… {fold.text}", "dim"), "", "", ""]]
    headings = ["~  span", ">time", ">tokens", ">cost"]
    print_fitted(headings, lines, spare=[">tokens", ">time"], narrowest=20)
    if folded:
        print_line("--full shows every step.", "dim")


def _line(row: DiffRow) -> Row:
    indent = "  " * min(row.depth, _DEEPEST_INDENT)
    name = styled(f"{_SIGNS[row.change]} {indent}{row.kind} {row.name}", _STYLES[row.change])
    if row.note:
        name += styled(f" ({row.note})", "dim")
    return [name, row.time, row.tokens, row.cost]


def _print_edits(found: Diff, full: bool) -> None:
    edits = [(step, edit) for step in found.steps for edit in step.edits]
    shown = edits if full else edits[:_MOST_EDITS]
    for step, edit in shown:
        print()
        print_wrapped(f"{one_line(step.path)}: {edit.field}", "bold")
        print_wrapped(_marked(edit), indent=2)
    if len(shown) < len(edits):
        print_line(f"\nAnd {counted(len(edits) - len(shown), 'more passage')}; --full shows all.")


def _marked(edit: Edit) -> Text:
    """Mark what changed as `git diff --word-diff` does, so that it reads without colour too."""
    marked = Text()
    for piece in edit.pieces:
        marked.append(styled(_BRACKETS[piece.change].format(piece.text), _STYLES[piece.change]))
    return marked
