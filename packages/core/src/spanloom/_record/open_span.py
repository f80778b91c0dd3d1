"""A span that is being recorded."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from msgspec import structs

from spanloom._calls.merge import UNNAMED
from spanloom._calls.prices import overrides
from spanloom._calls.providers.refusals import was_refused
from spanloom._export import deferred, shutdown
from spanloom._export.records import BARE_BYTES, Record, next_number
from spanloom._export.routing import submit
from spanloom._record import destinations, generators, labels, reserved_names, sources
from spanloom._record.context import current
from spanloom._record.options import RunOptions
from spanloom._record.outcomes import error_in_result, status_of
from spanloom._record.pauses import Pauses
from spanloom._record.postponement import Postponement
from spanloom._record.result_types import with_types
from spanloom._record.scope import Scope
from spanloom._safety.forks import in_forked_child, random_id
from spanloom._safety.guard import guarded, report
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.events import Mark, SpanEnd, SpanStart
from spanloom._schema.span import Billing, Error, Span, Usage
from spanloom._settings import watchers
from spanloom._values.exceptions import catch
from spanloom._values.snapshot import as_name

if TYPE_CHECKING:
    from spanloom._record.budgets import Meter

Fields = Mapping[str, Any] | None

unfinished: "dict[int, weakref.ref[OpenSpan]]" = {}
# The spans that were open at a fork are the parent's to end.
in_forked_child(unfinished.clear)


class OpenSpan:
    """A span that has started, to mark and to end. Made by `open_span`.

    No method raises. One that is dropped unended ends as cancelled. `kind` may be set until the
    end, for a span that shows only late what it is.
    """

    __slots__ = (
        *("__weakref__", "ended", "id", "kind", "name", "parent"),
        *("_actor", "_has_children", "_meter", "_order", "_pauses", "_postponement"),
        *("_scope", "_start", "_started"),
    )

    def __init__(
        self,
        kind: str,
        name: str,
        parent: "OpenSpan | None",
        actor: str,
        scope: Scope,
        meter: "Meter | None",
    ) -> None:
        self._order = next_number()
        self.ended = False
        self.id = f"{sources.random_bits(64):016x}"
        self.kind = kind
        self.name = name
        self.parent = parent
        self._has_children = False
        if parent is not None:
            parent._has_children = True
        self._actor = actor
        self._scope = scope
        self._meter = meter
        self._start: Record | None = None
        self._pauses: Pauses | None = None
        self._postponement: Postponement | None = None
        self._started = sources.steady_clock()

    @property
    def run_id(self) -> str:
        runs = self._scope.runs
        if watchers.recorder and runs and destinations.relay() in runs[0].exporters:
            return watchers.recorder.run_id
        return runs[0].id if runs else self._scope.trace.first_run_id

    @property
    def elapsed_ms(self) -> float:
        return round((sources.steady_clock() - self._started) * 1000, 3)

    def _record_start(self, given: Any, attrs: Fields, details: Fields, model: str | None) -> None:
        scope = self._scope
        span = Span(
            id=self.id,
            parent_id=self.parent.id if self.parent else None,
            kind=self.kind,
            name=self.name,
            actor=self._actor,
            started_at=datetime.fromtimestamp(scope.trace.clock_offset + self._started, UTC),
            model=model,
        )
        policy = scope.policy
        self._start = start = Record(self._order, SpanStart, span, BARE_BYTES, scope.runs, policy)
        unfinished[self._order] = weakref.ref(self)
        if scope.runs:
            copies = scope.snapshot()
            if attrs:
                span.attrs = copies.take(attrs)
            if policy.capture_content:
                span.input = copies.take(given)
                if details:
                    start.details = copies.take(self._as_stored(details))
            start.size += copies.size
            self._submit(start)

    def _submit(self, record: Record) -> None:
        submit(record)

    def _as_stored(self, details: Fields) -> Fields:
        if details and self._actor == "app":
            return reserved_names.app_attrs(details, self.kind)
        return details

    @guarded
    def apply(self, options: RunOptions) -> None:
        """Add the options of a second handler that has seen the same start."""
        old, start = self._scope, self._start
        if self.ended or start is None:
            return
        self._scope = new = old.with_options(options, self.id, self.parent is None)
        start.policy = new.policy
        if new.policy is not old.policy and any(self.id in run.labelled_by for run in old.runs):
            labels.add_anonymizers_to_runs(new)
        if begun := new.runs[len(old.runs) :]:
            if old.runs and self._pauses:
                self._pauses.pass_on(old.runs[-1], begun[0])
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
        """Give the run those of these labels that it lacks, as `open_span` would have."""
        labels.label_runs(self._scope, self.id, session_id, tags, user_id, metadata)

    @guarded
    def join_thread(self, key: str, *, resumed: bool = False) -> None:
        """This invocation belongs to a line of work that can pause.

        If `resumed`, its run resumes the last run with the same key, if that one paused.
        """
        self._pauses = self._pauses or Pauses()
        self._pauses.join(key, resumed, self._scope.runs)
        for span in self._ancestors():
            if span._pauses:
                span._pauses.waiting.discard(key)

    def _ancestors(self) -> "Iterator[OpenSpan]":
        span: OpenSpan = self
        while span.parent is not None:
            yield (span := span.parent)

    def _status_with(self, pauses: Pauses, status: str) -> str:
        """A pause reaches the app's own spans around it, which see no exception."""
        status = "paused" if status == "ok" and pauses.waiting else status
        if status == "paused" and pauses.thread is not None:
            pauses.pause(pauses.thread, self._scope.runs)
            for span in self._ancestors():
                if span._actor != "app":
                    break
                span._pauses = span._pauses or Pauses()
                span._pauses.waiting.add(pauses.thread)
        return status

    @guarded
    def admit(self) -> BudgetExceeded | None:
        """Ask the budgets whether this model call may be made. Raise what this returns.

        A refusal ends the span.
        """
        if refusal := self._meter.admit() if self._meter else None:
            self._meter = None
            self.end(error=refusal, usage=Usage(), billing=Billing(free="refused"))
        return refusal

    @property
    def is_on_wire(self) -> bool:
        """Whether the wire has this model span's request and reply, so that `end` needs neither."""
        return False

    def join_reply(self, read: Callable[[], Mapping[str, Any]]) -> None:
        """Let a provider's reply correct this model span, which another adapter will end.

        `read` is called at the end. It returns what `ModelCall.ending` does.
        """

    @guarded
    def defer(
        self, end: Callable[[], object], seconds: float, until: Callable[[], bool] | None = None
    ) -> None:
        """For an outcome that may yet change: call `end` after `seconds`, or once `until` is true.

        A flush or the program's exit calls it sooner. It may be called on any thread.
        """
        if self._scope.runs:
            deferred.add(end, seconds, until)
        else:
            end()

    @contextlib.contextmanager
    def as_current(self) -> Iterator[Self]:
        """Spans that start in this block nest under this one. Leaving does not end it."""
        outer = current.get()
        current.set(self)
        if generator := generators.entering_generator():
            generators.hold_span(generator, self, outer)
        try:
            yield self
        finally:
            # A generator may be closed from another context, where no token could be reset.
            if current.get() is self:
                current.set(outer)
            if generator:
                generators.release(generator, self)

    @contextlib.contextmanager
    def running(self) -> Iterator[Self]:
        """`as_current`, and leaving ends the span, with the exception if there is one.

        A model call first asks its budgets, and raises their refusal. If the provider refuses it,
        it costs nothing.
        """
        if self.kind == "model" and (refusal := self.admit()):
            raise refusal
        try:
            with self.as_current():
                yield self
        except BaseException as error:
            if self.kind == "model" and guarded(was_refused)(error):
                self.end(error=error, usage=Usage(), billing=Billing(free="refused"))
            self.end(error=error)
            raise
        self.end()

    @guarded
    def mark(self, name: str, attrs: Fields = None, *, actor: str = "framework") -> None:
        """Record a point in time. A name that begins with `spanloom.` gets `app.` in front."""
        if (scope := self._scope).runs:
            copies = scope.snapshot()
            # A client's retries are no part of the tree, and leave a test's clock and ids alone.
            is_traffic = actor == "client"
            mark = Mark(
                run_id="",
                project="",
                attrs=(copies.take(attrs) if scope.policy.capture_content else None) or {},
                at=scope.trace.time_at(
                    (sources.peek_clock if is_traffic else sources.steady_clock)()
                ),
                id=random_id() if is_traffic else sources.new_span_id(),
                span_id=self.id,
                name=reserved_names.mark_name(as_name(name), actor),
                actor=actor,
            )
            size = BARE_BYTES + copies.size
            submit(Record(next_number(), Mark, mark, size, scope.runs, scope.policy))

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
        """End the span; a second call does nothing. The status follows from `error` if not given.

        `name`, `input` and `model` replace those of the start; `attrs` and `details` add to them.
        `duration_ms` is for a span whose outcome became clear only after its end.

        If a streamed response or a background task was made in the app's span, the span ends when
        that is done. Until then, later calls add to this one.
        """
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
                duration_ms = round((sources.steady_clock() - self._started) * 1000, 3)
            self.ended, scope, start = True, self._scope, self._start
            if self.parent is None:
                scope.trace.ended = True
            if start is None or self._order not in unfinished:
                return
            if self.kind == "tool" and status is None and error is None:
                error = error_in_result(output, scope.policy.capture_content)
            if status is None:
                is_raised = isinstance(error, BaseException)
                status = status_of(error) if is_raised else "error" if error else "ok"  # type: ignore[arg-type]
            if self._pauses:
                status = self._status_with(self._pauses, status)
            span: Any = structs.replace(
                start.subject, status=status, duration_ms=max(duration_ms, 0)
            )
            if name is not None:
                span.name = name if type(name) is str else as_name(name)
            span.kind = self.kind
            if span.kind == "model":
                span.name = model if model and span.name == UNNAMED else span.name
                span.model, span.usage, span.billing = model or span.model, usage, billing
            else:
                span.model = None
            policy, prices = scope.policy, overrides.registered
            end = Record(0, SpanEnd, span, 0, scope.runs, policy, start.details, start, prices)
            if scope.runs:
                self._copy_into(end, span, output, input, attrs, self._as_stored(details), error)
            # Only now, so that a span whose `end` is cut short by Ctrl-C can still be ended.
            if unfinished.pop(self._order, None) is not None:
                # The handle may outlive the span by far, and must not keep its values alive.
                self._start = None
                end.size += BARE_BYTES if start.is_waiting else start.size
                end.number = next_number()
                if scope.runs:
                    end.size += run.label_bytes if (run := scope.runs[-1]).root_id == self.id else 0
                    self._submit(end)
                start.end_number = end.number
                if self.parent is None:
                    scope.trace.forget_messages()
                    shutdown.run_ended()
        except Exception as failure:
            report("OpenSpan.end", failure)

    def _wait_for(self, work: object) -> None:
        """Postpone the span's end until `_stop_waiting_for` is called with `work`."""
        # Made and read in this order, so that two threads cannot lose each other's work.
        fresh = Postponement()
        if self._postponement is None:
            self._postponement = fresh
        self._postponement.holds.add(work)

    def _stop_waiting_for(self, work: object, error: Exception | None, is_abandoned: bool) -> None:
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
        if output is not None and self._scope.keeps_content:
            # The app may change its result while the span waits.
            if self.kind == "tool":
                ending["details"] = self._with_types("ok", ending.get("details"), output, None)
            ending["output"] = self._scope.snapshot().take(output)
        postponement.note(ending)
        if postponement.is_over:
            self._end_postponed()
        return True

    def _end_postponed(self) -> None:
        postponement, self._postponement = self._postponement, None
        if postponement is not None:
            self.end(**postponement.outcome())

    def _cancel(self) -> None:
        """End the span now, whatever it waits for."""
        self.end(status="cancelled")
        self._end_postponed()

    def _copy_into(
        self,
        end: Record,
        span: Span,
        output: Any,
        given: Any,
        attrs: Fields,
        details: Fields,
        error: BaseException | Error | None,
    ) -> None:
        policy = self._scope.policy
        copies = self._scope.snapshot()
        if attrs:
            span.attrs = span.attrs | copies.take(attrs)
        if policy.capture_content:
            span.output = copies.take(output)
            if given is not None:
                span.input = copies.take(given)
            if self.kind in ("tool", "handoff"):
                details = self._with_types(span.status, details, output, error) or details
            if details:
                end.details = (end.details or {}) | copies.take(details)
        end.size = copies.size
        if isinstance(error, Error):
            span.error = error
        elif error is not None and span.status in ("error", "blocked"):
            end.caught = catch(error)
            end.size += end.caught.size

    @guarded
    def _with_types(
        self, status: str, details: Fields, output: Any, error: BaseException | Error | None
    ) -> Fields:
        """Add what a replay needs to give a tool's result or exception back."""
        # LangChain and the Agents SDK pause by themselves, and mostly give the model plain text.
        is_frameworks = self._actor == "framework"
        is_kept = status != "cancelled" and not (status == "paused" and is_frameworks)
        raised = error if is_kept and isinstance(error, BaseException) else None
        return with_types(details, output, raised, always=not is_frameworks)

    def __del__(self) -> None:
        if unfinished and getattr(self, "_order", None) in unfinished:
            self._cancel()
