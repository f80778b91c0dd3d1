"""A span that is being recorded: it copies the app's values into records, and queues them."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from msgspec import structs

from spanloom._calls.merge import UNNAMED
from spanloom._calls.prices import overrides
from spanloom._calls.providers.refusals import was_refused
from spanloom._export import pool, shutdown
from spanloom._export.delivery import submit
from spanloom._export.pool import alarms
from spanloom._export.records import BARE_BYTES, Record, next_number
from spanloom._record import context, sources
from spanloom._record.context import current
from spanloom._record.open_span import Fields, OpenSpan, TraceIds, error_in_result, status_for
from spanloom._record.scope import RunOptions, Scope, add_anonymizers_to_runs, label_runs, relay
from spanloom._record.tools import with_types
from spanloom._record.unfinished import (
    Pauses,
    Postponement,
    open_spans,
    send_heartbeats,
    set_heartbeat,
)
from spanloom._safety.forks import random_id
from spanloom._safety.guard import guard, guarded, report, warn_once
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.events import OBSERVED, Mark, SpanEnd, SpanStart
from spanloom._schema.records import ExchangeRecord, is_reserved_name
from spanloom._schema.span import Billing, Error, Span, Usage
from spanloom._settings import watchers
from spanloom._values.exceptions import catch
from spanloom._values.snapshot import as_name

if TYPE_CHECKING:
    from spanloom._record.budgets import Meter


_DEFAULT_OPTIONS = RunOptions()
# Stores refuse a duration of over 31 years.
_FURTHEST_START_SECONDS = 9e8

_PREFIX = "app."
# These change how a whole run is read. Other keys of ours only describe the span that has them.
_RESERVED_ATTRS = frozenset(
    {Attr.REMOTE_PARENT, Attr.ORCHESTRATOR, Attr.PHRASES, Attr.CONTENT_REMOVED}
)
# To us, a model call that has an operation generates no text.
_OPERATIONS = ("embeddings", "compaction", "image_generation", "speech", "transcription")


class LiveSpan(OpenSpan):
    """The core's side of an `OpenSpan`, whose docstrings say what the public methods do."""

    __slots__ = (
        "_pauses",
        "_postponement",
        "_start",
        "actor",
        "has_children",
        "meter",
        "order",
        "scope",
        "started",
    )

    parent: "LiveSpan | None"

    def __init__(
        self,
        kind: str,
        name: str,
        parent: "LiveSpan | None",
        actor: str,
        scope: Scope,
        meter: "Meter | None",
    ) -> None:
        self.order = next_number()
        """A span that starts later has a higher one."""
        self.ended = False
        self.id = f"{sources.random_bits(64):016x}"
        self.kind = kind
        self.name = name
        self.parent = parent
        self.has_children = False
        if parent is not None:
            parent.has_children = True
        self.actor = actor
        self.scope = scope
        self.meter = meter
        self._start: Record | None = None
        self._pauses: Pauses | None = None
        self._postponement: Postponement | None = None
        self.started = sources.steady_clock()
        """On the steady clock."""

    @property
    def run_id(self) -> str:
        runs = self.scope.runs
        if watchers.recorder and runs and relay() in runs[0].exporters:
            return watchers.recorder.run_id
        return runs[0].id if runs else self.scope.trace.first_run_id

    @property
    def elapsed_ms(self) -> float:
        return round((sources.steady_clock() - self.started) * 1000, 3)

    def backdate(self, started_at: datetime | float) -> None:
        """Move the start, which must not be recorded yet, to a datetime or a `time.time()`."""
        if isinstance(started_at, datetime):
            started_at = started_at.timestamp()
        if abs(started_at - time.time()) < _FURTHEST_START_SECONDS:
            self.started = started_at - self.scope.trace.clock_offset
        else:
            warn_once("a span's started_at is decades from now, so it starts now instead")

    def take_ids(self, ids: TraceIds, attrs: Fields) -> Fields:
        """Take a place in another tracer's trace, and return the attributes to start with."""
        self.id = ids.span_id or self.id
        if self.parent is None:
            self.scope.trace.first_run_id = ids.trace_id
            if ids.parent_id is not None:
                return {**(attrs or {}), Attr.REMOTE_PARENT: True}
        return attrs

    def enter_runs(self, options: RunOptions | None, ids: TraceIds | None) -> bool:
        """Begin the runs that this span is the root of. False if it is not to be recorded."""
        if self.scope.trace.muted:
            return False
        is_top = self.parent is None
        if is_top:
            shutdown.run_started()
        if options is not None or is_top:
            self.scope = self.scope.with_options(options or _DEFAULT_OPTIONS, self.id, is_top)
        if is_top and ids is not None:
            for run in self.scope.runs:
                run.parent_id = ids.parent_id
        return True

    def record_start(self, given: Any, attrs: Fields, details: Fields, model: str | None) -> None:
        """Queue the start, with a copy of the input that is `given`."""
        scope = self.scope
        span = Span(
            id=self.id,
            parent_id=self.parent.id if self.parent else None,
            kind=self.kind,
            name=self.name,
            actor=self.actor,
            started_at=datetime.fromtimestamp(scope.trace.clock_offset + self.started, UTC),
            model=model,
        )
        start = Record(self.order, SpanStart, span, BARE_BYTES, scope.runs, scope.policy)
        self._start = start
        open_spans[self.order] = weakref.ref(self)
        if not scope.runs:
            return
        copies = scope.snapshot()
        if attrs:
            span.attrs = copies.take(attrs)
        if scope.policy.capture_content:
            span.input = copies.take(given)
            if details:
                if self.actor == "app":
                    details = _app_attrs(details, self.kind)
                start.details = copies.take(details)
        start.size += copies.size
        if send_heartbeats not in alarms:
            set_heartbeat()
        self._submit(start)

    def _submit(self, record: Record) -> None:
        """Queue the span's start or end. A model span adds its call."""
        submit(record)

    @guarded
    def apply(self, options: RunOptions) -> None:
        start = self._start
        if self.ended or start is None:
            return
        old = self.scope
        new = old.with_options(options, self.id, self.parent is None)
        self.scope = new
        start.policy = new.policy
        if new.policy is not old.policy and any(self.id in run.labelled_by for run in old.runs):
            add_anonymizers_to_runs(new)
        begun = new.runs[len(old.runs) :]
        if not begun:
            return
        if old.runs and self._pauses:
            self._pauses.pass_on(old.runs[-1], begun[0])
        set_heartbeat()
        submit(structs.replace(start, number=next_number(), runs=begun, events=None))

    @guarded
    def label(
        self,
        *,
        session_id: object = None,
        user_id: object = None,
        tags: Any = None,
        metadata: Fields = None,
    ) -> None:
        label_runs(self.scope, self.id, session_id, tags, user_id, metadata)

    @guarded
    def join_thread(self, key: str, *, resumed: bool = False) -> None:
        self._pauses = self._pauses or Pauses()
        self._pauses.join(key, resumed, self.scope.runs)
        for span in self._ancestors():
            if span._pauses:
                span._pauses.waiting.discard(key)

    def _ancestors(self) -> "Iterator[LiveSpan]":
        span = self.parent
        while span is not None:
            yield span
            span = span.parent

    def _status_with(self, pauses: Pauses, status: str) -> str:
        """Return the status of a span that takes part in a pause, and pass that pause outwards.

        It reaches the app's own spans around it, which see no exception.
        """
        if status == "ok" and pauses.waiting:
            status = "paused"
        if status == "paused" and pauses.thread is not None:
            pauses.pause(pauses.thread, self.scope.runs)
            for span in self._ancestors():
                if span.actor != "app":
                    break
                span._pauses = span._pauses or Pauses()
                span._pauses.waiting.add(pauses.thread)
        return status

    @guarded
    def admit(self) -> BudgetExceeded | None:
        if self.meter is None:
            return None
        refusal = self.meter.admit(self.scope)
        if refusal:
            self.meter = None
            self.end(error=refusal, usage=Usage(), billing=Billing(free="refused"))
        return refusal

    def admit_late(self) -> BudgetExceeded | None:
        """Ask the budgets about a call that is billed whatever they say, and stay open."""
        return self.meter.admit(self.scope, waits=False) if self.meter else None

    @guarded
    def defer(
        self, end: Callable[[], object], seconds: float, until: Callable[[], bool] | None = None
    ) -> None:
        if self.scope.runs:
            pool.defer(end, seconds, until)
        else:
            end()

    @contextlib.contextmanager
    def as_current(self) -> Iterator[Self]:
        outer = current.get()
        current.set(self)
        generator = None
        try:
            generator = context.entering_generator()
            if generator is not None:
                context.hold_span_in_generator(generator, self, outer)
        except Exception as error:
            report("OpenSpan.as_current", error)
        try:
            yield self
        finally:
            # A generator may be closed from another context, where no token could be reset.
            if current.get() is self:
                current.set(outer)
            if generator is not None:
                with guard("OpenSpan.as_current"):
                    context.release_from_generator(generator, self)

    @contextlib.contextmanager
    def running(self) -> Iterator[Self]:
        if self.kind == "model":
            refusal = self.admit()
            if refusal:
                raise refusal
        try:
            with self.as_current():
                yield self
        except BaseException as error:
            if self.kind == "model" and guarded(was_refused)(error):
                self.end(error=error, usage=Usage(), billing=Billing(free="refused"))
            else:
                self.end(error=error)
            raise
        self.end()

    @guarded
    def mark(self, name: str, attrs: Fields = None, *, actor: str = "framework") -> None:
        scope = self.scope
        if not scope.runs:
            return
        if actor == "client":
            # A client's retries are no part of the tree, and leave a test's clock and ids alone.
            now = sources.peek_clock()
            mark_id = random_id()
        else:
            now = sources.steady_clock()
            mark_id = sources.new_span_id()
        mark = Mark(
            run_id="",
            project="",
            id=mark_id,
            span_id=self.id,
            name=_mark_name(as_name(name), actor),
            actor=actor,
            at=scope.trace.time_at(now),
        )
        copies = scope.snapshot()
        if scope.policy.capture_content:
            mark.attrs = copies.take(attrs) or {}
        size = BARE_BYTES + copies.size
        submit(Record(next_number(), Mark, mark, size, scope.runs, scope.policy))

    # The end

    def end(
        self,
        *,
        output: Any = None,
        error: BaseException | Error | None = None,
        status: str | None = None,
        name: str | None = None,
        input: Any = None,
        attrs: Fields = None,
        details: Fields = None,
        model: str | None = None,
        usage: Usage | None = None,
        billing: Billing | None = None,
        duration_ms: float | None = None,
    ) -> None:
        try:
            if self._postponement is not None and self._postpone_end(
                output=output,
                error=error,
                status=status,
                name=name,
                input=input,
                attrs=attrs,
                details=details,
                model=model,
                usage=usage,
                billing=billing,
                duration_ms=duration_ms,
            ):
                return
            if duration_ms is None:
                duration_ms = round((sources.steady_clock() - self.started) * 1000, 3)
            self.ended = True
            if self.parent is None:
                self.scope.trace.ended = True
            start = self._start
            if start is None or self.order not in open_spans:
                return
            if status is None:
                if self.kind == "tool" and error is None:
                    error = error_in_result(output, self.scope.policy.capture_content)
                status = "ok" if error is None else status_for(error)
            if self._pauses:
                status = self._status_with(self._pauses, status)
            span: Any = structs.replace(
                start.subject, status=status, duration_ms=max(duration_ms, 0)
            )
            if name is not None:
                span.name = as_name(name)
            span.kind = self.kind
            if span.kind == "model":
                _add_bill(span, model, usage, billing)
            else:
                span.model = None
                if billing and self.actor in ("app", OBSERVED) and type(self) is LiveSpan:
                    _add_cost(span, billing)
            end = self._end_record(start, span, output, input, attrs, details, error)
            self._queue_end(start, end)
        except Exception as failure:
            report("OpenSpan.end", failure)

    def _end_record(
        self,
        start: Record,
        span: Span,
        output: Any,
        given: Any,
        attrs: Fields,
        details: Fields,
        error: BaseException | Error | None,
    ) -> Record:
        """Make the record of the end, with copies of the app's values in it and in `span`."""
        scope = self.scope
        prices = overrides.registered
        end = Record(0, SpanEnd, span, 0, scope.runs, scope.policy, start.details, start, prices)
        if not scope.runs:
            return end
        copies = scope.snapshot()
        if attrs:
            span.attrs = span.attrs | copies.take(attrs)
        if scope.policy.capture_content:
            span.output = copies.take(output)
            if given is not None:
                span.input = copies.take(given)
            if details and self.actor == "app":
                details = _app_attrs(details, self.kind)
            if self.kind in ("tool", "handoff"):
                is_plain = type(output) is str and error is None and not details
                if not (is_plain and self.actor == "framework"):
                    details = self._with_types(span.status, details, output, error) or details
            if details:
                end.details = (end.details or {}) | copies.take(details)
        end.size = copies.size
        if error is None:
            return end
        if isinstance(error, Error):
            span.error = error
        elif span.status in ("error", "blocked"):
            end.caught = catch(error)
            end.size += end.caught.size
        return end

    def _queue_end(self, start: Record, end: Record) -> None:
        """Queue the end, unless another thread has ended the span meanwhile."""
        # Only now, so that a span whose `end` is cut short by Ctrl-C can still be ended.
        if open_spans.pop(self.order, None) is None:
            return
        # The handle may outlive the span by far, and must not keep its values alive.
        self._start = None
        end.size += BARE_BYTES if start.is_waiting else start.size
        end.number = next_number()
        if end.runs:
            run = end.runs[-1]
            if run.root_id == self.id:
                end.size += run.label_bytes
            self._submit(end)
        start.end_number = end.number
        if self.parent is None:
            self.scope.trace.forget_messages()
            shutdown.run_ended()

    # An end that waits for a stream or a background task

    def wait_for(self, work: object) -> None:
        """Postpone the span's end until `stop_waiting_for` is called with `work`."""
        # Made and read in this order, so that two threads cannot lose each other's work.
        fresh = Postponement()
        if self._postponement is None:
            self._postponement = fresh
        self._postponement.holds.add(work)

    def stop_waiting_for(self, work: object, error: Exception | None, is_abandoned: bool) -> None:
        """Note how `work` went, and end the span if that was all that it waited for."""
        postponement = self._postponement
        if postponement is not None:
            postponement.release(work, error, is_abandoned)
            if postponement.is_over:
                self._end_postponed()

    @guarded
    def _postpone_end(self, **ending: Any) -> bool:
        """Keep the arguments of `end` for later. False if there is nothing to wait for."""
        postponement = self._postponement
        if postponement is None or (not postponement.holds and postponement.ending is None):
            self._postponement = None
            return False
        output = ending.get("output")
        if output is not None and self.scope.keeps_content:
            # The app may change its result while the span waits.
            if self.kind == "tool":
                ending["details"] = self._with_types("ok", ending.get("details"), output, None)
            ending["output"] = self.scope.snapshot().take(output)
        postponement.note(ending)
        if postponement.is_over:
            self._end_postponed()
        return True

    def _end_postponed(self) -> None:
        postponement = self._postponement
        self._postponement = None
        if postponement is not None:
            self.end(**postponement.outcome())

    def cancel(self) -> None:
        """End the span now, whatever it waits for."""
        self.end(status="cancelled")
        self._end_postponed()

    @guarded
    def _with_types(
        self, status: str, details: Fields, output: Any, error: BaseException | Error | None
    ) -> Fields:
        """Add what a replay needs to give a tool's result or exception back."""
        # LangChain and the Agents SDK pause by themselves, and mostly give the model plain text.
        is_frameworks = self.actor == "framework"
        is_kept = status != "cancelled" and not (status == "paused" and is_frameworks)
        raised = error if is_kept and isinstance(error, BaseException) else None
        return with_types(details, output, raised, always=not is_frameworks)

    def __del__(self) -> None:
        if open_spans and getattr(self, "order", None) in open_spans:
            self.cancel()


def _add_bill(span: Span, model: str | None, usage: Usage | None, billing: Billing | None) -> None:
    span.usage = usage
    span.billing = billing
    if model:
        span.model = model
        if span.name == UNNAMED:
            span.name = model


def _add_cost(span: Span, billing: Billing) -> None:
    """Give a span that is no model call the cost that the app has stated."""
    if billing.reported_usd is None and not billing.missing:
        return
    span.billing = billing
    span.cost_usd = billing.reported_usd
    span.cost_note = billing.missing
    if span.cost_usd is not None:
        span.price_source = "stated by the app"


def _mark_name(name: str, actor: str) -> str:
    """Rename a mark that could be taken for one of ours. Only a client's traffic is ours."""
    is_traffic = name == ExchangeRecord.MARK and actor == "client"
    return _PREFIX + name if is_reserved_name(name) and not is_traffic else name


def _app_attrs(attrs: Mapping[str, Any], kind: str) -> Mapping[str, Any]:
    """Rename those of an app's attributes that could be taken for ours."""
    reserved = _RESERVED_ATTRS
    operation = attrs.get(Attr.OPERATION)
    if kind == "model" and not (isinstance(operation, str) and operation in _OPERATIONS):
        reserved |= {Attr.OPERATION}
    return {_PREFIX + key if key in reserved else key: value for key, value in attrs.items()}
