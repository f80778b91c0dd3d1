"""Delete old runs or their content: on request, or as they reach an age."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from spanloom._queries.search import each_found
from spanloom._runs.content import without_content
from spanloom._runs.days import read_age
from spanloom._schema.queries import RunQuery
from spanloom._schema.records import ScoreRecord
from spanloom._schema.run import RunSummary
from spanloom._schema.scores import AWAITED
from spanloom._schema.sinks import Store

_RUNS_A_STEP = 2000
_ROUNDS_AN_AGE = 24
_LONGEST_PAUSE_SECONDS = 3600
_RETRY_SECONDS = 60
_WAIT_FOR_A_RUN = timedelta(days=1)


def to_prune(
    store: Store, project: str | None, before: datetime | None, keep: int | None
) -> list[RunSummary]:
    """List the runs that started before a moment, and are not among the newest or running.

    Scores whose run has not come in a day go the same way.
    """
    old = _not_running(store, RunQuery(project=project, until=before))
    return _without_newest(store, project, old, keep) + _awaited_in_vain(store, project, before)


def to_empty(
    store: Store, project: str | None, before: datetime | None, keep: int | None
) -> list[RunSummary]:
    """List the runs that `to_prune` would, as far as they still have content."""
    return _without_newest(store, project, _with_content(store, project, before), keep)


def _without_newest(
    store: Store, project: str | None, runs: Iterable[RunSummary], keep: int | None
) -> list[RunSummary]:
    # These are read first, or a run that arrives between the two searches would pass for old.
    listed = list(runs)
    if not keep:
        return listed
    newest = {run.id for run in each_found(store, RunQuery(project=project, limit=keep))}
    return [run for run in listed if run.id not in newest]


def _awaited_in_vain(
    store: Store, project: str | None, before: datetime | None
) -> list[RunSummary]:
    """List the runs that have only scores, given before a moment and at least a day ago."""
    until = datetime.now(UTC) - _WAIT_FOR_A_RUN
    if before is not None:
        until = min(until, before)
    return store.search(RunQuery(project=project, status=AWAITED, until=until))


def _with_content(
    store: Store, project: str | None, before: datetime | None
) -> Iterator[RunSummary]:
    query = RunQuery(project=project, until=before, content_removed=False)
    # A plug-in's store may not know that filter.
    return (run for run in _not_running(store, query) if not run.content_removed)


def _not_running(store: Store, query: RunQuery) -> Iterator[RunSummary]:
    return (run for run in each_found(store, query) if run.status != "running")


def prune(store: Store, runs: Sequence[RunSummary]) -> None:
    """Delete what `to_prune` has chosen."""
    # The run that some scores wait for may arrive just now, and must then stay.
    awaited = [run.id for run in runs if run.status == AWAITED]
    if awaited:
        store.rewrite(
            awaited, lambda events: [] if all(map(ScoreRecord.matches, events)) else events
        )
    store.delete([run.id for run in runs if run.status != AWAITED])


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
            expired = _first(itertools.chain(old, _awaited_in_vain(store, None, before)))
            if expired:
                prune(store, expired)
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
