"""Give each call on the wire its span: a framework's that it joins, or one of its own."""

import atexit
import contextvars
import functools
import re
import sys
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from msgspec import structs

from spanloom._calls import litellm
from spanloom._calls.call import Call
from spanloom._calls.http.attempts import Attempt, Request, sending
from spanloom._calls.http.buffer import Inflate
from spanloom._calls.http.hooks import Finish, Found, Held, route_of
from spanloom._calls.providers.refusals import retry_after
from spanloom._calls.request import ModelRequest
from spanloom._plugins.registry import extensions
from spanloom._record import wire
from spanloom._record.context import Context, capture, current, find_span
from spanloom._record.live_span import LiveSpan
from spanloom._record.model_span import ModelSpan
from spanloom._record.open_span import OpenSpan, register_outcome, status_of
from spanloom._record.parents import open_call_span, start_span
from spanloom._record.wire import ADAPTER, in_background
from spanloom._safety.guard import guarded
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.span import Billing, Error, Usage
from spanloom._values.formats import MessageCache

# Clients back off for up to 8 seconds, or for as long as the reply asks.
_RETRY_SECONDS = 10.0
_LONGEST_RETRY_AFTER = 120.0
_MOST_IN_BACKGROUND = 1000
_POLL = re.compile(r"/(?:responses|interactions)/([^/]+)(?:/cancel)?$")

# A client retries in the context of the first request, where no other user's call can be.
_latest_call: "ContextVar[weakref.ref[_OwnCall] | None]" = ContextVar("spanloom_call", default=None)


class OutgoingCall:
    """A model call that is about to be sent. An extension is a function that may change one."""

    def __init__(self, request: ModelRequest, spans: list[OpenSpan]) -> None:
        self._request = request
        self.spans = spans
        """The open model spans that this may be the call of, the likeliest first."""
        self.shows_content: Callable[[], bool] = lambda: True
        """Whether the app lets prompts and replies be recorded."""

    @functools.cached_property
    def request(self) -> dict[str, Any]:
        """The body, parsed. It must not be changed."""
        return self._request.parsed(MessageCache())


class _SpanAttempt(Attempt):
    """An attempt whose span is current while it is sent, for what a transport does in turn."""

    _span: "weakref.ref[ModelSpan]"
    _outer_span: LiveSpan | None

    def belong_to(self, span: ModelSpan) -> None:
        self.span_id = span.id
        self._span = weakref.ref(span)

    def leave_to_gateway(self) -> None:
        """A gateway in this process is answering the request, so its call has the bill."""
        self.is_relayed = True
        span = self._span()
        if span is not None:
            span.share_admission()

    def __enter__(self) -> Self:
        self._outer_span = current.get()
        current.set(self._span())
        return super().__enter__()

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        current.set(self._outer_span)
        self._outer_span = None
        super().__exit__(cls, error, traceback)

    def respond(self, status: int, headers: Mapping[str, str], inflate: Inflate | None) -> None:
        super().respond(status, headers, inflate)
        span = self._span()
        if status >= 300 and span is not None:
            # urllib raises for such a status, and few programs read or close the body.
            span.defer(self.drop, _RETRY_SECONDS, until=lambda: self.ended_at is not None)


def begin(api: str, request: Request) -> Found:
    """Return a request's attempt, or a refusal to raise. None if it is not to be recorded."""
    outer = sending.get()
    if outer is not None and _is_passed_on(outer, request):
        return None
    model_request = ModelRequest(api, request)
    if not model_request.outline.is_model_call:
        return None
    if isinstance(outer, _SpanAttempt):
        outer.leave_to_gateway()
    parent = find_span()
    outgoing = outgoing_call(model_request, parent)
    earlier_attempts = _earlier_attempts(request.headers)
    found = _join(outgoing, model_request, request, is_retry=bool(earlier_attempts))
    if found is None:
        found = _begin_own(outgoing, model_request, request, parent, earlier_attempts)
    return found


def _is_passed_on(outer: Attempt, request: Request) -> bool:
    """Whether this is the request that is being sent, seen again by another hook."""
    return outer.url == request.url or (request.stack is not None and request.stack == outer.stack)


@functools.cache
def _extensions() -> list[Callable[[OutgoingCall], None]]:
    return list(map(guarded, extensions(ADAPTER)))


def outgoing_call(request: ModelRequest, parent: LiveSpan | None) -> OutgoingCall:
    """Describe a request, and let the adapters say which of their spans it may belong to."""
    is_frameworks = parent is not None and parent.actor == "framework"
    outgoing = OutgoingCall(request, [parent] if parent and is_frameworks else [])
    for extend in _extensions():
        extend(outgoing)
    if request.api == "unknown":
        # It may carry anything, such as a new key, in a shape that masking does not know.
        outgoing.shows_content = lambda: False
    return outgoing


def _earlier_attempts(headers: Mapping[str, Any]) -> int | None:
    """Count a request's earlier attempts, from the client's headers.

    None if the client does not number them. Its retries then look like the app's own repeats.
    """
    count = str(headers.get("x-stainless-retry-count"))
    if count.isdecimal():
        return int(count[:6])
    numbered = re.search(r"attempt=(\d{1,6})", str(headers.get("amz-sdk-request")))
    return int(numbered[1]) - 1 if numbered else None


def _join(
    outgoing: OutgoingCall, model_request: ModelRequest, request: Request, is_retry: bool
) -> Found:
    """Make a request the call of a framework's span. None if no span is free."""
    span = claim_span(outgoing.spans, model_request)
    if span is None:
        return None
    try:
        is_admitted = span.call is not None and is_retry
        refusal = None if is_admitted else span.admit()
        if refusal:
            return _for_the_client(refusal, request.headers)
        if span.meter and span.meter.pending and not is_admitted:
            return Held(span.meter.pending, functools.partial(begin, model_request.api, request))
        attempt = _SpanAttempt(request)
        attempt.belong_to(span)
        if span.call is None:
            span.take_call(Call(model_request, attempt, outgoing.shows_content()))
        else:
            span.retry_call(model_request, attempt)
        return attempt
    finally:
        span.release_claim()


def claim_span(spans: list[OpenSpan], request: ModelRequest) -> ModelSpan | None:
    """Claim the span whose call `request` is, if any. The caller must release the claim."""
    free = [span for span in spans if isinstance(span, ModelSpan) and span.is_free]
    # A background response outlasts the span of the framework that asked for it.
    if not free or request.is_background:
        return None
    # A chat model may embed its prompt, to look it up in a cache.
    if request.outline.operation:
        free = [span for span in free if span.name == request.outline.model]
    retried = [span for span in free if span.call and span.call.request.body == request.body]
    unanswered = [span for span in free if span.call is None]
    likeliest = retried or unanswered or free
    if likeliest and likeliest[0].claim(request):
        return likeliest[0]
    return None


def _begin_own(
    outgoing: OutgoingCall,
    model_request: ModelRequest,
    request: Request,
    parent: LiveSpan | None,
    earlier_attempts: int | None,
) -> Found:
    """Give a request a span of its own, or add it to the span of the call that it retries."""
    latest = _latest_call.get() if earlier_attempts else None
    own = latest() if latest else None
    attempt = _SpanAttempt(request)
    if own is not None and own.url == request.url and own.stop_waiting():
        own.span.retry_call(model_request, attempt)
        return own.follow(attempt)
    call = Call(model_request, attempt, outgoing.shows_content())
    span = open_call_span(call, parent)
    return _admit_own(span, call, attempt, request, earlier_attempts is not None)


def _admit_own(
    span: ModelSpan, call: Call, attempt: _SpanAttempt, request: Request, waits_for_retry: bool
) -> Found:
    """Ask the budgets about a call that has a span of its own."""
    refusal = span.admit()
    if refusal:
        return _for_the_client(refusal, request.headers)
    if span.meter and span.meter.pending:
        resume = functools.partial(_admit_own, span, call, attempt, request, waits_for_retry)
        return Held(span.meter.pending, resume, functools.partial(_end_unsent, span))
    span.take_call(call)
    own = _OwnCall(span, call, waits_for_retry)
    _latest_call.set(weakref.ref(own))
    return own.follow(attempt)


@guarded
def _end_unsent(span: ModelSpan, error: BaseException) -> None:
    if span.meter:
        span.meter.refund()
        span.spare_budgets()
    _end_failed(span, error, Billing(free="not sent"), Usage())


def begin_poll(path: str, request: Request) -> Attempt | None:
    """Return the attempt of a request that fetches or cancels a background call of this process."""
    polled = _POLL.search(path)
    own = in_background.get(polled[1]) if polled else None
    if not isinstance(own, _OwnCall):
        return None
    attempt = Attempt(request)
    attempt.when_ended(own.poll_ended)
    return attempt


class _OwnCall:
    """A call that no adapter reports. Its span stays open for a retry, or a background result."""

    def __init__(self, span: ModelSpan, call: Call, waits_for_retry: bool) -> None:
        self.span = span
        self.url = call.latest.url
        self._call = call
        self._waits_for_retry = waits_for_retry
        self._failed: set[Attempt] = set()
        self._pending_id: str | None = None

    def follow(self, attempt: _SpanAttempt) -> Attempt:
        attempt.belong_to(self.span)
        attempt.when_ended(self.attempt_ended)
        return attempt

    def stop_waiting(self, attempt: Attempt | None = None) -> bool:
        """End the wait for a retry. A retry and a time-out may race, and only one gets true."""
        try:
            self._failed.remove(attempt or self._call.latest)
        except KeyError:
            return False
        return True

    @guarded
    def attempt_ended(self, attempt: Attempt) -> None:
        if self._waits_for_retry and attempt.may_be_retried:
            self._failed.add(attempt)
            seconds = _RETRY_SECONDS + retry_after(attempt.headers, _LONGEST_RETRY_AFTER)
            self.span.defer(functools.partial(self._give_up, attempt), seconds)
        else:
            self._end_unless_pending()

    def _give_up(self, attempt: Attempt) -> None:
        if self.stop_waiting(attempt):
            self.end()

    @guarded
    def poll_ended(self, attempt: Attempt) -> None:
        # A poll that fails says nothing of the response.
        if not attempt.has_failed and not self.span.ended:
            self._call.add_poll(attempt)
            self._end_unless_pending()

    def _end_unless_pending(self) -> None:
        pending_id = None
        if self._call.request.is_background:
            pending_id = self._call.read(MessageCache()).pending_id
        if pending_id is None:
            self.end()
            return
        self._pending_id = pending_id
        in_background[pending_id] = self
        if len(in_background) > _MOST_IN_BACKGROUND:
            _end_background_calls(1)

    @guarded
    def end(self) -> None:
        if self._pending_id is not None:
            in_background.pop(self._pending_id, None)
        self.span.end_with(self._call)


@atexit.register
def _end_background_calls(count: int | None = None) -> None:
    """End the oldest calls that are still in the background, or all of them."""
    for own in list(in_background.values())[:count]:
        if isinstance(own, _OwnCall):
            own.end()


def _for_the_client(refusal: BudgetExceeded, headers: Mapping[str, Any]) -> BudgetExceeded:
    """Return the refusal as an exception that the client lets through.

    Anthropic's client retries and wraps any exception that is not one of its own.
    """
    base = getattr(sys.modules.get("anthropic"), "AnthropicError", None)
    if base is None or "x-stainless-lang" not in headers:
        return refusal
    wrapped = _refusal_class(base)(*refusal.args)
    wrapped.resets_at = refusal.resets_at
    return wrapped


@functools.cache
def _refusal_class(base: type[Exception]) -> type[BudgetExceeded]:
    fields = {
        "__module__": BudgetExceeded.__module__,
        "__reduce__": lambda self: (BudgetExceeded, self.args, vars(self)),
    }
    return type(BudgetExceeded.__name__, (BudgetExceeded, base), fields)


register_outcome(litellm.wrapped_refusal)


# Calls that cannot be read, and whose cost is unknown: gRPC, and some WebSockets

_UNREAD_SOCKET = "Spanloom cannot read this WebSocket, and does not know it to be free"
_UNREAD_GRPC = "Spanloom cannot read a reply over gRPC; the client's REST transport has a cost"


def begin_socket(url: str) -> Finish:
    """Open the span of a socket that may be billed. Raises a budget's refusal."""
    # The query may hold a key.
    _, path, host = route_of("GET", url)
    span = _admitted_span(path[:200] or "/", None, "unread WebSocket")
    return functools.partial(_end_socket, span, host)


def _end_socket(span: LiveSpan, host: str, error: BaseException | None) -> None:
    if error is None:
        span.end(billing=Billing(host=host, missing=_UNREAD_SOCKET))
    else:
        _end_failed(span, error, Billing(host=host, free="not sent"), Usage())


def begin_grpc(method: str, model: str | None) -> Finish | None:
    """Open the span of a call, unless a framework has one for it. Raises a budget's refusal."""
    outer = find_span()
    if outer is not None and outer.kind == "model" and not outer.ended:
        refusal = outer.admit()
        if refusal:
            raise refusal
        return None
    span = _admitted_span(method.rpartition(".")[2], model, "gRPC")
    return functools.partial(_end_grpc, span)


def _end_grpc(span: LiveSpan, error: BaseException | None) -> None:
    billing = Billing(missing=_UNREAD_GRPC)
    if error is None:
        span.end(billing=billing)
    else:
        _end_failed(span, error, billing, None)


def _admitted_span(name: str, model: str | None, operation: str) -> LiveSpan:
    span = start_span("model", name, model=model, attrs={Attr.OPERATION: operation}, actor="client")
    refusal = span.admit()
    if refusal:
        raise refusal
    return span


@guarded
def _end_failed(
    span: LiveSpan, error: BaseException, billing: Billing, usage: Usage | None
) -> None:
    """End a span with only its error's type, since the text may quote the URL or the request."""
    status = status_of(error)
    kept = Error(type(error).__name__) if status == "error" else None
    span.end(status=status, error=kept, billing=billing, usage=usage)


T = TypeVar("T")


class Sender:
    """Who sent a message, for a reply that is read later, and perhaps by another thread or task.

    Equal senders may see each other's content.
    """

    def __init__(self, session: LiveSpan | None = None, shows_content: bool = True) -> None:
        context = capture() or Context()
        if not wire.is_recorded_here():
            context = structs.replace(context, is_untraced=True)
        self.context = context
        self.session = session
        """The parent of its spans. None if that is its own current span."""
        self.shows_content = shows_content
        """False if an adapter has withheld it."""
        span = session or context.span
        self._privacy = (
            span and (span.scope.trace, span.scope.policy),
            context.is_untraced,
            context.handoff.hides_content,
            shows_content,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sender) and self._privacy == other._privacy

    def __hash__(self) -> int:
        return hash(self._privacy[1:])

    def run(self, work: Callable[[], T]) -> T:
        """Do `work` in this context."""

        def in_context() -> T:
            self.context.swap_in()
            return work()

        return contextvars.Context().run(in_context)

    def start_span(
        self, kind: str, name: str, parent: LiveSpan | None = None, **opening: Any
    ) -> LiveSpan:
        parent = parent or self.session
        return self.run(lambda: start_span(kind, name, parent=parent, actor="client", **opening))
