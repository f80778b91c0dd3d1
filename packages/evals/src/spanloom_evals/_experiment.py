"""Run a task on each case, score its answers, and go on after an interruption."""

import asyncio
import copy
import functools
import html
import inspect
import logging
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

import spanloom
from spanloom import Run, SettingError
from spanloom.adapter import status_of
from spanloom.reports import counted, duration, money
from spanloom.stores import open_store
from spanloom_evals import _trials
from spanloom_evals._case_files import read_cases
from spanloom_evals._cases import Case, checked_cases, digest, names_a_run
from spanloom_evals._grader import FLUSH_SECONDS, Grader, Limit, Recorder, stored_values
from spanloom_evals._scorers import Scorer, Scorers, prepare
from spanloom_evals._trials import Cost, Trial, total_cost, trial_of
from spanloom_evals._words import figure, label_counts
from spanloom_evals._workers import Job, Workers

Task = Callable[..., Any]
Cases = str | os.PathLike[str] | Iterable[Mapping[str, Any] | Case]

_MOST_ROWS = 50
_MOST_ERRORS = 5
_log = logging.getLogger("spanloom")


class Experiment(Struct, kw_only=True, frozen=True):
    """The result of `evaluate`. A notebook shows it as a table."""

    name: str
    means: dict[str, float | None]
    """Over the cases. A failed trial counts as 0, and a scorer's error does not count."""
    labels: dict[str, dict[str, int]]
    """For the scores that are labels, how many trials got each."""
    cost_usd: float | None
    """Of all its trials, also those that were cut off, and without their judges."""
    cost_complete: bool
    judge_cost_usd: float | None
    judge_cost_complete: bool
    run_ids: list[str]
    trials: list[Trial]
    """In the order of the cases."""
    planned_trials: int
    finished: bool
    """False if `max_cost` stopped it, or if a scorer raised."""

    def summary(self) -> list[str]:
        """Say in a few lines how the experiment went."""
        cases = counted(len({trial.case for trial in self.trials}), "case")
        failed = [trial for trial in self.trials if trial.error]
        lines = [
            f"{self.name}: {cases}, {counted(len(self.trials), 'trial')}, {len(failed)} failed"
        ]
        for name, mean in self.means.items():
            scored = sum(_is_counted(trial, name) for trial in self.trials)
            part = "" if scored == len(self.trials) else f", over {counted(scored, 'trial')}"
            lines.append(f"  {name}: {figure(mean)}{part}")
        for name, counts in self.labels.items():
            lines.append(f"  {name}: {label_counts(counts)}")
        cost = f"  cost: {money(self.cost_usd, self.cost_complete)}"
        if self.judge_cost_usd != 0:
            cost += f", and {money(self.judge_cost_usd, self.judge_cost_complete)} for judges"
        lines.append(cost)
        for trial in failed[:_MOST_ERRORS]:
            lines.append(f"Case {trial.case} failed in run {trial.run_id[:8]}: {trial.error}")
        return [" ".join(line.splitlines()) for line in (*lines, *_shortfalls(self))]

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    def _repr_html_(self) -> str:
        names = list(self.means | self.labels)
        rows = [_html_row("th", ["case", "input", "answer", *names, "cost", "time", "run"])]
        for trial in self.trials[:_MOST_ROWS]:
            scores = [(trial.scorer_errors | trial.scores).get(name, "") for name in names]
            cost = money(trial.cost_usd, trial.cost_complete)
            facts = [cost, duration(trial.duration_ms), trial.run_id[:8]]
            answer = trial.error or trial.answer or ""
            rows.append(_html_row("td", [trial.case, trial.input, answer, *scores, *facts]))
        if len(self.trials) > _MOST_ROWS:
            rows.append(_html_row("td", [f"and {len(self.trials) - _MOST_ROWS:,} more"]))
        # The classes keep a notebook from reading dollar signs as mathematics.
        table = f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'
        return f"<pre>{html.escape(repr(self))}</pre>{table}"


def _is_counted(trial: Trial, name: str) -> bool:
    return bool(trial.error) or _trials.number_in(trial, name) is not None


def _html_row(tag: str, values: list[Any]) -> str:
    texts = (figure(value) if isinstance(value, float) else str(value) for value in values)
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"


def _shortfalls(result: Experiment) -> Iterator[str]:
    """Say why an experiment is not finished."""
    raised: dict[str, list[Trial]] = {}
    for trial in result.trials:
        for name in trial.scorer_errors:
            raised.setdefault(name, []).append(trial)
    for name, trials in raised.items():
        first = f"on case {trials[0].case}: {trials[0].scorer_errors[name]}"
        yield f"The scorer {name} gave no score for {counted(len(trials), 'trial')}, first {first}"
    if len(result.trials) < result.planned_trials or not (result.finished or raised):
        done = f"{len(result.trials):,} of {counted(result.planned_trials, 'trial')}"
        yield f"The cost limit stopped the experiment after {done}. Raise it to go on."


def evaluate(
    task: Task,
    cases: Cases,
    scorers: Scorers = (),
    *,
    name: str | None = None,
    trials: int = 1,
    concurrency: int = 8,
    max_cost: float | None = None,
) -> Experiment:
    """Call `task` with the input of each case, `trials` times, and score what it returns.

    `cases` is a JSON Lines or CSV file, or dicts. The task and the scorers may be async. Under the
    name of an experiment that did not finish, this does only what is left of it.
    """
    workers = Workers(concurrency)
    runner = Runner(task, cases, scorers, name, trials, max_cost, workers)
    workers.run(runner.jobs, runner.name)
    return _warn_if_unfinished(runner.result())


async def aevaluate(
    task: Task,
    cases: Cases,
    scorers: Scorers = (),
    *,
    name: str | None = None,
    trials: int = 1,
    concurrency: int = 8,
    max_cost: float | None = None,
) -> Experiment:
    """Do as `evaluate` does, with async tasks and scorers on the running event loop."""
    workers = Workers(concurrency)
    runner = await asyncio.to_thread(Runner, task, cases, scorers, name, trials, max_cost, workers)
    await workers.run_async(runner.jobs, runner.name)
    return _warn_if_unfinished(await asyncio.to_thread(runner.result))


def _warn_if_unfinished(result: Experiment) -> Experiment:
    """A program may read nothing but the means."""
    for line in _shortfalls(result):
        _log.warning("%s: %s", result.name, line)
    return result


class Runner:
    """Works out what is left of an experiment. Making one checks everything, and spends nothing."""

    def __init__(
        self,
        task: Task,
        cases: Cases,
        scorers: Scorers,
        name: str | None,
        trials: int,
        max_cost: float | None,
        workers: Workers,
    ) -> None:
        if not callable(task):
            raise SettingError(f"the task must be a function of a case's input, not {task!r}")
        if type(trials) is not int or trials < 1:
            raise SettingError(f"trials must be a whole number, 1 or more, not {trials!r}")
        if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise SettingError(f"an experiment's name must be one line of text, not {name!r}")
        if spanloom.current_run_id() is not None:
            raise SettingError("each trial is a run of its own, so evaluate outside any run")
        self._task = task
        self._task_name = str(getattr(task, "__name__", "task")).strip("<>")
        self.name = name or f"{self._task_name}-{secrets.token_hex(4)}"
        self._scorers = prepare(scorers)
        self._workers = workers

        checked = _read(cases, any(scorer.needs_expected for scorer in self._scorers))
        self._by_name = _cases_passed_by_name(task, checked)
        self._plan = [(case, number) for case in checked for number in range(1, trials + 1)]
        self._suite = digest([trials, sorted(digest(case) for case in checked)])
        self._done: dict[tuple[str, int], Trial] = {}
        self._unscored: dict[tuple[str, int], Run] = {}
        self._task_costs: list[Cost] = []
        self._earlier_judge_costs: list[Cost] = []
        whole_trials = 0 if name is None else self._read_earlier_attempts()
        spent, _ = total_cost(self._task_costs + self._earlier_judge_costs)
        self._limit = Limit(max_cost, spent or 0.0)
        self._recorder = Recorder(is_stored=True)
        self._grader = Grader(workers, self._limit)

        self.jobs: list[Job] = [
            functools.partial(self._complete, case, number)
            for case, number in self._plan
            if (case.id, number) not in self._done or (case.id, number) in self._unscored
        ]
        # With one more scorer, a finished experiment's answers would pass for the new code's.
        if not self.jobs or whole_trials == len(self._plan):
            raise SettingError(f"the experiment {self.name} has finished; choose another name")
        if self._done:
            kept = f"{len(self._done):,} of {counted(len(self._plan), 'trial')}"
            _log.warning("going on with %s, and keeping the answers of %s", self.name, kept)

    def _read_earlier_attempts(self) -> int:
        """Take over the trials stored under this name. Count those with all that was then asked."""
        whole_trials = 0
        project = spanloom.get_project()
        with open_store() as store:
            found = _trials.find_runs(store, _trials.EXPERIMENT, self.name, project)
            judges = _trials.find_runs(store, _trials.JUDGED_EXPERIMENT, self.name, project)
            for run in _trials.counted_runs(store, found, content=True):
                attrs = run.spans[0].attrs
                if attrs.get(_trials.SUITE) != self._suite:
                    other = "other cases, or another number of trials"
                    raise SettingError(
                        f"the experiment {self.name} has {other}; choose another name"
                    )
                trial = trial_of(run)
                key = (trial.case, attrs[_trials.NUMBER])
                self._done[key] = trial
                if self._scorers_left(trial):
                    self._unscored[key] = run
                if trial.error or trial.scores.keys() >= set(attrs.get(_trials.SCORERS, ())):
                    whole_trials += 1
        self._task_costs += found
        self._earlier_judge_costs += judges
        return whole_trials

    def _scorers_left(self, trial: Trial) -> list[Scorer]:
        if trial.error:
            return []
        return [scorer for scorer in self._scorers if scorer.name not in trial.scores]

    def _complete(self, case: Case, number: int) -> None:
        """Run one trial if it has not run, and give it the scores that it lacks."""
        if self._limit.is_reached:
            self._workers.stop()
            return
        key = (case.id, number)
        with self._limit.in_force():
            if key in self._unscored:
                run = self._unscored.pop(key)
                output = stored_values(run)["output"]
            else:
                run, output = self._run_task(case, number)
                attempt = trial_of(run)
                self._task_costs.append(attempt)
                if _trials.was_cut_off(run):
                    return
                self._done[key] = attempt
            trial = self._done[key]
            values = {**structs.asdict(case), "output": output}
            grades = self._grader.grade(run, self._scorers_left(trial), values)
        trial.scorer_errors = grades.errors
        for name, grade in grades.given.items():
            trial.scores[name] = grade.score
            spanloom.score(run.id, name, grade.score, grade.comment)

    def _run_task(self, case: Case, number: int) -> tuple[Run, Any]:
        labels = {_trials.EXPERIMENT: self.name, _trials.CASE: case.id}
        origin = {_trials.FROM_RUN: case.metadata["run"]} if names_a_run(case) else {}
        span = self._recorder.start(
            self._task_name,
            input=case.input,
            metadata=labels | origin,
            attrs={
                _trials.NUMBER: number,
                _trials.SUITE: self._suite,
                _trials.PLANNED: len(self._plan),
                _trials.SCORERS: [scorer.name for scorer in self._scorers],
            },
            details={_trials.EXPECTED: case.expected, _trials.CASE_METADATA: case.metadata},
        )
        output = None
        failure = None
        try:
            with span.as_current():
                output = self._workers.result_of(self._call_task(case))
        except (Exception, SystemExit) as error:
            failure = error
        except BaseException as error:
            span.end(error=error, status="cancelled")
            raise
        attrs = {_trials.AT_LIMIT: True} if self._limit.is_reached else None
        status = None
        if failure is not None and status_of(failure) in ("ok", "cancelled"):
            # Such as the task's own timeout. Only a trial that we interrupt is run again.
            status = "error"
        span.end(output=output, error=failure, status=status, attrs=attrs)

        run = self._recorder.take(span)
        if not labels.items() <= run.metadata.items():
            raise SettingError(
                f"the trial of case {case.id} lost its metadata, and could not be "
                "found again; turn capture_content on, choose names that nothing masks, "
                "and leave the keys experiment and case alone"
            )
        return run, output

    def _call_task(self, case: Case) -> Any:
        # A task may change its input, as when it appends to a conversation.
        given = copy.deepcopy(case.input)
        return self._task(**given) if case.id in self._by_name else self._task(given)

    def result(self) -> Experiment:
        """Add up the trials, once they are stored."""
        if not spanloom.flush(FLUSH_SECONDS):
            _log.warning(
                "%s: some runs or scores may not be stored; see `spanloom doctor`", self.name
            )
        keys = ((case.id, number) for case, number in self._plan)
        trials = [self._done[key] for key in keys if key in self._done]
        names = [scorer.name for scorer in self._scorers]
        means, labels = _trials.means_and_labels(trials, names)
        cost_usd, cost_complete = total_cost(self._task_costs)
        judge_cost_usd, judge_cost_complete = total_cost(
            [*self._earlier_judge_costs, *self._grader.costs]
        )
        return Experiment(
            name=self.name,
            means=means,
            labels=labels,
            cost_usd=cost_usd,
            cost_complete=cost_complete,
            judge_cost_usd=judge_cost_usd,
            judge_cost_complete=judge_cost_complete,
            run_ids=[trial.run_id for trial in trials],
            trials=trials,
            planned_trials=len(self._plan),
            finished=len(trials) == len(self._plan) and not any(map(self._scorers_left, trials)),
        )


def _read(cases: Cases, needs_expected: bool) -> list[Case]:
    if isinstance(cases, str | os.PathLike):
        found = read_cases(Path(cases), needs_expected)
    elif isinstance(cases, Iterable) and not isinstance(cases, Mapping):
        rows = ((f"case {place}", row) for place, row in enumerate(cases, 1))
        found = checked_cases(rows, needs_expected)
    else:
        raise SettingError("cases must be the path of a file, or a list of dicts")
    if not found:
        where = f" in {cases}" if isinstance(cases, str | os.PathLike) else ""
        raise SettingError(f"there are no cases{where}")
    return found


def _cases_passed_by_name(task: Task, cases: list[Case]) -> set[str]:
    """Find the cases whose input holds several of the task's arguments, as a traced call's does.

    Raises SettingError if the task cannot take some case.
    """
    try:
        signature = inspect.signature(task)
    except ValueError:
        return set()
    found = set()
    for case in cases:
        names = case.input.keys() if isinstance(case.input, dict) else set()
        try:
            if len(names) > 1 and names <= signature.parameters.keys():
                signature.bind(**case.input)
                found.add(case.id)
            else:
                signature.bind(case.input)
        except TypeError as error:
            raise SettingError(f"the task cannot take the input of {case.id}: {error}") from None
    return found
