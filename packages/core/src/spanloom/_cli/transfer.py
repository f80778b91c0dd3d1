"""`spanloom export` and `spanloom import`"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from spanloom._cli import options
from spanloom._cli.filters import NONE, Filters, filtered
from spanloom._plugins import uris
from spanloom._queries import lookup
from spanloom._queries.otlp_files import otlp_file, read_otlp
from spanloom._queries.transfer import Copied, copy_runs
from spanloom._reports.formatting import counted
from spanloom._schema.errors import SettingError, StoreError
from spanloom._schema.sinks import RunQuery, Store
from spanloom._stores.files import naming_the_file
from spanloom._terminal import print_json, print_line, print_note


@filtered
def export(
    output: Annotated[
        str, typer.Option("--output", "-o", help="A .jsonl file, or any store. It is added to.")
    ],
    run: options.OptionalRun = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the .jsonl file, and the runs in it.")
    ] = False,
    filters: Filters = NONE,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Copy runs, whole, to a file or another store."""
    target = uris.normalize(output)
    file = Path(uris.file_of(target) or "") if target.startswith("jsonl:") else None
    if overwrite and file is None:
        raise SettingError("--overwrite replaces only a .jsonl file; `spanloom delete` erases runs")
    with options.selection(run, uri, filters.query) as (source, found):
        if overwrite and not found:
            raise SettingError(f"no run matches, so {output} is left as it is")
        with _replacing(file, source) if file and overwrite else _adding(target, file) as store:
            held_before = store.search(RunQuery()) if file else []
            others = len({each.id for each in held_before} - {each.id for each in found})
            copied = copy_runs(source, store, found)
    if target.startswith("sqlite:") and target.lower().endswith((".json", ".csv", ".html", ".txt")):
        print_note(
            f"{output} is a SQLite database, whatever its name. For JSON Lines, end the name in "
            ".jsonl; see also `spanloom runs --csv` and `spanloom view`"
        )
    if as_json:
        print_json(_as_json(copied) | ({"other_runs": others} if others else {}))
        return
    print_line(f"Exported {counted(copied.copied, 'run')} to {uris.shown(target)}{_rest(copied)}")
    _print_left_out(copied)
    if others:
        held = counted(others, "other run")
        print_line(f"The file was added to: it also holds {held}. --overwrite replaces it.", "bold")


@contextlib.contextmanager
def _adding(target: str, file: Path | None) -> Iterator[Store]:
    """A lock file that was there before belongs to a process that may still write."""
    lock = file and Path(f"{file.resolve()}.lock")
    is_ours = lock is not None and not lock.exists()
    try:
        with lookup.opened(target) as store:
            yield store
    finally:
        if lock and is_ours:
            with contextlib.suppress(OSError):
                lock.unlink()


@contextlib.contextmanager
def _replacing(file: Path, source: Store) -> Iterator[Store]:
    file = file.resolve()
    if Path(getattr(source, "path", "")).resolve() == file:
        raise SettingError(f"{file} is where the runs come from, so it cannot be overwritten")
    with naming_the_file(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            with lookup.opened(draft := Path(folder, "draft.jsonl")) as store:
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
    with contextlib.ExitStack() as stack:
        if path := otlp_file(file):
            source, fault = read_otlp(path, target := stack.enter_context(lookup.opened(uri)))
            found = source.search(RunQuery())
        else:
            source, found = stack.enter_context(options.selection(None, file, RunQuery()))
            target = stack.enter_context(lookup.opened(uri))
        copied = copy_runs(source, target, found, restore=True)
    if as_json:
        print_json(_as_json(copied))
    else:
        print_line(f"Imported {counted(copied.copied, 'run')}{_rest(copied)}")
        _print_left_out(copied)
    if fault:
        raise StoreError(f"{path}: {fault}")


def _as_json(copied: Copied) -> dict[str, int]:
    always = "copied", "already_there"
    return {name: count for name, count in copied._asdict().items() if count or name in always}


def _rest(copied: Copied) -> str:
    return f" ({copied.already_there:,} already there)" if copied.already_there else ""


def _print_left_out(copied: Copied) -> None:
    if copied.deleted:
        runs = counted(copied.deleted, "run")
        print_line(f"Left out {runs} deleted there before. `spanloom import` restores such runs.")
    if copied.of_erased_users:
        print_line(f"Left out {counted(copied.of_erased_users, 'run')} of erased users.")
