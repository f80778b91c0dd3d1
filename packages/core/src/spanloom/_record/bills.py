"""Tell whether what a model span says of its bill only repeats the bills of other calls."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from spanloom._calls.prices.names import spellings
from spanloom._calls.prices.quote import quote_now
from spanloom._schema.span import Billing, Usage

# An app may round a cost, or work it out in floats.
_CLOSE = 0.005


class Bill:
    """All that is said of one call, by each layer that sees it."""

    __slots__ = ("billing", "has_failed", "is_generation", "is_named", "model", "models", "usages")

    def __init__(self, model: str | None, is_generation: bool) -> None:
        self.model, self.is_generation = model, is_generation
        self.models = [model]
        self.is_named = True
        """False if the span's name only stands in for the model's."""
        self.usages: list[Usage] = []
        """First as the span reported it, and last as it was billed."""
        self.billing: Billing | None = None
        self.has_failed = False

    def note(self, ending: Mapping[str, Any]) -> None:
        self.model, self.billing = ending.get("model") or self.model, ending.get("billing")
        self.models += self.model, self.billing and self.billing.requested_model
        if (usage := ending.get("usage")) and (usage.input_tokens or usage.output_tokens):
            self.usages.append(usage)

    @property
    def usage(self) -> Usage | None:
        return self.usages[-1] if self.usages else None

    @property
    def stated_usd(self) -> float | None:
        return self.billing.reported_usd if self.billing else None

    @property
    def has_figures(self) -> bool:
        return bool(self.usages) or self.stated_usd is not None

    def names(self) -> set[str]:
        return {name for model in set(self.models) if model for name in spellings(str(model))}

    def shares_a_name_with(self, other: "Bill") -> bool:
        return not self.names().isdisjoint(other.names())

    def counts_the_same_as(self, calls: Sequence["Bill"]) -> bool:
        """Whether its tokens are those of all of `calls` together."""
        if not self.usages or not calls or not all(call.usages for call in calls):
            return False
        sums = (sum((call.usages[at] for call in calls), Usage()) for at in (0, -1))
        return any(_could_be(self.usages[0], total) for total in sums)

    def costs_the_same_as(self, calls: Sequence["Bill"]) -> bool:
        if not (stated := self.stated_usd):
            return False
        costs = (quote_now(call.model, call.usage, call.billing).usd or 0 for call in calls)
        return math.isclose(stated, math.fsum(costs), rel_tol=_CLOSE)

    def repeats(self, inner: Sequence["Bill"]) -> bool:
        """Whether the calls that were made within this span hold all of its bill."""
        inner = [call for call in inner if self.has_failed or call.usages or not call.has_failed]
        if not inner:
            return False
        counted = [call for call in inner if call.usages]
        generated = [call for call in counted if call.is_generation]
        groups = [counted, generated, *([call] for call in counted)]
        if any(map(self.counts_the_same_as, groups)) or any(map(self.costs_the_same_as, groups)):
            return True
        if self.usages:
            return False
        if any(map(self.shares_a_name_with, inner)):
            return True
        if self.stated_usd is not None and self.is_named:
            return False
        # A model may embed its prompt before a call of its own, which nobody saw.
        is_silent = not (self.names() or self.billing)
        return is_silent or any(call.is_generation for call in inner)

    def is_apart_from(self, seen: "Bill") -> bool:
        """Whether this span has a bill besides that of the call that was `seen` within it."""
        if self.counts_the_same_as([seen]):
            return False
        if seen.has_failed:
            return not self.has_failed
        if not self.has_figures or self.shares_a_name_with(seen):
            return False
        if self.usages:
            return self.is_named or bool(seen.usages)
        return self.is_named and not self.costs_the_same_as([seen])


def _could_be(stated: Usage, usage: Usage) -> bool:
    """Some providers count the cache apart from the input, or the reasoning from the output."""
    uncached = usage.input_tokens - usage.cache_read_tokens
    inputs = 0, usage.input_tokens, uncached, uncached - usage.cache_write_tokens
    outputs = 0, usage.output_tokens, usage.output_tokens - usage.reasoning_tokens
    return stated.input_tokens in inputs and stated.output_tokens in outputs
