"""Put what the provider's reply says into the end of the span that it has joined."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from spanloom._calls.bill import is_another_call
from spanloom._calls.prices.names import SELF_HOSTED
from spanloom._schema.attrs import Attr
from spanloom._schema.span import Billing, BillingPass, Span, Usage

_NO_TIME = datetime.min.replace(tzinfo=UTC)


def merge_reply(
    ending: dict[str, Any], reply: Mapping[str, Any], has_prompt: bool, is_only_call: bool
) -> None:
    for name in "model", "usage", "billing", "attrs", "details", "input", "output":
        ending.setdefault(name, None)
    # Beside other calls, a stated cost may be the sum of them all.
    if not is_only_call and ending["billing"]:
        ending["billing"] = structs.replace(ending["billing"], reported_usd=None)
    stated = _as_call(ending)
    _merge_bill(ending, reply)
    if stated.usage and reply.get("usage") and is_another_call(stated, [_as_call(reply)]):
        asked = (reply.get("billing") or Billing()).requested_model
        ending["billing"] = structs.replace(ending["billing"], requested_model=asked)
        _add_stated_call(ending, stated.model, stated.usage, is_only_call)
    _merge_content(ending, reply, has_prompt)


def _as_call(ending: Mapping[str, Any]) -> Span:
    call = Span(id="", kind="model", name="", started_at=_NO_TIME, attrs=ending.get("attrs") or {})
    call.model = ending.get("model")
    call.usage = ending.get("usage")
    call.billing = ending.get("billing")
    return call


def _add_stated_call(
    ending: dict[str, Any], model: str | None, usage: Usage, is_only_call: bool
) -> None:
    """A custom model asked a helper over HTTP, and reached its own model in some other way."""
    billing: Billing = ending["billing"]
    if is_only_call and billing.reported_usd is None and not billing.free:
        passes = (*billing.passes, BillingPass("stated", usage, model))
        ending["usage"] += usage
        ending["billing"] = structs.replace(billing, passes=passes)
    else:
        missing = f"the framework also states tokens of {model}, which may be another call's"
        ending["billing"] = structs.replace(billing, missing=missing, free=None)


def _merge_bill(ending: dict[str, Any], reply: Mapping[str, Any]) -> None:
    told: Billing = ending["billing"] or Billing()
    seen: Billing = reply.get("billing") or Billing()
    usage: Usage | None = reply.get("usage")
    asked, model = told.requested_model or ending["model"], reply.get("model") or ending["model"]
    if usage is None and ending["usage"] and not told.free:
        # The framework's client found figures where we found none.
        billing = structs.replace(told, host=seen.host, on_wire=seen.on_wire)
    else:
        ending["usage"] = usage
        # A framework's adapter knows how its user can ask for the usage.
        has_hint = usage is None and told.missing and "include_usage" in (seen.missing or "")
        billing = structs.replace(
            seen,
            missing=told.missing if has_hint else seen.missing,
            reported_usd=told.reported_usd if seen.reported_usd is None else seen.reported_usd,
        )
    is_self_hosted = seen.provider in SELF_HOSTED
    ending["billing"] = structs.replace(
        billing,
        provider=seen.provider if is_self_hosted else told.provider or seen.provider,
        requested_model=asked if asked not in (None, model) else seen.requested_model,
    )
    ending["model"] = model


def _merge_content(ending: dict[str, Any], reply: Mapping[str, Any], has_prompt: bool) -> None:
    """The adapter's content stays, since it is what the app saw. The reply fills the gaps."""
    details = reply.get("details", {})
    if has_prompt:
        details = {key: details[key] for key in details.keys() - {Attr.SETTINGS, Attr.TOOLS}}
    ending["attrs"] = {**reply.get("attrs", {}), **(ending["attrs"] or {})}
    ending["details"] = {**details, **(ending["details"] or {})}
    for name in ("output",) if has_prompt else ("input", "output"):
        if ending[name] is None:
            ending[name] = reply.get(name)
