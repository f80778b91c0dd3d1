"""A model call that is being recorded: it is billed once, and charged to its budgets."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

from msgspec import Struct

from spanloom._pipeline import deferred
from spanloom._prices import quote
from spanloom._recording import budgets, executors, other_threads, sources
from spanloom._recording.bills import Bill
from spanloom._recording.content_switches import without_content
from spanloom._recording.merging import merge_reply
from spanloom._recording.open_span import Fields, OpenSpan, unfinished
from spanloom._recording.options import RunOptions
from spanloom._recording.other_threads import Billed, Unanswered, unanswered
from spanloom._safety.forking import ForkLock
from spanloom._safety.guard import guarded
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.span import Billing, Usage

ReadReply = Callable[[], Mapping[str, Any]]

_LONGEST_HOLD_SECONDS = 600.0
_HOLD_AFTER_END_SECONDS = 1.0
_holding = ForkLock()


class _Joined(Struct):
    read: ReadReply
    moved: Callable[[OpenSpan], object] | None
    since: float


class _Held(Struct):
    """The arguments of a start and an end that are not recorded yet."""

    start: tuple[Any, Fields, Fields, str | None]
    job: object
    owners: list[int]
    """The model spans of other threads that it may belong to."""
    end: dict[str, Any] | None = None


class ModelSpan(OpenSpan):
    __slots__ = ("_bill", "_billed", "_has_prompt", "_held", "_inner", "_is_relay", "_joined")

    def _begin_call(self, model: str | None, attrs: Fields, has_prompt: bool) -> None:
        self._bill: Bill = Bill(model, is_generation=not (attrs and Attr.OPERATION in attrs))
        self._has_prompt, self._is_relay = has_prompt, False
        self._inner: list[Bill] = []
        self._joined: _Joined | None = None
        self._held: _Held | None = None
        self._billed: Billed | None = None
        if outer := self._outer():
            outer._inner.append(self._bill)
            unanswered.pop(outer._order, None)
        if self._actor != "client" and not self._scope.trace.muted:
            unanswered[self._order] = Unanswered(threading.get_ident())
        if self._meter or not self._scope.trace.muted:
            quote.load()

    def _outer(self) -> "ModelSpan | None":
        span = self.parent
        while span is not None and (type(span) is not ModelSpan or span.ended):
            span = span.parent
        return span

    def _hold(self, *start: Any) -> bool:
        """A client's call with no parent waits to learn if it is another thread's model span's."""
        if not (self._actor == "client" and unanswered and (owners := other_threads.offer(self))):
            return False
        self._held = _Held(start, executors.current_job(), owners)

        def is_nobodys() -> bool:
            ended = self._billed.ended if self._billed else sources.peek_clock()
            is_late = sources.peek_clock() - ended > _HOLD_AFTER_END_SECONDS
            return is_late or not any(each in unanswered for each in owners)

        deferred.add(self._release, _LONGEST_HOLD_SECONDS, is_nobodys)
        return True

    def _release(self, parent: "ModelSpan | None" = None) -> bool:
        """Record it under `parent`, or as a run of its own. False if it is recorded already."""
        with _holding:
            if (held := self._held) is None:
                return False
            self.parent = parent
            if parent is None:
                self._scope = self._scope.with_options(RunOptions(), self.id, True)
            elif self._scope.policy.capture_content:
                self._scope = parent._scope
            else:
                self._scope = without_content(parent._scope)
            self._record_start(*held.start)
            self._held = None
            if held.end is not None:
                super().end(**held.end)
        return True

    def as_current(self) -> contextlib.AbstractContextManager[Self]:  # type: ignore[override]
        return contextlib.nullcontext(self) if self._held else super().as_current()

    def mark(self, name: str, attrs: Fields = None, *, actor: str = "framework") -> None:
        if self._held:
            guarded(self._release)()
        super().mark(name, attrs, actor=actor)

    @guarded
    def admit(self) -> BudgetExceeded | None:
        self._meter = budgets.widened(self._meter)
        return super().admit()

    @guarded
    def join_reply(
        self, read: ReadReply | None, moved: Callable[[OpenSpan], object] | None = None
    ) -> None:
        self._joined = _Joined(read, moved, sources.peek_clock()) if read else None
        self._is_relay = read is None
        if self._meter is not None:
            self._meter.is_sent = read is not None
        if unanswered.pop(self._order, None) and unanswered and self.parent is None:
            other_threads.offer(self)

    @guarded
    def defer(
        self, end: Callable[[], object], seconds: float, until: Callable[[], bool] | None = None
    ) -> None:
        # A budget needs the true outcome even of a call that is not stored.
        if self._meter or self._held:
            deferred.add(end, seconds, until)
        else:
            super().defer(end, seconds, until)

    @guarded
    def end(self, **given: Any) -> None:
        if not self.ended:
            self.ended = True
            if given.get("duration_ms") is None:
                given["duration_ms"] = self.elapsed_ms
            self._settle(given)
            if self._held:
                with _holding:
                    if self._held:
                        self._held.end = given
                self._go_to_waiter()
        super().end(**given)

    @guarded
    def _go_to_waiter(self) -> None:
        """By the call's end, the span that handed it to this thread has begun to wait for it."""
        if (held := self._held) is None or held.job is None:
            return
        found = unfinished.get(other_threads.waiting_for(held.job, held.owners) or -1)
        owner = found() if found else None
        if type(owner) is ModelSpan and not owner.ended and self._release(owner):
            owner._inner.append(self._bill)
            billed, self._billed = self._billed, None
            if billed:
                owner._charge_missed([billed])

    @guarded
    def _settle(self, ending: dict[str, Any]) -> None:
        """Let the provider's reply correct `ending`, and take out what other spans have billed."""
        bill, waiting = self._bill, unanswered.pop(self._order, None)
        joined, self._joined = self._joined, None
        if self._actor == "app" and ending.get("billing") and not ending.get("model"):
            ending["model"], bill.is_named = self.name, False
        bill.has_failed = bool(ending.get("error")) or ending.get("status") not in (None, "ok")
        bill.note(ending)
        is_joined = joined is not None and self._take_reply(joined, ending)
        inner, self._inner = self._inner, []
        if self._is_relay or (inner and not is_joined and bill.repeats(inner)):
            self._give_up_bill([])
        elif (
            waiting and waiting.strays and (strays := other_threads.calls_of(bill, waiting.strays))
        ):
            self._adopt(strays, ending)
        else:
            self._charge(ending, is_seen=is_joined or self._actor == "client")

    def _take_reply(self, joined: _Joined, ending: dict[str, Any]) -> bool:
        """False if the call that was seen is not this span's own, and gets a span under it."""
        reply, bill = joined.read(), self._bill
        if joined.moved is not None:
            seen = Bill(reply.get("model"), Attr.OPERATION not in reply.get("attrs", ()))
            seen.note(reply)
            seen.has_failed = reply.get("status") == "error"
            is_left = reply.get("status") == "running" and not (bill.has_failed or bill.has_figures)
            if is_left or bill.is_apart_from(seen):
                joined.moved(self._span_for(joined, seen))
                return False
        merge_reply(ending, reply, self._has_prompt, is_only_call=not self._inner)
        bill.note(ending)
        return True

    def _span_for(self, joined: _Joined, seen: Bill) -> "ModelSpan":
        meter = self._meter.pass_on() if self._meter else None
        span = ModelSpan("model", seen.model or "model call", self, "client", self._scope, meter)
        span._begin_call(seen.model, None, has_prompt=False)
        span._bill.is_generation = seen.is_generation
        span._started, span._joined = joined.since, _Joined(joined.read, None, joined.since)
        span._record_start(None, None, None, seen.model)
        self._inner.append(span._bill)
        return span

    def _adopt(self, strays: "list[ModelSpan]", ending: dict[str, Any]) -> None:
        billed = [each._billed for each in strays if each._billed]
        stored = [each for each in strays if not each._release(self)]
        self._give_up_bill(billed, ending, stored[0].run_id if stored else None)
        for each in strays:
            each._billed = None

    def _charge(self, ending: dict[str, Any], is_seen: bool) -> None:
        ended = self._started + ending["duration_ms"] / 1000
        billed = Billed(self._bill, self.run_id, self._meter, self._started, ended)
        reply_id = (ending.get("attrs") or {}).get(Attr.RESPONSE_ID)
        is_stored = bool(self._scope.runs or self._held)
        is_known = is_seen and is_stored and self._bill.billing
        if is_known and reply_id and (first := other_threads.relayed_as(reply_id, billed)):
            self._give_up_bill([first], ending, first.run_id)
            return
        self._billed = billed if is_stored else None
        if self._meter:
            model = ending.get("model") or self.name
            self._meter.charge(model, ending.get("usage"), ending.get("billing"))

    def _give_up_bill(
        self, calls: list[Billed], ending: dict[str, Any] | None = None, run_id: str | None = None
    ) -> None:
        """Spans under this one hold it, or another run's. Budgets may have missed `calls`."""
        if ending is not None and run_id is not None:
            ending.update(usage=Usage(), billing=Billing(free=f"billed in run {run_id[:8]}"))
        else:
            self.kind = "chain"
        if self._meter:
            self._meter.refund()
        self._charge_missed(calls)

    def _charge_missed(self, calls: list[Billed]) -> None:
        if self._meter:
            for call in calls:
                bill = call.bill
                self._meter.without(call.meter).charge(bill.model or "", bill.usage, bill.billing)
