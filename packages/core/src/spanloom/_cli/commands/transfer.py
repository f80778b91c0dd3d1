"""`spanloom export` and `spanloom import`"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from spanloom._cli import options, selection
from spanloom._cli.data_formats import print_json
from spanloom._cli.filters import NO_FILTERS, Filters, filtered
from spanloom._cli.terminal import print_line, print_note
from spanloom._plugins import uris
from spanloom._queries import lookup
from spanloom._queries.transfer import Copied, copy_runs, otlp_file, read_otlp
from spanloom._reports.formats import counted
from spanloom._schema.errors import SettingError, StoreError
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import Store
from spanloom._stores.files import naming_the_file


@filtered
def export(
    output: Annotated[
        str, typer.Option("--output", "-o", help="A .jsonl file, or any store. It is added to.")
    ],
    run: options.OptionalRun = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the .jsonl file, and the runs in it.")
    ] = False,
    filters: Filters = NO_FILTERS,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Copy runs, whole, to a file or another store."""
    target = uris.normalize(output)
    file = None
    if target.startswith("jsonl:"):
        file = Path(uris.file_of(target) or "")
    if overwrite and file is None:
        raise SettingError("--overwrite replaces only a .jsonl file; `spanloom delete` erases runs")
    with selection.matching_runs(run, uri, filters.query) as (source, found):
        if overwrite and not found:
            raise SettingError(f"no run matches, so {output} is left as it is")
        destination = _replacing(file, source) if file and overwrite else _adding(target, file)
        with destination as store:
            others = _count_others(store, found) if file else 0
            copied = copy_runs(source, store, found)
    if target.startswith("sqlite:") and target.lower().endswith((".json", ".csv", ".html", ".txt")):
        print_note(
            f"{output} is a SQLite database, whatever its name. For JSON Lines, end the name in "
            ".jsonl; see also `spanloom runs --csv` and `spanloom view`"
        )
    if as_json:
        counts = _counts(copied)
        if others:
            counts["other_runs"] = others
        print_json(counts)
        return
    print_line(
        f"Exported {counted(copied.copied, 'run')} to {uris.shown(target)}{_already_there(copied)}"
    )
    _print_left_out(copied)
    if others:
        held = counted(others, "other run")
        print_line(f"The file was added to: it also holds {held}. --overwrite replaces it.", "bold")


def _count_others(store: Store, exported: list[RunSummary]) -> int:
    held = {run.id for run in store.search(RunQuery())}
    return len(held - {run.id for run in exported})


@contextlib.contextmanager
def _adding(target: str, file: Path | None) -> Iterator[Store]:
    """Open a store to add to, and leave no lock file beside an export."""
    with contextlib.ExitStack() as stack:
        if file:
            lock = Path(f"{file.resolve()}.lock")
            # One that is there already belongs to a process that may still write.
            if not lock.exists():
                stack.callback(_remove, lock)
        yield stack.enter_context(lookup.opened(target))


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


@contextlib.contextmanager
def _replacing(file: Path, source: Store) -> Iterator[Store]:
    """Open a draft, which takes the file's place once it is complete."""
    file = file.resolve()
    if Path(getattr(source, "path", "")).resolve() == file:
        raise SettingError(f"{file} is where the runs come from, so it cannot be overwritten")
    with naming_the_file(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            draft = Path(folder, "draft.jsonl")
            with lookup.opened(draft) as store:
                yield store
            draft.replace(file)


def import_(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="An exported file, any store, or OTLP JSON.")
    ],
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Add the runs of a file to the store."""
    fault = None
    path = otlp_file(file)
    with contextlib.ExitStack() as stack:
        if path:
            target = stack.enter_context(lookup.opened(uri))
            source, fault = read_otlp(path, target)
            found = source.search(RunQuery())
        else:
            source, found = stack.enter_context(selection.matching_runs(None, file, RunQuery()))
            target = stack.enter_context(lookup.opened(uri))
        copied = copy_runs(source, target, found, restore=True)
    if as_json:
        print_json(_counts(copied))
    else:
        print_line(f"Imported {counted(copied.copied, 'run')}{_already_there(copied)}")
        _print_left_out(copied)
    if fault:
        raise StoreError(f"{path}: {fault}")


def _counts(copied: Copied) -> dict[str, int]:
    always = "copied", "already_there"
    return {name: count for name, count in copied._asdict().items() if count or name in always}


def _already_there(copied: Copied) -> str:
    return f" ({copied.already_there:,} already there)" if copied.already_there else ""


def _print_left_out(copied: Copied) -> None:
    if copied.deleted:
        runs = counted(copied.deleted, "run")
        print_line(f"Left out {runs} deleted there before. `spanloom import` restores such runs.")
    if copied.of_erased_users:
        print_line(f"Left out {counted(copied.of_erased_users, 'run')} of erased users.")
