"""Find the store and the runs that a command's arguments name."""

import contextlib
from collections.abc import Iterator

from spanloom._cli.terminal import one_line, print_note
from spanloom._queries import lookup
from spanloom._reports.stories import ABSENT
from spanloom._runs.run_info import info_of
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.sinks import Store
from spanloom._stores.queries import queryable


def existing_uri(uri: str | None) -> str | None:
    """Check the value of `--uri`, so that a mistyped path does not read as an empty store."""
    if uri is None:
        return None
    return lookup.existing(uri)


def open_existing(uri: str | None) -> contextlib.AbstractContextManager[Store]:
    """Open the store that `--uri` names, or else the default one."""
    return lookup.opened(existing_uri(uri))


@contextlib.contextmanager
def scope(run: str | None, uri: str | None, wanted: RunQuery) -> Iterator[tuple[Store, RunQuery]]:
    """Open the store or file, and give the query for the one `run` or for the `wanted` ones."""
    if run is not None and lookup.is_file_reference(run):
        uri = run
        run = None
    if run is not None and wanted != RunQuery():
        raise SettingError("give a run or filters, not both")
    with open_existing(uri) as store:
        if run is not None:
            wanted = RunQuery(id_prefix=lookup.find(store, run).id)
        yield store, wanted


@contextlib.contextmanager
def matching_runs(
    run: str | None, uri: str | None, wanted: RunQuery
) -> Iterator[tuple[Store, list[RunSummary]]]:
    """Open the store or file, and list the runs in `scope`."""
    with scope(run, uri, wanted) as (store, query):
        yield store, queryable(store).search(query)


def read_runs(run: str | None, uri: str | None, wanted: RunQuery | None = None) -> list[Run]:
    """Read the run that a RUN argument names, or the matching runs of a file or store.

    The newest comes first.
    """
    with matching_runs(run, uri, wanted or RunQuery()) as (store, found):
        return list(lookup.load(store, found))


def one_run(reference: str, uri: str | None) -> Run:
    """Read one run. Of a file with several that is the newest, and a note says so."""
    if not lookup.is_file_reference(reference):
        return lookup.get_run(reference, uri=existing_uri(uri))
    with open_existing(reference) as store:
        run = lookup.get_run("last", uri=store)
        count = len(store.search(RunQuery()))
    if count > 1:
        print_note(
            f"{reference} holds {count:,} runs; this is the newest, {run.id[:8]} "
            f"{one_line(run.name)}. `spanloom runs --uri FILE` lists them; to choose one, give "
            "its id and --uri FILE"
        )
    return run


def with_related(reference: str, uri: str | None) -> tuple[Run, list[Run]]:
    """Read one run and the others of its story: those that it resumes, and that resume it."""
    run = one_run(reference, uri)
    if not (lookup.is_file_reference(reference) or run.resumes or run.status == "paused"):
        return run, []
    _, source = lookup.locate(reference, existing_uri(uri))
    with lookup.opened(source) as store:
        others = [each for each in lookup.story_of(store, run) if each.id != run.id]
        related = list(lookup.load(store, others))
        first = min([run, *related], key=lambda each: each.started_at)
        threads = info_of(store.events(first.id, content=False)).threads
    # An export may hold a resume without the run that paused.
    if not first.resumes and any(thread.resumed for thread in threads):
        first.resumes = ABSENT
    return run, related


def nothing_found(noun: str, store: Store, is_filtered: bool) -> str:
    """Say that nothing was found, and where: a newcomer is often just in another folder."""
    path = getattr(store, "path", None)
    where = f" in {path}" if path else ""
    if is_filtered and store.search(RunQuery(limit=1)):
        return f"No {noun}{where} match. `spanloom runs` lists what there is."
    return (
        f"No {noun} found{where}.\n"
        "`spanloom demo` makes some. If you expected your own, `spanloom doctor` may tell why."
    )
