"""Add up runs, within the caller's transaction."""

import heapq
import itertools
import json
import sys
from collections.abc import Iterator

import msgspec

from spanloom._runs.costs import Costs, Percentiles, percentiles, ranks
from spanloom._runs.order import unpaged
from spanloom._runs.sums import SPAN_GROUPINGS, Aggregates, Key, Part, Sums
from spanloom._schema.events import to_time
from spanloom._schema.queries import CostQuery, CostReport
from spanloom._schema.sinks import Aggregate, RunQuery
from spanloom._stores.sql.database import SqlTransaction
from spanloom._stores.sql.filters import is_exact, unanswered
from spanloom._stores.sql.grouping import COST, Groups, groups, sums, unlabelled

# Past this many calls the database sorts their durations, on disk if it must.
_MOST_SORTED_HERE = 500_000
_OF_CALLS = Sums.__struct_fields__[1 : Sums.__struct_fields__.index("count")]
_decode_times = msgspec.json.Decoder(list[float]).decode


def aggregate(db: SqlTransaction, by: str, scope: RunQuery, seconds: int | None) -> list[Aggregate]:
    found = Aggregates(by, seconds)
    if by in (*SPAN_GROUPINGS, "project", "session"):
        rows = groups(db, scope, by)
        what = "max(r.started_at)", *sums(Sums.__struct_fields__[1:])
        period = [f"r.started_at / {int(seconds) * 10**6}"] if seconds else []
        for row in db.run(*rows.select(what, *period)):
            key, (last_at, *figures) = rows.split(row)
            found.add(key, to_time(last_at), Sums(*figures))
        found.add_runs(unanswered(db, scope))
    return found.result()


def costs(db: SqlTransaction, query: CostQuery) -> CostReport:
    found = Costs(query).add_runs(unanswered(db, scope := unpaged(query.runs)))
    if not is_exact(scope):
        return found.report()
    what = db.joined("DISTINCT r.sources"), *sums(_OF_CALLS)
    [(sources, *figures)] = db.run(*groups(db, scope, None).select(what))
    found.total += (listed := Sums(*figures))
    found.price_sources.update(json.loads(f"[{sources or ''}]"))

    passes = [groups(db, scope, query.by, query.zone)]
    if query.by in SPAN_GROUPINGS:
        passes[0].where.add("r.calls > 0")
    elif query.by not in ("project", "day"):
        passes.append(unlabelled(db, scope, query.by))
    is_small = (listed.timed or 0) <= _MOST_SORTED_HERE
    answer = []
    for rows in passes:
        parts = dict(_dearest(db, rows, query.limit, found.parts, is_small))
        times = {} if is_small else dict(_sorted_there(db, rows, parts))
        answer += [(k, p.sums, times.get(k) or percentiles(p.call_ms)) for k, p in parts.items()]
    return found.report(answer)


def _dearest(
    db: SqlTransaction, rows: Groups, limit: int | None, unlisted: dict[Key, Part], with_times: bool
) -> Iterator[tuple[Key, Part]]:
    """The rows that may be among the most expensive. Moves their part out of `unlisted`."""
    sql, values = rows.select([db.joined("r.call_ms") if with_times else "NULL", *sums(_OF_CALLS)])
    if limit is not None:
        sql += f" ORDER BY {', '.join(['sum(r.calls) = 0', f'{COST} DESC', *rows.columns])}"
        # A run that is not in the index can lift any row to the top.
        sql += "" if unlisted else f" LIMIT {min(int(limit), sys.maxsize)}"
    for place, (key, (joined, *figures)) in enumerate(map(rows.split, db.stream(sql, values))):
        if figures[0] and ((more := unlisted.pop(key, None)) or limit is None or place < limit):
            part = Part(Sums(*figures), _decode_times(f"[{joined or ''}]"))
            yield key, Part(part.sums + more.sums, part.call_ms + more.call_ms) if more else part


def _sorted_there(
    db: SqlTransaction, rows: Groups, parts: dict[Key, Part]
) -> Iterator[tuple[Key, Percentiles]]:
    columns = ", ".join([*rows.columns, "n.value"])
    source = f"{rows.source} CROSS JOIN {db.numbers('r.call_ms')}"
    sql = f"SELECT {columns} FROM {source} {rows.where} ORDER BY {columns}"
    for cells, group in itertools.groupby(db.stream(sql, rows.where.values), lambda row: row[:-1]):
        if part := parts.get(key := rows.split(cells)[0]):
            wanted = ranks(part.sums.timed)
            times = heapq.merge((row[-1] for row in group), sorted(part.call_ms))
            found = {place: ms for place, ms in enumerate(times) if place in wanted}
            yield key, (found[wanted[0]], found[wanted[1]])
