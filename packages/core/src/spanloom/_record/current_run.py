"""What code can do with the run that it is in: name, label and score it, and mask as it does."""

from collections.abc import Mapping
from typing import Any, Literal, cast

import spanloom._record.unfinished  # noqa: F401 (It stores a queued score at exit.)
from spanloom._export.delivery import submit
from spanloom._export.records import BARE_BYTES, LiveRun, Record, next_number
from spanloom._privacy.cleaner import Cleaner, is_anonymizing
from spanloom._privacy.masker import masker_for
from spanloom._record import sources
from spanloom._record.context import find_span
from spanloom._record.live_span import LiveSpan
from spanloom._record.open_span import OpenSpan
from spanloom._record.scope import (
    add_anonymizers_to_runs,
    copy_labels,
    exporters_of_earlier_run,
    policy_outside_runs,
)
from spanloom._runs.run_info import joined_tags
from spanloom._safety.guard import count_dropped, counts, guarded, muted, warn_once
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Event, Mark
from spanloom._schema.records import LabelsRecord
from spanloom._schema.scores import ANY_PROJECT, score_mark
from spanloom._settings import settings
from spanloom._values import environment


@guarded
def current_run_id() -> str | None:
    """Give the current run's id. None outside any run, and in one that is not being recorded."""
    span = None if muted.get() else find_span()
    return span.run_id if span and span.scope.runs else None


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
    span = find_span()
    if span is None:
        warn_once("update_run was called outside any run, so it did nothing")
        return
    scope = span.scope
    given, size = copy_labels(scope, session_id, tags, user_id, metadata)
    if not (scope.runs and given):
        return
    add_anonymizers_to_runs(scope)
    for run in scope.runs:
        run.label_bytes += size
        for name, value in given.items():
            if name == "metadata":
                run.metadata = (run.metadata or {}) | value
            elif name == "tags":
                run.tags = joined_tags(run.tags, value)
            else:
                setattr(run, name, value)
    # The root's start has left already, and a process that is killed sends no end.
    at = scope.trace.time_at(sources.steady_clock())
    mark_id = sources.new_span_id()
    mark = LabelsRecord(**given).to_mark(run_id="", project="", id=mark_id, at=at)
    submit(Record(next_number(), Mark, mark, BARE_BYTES + size, scope.runs, scope.policy))


@guarded
def score(
    run_id: str | None,
    name: str,
    value: bool | float | str,
    comment: str | None = None,
    span_id: str | None = None,
) -> None:
    """Say how good a run was, or one of its spans: with a bool, a number or a short label.

    It is stored in the background, from any process and at any time. If this process has chosen a
    project, the run must be in it. A `run_id` of None, as for an unrecorded run, does nothing.
    A wrong argument gets a warning, and no exception.
    """
    if run_id is None or muted.get() or settings.is_disabled():
        return
    project = settings.chosen_project() or ANY_PROJECT
    try:
        mark = score_mark(project, run_id, name, value, comment, span_id)
    except SettingError as error:
        warn_once(f"{error}, so the score is not stored")
        count_dropped(1)
        return
    span = find_span()
    if span is not None and span.run_id == mark.run_id:
        # This run may have sinks and an anonymizer of its own.
        runs = span.scope.runs[:1]
        policy = span.scope.policy
    else:
        runs = (LiveRun(mark.run_id, "", project, exporters_of_earlier_run()),)
        policy = settings.current.policy
    environment.note()
    size = BARE_BYTES + len(comment or "")
    submit(Record(next_number(), Mark, mark, size, runs, policy))


def mask(value: Any, *, anonymize: bool = True) -> Any:
    """Give JSON-safe data as it would be stored: anonymized, credentials masked, long text cut.

    The anonymizers are those of the current span, or outside any span, the process's.
    """
    environment.note()
    span = find_span()
    policy = span.scope.policy if span else policy_outside_runs()
    # An anonymizer may itself call `mask`, for the credentials.
    if not (anonymize and policy.anonymizers) or is_anonymizing.get():
        return masker_for(credentials=True).value(value)
    cleaner = Cleaner(policy._replace(mask_credentials=True), _anonymizer_failed)
    was_muted = muted.set(True)
    try:
        return cleaner.payload(value)
    finally:
        muted.reset(was_muted)


def withheld_by(span: OpenSpan) -> Literal["switch", "anonymizer"] | None:
    """Say what keeps a span's content from being stored as it is, if anything but masking does."""
    scope = cast(LiveSpan, span).scope
    if not scope.keeps_content:
        return "switch"
    return "anonymizer" if scope.policy.anonymizers else None


def _anonymizer_failed(how: str) -> None:
    counts["anonymizer_failures"] += 1
    warn_once(f"the anonymizer {how}; the values that it failed on are withheld")


_USUAL_BYTES = 2000


def relay_into(root: LiveSpan, event: Event) -> None:
    """Queue an event that another process has masked and priced, in the runs of `root`."""
    subject = event if isinstance(event, Mark) else event.span
    submit(Record(next_number(), type(event), subject, _USUAL_BYTES, root.scope.runs, None))
