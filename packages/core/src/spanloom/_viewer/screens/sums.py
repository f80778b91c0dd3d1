"""A sum, in numbers and in the commands' words."""

from msgspec import Struct

from spanloom._reports.formats import money
from spanloom._runs.tallies import Row, Tally


class Sums(Struct, frozen=True, kw_only=True):
    runs: int
    count: int
    errors: int
    calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    cost: str
    partial: bool


def sums(tally: Tally) -> Sums:
    # The last digits of a long sum depend on the order of its terms.
    usd = tally.usd and float(f"{tally.usd:.12g}") if tally.calls else 0.0
    return Sums(
        runs=tally.runs,
        count=tally.count,
        errors=tally.errors,
        calls=tally.calls,
        input_tokens=tally.input_tokens if tally.calls else 0,
        output_tokens=tally.output_tokens if tally.calls else 0,
        cost_usd=usd,
        cost=money(usd),
        partial=usd is not None and tally.unpriced > 0,
    )


def only(rows: list[Row]) -> Row:
    """The row of a grouping that has no key."""
    return rows[0] if rows else Row(Tally(), {})
