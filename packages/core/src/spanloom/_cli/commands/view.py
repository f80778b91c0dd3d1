"""`spanloom view`"""

import os
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from spanloom._cli import options, selection
from spanloom._cli.data_formats import print_json
from spanloom._cli.terminal import print_line, print_note
from spanloom._queries import lookup
from spanloom._queries.search import session_runs
from spanloom._reports.formats import counted
from spanloom._schema.errors import RunNotFoundError, SettingError
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import Run
from spanloom._viewer.page import render_html, session_page

_HOLDS = {
    True: "It holds the prompts, results and errors as recorded; --no-content leaves them out.",
    False: "It holds names, session ids, times, tokens, costs and error types, "
    "but no prompts, results or error messages.",
}


def view(
    run: options.RunArgument = "last",
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the page.")
    ] = Path("trace.html"),
    open_page: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
    content: Annotated[bool, typer.Option(help="Whether to put in prompts and results.")] = True,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Write this session, as a conversation.")
    ] = None,
    project: Annotated[
        str | None, typer.Option(help="The session's project, if several use its id.")
    ] = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a run, a session, or all runs of a file, as one HTML page that works offline."""
    if session is not None:
        runs = _session(run, session, project, uri)
        page = session_page(runs, content).encode()
    elif project is not None:
        raise SettingError("--project tells sessions apart; give it with --session")
    else:
        runs = _story_or_file(run, uri)
        page = render_html(runs, content=content).encode()
    write_page(output, page)
    _report(output, len(page), runs, content, as_json)
    if open_page:
        open_in_browser(output)


def _session(run: str, session: str, project: str | None, uri: str | None) -> list[Run]:
    if lookup.is_file_reference(run):
        uri = run
    elif run != "last":
        raise SettingError("give a run or --session, not both")
    with selection.open_existing(uri) as store:
        runs = list(lookup.load(store, session_runs(store, session, project)))
    if not runs:
        raise RunNotFoundError(f"the session {session} has just been deleted")
    return runs


def _story_or_file(run: str, uri: str | None) -> list[Run]:
    with selection.matching_runs(run, uri, RunQuery()) as (store, found):
        if not lookup.is_file_reference(run):
            found = lookup.story_of(store, found[0])
        runs = list(lookup.load(store, found))
    if not runs:
        raise RunNotFoundError(f"there are no runs in {run}")
    return runs


def open_in_browser(page: Path) -> None:
    if not webbrowser.open(page.resolve().as_uri()):
        print_note("found no browser to open it in")


def write_page(output: Path, page: bytes) -> None:
    """Write a page for its owner alone, as the store that it comes from is."""
    try:
        # A slip of -o must not destroy the store or the export that was just read.
        if output.suffix.lower() not in (".html", ".htm") and output.is_file():
            raise SettingError(f"{output} exists and is not an .html file; give -o another name")
        if output.is_file():
            output.chmod(0o600)
        with open(output, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(page)
    except OSError as error:
        raise SettingError(f"cannot write {output}: {error.strerror}; give another -o") from None


def _report(output: Path, size: int, runs: list[Run], content: bool, as_json: bool) -> None:
    spans = sum(run.span_count for run in runs)
    if as_json:
        ids = [run.id for run in runs]
        print_json(
            {"path": str(output), "bytes": size, "runs": ids, "spans": spans, "content": content}
        )
    else:
        held = f"{counted(len(runs), 'run')}, {counted(spans, 'span')}"
        print_line(f"Wrote {output} ({size / 1000:,.0f} kB): {held}.\n{_HOLDS[content]}")
