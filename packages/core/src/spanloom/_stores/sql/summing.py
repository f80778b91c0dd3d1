"""Add up runs, within the caller's transaction."""

import heapq
import itertools
import json
import sys
from collections.abc import Iterator

import msgspec

from spanloom._runs.costs import Costs, Percentiles, percentiles, ranks
from spanloom._runs.ordering import unpaged
from spanloom._runs.sums import SPAN_GROUPINGS, Aggregates, Key, Part, Sums
from spanloom._schema.queries import CostQuery, CostReport
from spanloom._schema.sinks import Aggregate, RunQuery
from spanloom._schema.times import to_time
from spanloom._stores.sql.database import SqlTransaction
from spanloom._stores.sql.filters import Where, is_exact, unanswered, where_listed
from spanloom._stores.sql.grouping import Groups, groups

# Past this many calls the database sorts their durations, on disk if it must.
_MOST_SORTED_HERE = 500_000
_OF_CALLS = Sums.__struct_fields__[1 : Sums.__struct_fields__.index("count")]
_decode_times = msgspec.json.Decoder(list[float]).decode


def aggregate(db: SqlTransaction, by: str, scope: RunQuery, seconds: int | None) -> list[Aggregate]:
    found = Aggregates(by, seconds)
    if by in (*SPAN_GROUPINGS, "project", "session"):
        rows = groups(db, by)[0]
        what = "max(r.started_at)", *rows.sums(Sums.__struct_fields__[1:])
        period = [f"r.started_at / {int(seconds) * 10**6}"] if seconds else []
        for row in db.run(*rows.select(what, where_listed(db, scope), *period)):
            key, (last_at, *sums) = rows.split(row)
            found.add(key, to_time(last_at), Sums(*sums))
        found.add_runs(unanswered(db, scope))
    return found.result()


def costs(db: SqlTransaction, query: CostQuery) -> CostReport:
    found = Costs(query).add_runs(unanswered(db, scope := unpaged(query.runs)))
    if not is_exact(scope):
        return found.report()
    where, [whole] = where_listed(db, scope), groups(db, None)
    what = db.joined("DISTINCT r.sources"), *whole.sums(_OF_CALLS)
    [(sources, *sums)] = db.run(*whole.select(what, where))
    found.total += (listed := Sums(*sums))
    found.price_sources.update(json.loads(f"[{sources or ''}]"))

    if query.by in SPAN_GROUPINGS:
        where.add("f.calls > 0")
    is_small = (listed.timed or 0) <= _MOST_SORTED_HERE
    answer = []
    for rows in groups(db, query.by, query.zone):
        parts = dict(_dearest(db, rows, where, query.limit, found.parts, is_small))
        times = {} if is_small else dict(_sorted_there(db, rows, where, parts))
        answer += [(k, p.sums, times.get(k) or percentiles(p.call_ms)) for k, p in parts.items()]
    return found.report(answer)


def _dearest(
    db: SqlTransaction,
    rows: Groups,
    where: Where,
    limit: int | None,
    unlisted: dict[Key, Part],
    with_times: bool,
) -> Iterator[tuple[Key, Part]]:
    """The rows that may be among the most expensive. Moves their part out of `unlisted`."""
    times = db.joined(f"{rows.summed}.call_ms") if with_times else "NULL"
    sql, values = rows.select([times, *rows.sums(_OF_CALLS)], where)
    if limit is not None:
        cost = f"coalesce(round(sum({rows.summed}.usd) * 1e9), -1)"
        sql += f" ORDER BY sum({rows.summed}.calls) = 0, {cost} DESC, {', '.join(rows.columns)}"
        # A run that is not in the index can lift any row to the top.
        sql += "" if unlisted else f" LIMIT {min(int(limit), sys.maxsize)}"
    for place, (key, (joined, *sums)) in enumerate(map(rows.split, db.stream(sql, values))):
        if (more := unlisted.pop(key, None)) or limit is None or place < limit:
            part = Part(Sums(*sums), _decode_times(f"[{joined or ''}]"))
            yield key, Part(part.sums + more.sums, part.call_ms + more.call_ms) if more else part


def _sorted_there(
    db: SqlTransaction, rows: Groups, where: Where, parts: dict[Key, Part]
) -> Iterator[tuple[Key, Percentiles]]:
    source = f"{rows.source} CROSS JOIN {db.numbers(f'{rows.summed}.call_ms')}"
    sql, values = rows._replace(source=source).each(columns := [*rows.columns, "n.value"], where)
    calls = db.stream(f"{sql} ORDER BY {', '.join(columns)}", values)
    for cells, group in itertools.groupby(calls, lambda row: row[:-1]):
        if part := parts.get(key := rows.split(cells)[0]):
            wanted = ranks(part.sums.timed)
            times = heapq.merge((row[-1] for row in group), sorted(part.call_ms))
            found = {place: ms for place, ms in enumerate(times) if place in wanted}
            yield key, (found[wanted[0]], found[wanted[1]])
