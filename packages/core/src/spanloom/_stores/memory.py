"""A store in memory: a ring of the latest runs."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from msgspec import structs

from spanloom import _progress
from spanloom._runs.assembly import summarize
from spanloom._runs.copies import ReplyIndex, without_copy_marks
from spanloom._runs.edits import news_after_edit
from spanloom._runs.erasures import ErasedRun, HeldErasures, RunKey, by_run_key, runs_to_erase
from spanloom._runs.ownership import (
    count_foreign_scores,
    report_foreign_scores,
    separate_projects,
    without_foreign_scores,
)
from spanloom._runs.resumes import find_resumes, neighbours_among
from spanloom._runs.run_info import info_of
from spanloom._runs.search import first_runs, matching
from spanloom._runs.sums import tally_runs
from spanloom._safety.forks import ForkLock
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Event, ResumePoint, SpanEnd, merge, spans_in, time_of, to_micros
from spanloom._schema.queries import Aggregate, RunQuery
from spanloom._schema.records import ScoreRecord
from spanloom._schema.run import RunSummary
from spanloom._stores.queries import aggregates

_MAX_UNFINISHED = 10_000
_MAX_EVICTED = 1000


class MemorySink:
    """Keeps the last `max_runs` finished runs, and those still running. None keeps all."""

    def __init__(self, max_runs: int | None = 1000) -> None:
        if max_runs is not None and (type(max_runs) is not int or max_runs < 1):
            raise SettingError(f"max_runs must be a whole number, 1 or more, not {max_runs!r}")
        self._max_runs = max_runs
        self._lock = ForkLock()
        self._runs: dict[str, dict[str, Event]] = {}
        self._projects: dict[str, str] = {}
        """Of the runs that hold more than scores."""
        self._finished: dict[str, None] = {}
        # A late event must not bring back a fragment of a run that has left the ring.
        self._evicted: dict[str, None] = {}
        self._erasures = HeldErasures()
        self._replies = ReplyIndex()

    def emit(self, events: Sequence[Event]) -> None:
        with self._lock:
            self._store(events)
            report_foreign_scores(count_foreign_scores(events, self._owners))

    def _store(self, events: Sequence[Event]) -> None:
        if self._erasures.runs:
            erased = self._erasures.erased(by_run_key(events))
            events = [each for each in events if (each.project, each.run_id) not in erased]
        for _, sent in itertools.groupby(events, attrgetter("project")):
            self._store_of_project(list(sent))
        if self._max_runs is not None:
            while len(self._finished) > self._max_runs:
                self._evict(next(iter(self._finished)))
            while len(self._runs) > self._max_runs + _MAX_UNFINISHED:
                self._evict(next(iter(self._runs)))

    def _store_of_project(self, sent: list[Event]) -> None:
        kept, moves = separate_projects(sent, self._owners, self.events, is_shared=False)
        moved = []
        for old_id, new_id in moves.items():
            moved += [structs.replace(event, run_id=new_id) for event in self.events(old_id)]
        self._forget(list(moves))
        for event in without_copy_marks([*moved, *self._admitted(kept)]):
            if event.run_id not in self._evicted:
                self._add(event)

    def _admitted(self, events: Sequence[Event]) -> Sequence[Event]:
        """Return what erasures and edits let in. What is stored of an erased user's run goes."""
        if not (self._erasures.salts or self._erasures.edited):
            return events
        sent = by_run_key(events)
        late = self._erasures.of_erased_users(sent, lambda run_ids: map(self.events, run_ids))
        for project, run_id in late:
            del sent[project, run_id]
            self._erasures.add_run(ErasedRun.of(project, run_id, with_user=True))
            self._forget([run_id])
        admitted: list[Event] = []
        for (_, run_id), own in sent.items():
            if run_id in self._erasures.edited:
                admitted += news_after_edit(self.events(run_id), own)
            else:
                admitted += own
        return admitted

    def _owners(self, run_ids: list[str]) -> dict[str, str]:
        return {each: self._projects[each] for each in run_ids if each in self._projects}

    def _add(self, event: Event) -> None:
        known = self._runs.setdefault(event.run_id, {})
        merge(known, event)
        self._replies.add([event])
        if event.run_id not in self._projects and not ScoreRecord.matches(event):
            self._projects[event.run_id] = event.project
            # The run has arrived, so the scores that other projects sent ahead of it go.
            so_far = without_foreign_scores(list(known.values()))
            known.clear()
            for each in so_far:
                merge(known, each)
        if isinstance(event, SpanEnd) and (event.span.parent_id is None or event.run):
            self._finished[event.run_id] = None

    def _evict(self, run_id: str) -> None:
        self._forget([run_id])
        self._evicted[run_id] = None
        if len(self._evicted) > _MAX_EVICTED:
            del self._evicted[next(iter(self._evicted))]

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        """The runs stay readable."""

    def _newest_first(self) -> list[list[Event]]:
        with self._lock:
            runs = [self.events(run_id) for run_id in self._runs]
        return sorted(runs, key=_start_order, reverse=True)

    def search(self, query: RunQuery) -> list[RunSummary]:
        runs = self._newest_first()
        prefix = query.id_prefix or ""
        # In start order, the first matches are the answer.
        most = query.limit if query.sort == "started" else None
        named = (
            events
            for events in _progress.over(runs, len(runs), "Listing")
            if events[0].run_id.startswith(prefix)
        )
        found = first_runs(query, map(summarize, itertools.islice(matching(query, named), most)))
        by_id = {events[0].run_id: events for events in runs}
        if any(thread.resumed for run in found for thread in info_of(by_id[run.id]).threads):
            paused = find_resumes(neighbours_among(map(_with_threads, runs))).paused
            for run in found:
                run.resumes = paused.get(run.id)
        return found

    def aggregate(self, by: str, *, seconds: int | None = None, **filters: Any) -> list[Aggregate]:
        runs = matching(RunQuery(**filters), self._newest_first())
        return aggregates(by, seconds, lambda groupings: tally_runs(runs, groupings))

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        with self._lock:
            marks = self._replies.marks(run_id, self._projects.get(run_id, ""))
            return [*self._runs.get(run_id, {}).values(), *marks]

    def run_ids(self) -> list[str]:
        with self._lock:
            return list(self._runs)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        with self._lock:
            edited = {each: edit(self.events(each)) for each in run_ids if each in self._runs}
            for run_id, events in edited.items():
                self._runs[run_id] = {}
                self._replies.remove(run_id)
                self._projects.pop(run_id, None)
                self._store(events)
            self._forget([run_id for run_id, events in edited.items() if not events])
            self._erasures.edited.update(edited.keys() & self._runs.keys())

    def delete(self, run_ids: Sequence[str]) -> None:
        self._erase(run_ids, with_user=False)

    def delete_user(self, user_id: str, project: str | None = None) -> list[RunSummary]:
        def remember() -> int:
            now = time.time_ns() // 1000
            erasures.salts = erasures.salts or [os.urandom(16)]
            erasures.add_user(erasures.user_hash(erasures.salts[0], user_id, project), now)
            return now

        with self._lock:
            erasures = self._erasures
            runs = runs_to_erase(self.search, user_id, project, remember)
            self._erase([run.id for run in runs], with_user=True)
        return runs

    def erased(self, runs: Sequence[RunKey]) -> dict[str, bool]:
        with self._lock:
            found = self._erasures.erased(runs)
        return {run_id: record.with_user for (_, run_id), record in found.items()}

    def restore(self, runs: Sequence[RunKey]) -> None:
        with self._lock:
            for record in self._erasures.erased(runs).values():
                if not record.with_user:
                    self._erasures.remove_run(record)

    def _erase(self, run_ids: Sequence[str], with_user: bool) -> None:
        with self._lock:
            # Scores alone are no run, and must not keep theirs out.
            for run_id, project in self._owners(list(run_ids)).items():
                self._erasures.add_run(ErasedRun.of(project, run_id, with_user))
            self._forget(run_ids)

    def _forget(self, run_ids: Sequence[str]) -> None:
        for run_id in run_ids:
            self._runs.pop(run_id, None)
            self._projects.pop(run_id, None)
            self._finished.pop(run_id, None)
            self._replies.remove(run_id)
            self._erasures.edited.discard(run_id)


class FileContents(MemorySink):
    """All the runs of a file, with its records of erasure."""

    def __init__(self, events: Sequence[Event] = (), erasures: HeldErasures | None = None) -> None:
        super().__init__(max_runs=None)
        self.add(events)
        # The file's own runs have passed these records already.
        self._erasures = erasures or self._erasures

    @property
    def erasures(self) -> HeldErasures:
        return self._erasures

    def add(self, events: Sequence[Event]) -> None:
        """Store events as `emit` does, but report no loss: they are only being read."""
        with self._lock:
            self._store(events)

    def count_foreign_scores(self, events: Sequence[Event]) -> int:
        """Count the scores among these events whose run is another project's."""
        return count_foreign_scores(events, self._owners)


def _start_order(events: list[Event]) -> tuple[datetime, str]:
    """Return a run's start and id, without assembling it."""
    starts = [span.started_at for span in spans_in(events) if span.parent_id is None]
    if not starts:
        own = [event for event in events if not ScoreRecord.matches(event)]
        starts = list(map(time_of, own or events))
    return min(starts), events[0].run_id


def _with_threads(events: list[Event]) -> tuple[str, int, str, Sequence[ResumePoint]]:
    started_at, run_id = _start_order(events)
    return events[0].project, to_micros(started_at), run_id, info_of(events).threads
