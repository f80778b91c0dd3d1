"""Every total is a sum over model calls, and over the other spans that cost money."""

import math
from collections.abc import Iterable

from msgspec import Struct

from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run
from spanloom._schema.span import Span, Usage


class Totals(Struct, frozen=True):
    """The sums of some model calls. The cost includes that of other spans, such as paid tools.

    `usage` and `cost_usd` are None when something was paid for, and none of it has a figure.
    """

    calls: int
    usage: Usage | None
    cost_usd: float | None
    cost_complete: bool

    @property
    def has_spent(self) -> bool:
        """Whether there is a model call, or any other cost."""
        return bool(self.calls) or self.cost_usd != 0


def is_paid_for(span: Span) -> bool:
    """Whether a span is in the bill: a model call, or another that the app has given a cost."""
    if span.kind == "model":
        return True
    return span.billing is not None and (span.cost_usd is not None or bool(span.cost_note))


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
    """Add up the model calls among `spans`, and what the others cost."""
    paid = list(filter(is_paid_for, spans))
    calls = [span for span in paid if span.kind == "model"]
    usages = [call.usage for call in calls if call.usage is not None]
    costs = [span.cost_usd for span in paid if span.cost_usd is not None]
    return Totals(
        calls=len(calls),
        usage=sum(usages, Usage()) if usages or not calls else None,
        cost_usd=round(math.fsum(costs), 15) if costs or not paid else None,
        cost_complete=all(map(is_fully_priced, paid)),
    )
