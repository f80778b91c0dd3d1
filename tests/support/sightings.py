"""Spans as each way of seeing a model call records them."""

from datetime import timedelta

from msgspec import structs

from spanloom import Billing, Span, SpanEnd, Usage
from spanloom.adapter import price
from spanloom.testing._samples import EPOCH

CALL = 0.00225
TOKENS = Usage(1000, 100)
WAYS = {
    "wire": ("client", Billing(host="api.openai.com", on_wire=True)),
    "proxy": ("proxy", Billing(host="api.openai.com", on_wire=True)),
    "gateway": ("client", Billing(host="gateway", on_wire=True)),
    "framework": ("framework", Billing(on_wire=False)),
    "app": ("app", Billing(on_wire=False)),
    "otel": ("otel", Billing()),
}


def step(number, parent=None, seconds=(0, 100), **fields):
    return Span(
        **{"kind": "chain", "name": "step", "status": "ok"} | fields,
        id=f"{number:016x}",
        parent_id=parent and f"{parent:016x}",
        started_at=EPOCH + timedelta(seconds=seconds[0]),
        duration_ms=(seconds[1] - seconds[0]) * 1000,
    )


def seen(way, number, parent=1, reply="a", seconds=(1, 9), usage=TOKENS, model="gpt-5", **billed):
    actor, billing = WAYS[way]
    call = step(number, parent, seconds, kind="model", actor=actor, model=model, usage=usage)
    call.billing = structs.replace(billing, **billed)
    call.attrs = {"response_id": reply} if reply else {}
    return price(call)


def run_of(number, *spans, project="default"):
    """The events of a run, whose root has the number 1."""
    run_id = f"{number:032x}"
    return [SpanEnd(run_id=run_id, project=project, span=each) for each in (step(1), *spans)]
