"""Add up both sides for each UTC day and model."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time

from spanloom_reconcile._charges import Charge, Report, Tokens, family

# The usage of these models is in other reports than that of completions.
_REPORTED_APART = ("text-embedding", "gpt-image", "dall-e", "whisper", "tts-", "sora-")


@dataclass
class Sum:
    """The sum of some charges."""

    lines: int = 0
    usd: float = 0
    list_usd: float | None = 0
    requests: float | None = 0
    tokens: Tokens = field(default_factory=lambda: defaultdict(float))
    usd_by_kind: dict[str | None, float] = field(default_factory=lambda: defaultdict(float))
    without_usd: int = 0
    without_tokens: int = 0
    is_standard: bool = True
    names: set[str] = field(default_factory=set)

    def add(self, charge: Charge) -> None:
        self.lines += 1
        self.usd += charge.usd or 0
        self.usd_by_kind[charge.kind] += charge.usd or 0
        self.list_usd = _plus(self.list_usd, charge.list_usd)
        self.requests = _plus(self.requests, charge.requests)
        self.without_usd += charge.usd is None
        self.without_tokens += charge.tokens is None
        self.is_standard &= charge.is_standard
        for kind, count in (charge.tokens or {}).items():
            self.tokens[kind] += count
        if charge.name:
            self.names.add(charge.name)


def _plus(total: float | None, more: float | None) -> float | None:
    return None if total is None or more is None else total + more


@dataclass
class Entry:
    """One model, or one other charge, on one day. Without a name, it is the whole day."""

    day: date
    name: str | None
    is_model: bool
    costs: Sum = field(default_factory=Sum)
    usage: Sum = field(default_factory=Sum)
    """These two are from the provider's reports, and the next two from the recorded calls."""
    priced: Sum = field(default_factory=Sum)
    unpriced: Sum = field(default_factory=Sum)

    @property
    def billed_tokens(self) -> Tokens | None:
        """The provider's counts, from its usage report or else from its cost report."""
        if self.usage.lines:
            return self.usage.tokens
        return None if self.costs.without_tokens else self.costs.tokens

    @property
    def recorded_tokens(self) -> Tokens:
        kinds = self.priced.tokens.keys() | self.unpriced.tokens.keys()
        return {k: self.priced.tokens.get(k, 0) + self.unpriced.tokens.get(k, 0) for k in kinds}

    @property
    def recorded_usd(self) -> float:
        return self.priced.usd + self.unpriced.usd

    @property
    def recorded_calls(self) -> int:
        return self.priced.lines + self.unpriced.lines

    @property
    def difference(self) -> float:
        """The dollars by which the bill is higher."""
        return self.costs.usd - self.recorded_usd

    @property
    def has_one_rate(self) -> bool:
        """Whether all tokens of one kind cost the same, as far as either side says."""
        sums = self.costs, self.usage, self.priced, self.unpriced
        return all(each.is_standard and len(each.names) <= 1 for each in sums)


class Ledger:
    """One provider's reports, to which the recorded calls are then added."""

    def __init__(self, reports: list[Report]) -> None:
        costs = [report for report in reports if report.has_dollars]
        usage = [report for report in reports if not report.has_dollars]
        self.provider = reports[0].provider
        self.has_dollars = bool(costs)
        self.rounding = max(report.rounding for report in reports)
        self.compared = costs or usage
        """The reports that decide which days are compared."""
        self._entries: dict[tuple[date, str | None], Entry] = {}
        self._ungrouped_days = {
            charge.at.date()
            for report in self.compared
            for charge in report.charges
            if charge.name is None and (charge.usd or charge.tokens)
        }
        for report in costs:
            for charge in report.charges:
                self._entry(charge).costs.add(charge)
        for report in usage:
            for charge in report.charges:
                if not costs or self._explains_costs(charge, usage):
                    self._entry(charge).usage.add(charge)

    def _explains_costs(self, charge: Charge, usage: list[Report]) -> bool:
        """Tell whether tokens can be held against a day's dollars: all that day's must be known."""
        day = charge.at.date()
        ends = [datetime.combine(day, moment, UTC) for moment in (time.min, time.max)]
        is_whole = all(any(report.covers(end) for report in usage) for end in ends)
        is_compared = any(report.covers(charge.at) for report in self.compared)
        return is_whole and is_compared and (bool(charge.name) or day in self._ungrouped_days)

    def _entry(self, charge: Charge) -> Entry:
        day = charge.at.date()
        name = charge.name
        if day in self._ungrouped_days:
            name = None
        elif name and charge.is_model:
            name = family(name)
        if (day, name) not in self._entries:
            self._entries[day, name] = Entry(day, name, charge.is_model or name is None)
        return self._entries[day, name]

    def add_recorded(self, charges: Iterable[Charge]) -> None:
        """Add the parts of recorded calls, as far as the reports could have them."""
        listed = {name for _, name in self._entries}
        for charge in charges:
            name = family(charge.name or "")
            is_apart = name.startswith(_REPORTED_APART) and name not in listed
            # A usage report has no fees.
            if self.has_dollars or (charge.is_model and not is_apart):
                entry = self._entry(charge)
                side = entry.priced if charge.is_priced else entry.unpriced
                side.add(charge)

    def entries(self) -> list[Entry]:
        """List the entries by day, with the models first."""
        return sorted(self._entries.values(), key=lambda e: (e.day, not e.is_model, e.name or ""))
