"""Scores added up by name, value and period. Of one name on one span, the latest counts."""

import bisect
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from spanloom._runs.scores import counted_scores
from spanloom._schema.events import to_micros
from spanloom._schema.run import RunSummary


class ScoreSum(Struct, frozen=True):
    """Sums some scores whose runs started in one period. Several may share a name and value."""

    name: str
    is_bool: bool
    label: str | None
    """None for numbers, and for bools, which count as 1 and 0."""
    period: int
    count: int
    total: float | None
    least: float | None


def score_sums_of(runs: Iterable[RunSummary], edges: Sequence[int]) -> Iterator[ScoreSum]:
    """`edges` says where each period after the first begins, in microseconds."""
    for run in runs:
        period = bisect.bisect(edges, to_micros(run.started_at))
        for score, number, label in counted_scores(run):
            yield ScoreSum(score.name, type(score.value) is bool, label, period, 1, number, number)
