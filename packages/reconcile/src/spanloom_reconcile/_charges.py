"""Dollars and tokens, in one form for the providers' reports and for recorded calls."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

from spanloom import Billing, Span, Usage
from spanloom.adapter import price

WEB_SEARCH = "web search"
FILE_SEARCH = "file search"
STANDARD_TIERS = (None, "default", "standard", "auto")

Tokens = dict[str, float]
"""Counts by kind. No kind includes another, and each is named as in a `ModelPrice`."""

_PROBES = {
    "input": Usage(input_tokens=1000),
    "output": Usage(output_tokens=1000),
    "cache_read": Usage(input_tokens=1000, cache_read_tokens=1000),
    "cache_write": Usage(input_tokens=1000, cache_write_tokens=1000),
    "cache_write_1h": Usage(input_tokens=1000, cache_write_tokens=1000),
}
_SNAPSHOT = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{8}|latest)$")
_DISPLAY_NAME = re.compile(r"claude ([a-z]+) (\d+)(?:\.(\d+))?(?: \d{4}-\d\d-\d\d)?")


@dataclass(frozen=True, kw_only=True)
class Charge:
    """One line of a report, or one part of a recorded call."""

    at: datetime
    name: str | None
    """A model, or what else is charged for. None in a report that is not grouped."""
    is_model: bool = True
    usd: float | None = None
    list_usd: float | None = None
    """Before any discount, where a report says."""
    kind: str | None = None
    """The kind of token that all the dollars are for."""
    tokens: Tokens | None = None
    requests: float | None = None
    is_standard: bool = True
    """False for what has rates of its own, such as a batch, a long prompt or audio."""
    is_priced: bool = True
    """False for a recorded call whose cost is unknown, or a lower bound."""


@dataclass(kw_only=True)
class Report:
    """A provider's costs, or its usage, from `start` up to `end`."""

    source: str
    provider: str
    has_dollars: bool
    start: datetime
    end: datetime
    charges: list[Charge] = field(default_factory=list)
    rounding: float = 0
    """The dollars by which each line may be off."""

    def covers(self, moment: datetime) -> bool:
        return self.start <= moment < self.end


def family(model: str) -> str:
    """Give the name that a model's snapshots, aliases and display name have in common."""
    name = " ".join(model.lower().split()).rpartition("/")[2]
    if name.startswith("ft:"):
        # A bill names only the model that a fine-tuned one was made from.
        name = f"ft-{name.split(':')[1]}"
    shown = _DISPLAY_NAME.fullmatch(name)
    if shown:
        size, major, minor = shown.groups()
        version = f"{major}-{minor}" if minor else major
        name = f"claude-{version}-{size}" if major == "3" else f"claude-{size}-{version}"
    return _SNAPSHOT.sub("", name).removesuffix("-0")


def cost_of(model: str, usage: Usage, billing: Billing, at: datetime) -> float | None:
    """Price a call at the rates now in force."""
    span = Span(id="1" * 16, kind="model", name=model, model=model, status="ok", started_at=at)
    span.usage = usage
    span.billing = billing
    return price(span).cost_usd


def rates_in_force(provider: str, model: str) -> dict[str, float]:
    """Give the dollars for one token of each kind. Empty for a model that has no price."""
    rates = {}
    for kind, usage in _PROBES.items():
        units = {"cache_write_1h_tokens": 1000} if kind == "cache_write_1h" else {}
        usd = cost_of(model, usage, Billing(provider=provider, units=units), datetime.now(UTC))
        if usd is not None:
            rates[kind] = usd / 1000
    return rates
