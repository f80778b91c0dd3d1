"""A chart for each name of a score: the mean of numbers, and how often each other value came."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from spanloom._reports.formats import counted
from spanloom._runs.costs import mean_score
from spanloom._runs.scores import filter_text
from spanloom._schema.sums import ScoreSum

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
    """Make the charts, the most frequent name first. A name with numbers and labels gets two."""
    groups: defaultdict[tuple[str, bool], list[ScoreSum]] = defaultdict(list)
    for part in sums:
        groups[part.name, part.label is None].append(part)
    charts = []
    for name, has_numbers in sorted(groups, key=lambda key: (-_count(groups[key]), key)):
        parts = groups[name, has_numbers]
        if has_numbers and not all(part.is_bool for part in parts):
            charts.append(_chart_of_means(name, parts, bars))
        else:
            charts.append(_chart_of_counts(name, parts, bars))
    return charts


def _count(parts: list[ScoreSum]) -> int:
    return sum(part.count for part in parts)


def _chart_of_means(name: str, parts: list[ScoreSum], bars: int) -> ScoreChart:
    in_bar: list[list[ScoreSum]] = [[] for _ in range(bars)]
    for part in parts:
        in_bar[part.period].append(part)
    least = min(part.least or 0 for part in parts)
    mean = f"{mean_score(parts):.3g}"
    points = [mean_score(some) if some else None for some in in_bar]
    return ScoreChart(
        name,
        f"mean {mean} of {counted(_count(parts), 'score')}",
        [ScoreSeries("mean", filter_text(name, ">=", least), points)],
        [filter_text(name, sign, mean) for sign in ("<", ">=")],
    )


def _values(part: ScoreSum) -> Iterator[tuple[str, int]]:
    """Give each value with how often it came. The total of booleans counts the true ones."""
    if part.label is not None:
        yield part.label, part.count
    else:
        yield "true", round(part.total or 0)
        yield "false", part.count - round(part.total or 0)


def _chart_of_counts(name: str, parts: list[ScoreSum], bars: int) -> ScoreChart:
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
    rarer = ranked[_MOST_LABELS:]
    if rarer:
        drawn.append(series("(others)", "", sum((in_bar[each] for each in rarer), Counter())))
    share = f"{in_bar[ranked[0]].total():,} of {_count(parts):,}"
    return ScoreChart(name, f"{share} {ranked[0]}", drawn, list(filters.values()))
