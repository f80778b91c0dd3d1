"""Find spans. The index ranks the runs by the best that each may hold, and the first are read."""

import heapq
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import msgspec

from spanloom import SpanSummary
from spanloom.stores import SpanQuery, next_page
from spanloom_clickhouse._database import Database, Row, in_pieces
from spanloom_clickhouse._finding import RUNS, Where, summaries
from spanloom_clickhouse._tables import SORTS

_RUNS_AT_ONCE = 64
_MOST_RANKED = 10_000
# Below -1, which stands for an unknown figure.
_NO_SPAN = -2
_decode_spans = msgspec.json.Decoder(list[SpanSummary]).decode


def _wanted(query: SpanQuery) -> dict[str, str]:
    fields = {name: getattr(query, name) for name in ("kind", "name", "status", "model")}
    return {name: value for name, value in fields.items() if value is not None}


def _ranking(query: SpanQuery) -> tuple[Where, list[str]]:
    """The runs with a span for the page, and a place that none of a run's spans comes before."""
    where, wanted, by = Where(query.runs), _wanted(query), SORTS.get(query.sort)
    tests = [f"s_{name} = {where.bind(value)}" for name, value in wanted.items()]
    if query.before:
        place = f"{f's_{by}' if by else 0}, s_started_at, id"
        tests.append(f"({place}) <= ({', '.join(map(where.bind, query.before[:3]))})")
    # Peaks are fewer than spans, but cannot tell what is left after a cursor.
    nested = "span" if query.before else "peak"
    read = [*wanted, *["started_at"] * bool(query.before), *filter(None, [by])]
    names, columns = (", ".join(each + name for name in read) for each in ("s_", f"{nested}."))
    test, best = f"ifNull({' AND '.join(tests) or 1}, 0)", "toFloat64(0)"
    if by:
        best = f"toFloat64(arrayMax(({names}) -> if({test}, s_{by}, {_NO_SPAN}), {columns}))"
        where.tests.append(f"{best} > {_NO_SPAN}")
    elif tests:
        where.tests.append(f"arrayExists(({names}) -> {test}, {columns})")
    return where, [best, "last_span_at", "id"]


def _ranked_runs(db: Database, query: SpanQuery) -> Iterator[list[Row]]:
    """A few at a time. Each has that place, and then its start."""
    most = min(2 * (query.limit or _MOST_RANKED) + _RUNS_AT_ONCE, _MOST_RANKED)
    last: tuple[Any, ...] | None = None
    while True:
        where, place = _ranking(query)
        page = where.page(place, last, most)
        rows = db.rows(f"SELECT {', '.join(place)}, started_at FROM {RUNS} {page}", **where.values)
        yield from in_pieces(rows, _RUNS_AT_ONCE)
        if len(rows) < most:
            return
        last, most = tuple(rows[-1][:3]), min(4 * most, _MOST_RANKED)


def _placed(db: Database, query: SpanQuery, runs: list[Row]) -> Iterator[tuple[Any, SpanSummary]]:
    wanted = _wanted(query).items()
    for (spans,) in summaries(db, "spans", [(run[3], run[2]) for run in runs]).values():
        for span in _decode_spans(spans):
            if all(getattr(span, name) == value for name, value in wanted):
                place = next_page(query, span).before
                if query.before is None or place < query.before:
                    yield place, span


def spans(db: Database, query: SpanQuery) -> list[SpanSummary]:
    page: list[tuple[Any, SpanSummary]] = []
    for runs in _ranked_runs(db, query) if query.limit != 0 else ():
        if len(page) == query.limit and page[-1][0][:3] > tuple(runs[0][:3]):
            break
        page += _placed(db, query, runs)
        if query.limit:
            page = heapq.nlargest(query.limit, page, itemgetter(0))
    return [span for _, span in sorted(page, key=itemgetter(0), reverse=True)]
