"""Score runs that are already stored, and measure how often people agree with the scores."""

import functools
import hashlib
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from msgspec import Struct, structs

from spanloom import Mark, Run, RunSummary, Score, Store, StoreError
from spanloom.stores import load_runs, score_event
from spanloom_evals._cases import JUDGED_RUN
from spanloom_evals._grader import FLUSH_SECONDS, JUDGED_BY, Grader, Limit, stored_values
from spanloom_evals._scorers import Scorer
from spanloom_evals._trials import Grade, output_of, total_cost, was_cut_off
from spanloom_evals._workers import Job, Workers


class Sample(NamedTuple):
    """Which runs to score: a share of them, or at most so many."""

    share: float = 1.0
    most: int | None = None


class ScorerError(Struct, frozen=True):
    run_id: str
    scorer: str
    error: str


class Agreement(Struct, frozen=True):
    """On how many of the runs that have both a scorer and people said the same."""

    scorer: str
    other: str
    """The name of a score that no model gave, such as a thumb."""
    agreed: int
    runs: int


class Judged(Struct, kw_only=True):
    scored: int = 0
    """The runs that got a score."""
    without_answer: int = 0
    left: int = 0
    """The runs that the cost limit left unscored."""
    errors: list[ScorerError] = []
    cost_usd: float | None = 0.0
    cost_complete: bool = True
    agreement: list[Agreement] = []


def judge_runs(
    found: Iterable[tuple[Store, RunSummary]],
    scorers: list[Scorer],
    sample: Sample,
    max_cost: float | None,
    concurrency: int,
) -> Judged:
    """Give each run that answered the scores that it lacks, in the store that it comes with."""
    workers = Workers(concurrency)
    limit = Limit(max_cost)
    grader = Grader(workers, limit)
    result = Judged()
    lock = threading.Lock()

    def score(store: Store, summary: RunSummary) -> None:
        if limit.is_reached:
            workers.stop()
            return
        with lock:
            run = next(load_runs(store, [summary]), None)
            if run is None:
                result.left -= 1
                return
        lacking = _lacking(run, scorers)
        with limit.in_force():
            grades = grader.grade(run, lacking, stored_values(run))
        events = [_event(run, name, grade) for name, grade in grades.given.items()]
        with lock:
            if events:
                store.emit(events)
                if not store.flush(FLUSH_SECONDS):
                    raise StoreError("the store did not confirm that it has a score")
                result.scored += 1
            result.errors += [ScorerError(run.id, *each) for each in grades.errors.items()]
            if len(grades.given) + len(grades.errors) == len(lacking):
                result.left -= 1

    wanted = [each for each in found if _is_wanted(each[1], scorers, sample.share)]
    jobs: list[Job] = []
    for store, summary in sorted(wanted, key=lambda each: _lot(each[1])):
        if len(jobs) == sample.most:
            break
        # A run without an answer is never scored, so it must not take up a place in every sample.
        if any(map(_has_answer, load_runs(store, [summary]))):
            jobs.append(functools.partial(score, store, summary))
        else:
            result.without_answer += 1
    result.left = len(jobs)
    workers.run(jobs, "Scoring")
    result.cost_usd, result.cost_complete = total_cost(grader.costs)
    return result


def _is_wanted(run: RunSummary, scorers: list[Scorer], share: float) -> bool:
    if run.status != "ok" or JUDGED_RUN in run.metadata:
        return False
    return _lot(run) < share and bool(_lacking(run, scorers))


def _has_answer(run: Run) -> bool:
    return not was_cut_off(run) and output_of(run) is not None


def _lacking(run: RunSummary, scorers: list[Scorer]) -> list[Scorer]:
    """List the scorers that have yet to score a run. A person's score is not a judge's."""
    lacking = []
    for scorer in scorers:
        given = _scores_named(run, scorer.name)
        if given and scorer.is_judge and _are_comments_kept(run):
            given = list(filter(_is_by_model, given))
        if not given:
            lacking.append(scorer)
    return lacking


def _are_comments_kept(run: RunSummary) -> bool:
    """Without its comment, a judge's score would look like a person's, and be paid for again."""
    return score_event(run.id, "any", True, JUDGED_BY).attrs.get("comment") == JUDGED_BY


def _scores_named(run: RunSummary, name: str) -> list[Score]:
    return [score for score in run.scores if score.name == name and score.span_id is None]


def _event(run: RunSummary, name: str, grade: Grade) -> Mark:
    """Make a score's event. The latest of a name counts, so it goes before any of a person's."""
    event = score_event(run.id, name, grade.score, grade.comment, project=run.project)
    given = _scores_named(run, name)
    if given:
        return structs.replace(event, at=given[0].at - timedelta(milliseconds=1))
    return event


def _lot(run: RunSummary) -> float:
    """Draw a number from 0 to 1 that is always the same, so that repeats choose the same runs."""
    return int(hashlib.sha256(run.id.encode()).hexdigest()[:12], 16) / 16**12


def agreement(runs: list[RunSummary], names: list[str]) -> list[Agreement]:
    """Hold the scores of these names against people's, where both are true or false."""
    judges = {score.name for run in runs for score in run.scores if _is_by_model(score)}
    both: Counter[tuple[str, str]] = Counter()
    agreed: Counter[tuple[str, str]] = Counter()
    for run in runs:
        for pair, is_same in _pairs(run, names, judges):
            both[pair] += 1
            agreed[pair] += is_same
    return [Agreement(*pair, agreed[pair], both[pair]) for pair in sorted(both)]


def _is_by_model(score: Score) -> bool:
    return (score.comment or "").startswith(JUDGED_BY)


def _pairs(
    run: RunSummary, names: list[str], judges: set[str]
) -> Iterator[tuple[tuple[str, str], bool]]:
    """Pair a run's scores. A judge's own name their model, and another scorer's come first."""
    ours: dict[str, object] = {}
    theirs: dict[str, object] = {}
    for score in run.scores:
        if score.span_id is not None or score.value not in (True, False):
            continue
        is_own = _is_by_model(score) if score.name in judges else score.name not in ours
        if score.name in names and is_own:
            ours[score.name] = score.value
        elif not _is_by_model(score):
            theirs[score.name] = score.value
    for name, value in ours.items():
        for other, other_value in theirs.items():
            if other == name or other not in names:
                yield (name, other), value == other_value
