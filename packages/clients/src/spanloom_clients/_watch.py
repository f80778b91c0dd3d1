"""Give each model call its span: an adapter's that it joins, or one of its own."""

import functools
import re
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from spanloom import BudgetExceeded
from spanloom.adapter import (
    Attr,
    ModelCall,
    OpenSpan,
    current_span,
    extensions,
    guarded,
    register_outcome,
)
from spanloom_clients import _litellm, _own_calls
from spanloom_clients._attempts import Attempt, sending
from spanloom_clients._calls import Call
from spanloom_clients._outgoing import OutgoingCall

_joined: "weakref.WeakKeyDictionary[OpenSpan, Call]" = weakref.WeakKeyDictionary()
_joining: dict[OpenSpan, ModelCall] = {}
"""The call that is joining each span at this moment."""


@functools.cache
def _extensions() -> list[Callable[[OutgoingCall], None]]:
    return list(map(guarded, extensions("clients")))


def begin(
    api: str, url: str, body: bytes | Mapping[str, Any], headers: Mapping[str, Any]
) -> Attempt | BudgetExceeded | None:
    """The request's attempt, or a refusal to raise. None if it is not to be recorded."""
    outer = sending.get()
    if (outer and outer.url == url) or not (
        model := ModelCall(api, body, url, headers)
    ).is_model_call:
        return None
    # A gateway in this process is answering the outer request, so this call has its bill.
    relay = outer.span if outer else None
    if relay is not None:
        relay.join_reply(None)
    parent = current_span()
    is_adapters = parent is not None and parent.kind == "model" and parent._actor != "app"
    outgoing = OutgoingCall(model.request, [parent] if parent and is_adapters else [])
    for extend in _extensions():
        extend(outgoing)
    if api == "unknown":
        # It may carry anything, such as a new key, in a shape that masking does not know.
        outgoing.shows_content = lambda: False
    tries = _earlier_attempts(headers)
    spans = [span for span in outgoing.spans if span is not relay]
    found = _join_one_of(spans, model, url, outgoing, is_retry=bool(tries)) if spans else None
    if found is None:
        found = _own_calls.begin(model, url, parent, outgoing, tries)
    return _for_the_client(found, headers) if isinstance(found, BudgetExceeded) else found


def _join_one_of(
    spans: list[OpenSpan], model: ModelCall, url: str, outgoing: OutgoingCall, is_retry: bool
) -> Attempt | BudgetExceeded | None:
    """None if no span is free. Several threads may call under one span, and only one joins it."""
    span = _span_to_join(spans, model)
    if span is None or _joining.setdefault(span, model) is not model:
        return None
    try:
        # Another thread may have joined it since it was chosen.
        if _span_to_join([span], model) is None:
            return None
        return _join(span, model, url, outgoing, is_retry)
    finally:
        del _joining[span]


def _span_to_join(spans: list[OpenSpan], model: ModelCall) -> OpenSpan | None:
    # A background response outlasts the span of the framework that asked for it.
    if model.request.get("background"):
        return None
    # A chat model may embed its prompt, to look it up in a cache.
    is_generation = Attr.OPERATION not in model.opening(content=False)["attrs"]
    spans = [s for s in spans if not s.ended and (is_generation or s.name == model.model)]
    failed = [s for s in spans if s in _joined and _joined[s].latest.has_failed]
    retried = (span for span in failed if _joined[span].model.request == model.request)
    unanswered = (span for span in spans if span not in _joined)
    return next(retried, None) or next(unanswered, None) or next(iter(failed), None)


def _join(
    span: OpenSpan, model: ModelCall, url: str, outgoing: OutgoingCall, is_retry: bool
) -> Attempt | BudgetExceeded:
    call = _joined.get(span)
    if not (call and is_retry) and (refusal := span.admit()):
        return refusal
    if call is None:
        call = Call(model, outgoing.shows_content())
        span.join_reply(call.reply, call.end_in)
    attempt = call.begin(span, Attempt(url, span, None), model)
    _joined[span] = call
    return attempt


def _earlier_attempts(headers: Mapping[str, Any]) -> int | None:
    """None if the client does not number them. Its retries then look like the app's own repeats."""
    if (count := str(headers.get("x-stainless-retry-count"))).isdecimal():
        return int(count[:6])
    numbered = re.search(r"attempt=(\d{1,6})", str(headers.get("amz-sdk-request")))
    return int(numbered[1]) - 1 if numbered else None


def _for_the_client(refusal: BudgetExceeded, headers: Mapping[str, Any]) -> BudgetExceeded:
    """Anthropic's client retries and wraps any exception that is not one of its own."""
    base = getattr(sys.modules.get("anthropic"), "AnthropicError", None)
    if base is None or "x-stainless-lang" not in headers:
        return refusal
    return _refusal_class(base)(*refusal.args)


@functools.cache
def _refusal_class(base: type[Exception]) -> type[BudgetExceeded]:
    fields = {
        "__module__": BudgetExceeded.__module__,
        "__reduce__": lambda self: (BudgetExceeded, self.args),
    }
    return type(BudgetExceeded.__name__, (BudgetExceeded, base), fields)


register_outcome(_litellm.wrapped_refusal)
