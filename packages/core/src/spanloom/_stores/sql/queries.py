"""The reading side of the SQL store, which a traced app does not load."""

import itertools
from collections.abc import Iterator, Sequence

import msgspec

from spanloom._runs.assembly import assemble, summarize
from spanloom._runs.labels import as_key
from spanloom._runs.order import unpaged
from spanloom._runs.resumes import ThreadStep, find_resumes
from spanloom._runs.search import first_runs, first_spans, matching_spans, summarize_span
from spanloom._runs.sums import inspects, tally_runs
from spanloom._schema.events import Event
from spanloom._schema.queries import RunQuery, SpanQuery, SpanSummary
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import ApiKey
from spanloom._schema.sums import Grouping, Tallied
from spanloom._stores.sql import edits, filters, index, sums
from spanloom._stores.sql.database import Row, SqlDatabase, SqlTransaction
from spanloom._stores.sql.event_rows import load, runs_keyed, runs_named

_FEW = 200
_SAMPLED_RUNS = 1000
_decode_summary = msgspec.json.Decoder(RunSummary).decode


class Reader:
    """Answers each query in a transaction of its own, once the index has caught up."""

    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        self.indexer = index.Indexer(database)

    def search(self, query: RunQuery) -> list[RunSummary]:
        # The newest few are read sooner than all the others are indexed.
        newest = RunQuery(project=query.project, id_prefix=query.id_prefix, limit=query.limit)
        is_few = query.id_prefix or (query.limit is not None and query.limit <= _FEW)
        if query != newest or not is_few:
            self.indexer.prepare_for(query)
        with self._database.reading() as db:
            return _find_runs(db, query) if db else []

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        self.indexer.prepare_for(unpaged(query.runs))
        with self._database.reading() as db:
            return _find_spans(db, query) if db else []

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        self.indexer.prepare_for(runs)
        if inspects(groupings):
            with self._database.reading() as db:
                behind = sums.count_uninspected(db, runs, groupings) if db else 0
            # More would hold up the answer. A server works through them in the background.
            if 0 < behind <= _FEW:
                self.indexer.prepare_for(runs, findings=True)
        with self._database.reading() as db:
            return sums.tally(db, runs, groupings, timed) if db else tally_runs([], groupings)

    def resumers(self, run_ids: Sequence[str]) -> dict[str, str]:
        with self._database.reading() as db:
            return find_resumes(_neighbours(db, run_ids, later=True)).resumers if db else {}

    def events(self, run_id: str, content: bool) -> list[Event]:
        with self._database.reading() as db:
            if db is None:
                return []
            return next(load(db, runs_named(db, [run_id]), content), [])

    def holding(self, spellings: Sequence[str]) -> list[str]:
        with self._database.reading() as db:
            return edits.holding(db, spellings) if db else []

    def api_keys(self) -> list[ApiKey]:
        with self._database.reading() as db:
            rows = db.run("SELECT body FROM api_keys") if db else []
        keys = [msgspec.json.decode(body, type=ApiKey) for (body,) in rows]
        return sorted(keys, key=lambda key: key.created_at)


def _neighbours(
    db: SqlTransaction, run_ids: Sequence[str], *, later: bool
) -> Iterator[tuple[ThreadStep, ThreadStep]]:
    """Pair these runs' pauses with the next step on each thread, or their resumes with the last."""
    if later:
        flag, side, order = "paused", ">", "ASC"
    else:
        flag, side, order = "resumed", "<", "DESC"
    nearest = f"""SELECT near.run FROM threads near CROSS JOIN runs
        WHERE near.key = mine.key AND runs.key = near.run AND runs.project = this.project
            AND (runs.started_at, runs.id) {side} (this.started_at, this.id)
        ORDER BY runs.started_at {order}, runs.id {order} LIMIT 1"""
    sql = f"""SELECT this.started_at, this.id, mine.resumed, mine.paused,
            other.started_at, other.id, theirs.resumed, theirs.paused
        FROM runs this CROSS JOIN threads mine CROSS JOIN runs other CROSS JOIN threads theirs
        WHERE mine.run = this.key AND mine.{flag} = 1 AND other.key = ({nearest})
            AND theirs.run = other.key AND theirs.key = mine.key AND this.id {{}}"""
    for row in db.among(sql, run_ids):
        yield ThreadStep(*row[:4]), ThreadStep(*row[4:])


def _find_runs(db: SqlTransaction, query: RunQuery) -> list[RunSummary]:
    """Find a page of runs, among those in the index and those that it lacks."""
    found = _listed_runs(db, query) if filters.is_exact(query) else []
    most = query.limit if query.sort == "started" else None
    rest = query
    if found and len(found) == most:
        # No older run can reach a page that is full.
        rest = msgspec.structs.replace(query, since=min(run.started_at for run in found))
    streams = [itertools.islice(each, most) for each in filters.read_one_by_one(db, rest)]
    page = first_runs(query, itertools.chain(found, map(summarize, itertools.chain(*streams))))
    paused = find_resumes(_neighbours(db, [run.id for run in page], later=False)).paused
    for run in page:
        run.resumes = paused.get(run.id)
    return page


def _listed_runs(db: SqlTransaction, query: RunQuery) -> list[RunSummary]:
    if query.sort != "started":
        query = sums.without_idle_bounds(db, query)
    where = filters.where_listed(db, query)
    order = filters.descending([*filters.sort_columns("r", query.sort), "r.id"], query.limit)
    keys = db.run(f"SELECT r.run FROM run_rows r {where} {order}", where.values)
    bodies = db.among("SELECT body FROM summaries WHERE run {}", [key for (key,) in keys])
    return [_decode_summary(body) for (body,) in bodies]


def _find_spans(db: SqlTransaction, query: SpanQuery) -> list[SpanSummary]:
    """Find a page of spans, among those in the index and those that it lacks."""
    scope = unpaged(query.runs)
    found = _listed_spans(db, query, scope) if filters.is_exact(scope) else []
    rest = matching_spans(query, filters.unanswered(db, scope))
    return first_spans(query, itertools.chain(found, rest))


def _listed_spans(db: SqlTransaction, query: SpanQuery, scope: RunQuery) -> list[SpanSummary]:
    peaks = _where_peaks(db, query, scope)
    promising = f"SELECT p.run FROM span_peaks p {peaks}"
    wanted: dict[int, set[str]] = {}
    for key, span_id, _ in _span_page(db, query, promising, peaks.values):
        wanted.setdefault(key, set()).add(span_id)
    stored = runs_keyed(db, list(wanted))
    found = []
    for row, events in zip(stored, load(db, stored, content=False), strict=True):
        run = assemble(events)
        found += [summarize_span(run, span) for span in run.spans if span.id in wanted[row.key]]
    return found


def _where_peaks(db: SqlTransaction, query: SpanQuery, scope: RunQuery) -> filters.Where:
    """Choose, in `span_peaks` as `p`, the runs that may have a span for the page."""
    of_runs = filters.where_listed(db, sums.without_idle_bounds(db, scope))
    runs = f"SELECT r.run FROM run_rows r {of_runs}"
    peaks = filters.Where()
    if query.limit:
        # The page of the latest runs alone shows how large a span must be to reach the true page.
        latest = f"{runs} {filters.descending(['r.started_at'], _SAMPLED_RUNS)}"
        sample = _span_page(db, query, latest, of_runs.values)
        if len(sample) == query.limit:
            *_, least = sample[-1]
            peaks.add(f"{filters.sort_columns('p', query.sort)[0]} >= ?", least)
    for name, value in ("kind", query.kind), ("status", query.status):
        peaks.add(f"p.{name} = ?", filters.text(db, value and as_key(value)))
    if not of_runs.tests:
        return peaks
    # The plus keeps SQLite from seeking each run, where one pass is quicker.
    return peaks.add(f"+p.run IN ({runs})", *of_runs.values)


def _span_page(db: SqlTransaction, query: SpanQuery, runs: str, values: Row) -> list[Row]:
    """List the first spans of some runs: each one's run, id, and the value that it is sorted by."""
    where = filters.Where().add(f"s.run IN ({runs})", *values)
    for name in ("kind", "name", "status", "model"):
        where.add(f"s.{name} = ?", filters.text(db, getattr(query, name)))
    columns = [*filters.sort_columns("s", query.sort), "s.run_id", "s.id"]
    where.add_before(columns, query.before)
    order = filters.descending(columns, query.limit)
    sql = f"SELECT s.run, s.id, {columns[0]} FROM span_rows s {where} {order}"
    return db.run(sql, where.values)
