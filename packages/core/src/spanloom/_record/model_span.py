"""A model call that is being recorded: it takes the wire's figures, and is charged to budgets."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import structs

from spanloom._calls.call import Call
from spanloom._calls.http.attempts import Attempt
from spanloom._calls.merge import merge_reply
from spanloom._calls.prices import quote
from spanloom._calls.request import ModelRequest
from spanloom._export import pool
from spanloom._export.delivery import submit
from spanloom._export.records import Record, Unread, with_bill
from spanloom._record import budgets, sources
from spanloom._record.live_span import LiveSpan
from spanloom._record.open_span import Fields, status_for
from spanloom._record.scope import under_switches
from spanloom._safety.guard import guarded
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.span import Billing, Span
from spanloom._settings import settings

ReadReply = Callable[[], Mapping[str, Any]]

_NOT_REPLAYABLE = "not_replayable"
_LATE_MS = 10

_claims: dict["ModelSpan", ModelRequest] = {}
"""The request that is joining each span at this moment."""


class ModelSpan(LiveSpan):
    """The span of a model call. It keeps the figures that it is given.

    `_calls.bill` decides which spans are billed.
    """

    __slots__ = ("_has_prompt", "_inner", "_model", "_operation", "_read_reply", "_unread", "call")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.call: Call | None = None
        """The call on the wire that is this span's own."""
        self._unread: Unread | None = None
        """What our thread is to read into the span's records."""
        self._read_reply: ReadReply | None = None
        self._model: str | None = None
        self._operation: str | None = None
        self._has_prompt = False
        self._inner: dict[str, list[Span]] = {}
        """The model spans directly within this one. Under a budget, each with its billed calls."""

    def record_start(self, given: Any, attrs: Fields, details: Fields, model: str | None) -> None:
        self._has_prompt = given is not None
        super().record_start(given, attrs, details, model)

    def begin_call(self, model: str | None, attrs: Fields, call: Call | None = None) -> None:
        """Note what is being called, before the start is recorded.

        `call` is given if the span is only that call, whose request then is its input.
        """
        self._model = model
        self._operation = attrs.get(Attr.OPERATION) if attrs else None
        if call is not None:
            # It stays for the end, in case the call is refused before the start is read.
            self._unread = Unread(call, self.scope.trace.messages)
        self._tell_outer([self._as_call({"status": "running"})] if self.meter else [])
        if self.meter or not self.scope.trace.muted:
            quote.load()

    def _tell_outer(self, calls: list[Span]) -> None:
        """Tell the nearest open model span around this one which calls are billed here."""
        span = self.parent
        while span is not None and (type(span) is not ModelSpan or span.ended):
            span = span.parent
        if span is not None:
            span._inner[self.id] = calls

    def _submit(self, record: Record) -> None:
        unread = record.unread = self._unread
        if unread is not None and unread.has_reply:
            unread.size = unread.call.size
            record.size += unread.size
        submit(record)

    @guarded
    def admit(self) -> BudgetExceeded | None:
        self.meter = budgets.widened(self)
        refusal = super().admit()
        if refusal:
            self._tell_outer([self._as_call({"status": "blocked"})])
        return refusal

    @property
    def is_on_wire(self) -> bool:
        call = self.call
        if call is None or call.latest.ended_at is None:
            return False
        return not (call.latest.has_failed or call.latest.is_relayed)

    @guarded
    def join_reply(self, read: ReadReply) -> None:
        self._read_reply = read
        self._note_sending()

    @property
    def is_free(self) -> bool:
        """Whether a call on the wire may still become this span's own."""
        if self.ended or self._read_reply is not None:
            return False
        return self.call is None or self.call.latest.has_failed

    def claim(self, request: ModelRequest) -> bool:
        """Reserve this span for a request that is about to join it, until `release_claim`.

        Several threads may call under one span, and this is true for only one of them.
        """
        if _claims.setdefault(self, request) is not request:
            return False
        # Another thread may have joined it since it was chosen.
        if self.is_free:
            return True
        self.release_claim()
        return False

    def release_claim(self) -> None:
        del _claims[self]

    def leave_reply(self) -> None:
        """Undo `join_reply`, for a call that gets a span of its own under this one."""
        self._read_reply = None
        self.share_admission()

    def spare_budgets(self) -> None:
        """Keep this span from its budgets: it is no call, or one that was paid for before."""
        self.meter = None

    def take_call(self, call: Call) -> None:
        """Make a call that is about to be sent this span's own."""
        self.call = call
        self._note_sending()

    def _note_sending(self) -> None:
        # The call may be made within a framework's work that began inside this span.
        self.scope = under_switches(self.scope)
        if self.meter is not None:
            self.meter.is_sent = True

    def share_admission(self) -> None:
        """Let the next call under this span count as the one that the budgets have admitted."""
        if self.meter is not None:
            self.meter.is_sent = False

    def retry_call(self, request: ModelRequest, attempt: Attempt) -> None:
        """Add another attempt to this span's call."""
        if self.call is not None:
            self.mark("retry", {"after": self.call.retry(request, attempt)}, actor="client")

    @guarded
    def defer(
        self, end: Callable[[], object], seconds: float, until: Callable[[], bool] | None = None
    ) -> None:
        # A budget needs the true outcome even of a call that is not stored.
        if self.meter:
            pool.defer(end, seconds, until)
        else:
            super().defer(end, seconds, until)

    @guarded
    def end_with(self, call: Call) -> None:
        """End a span that is only `call`, whose latest attempt has ended, perhaps long ago."""
        attempt = call.latest
        duration_ms = None
        if attempt.ended_at is not None and attempt.ms_since_end() > _LATE_MS:
            duration_ms = call.elapsed_ms(attempt.ended_at)
        self.end(error=attempt.error, duration_ms=duration_ms)

    @guarded
    def end(self, **given: Any) -> None:
        if self._postponement is not None and self._postpone_end(**given):
            return
        if not self.ended:
            if given.get("duration_ms") is None:
                given["duration_ms"] = self.elapsed_ms
            self._close_call(given)
            self._take_reply(given)
            self.ended = True
            self._note_source(given)
            if self.meter:
                self._charge(self.meter, given)
        super().end(**given)
        self._unread = None

    @guarded
    def _close_call(self, ending: dict[str, Any]) -> None:
        """Leave this span's call for our thread to read, or give that call a span of its own."""
        call = self.call
        self.call = None
        if call is None:
            return
        is_own = self.actor == "client"
        if not is_own and self._outlives_or_fails(call, ending):
            self._give_own_span(call)
            return
        call.close()
        # An interceptor keeps the traffic itself.
        keeps_traffic = self.scope.keeps_content and call.shows_content and not call.is_intercepted
        why_not = self._why_not_replayable() if keeps_traffic else None
        if why_not is not None:
            keeps_traffic = False
            ending["attrs"] = {**(ending.get("attrs") or {}), _NOT_REPLAYABLE: why_not}
        if call.latest.is_relayed:
            # The request was only passed on, to the call under this span.
            self.kind = "chain"
        self._unread = Unread(
            call,
            self.scope.trace.messages,
            has_reply=True,
            is_own=is_own,
            is_only_call=not self._inner,
            keeps_traffic=keeps_traffic,
        )

    def _outlives_or_fails(self, call: Call, ending: dict[str, Any]) -> bool:
        """Whether a framework's span has succeeded without the reply to `call`."""
        attempt = call.latest
        if attempt.is_relayed or _status_in(ending) != "ok":
            return False
        if attempt.has_failed:
            return True
        if attempt.ended_at is not None or _has_figures(ending):
            return False
        return not call.read(self.scope.trace.messages).is_whole

    def _give_own_span(self, call: Call) -> None:
        """Move `call` to a new span under this one, which ends when its reply does."""
        meter = self.meter.pass_on() if self.meter else None
        opening = call.request.outline.opening(content=False)
        span = ModelSpan("model", opening["name"], self, "client", self.scope, meter)
        span.begin_call(opening["model"], opening["attrs"], call)
        span.started = max(sources.peek_clock() - call.seconds_so_far(), self.started)
        span.record_start(None, opening["attrs"], None, opening["model"])
        span.take_call(call)
        call.latest.when_ended(lambda attempt: span.end_with(call))

    def _why_not_replayable(self) -> str | None:
        # An anonymizer knows the shape of our messages, and might miss things in a provider's.
        if self.scope.policy.anonymizers:
            return "anonymizer"
        return None if settings.current.is_replayable else "option"

    @guarded
    def _take_reply(self, ending: dict[str, Any]) -> None:
        """Put into `ending` the reply that a socket or a plug-in has joined to this span."""
        read = self._read_reply
        self._read_reply = None
        if read is None:
            return
        reply = read()
        stated = self._as_call(ending)
        stated.attrs = dict(ending.get("attrs") or {})
        merged = merge_reply(stated, reply, is_only_call=not self._inner)
        ending.update(model=merged.model, usage=merged.usage, billing=merged.billing)
        ending["attrs"] = merged.attrs
        # The adapter's content stays, since it is what the app saw. The reply fills the gaps.
        details = dict(reply.get("details") or {})
        if self._has_prompt:
            details.pop(Attr.SETTINGS, None)
            details.pop(Attr.TOOLS, None)
        elif ending.get("input") is None:
            ending["input"] = reply.get("input")
        if ending.get("output") is None:
            ending["output"] = reply.get("output")
        ending["details"] = {**details, **(ending.get("details") or {})}

    @guarded
    def _note_source(self, ending: dict[str, Any]) -> None:
        """Say where the figures come from, which the bill's rule needs if calls lie within."""
        billing = ending.get("billing")
        if self.actor == "app" and billing is not None and not ending.get("model"):
            ending["model"] = self.name
            billing = ending["billing"] = structs.replace(billing, is_unnamed=True)
        if self._inner:
            billing = billing or Billing()
            ending["billing"] = structs.replace(billing, on_wire=bool(billing.on_wire))

    @guarded
    def _charge(self, meter: budgets.Meter, ending: dict[str, Any]) -> None:
        """Charge the budgets for this call, less what the calls within it have been charged."""
        inner = [call for calls in list(self._inner.values()) for call in calls]
        self._inner = {}
        if self.kind != "model":
            meter.refund()
            self._tell_outer(inner)
            return
        call = self._as_call(ending)
        unread = self._unread
        if unread is not None and unread.has_reply:
            # The next call must not pass a limit that this one has reached, so it is read now.
            call = with_bill(call, unread, unread.call.ending(unread.cache))
        self._tell_outer(meter.charge(call, inner, self.scope))

    def _as_call(self, ending: Mapping[str, Any]) -> Span:
        """Return this span as far as its bill goes."""
        stated = ending.get("attrs") or {}
        attrs = {
            Attr.OPERATION: stated.get(Attr.OPERATION, self._operation),
            Attr.RESPONSE_ID: stated.get(Attr.RESPONSE_ID),
        }
        return Span(
            id=self.id,
            kind="model",
            name=self.name,
            status=_status_in(ending),
            actor=self.actor,
            started_at=self.scope.trace.time_at(self.started),
            duration_ms=ending.get("duration_ms"),
            attrs={name: value for name, value in attrs.items() if value is not None},
            model=ending.get("model") or self._model,
            usage=ending.get("usage"),
            billing=ending.get("billing"),
        )


def _status_in(ending: Mapping[str, Any]) -> str:
    return str(ending.get("status") or status_for(ending.get("error")))


def _has_figures(ending: Mapping[str, Any]) -> bool:
    usage = ending.get("usage")
    billing = ending.get("billing")
    has_tokens = bool(usage and (usage.input_tokens or usage.output_tokens))
    return has_tokens or (billing is not None and billing.reported_usd is not None)
