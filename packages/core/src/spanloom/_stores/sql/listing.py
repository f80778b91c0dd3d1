"""Find runs and spans, within the caller's transaction."""

import itertools
from collections.abc import Sequence

import msgspec

from spanloom._runs.assembly import assemble, summarize
from spanloom._runs.labels import as_key
from spanloom._runs.order import unpaged
from spanloom._runs.search import first_runs, first_spans, matching_spans, summarize_span
from spanloom._schema.queries import RunQuery, SpanQuery, SpanSummary
from spanloom._schema.run import RunSummary
from spanloom._stores.sql import filters
from spanloom._stores.sql.database import Row, SqlTransaction
from spanloom._stores.sql.loading import load, runs_keyed

_SAMPLED_RUNS = 1000
_decode_summary = msgspec.json.Decoder(RunSummary).decode


def neighbours(db: SqlTransaction, run_ids: Sequence[str], *, later: bool) -> dict[str, str]:
    """The run that resumed each of these, or else the paused one that each resumed."""
    mine, theirs = ("paused", "resumed") if later else ("resumed", "paused")
    side, order = (">", "ASC") if later else ("<", "DESC")
    # Only the very next run on the thread counts, or the one just before.
    sql = f"""SELECT this.id, (
        SELECT CASE WHEN theirs.{theirs} = 1 THEN runs.id END FROM threads theirs CROSS JOIN runs
        WHERE theirs.key = mine.key AND runs.key = theirs.run AND runs.project = this.project
            AND (runs.started_at, runs.id) {side} (this.started_at, this.id)
        ORDER BY runs.started_at {order}, runs.id {order} LIMIT 1
    ) FROM runs this CROSS JOIN threads mine
    WHERE mine.run = this.key AND mine.{mine} = 1 AND this.id {{}}"""
    return {run_id: other for run_id, other in db.among(sql, run_ids) if other}


def runs(db: SqlTransaction, query: RunQuery) -> list[RunSummary]:
    found: list[RunSummary] = []
    if filters.is_exact(query):
        where = filters.where_listed(db, query)
        order = filters.descending([*filters.sort_columns("r", query.sort), "r.id"], query.limit)
        keys = db.run(f"SELECT r.run FROM run_rows r {where} {order}", where.values)
        bodies = db.among("SELECT body FROM summaries WHERE run {}", [key for (key,) in keys])
        found += [_decode_summary(body) for (body,) in bodies]
    most, rest = None, query
    if query.sort == "started":
        most = query.limit
        if found and len(found) == most:
            rest = msgspec.structs.replace(query, since=min(run.started_at for run in found))
    streams = (itertools.islice(each, most) for each in filters.read_one_by_one(db, rest))
    found = first_runs(query, itertools.chain(found, map(summarize, itertools.chain(*streams))))
    resumed = neighbours(db, [run.id for run in found], later=False)
    for run in found:
        run.resumes = resumed.get(run.id)
    return found


def spans(db: SqlTransaction, query: SpanQuery) -> list[SpanSummary]:
    scope = unpaged(query.runs)
    found = _listed_spans(db, query, scope) if filters.is_exact(scope) else []
    rest = matching_spans(query, filters.unanswered(db, scope))
    return first_spans(query, itertools.chain(found, rest))


def _first_spans(db: SqlTransaction, query: SpanQuery, runs: str, values: Row) -> list[Row]:
    """Each one's run, id, and the value that it is sorted by."""
    where = filters.Where().add(f"s.run IN ({runs})", *values)
    for name in ("kind", "name", "status", "model"):
        where.add(f"s.{name} = ?", filters.text(db, getattr(query, name)))
    columns = [*filters.sort_columns("s", query.sort), "s.run_id", "s.id"]
    filters.add_before(where, columns, query.before)
    order = filters.descending(columns, query.limit)
    return db.run(
        f"SELECT s.run, s.id, {columns[0]} FROM span_rows s {where} {order}", where.values
    )


def _listed_spans(db: SqlTransaction, query: SpanQuery, scope: RunQuery) -> list[SpanSummary]:
    of_runs, least = filters.where_listed(db, scope), None
    runs = f"SELECT r.run FROM run_rows r {of_runs}"
    if query.limit:
        # The page of the latest runs alone shows how large a span must be to reach the true page.
        latest = f"{runs} {filters.descending(['r.started_at'], _SAMPLED_RUNS)}"
        sample = _first_spans(db, query, latest, of_runs.values)
        least = sample[-1][2] if len(sample) == query.limit else None
    peaks = filters.Where().add(f"{filters.sort_columns('p', query.sort)[0]} >= ?", least)
    for name, value in ("kind", query.kind), ("status", query.status):
        peaks.add(f"p.{name} = ?", filters.text(db, value and as_key(value)))
    # The plus keeps SQLite from seeking each run, where one pass is quicker.
    peaks.add(f"+p.run IN ({runs})", *of_runs.values)
    wanted: dict[int, set[str]] = {}
    for key, span_id, _ in _first_spans(
        db, query, f"SELECT p.run FROM span_peaks p {peaks}", peaks.values
    ):
        wanted.setdefault(key, set()).add(span_id)
    stored = runs_keyed(db, list(wanted))
    return [
        summarize_span(run, span)
        for row, run in zip(stored, map(assemble, load(db, stored, content=False)), strict=True)
        for span in run.spans
        if span.id in wanted[row.key]
    ]
