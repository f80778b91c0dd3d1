"""`spanloom diff`"""

from pathlib import Path
from typing import Annotated

import typer

from spanloom._cli import options
from spanloom._cli.choosing import with_related
from spanloom._cli.view import open_in_browser, write_page
from spanloom._reports.diff.comparing import Diff, Edit, compare
from spanloom._reports.diff.wording import row_of, summary_lines
from spanloom._reports.formatting import counted
from spanloom._schema.errors import SettingError
from spanloom._terminal import (
    Text,
    local_time,
    one_line,
    print_fitted,
    print_json,
    print_labelled,
    print_line,
    print_wrapped,
)
from spanloom._viewer.page import diff_page

_SIGNS = {
    "same": (" ", ""),
    "changed": ("~", "yellow"),
    "added": ("+", "green"),
    "removed": ("-", "red"),
}
_BRACKETS = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}
_MOST_EDITS = 20


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help=f"The old run. {options.RUN_HELP}")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new run.")],
    full: Annotated[bool, typer.Option("--full", help="Show every changed passage.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write an HTML page.")
    ] = None,
    open_page: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show where two runs part, and what that did to cost and time."""
    if as_json and (output or open_page):
        raise SettingError("give --json or a page, not both")
    (was, others), (now, more) = with_related(old, uri), with_related(new, uri)
    runs = was, now, [*others, *more]
    if output or open_page:
        write_page(output := output or Path("diff.html"), diff_page(*runs).encode())
        print_line(f"Wrote {output}. It holds the passages of prompts and results that differ.")
        if open_page:
            open_in_browser(output)
    elif as_json:
        print_json(compare(*runs))
    else:
        _print(compare(*runs), full)


def _print(found: Diff, full: bool) -> None:
    for label, run in ("Old", found.old), ("New", found.new):
        facts = f"{run.id[:8]} {one_line(run.name)}, {local_time(run.started_at)}"
        print_labelled(label, facts, "dim")
    for label, text in summary_lines(found):
        print_labelled(label, text)
    print()
    lines: list[list[str | Text]] = []
    for row in map(row_of, found.steps):
        sign, style = _SIGNS[row.change]
        name = Text(f"{sign} {'  ' * min(row.depth, 20)}{row.kind} {row.name}", style)
        lines.append(
            [name.append(row.note and f" ({row.note})", "dim"), row.time, row.tokens, row.cost]
        )
    print_fitted(["~  span", ">time", ">tokens", ">cost"], lines, [">tokens", ">time"], 20)
    edits = [(step, edit) for step in found.steps for edit in step.edits]
    for step, edit in edits if full else edits[:_MOST_EDITS]:
        print()
        print_wrapped(f"{one_line(step.path)}: {edit.field}", "bold")
        print_wrapped(_marked(edit), indent=2)
    if not full and len(edits) > _MOST_EDITS:
        print_line(f"\nAnd {counted(len(edits) - _MOST_EDITS, 'more passage')}; --full shows all.")


def _marked(edit: Edit) -> Text:
    """With the brackets of `git diff --word-diff`, so that it reads without colour too."""
    marked = Text()
    for piece in edit.pieces:
        marked.append(_BRACKETS[piece.change].format(piece.text), _SIGNS[piece.change][1])
    return marked
