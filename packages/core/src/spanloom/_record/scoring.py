"""`spanloom.score`"""

from spanloom._export.records import BARE_BYTES, LiveRun, Record, next_number
from spanloom._export.routing import submit
from spanloom._record import (
    destinations,
    unfinished,  # noqa: F401 (It stores what is queued at exit.)
)
from spanloom._record.context import current_span
from spanloom._safety.guard import count_dropped, guarded, muted, warn_once
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Mark
from spanloom._schema.scores import ANY_PROJECT, score_mark
from spanloom._settings import settings
from spanloom._values import environment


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
    if (span := current_span()) is not None and span.run_id == mark.run_id:
        # This run may have sinks and an anonymizer of its own.
        runs, policy = span._scope.runs[:1], span._scope.policy
    else:
        runs = (LiveRun(mark.run_id, "", project, destinations.for_earlier_run()),)
        policy = settings.current.policy
    environment.note()
    size = BARE_BYTES + len(comment or "")
    submit(Record(next_number(), Mark, mark, size, runs, policy))
