"""Open a span under the right parent, whichever framework that belongs to."""

import time
from datetime import datetime
from typing import Any

from spanloom._export import pool, shutdown
from spanloom._record import budgets, labels, unfinished, wrappers
from spanloom._record.content_switches import switches, under_switches
from spanloom._record.context import current_span
from spanloom._record.model_span import ModelSpan
from spanloom._record.open_span import Fields, OpenSpan
from spanloom._record.options import RunOptions
from spanloom._record.scope import new_scope
from spanloom._safety.guard import guarded, report, warn_once
from spanloom._safety.muting import muted
from spanloom._schema.errors import BudgetExceeded
from spanloom._values.objects import as_name

_DEFAULT_OPTIONS = RunOptions()
# Stores refuse a duration of over 31 years.
_FURTHEST_START_SECONDS = 9e8


def open_span(
    kind: str,
    name: str,
    *,
    parent: OpenSpan | None = None,
    input: Any = None,
    attrs: Fields = None,
    details: Fields = None,
    model: str | None = None,
    session_id: object = None,
    tags: Any = None,
    actor: str = "framework",
    options: RunOptions | None = None,
    started_at: datetime | float | None = None,
    user_id: object = None,
    metadata: Fields = None,
) -> OpenSpan:
    """Start a span. Never raises. `parent` is the one that the framework declares, if any.

    `attrs` holds structure, such as a step number, and is always kept. `details` holds the
    user's data: it is anonymized, and dropped with the other content. `started_at` is for a span
    that is reported after it began: a datetime, or what `time.time()` gave.
    """
    # Only a span under the declared parent could take its place.
    if parent is None or parent._has_children:
        parent = current_span(parent)
    if parent is None:
        wrappers.install()
    is_muted = muted.get()
    scope = new_scope(is_muted) if parent is None or is_muted else parent._scope
    if switches and actor != "app":
        scope = under_switches(scope)
    meter = budgets.meter_under(parent)
    cls = ModelSpan if kind == "model" else OpenSpan
    span = cls(kind, name if type(name) is str else as_name(name), parent, actor, scope, meter)
    try:
        if type(span) is ModelSpan:
            span._begin_call(model, attrs, input is not None)
        if started_at is not None:
            moment = started_at.timestamp() if isinstance(started_at, datetime) else started_at
            if abs(moment - time.time()) < _FURTHEST_START_SECONDS:
                span._started = moment - scope.trace.clock_offset
            else:
                warn_once("a span's started_at is decades from now, so it starts now instead")
        if not scope.trace.muted:
            if parent is None:
                shutdown.run_started()
            if options is not None or parent is None:
                span._scope = scope.with_options(options or _DEFAULT_OPTIONS, span.id, not parent)
            if session_id is not None or tags is not None or user_id is not None or metadata:
                labels.label_runs(span._scope, span.id, session_id, tags, user_id, metadata)
            span._record_start(input, attrs, details, model)
    except Exception as error:
        report("starting a span", error)
    return span


@guarded
def admit_next_call() -> BudgetExceeded | None:
    """Like `OpenSpan.admit`, for a model call whose span is about to open under the current one."""
    parent = current_span()
    meter = parent._meter if parent else budgets.meter_under(None)
    return meter.admit_next(is_traced=parent is not None) if meter else None


pool.timers.append(unfinished.beat)
shutdown.before_exit.append(unfinished.cancel_at_exit)
