"""Put what the provider's reply says into the span that its call has joined."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from spanloom._calls.bill import is_another_call
from spanloom._calls.prices.names import SELF_HOSTED
from spanloom._schema.span import Billing, BillingPass, Span, Usage

UNNAMED = "model call"
"""The name of a model span until its model is known."""
_NO_BILLING = Billing()


def merge_reply(span: Span, reply: Mapping[str, Any], is_only_call: bool) -> Span:
    """Return a copy of `span` with the figures of `reply`, which `ModelCall.ending` has made.

    `is_only_call` is false if there are other calls within the span.
    """
    seen = structs.replace(
        span,
        model=reply.get("model"),
        usage=reply.get("usage"),
        billing=reply.get("billing"),
        attrs=reply.get("attrs") or {},
    )
    # Beside other calls, a stated cost may be the sum of them all.
    if span.billing is not None and not is_only_call:
        span = structs.replace(span, billing=structs.replace(span.billing, reported_usd=None))
    merged = structs.replace(span, model=seen.model or span.model, attrs=seen.attrs | span.attrs)
    if merged.name == UNNAMED and merged.model:
        merged.name = merged.model
    merged.usage, merged.billing = _merged_bill(span, seen, merged.model)
    if span.usage and seen.usage and _is_other_model(span, seen):
        _add_stated_call(merged, span, seen, is_only_call)
    return merged


def _merged_bill(stated: Span, seen: Span, model: str | None) -> tuple[Usage | None, Billing]:
    told = stated.billing or _NO_BILLING
    read = seen.billing or _NO_BILLING
    if seen.usage is None and stated.usage and not told.free:
        # The framework's client found figures where we found none.
        usage: Usage | None = stated.usage
        billing = structs.replace(told, host=read.host, on_wire=read.on_wire)
    else:
        usage = seen.usage
        billing = structs.replace(read, missing=_what_is_missing(told, read, usage))
        if read.reported_usd is None and told.reported_usd is not None:
            billing = structs.replace(billing, reported_usd=told.reported_usd)
    provider = read.provider if read.provider in SELF_HOSTED else told.provider or read.provider
    asked = told.requested_model or stated.model
    if asked in (None, model):
        asked = read.requested_model
    return usage, structs.replace(billing, provider=provider, requested_model=asked)


def _what_is_missing(told: Billing, read: Billing, usage: Usage | None) -> str | None:
    # A framework's adapter knows how its user can ask for the usage.
    if usage is None and told.missing and "include_usage" in (read.missing or ""):
        return told.missing
    return read.missing


def _is_other_model(stated: Span, seen: Span) -> bool:
    return stated.model != seen.model and is_another_call(stated, [seen])


def _add_stated_call(merged: Span, stated: Span, seen: Span, is_only_call: bool) -> None:
    """A custom model asked a helper over HTTP, and reached its own model in some other way."""
    asked = (seen.billing or _NO_BILLING).requested_model
    billing = structs.replace(merged.billing or _NO_BILLING, requested_model=asked)
    if is_only_call and stated.usage and billing.reported_usd is None and not billing.free:
        passes = (*billing.passes, BillingPass("stated", stated.usage, stated.model))
        merged.usage = (merged.usage or Usage()) + stated.usage
        merged.billing = structs.replace(billing, passes=passes)
    else:
        missing = f"the framework also states tokens of {stated.model}, which may be another call's"
        merged.billing = structs.replace(billing, missing=missing, free=None)
