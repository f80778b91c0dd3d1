"""Pair two experiments case by case, and decide whether the new one passes."""

import functools
import math
import os
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

import spanloom
from spanloom import Run, RunNotFoundError, RunSummary, SettingError, Store
from spanloom.reports import money
from spanloom.stores import RunQuery, open_store
from spanloom_evals import _trials
from spanloom_evals._interval import interval
from spanloom_evals._trials import Trial, by_case, case_score, number_in, trial_of
from spanloom_evals._words import counted, figure

_MOST_NAMED = 5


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


class _Entry(NamedTuple):
    """A trial, and what else its run could be paired by."""

    trial: Trial
    name: str
    input_digest: str
    original: str | None
    """The run that it replays."""


class _Side(NamedTuple):
    reference: str
    entries: list[_Entry]
    is_experiment: bool
    scorers: set[str]
    planned: int


Pairs = dict[str, tuple[list[Trial], list[Trial]]]


def compare(
    old: str,
    new: str,
    *,
    max_drop: float = 0.05,
    max_increase: float | None = None,
    scores: Iterable[str] | None = None,
    project: str | None = None,
    uri: Store | str | None = None,
) -> Comparison:
    """Compare two experiments, each given by its name or as the path of an export.

    `max_drop` is a share of a score's old mean, and `max_increase` one of the old cost. `scores`
    names those to compare, if not all. A higher score is taken for a better one.
    """
    # An export that this process is writing may not exist yet.
    spanloom.flush()
    before = _read(os.fspath(old), project, uri)
    after = _read(os.fspath(new), project, uri)
    old_cases, new_cases = _cases_of(before, after)
    pairs = {
        case: (trials, new_cases[case]) for case, trials in old_cases.items() if case in new_cases
    }
    problems = [
        *_missing_cases(after, new_cases, old_cases),
        *_missing_cases(before, old_cases, new_cases),
    ]

    names = set(scores) if scores else _score_names(before) | _score_names(after)
    changes = {}
    falls: dict[str, dict[str, tuple[float, float]]] = {}
    for name in sorted(names):
        problems += _missing_scores(name, pairs, before, after)
        values = _paired_scores(name, pairs)
        if values:
            changes[name] = _change(values.values())
            problems += _fall(name, changes[name], max_drop)
        for case, (was, now) in values.items():
            if now < was and not math.isclose(now, was):
                falls.setdefault(case, {})[name] = (was, now)

    old_figures = _figures([trials for trials, _ in pairs.values()], names)
    new_figures = _figures([trials for _, trials in pairs.values()], names)
    worse = _worse_cases(pairs, falls)
    if pairs and new_figures.failed_trials == new_figures.trials:
        problems.append(f"every trial of {after.reference} failed")
    elif worse and not changes:
        problems.append(
            f"there is no score to compare, and {counted(len(worse), 'case')} newly failed"
        )
    elif pairs and not changes and (names or (after.is_experiment and max_increase is None)):
        problems.append("no score is a number, true or false, so the answers are not checked")
    if max_increase is not None:
        problems += _rise(old_figures, new_figures, max_increase)
    return Comparison(
        passed=not problems,
        problems=problems,
        cases=len(pairs),
        scores=changes,
        old=old_figures,
        new=new_figures,
        worse_cases=worse,
    )


def _read(reference: str, project: str | None, uri: Store | str | None) -> _Side:
    """Read an export, or else the experiment of this name."""
    is_file = os.path.isfile(reference)
    with open_store(os.path.abspath(reference) if is_file else uri) as store:
        if is_file:
            found = _runs_in_export(store, reference, project)
        else:
            found = _runs_of_experiment(store, reference, project)
        entries = []
        scorers = set()
        planned = 0
        for run in _trials.counted_runs(store, found):
            entries.append(_entry(run))
            scorers.update(run.spans[0].attrs.get(_trials.SCORERS, ()))
            planned = max(planned, run.spans[0].attrs.get(_trials.PLANNED, 0))
    if not entries:
        raise RunNotFoundError(f"{reference} has no run that ended")
    return _Side(reference, entries[::-1], all(map(_trials.is_trial, found)), scorers, planned)


def _runs_in_export(store: Store, path: str, project: str | None) -> list[RunSummary]:
    found = store.search(RunQuery(project=project))
    names = {str(run.metadata[_trials.EXPERIMENT]) for run in found if _trials.is_trial(run)}
    if len(names) > 1:
        advice = "export one, with --meta experiment=NAME"
        raise SettingError(f"{path} holds the experiments {_listed(sorted(names))}; {advice}")
    if names:
        return list(filter(_trials.is_trial, found))
    return [run for run in found if _trials.JUDGED_RUN not in run.metadata]


def _runs_of_experiment(store: Store, name: str, project: str | None) -> list[RunSummary]:
    found = _trials.find_runs(store, _trials.EXPERIMENT, name, project)
    projects = {run.project for run in found}
    if len(projects) > 1:
        if spanloom.get_project() not in projects:
            raise SettingError(f"several projects have an experiment {name}; give --project")
        return [run for run in found if run.project == spanloom.get_project()]
    if not found:
        advice = "`spanloom cost --by meta.experiment` lists the experiments"
        raise RunNotFoundError(f"there is no experiment and no file {name}; {advice}")
    return found


def _entry(run: Run) -> _Entry:
    return _Entry(trial_of(run), run.name, _trials.input_digest(run), _trials.original_of(run))


def _cases_of(old: _Side, new: _Side) -> tuple[dict[str, list[Trial]], dict[str, list[Trial]]]:
    """Group each side's trials by what the two sides have in common."""
    originals = {entry.trial.run_id for entry in old.entries}
    replays = [entry for entry in new.entries if entry.original in originals]
    if replays:
        own = {entry.trial.run_id for entry in replays}
        earlier = [entry for entry in old.entries if entry.trial.run_id not in own]
        return (
            _grouped(earlier, lambda entry: f"run-{entry.trial.run_id[:8]}"),
            _grouped(replays, lambda entry: f"run-{str(entry.original)[:8]}"),
        )
    if old.is_experiment and new.is_experiment:
        return by_case(e.trial for e in old.entries), by_case(e.trial for e in new.entries)

    def by_input(entry: _Entry) -> str:
        # A trial is named after its task, which says nothing of the run that its case came from.
        name = "case" if old.is_experiment or new.is_experiment else entry.name
        return f"{name}-{entry.input_digest}"

    return _grouped(old.entries, by_input), _grouped(new.entries, by_input)


def _grouped(entries: list[_Entry], key: Callable[[_Entry], str]) -> dict[str, list[Trial]]:
    for entry in entries:
        entry.trial.case = key(entry)
    return by_case(entry.trial for entry in entries)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _missing_cases(side: _Side, own: dict[str, list[Trial]], other: Iterable[str]) -> Iterator[str]:
    missing = [case for case in other if case not in own]
    if missing:
        yield f"{side.reference} is missing {counted(len(missing), 'case')}: {_listed(missing)}"
    elif len(side.entries) < side.planned:
        done = f"{len(side.entries):,} of {counted(side.planned, 'trial')}"
        yield f"{side.reference} has not finished: it has {done}, and the rest are missing"


def _score_names(side: _Side) -> set[str]:
    """Name a side's scores. Those that people gave to a few of an experiment's trials are not."""
    answered = [entry.trial for entry in side.entries if not entry.trial.error]
    counts = Counter(name for trial in answered for name in trial.scores)
    if not side.scorers:
        return set(counts)
    return side.scorers | {name for name, count in counts.items() if count == len(answered)}


def _missing_scores(name: str, pairs: Pairs, old: _Side, new: _Side) -> Iterator[str]:
    """Name the cases that lack a score. Outside experiments, both sides of a case may."""
    is_anywhere = any(name in entry.trial.scores for entry in old.entries + new.entries)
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
            cases = f"{counted(len(missing), 'case')}: {_listed(missing)}"
            yield f"{side.reference} is missing the score {name} for {cases}"


def _paired_scores(name: str, pairs: Pairs) -> dict[str, tuple[float, float]]:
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
    times = [trial.duration_ms for trial in trials if trial.duration_ms is not None]
    labels: dict[str, Counter[str]] = {}
    for trial in trials:
        for name, value in trial.scores.items():
            if name in names and isinstance(value, str):
                labels.setdefault(name, Counter())[value] += 1
    return Figures(
        cost_usd=None if known_usd is None else round(usd, 12),
        cost_complete=is_complete,
        tokens=None if any(trial.tokens is None for trial in trials) else tokens,
        mean_duration_ms=statistics.fmean(times) if times else None,
        trials=len(trials),
        failed_trials=sum(trial.error is not None for trial in trials),
        labels={name: dict(counts.most_common()) for name, counts in labels.items()},
    )


def _worse_cases(pairs: Pairs, falls: dict[str, dict[str, tuple[float, float]]]) -> list[WorseCase]:
    found = []
    for case, (old, new) in pairs.items():
        fallen = falls.get(case, {})
        if fallen or _share_failed(new) > _share_failed(old):
            rank = functools.partial(_rank, names=fallen)
            found.append(WorseCase(case, fallen, max(old, key=rank), min(new, key=rank)))
    return sorted(found, key=lambda each: (_total_change(each), each.case))


def _total_change(case: WorseCase) -> float:
    return sum(now - was for was, now in case.scores.values())


def _share_failed(trials: list[Trial]) -> float:
    return statistics.fmean(trial.error is not None for trial in trials)


def _rank(trial: Trial, names: Iterable[str]) -> tuple[bool, float]:
    return trial.error is None, sum(number_in(trial, name) or 0 for name in names)
