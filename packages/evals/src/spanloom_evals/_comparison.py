"""Pair two experiments case by case, and decide whether the new one passes."""

import functools
import math
import os
import statistics
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from spanloom import Store
from spanloom.reports import counted, money
from spanloom_evals import _trials
from spanloom_evals._interval import interval
from spanloom_evals._sides import Cases, Side, cases_of, open_sides
from spanloom_evals._trials import Trial, case_score, number_in
from spanloom_evals._words import figure, listed

Moves = dict[str, tuple[float, float]]
"""Old and new values, by the name of a score or of a case."""
Pairs = dict[str, tuple[list[Trial], list[Trial]]]

_MAX_DROP = 0.05
_CHANGES = ("worse", "better", "same")


class ScoreChange(Struct, frozen=True):
    """A score's means over the cases that have it on both sides."""

    old: float
    new: float
    low: float
    high: float
    """`low` and `high` bound new minus old, with 95% confidence."""
    verdict: Literal["better", "worse", "unclear"]
    cases: int


class Figures(Struct, frozen=True):
    """What one side took for the paired cases. Several trials of a case count as their mean."""

    cost_usd: float | None
    cost_complete: bool
    tokens: float | None
    mean_duration_ms: float | None
    trials: int
    failed_trials: int
    labels: dict[str, dict[str, int]]


class WorseCase(Struct, frozen=True):
    """A case whose score fell, or that newly fails, with its best old and its worst new trial."""

    case: str
    scores: dict[str, tuple[float, float]]
    """Those that fell, old and new."""
    old: Trial
    new: Trial


class Comparison(Struct, frozen=True, kw_only=True):
    """The result of `compare`."""

    passed: bool
    problems: list[str]
    """Why it has not passed."""
    cases: int
    """How many both sides have."""
    scores: dict[str, ScoreChange]
    old: Figures
    new: Figures
    worse_cases: list[WorseCase]
    """The largest fall first."""


class Shown(NamedTuple):
    """A case that both sides have, with the two trials that best show how it changed."""

    case: str
    change: Literal["worse", "better", "same"]
    """It is worse if any score fell, even if another rose."""
    scores: Moves
    """Those that moved that way, or all if none moved."""
    old: Trial
    new: Trial


def compare(
    old: str,
    new: str,
    *,
    max_drop: float = _MAX_DROP,
    max_increase: float | None = None,
    scores: Iterable[str] | None = None,
    project: str | None = None,
    uri: Store | str | None = None,
) -> Comparison:
    """Compare two experiments, each given by its name or as the path of an export.

    `max_drop` is a share of a score's old mean, and `max_increase` one of the old cost. `scores`
    names those to compare, if not all. A higher score is taken for a better one.
    """
    with open_sides(os.fspath(old), os.fspath(new), project, uri) as sides:
        return Pairing(*sides, max_drop, max_increase, scores).with_worse_cases()


class Pairing:
    """Two sides, compared. Working it out reads none of their texts."""

    def __init__(
        self,
        old: Side,
        new: Side,
        max_drop: float = _MAX_DROP,
        max_increase: float | None = None,
        scores: Iterable[str] | None = None,
    ) -> None:
        self.old = old
        self.new = new
        old_cases, new_cases = cases_of(old, new)
        pairs = {
            case: (old_cases[case], new_cases[case]) for case in old_cases if case in new_cases
        }
        problems = [
            *_missing_cases(new, new_cases, old_cases),
            *_missing_cases(old, old_cases, new_cases),
        ]

        names = set(scores or ()) or old.score_names | new.score_names
        changes = {}
        moves: dict[str, Moves] = {case: {} for case in pairs}
        for name in sorted(names):
            problems += _missing_scores(name, pairs, old, new)
            values = _paired_scores(name, pairs)
            if values:
                changes[name] = _change(values.values())
                problems += _fall(name, changes[name], max_drop)
            for case, move in values.items():
                moves[case][name] = move
        self.cases = sorted((_shown(case, *pairs[case], moves[case]) for case in pairs), key=_place)
        """Those that got worse, then those that got better, each with the largest move first."""
        self._worse = [case for case in self.cases if case.change == "worse"]

        old_figures = _figures([trials for trials, _ in pairs.values()], names)
        new_figures = _figures([trials for _, trials in pairs.values()], names)
        if pairs and new_figures.failed_trials == new_figures.trials:
            problems.append(f"every trial of {new.reference} failed")
        elif self._worse and not changes:
            failed = counted(len(self._worse), "case")
            problems.append(f"there is no score to compare, and {failed} newly failed")
        elif pairs and not changes and (names or (new.is_experiment and max_increase is None)):
            problems.append("no score is a number, true or false, so the answers are not checked")
        if max_increase is not None:
            problems += _rise(old_figures, new_figures, max_increase)
        self.result = Comparison(
            passed=not problems,
            problems=problems,
            cases=len(pairs),
            scores=changes,
            old=old_figures,
            new=new_figures,
            worse_cases=[],
        )
        """All but the worse cases, whose texts have to be read."""

    def with_worse_cases(self) -> Comparison:
        worse = []
        for case in self._worse:
            old = self.old.with_texts(case.old)
            new = self.new.with_texts(case.new)
            worse.append(WorseCase(case.case, case.scores, old, new))
        return structs.replace(self.result, worse_cases=worse)


def _missing_cases(side: Side, own: Cases, other: Iterable[str]) -> Iterator[str]:
    missing = [case for case in other if case not in own]
    if missing:
        yield f"{side.reference} is missing {counted(len(missing), 'case')}: {listed(missing)}"
    elif len(side.trials) < side.planned:
        done = f"{len(side.trials):,} of {counted(side.planned, 'trial')}"
        yield f"{side.reference} has not finished: it has {done}, and the rest are missing"


def _missing_scores(name: str, pairs: Pairs, old: Side, new: Side) -> Iterator[str]:
    """Name the cases that lack a score. Outside experiments, both sides of a case may."""
    is_anywhere = any(name in trial.scores for trial in old.trials + new.trials)
    is_required = name in old.scorers | new.scorers or not is_anywhere
    for place, side in enumerate((old, new)):
        missing = []
        for case, pair in pairs.items():
            own = pair[place]
            other = pair[1 - place]
            is_expected = is_required or any(name in trial.scores for trial in own + other)
            is_lacking = any(not trial.error and name not in trial.scores for trial in own)
            is_label = all(isinstance(trial.scores.get(name), str) for trial in own)
            has_number = any(number_in(trial, name) is not None for trial in other)
            if (is_expected and is_lacking) or (side is new and is_label and has_number):
                missing.append(case)
        if missing:
            cases = f"{counted(len(missing), 'case')}: {listed(missing)}"
            yield f"{side.reference} is missing the score {name} for {cases}"


def _paired_scores(name: str, pairs: Pairs) -> Moves:
    trials = [trial for old, new in pairs.values() for trial in old + new]
    if all(number_in(trial, name) is None for trial in trials):
        return {}
    failure = _trials.score_of_failure(trials, name)
    values = {}
    for case, (old, new) in pairs.items():
        was = case_score(old, name, failure)
        now = case_score(new, name, failure)
        if was is not None and now is not None:
            values[case] = (was, now)
    return values


def _change(values: Iterable[tuple[float, float]]) -> ScoreChange:
    old, new = zip(*values, strict=True)
    low, high = interval(old, new)
    verdict: Literal["better", "worse", "unclear"] = "unclear"
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    return ScoreChange(statistics.fmean(old), statistics.fmean(new), low, high, verdict, len(old))


def _fall(name: str, change: ScoreChange, max_drop: float) -> Iterator[str]:
    moved = f"from {figure(change.old)} to {figure(change.new)}"
    if change.verdict == "worse":
        yield f"{name} is worse: it fell {moved}"
    elif round(change.old - change.new - max_drop * abs(change.old), 12) > 0:
        yield f"{name} fell {moved}, which is more than the {max_drop * 100:g}% that is allowed"


def _rise(old: Figures, new: Figures, allowed: float) -> Iterator[str]:
    if (
        old.cost_usd is None
        or new.cost_usd is None
        or not (old.cost_complete and new.cost_complete)
    ):
        yield "the cost is not known in full, so it may have risen by more than is allowed"
    elif round(new.cost_usd - old.cost_usd * (1 + allowed), 12) > 0:
        moved = f"from {money(old.cost_usd)} to {money(new.cost_usd)}"
        yield f"the cost rose {moved}, which is more than the {allowed * 100:g}% that is allowed"


def _figures(cases: list[list[Trial]], names: set[str]) -> Figures:
    trials = [trial for own in cases for trial in own]
    known_usd, is_complete = _trials.total_cost(trials)
    usd = sum(statistics.fmean(trial.cost_usd or 0 for trial in own) for own in cases)
    tokens = sum(statistics.fmean(trial.tokens or 0 for trial in own) for own in cases)
    _, labels = _trials.means_and_labels(trials, sorted(names))
    return Figures(
        cost_usd=None if known_usd is None else round(usd, 12),
        cost_complete=is_complete,
        tokens=None if any(trial.tokens is None for trial in trials) else tokens,
        mean_duration_ms=_trials.mean_duration_ms(trials),
        trials=len(trials),
        failed_trials=sum(trial.error is not None for trial in trials),
        labels=labels,
    )


def _shown(case: str, old: list[Trial], new: list[Trial], moves: Moves) -> Shown:
    moved = {name: move for name, move in moves.items() if not math.isclose(*move)}
    fallen = {name: (was, now) for name, (was, now) in moved.items() if now < was}
    if fallen or _share_failed(new) > _share_failed(old):
        rank = functools.partial(_rank, names=fallen)
        return Shown(case, "worse", fallen, max(old, key=rank), min(new, key=rank))
    if moved or _share_failed(new) < _share_failed(old):
        rank = functools.partial(_rank, names=moved)
        return Shown(case, "better", moved, min(old, key=rank), max(new, key=rank))
    return Shown(case, "same", moves, old[0], new[0])


def _place(case: Shown) -> tuple[int, float, str]:
    distance = sum(abs(now - was) for was, now in case.scores.values())
    return _CHANGES.index(case.change), -distance, case.case


def _share_failed(trials: list[Trial]) -> float:
    return statistics.fmean(trial.error is not None for trial in trials)


def _rank(trial: Trial, names: Iterable[str]) -> tuple[bool, float]:
    return trial.error is None, sum(number_in(trial, name) or 0 for name in names)
