"""Copy runs from one store to another."""

from collections.abc import Sequence
from typing import NamedTuple

from spanloom import _progress
from spanloom._runs.copies import without_copy_marks
from spanloom._schema.errors import StoreError
from spanloom._schema.events import Event, merge
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import ErasingStore, Store, confirm

_FLUSH_SECONDS = 60.0
_BATCH_EVENTS = 2000


class Copied(NamedTuple):
    """What became of the runs. Each counts once."""

    copied: int
    already_there: int
    deleted: int
    """Left out, because they were pruned or deleted in the target."""
    of_erased_users: int
    """Left out, because they began before their user was erased in the target."""


def copy_runs(
    source: Store, target: Store, runs: Sequence[RunSummary], *, restore: bool = False
) -> Copied:
    """Copy what the target lacks, so a repeat writes nothing.

    `restore` also brings back the runs that were pruned or deleted there.
    """
    present = {run.id for run in target.search(RunQuery())}
    news = {
        run.id: _news(without_copy_marks(source.events(run.id)), target.events(run.id))
        for run in _progress.over(runs, len(runs), "Comparing")
        if run.id in present
    }
    sent = [(run.project, run.id) for run in runs if run.id not in news or news[run.id]]
    if restore and sent and isinstance(target, ErasingStore):
        target.restore(sent)
    batch: list[Event] = []
    for _, run_id in _progress.over(reversed(sent), len(sent), "Copying"):
        batch += news[run_id] if run_id in news else without_copy_marks(source.events(run_id))
        if len(batch) >= _BATCH_EVENTS:
            target.emit(batch)
            batch = []
    if batch or not present:
        target.emit(batch)
    if not confirm(target, _FLUSH_SECONDS):
        raise StoreError("the target did not confirm that it stored the runs; repeat the command")

    dropped = target.erased(sent) if sent and isinstance(target, ErasingStore) else {}
    with_user = sum(dropped.values())
    return Copied(
        copied=len(sent) - len(dropped),
        already_there=len(runs) - len(sent),
        deleted=len(dropped) - with_user,
        of_erased_users=with_user,
    )


def _news(events: list[Event], stored: list[Event]) -> list[Event]:
    merged: dict[str, Event] = {}
    for event in (*stored, *events):
        merge(merged, event)
    kept = set(map(id, merged.values()))
    return [event for event in events if id(event) in kept]
