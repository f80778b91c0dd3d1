"""An exchange as a model span."""

import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from spanloom import Error, Span
from spanloom.adapter import ModelCall, mask, price, snapshot
from spanloom.traffic import Exchange


def masked(value: Any) -> Any:
    """Return a value as a run would store it, but not anonymized, as that would match nothing."""
    return mask(snapshot(value), anonymize=False)


def _request_of(exchange: Exchange) -> ModelCall:
    request = exchange.read_body()
    return ModelCall(exchange.api or "", request if isinstance(request, dict) else {}, exchange.url)


def is_model_call(exchange: Exchange) -> bool:
    return exchange.api is not None and _request_of(exchange).is_model_call


def read_call(exchange: Exchange, others: Iterable[Exchange] = ()) -> ModelCall:
    """Read an exchange's request and reply. A background response ends in one of `others`."""
    call = _request_of(exchange)
    if exchange.status:
        # The end of a reply that we did not keep is missing through no fault of the server.
        ended = exchange.ending == "whole" and not exchange.withheld
        call.read_reply(bytes(exchange.reply), exchange.status, exchange.headers, ended=ended)
    # A background response is billed once, as the poll that found it finished says.
    for poll in others:
        pending = call.pending_id
        if not pending:
            break
        is_about_it = re.search(rf"/{re.escape(pending)}(?:/cancel)?$", urlsplit(poll.url).path)
        if is_about_it and poll.status == 200 and poll.ending == "whole":
            call.read_reply(poll.reply, ended=True)
    return call


def settle(exchange: Exchange) -> Exchange:
    """Note that a stream is whole if the client let go of it only at its last event."""
    if exchange.ending != "whole" and exchange.api and read_call(exchange).is_whole:
        exchange.ending = "whole"
        exchange.error = None
    return exchange


def _outcome(exchange: Exchange, call: ModelCall) -> tuple[str, Error | None]:
    if call.error:
        return "error", Error(masked(call.error.type), masked(call.error.message))
    if call.is_whole:
        return "ok", None
    if exchange.ending == "broken":
        return "error", Error(exchange.error or "ConnectionError", "the reply broke off")
    return ("ok" if exchange.ending == "whole" else "cancelled"), None


def bare_span(exchange: Exchange, name: str) -> Span:
    """Return a model span that has only the exchange's times."""
    lasted = (exchange.ended_at or exchange.started_at) - exchange.started_at
    return Span(
        id=exchange.span_id or os.urandom(8).hex(),
        kind="model",
        name=name,
        status="ok",
        actor="proxy" if exchange.variable else "client",
        started_at=datetime.fromtimestamp(exchange.started_at, UTC),
        duration_ms=max(lasted, 0) * 1000,
    )


def span_of(exchange: Exchange, others: Iterable[Exchange] = (), *, content: bool = True) -> Span:
    """Return the call's span, masked and priced but without a parent. `others` is all traffic."""
    call = read_call(exchange, others)
    opening = call.opening(content=content)
    ending = call.ending(content=content)
    span = bare_span(exchange, masked(call.model or opening["name"]))
    span.status, span.error = _outcome(exchange, call)
    if span.error and not content:
        span.error = Error(span.error.type)
    span.input = masked(opening.get("input"))
    span.output = masked(ending.get("output"))
    details = opening.get("details", {}) | ending.get("details", {})
    span.attrs = masked(details | opening["attrs"] | ending["attrs"])
    span.model = masked(call.model)
    span.usage = ending["usage"]
    span.billing = structs.replace(ending["billing"], on_wire=True)
    return price(span)
