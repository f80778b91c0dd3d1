"""A model call that is being recorded: it is billed once, and charged to its budgets."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from spanloom._calls.prices import quote
from spanloom._export import deferred
from spanloom._record import budgets, gateways, sources
from spanloom._record.bills import Bill
from spanloom._record.content_switches import under_switches
from spanloom._record.gateways import Billed
from spanloom._record.merging import merge_reply
from spanloom._record.open_span import Fields, OpenSpan
from spanloom._safety.guard import guarded
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.span import Billing, Usage

ReadReply = Callable[[], Mapping[str, Any]]


class _Joined(Struct):
    read: ReadReply
    moved: Callable[[OpenSpan], object] | None
    since: float


class ModelSpan(OpenSpan):
    __slots__ = ("_bill", "_has_prompt", "_inner", "_is_relay", "_joined")

    def _begin_call(self, model: str | None, attrs: Fields, has_prompt: bool) -> None:
        self._bill: Bill = Bill(model, is_generation=not (attrs and Attr.OPERATION in attrs))
        self._has_prompt, self._is_relay = has_prompt, False
        self._inner: list[Bill] = []
        self._joined: _Joined | None = None
        if outer := self._outer():
            outer._inner.append(self._bill)
        if self._meter or not self._scope.trace.muted:
            quote.load()

    def _outer(self) -> "ModelSpan | None":
        span = self.parent
        while span is not None and (type(span) is not ModelSpan or span.ended):
            span = span.parent
        return span

    @guarded
    def admit(self) -> BudgetExceeded | None:
        self._meter = budgets.widened(self)
        return super().admit()

    @guarded
    def join_reply(
        self, read: ReadReply | None, moved: Callable[[OpenSpan], object] | None = None
    ) -> None:
        self._joined = _Joined(read, moved, sources.peek_clock()) if read else None
        self._is_relay = read is None
        # The call may be made within a framework's work that began inside this span.
        self._scope = under_switches(self._scope)
        if self._meter is not None:
            self._meter.is_sent = read is not None

    @guarded
    def defer(
        self, end: Callable[[], object], seconds: float, until: Callable[[], bool] | None = None
    ) -> None:
        # A budget needs the true outcome even of a call that is not stored.
        if self._meter:
            deferred.add(end, seconds, until)
        else:
            super().defer(end, seconds, until)

    @guarded
    def end(self, **given: Any) -> None:
        if self._postponement is not None and self._postpone_end(**given):
            return
        if not self.ended:
            self.ended = True
            if given.get("duration_ms") is None:
                given["duration_ms"] = self.elapsed_ms
            self._settle(given)
        super().end(**given)

    @guarded
    def _settle(self, ending: dict[str, Any]) -> None:
        """Let the provider's reply correct `ending`, and take out what other spans have billed."""
        bill = self._bill
        joined, self._joined = self._joined, None
        if self._actor == "app" and ending.get("billing") and not ending.get("model"):
            ending["model"], bill.is_named = self.name, False
        bill.has_failed = bool(ending.get("error")) or ending.get("status") not in (None, "ok")
        bill.note(ending)
        is_joined = joined is not None and self._take_reply(joined, ending)
        inner, self._inner = self._inner, []
        if self._is_relay or (inner and not is_joined and bill.repeats(inner)):
            # The spans under this one hold the bill.
            self.kind = "chain"
            if self._meter:
                self._meter.refund()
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

    def _charge(self, ending: dict[str, Any], is_seen: bool) -> None:
        first = self._relayed_call(ending) if is_seen else None
        if first is not None:
            self._leave_bill_to(first, ending)
        elif self._meter:
            model = ending.get("model") or self.name
            self._meter.charge(model, ending.get("usage"), ending.get("billing"))

    def _relayed_call(self, ending: dict[str, Any]) -> Billed | None:
        """The stored call that got the same reply, if a gateway passed this one on."""
        reply_id = (ending.get("attrs") or {}).get(Attr.RESPONSE_ID)
        if not (reply_id and self._scope.runs and self._bill.billing):
            return None
        ended = self._started + ending["duration_ms"] / 1000
        billed = Billed(self._bill, self.run_id, self._meter, self._started, ended)
        return gateways.relayed_as(reply_id, billed)

    def _leave_bill_to(self, call: Billed, ending: dict[str, Any]) -> None:
        """Make this span free, and charge `call` to those of its budgets that missed it."""
        ending.update(usage=Usage(), billing=Billing(free=f"billed in run {call.run_id[:8]}"))
        if self._meter:
            self._meter.refund()
            bill = call.bill
            self._meter.without(call.meter).charge(bill.model or "", bill.usage, bill.billing)
