"""A trial is one run of a task on one case. This module reads trials back, and adds them up."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from spanloom import Run, RunSummary, Store
from spanloom.reports import Totals, shortened
from spanloom.stores import RunQuery, load_runs, queryable
from spanloom_evals._cases import as_text, digest, input_of

ScoreValue = bool | int | float | str

# The metadata of a trial's run.
EXPERIMENT = "experiment"
CASE = "case"
FROM_RUN = "case_from_run"
# The attributes of its root span.
NUMBER = "trial"
SUITE = "suite"
PLANNED = "planned_trials"
SCORERS = "scorers"
AT_LIMIT = "at_max_cost"
EXPECTED = "expected"
CASE_METADATA = "case_metadata"
# The metadata of a run that holds the cost of judging a trial.
JUDGED_EXPERIMENT = "judged_experiment"

SKIPPED = "skipped"
"""The label that is stored when a scorer gives None, so that no error can pass for that."""
_LONGEST_TEXT = 500
_REPLAYED = "free (replayed)"
NOT_ENDED = ("running", "lost", "cancelled")


class Grade(Struct, frozen=True):
    """A scorer's result, with its reason."""

    score: ScoreValue
    comment: str | None = None


class Trial(Struct, kw_only=True):
    """One run of a task on one case. Texts are cut short, and the run has them whole."""

    run_id: str
    case: str
    input: str | None
    answer: str | None
    error: str | None
    """Why the task failed, if it did."""
    scores: dict[str, ScoreValue]
    scorer_errors: dict[str, str] = {}
    """What each scorer raised. It is not stored: read back, the trial only lacks a score."""
    cost_usd: float | None
    cost_complete: bool
    tokens: int | None
    duration_ms: float | None


Cost = Trial | RunSummary | Totals
"""Anything with `cost_usd` and `cost_complete`."""


def figures_of(run: RunSummary) -> Trial:
    """Read as much of a trial as its run's summary tells, which is all but the texts."""
    return Trial(
        run_id=run.id,
        case=case_of(run),
        input=None,
        answer=None,
        error=_preview(_failure(run)),
        scores={score.name: score.value for score in run.scores if score.span_id is None},
        cost_usd=run.cost_usd,
        # A replay is not charged for the calls that it repeats.
        cost_complete=run.cost_complete and _REPLAYED not in run.price_sources,
        tokens=run.usage.input_tokens + run.usage.output_tokens if run.usage else None,
        duration_ms=run.duration_ms,
    )


def trial_of(run: Run) -> Trial:
    """Read any run as a trial."""
    trial = figures_of(run)
    trial.input = _preview(input_of(run))
    trial.answer = _preview(output_of(run))
    if original_of(run):
        # Its time is that of a whole program, which ran no tool.
        trial.duration_ms = None
    return trial


def case_of(run: RunSummary) -> str:
    """Name a trial's case. Any other run is a case of its own, until it is paired."""
    return as_text(run.metadata.get(CASE, run.id))


def input_digest(run: Run) -> str:
    """Identify a run's input. A run whose input is not recorded is like no other."""
    given = input_of(run)
    return run.id[:12] if given is None else digest(given)


def original_of(run: Run) -> str | None:
    """Give the id of the run that this one replays."""
    attrs = run.spans[0].attrs
    return attrs.get("forked_from") or attrs.get("replay_of")


def is_trial(run: RunSummary) -> bool:
    return EXPERIMENT in run.metadata and CASE in run.metadata


def output_of(run: Run) -> Any:
    if is_trial(run) and run.spans[0].output is not None:
        return run.spans[0].output
    return run.answer


def _preview(value: Any) -> str | None:
    return None if value is None else shortened(as_text(value), _LONGEST_TEXT)


def _failure(run: RunSummary) -> str | None:
    if run.status in ("ok", "paused"):
        return None
    if run.error:
        return f"{run.error.type}: {run.error.message}"
    return f"the run is {run.status}"


def was_cut_off(run: Run) -> bool:
    """Tell whether Ctrl-C, a crash or `max_cost` ended a trial, which is then no fault of the task.

    A task may catch the refusal of a call and answer anyway, so any blocked span counts.
    """
    if run.status in NOT_ENDED:
        return True
    is_blocked = any(span.status == "blocked" for span in run.spans)
    return is_blocked and bool(run.spans[0].attrs.get(AT_LIMIT))


def find_runs(store: Store, key: str, name: str, project: str | None) -> list[RunSummary]:
    """Find the runs whose metadata has an experiment's name under `key`, the newest first."""
    return queryable(store).search(RunQuery(project=project, metadata=((key, name),)))


def counted_runs(store: Store, found: Iterable[RunSummary], content: bool) -> Iterator[Run]:
    """Load the runs that count, given the newest first: of each trial, the last whole attempt."""
    seen = set()
    for run in load_runs(store, found, content):
        key = (as_text(run.metadata.get(CASE)), as_text(run.spans[0].attrs.get(NUMBER, run.id)))
        if key not in seen and not (is_trial(run) and was_cut_off(run)):
            seen.add(key)
            yield run


def by_case(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    cases = defaultdict(list)
    for trial in trials:
        cases[trial.case].append(trial)
    return dict(cases)


def number_in(trial: Trial, name: str) -> float | None:
    value = trial.scores.get(name)
    return None if value is None or isinstance(value, str) else float(value)


def score_of_failure(trials: Iterable[Trial], name: str) -> float:
    """Give what a failed trial counts as: 0, or the lowest score if some are negative."""
    return min([0.0, *(number_in(trial, name) or 0.0 for trial in trials)])


def case_score(trials: Sequence[Trial], name: str, failure: float) -> float | None:
    """Give the mean over one case's trials, in which a failed one counts as `failure`."""
    return _mean(failure if trial.error else number_in(trial, name) for trial in trials)


def means_and_labels(
    trials: Sequence[Trial], names: Iterable[str]
) -> tuple[dict[str, float | None], dict[str, dict[str, int]]]:
    """Give the mean over the cases of each score that is a number, and count each label."""
    means = {}
    labels = {}
    for name in names:
        given = [trial.scores[name] for trial in trials if name in trial.scores]
        counts = Counter(value for value in given if isinstance(value, str))
        if counts:
            labels[name] = dict(counts.most_common())
        if counts.total() < len(given) or counts.keys() <= {SKIPPED}:
            failure = score_of_failure(trials, name)
            means[name] = _mean(case_score(own, name, failure) for own in by_case(trials).values())
    return means, labels


def mean_duration_ms(trials: Iterable[Trial]) -> float | None:
    return _mean(trial.duration_ms for trial in trials)


def _mean(numbers: Iterable[float | None]) -> float | None:
    known = [number for number in numbers if number is not None]
    return statistics.fmean(known) if known else None


def total_cost(items: Iterable[Cost]) -> tuple[float | None, bool]:
    """Add up the known costs, and tell whether that is all. None if only unknown ones are there."""
    usd = 0.0
    is_complete = True
    for item in items:
        usd += item.cost_usd or 0.0
        is_complete &= item.cost_complete
    return (round(usd, 12) if usd or is_complete else None), is_complete
