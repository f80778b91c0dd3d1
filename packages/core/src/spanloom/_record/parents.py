"""Open a span under the right parent, whichever framework that belongs to."""

import time
from datetime import datetime
from typing import Any, NamedTuple, cast

from spanloom._calls.call import Call
from spanloom._export import pool, shutdown
from spanloom._privacy.policy import Policy
from spanloom._record import budgets, labels, unfinished, wrappers
from spanloom._record.content_switches import switches, under_switches
from spanloom._record.context import current_span
from spanloom._record.model_span import ModelSpan
from spanloom._record.open_span import Fields, OpenSpan
from spanloom._record.options import RunOptions
from spanloom._record.propagation import opentelemetry_caller
from spanloom._record.scope import Scope, Trace, new_scope
from spanloom._safety.guard import guarded, muted, report, warn_once
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import BudgetExceeded
from spanloom._values.snapshot import as_name

_DEFAULT_OPTIONS = RunOptions()
# Stores refuse a duration of over 31 years.
_FURTHEST_START_SECONDS = 9e8


class TraceIds(NamedTuple):
    """Where another tracer has put a span, as W3C ids in hex.

    The span takes `span_id`. If it starts a run, that is the trace, under the remote `parent_id`.
    """

    trace_id: str
    parent_id: str | None = None
    span_id: str | None = None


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
    ids: TraceIds | None = None,
) -> OpenSpan:
    """Start a span. Never raises. `parent` is the one that the framework declares, if any.

    `attrs` holds structure, such as a step number, and is always kept. `details` holds the
    user's data: it is anonymized, and dropped with the other content. `started_at` is for a span
    that is reported after it began: a datetime, or what `time.time()` gave. `ids` is for a
    span that another tracer records too, so that a store takes the two for one.
    """
    span = _new_span(kind, name, parent, actor)
    try:
        if ids is not None:
            attrs = _take_ids(span, ids, attrs)
        if type(span) is ModelSpan:
            span._begin_call(model, attrs)
        if started_at is not None:
            _backdate(span, started_at)
        if _enter_runs(span, options, ids):
            if session_id is not None or tags is not None or user_id is not None or metadata:
                labels.label_runs(span._scope, span.id, session_id, tags, user_id, metadata)
            span._record_start(input, attrs, details, model)
    except Exception as error:
        report("starting a span", error)
    return span


def open_call_span(call: Call, parent: OpenSpan | None) -> ModelSpan:
    """Start the span of a call on the wire that no adapter reports."""
    opening = call.request.outline.opening(content=False)
    span = cast(ModelSpan, _new_span("model", opening["name"], parent, "client"))
    span._begin_call(opening["model"], opening["attrs"], call)
    # If the app's own tracer reports this call too, the two copies then meet in one run.
    caller = opentelemetry_caller() if span.parent is None else None
    ids = None
    if caller is not None:
        ids = TraceIds(caller.run_id, caller.span_id)
        opening["attrs"] = _take_ids(span, ids, opening["attrs"])
    if _enter_runs(span, None, ids):
        span._record_start(None, opening["attrs"], None, opening["model"])
    return span


def _new_span(kind: str, name: str, declared: OpenSpan | None, actor: str) -> OpenSpan:
    cls = ModelSpan if kind == "model" else OpenSpan
    if type(name) is not str:
        name = as_name(name)
    try:
        parent = declared
        # Only a span under the declared parent could take its place.
        if declared is None or declared._has_children:
            parent = current_span(declared)
        if parent is None:
            wrappers.install()
        is_muted = muted.get()
        scope = new_scope(is_muted) if parent is None or is_muted else parent._scope
        if switches and actor != "app":
            scope = under_switches(scope)
        return cls(kind, name, parent, actor, scope, budgets.meter_under(parent))
    except Exception as error:
        report("placing a span", error)
        return cls(kind, name, None, actor, Scope(Trace(muted=True), Policy()), None)


def _take_ids(span: OpenSpan, ids: TraceIds, attrs: Fields) -> Fields:
    """Give a span its place in another tracer's trace, and return the attributes to start with."""
    span.id = ids.span_id or span.id
    if span.parent is None:
        span._scope.trace.first_run_id = ids.trace_id
        if ids.parent_id is not None:
            return {**(attrs or {}), Attr.REMOTE_PARENT: True}
    return attrs


def _backdate(span: OpenSpan, started_at: datetime | float) -> None:
    moment = started_at.timestamp() if isinstance(started_at, datetime) else started_at
    if abs(moment - time.time()) < _FURTHEST_START_SECONDS:
        span._started = moment - span._scope.trace.clock_offset
    else:
        warn_once("a span's started_at is decades from now, so it starts now instead")


def _enter_runs(span: OpenSpan, options: RunOptions | None, ids: TraceIds | None) -> bool:
    """Give a span the runs that it belongs to. Returns false if it is not to be recorded."""
    scope = span._scope
    if scope.trace.muted:
        return False
    is_top = span.parent is None
    if is_top:
        shutdown.run_started()
    if options is not None or is_top:
        span._scope = scope.with_options(options or _DEFAULT_OPTIONS, span.id, is_top)
        if ids is not None and is_top:
            for run in span._scope.runs:
                run.parent_id = ids.parent_id
    return True


@guarded
def admit_next_call() -> BudgetExceeded | None:
    """Ask the budgets about a model call whose span is about to open. Raise what it returns.

    It is like `OpenSpan.admit`, for a span that will open under the current one.
    """
    parent = current_span()
    meter = parent._meter if parent else budgets.meter_under(None)
    return meter.admit_next(is_traced=parent is not None) if meter else None


pool.timers.append(unfinished.beat)
