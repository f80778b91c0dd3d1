"""The store for teams that outgrow PostgreSQL."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import structs

from spanloom import Event, RunSummary, SpanSummary
from spanloom.stores import (
    ApiKey,
    Grouping,
    RunQuery,
    SpanQuery,
    SumStore,
    Tallied,
    assemble,
    queryable,
    runs_to_erase,
    tally_runs,
)
from spanloom_clickhouse import _erasures, _events, _index, _search, _sums, _writes
from spanloom_clickhouse._database import Database, unlogged
from spanloom_clickhouse._erasures import Records
from spanloom_clickhouse._filters import needs_content

# An erasure that is younger may still be under way.
_ERASING_SECONDS = 60


class ClickHouseStore(SumStore):
    """A `SharedStore`, `ErasingStore` and `OverviewStore`. Each query first fills the index."""

    merges_events = True

    def __init__(self, uri: str) -> None:
        self._db = Database(uri)
        self._reached = ""
        self._is_scanned = False

    def emit(self, events: Sequence[Event]) -> None:
        _writes.append(self._db, events)

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        self._db.close()

    def catch_up(self) -> bool:
        _erasures.finish(self._db, _ERASING_SECONDS)
        is_scanning = self._scan_some()
        self._reached = _index.step(self._db, self._reached, running_too=False) or ""
        return is_scanning or bool(self._reached)

    def _scan_some(self) -> bool:
        """Take one step through the runs of format 2. Tell whether more may be left."""
        if self._db.is_upgraded and not self._is_scanned:
            self._is_scanned = _index.scan(self._db)
        return self._db.is_upgraded and not self._is_scanned

    def _index_all(self) -> None:
        while self._scan_some():
            pass
        reached: str | None = ""
        while reached is not None:
            reached = _index.step(self._db, reached, running_too=True)

    def search(self, query: RunQuery) -> list[RunSummary]:
        self._index_all()
        if needs_content(query):
            return list(itertools.islice(_search.RunByRun(self._db, query).search(), query.limit))
        return _search.runs(self._db, query)

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        self._index_all()
        if needs_content(query.runs):
            filters = structs.replace(query.runs, sort="started", before=None)
            store: Any = _search.RunByRun(self._db, filters)
            return queryable(store).search_spans(query)
        return _search.spans(self._db, query)

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        self._index_all()
        if not needs_content(runs) and _sums.is_indexed(self._db, runs, groupings):
            return _sums.tally(self._db, runs, groupings, timed)
        matching = _search.RunByRun(self._db, runs)
        events = (matching.events(run.id) for run in matching.search())
        return tally_runs(map(assemble, events), groupings, timed)

    def resumers(self, run_ids: Sequence[str]) -> dict[str, str]:
        self._index_all()
        return _search.resumers(self._db, run_ids)

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        return _events.load(self._db, [run_id]).get(run_id, [])

    def holding(self, spellings: Sequence[str]) -> list[str]:
        with unlogged():
            return _erasures.holding(self._db, spellings)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        _writes.rewrite(self._db, list(dict.fromkeys(run_ids)), edit)

    def delete(self, run_ids: Sequence[str]) -> None:
        _writes.delete(self._db, run_ids)

    def delete_user(self, user_id: str, project: str | None = None) -> list[RunSummary]:
        def remember() -> int:
            return Records(self._db).add_user(user_id, project)

        with unlogged():
            runs = runs_to_erase(self.search, user_id, project, remember)
        _writes.delete(self._db, [run.id for run in runs], with_user=True)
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
