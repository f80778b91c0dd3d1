"""A sum, in numbers and in the commands' words."""

from msgspec import Struct, structs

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
    """Put a tally into words. Without calls, the tokens and the cost are known to be 0."""
    if not tally.calls:
        tally = structs.replace(tally, usd=0.0, input_tokens=0, output_tokens=0)
    # The last digits of a long sum depend on the order of its terms.
    usd = tally.usd and float(f"{tally.usd:.12g}")
    return Sums(
        runs=tally.runs,
        count=tally.count,
        errors=tally.errors,
        calls=tally.calls,
        input_tokens=tally.input_tokens,
        output_tokens=tally.output_tokens,
        cost_usd=usd,
        cost=money(usd),
        partial=usd is not None and tally.unpriced > 0,
    )


def only(rows: list[Row]) -> Row:
    """Return the row of a grouping that has no key."""
    return rows[0] if rows else Row(Tally(), {})
