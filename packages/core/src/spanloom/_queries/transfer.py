"""Copy runs from one store to another, or from a file in OpenTelemetry's JSON."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from spanloom import _progress
from spanloom._plugins import uris
from spanloom._plugins.registry import extensions
from spanloom._runs.copies import without_copy_marks
from spanloom._schema.errors import StoreError
from spanloom._schema.events import Event, merge
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import ErasingStore, Store, confirm
from spanloom._stores.files import naming_the_file
from spanloom._stores.memory import MemorySink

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


# Files in the JSON of OpenTelemetry, Tempo or Jaeger, which spanloom-otel reads


# The first key of a request or an export, before any value that could hold such a text.
_OPENING = re.compile(
    rb'[^"]*"(resource_?(spans|logs|metrics)|batches|trace|result|data|traceID)"', re.IGNORECASE
)


def otlp_file(location: str) -> Path | None:
    """Give the path of a file in OpenTelemetry's JSON, or None if `location` is anything else."""
    path = uris.file_of(uris.normalize(location))
    if not (path and os.path.isfile(path)):
        return None
    with naming_the_file(Path(path)), open(path, "rb") as file:
        head = file.read(1000)
    is_json = path.lower().endswith(".json") and not head.startswith((b"SQLite", b'{"type"'))
    return Path(path) if is_json or _OPENING.match(head) else None


def read_otlp(path: Path, target: Store) -> tuple[Store, str | None]:
    """Read the file's runs, and tell what was wrong with the spans that are left out."""
    receivers = extensions("otlp")
    if not receivers:
        raise StoreError(f"{path} is read as OpenTelemetry's JSON, which needs spanloom-otel")

    def project_of(run_id: str) -> str | None:
        return next((r.project for r in target.search(RunQuery(id_prefix=run_id, limit=1))), None)

    with naming_the_file(path):
        batch = receivers[0].read_file(path)
    runs = MemorySink(max_runs=None)
    for events in batch.events(project_of):
        runs.emit(events)
    return runs, batch.fault
