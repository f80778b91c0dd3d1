"""The sums of an overview, and which paused runs were resumed, from any store."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from spanloom._queries.searching import each_found
from spanloom._runs.assembly import assemble
from spanloom._runs.order import unpaged
from spanloom._runs.score_sums import ScoreSum, score_sums_of
from spanloom._runs.tallies import Grouping, Ranked, Tallied, Tallies, TallyQuery, ranked
from spanloom._schema.queries import QueryStore
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import RunQuery, Store


@runtime_checkable
class OverviewStore(QueryStore, Protocol):
    """A store that adds up the viewer's figures itself. For a None, it is read run by run."""

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied | None:
        """`timed` asks for the percentiles of the runs' durations too."""

    def score_sums(self, runs: RunQuery, edges: Sequence[int]) -> list[ScoreSum] | None:
        """`edges` says where each period after the first begins, in microseconds."""

    def resumers(self, run_ids: Sequence[str]) -> dict[str, str]:
        """For each of these paused runs that was resumed, the run that resumed it."""


def tally(store: Store, query: TallyQuery) -> Ranked:
    runs, found = unpaged(query.runs), None
    if isinstance(store, OverviewStore):
        found = store.tally(runs, query.groupings, query.timed)
    if found is None:
        events = (store.events(run.id, content=query.inspects) for run in each_found(store, runs))
        found = Tallies(query).add_runs(map(assemble, filter(None, events))).result()
    return ranked(query.groupings, found)


def score_sums(store: Store, query: RunQuery, edges: Sequence[int] = ()) -> list[ScoreSum]:
    runs = unpaged(query)
    found = store.score_sums(runs, edges) if isinstance(store, OverviewStore) else None
    return list(score_sums_of(each_found(store, runs), edges)) if found is None else found


def resumers(store: Store, runs: Sequence[RunSummary]) -> dict[str, str]:
    """For each of these runs that paused and was resumed, the run that resumed it."""
    if not (paused := [run for run in runs if run.status == "paused"]):
        return {}
    if isinstance(store, OverviewStore):
        return store.resumers([run.id for run in paused])
    since, found = min(run.started_at for run in paused), dict[str, str]()
    for project, session_id in {(run.project, run.session_id) for run in paused}:
        later = each_found(store, RunQuery(project=project, session_id=session_id, since=since))
        found |= {run.resumes: run.id for run in later if run.resumes}
    return found
