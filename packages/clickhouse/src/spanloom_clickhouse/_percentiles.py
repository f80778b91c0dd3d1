"""Exact p50 and p95, by nearest rank."""

from typing import Any

from spanloom_clickhouse._database import Database
from spanloom_clickhouse._finding import Where

MOST_IN_MEMORY = 10_000_000
"""Past this many durations, the engine sorts them on disk."""
UNKNOWN = None, None

# Just under p50 and p95, which makes them go by nearest rank.
_LEVELS = "0.499999999999, 0.949999999999"
_SPILLING = "max_bytes_before_external_sort = 80000000, max_bytes_ratio_before_external_sort = 0"


def in_memory(arrays: str) -> str:
    """An aggregate over arrays of durations."""
    both = f"quantilesExactArray({_LEVELS})({arrays})"
    return f"if(sum(length({arrays})) > 0, {both}, [NULL, NULL])"


def on_disk(db: Database, arrays: str, keys: str, source: str, where: Where) -> dict[Any, Any]:
    """For each of the `keys`, which are a `key` and an `owner`."""
    each = (
        f"SELECT {keys}, toString((key, owner)) AS both, arrayJoin({arrays}) AS ms"
        f" FROM {source} {where}"
    )
    middle, high = (f"anyIf(ms, place = intDiv(total * {p} + 99, 100))" for p in (50, 95))
    rows = db.rows(
        f"""SELECT key, owner, {middle}, {high} FROM (
            SELECT *, row_number() OVER (PARTITION BY both ORDER BY ms) AS place FROM ({each})
        ) AS sorted JOIN (SELECT both, count() AS total FROM ({each}) GROUP BY both) AS counted
        USING both GROUP BY key, owner SETTINGS {_SPILLING}, query_plan_join_swap_table = 0""",
        **where.values,
    )
    return {(key, owner): tuple(times) for key, owner, *times in rows}
