"""What the viewer shows of experiments: their list, a comparison, and runs as cases."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, structs

from spanloom import RunNotFoundError, RunSummary, SettingError, Store, viewer
from spanloom.hooks import Screen
from spanloom.reports import counted, duration, money
from spanloom.stores import Grouping, RunQuery, load_runs, queryable
from spanloom_evals import _report, _trials
from spanloom_evals._case_files import json_lines, new_cases
from spanloom_evals._cases import as_text, cases_from_runs, is_withheld
from spanloom_evals._comparison import Pairing, ScoreChange, Shown
from spanloom_evals._sides import Side, runs_of_experiment
from spanloom_evals._trials import Trial
from spanloom_evals._words import figure, label_counts

_Options = TypeVar("_Options")
_Count = Annotated[int, Meta(ge=0, le=10**6)]

_EXPERIMENTS_A_PAGE = 20
_CASES_A_PAGE = 20
_MOST_RUNS_AS_CASES = 1000
# Only trials name a case. An app may label its own runs with an experiment too.
_HAS_A_CASE = ("besides", f'["meta.{_trials.CASE}"]')


class ExperimentRow(Struct, frozen=True, kw_only=True):
    name: str
    project: str
    started_at: datetime
    cases: int
    trials: int
    planned_trials: int
    failed_trials: int
    scores: dict[str, str]
    """Each name's mean, or how often each label came."""
    cost: str
    mean_time: str
    case_scores: str | None
    """Those of the case that was made from the run which the reader came from."""


class ExperimentList(Struct, frozen=True):
    rows: list[ExperimentRow]
    """The newest first."""
    next: int | None
    """What `skip` is for the next page."""


class FigureRow(Struct, frozen=True):
    cells: list[str]
    """As `spanloom compare` prints them."""
    score: ScoreChange | None


class Answer(Struct, frozen=True):
    run_id: str
    text: str
    has_failed: bool


class CaseRow(Struct, frozen=True, kw_only=True):
    case: str
    change: Literal["worse", "better", "same"]
    moves: str
    input: str
    old: Answer
    new: Answer
    from_run: str | None


class ComparisonView(Struct, frozen=True, kw_only=True):
    old: str
    new: str
    passed: bool
    problems: list[str]
    figures: list[FigureRow]
    counts: dict[str, int]
    """How many cases had each change."""
    cases: list[CaseRow]
    """Those that got worse first."""
    next: int | None = None


class CaseFile(Struct, frozen=True):
    text: str
    notes: list[str]


class _ListOptions(Struct):
    skip: _Count = 0
    experiment: str | None = None
    """The one that the reader has ticked, which is on every page."""
    from_run: str | None = None
    """Lists only those that have a case made from this run."""


class _ComparisonOptions(Struct):
    old: str
    new: str
    within: str | None = None
    """The project, unless the filters name one."""
    from_run: str | None = None
    """The case that was made from this run comes right after those that got worse."""
    skip: _Count = 0


class _CaseOptions(Struct):
    runs: str = ""
    """Ids, with commas between them. Without any, the filters choose."""
    keep_answer: bool = False


def _read(options: Mapping[str, str], kind: type[_Options]) -> _Options:
    return msgspec.convert(dict(options), kind, strict=False)


def experiments(store: Store, query: RunQuery, options: Mapping[str, str]) -> ExperimentList:
    """List a page of the project's experiments. No other filter applies: each is shown whole."""
    chosen = _read(options, _ListOptions)
    trials = RunQuery(project=query.project, labels=(_HAS_A_CASE,))
    from_run = chosen.from_run and _whole_id(store, chosen.from_run, query.project)
    if from_run:
        trials = structs.replace(trials, metadata=((_trials.FROM_RUN, from_run),))
    grouping = Grouping(f"meta.{_trials.EXPERIMENT}", order="last_at", figures=("last_at",))
    [tallies] = queryable(store).tally(trials, [grouping], False).tallies
    tallies.sort(key=lambda tally: tally.last_at, reverse=True)
    names = [tally.key for tally in tallies if tally.key is not None]

    end = chosen.skip + _EXPERIMENTS_A_PAGE
    shown = {*names[chosen.skip : end], chosen.experiment}
    rows = []
    for name in names:
        if name not in shown:
            continue
        by_project = defaultdict(list)
        for run in _trials.find_runs(store, _trials.EXPERIMENT, name, query.project):
            if _trials.is_trial(run):
                by_project[run.project].append(run)
        rows += [_experiment_row(store, found, from_run) for found in by_project.values()]
    if from_run:
        rows = [row for row in rows if row.case_scores is not None]
    return ExperimentList(rows, end if len(names) > end else None)


def _whole_id(store: Store, given: str, project: str | None) -> str:
    """Complete the beginning of an id. A case outlives its run, so that need not be there."""
    found = store.search(RunQuery(project=project, id_prefix=given.lower(), limit=2))
    return found[0].id if len(found) == 1 else given


def _experiment_row(store: Store, found: list[RunSummary], from_run: str | None) -> ExperimentRow:
    """Add up an experiment, given its runs with the newest first."""
    name = as_text(found[0].metadata[_trials.EXPERIMENT])
    side = Side(name, store, found)
    trials = side.trials
    names = side.score_names

    case_scores = None
    own = {run.id for run in found if from_run and run.metadata.get(_trials.FROM_RUN) == from_run}
    if own:
        scores = _scores_in_words([trial for trial in trials if trial.run_id in own], names)
        case_scores = ", ".join(f"{score} {text}" for score, text in scores.items())
    return ExperimentRow(
        name=name,
        project=found[0].project,
        started_at=found[-1].started_at,
        cases=len(_trials.by_case(trials)),
        trials=len(trials),
        planned_trials=side.planned,
        failed_trials=sum(trial.error is not None for trial in trials),
        scores=_scores_in_words(trials, names),
        cost=money(*_trials.total_cost(found)),
        mean_time=duration(_trials.mean_duration_ms(trials)) or "unknown",
        case_scores=case_scores,
    )


def _scores_in_words(trials: list[Trial], names: set[str]) -> dict[str, str]:
    means, labels = _trials.means_and_labels(trials, sorted(names))
    words = {name: label_counts(counts) for name, counts in labels.items()}
    return words | {name: figure(mean) for name, mean in means.items()}


def comparison(store: Store, query: RunQuery, options: Mapping[str, str]) -> ComparisonView:
    """Compare two experiments, with a page of their cases."""
    chosen = _read(options, _ComparisonOptions)
    pairing = _pairing(store, query, chosen)
    ordered = pairing.cases
    if chosen.from_run:
        own = _whole_id(store, chosen.from_run, query.project)
        ordered = sorted(
            ordered, key=lambda case: case.change != "worse" and _origin(pairing, case) != own
        )
    end = chosen.skip + _CASES_A_PAGE
    view = _comparison_view(pairing, ordered[chosen.skip : end])
    return structs.replace(view, next=end if len(ordered) > end else None)


def comparison_file(store: Store, query: RunQuery, options: Mapping[str, str]) -> str:
    return comparison_page(_pairing(store, query, _read(options, _ComparisonOptions)))


def _pairing(store: Store, query: RunQuery, chosen: _ComparisonOptions) -> Pairing:
    project = chosen.within if query.project is None else query.project
    return Pairing(_side(store, chosen.old, project), _side(store, chosen.new, project))


def _side(store: Store, name: str, project: str | None) -> Side:
    """Read an experiment of the store. Unlike the command, this takes no name for a file's."""
    found = runs_of_experiment(store, name, project)
    if not found:
        raise RunNotFoundError(f"there is no experiment {name}")
    return Side(name, store, found)


def comparison_page(pairing: Pairing) -> str:
    """Make a page that works offline, with every case and the diff of its two runs."""
    view = _comparison_view(pairing, pairing.cases)
    diffs = (
        viewer.diff_view(pairing.old.run(case.old), pairing.new.run(case.new))
        for case in pairing.cases
    )
    return viewer.comparison_page(f"{view.old} → {view.new}", view, diffs)


def _comparison_view(pairing: Pairing, shown: list[Shown]) -> ComparisonView:
    result = pairing.result
    figures = []
    scores = iter(result.scores.values())
    for cells in _report.rows(result, str):
        # The scores' rows come first.
        figures.append(FigureRow(cells, next(scores, None)))
    return ComparisonView(
        old=pairing.old.reference,
        new=pairing.new.reference,
        passed=result.passed,
        problems=result.problems,
        figures=figures,
        counts=Counter(case.change for case in pairing.cases),
        cases=[_case_row(pairing, case) for case in shown],
    )


def _case_row(pairing: Pairing, case: Shown) -> CaseRow:
    old = pairing.old.with_texts(case.old)
    new = pairing.new.with_texts(case.new)
    return CaseRow(
        case=case.case,
        change=case.change,
        moves=_report.moves(case.scores),
        input=old.input or "",
        old=Answer(old.run_id, _report.said(old), old.error is not None),
        new=Answer(new.run_id, _report.said(new), new.error is not None),
        from_run=_origin(pairing, case),
    )


def _origin(pairing: Pairing, case: Shown) -> str | None:
    """Give the id of the run that a case was made from."""
    run_id = pairing.new.runs[case.new.run_id].metadata.get(_trials.FROM_RUN)
    return None if run_id is None else as_text(run_id)


def cases(store: Store, query: RunQuery, options: Mapping[str, str]) -> CaseFile:
    """Give the lines that `spanloom cases add` would write to a new file."""
    chosen = _read(options, _CaseOptions)
    search = queryable(store).search
    if chosen.runs:
        found = []
        for run_id in chosen.runs.split(","):
            matches = search(RunQuery(project=query.project, id_prefix=run_id, limit=1))
            if not matches or matches[0].id != run_id:
                raise RunNotFoundError(f"there is no run {run_id}")
            found += matches
    else:
        newest = structs.replace(query, sort="started", limit=_MOST_RUNS_AS_CASES + 1)
        found = search(newest)[::-1]
    if len(found) > _MOST_RUNS_AS_CASES:
        advice = "narrow the filters, or use `spanloom cases add`"
        raise SettingError(f"these are more than {_MOST_RUNS_AS_CASES:,} runs; {advice}")

    made, refusals = cases_from_runs(load_runs(store, found), keep_answer=chosen.keep_answer)
    added = new_cases([], made)
    notes = [f"{counted(len(added), 'case')}."]
    if len(added) < len(made):
        notes.append(f"Left out {counted(len(made) - len(added), 'run')} with a repeated input.")
    if refusals:
        notes.append(f"Left out {counted(len(refusals), 'run')}; first, {refusals[0]}.")
    withheld = sum(map(is_withheld, added))
    if withheld:
        notes.append(f"Part of the input of {counted(withheld, 'case')} was masked or cut.")
    return CaseFile(json_lines(added).decode(), notes)


SCREENS = [
    Screen(name=view.__name__, view=view)
    for view in (experiments, comparison, comparison_file, cases)
]
