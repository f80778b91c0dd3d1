"""The store for teams that outgrow PostgreSQL."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import structs

from spanloom import Event, MemorySink, RunSummary, SpanSummary
from spanloom.stores import (
    ApiKey,
    Grouping,
    RunQuery,
    SpanQuery,
    SumStore,
    Tallied,
    assemble,
    next_page,
    queryable,
    runs_to_erase,
    tally_runs,
)
from spanloom_clickhouse import _erasing, _events, _finding, _indexing, _spans, _sums, _writing
from spanloom_clickhouse._database import Database, in_pieces, unlogged
from spanloom_clickhouse._erasures import Records

# An erasure that is younger may still be under way.
_ERASING_SECONDS = 60


class _RunByRun:
    """As a plain `Store` of the runs that match a query which only their content can answer."""

    def __init__(self, db: Database, query: RunQuery) -> None:
        self._db, self._query = db, structs.replace(query, limit=_indexing.RUNS_AT_ONCE)
        self._page: dict[str, list[Event]] = {}

    def search(self, _: object = None) -> Iterator[RunSummary]:
        query = self._query
        while found := _finding.runs(self._db, query):
            self._page = _events.load(self._db, [run.id for run in found])
            held = MemorySink(max_runs=None)
            for events in self._page.values():
                held.emit(events)
            wanted = RunQuery(status=query.status, text=query.text, words=query.words)
            holding = {run.id for run in held.search(wanted)}
            yield from (run for run in found if run.id in holding)
            query = next_page(query, found[-1])

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        return self._page.get(run_id, [])


def _needs_content(query: RunQuery) -> bool:
    words = query.words or ""
    may_hold_phrase = '"' in words or not words.isascii()
    return bool(query.text) or may_hold_phrase


class ClickHouseStore(SumStore):
    merges_events = True

    def __init__(self, uri: str) -> None:
        self._db = Database(uri)
        self._reached = ""
        self._is_scanned = False

    def emit(self, events: Sequence[Event]) -> None:
        _writing.append(self._db, events)

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        self._db.close()

    def catch_up(self) -> bool:
        _erasing.finish(self._db, _ERASING_SECONDS)
        is_scanning = self._scan_some()
        self._reached = _indexing.step(self._db, self._reached, running_too=False) or ""
        return is_scanning or bool(self._reached)

    def _scan_some(self) -> bool:
        """One step through the runs of format 2. Returns whether more may be left."""
        if self._db.is_upgraded and not self._is_scanned:
            self._is_scanned = _indexing.scan(self._db)
        return self._db.is_upgraded and not self._is_scanned

    def _index_all(self) -> None:
        self._scan_some()
        reached: str | None = ""
        while reached is not None:
            reached = _indexing.step(self._db, reached, running_too=True)

    def _run_by_run(self, query: RunQuery) -> Any:
        filters = structs.replace(query, sort="started", before=None)
        store: Any = _RunByRun(self._db, filters)
        return queryable(store)

    def search(self, query: RunQuery) -> list[RunSummary]:
        self._index_all()
        if _needs_content(query):
            return list(itertools.islice(_RunByRun(self._db, query).search(), query.limit))
        return _finding.runs(self._db, query)

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        self._index_all()
        if _needs_content(query.runs):
            return list(self._run_by_run(query.runs).search_spans(query))
        return _spans.spans(self._db, query)

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        self._index_all()
        if not _needs_content(runs) and _sums.is_indexed(self._db, runs, groupings):
            return _sums.tally(self._db, runs, groupings, timed)
        matching = _RunByRun(self._db, runs)
        events = (matching.events(run.id) for run in matching.search())
        return tally_runs(map(assemble, events), groupings, timed)

    def resumers(self, run_ids: Sequence[str]) -> dict[str, str]:
        self._index_all()
        pieces = (_finding.resumers(self._db, some) for some in in_pieces(run_ids))
        return {paused: resumer for found in pieces for paused, resumer in found.items()}

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        return _events.load(self._db, [run_id]).get(run_id, [])

    def holding(self, spellings: Sequence[str]) -> list[str]:
        with unlogged():
            return _erasing.holding(self._db, spellings)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        _writing.rewrite(self._db, list(dict.fromkeys(run_ids)), edit)

    def delete(self, run_ids: Sequence[str]) -> None:
        _writing.delete(self._db, run_ids)

    def delete_user(self, user_id: str, project: str | None = None) -> list[RunSummary]:
        def remember() -> int:
            return Records(self._db).add_user(user_id, project)

        with unlogged():
            runs = runs_to_erase(self.search, user_id, project, remember)
        _writing.delete(self._db, [run.id for run in runs], with_user=True)
        return runs

    def erased(self, runs: Sequence[tuple[str, str]]) -> dict[str, bool]:
        found = Records(self._db).erased(runs)
        return {run_id: record.with_user for (_, run_id), record in found.items()}

    def restore(self, runs: Sequence[tuple[str, str]]) -> None:
        Records(self._db).restore(runs)

    def api_keys(self) -> list[ApiKey]:
        rows = self._db.rows("SELECT body FROM spanloom_api_keys FINAL ORDER BY written_at")
        return [msgspec.json.decode(body, type=ApiKey) for (body,) in rows]

    def add_api_key(self, key: ApiKey) -> None:
        self._db.append("api_keys", [(key.id, msgspec.json.encode(key))])

    def remove_api_key(self, key_id: str) -> None:
        self._db.erase("api_keys", "id = %(id)s", id=key_id)
