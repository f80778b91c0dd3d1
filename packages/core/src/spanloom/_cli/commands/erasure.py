"""`spanloom scrub`, `delete` and `prune`"""

from collections.abc import Sequence
from typing import Annotated

import typer

from spanloom._cli import options, selection
from spanloom._cli.data_formats import print_json
from spanloom._cli.tables import print_fitted
from spanloom._cli.terminal import local_time, print_line, print_note
from spanloom._queries import erasure, lookup, retention
from spanloom._reports.formats import counted
from spanloom._schema.errors import RunNotFoundError, SettingError
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import ErasingStore, Store

_LISTED = 20


def scrub(
    match: Annotated[str, typer.Option(metavar="TEXT", help="The text to remove, in any case.")],
    dry_run: options.DryRun = False,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Remove a text from every run, and from the store's bytes."""
    with selection.open_existing(uri) as store:
        scrubbed = erasure.scrub(store, match, dry_run)
    _report("Would scrub" if dry_run else "Scrubbed", scrubbed.runs, as_json)
    if scrubbed.unfinished:
        say = print_note if as_json else print_line
        say("These runs have not ended, and may write the text again. Repeat this when they have:")
        for run_id in scrubbed.unfinished:
            say(run_id)


def delete(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="Ids, prefixes, or last.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Delete every run of this user.")
    ] = None,
    project: options.Project = None,
    dry_run: options.DryRun = False,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Delete runs, and the text that no other run uses. What comes for them later is dropped."""
    if bool(runs) == bool(user) or (runs and project is not None):
        raise SettingError(
            "say what to delete: some runs, or --user ID with or without --project. "
            "For a whole project: `spanloom prune --keep 0 --project NAME`"
        )
    if any(map(lookup.is_file_reference, runs or ())):
        raise SettingError("to delete a run from a file, give its id, and the file as --uri")
    with selection.open_existing(uri) as store:
        if user:
            found = erasure.delete_user(store, user, project, dry_run)
        else:
            found = _delete_named(store, runs or [], dry_run)
        _note_if_forgetful(store)
    _report("Would delete" if dry_run else "Deleted", found, as_json)
    if not found:
        print_note("no run has exactly that user id; `spanloom cost --by user` lists the ids")


def prune(
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Such as 30d, or a date.")
    ] = None,
    keep: Annotated[int | None, typer.Option(min=0, help="Keep this many of the newest.")] = None,
    content_only: Annotated[
        bool,
        typer.Option(
            "--content-only", help="Remove their content; keep the tree, scores and bill."
        ),
    ] = False,
    project: options.Project = None,
    dry_run: options.DryRun = False,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Delete old runs, or their content. Those still running stay."""
    if older_than is None and keep is None:
        raise SettingError("say what to prune: --older-than 30d, or --keep N")
    before = options.moment(older_than, "--older-than")
    if content_only:
        with selection.open_existing(uri) as store:
            found = retention.to_empty(store, project, before, keep)
            if not dry_run:
                retention.remove_content(store, found)
        _report(f"{'Would remove' if dry_run else 'Removed'} the content of", found, as_json)
        return
    with selection.open_existing(uri) as store:
        found = retention.to_prune(store, project, before, keep)
        if not dry_run:
            retention.prune(store, found)
        if found:
            _note_if_forgetful(store)
    _report("Would delete" if dry_run else "Deleted", found, as_json)


def _delete_named(store: Store, references: list[str], dry_run: bool) -> list[RunSummary]:
    try:
        named = [lookup.find(store, reference, awaited_too=True) for reference in references]
    except RunNotFoundError:
        # This may be the repeat of a command that was cut short, and left the run's text.
        if not dry_run:
            store.delete([])
        raise
    by_id = {run.id: run for run in named}
    if not dry_run:
        store.delete(list(by_id))
    return list(by_id.values())


def _note_if_forgetful(store: Store) -> None:
    if not isinstance(store, ErasingStore):
        print_note(
            "this kind of store does not remember what it has deleted, so it will store what "
            "arrives for that later, as from a run that is still going"
        )


def _report(verb: str, runs: Sequence[RunSummary], as_json: bool) -> None:
    """List the runs without their names, which may hold the very text that is being removed."""
    if as_json:
        print_json([run.id for run in runs])
        return
    if runs:
        rows = ([run.id, local_time(run.started_at), run.status] for run in runs[:_LISTED])
        print_fitted(["id", "started", "status"], rows, ["started"])
    print_line(f"{verb} {counted(len(runs), 'run')}.")
