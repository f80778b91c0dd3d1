"""Remove the content of old runs, and keep a store within its ages."""

import itertools
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from spanloom._queries import erasure
from spanloom._queries.search import each_found
from spanloom._runs.content import without_content
from spanloom._runs.days import read_age
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import Store

_RUNS_A_STEP = 2000
_ROUNDS_AN_AGE = 24
_LONGEST_PAUSE_SECONDS = 3600
_RETRY_SECONDS = 60


def to_empty(
    store: Store, project: str | None, before: datetime | None, keep: int | None
) -> list[RunSummary]:
    """List the runs that `erasure.to_prune` would, as far as they still have content."""
    newest = {run.id for run in store.search(RunQuery(project=project, limit=keep))} if keep else ()
    return [run for run in _with_content(store, project, before) if run.id not in newest]


def _with_content(
    store: Store, project: str | None, before: datetime | None
) -> Iterator[RunSummary]:
    query = RunQuery(project=project, until=before, content_removed=False)
    # A plug-in's store may not know that filter.
    return (run for run in _not_running(store, query) if not run.content_removed)


def _not_running(store: Store, query: RunQuery) -> Iterator[RunSummary]:
    return (run for run in each_found(store, query) if run.status != "running")


def remove_content(store: Store, runs: Sequence[RunSummary]) -> None:
    """Remove these runs' content. Even without any, this finishes a removal that was cut short."""
    if runs:
        store.rewrite([run.id for run in runs], without_content)
    else:
        store.delete([])


class Retention:
    """Deletes a store's runs after the age `keep`, and their content after `keep_content`.

    An age is text such as `30d`, or None for ever. A wrong one raises a SettingError.
    """

    def __init__(self, store: Store, keep: str | None, keep_content: str | None) -> None:
        self._store = store
        self._keep = None if keep is None else read_age(keep, "--keep")
        self._keep_content = (
            None if keep_content is None else read_age(keep_content, "--keep-content")
        )
        ages = [age for age in (self._keep, self._keep_content) if age is not None]
        shortest = min(ages, default=timedelta.max).total_seconds()
        # Each removal has the store walk all its texts, so it is best done seldom.
        self._pause = min(shortest / _ROUNDS_AN_AGE, _LONGEST_PAUSE_SECONDS)
        self._due = time.monotonic()
        self._may_be_unfinished = True
        """Whether a removal may have been cut short, here or before this process began."""

    def step(self) -> None:
        """Do a bounded piece of the work, if any is due. Call this every second or so."""
        if time.monotonic() < self._due:
            return
        try:
            is_more_left = self._remove_some()
        except Exception:
            self._may_be_unfinished = True
            self._due = time.monotonic() + min(self._pause, _RETRY_SECONDS)
            raise
        self._due = time.monotonic() + (0 if is_more_left else self._pause)

    def _remove_some(self) -> bool:
        """Delete some runs, and remove the content of some others. Tell whether more is left."""
        store = self._store
        now = datetime.now(UTC)
        expired: list[RunSummary] = []
        emptied: list[RunSummary] = []
        if self._keep is not None:
            before = now - self._keep
            old = _not_running(store, RunQuery(until=before))
            expired = _first(itertools.chain(old, erasure.awaited_in_vain(store, None, before)))
            if expired:
                erasure.prune(store, expired)
        if len(expired) == _RUNS_A_STEP:
            return True
        if self._keep_content is not None:
            emptied = _first(_with_content(store, None, now - self._keep_content))
        if emptied or (self._may_be_unfinished and not expired):
            remove_content(store, emptied)
        self._may_be_unfinished = False
        return len(emptied) == _RUNS_A_STEP


def _first(runs: Iterator[RunSummary]) -> list[RunSummary]:
    return list(itertools.islice(runs, _RUNS_A_STEP))
