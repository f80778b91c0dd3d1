"""Which project a run's id belongs to.

An id travels in headers and in scores, so several projects may send events under it. It belongs to
the first that sends more than scores, and no other adds to that run.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from msgspec import structs

from spanloom._safety.guard import warn_once
from spanloom._schema.events import Event, Mark, by_run, time_of
from spanloom._schema.records import ScoreRecord
from spanloom._schema.scores import ANY_PROJECT

# Past this, a run without a root is no longer just ahead of its caller, and its id is its own.
_HEAD_START = timedelta(minutes=10)


def own_id(project: str, run_id: str) -> str:
    """The id of what a project adds to another's trace."""
    return hashlib.sha256(f"{project} {run_id}".encode()).hexdigest()[:32]


def _has_root(events: Iterable[Event]) -> bool:
    return any(not isinstance(event, Mark) and event.span.parent_id is None for event in events)


def separate_projects(
    events: Sequence[Event],
    owners: Callable[[list[str]], Mapping[str, str]],
    load: Callable[[str], Sequence[Event]],
    *,
    is_shared: bool = True,
) -> tuple[Sequence[Event], dict[str, str]]:
    """Keep apart the projects that send events under one run's id.

    Returns one project's events as they are to be stored, and the new ids of runs that must move
    first.

    `owners` gives the projects of those runs that hold more than scores, and `load` a run's events.
    What a project adds to another's trace becomes a run of its own, under an id made from both. A
    score on another project's run is left out. A store that `is_shared` raises ValueError if both
    projects send a root.
    """
    project = events[0].project
    held = owners(list({event.run_id for event in events}))
    if not (foreign := {run_id: owner for run_id, owner in held.items() if owner != project}):
        return events, {}
    kept = [event for event in events if event.run_id not in foreign]
    parts = owners([own_id(project, run_id) for run_id in foreign])
    moves = {}
    for run_id, sent in by_run(event for event in events if event.run_id in foreign).items():
        owner, part_id = foreign[run_id], own_id(project, run_id)
        if is_shared and parts.get(part_id, project) != project:
            raise ValueError(f"the run {run_id} belongs to another project")
        if all(map(ScoreRecord.matches, sent)) and project == ANY_PROJECT:
            kept += (structs.replace(event, project=owner) for event in sent)
            continue
        if all(map(ScoreRecord.matches, sent)) and part_id not in parts:
            if is_shared:
                warn_once(f"a score from the project {project} is left out: its run is another's")
            continue
        if part_id not in parts and _has_root(sent):
            if _has_root(theirs := load(run_id)):
                if is_shared:
                    raise ValueError(f"the run {run_id} belongs to another project")
            elif (not is_shared or _is_new(theirs)) and not owners([to := own_id(owner, run_id)]):
                moves[run_id], part_id = to, run_id
        kept += (structs.replace(event, run_id=part_id) for event in sent)
    return kept, moves


def _is_new(events: Iterable[Event]) -> bool:
    return all(datetime.now(UTC) - time_of(event) < _HEAD_START for event in events)


def without_foreign_scores(events: Sequence[Event]) -> list[Event]:
    """Leave out of a run's events the scores that other projects sent before it arrived."""
    project = next((event.project for event in events if not ScoreRecord.matches(event)), None)
    if project is None or all(event.project == project for event in events):
        return list(events)
    return [
        structs.replace(event, project=project) if ScoreRecord.matches(event) else event
        for event in events
        if not ScoreRecord.matches(event) or event.project in (project, ANY_PROJECT)
    ]
