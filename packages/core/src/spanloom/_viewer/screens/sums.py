"""A sum, in numbers and in the commands' words."""

from msgspec import Struct, structs

from spanloom._reports.formats import money
from spanloom._runs.costs import rounded
from spanloom._runs.order import unpaged
from spanloom._runs.sums import Row, ranked_rows
from spanloom._schema.queries import RunQuery
from spanloom._schema.sinks import Store
from spanloom._schema.sums import Grouping, Percentiles, ScoreSum, Tally
from spanloom._stores.queries import queryable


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


class Ranked(Struct, frozen=True):
    rows: list[list[Row]]
    """For each grouping, the largest first."""
    run_ms: Percentiles
    uninspected: int


def add_up(store: Store, runs: RunQuery, groupings: list[Grouping], timed: bool = False) -> Ranked:
    """Ask the store for its sums, and rank their rows."""
    found = queryable(store).tally(unpaged(runs), groupings, timed)
    rows = [ranked_rows(*pair) for pair in zip(groupings, found.tallies, strict=True)]
    return Ranked(rows, found.run_ms, found.uninspected)


def score_sums(store: Store, runs: RunQuery, edges: tuple[int, ...] = ()) -> list[ScoreSum]:
    """Ask the store for the sums of the runs' scores."""
    return queryable(store).score_sums(unpaged(runs), edges)


def sums(tally: Tally) -> Sums:
    """Put a tally into words. Without calls, the tokens are 0, and only other spans have cost."""
    if not tally.calls:
        tally = structs.replace(tally, usd=tally.usd or 0.0, input_tokens=0, output_tokens=0)
    usd = rounded(tally.usd)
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
