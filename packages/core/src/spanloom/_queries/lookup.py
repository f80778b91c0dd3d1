"""Read runs back."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Protocol, runtime_checkable

from spanloom import _flush
from spanloom._plugins import uris
from spanloom._reports.stories import stories
from spanloom._runs.assembly import assemble
from spanloom._runs.labels import with_findings
from spanloom._runs.run_info import info_of
from spanloom._schema.errors import RunNotFoundError, SettingError
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.scores import AWAITED
from spanloom._schema.sinks import Store
from spanloom._settings import settings, watchers

Source = Store | uris.Location | None

_MOST_SPANS_INSPECTED = 5000


@runtime_checkable
class _Server(Protocol):
    """The HTTP store, whose module is too slow to load for a check."""

    def finding_kinds(self, run_ids: list[str]) -> dict[str, list[str] | None]: ...

    def story(self, run_id: str) -> list[RunSummary]: ...


@runtime_checkable
class _KnowsResumers(Protocol):
    """A store that finds the run that resumed a paused one without reading any other."""

    def resumers(self, run_ids: Sequence[str]) -> dict[str, str]: ...


def _default_source() -> Store | str:
    if settings.only_watchers_record():
        return watchers.active[-1].store
    sinks = settings.current.sinks
    if sinks is None or settings.chosen_tracking_uri():
        return settings.get_tracking_uri()
    for sink in sinks:
        if isinstance(sink, str | Store):
            return sink
    raise SettingError("none of the configured sinks can be read back; pass uri= to name a store")


@contextlib.contextmanager
def opened(source: Source = None) -> Iterator[Store]:
    """Open a store by its URI, once it holds what this process has recorded."""
    source = _default_source() if source is None else source
    target = source if isinstance(source, Store) else uris.normalize(source)
    _flush.wait_for(target)
    if isinstance(target, Store):
        yield target
    else:
        with contextlib.closing(uris.open_store(target)) as store:
            yield store


def is_file_reference(reference: uris.Location) -> bool:
    """Tell a file from a run's id, which has no dot or slash."""
    return not isinstance(reference, str) or any(mark in reference for mark in "./\\")


def existing(location: uris.Location) -> str:
    """Give the URI of a store, and refuse a file that is not there."""
    uri = uris.normalize(location)
    _flush.wait_for(uri)
    path = uris.file_of(uri)
    if path and not os.path.exists(path):
        raise RunNotFoundError(f"there is no file {path}")
    return uri


def locate(reference: uris.Location, source: Source) -> tuple[str, Source]:
    """Tell which run a reference names, and in which store. A file stands for its newest run."""
    if is_file_reference(reference):
        return "last", existing(reference)
    return str(reference), source


def find(store: Store, reference: str, *, awaited_too: bool = False) -> RunSummary:
    """Find the one run with this id or prefix, or the "last". Raises RunNotFoundError."""
    prefix = reference.strip().lower()
    if not prefix:
        raise RunNotFoundError("name a run: an id, a prefix of one, last, or a file")
    is_last = prefix == "last"
    found = store.search(RunQuery(limit=1) if is_last else RunQuery(id_prefix=prefix, limit=2))
    if awaited_too and not found:
        found = store.search(RunQuery(id_prefix=prefix, status=AWAITED, limit=2))
    path = getattr(store, "path", None)
    where = f" in {path}" if path else ""
    if len(found) > 1:
        raise RunNotFoundError(f"several runs{where} begin with {prefix}; give more of the id")
    if found:
        return found[0]
    if is_last:
        raise RunNotFoundError(f"there are no runs{where}; `spanloom doctor` may tell why")
    raise RunNotFoundError(f"no run{where} begins with {reference}; `spanloom runs` lists them")


def load(store: Store, summaries: Iterable[RunSummary], content: bool = True) -> Iterator[Run]:
    """Read whole runs, one at a time. Without content, they have no findings."""
    for summary in summaries:
        # Another process may have deleted the run meanwhile.
        events = store.events(summary.id, content=content)
        if events:
            run = assemble(events, summary.resumes)
            yield with_findings(run) if content else run


def finding_kinds(store: Store, runs: Sequence[RunSummary]) -> dict[str, list[str] | None]:
    """List the kinds of each run's findings, or give None for a run too large to inspect."""
    small = [run for run in runs if run.span_count <= _MOST_SPANS_INSPECTED]
    found: dict[str, list[str] | None] = dict.fromkeys(run.id for run in runs)
    if isinstance(store, _Server):
        return found | store.finding_kinds([run.id for run in small])
    for run in load(store, small):
        found[run.id] = sorted({finding.kind for finding in run.findings})
    return found


def story_of(store: Store, run: RunSummary) -> list[RunSummary]:
    """Find a run, the paused runs that led to it, and those that resumed it."""
    if isinstance(store, _Server) and run.status == "paused":
        story = store.story(run.id)
        if story:
            return story
    known = {run.id: run}
    earliest = run
    while earliest.resumes and earliest.resumes not in known:
        found = _with_id(store, earliest.resumes)
        if not found:
            break
        earliest = found[0]
        known[earliest.id] = earliest
    known |= {each.id: each for each in _resumes_after(store, run)}
    return next(story for story in stories(known.values()) if run.id in [r.id for r in story])


def resumers(store: Store, runs: Sequence[RunSummary]) -> dict[str, str]:
    """For each of these runs that paused and was resumed, find the run that resumed it."""
    paused = [run for run in runs if run.status == "paused"]
    if not paused:
        return {}
    if isinstance(store, _KnowsResumers):
        return store.resumers([run.id for run in paused])
    since = min(run.started_at for run in paused)
    found: dict[str, str] = {}
    for project, session_id in {(run.project, run.session_id) for run in paused}:
        later = _resumers_since(store, project, session_id, since)
        found |= {run.resumes: run.id for run in later if run.resumes}
    return found


def _resumers_since(
    store: Store, project: str, session_id: str | None, since: datetime
) -> list[RunSummary]:
    later = store.search(RunQuery(project=project, session_id=session_id, since=since))
    return [run for run in later if run.resumes]


def _with_id(store: Store, run_id: str) -> list[RunSummary]:
    return store.search(RunQuery(id_prefix=run_id, limit=1))


def _resumes_after(store: Store, run: RunSummary) -> Iterator[RunSummary]:
    """Find later runs that resume another. Those of this run's story are all among them."""
    while run.status == "paused":
        # A store names one resumer, but each line of work that paused may have its own.
        if not isinstance(store, _KnowsResumers) or _count_pauses(store, run) > 1:
            yield from _resumers_since(store, run.project, run.session_id, run.started_at)
            return
        resumer_id = store.resumers([run.id]).get(run.id)
        found = _with_id(store, resumer_id) if resumer_id else []
        if not found:
            return
        run = found[0]
        yield run


def _count_pauses(store: Store, run: RunSummary) -> int:
    threads = info_of(store.events(run.id, content=False)).threads
    return len({thread.key for thread in threads if thread.paused})


def get_run(run: uris.Location, *, uri: Source = None) -> Run:
    """Read the run with this id or unique prefix, the "last" one, or the newest in this file."""
    reference, source = locate(run, uri)
    with opened(source) as store:
        for found in load(store, [find(store, reference)]):
            return found
    raise RunNotFoundError(f"the run {run} has just been deleted")
