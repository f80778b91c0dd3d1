"""Find runs in the index."""

from collections.abc import Sequence
from typing import Any

import msgspec

from spanloom import RunSummary
from spanloom.stores import RunQuery, label_filters, words_in
from spanloom_clickhouse import _events
from spanloom_clickhouse._database import Database, Row, in_pieces
from spanloom_clickhouse._tables import METADATA, OWN_COLUMNS, SORTS, WORD_START

RUNS = "spanloom_runs FINAL"
_RUNS_AT_ONCE = 1000
_TYPES = {str: "String", int: "Int64", float: "Float64"}
_COMPARISONS = {
    "<": "less",
    "<=": "lessOrEquals",
    "=": "equals",
    ">=": "greaterOrEquals",
    ">": "greater",
}
_decode_summary = msgspec.json.Decoder(RunSummary).decode


class Where:
    """A query's filters, but for its text and phrases."""

    def __init__(self, query: RunQuery) -> None:
        self.tests = ["1"]
        self.values: dict[str, Any] = {}
        # Only a whole id can be looked up in the bloom filter.
        is_whole = len(query.id_prefix or "") == 32
        self.add("id = {}" if is_whole else "startsWith(id, {})", query.id_prefix)
        self.add("project = {}", query.project)
        # The status `failed` is among the labels.
        if query.status in (None, "failed"):
            self.add("status != {}", "awaited")
        else:
            self.add("status = {}", query.status)
        self.add("started_at >= {}", query.since and _events.micros(query.since))
        self.add("started_at < {}", query.until and _events.micros(query.until))
        self.add("by_cost >= {}", query.min_cost and max(query.min_cost, 0))
        labels, others = label_filters(query)
        for name, value in labels:
            self.tests.append(f"has({self.values_of(name)}, {self.bind(value)})")
        self.tests += [self._other_than(*each) for each in others]
        for name, sign, wanted in query.scores:
            column = "label" if isinstance(wanted, str) else "number"
            test = f"n = {self.bind(name)} AND {_COMPARISONS[sign]}(v, {self.bind(wanted)})"
            self.tests.append(
                f"arrayExists((n, v) -> ifNull({test}, 0), score.name, score.{column})"
            )
        # No word begins with a space, so a search without words finds nothing.
        for word in words_in(query.words) or [" "] if query.words else ():
            self.add("words LIKE {}", f"%{WORD_START}{word}%")

    def _other_than(self, name: str, listed: list[str], or_without: bool) -> str:
        known = f"[{', '.join(map(self.bind, listed))}]"
        if name in ("project", "status"):
            return f"NOT has({known}, {name})"
        if name.startswith("score."):
            test = f"n = {self.bind(name.removeprefix('score.'))} AND v IS NOT NULL"
            return f"arrayExists((n, v) -> {test} AND NOT has({known}, v), score.name, score.label)"
        test = f"arrayExists(v -> NOT has({known}, v), {self.values_of(name)})"
        without = f"has({self.values_of('without')}, {self.bind(name)})"
        return f"({test} OR {without})" if or_without else test

    def values_of(self, label: str) -> str:
        if label in OWN_COLUMNS:
            return label
        return f"{'meta' if label.startswith(METADATA) else 'labels'}[{self.bind(label)}]"

    def bind(self, value: Any) -> str:
        self.values[name := f"p{len(self.values)}"] = value
        return f"{{{name}:{_TYPES[type(value)]}}}"

    def add(self, test: str, value: Any) -> None:
        if value is not None:
            self.tests.append(test.format(self.bind(value)))

    def page(self, columns: list[str], before: tuple[Any, ...] | None, limit: int | None) -> str:
        if before:
            self.tests.append(f"{columns[0]} <= {self.bind(before[-len(columns)])}")
            place = ", ".join(map(self.bind, before[-len(columns) :]))
            self.tests.append(f"({', '.join(columns)}) < ({place})")
        order = ", ".join(f"{column} DESC" for column in columns)
        return f"{self} ORDER BY {order}" + ("" if limit is None else f" LIMIT {int(limit)}")

    def __str__(self) -> str:
        return f"WHERE {' AND '.join(self.tests)}"


def summaries(db: Database, columns: str, keys: Sequence[Row]) -> dict[str, Row]:
    """Of the runs with these starts and ids."""
    rows = db.rows(
        f"SELECT id, {columns} FROM spanloom_summaries"
        " WHERE started_at IN {starts:Array(Int64)} AND id IN {ids:Array(String)} ORDER BY version",
        starts=[key[0] for key in keys],
        ids=[key[1] for key in keys],
    )
    return {row[0]: row[1:] for row in rows}


def runs(db: Database, query: RunQuery) -> list[RunSummary]:
    where, last = Where(query), query.before
    before = last and (query.before_value, _events.micros(last[0]), last[1])
    order = [*filter(None, [SORTS.get(query.sort)]), "started_at", "id"]
    page = where.page(order, before, query.limit)
    keys, found = db.rows(f"SELECT started_at, id FROM {RUNS} {page}", **where.values), []
    for some in in_pieces(keys, _RUNS_AT_ONCE):
        rows = summaries(db, "summary, resumed", some)
        # A run may have been erased meanwhile.
        for summary, resumed in (rows[run_id] for _, run_id in some if run_id in rows):
            found.append(run := _decode_summary(summary))
            place = run.project, _events.micros(run.started_at), run.id
            paused = (_neighbour(db, *place, key, later=False) for key in resumed)
            run.resumes = next(filter(None, paused), None)
    return found


def resumers(db: Database, run_ids: Sequence[str]) -> dict[str, str]:
    rows = db.rows(
        f"SELECT project, started_at, id, t.key FROM {RUNS} ARRAY JOIN thread AS t"
        " WHERE id IN {ids:Array(String)} AND t.paused",
        ids=list(run_ids),
    )
    return {row[2]: found for row in rows if (found := _neighbour(db, *row, later=True))}


def _neighbour(
    db: Database, project: str, started_at: int, run_id: str, key: str, *, later: bool
) -> str | None:
    """The next run on a thread if it resumed, or else the one before if it paused."""
    flag, side, order = ("resumed", ">", "ASC") if later else ("paused", "<", "DESC")
    where = Where(RunQuery(project=project))
    where.add("has(thread.key, {})", key)
    where.add("t.key = {}", key)
    where.add(f"(started_at, id) {side} ({int(started_at)}, {{}})", run_id)
    rows = db.rows(
        f"SELECT id, t.{flag} FROM {RUNS} ARRAY JOIN thread AS t {where}"
        f" ORDER BY started_at {order}, id {order} LIMIT 1",
        **where.values,
    )
    return next((found for found, counts in rows if counts), None)
