"""All of the SQL store that a traced app does not need."""

from collections.abc import Sequence

import msgspec

from spanloom._runs.costs import Costs
from spanloom._runs.order import unpaged
from spanloom._runs.score_sums import ScoreSum
from spanloom._runs.tallies import Grouping, Tallied, Tallies, TallyQuery
from spanloom._schema.events import Event
from spanloom._schema.queries import CostQuery, CostReport, SpanQuery, SpanSummary
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import Aggregate, ApiKey, RunQuery
from spanloom._stores.sql import erasing, indexing, listing, loading, summing, tallying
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

    def costs(self, query: CostQuery) -> CostReport:
        self.indexer.prepare_for(unpaged(query.runs))
        with self._database.reading() as db:
            return summing.costs(db, query) if db else Costs(query).report()

    def aggregate(self, by: str, scope: RunQuery, seconds: int | None) -> list[Aggregate]:
        self.indexer.prepare_for(scope)
        with self._database.reading() as db:
            return summing.aggregate(db, by, scope, seconds) if db else []

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        query = TallyQuery(runs, groupings, timed)
        self.indexer.prepare_for(query.runs)
        with self._database.reading() as db:
            behind = tallying.uninspected(db, query) if db else 0
        # More would hold up the answer. A server works through them in the background.
        if 0 < behind <= _FEW:
            self.indexer.prepare_for(query.runs, findings=True)
        with self._database.reading() as db:
            return tallying.tally(db, query) if db else Tallies(query).result()

    def score_sums(self, query: RunQuery, edges: Sequence[int]) -> list[ScoreSum]:
        self.indexer.prepare_for(query)
        with self._database.reading() as db:
            return tallying.score_sums(db, query, edges) if db else []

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
