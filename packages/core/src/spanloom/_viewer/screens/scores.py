"""Charts and figures of scores: the mean of numbers, and how often each other value came."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from spanloom._reports.formats import counted, figure
from spanloom._runs.costs import mean_score
from spanloom._runs.scores import filter_text
from spanloom._runs.sums import are_verdicts
from spanloom._schema.sums import ScoreSum

_MOST_LABELS = 5
_MOST_LINKS = 3


class ScoreSeries(Struct, frozen=True):
    label: str
    filter: str
    """Chooses its runs. Empty for the rarer labels, which are drawn as one."""
    points: list[float | None]


class ScoreChart(Struct, frozen=True):
    name: str
    summary: str
    filter: str | None
    """Chooses the runs that have any of its scores. No filter does so for labels."""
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
        if has_numbers and not _are_thumbs(parts):
            charts.append(_chart_of_means(name, parts, bars))
        else:
            charts.append(_chart_of_counts(name, parts, bars))
    return charts


def _are_thumbs(parts: list[ScoreSum]) -> bool:
    """Tell whether some scores are true or false. Among those, 1 and 0 mean the same."""
    return any(part.is_bool for part in parts) and all(map(are_verdicts, parts))


def _count(parts: list[ScoreSum]) -> int:
    return sum(part.count for part in parts)


def _chart_of_means(name: str, parts: list[ScoreSum], bars: int) -> ScoreChart:
    in_bar: list[list[ScoreSum]] = [[] for _ in range(bars)]
    for part in parts:
        in_bar[part.period].append(part)
    least = min(part.least or 0 for part in parts)
    every = filter_text(name, ">=", least)
    mean = figure(mean_score(parts))
    points = [mean_score(some) if some else None for some in in_bar]
    return ScoreChart(
        name,
        f"mean {mean} of {counted(_count(parts), 'score')}",
        every,
        [ScoreSeries("mean", every, points)],
        [filter_text(name, sign, mean.replace(",", "")) for sign in ("<", ">=")],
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
    every = filter_text(name, ">=", 0) if parts[0].label is None else None
    return ScoreChart(name, f"{share} {ranked[0]}", every, drawn, list(filters.values()))


class ScoreLink(Struct, frozen=True):
    """Leads to the runs that have some of a name's scores."""

    text: str
    filter: str


class ScoreFigure(Struct, frozen=True):
    """The scores of one name, over all the runs of a release."""

    mean: float | None
    """None if they are all labels."""
    text: str
    count: int
    links: list[ScoreLink]
    """To the low scores, or to the most frequent labels."""


def score_figure(name: str, parts: list[ScoreSum], usual: float | None) -> ScoreFigure:
    """Sum up one name's scores. A number is low if it is below `usual`, or else their mean."""
    numbers = [part for part in parts if part.label is None]
    counts: Counter[str] = Counter()
    for part in numbers or parts:
        counts.update(dict(_values(part)))
    if not numbers:
        labels = sorted(counts, key=lambda label: (-counts[label], label))[:_MOST_LINKS]
        links = [_link_to_value(name, label, counts[label]) for label in labels]
        return ScoreFigure(None, "", _count(parts), links)

    mean = mean_score(numbers)
    links = []
    if not _are_thumbs(numbers):
        bound = figure(mean if usual is None else usual)
        plain = bound.replace(",", "")
        if any((part.least or 0) < float(plain) for part in numbers):
            links.append(ScoreLink(f"below {bound}", filter_text(name, "<", plain)))
    elif counts["false"]:
        links.append(_link_to_value(name, "false", counts["false"]))
    return ScoreFigure(mean, figure(mean), _count(numbers), links)


def _link_to_value(name: str, value: str, count: int) -> ScoreLink:
    return ScoreLink(f"{count:,} {value}", filter_text(name, "=", value))
