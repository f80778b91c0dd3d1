"""Runs that begin apart from the current span: another process's run, or another user's.

A run is carried into another process in the `traceparent` header of W3C Trace Context.
"""

import os
import re
import sys
from typing import Any, NamedTuple

from msgspec import structs

from spanloom._export import shutdown
from spanloom._record import budgets, labels, wrappers
from spanloom._record.context import current_span, current_worker, handoff
from spanloom._record.open_span import OpenSpan, unfinished
from spanloom._record.options import RunOptions
from spanloom._record.scope import new_scope
from spanloom._safety.guard import guarded, muted, warn_once
from spanloom._schema.attrs import Attr
from spanloom._values.snapshot import as_name

# A later version may add fields.
_HEADER = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


class Caller(NamedTuple):
    run_id: str
    span_id: str
    is_sampled: bool


@guarded
def traceparent() -> str | None:
    """Make the W3C header value that lets another process continue this run under this span.

    None outside any run.
    """
    if (span := current_span()) is None:
        return None
    if muted.get():
        # What an untraced block calls is no part of the run around it.
        return f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-00"
    return f"00-{span.run_id}-{span.id}-{'01' if span._scope.runs else '00'}"


def caller_in(header: object) -> Caller | None:
    if isinstance(header, bytes):
        header = header.decode("latin-1")
    if isinstance(header, str):
        if not (header := header.strip()):
            return None
        if (found := _HEADER.fullmatch(header)) and not (found[1] == "00" and found[5]):
            return Caller(found[2], found[3], bool(int(found[4], 16) & 1))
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
def continue_run(header: object, name: str, **start: Any) -> OpenSpan | None:
    """Start this process's part of the caller's run. None if an ordinary start is the right one.

    The header outranks the current span, which may be a worker's own loop or left from a fork.
    """
    if (caller := caller_in(header)) is None:
        return None
    around = current_span()
    if around and around.id == caller.span_id and around._order in unfinished:
        return None
    return _start_apart(around, caller, name, **start)


@guarded
def start_for_other_user(name: str, **start: Any) -> OpenSpan | None:
    """Start a run of its own if a worker names another user than that of the run that started it.

    None if an ordinary start is the right one.
    """
    around = current_span()
    if around is None or not around._scope.runs:
        return None
    owner = around._scope.runs[-1].user_id
    if owner is None:
        # A route may name the user of its middleware's run, from another task.
        is_apart = handoff.get().is_other_thread
    else:
        is_worker = around._scope.trace.worker != current_worker()
        is_apart = is_worker and owner != as_name(start["user_id"])
    return _start_apart(around, None, name, **start) if is_apart else None


def _start_apart(
    around: OpenSpan | None,
    caller: Caller | None,
    name: str,
    *,
    input: Any,
    options: RunOptions | None,
    **given: Any,
) -> OpenSpan:
    """Start a top-level span, for which the privacy and budgets of `around` still hold."""
    wrappers.install()
    scope = new_scope(muted.get() or bool(around and around._scope.trace.muted))
    if caller:
        scope.trace.first_run_id, scope.trace.is_sampled = caller.run_id, caller.is_sampled
    if around:
        scope = structs.replace(scope, policy=around._scope.policy)
    span = OpenSpan("run", as_name(name), None, "app", scope, budgets.meter_under(around))
    if not scope.trace.muted:
        shutdown.run_started()
        span._scope = scope = scope.with_options(options or RunOptions(), span.id, is_top=True)
        attrs = None
        if caller:
            attrs = {Attr.REMOTE_PARENT: True}
            for run in scope.runs:
                run.parent_id = caller.span_id
        labels.label_runs(scope, span.id, **given)
        span._record_start(input, attrs, None, None)
    return span
