"""A chart for each name of a score: the mean of numbers, and how often each other value came."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from spanloom._reports.formats import counted
from spanloom._runs.score_sums import ScoreSum
from spanloom._runs.scores import filter_text

_MOST_LABELS = 5


class ScoreSeries(Struct, frozen=True):
    label: str
    filter: str
    """Chooses its runs. Empty for the rarer labels, which are drawn as one."""
    points: list[float | None]


class ScoreChart(Struct, frozen=True):
    name: str
    summary: str
    series: list[ScoreSeries]
    offers: list[str]
    """Filters that someone may want."""


def score_charts(sums: Iterable[ScoreSum], bars: int) -> list[ScoreChart]:
    """The most frequent name first. One with both numbers and labels gets two."""
    groups: defaultdict[tuple[str, bool], list[ScoreSum]] = defaultdict(list)
    for each in sums:
        groups[each.name, each.label is None].append(each)
    charts = []
    for (name, is_number), parts in sorted(groups.items(), key=lambda g: (-_count(g[1]), g[0])):
        is_counted = not is_number or all(part.is_bool for part in parts)
        charts.append((_counts if is_counted else _means)(name, parts, bars))
    return charts


def _count(parts: list[ScoreSum]) -> int:
    return sum(part.count for part in parts)


def _mean(parts: list[ScoreSum]) -> float:
    return float(f"{math.fsum(part.total or 0 for part in parts) / _count(parts):.9g}")


def _means(name: str, parts: list[ScoreSum], bars: int) -> ScoreChart:
    in_bar: list[list[ScoreSum]] = [[] for _ in range(bars)]
    for part in parts:
        in_bar[part.period].append(part)
    least, mean = min(part.least or 0 for part in parts), f"{_mean(parts):.3g}"
    points = [_mean(some) if some else None for some in in_bar]
    return ScoreChart(
        name,
        f"mean {mean} of {counted(_count(parts), 'score')}",
        [ScoreSeries("mean", filter_text(name, ">=", least), points)],
        [filter_text(name, sign, mean) for sign in ("<", ">=")],
    )


def _values(part: ScoreSum) -> Iterator[tuple[str, int]]:
    if part.label is not None:
        yield part.label, part.count
    else:
        yield "true", round(part.total or 0)
        yield "false", part.count - round(part.total or 0)


def _counts(name: str, parts: list[ScoreSum], bars: int) -> ScoreChart:
    in_bar: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for part in parts:
        for value, count in _values(part):
            in_bar[value][part.period] += count
    ranked = list(in_bar)
    if parts[0].label is not None:
        ranked.sort(key=lambda value: (-in_bar[value].total(), value))

    def series(label: str, wanted: str, counts: Counter[int]) -> ScoreSeries:
        return ScoreSeries(label, wanted, [counts[bar] or None for bar in range(bars)])

    filters = {value: filter_text(name, "=", value) for value in ranked}
    drawn = [series(value, filters[value], in_bar[value]) for value in ranked[:_MOST_LABELS]]
    if rarer := ranked[_MOST_LABELS:]:
        drawn.append(series("(others)", "", sum((in_bar[each] for each in rarer), Counter())))
    share = f"{in_bar[ranked[0]].total():,} of {_count(parts):,}"
    return ScoreChart(name, f"{share} {ranked[0]}", drawn, list(filters.values()))
