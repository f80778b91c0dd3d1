"""Which project a run's id belongs to.

An id travels in headers and in scores, so several projects may send events under it. It belongs to
the first that sends more than scores, and no other adds to that run.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from msgspec import structs

from spanloom._safety.guard import count_dropped, warn_of_loss
from spanloom._schema.events import Event, by_run, spans_in, time_of
from spanloom._schema.records import ScoreRecord
from spanloom._schema.scores import ANY_PROJECT

Owners = Callable[[list[str]], Mapping[str, str]]
"""Gives the projects of those of some runs that hold more than scores."""

# Past this, a run without a root is no longer just ahead of its caller, and its id is its own.
_HEAD_START = timedelta(minutes=10)


def own_id(project: str, run_id: str) -> str:
    """Return the id of the run in which a project keeps what it adds to another's trace."""
    return hashlib.sha256(f"{project} {run_id}".encode()).hexdigest()[:32]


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
    score on another project's run is left out. A store that `is_shared` reports that as a loss, and
    raises ValueError if both projects send a root.
    """
    project = events[0].project
    held = owners(list({event.run_id for event in events}))
    foreign = {run_id: owner for run_id, owner in held.items() if owner != project}
    if not foreign:
        return events, {}

    kept = [event for event in events if event.run_id not in foreign]
    moves = {}
    parts = owners([own_id(project, run_id) for run_id in foreign])
    for run_id, sent in by_run(event for event in events if event.run_id in foreign).items():
        owner = foreign[run_id]
        part_id = own_id(project, run_id)
        if is_shared and parts.get(part_id, project) != project:
            raise _taken(run_id)
        only_scores = all(map(ScoreRecord.matches, sent))
        if only_scores and project == ANY_PROJECT:
            kept += [structs.replace(event, project=owner) for event in sent]
            continue
        if only_scores and part_id not in parts:
            if is_shared:
                report_foreign_scores(len(sent))
            continue
        if part_id not in parts and _has_root(sent):
            moved_id = own_id(owner, run_id)
            if _gives_way(load(run_id), run_id, is_shared) and not owners([moved_id]):
                moves[run_id] = moved_id
                part_id = run_id
        kept += [structs.replace(event, run_id=part_id) for event in sent]
    return kept, moves


def _gives_way(stored: Sequence[Event], run_id: str, is_shared: bool) -> bool:
    """Whether a stored run yields its id to another project's root, as a callee to its caller."""
    if _has_root(stored):
        if is_shared:
            raise _taken(run_id)
        return False
    if not is_shared:
        return True
    now = datetime.now(UTC)
    return all(now - time_of(event) < _HEAD_START for event in stored)


def _has_root(events: Iterable[Event]) -> bool:
    return any(span.parent_id is None for span in spans_in(events))


def _taken(run_id: str) -> ValueError:
    return ValueError(f"the run {run_id} belongs to another project")


def count_foreign_scores(events: Sequence[Event], owners: Owners) -> int:
    """Count the scores that a store has left out of a batch, since their run is another project's.

    Call it once the batch is stored. `owners` is as for `separate_projects`.
    """
    scores = [e for e in events if ScoreRecord.matches(e) and e.project != ANY_PROJECT]
    if not scores:
        return 0
    held = owners(list({score.run_id for score in scores}))
    foreign = [score for score in scores if held.get(score.run_id, score.project) != score.project]
    # A project that has added to the trace has a run of its own, which takes the score.
    part_ids = [own_id(score.project, score.run_id) for score in foreign]
    parts = owners(part_ids)
    return sum(part_id not in parts for part_id in part_ids)


def report_foreign_scores(count: int) -> None:
    """Tell the app of scores that were left out, by a warning and by its next `flush()`."""
    if count:
        count_dropped(count)
        warn_of_loss("a score is left out: its run is another project's")


def without_foreign_scores(events: Sequence[Event]) -> list[Event]:
    """Leave out of a run's events the scores that other projects sent before it arrived."""
    project = next((event.project for event in events if not ScoreRecord.matches(event)), None)
    if project is None or all(event.project == project for event in events):
        return list(events)
    kept: list[Event] = []
    for event in events:
        if not ScoreRecord.matches(event):
            kept.append(event)
        elif event.project in (project, ANY_PROJECT):
            kept.append(structs.replace(event, project=project))
    return kept
