"""Every total is a sum over model spans."""

import math
from collections.abc import Iterable

from msgspec import Struct

from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run
from spanloom._schema.span import Span, Usage


class Totals(Struct, frozen=True):
    """The sums of some model calls.

    `usage` and `cost_usd` are None when there are calls and none of them has a figure.
    """

    calls: int
    usage: Usage | None
    cost_usd: float | None
    cost_complete: bool


def is_fully_priced(call: Span) -> bool:
    return call.cost_usd is not None and not call.cost_note


def lost_something(run: Run) -> bool:
    """Calls may then be missing, so no total that includes this run is complete."""
    return bool(run.losses.events or run.losses.contents or still_at_work(run)) or any(
        span.status == "lost" for span in run.spans
    )


def still_at_work(run: Run) -> list[Span]:
    """The other processes' parts that carry on after the run's root has ended."""
    spans = () if run.status == "running" else run.spans
    return [s for s in spans if s.status == "running" and s.attrs.get(Attr.REMOTE_PARENT)]


def totals(spans: Iterable[Span]) -> Totals:
    """Add up the model calls among `spans`."""
    calls = [span for span in spans if span.kind == "model"]
    usages = [call.usage for call in calls if call.usage is not None]
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    return Totals(
        calls=len(calls),
        usage=sum(usages, Usage()) if usages or not calls else None,
        cost_usd=round(math.fsum(costs), 15) if costs or not calls else None,
        cost_complete=all(map(is_fully_priced, calls)),
    )
