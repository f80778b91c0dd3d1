"""The run that the caller is in."""

from collections.abc import Mapping
from typing import Any

from spanloom._export.records import BARE_BYTES, Record, next_number
from spanloom._export.routing import submit
from spanloom._record import labels, sources
from spanloom._record.context import current_span
from spanloom._runs.run_info import joined_tags
from spanloom._safety.guard import guarded, muted, warn_once
from spanloom._schema.events import Mark
from spanloom._schema.records import LabelsRecord


@guarded
def current_run_id() -> str | None:
    """Give the current run's id. None outside any run, and in one that is not being recorded."""
    span = None if muted.get() else current_span()
    return span.run_id if span and span._scope.runs else None


@guarded
def update_run(
    *,
    session_id: str | None = None,
    user_id: str | None = None,
    tags: Any = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Label the current run. An id replaces the run's own; tags and metadata are added to its."""
    if muted.get():
        return
    if (span := current_span()) is None:
        warn_once("update_run was called outside any run, so it did nothing")
        return
    scope = span._scope
    given, size = labels.copied(scope, session_id, tags, user_id, metadata)
    if not (scope.runs and given):
        return
    labels.add_anonymizers_to_runs(scope)
    for run in scope.runs:
        run.label_bytes += size
        for name, value in given.items():
            if name == "metadata":
                run.metadata = (run.metadata or {}) | value
            else:
                setattr(run, name, joined_tags(run.tags, value) if name == "tags" else value)
    # The root's start has left already, and a process that is killed sends no end.
    at, mark_id = scope.trace.time_at(sources.steady_clock()), sources.new_span_id()
    mark = LabelsRecord(**given).to_mark(run_id="", project="", id=mark_id, at=at)
    submit(Record(next_number(), Mark, mark, BARE_BYTES + size, scope.runs, scope.policy))
