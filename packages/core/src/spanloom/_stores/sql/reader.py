"""All of the SQL store that a traced app does not need."""

from collections.abc import Sequence

import msgspec

from spanloom._runs.order import unpaged
from spanloom._runs.sums import inspects, tally_runs
from spanloom._schema.events import Event
from spanloom._schema.queries import RunQuery, SpanQuery, SpanSummary
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import ApiKey
from spanloom._schema.sums import Grouping, Tallied
from spanloom._stores.sql import erasing, indexing, listing, loading, sums
from spanloom._stores.sql.database import SqlDatabase

_FEW = 200


class Reader:
    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        self.indexer = indexing.Indexer(database)

    def search(self, query: RunQuery) -> list[RunSummary]:
        # The newest few are read sooner than all the others are indexed.
        newest = RunQuery(project=query.project, id_prefix=query.id_prefix, limit=query.limit)
        is_few = query.id_prefix or (query.limit is not None and query.limit <= _FEW)
        if query != newest or not is_few:
            self.indexer.prepare_for(query)
        with self._database.reading() as db:
            return listing.runs(db, query) if db else []

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        self.indexer.prepare_for(unpaged(query.runs))
        with self._database.reading() as db:
            return listing.spans(db, query) if db else []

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
            return listing.neighbours(db, run_ids, later=True) if db else {}

    def events(self, run_id: str, content: bool) -> list[Event]:
        with self._database.reading() as db:
            if db is None:
                return []
            return next(loading.load(db, loading.runs_named(db, [run_id]), content), [])

    def holding(self, spellings: Sequence[str]) -> list[str]:
        with self._database.reading() as db:
            return erasing.holding(db, spellings) if db else []

    def api_keys(self) -> list[ApiKey]:
        with self._database.reading() as db:
            rows = db.run("SELECT body FROM api_keys") if db else []
        keys = [msgspec.json.decode(body, type=ApiKey) for (body,) in rows]
        return sorted(keys, key=lambda key: key.created_at)
