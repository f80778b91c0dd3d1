"""Split the difference between a bill and the recorded calls into its causes."""

from collections import defaultdict
from datetime import date

from msgspec import Struct

from spanloom_reconcile._charges import Tokens, rates_in_force
from spanloom_reconcile._ledger import Entry, Ledger

UNSEEN = "tokens never seen"
UNBILLED = "tokens not billed"
UNPRICED = "unpriced calls"
RATE = "different rate"
NO_CALL = "not a model call"
UNKNOWN = "unknown"

Causes = dict[str, float | None]
"""The dollars that each cause adds to the bill, or None where nobody can tell how many."""

Rates = dict[str, float]
"""The dollars for each kind of token."""

_SMALLEST_USD = 1e-6


class Row(Struct):
    """One day and model, as the command prints it."""

    day: date
    provider: str
    model: str | None
    billed_usd: float | None
    recorded_usd: float | None
    cause: str | None
    causes: Causes
    billed_tokens: int | None
    recorded_tokens: int


class Comparison:
    """The rows of one provider's ledger, and the rates that would mend those with another rate."""

    def __init__(self, ledger: Ledger, tolerance: float) -> None:
        self._ledger = ledger
        self._tolerance = tolerance
        self._of_model: dict[str | None, list[Entry]] = defaultdict(list)
        for entry in ledger.entries():
            self._of_model[entry.name].append(entry)
        self._in_force: dict[str | None, Rates] = {
            name: rates_in_force(ledger.provider, name) for name in self._of_model if name
        }

    def _rates_in_force(self, days: list[Entry]) -> Rates:
        """Give our rates for the model of these days. Empty if it has no price."""
        return self._in_force.get(days[0].name, {})

    def rows(self) -> list[Row]:
        return list(map(self._row, self._ledger.entries()))

    def _row(self, entry: Entry) -> Row:
        causes = self._causes(entry)
        largest_first = sorted(causes, key=lambda cause: -abs(causes[cause] or 0))
        recorded: float | None = entry.recorded_usd
        if entry.unpriced.lines and not entry.priced.lines and not recorded:
            recorded = None
        billed_tokens = entry.billed_tokens if entry.is_model else None
        return Row(
            day=entry.day,
            provider=self._ledger.provider,
            model=self._shown_name(entry),
            billed_usd=rounded(entry.costs.usd) if self._ledger.has_dollars else None,
            recorded_usd=rounded(recorded),
            cause=" and ".join(largest_first) or None,
            causes={cause: rounded(causes[cause]) for cause in largest_first},
            billed_tokens=None if billed_tokens is None else round(sum(billed_tokens.values())),
            recorded_tokens=round(sum(entry.recorded_tokens.values())),
        )

    def _shown_name(self, entry: Entry) -> str | None:
        """Name the model as the provider's API does, if it has one name on all days."""
        if entry.name is None or not entry.is_model:
            return entry.name
        days = self._of_model[entry.name]
        names = {name for day in days for name in day.costs.names | day.usage.names}
        names = {name for name in names if " " not in name} or _recorded_names(days)
        return names.pop() if len(names) == 1 else entry.name

    def _slack(self, entry: Entry) -> float:
        """Return the dollars by which the two sides may differ."""
        rounding = self._ledger.rounding * max(entry.costs.lines, 1)
        return abs(entry.costs.usd) * self._tolerance + rounding + _SMALLEST_USD

    def _causes(self, entry: Entry) -> Causes:
        """Name the causes that take an entry beyond the tolerance."""
        if not self._ledger.has_dollars:
            return self._token_causes(entry)
        parts = self._split(entry)
        slack = self._slack(entry)
        causes = {cause: usd for cause, usd in parts.items() if usd is None or abs(usd) > slack}
        if not causes and abs(entry.difference) > slack:
            # Each part is small, but together they are not.
            causes = {cause: usd for cause, usd in parts.items() if abs(usd or 0) > _SMALLEST_USD}
        return causes

    def _token_causes(self, entry: Entry) -> Causes:
        """Compare tokens alone, kind by kind."""
        billed = entry.billed_tokens or {}
        recorded = entry.recorded_tokens
        gaps = [billed.get(kind, 0) - recorded.get(kind, 0) for kind in {*billed, *recorded}]
        if sum(map(abs, gaps)) <= sum(billed.values()) * self._tolerance:
            return {}
        return _blamed(entry, None, is_short=sum(gaps) >= 0)

    def _split(self, entry: Entry) -> Causes:
        """Split the difference, however small it is."""
        difference = entry.difference
        if not entry.is_model:
            return {NO_CALL: difference}
        if not entry.recorded_calls:
            return {UNSEEN: difference}
        if not entry.costs.lines and not entry.usage.lines:
            return {UNBILLED: difference or None}
        if entry.name is None:
            # Tokens of several models have no one rate.
            if abs(difference) <= self._slack(entry):
                return {}
            causes = self._token_causes(entry) if entry.usage.lines else {}
            return causes or {UNKNOWN: difference}
        billed = entry.billed_tokens
        if billed is None:
            return self._split_without_counts(entry)

        rates = self._billed_rates([entry])
        gap = _worth(billed, rates) - _worth(entry.recorded_tokens, rates)
        token_causes = self._token_causes(entry)
        if token_causes and not entry.has_one_rate:
            # The tokens that one side lacks may be in any tier, so no rate can be read off.
            return _blamed(entry, difference, is_short=gap >= 0)
        unpriced = _worth(entry.unpriced.tokens, rates) - entry.unpriced.usd
        parts: Causes = {RATE: difference - gap - unpriced, UNPRICED: unpriced}
        if token_causes and not entry.costs.usd:
            parts |= token_causes
        elif abs(gap) > self._slack(entry):
            for cause, usd in _blamed(entry, gap, is_short=gap > 0).items():
                parts[cause] = total([parts.get(cause, 0), usd])
        else:
            parts[UNSEEN if gap > 0 else UNBILLED] = gap
        return parts

    def _split_without_counts(self, entry: Entry) -> Causes:
        """Split by dollars alone. Only a stated list price tells dearer tokens from more."""
        difference = entry.difference
        slack = self._slack(entry)
        if entry.unpriced.lines and difference > slack:
            return {UNPRICED: None}
        if entry.costs.list_usd is not None:
            discount = entry.costs.usd - entry.costs.list_usd
            if abs(difference) > slack >= abs(difference - discount):
                return {RATE: difference}
        return {UNKNOWN: difference}

    def _billed_rates(self, entries: list[Entry]) -> Rates:
        """Work out what one token of each kind was billed at, on these days of one model.

        Where the bill does not say, the rates keep the proportions of those in force.
        """
        tokens: Tokens = defaultdict(float)
        usd: dict[str | None, float] = defaultdict(float)
        for entry in entries:
            for kind, count in (entry.billed_tokens or entry.recorded_tokens).items():
                tokens[kind] += count
            for named, amount in entry.costs.usd_by_kind.items():
                usd[named] += amount
        weights = self._rates_in_force(entries) or dict.fromkeys(tokens, 1.0)
        worth = _worth(tokens, weights)
        factor = sum(usd.values()) / worth if worth else 0
        rates = {kind: weight * factor for kind, weight in weights.items()}
        # A small amount says little of its rate, once it is rounded to cents.
        least = self._ledger.rounding * len(entries) * 100
        for kind, count in tokens.items():
            if count > 0 and usd[kind] > least and not usd[None]:
                rates[kind] = usd[kind] / count
        return rates

    def matching_rates(self) -> dict[str, Rates | None]:
        """Give the billed rates, per million tokens, of each recorded model that had others.

        They are None if no one set of rates matches all of that model's days.
        """
        found: dict[str, Rates | None] = {}
        for days in self._of_model.values():
            causes = {cause for day in days for cause in self._causes(day)}
            has_no_price = UNPRICED in causes and not self._rates_in_force(days)
            if RATE in causes or (has_no_price and self._ledger.has_dollars):
                found |= dict.fromkeys(sorted(_recorded_names(days)), self._one_rate(days))
        return found

    def _one_rate(self, days: list[Entry]) -> Rates | None:
        """Find the rates, per million tokens, that give the bill of each of a model's days."""
        days = [
            day
            for day in days
            if day.has_one_rate and (day.billed_tokens or RATE in self._causes(day))
        ]
        if not days:
            return None
        rates = self._billed_rates(days)
        has_lump_sum = any(day.costs.usd_by_kind[None] for day in days)
        if has_lump_sum and not self._rates_in_force(days):
            return None
        used = {"input", "output"}
        for day in days:
            tokens = day.billed_tokens or day.recorded_tokens
            if abs(_worth(tokens, rates) - day.costs.usd) > self._slack(day):
                return None
            used.update(kind for kind, count in tokens.items() if count)
        return {kind: rates.get(kind, 0) * 1e6 for kind in sorted(used, key=_input_first)}


def _input_first(kind: str) -> tuple[bool, str]:
    return kind.startswith("cache"), kind


def _blamed(entry: Entry, usd: float | None, is_short: bool) -> Causes:
    """Name the cause of tokens that only one side has. `is_short` says that we have fewer."""
    if not is_short:
        return {UNBILLED: usd}
    if not entry.unpriced.without_tokens:
        return {UNSEEN: usd}
    # Calls that reported no usage may have used those tokens.
    if entry.usage.lines and entry.usage.requests == entry.recorded_calls:
        return {UNPRICED: usd}
    return {UNSEEN: usd, UNPRICED: None}


def _recorded_names(days: list[Entry]) -> set[str]:
    return {name for day in days for name in day.priced.names | day.unpriced.names}


def _worth(tokens: Tokens, rates: Rates) -> float:
    return sum(count * rates.get(kind, 0) for kind, count in tokens.items())


def total(amounts: list[float | None]) -> float | None:
    """Add up amounts. The total is unknown if any of them is."""
    return None if None in amounts else sum(filter(None, amounts))


def rounded(usd: float | None) -> float | None:
    """Drop the noise in the last digits of a long sum."""
    return None if usd is None else round(usd, 10)
