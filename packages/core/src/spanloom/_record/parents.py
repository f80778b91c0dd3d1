"""Start a span under the right parent: in any framework, or in another process.

A run is carried into another process in the `traceparent` header of W3C Trace Context.
"""

import os
import re
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, cast

from msgspec import structs

from spanloom._calls.call import Call
from spanloom._privacy.policy import Policy
from spanloom._record import budgets, handoffs
from spanloom._record.context import content_switches, current_worker, find_span, handoff
from spanloom._record.live_span import LiveSpan
from spanloom._record.model_span import ModelSpan
from spanloom._record.open_span import Fields, OpenSpan, TraceIds
from spanloom._record.scope import RunOptions, Scope, Trace, label_runs, new_scope, under_switches
from spanloom._record.unfinished import open_spans
from spanloom._safety.guard import guarded, guarded_async, muted, report, warn_once
from spanloom._schema.errors import BudgetExceeded
from spanloom._values.snapshot import as_name

# A later version may add fields.
_HEADER = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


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
    # Every `OpenSpan` is a `LiveSpan`, and a `cast` would cost a call.
    span = _new_span(kind, name, parent, actor)  # type: ignore[arg-type]
    try:
        if ids is not None:
            attrs = span.take_ids(ids, attrs)
        if type(span) is ModelSpan:
            span.begin_call(model, attrs)
        if started_at is not None:
            span.backdate(started_at)
        if span.enter_runs(options, ids):
            if session_id is not None or tags is not None or user_id is not None or metadata:
                label_runs(span.scope, span.id, session_id, tags, user_id, metadata)
            span.record_start(input, attrs, details, model)
    except Exception as error:
        report("starting a span", error)
    return span


start_span = cast(Callable[..., LiveSpan], open_span)
"""`open_span`, for the core, which knows spans as `LiveSpan`."""


def open_call_span(call: Call, parent: LiveSpan | None) -> ModelSpan:
    """Start the span of a call on the wire that no adapter reports."""
    opening = call.request.outline.opening(content=False)
    span = cast(ModelSpan, _new_span("model", opening["name"], parent, "client"))
    span.begin_call(opening["model"], opening["attrs"], call)
    # If the app's own tracer reports this call too, the two copies then meet in one run.
    caller = opentelemetry_caller() if span.parent is None else None
    ids = None
    if caller is not None:
        ids = TraceIds(caller.run_id, caller.span_id)
        opening["attrs"] = span.take_ids(ids, opening["attrs"])
    if span.enter_runs(None, ids):
        span.record_start(None, opening["attrs"], None, opening["model"])
    return span


def _new_span(kind: str, name: str, declared: LiveSpan | None, actor: str) -> LiveSpan:
    """Make a span under its parent, in the scope and under the budgets that hold there."""
    cls = ModelSpan if kind == "model" else LiveSpan
    if type(name) is not str:
        name = as_name(name)
    try:
        parent = declared
        # Only a span under the declared parent could take its place.
        if declared is None or declared.has_children:
            parent = find_span(declared)
        if parent is None:
            handoffs.install_wrappers()
        is_muted = muted.get()
        scope = new_scope(is_muted) if parent is None or is_muted else parent.scope
        if content_switches and actor != "app":
            scope = under_switches(scope)
        return cls(kind, name, parent, actor, scope, budgets.meter_under(parent))
    except Exception as error:
        report("placing a span", error)
        return cls(kind, name, None, actor, Scope(Trace(muted=True), Policy()), None)


@guarded
def admit_next_call() -> BudgetExceeded | None:
    """Ask the budgets about a model call whose span is about to open. Raise what it returns.

    It is like `OpenSpan.admit`, for a span that will open under the current one.
    """
    parent = find_span()
    meter = parent.meter if parent else budgets.meter_under(None)
    return meter.admit_next(is_traced=parent is not None) if meter else None


@guarded_async
async def confirm_admission(span: OpenSpan | None) -> BudgetExceeded | None:
    """Await what shared budgets say of the call just admitted at `span`. Raise what this returns.

    On an event loop, `admit` and `admit_next_call` do not wait for a store. The wire does this for
    the requests that it sees, so it is needed only for other calls.
    """
    meter = span.meter if isinstance(span, LiveSpan) else None
    permit = meter.pending if meter else None
    if span is None or meter is None or permit is None:
        return None
    await permit.wait_async()
    return span.admit() if isinstance(span, ModelSpan) else meter.hear_stores(permit)


class Caller(NamedTuple):
    """The span, in another process or another tracer, that a run continues."""

    run_id: str
    span_id: str
    is_sampled: bool


@guarded
def traceparent() -> str | None:
    """Make the W3C header value that lets another process continue this run under this span.

    None outside any run.
    """
    span = find_span()
    if span is None:
        return None
    if muted.get():
        # What an untraced block calls is no part of the run around it.
        return f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-00"
    flags = "01" if span.scope.runs else "00"
    return f"00-{span.run_id}-{span.id}-{flags}"


def _caller_in(header: object) -> Caller | None:
    """Read a `traceparent` header. One that is neither empty nor valid gets a warning."""
    if isinstance(header, bytes):
        header = header.decode("latin-1")
    if isinstance(header, str):
        if not header.strip():
            return None
        found = _HEADER.fullmatch(header.strip())
        if found:
            version, run_id, span_id, flags, more = found.groups()
            if version != "00" or not more:
                return Caller(run_id, span_id, is_sampled=bool(int(flags, 16) & 1))
    warn_once("a traceparent is not a W3C header value, 00-TRACE-SPAN-FLAGS, so a new run begins")
    return None


@guarded
def opentelemetry_caller() -> Caller | None:
    """Return the OpenTelemetry span that is current, if the app has one."""
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_current_span is None:
        return None
    context = get_current_span().get_span_context()
    if not context.is_valid:
        return None
    # Its sampling is the app's choice for another tracer, and must not decide on the bill.
    return Caller(f"{context.trace_id:032x}", f"{context.span_id:016x}", is_sampled=False)


@guarded
def continue_run(header: object, name: str, **start: Any) -> LiveSpan | None:
    """Start this process's part of the caller's run. None if an ordinary start is the right one.

    The header outranks the current span, which may be a worker's own loop or left from a fork.
    """
    caller = _caller_in(header)
    if caller is None:
        return None
    around = find_span()
    if around and around.id == caller.span_id and around.order in open_spans:
        return None
    return _start_apart(around, caller, name, **start)


@guarded
def start_for_other_user(name: str, **start: Any) -> LiveSpan | None:
    """Start a run of its own if a worker names another user than that of the run that started it.

    None if an ordinary start is the right one.
    """
    around = find_span()
    if around is None or not around.scope.runs:
        return None
    owner = around.scope.runs[-1].user_id
    if owner is None:
        # A route may name the user of its middleware's run, from another task.
        is_apart = handoff.get().is_other_thread
    else:
        is_worker = around.scope.trace.worker != current_worker()
        is_apart = is_worker and owner != as_name(start["user_id"])
    return _start_apart(around, None, name, **start) if is_apart else None


def _start_apart(
    around: LiveSpan | None,
    caller: Caller | None,
    name: str,
    *,
    input: Any,
    options: RunOptions | None,
    **given: Any,
) -> LiveSpan:
    """Start a top-level span, for which the privacy and budgets of `around` still hold."""
    handoffs.install_wrappers()
    scope = new_scope(muted.get() or bool(around and around.scope.trace.muted))
    if caller:
        scope.trace.is_sampled = caller.is_sampled
    if around:
        scope = structs.replace(scope, policy=around.scope.policy)
    span = LiveSpan("run", as_name(name), None, "app", scope, budgets.meter_under(around))
    ids = None
    attrs = None
    if caller:
        ids = TraceIds(caller.run_id, caller.span_id)
        attrs = span.take_ids(ids, attrs)
    if span.enter_runs(options, ids):
        span.label(**given)
        span.record_start(input, attrs, None, None)
    return span
