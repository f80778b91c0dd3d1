"""Read the two sides of a comparison, and group their trials by case."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import structs

import spanloom
from spanloom import Run, RunNotFoundError, RunSummary, SettingError, Store
from spanloom.stores import RunQuery, SpanQuery, load_runs, open_store, queryable
from spanloom_evals import _trials
from spanloom_evals._cases import JUDGED_RUN, as_text
from spanloom_evals._trials import Trial, by_case, trial_of
from spanloom_evals._words import listed

Cases = dict[str, list[Trial]]


class Side:
    """The trials that count, of an experiment or an export. Their texts are read on demand."""

    def __init__(self, reference: str, store: Store, found: list[RunSummary]) -> None:
        """`found` has the newest run first."""
        self.reference = reference
        self.is_experiment = all(map(_trials.is_trial, found))
        self.runs = {run.id: run for run in found}
        self._store = store

        plan: dict[str, Any] = {}
        for newest in load_runs(store, found[:1], content=False):
            plan = newest.spans[0].attrs
        self.scorers: set[str] = set(plan.get(_trials.SCORERS, ()))
        self.planned: int = plan.get(_trials.PLANNED, 0)

        plain = _plain_trials(store, found) if self.is_experiment and self.planned else []
        trials = {run.id: _trials.figures_of(run) for run in plain}
        self.originals: dict[str, str | None] = dict.fromkeys(trials)
        """By each trial's run, the run that it replays."""
        others = [run for run in found if run.id not in trials]
        for run in _trials.counted_runs(store, others, content=False):
            trials[run.id] = trial_of(run)
            self.originals[run.id] = _trials.original_of(run)
        self.trials = [trials[run.id] for run in reversed(found) if run.id in trials]
        """The oldest first."""

    @property
    def score_names(self) -> set[str]:
        """The names of its scores. Those that people gave to a few of its trials are not."""
        answered = [trial for trial in self.trials if not trial.error]
        counts = Counter(name for trial in answered for name in trial.scores)
        if not self.scorers:
            return set(counts)
        return self.scorers | {name for name, count in counts.items() if count == len(answered)}

    def run(self, trial: Trial) -> Run:
        """Read a trial's run, with its content."""
        for run in load_runs(self._store, [self.runs[trial.run_id]]):
            return run
        raise RunNotFoundError(f"run {trial.run_id[:8]} has just been deleted")

    def with_texts(self, trial: Trial) -> Trial:
        """Give a trial its input and its answer."""
        whole = trial_of(self.run(trial))
        return structs.replace(trial, input=whole.input, answer=whole.answer)


def _plain_trials(store: Store, found: list[RunSummary]) -> list[RunSummary]:
    """Choose the trials that surely count: each ended unblocked, and is its case's only run.

    Their summaries tell all that a comparison needs, and are far quicker to read than their spans.
    """
    name = as_text(found[0].metadata[_trials.EXPERIMENT])
    runs = RunQuery(metadata=((_trials.EXPERIMENT, name),))
    spans = queryable(store).search_spans(SpanQuery(runs=runs, status="blocked"))
    blocked = {span.run_id for span in spans}
    attempts = Counter(map(_trials.case_of, found))
    ended = [run for run in found if run.status not in _trials.NOT_ENDED]
    return [run for run in ended if run.id not in blocked and attempts[_trials.case_of(run)] == 1]


@contextlib.contextmanager
def open_sides(
    old: str, new: str, project: str | None, uri: Store | str | None
) -> Iterator[tuple[Side, Side]]:
    """Read two sides, each an export or else the experiment of that name."""
    # An export that this process is writing may not exist yet.
    spanloom.flush()
    with _open(old, project, uri) as before, _open(new, project, uri) as after:
        yield before, after


@contextlib.contextmanager
def _open(reference: str, project: str | None, uri: Store | str | None) -> Iterator[Side]:
    if os.path.isfile(reference):
        with open_store(os.path.abspath(reference)) as store:
            yield Side(reference, store, _runs_in_export(store, reference, project))
        return
    with open_store(uri) as store:
        found = runs_of_experiment(store, reference, project)
        if not found:
            advice = "`spanloom cost --by meta.experiment` lists the experiments"
            raise RunNotFoundError(f"there is no experiment and no file {reference}; {advice}")
        yield Side(reference, store, found)


def _runs_in_export(store: Store, path: str, project: str | None) -> list[RunSummary]:
    found = store.search(RunQuery(project=project))
    names = {str(run.metadata[_trials.EXPERIMENT]) for run in found if _trials.is_trial(run)}
    if len(names) > 1:
        advice = "export one, with --meta experiment=NAME"
        raise SettingError(f"{path} holds the experiments {listed(sorted(names))}; {advice}")
    if names:
        return list(filter(_trials.is_trial, found))
    return [run for run in found if JUDGED_RUN not in run.metadata]


def runs_of_experiment(store: Store, name: str, project: str | None) -> list[RunSummary]:
    """Find an experiment's runs. If several projects have that name, this program's is meant."""
    found = _trials.find_runs(store, _trials.EXPERIMENT, name, project)
    projects = {run.project for run in found}
    if len(projects) <= 1:
        return found
    if spanloom.get_project() not in projects:
        raise SettingError(f"several projects have an experiment {name}; give --project")
    return [run for run in found if run.project == spanloom.get_project()]


def cases_of(old: Side, new: Side) -> tuple[Cases, Cases]:
    """Group each side's trials by what the two sides have in common."""
    for side in (old, new):
        if not side.trials:
            raise RunNotFoundError(f"{side.reference} has no run that ended")
    replays = [trial for trial in new.trials if new.originals[trial.run_id] in old.originals]
    if replays:
        own = {trial.run_id for trial in replays}
        earlier = [trial for trial in old.trials if trial.run_id not in own]
        for trial in earlier:
            trial.case = f"run-{trial.run_id[:8]}"
        for trial in replays:
            trial.case = f"run-{str(new.originals[trial.run_id])[:8]}"
        return by_case(earlier), by_case(replays)
    if not (old.is_experiment and new.is_experiment):
        # A trial is named after its task, which says nothing of the run that its case came from.
        has_trials = old.is_experiment or new.is_experiment
        for side in (old, new):
            for trial in side.trials:
                run = side.run(trial)
                name = "case" if has_trials else run.name
                trial.case = f"{name}-{_trials.input_digest(run)}"
    return by_case(old.trials), by_case(new.trials)
