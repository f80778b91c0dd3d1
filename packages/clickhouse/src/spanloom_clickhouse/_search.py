"""Find runs and spans in the index."""

import heapq
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import structs

from spanloom import Event, MemorySink, RunSummary, SpanSummary
from spanloom.stores import RunQuery, SpanQuery, ThreadStep, find_resumes, next_page
from spanloom_clickhouse import _events, _index
from spanloom_clickhouse._database import Database, Row, in_pieces
from spanloom_clickhouse._filters import RUNS, Where
from spanloom_clickhouse._tables import SORTS

_SUMMARIES_AT_ONCE = 1000
_RUNS_AT_ONCE = 64
_MOST_RANKED = 10_000
# Below -1, which stands for an unknown figure.
_NO_SPAN = -2
_decode_summary = msgspec.json.Decoder(RunSummary).decode
_decode_spans = msgspec.json.Decoder(list[SpanSummary]).decode


def runs(db: Database, query: RunQuery) -> list[RunSummary]:
    """Find the runs that pass every filter but a text or a phrase."""
    order = ["started_at", "id"]
    if query.sort in SORTS:
        order.insert(0, SORTS[query.sort])
    before = None
    if query.before:
        started_at, run_id = query.before
        before = query.before_value, _events.micros(started_at), run_id
    where = Where(query)
    page = where.page(order, before, query.limit)
    keys = db.rows(f"SELECT started_at, id FROM {RUNS} {page}", **where.values)
    found = []
    for some in in_pieces(keys, _SUMMARIES_AT_ONCE):
        rows = summaries(db, "summary, resumed", some)
        # A run may have been erased meanwhile.
        found += [_summary(db, *rows[run_id]) for _, run_id in some if run_id in rows]
    return found


def summaries(db: Database, columns: str, keys: Sequence[Row]) -> dict[str, Row]:
    """Read columns of `summaries`, for the runs with these starts and ids."""
    rows = db.rows(
        f"SELECT id, {columns} FROM spanloom_summaries"
        " WHERE started_at IN {starts:Array(Int64)} AND id IN {ids:Array(String)} ORDER BY version",
        starts=[started_at for started_at, _ in keys],
        ids=[run_id for _, run_id in keys],
    )
    return {row[0]: row[1:] for row in rows}


def _summary(db: Database, body: str, resumed_threads: list[str]) -> RunSummary:
    run = _decode_summary(body)
    step = ThreadStep(_events.micros(run.started_at), run.id, resumed=True, paused=False)
    pairs = [
        (step, other)
        for thread in resumed_threads
        for other in _neighbour(db, run.project, thread, step, later=False)
    ]
    run.resumes = find_resumes(pairs).paused.get(run.id) if pairs else None
    return run


def resumers(db: Database, run_ids: Sequence[str]) -> dict[str, str]:
    """For each of these paused runs that was resumed, find the run that resumed it."""
    pairs = []
    for some in in_pieces(run_ids):
        for project, thread, *fields in db.rows(
            f"SELECT project, t.key, started_at, id, t.resumed, t.paused FROM {RUNS}"
            " ARRAY JOIN thread AS t WHERE id IN {ids:Array(String)} AND t.paused",
            ids=some,
        ):
            step = ThreadStep(*fields)
            pairs += [(step, other) for other in _neighbour(db, project, thread, step, later=True)]
    return find_resumes(pairs).resumers


def _neighbour(
    db: Database, project: str, thread: str, step: ThreadStep, *, later: bool
) -> list[ThreadStep]:
    """Find the step just after or just before this one on a thread, if there is one."""
    side, order = (">", "ASC") if later else ("<", "DESC")
    where = Where(RunQuery(project=project))
    where.add("has(thread.key, {})", thread)
    where.add("t.key = {}", thread)
    where.add(f"(started_at, id) {side} ({int(step.started_at)}, {{}})", step.run_id)
    rows = db.rows(
        f"SELECT started_at, id, max(t.resumed), max(t.paused) FROM {RUNS} ARRAY JOIN thread AS t"
        f" {where} GROUP BY started_at, id ORDER BY started_at {order}, id {order} LIMIT 1",
        **where.values,
    )
    return [ThreadStep(*row) for row in rows]


class RunByRun:
    """The runs that match a query which only their content can answer, as a plain `Store`."""

    def __init__(self, db: Database, query: RunQuery) -> None:
        self._db = db
        self._query = structs.replace(query, limit=_index.RUNS_AT_ONCE)
        self._page: dict[str, list[Event]] = {}

    def search(self, _: object = None) -> Iterator[RunSummary]:
        query = self._query
        wanted = RunQuery(status=query.status, text=query.text, words=query.words)
        while found := runs(self._db, query):
            self._page = _events.load(self._db, [run.id for run in found])
            held = MemorySink(max_runs=None)
            for events in self._page.values():
                held.emit(events)
            holding = {run.id for run in held.search(wanted)}
            yield from (run for run in found if run.id in holding)
            query = next_page(query, found[-1])

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        """Give the events of a run on the page that `search` has reached."""
        return self._page.get(run_id, [])


def spans(db: Database, query: SpanQuery) -> list[SpanSummary]:
    """Find spans. The index ranks the runs by the best that each may hold; the first are read."""
    if query.limit == 0:
        return []
    page: list[tuple[Any, SpanSummary]] = []
    for some in _ranked_runs(db, query):
        if len(page) == query.limit:
            last_place, _ = page[-1]
            if last_place[:3] > tuple(some[0][:3]):
                break
        page += _placed_spans(db, query, some)
        if query.limit:
            page = heapq.nlargest(query.limit, page, itemgetter(0))
    return [span for _, span in sorted(page, key=itemgetter(0), reverse=True)]


def _wanted(query: SpanQuery) -> dict[str, str]:
    fields = {name: getattr(query, name) for name in ("kind", "name", "status", "model")}
    return {name: value for name, value in fields.items() if value is not None}


def _ranking(query: SpanQuery) -> tuple[Where, list[str]]:
    """Choose the runs with a span for the page, and a place that none of their spans precedes."""
    where = Where(query.runs)
    wanted = _wanted(query)
    by = SORTS.get(query.sort)
    tests = [f"s_{name} = {where.bind(value)}" for name, value in wanted.items()]
    read = list(wanted)
    # Peaks are fewer than spans, but cannot tell what is left after a cursor.
    nested = "peak"
    if query.before:
        nested = "span"
        read.append("started_at")
        size = f"s_{by}" if by else "0"
        cursor = ", ".join(map(where.bind, query.before[:3]))
        tests.append(f"({size}, s_started_at, id) <= ({cursor})")
    if by:
        read.append(by)
    names = ", ".join(f"s_{name}" for name in read)
    columns = ", ".join(f"{nested}.{name}" for name in read)
    test = f"ifNull({' AND '.join(tests) or 1}, 0)"
    best = "toFloat64(0)"
    if by:
        best = f"toFloat64(arrayMax(({names}) -> if({test}, s_{by}, {_NO_SPAN}), {columns}))"
        where.tests.append(f"{best} > {_NO_SPAN}")
    elif tests:
        where.tests.append(f"arrayExists(({names}) -> {test}, {columns})")
    return where, [best, "last_span_at", "id"]


def _ranked_runs(db: Database, query: SpanQuery) -> Iterator[list[Row]]:
    """Yield those runs, a few at a time. Each has that place, and then its start."""
    most = min(2 * (query.limit or _MOST_RANKED) + _RUNS_AT_ONCE, _MOST_RANKED)
    last: tuple[Any, ...] | None = None
    while True:
        where, place = _ranking(query)
        page = where.page(place, last, most)
        rows = db.rows(f"SELECT {', '.join(place)}, started_at FROM {RUNS} {page}", **where.values)
        yield from in_pieces(rows, _RUNS_AT_ONCE)
        if len(rows) < most:
            return
        last = tuple(rows[-1][:3])
        most = min(4 * most, _MOST_RANKED)


def _placed_spans(
    db: Database, query: SpanQuery, ranked: list[Row]
) -> Iterator[tuple[Any, SpanSummary]]:
    """Yield the matching spans of some ranked runs, each after its place in the query's order."""
    wanted = _wanted(query).items()
    keys = [(started_at, run_id) for _, _, run_id, started_at in ranked]
    for (body,) in summaries(db, "spans", keys).values():
        for span in _decode_spans(body):
            if all(getattr(span, name) == value for name, value in wanted):
                place = next_page(query, span).before
                if query.before is None or place < query.before:
                    yield place, span
