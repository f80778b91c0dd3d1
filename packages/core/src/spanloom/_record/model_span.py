"""A model call that is being recorded: it takes the wire's figures, and is charged to budgets."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, structs

from spanloom._calls.prices import quote
from spanloom._export import deferred
from spanloom._record import budgets, sources
from spanloom._record.content_switches import under_switches
from spanloom._record.merging import merge_reply
from spanloom._record.open_span import Fields, OpenSpan
from spanloom._record.outcomes import status_of
from spanloom._safety.guard import guarded
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.span import Billing, Span

ReadReply = Callable[[], Mapping[str, Any]]


class _Joined(Struct):
    read: ReadReply
    moved: Callable[[OpenSpan], object] | None
    since: float


class ModelSpan(OpenSpan):
    """Keeps the figures that it is given. `_calls.bill` decides which spans are billed."""

    __slots__ = ("_has_prompt", "_inner", "_is_relay", "_joined", "_model", "_operation")

    def _begin_call(self, model: str | None, attrs: Fields, has_prompt: bool) -> None:
        self._model = model
        self._operation = attrs.get(Attr.OPERATION) if attrs else None
        self._has_prompt = has_prompt
        self._is_relay = False
        self._joined: _Joined | None = None
        self._inner: dict[str, list[Span]] = {}
        """The model spans directly within this one. Under a budget, each with its billed calls."""
        self._tell_outer([self._as_call({"status": "running"})] if self._meter else [])
        if self._meter or not self._scope.trace.muted:
            quote.load()

    def _tell_outer(self, calls: list[Span]) -> None:
        span = self.parent
        while span is not None and (type(span) is not ModelSpan or span.ended):
            span = span.parent
        if span is not None:
            span._inner[self.id] = calls

    @guarded
    def admit(self) -> BudgetExceeded | None:
        self._meter = budgets.widened(self)
        refusal = super().admit()
        if refusal:
            self._tell_outer([self._as_call({"status": "blocked"})])
        return refusal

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
            if given.get("duration_ms") is None:
                given["duration_ms"] = self.elapsed_ms
            self._take_reply(given)
            self.ended = True
            self._note_source(given)
            if self._meter:
                self._charge(self._meter, given)
        super().end(**given)

    @guarded
    def _take_reply(self, ending: dict[str, Any]) -> None:
        """Put the joined call's figures into `ending`, or give that call a span under this one."""
        joined, self._joined = self._joined, None
        if self._is_relay:
            # The request was only passed on, to the call under this span.
            self.kind = "chain"
        if joined is None:
            return
        reply = joined.read()
        has_succeeded = _status_in(ending) == "ok"
        is_left_open = reply.get("status") == "running" and not _has_figures(ending)
        if joined.moved and has_succeeded and (is_left_open or reply.get("status") == "error"):
            joined.moved(self._span_for(joined, reply))
        else:
            ending["model"] = ending.get("model") or self._model
            merge_reply(ending, reply, self._has_prompt, is_only_call=not self._inner)

    def _span_for(self, joined: _Joined, reply: Mapping[str, Any]) -> "ModelSpan":
        model = reply.get("model")
        meter = self._meter.pass_on() if self._meter else None
        span = ModelSpan("model", model or "model call", self, "client", self._scope, meter)
        span._begin_call(model, reply.get("attrs"), has_prompt=False)
        span._started = joined.since
        span._joined = _Joined(joined.read, None, joined.since)
        span._record_start(None, None, None, model)
        return span

    @guarded
    def _note_source(self, ending: dict[str, Any]) -> None:
        """Say where the figures come from, if there are calls within this span."""
        billing = ending.get("billing")
        is_unnamed = self._actor == "app" and billing is not None and not ending.get("model")
        if is_unnamed:
            ending["model"] = self.name
        if self._inner:
            billing = billing or Billing()
            on_wire = bool(billing.on_wire)
            ending["billing"] = structs.replace(billing, on_wire=on_wire, is_unnamed=is_unnamed)

    @guarded
    def _charge(self, meter: budgets.Meter, ending: dict[str, Any]) -> None:
        inner = [call for calls in list(self._inner.values()) for call in calls]
        self._inner = {}
        if self._is_relay:
            meter.refund()
            self._tell_outer(inner)
        else:
            self._tell_outer(meter.charge(self._as_call(ending), inner))

    def _as_call(self, ending: Mapping[str, Any]) -> Span:
        """This span as far as its bill goes."""
        attrs = ending.get("attrs") or {}
        return Span(
            id=self.id,
            kind="model",
            name=self.name,
            status=_status_in(ending),
            actor=self._actor,
            started_at=datetime.fromtimestamp(self._scope.trace.clock_offset + self._started, UTC),
            duration_ms=ending.get("duration_ms"),
            attrs={
                Attr.OPERATION: attrs.get(Attr.OPERATION, self._operation),
                Attr.RESPONSE_ID: attrs.get(Attr.RESPONSE_ID),
            },
            model=ending.get("model") or self._model,
            usage=ending.get("usage"),
            billing=ending.get("billing"),
        )


def _status_in(ending: Mapping[str, Any]) -> str:
    error = ending.get("error")
    if ending.get("status"):
        return str(ending["status"])
    if isinstance(error, BaseException):
        return status_of(error)
    return "error" if error else "ok"


def _has_figures(ending: Mapping[str, Any]) -> bool:
    usage, billing = ending.get("usage"), ending.get("billing")
    has_tokens = bool(usage and (usage.input_tokens or usage.output_tokens))
    return has_tokens or (billing is not None and billing.reported_usd is not None)
