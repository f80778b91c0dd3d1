"""The one rule for which run resumes which. A store only tells which runs are neighbours."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spanloom._schema.events import ResumePoint


class ThreadStep(NamedTuple):
    """A run's part in one thread of its project. Steps sort in the order of their runs."""

    started_at: int
    """In microseconds."""
    run_id: str
    resumed: bool
    paused: bool


class Resumes(NamedTuple):
    paused: dict[str, str]
    """For each run that resumed another, the id of that one."""
    resumers: dict[str, str]
    """For each run that was resumed, the id of the run that did so."""


def find_resumes(neighbours: Iterable[tuple[ThreadStep, ThreadStep]]) -> Resumes:
    """Tell which runs resume which, given pairs of steps that have no other between them.

    A run resumes the one before it on a thread, if that one paused. Of several, the nearest counts.
    """
    ordered = (sorted(pair) for pair in neighbours)
    links = [(earlier, later) for earlier, later in ordered if earlier.paused and later.resumed]
    latest_last = sorted(links)
    earliest_last = sorted(links, key=lambda link: link[1], reverse=True)
    return Resumes(
        paused={later.run_id: earlier.run_id for earlier, later in latest_last},
        resumers={earlier.run_id: later.run_id for earlier, later in earliest_last},
    )


def neighbours_among(
    runs: Iterable[tuple[str, int, str, Iterable[ResumePoint]]],
) -> Iterator[tuple[ThreadStep, ThreadStep]]:
    """Pair up the steps of all of a store's runs, each as its project, start, id and threads."""
    steps: defaultdict[tuple[str, str], dict[str, ThreadStep]] = defaultdict(dict)
    for project, started_at, run_id, threads in runs:
        for thread in threads:
            of_thread = steps[project, thread.key]
            # Several processes of one run may have joined the thread.
            known = of_thread.get(run_id, thread)
            resumed = known.resumed or thread.resumed
            paused = known.paused or thread.paused
            of_thread[run_id] = ThreadStep(started_at, run_id, resumed, paused)
    for of_thread in steps.values():
        yield from itertools.pairwise(sorted(of_thread.values()))
