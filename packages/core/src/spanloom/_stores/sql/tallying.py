"""An overview's sums, within the caller's transaction."""

import heapq
import itertools
from collections.abc import Collection, Iterator, Sequence

from spanloom._runs.assembly import assemble
from spanloom._runs.costs import Percentiles, ranks
from spanloom._runs.score_sums import ScoreSum, score_sums_of
from spanloom._runs.search import needs_content
from spanloom._runs.sums import Key
from spanloom._runs.tallies import SUMMED, Grouping, Tallied, Tallies, Tally, TallyQuery
from spanloom._schema.run import Run
from spanloom._schema.sinks import RunQuery
from spanloom._stores.sql import filters
from spanloom._stores.sql.database import Row, SqlTransaction, as_str
from spanloom._stores.sql.grouping import COST, groups, sums
from spanloom._stores.sql.loading import load, runs_named

_RANKS = {
    "usd": COST,
    "runs": "count(*)",
    "errors": "sum(r.errors)",
    "last_at": "max(r.started_at)",
}


def uninspected(db: SqlTransaction, query: TallyQuery) -> int:
    if not query.inspects or needs_content(query.runs):
        return 0
    return filters.count_in_scope(db, query.runs, filters.WITHOUT_WORDS)


def tally(db: SqlTransaction, query: TallyQuery) -> Tallied:
    found = Tallies(query).add_runs(_unlisted(db, query))
    if not filters.is_exact(query.runs):
        return found.result()
    for place, grouping in enumerate(query.groupings):
        found.add(place, _listed(db, query.runs, grouping, found.cells[place]))
    run_ms = _run_ms(db, query.runs, found.run_ms) if query.timed else None
    return found.result(run_ms, uninspected(db, query))


def score_sums(db: SqlTransaction, query: RunQuery, edges: Sequence[int]) -> list[ScoreSum]:
    found = list(score_sums_of(filters.unanswered(db, query), edges))
    if filters.is_exact(query):
        where = filters.where_listed(db, query)
        rows = db.run(
            f"SELECT s.name, s.is_bool, s.label, {_period(edges)} AS period,"
            " count(*), sum(s.number), min(s.number)"
            f" FROM scores s JOIN run_rows r ON r.run = s.run {where} GROUP BY 1, 2, 3, 4",
            where.values,
        )
        found += [ScoreSum(as_str(r[0]), bool(r[1]), as_str(r[2]), *r[3:]) for r in rows]
    return found


def _unlisted(db: SqlTransaction, query: TallyQuery) -> Iterator[Run]:
    for run in filters.unanswered(db, query.runs):
        if query.inspects and not needs_content(query.runs):
            yield from map(assemble, load(db, runs_named(db, [run.id]), content=True))
        else:
            yield run


def _period(edges: Sequence[int], first: int = 0) -> str:
    """A binary search, so that many periods cost little more than few."""
    if not edges:
        return str(first)
    half = len(edges) // 2
    before, after = _period(edges[:half], first), _period(edges[half + 1 :], first + half + 1)
    return f"CASE WHEN r.started_at < {int(edges[half])} THEN {before} ELSE {after} END"


def _listed(
    db: SqlTransaction, scope: RunQuery, grouping: Grouping, unlisted: Collection[Key]
) -> list[Tally]:
    rows = groups(db, scope, grouping.by)

    def select(edges: Sequence[int]) -> tuple[str, Row]:
        what = f"{_period(edges)} AS period", "min(r.started_at)", "max(r.started_at)"
        return rows.select([*what, *sums(SUMMED)], *["period"] * bool(edges))

    if grouping.limit is None or "l.value" not in rows.columns:
        found = db.run(*select(grouping.edges))
    else:
        # A label may have as many values as there are runs, so the database picks the largest.
        sql, values = select(())
        order = f"ORDER BY {_RANKS[grouping.order]} DESC, {', '.join(rows.columns)}"
        found = db.run(f"{sql} {order} LIMIT {int(grouping.limit)}", values)
        if unlisted or grouping.edges:
            # A run that is not in the index can lift any key to the top.
            wanted = {as_str(row[0]) for row in found} | {key or "" for key, _ in unlisted}
            rows.where.add("l.value {}")
            sql, values = select(grouping.edges)
            found = db.among(sql, list(map(db.text, wanted)), values)
    return [Tally(*key, *rest) for key, rest in map(rows.split, found) if rest[3]]


def _run_ms(db: SqlTransaction, scope: RunQuery, unlisted: list[float]) -> Percentiles:
    where = filters.where_listed(db, scope).add("r.by_duration >= 0")
    [(listed,)] = db.run(f"SELECT count(*) FROM run_rows r {where}", where.values)
    if not (count := listed + len(unlisted)):
        return None, None
    middle, high = (count - 1 - rank for rank in ranks(count))
    rows = db.stream(f"SELECT r.by_duration FROM run_rows r {where} ORDER BY 1 DESC", where.values)
    times = heapq.merge((ms for (ms,) in rows), sorted(unlisted, reverse=True), reverse=True)
    found = {
        n: ms for n, ms in enumerate(itertools.islice(times, middle + 1)) if n in (middle, high)
    }
    return found[middle], found[high]
