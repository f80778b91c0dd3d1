"""The SQL store."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from spanloom._schema.sinks import Aggregate, ApiKey, RunQuery
from spanloom._stores.sql import packing, writing
from spanloom._stores.sql.database import ENDED, SqlDatabase

if TYPE_CHECKING:
    from spanloom._runs.score_sums import ScoreSum
    from spanloom._runs.tallies import Grouping, Tallied
    from spanloom._schema.events import Event
    from spanloom._schema.queries import CostQuery, CostReport, SpanQuery, SpanSummary
    from spanloom._schema.run import RunSummary
    from spanloom._stores.sql.reader import Reader

_MOST_PACKERS = 2000


class SqlStore:
    """A `SharedStore` and `OverviewStore` in any database that has a `SqlDatabase`."""

    merges_events = True

    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        self._packers: packing.Packers = {}

    @functools.cached_property
    def _reader(self) -> Reader:
        from spanloom._stores.sql.reader import Reader

        return Reader(self._database)

    def emit(self, events: Sequence[Event]) -> None:
        """Leaves indexing to whoever reads, so that a traced app never pays for it."""
        runs = packing.pack(events, self._packers)
        with self._database.writing() as db:
            written = writing.insert(db, runs)
        self._remember(written)

    def ingest(self, events: Sequence[Event]) -> None:
        """`emit` for a server, which indexes the runs that have ended at once."""
        from spanloom._stores.sql.indexing import add_written, rows_ahead

        ready = rows_ahead(runs := packing.pack(events, self._packers))
        with self._database.writing() as db:
            add_written(db, written := writing.insert(db, runs), ready)
        self._remember(written)

    def _remember(self, written: writing.Written) -> None:
        for now, run in written:
            if now.root != ENDED:
                self._packers[run.project, run.run_id] = run.packer, now
        if len(self._packers) > _MOST_PACKERS:
            for oldest in list(self._packers)[: _MOST_PACKERS // 10]:
                self._packers.pop(oldest, None)

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        self._database.close()

    def search(self, query: RunQuery) -> list[RunSummary]:
        return self._reader.search(query)

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        return self._reader.search_spans(query)

    def costs(self, query: CostQuery) -> CostReport:
        return self._reader.costs(query)

    def aggregate(
        self,
        by: str,
        *,
        project: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        seconds: int | None = None,
    ) -> list[Aggregate]:
        scope = RunQuery(project=project, since=since, until=until)
        return self._reader.aggregate(by, scope, seconds)

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        return self._reader.tally(runs, groupings, timed)

    def score_sums(self, runs: RunQuery, edges: Sequence[int]) -> list[ScoreSum]:
        return self._reader.score_sums(runs, edges)

    def resumers(self, run_ids: Sequence[str]) -> dict[str, str]:
        return self._reader.resumers(run_ids)

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        return self._reader.events(run_id, content)

    def holding(self, spellings: Sequence[str]) -> list[str]:
        return self._reader.holding(spellings)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        self._reader.replace(run_ids, edit)

    def delete(self, run_ids: Sequence[str]) -> None:
        self._reader.replace(run_ids, None)

    def catch_up(self) -> bool:
        return self._reader.indexer.catch_up()

    def api_keys(self) -> list[ApiKey]:
        return self._reader.api_keys()

    def add_api_key(self, key: ApiKey) -> None:
        with self._database.writing(patient=True) as db:
            db.insert("api_keys", [(key.id, msgspec.json.encode(key))])

    def remove_api_key(self, key_id: str) -> None:
        with self._database.writing(patient=True) as db:
            db.run("DELETE FROM api_keys WHERE id = ?", [key_id])
