"""The overview's releases: when each began, and how it does beside the one before."""

from collections import Counter, defaultdict
from datetime import datetime

from msgspec import Struct

from spanloom._reports.formats import money
from spanloom._runs.costs import rounded
from spanloom._schema.events import to_time
from spanloom._schema.queries import RunQuery
from spanloom._schema.sinks import Store
from spanloom._schema.sums import Grouping, ScoreSum, Tally
from spanloom._viewer.screens.scores import ScoreFigure, score_figure
from spanloom._viewer.screens.sums import add_up, sums

_MOST_RELEASES = 200
_MOST_SCORES = 4
# `spanloom judge` keeps its own costs under this name, which was never deployed.
_JUDGES = "judges"
_FIGURES = ("runs", "errors", "calls", "unpriced", "usd", "scores")


class Release(Struct, frozen=True, kw_only=True):
    """One release of one project."""

    name: str
    project: str
    began_at: datetime
    """The start of its first run, whatever the filters and the period."""
    runs: int
    failed_runs: int
    usd_per_run: float | None
    cost_per_run: str
    partial: bool
    scores: dict[str, ScoreFigure]
    previous: int | None
    """The place in the list of the project's release before it."""


class Releases(Struct, frozen=True):
    rows: list[Release]
    """The newest first."""
    score_names: list[str]
    """The most frequent ones."""


def releases(store: Store, runs: RunQuery) -> Releases:
    """Add up the matching runs for each release."""
    grouping = Grouping("release", then_by="project", figures=_FIGURES)
    [rows] = add_up(store, runs, [grouping]).rows
    tallies = [row.total for row in rows if row.total.key != _JUDGES]
    if not tallies:
        return Releases([], [])
    starts = _starts(store, runs)
    # A release is missing there if its runs have just been deleted.
    tallies = [tally for tally in tallies if (tally.key, tally.second_key) in starts]
    tallies.sort(key=lambda tally: starts[tally.key, tally.second_key], reverse=True)
    tallies = tallies[:_MOST_RELEASES]
    names = _score_names(tallies)

    found: dict[int, Release] = {}
    latest: dict[str | None, int] = {}
    for place, tally in reversed(list(enumerate(tallies))):
        previous = latest.get(tally.second_key)
        usual = {} if previous is None else found[previous].scores
        scores = _score_figures(tally, names, usual)
        found[place] = _release(tally, starts[tally.key, tally.second_key], scores, previous)
        latest[tally.second_key] = place
    return Releases([found[place] for place in sorted(found)], names)


def _starts(store: Store, runs: RunQuery) -> dict[tuple[str | None, str | None], int]:
    """Find when each release of each project first ran. A filter must not move a deploy."""
    grouping = Grouping("release", then_by="project", figures=("first_at",))
    [rows] = add_up(store, RunQuery(project=runs.project), [grouping]).rows
    return {(row.total.key, row.total.second_key): row.total.first_at for row in rows}


def _score_names(tallies: list[Tally]) -> list[str]:
    counts: Counter[str] = Counter()
    for tally in tallies:
        for part in tally.scores:
            counts[part.name] += part.count
    return sorted(counts, key=lambda name: (-counts[name], name))[:_MOST_SCORES]


def _score_figures(
    tally: Tally, names: list[str], usual: dict[str, ScoreFigure]
) -> dict[str, ScoreFigure]:
    by_name: defaultdict[str, list[ScoreSum]] = defaultdict(list)
    for part in tally.scores:
        by_name[part.name].append(part)
    means = {name: figure.mean for name, figure in usual.items()}
    return {
        name: score_figure(name, by_name[name], means.get(name))
        for name in names
        if name in by_name
    }


def _release(
    tally: Tally, began_at: int, scores: dict[str, ScoreFigure], previous: int | None
) -> Release:
    spent = sums(tally)
    per_run = None if spent.cost_usd is None else rounded(spent.cost_usd / tally.runs)
    return Release(
        name=tally.key or "",
        project=tally.second_key or "",
        began_at=to_time(began_at),
        runs=tally.runs,
        failed_runs=tally.errors,
        usd_per_run=per_run,
        cost_per_run=money(per_run),
        partial=spent.partial,
        scores=scores,
        previous=previous,
    )
