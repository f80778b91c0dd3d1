"""Apply scorers to a run, and keep the cost of their model calls apart from that run's."""

import contextlib
import contextvars
import math
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

import spanloom
from spanloom import MemorySink, Run, SettingError, Span, StoreError
from spanloom.adapter import Attr, OpenSpan, RunOptions, is_disabled, mask, open_span, watch_calls
from spanloom.reports import Totals, Tree, totals
from spanloom.stores import assemble
from spanloom_evals._cases import JUDGED_RUN, input_of
from spanloom_evals._scorers import Scorer
from spanloom_evals._trials import (
    CASE_METADATA,
    EXPECTED,
    EXPERIMENT,
    JUDGED_EXPERIMENT,
    Grade,
    output_of,
)
from spanloom_evals._workers import Workers

JUDGED_BY = "Judged by "
"""How the comment of a score begins if a model gave it."""
FLUSH_SECONDS = 60.0


class Grades(Struct):
    """By the name of each scorer, what it gave or what it raised."""

    given: dict[str, Grade] = {}
    errors: dict[str, str] = {}


class Limit:
    """`max_cost`, over the model calls of tasks and scorers together."""

    def __init__(self, max_cost: float | None, spent_before: float = 0.0) -> None:
        self._budget = None
        self._left = math.inf
        if max_cost is not None:
            if type(max_cost) not in (int, float) or not 0 <= max_cost < math.inf:
                raise SettingError(f"max_cost must be a number of dollars, not {max_cost!r}")
            self._left = max(max_cost - spent_before, 0.0)
            self._budget = spanloom.budget(usd=self._left)

    def in_force(self) -> contextlib.AbstractContextManager[object]:
        return self._budget or contextlib.nullcontext()

    @property
    def is_reached(self) -> bool:
        return self._budget is not None and self._budget.spent_usd >= self._left


class Recorder:
    """Records runs that can be read as soon as they end, whatever the store and its delay."""

    def __init__(self, *, is_stored: bool) -> None:
        # Before any thread starts, or one could send its call while another still sets this up.
        watch_calls()
        self._memory = MemorySink(max_runs=None)
        self._options = RunOptions(
            sinks=[self._memory],
            default_sinks="always" if is_stored else "never",
            always_sampled=True,
        )

    def start(self, name: str, **start: Any) -> OpenSpan:
        span = open_span("run", name, options=self._options, **start)
        with span.as_current():
            if spanloom.current_run_id() is None:
                cause = "SPANLOOM_DISABLED is set" if is_disabled() else "this is untraced"
                raise SettingError(f"{cause}, so nothing could be recorded")
        return span

    def take(self, span: OpenSpan) -> Run:
        """Read the run of a span that has ended, and forget it."""
        self._options.flush(FLUSH_SECONDS)
        events = self._memory.events(span.run_id)
        if not events:
            raise StoreError(f"run {span.run_id[:8]} was dropped before it could be scored")
        self._memory.delete([span.run_id])
        return assemble(events)


class Grader:
    def __init__(self, workers: Workers, limit: Limit) -> None:
        self._workers = workers
        self._limit = limit
        self._recorder = Recorder(is_stored=False)
        self.costs: list[Totals] = []
        """What each use of a scorer that calls a model has cost."""

    def grade(self, run: Run, scorers: list[Scorer], values: Mapping[str, Any]) -> Grades:
        """Call each scorer with the `values` it takes. One that the limit stops is left out."""
        grades = Grades()
        if not scorers:
            return grades
        root = self._recorder.start("scorers")
        names = {}
        with root.running():
            for scorer in scorers:
                span = open_span("custom", scorer.name)
                names[span.id] = scorer.name
                with span.running():
                    self._apply(scorer, {**values, "run": run}, grades)

        tree = Tree(self._recorder.take(root).spans)
        for top in tree.children(tree.root):
            calls = [span for span, _ in tree.walk(top) if span.kind == "model"]
            if calls and top.id in names:
                self._account_for(calls, names[top.id], run, grades)
        return grades

    def _apply(self, scorer: Scorer, values: Mapping[str, Any], grades: Grades) -> None:
        try:
            result = self._workers.result_of(scorer.call(values))
            grades.given[scorer.name] = scorer.read(result)
        except Exception as error:
            grades.errors[scorer.name] = mask(f"{type(error).__name__}: {error}")

    def _account_for(self, calls: list[Span], name: str, run: Run, grades: Grades) -> None:
        """Store the cost of a scorer's calls, and say in its score which model gave that."""
        if self._limit.is_reached and any(call.status == "blocked" for call in calls):
            grades.given.pop(name, None)
            grades.errors.pop(name, None)
        models = sorted({call.model or call.name for call in calls if call.status == "ok"})
        if models and name in grades.given:
            grade = grades.given[name]
            comment = f"{JUDGED_BY}{', '.join(models)}"
            if grade.comment:
                comment += f": {grade.comment}"
            grades.given[name] = Grade(grade.score, comment)

        calls = [call for call in calls if call.status != "blocked"]
        if calls:
            self.costs.append(totals(calls))
            # In an empty context, or a budget would be charged for these calls again.
            contextvars.Context().run(_store_cost, calls, name, run)


def _store_cost(calls: list[Span], name: str, judged: Run) -> None:
    """Store a judge's calls as a run of their own, which has no user, session or experiment.

    It has no content either, since that would outlive the erasure of the judged run.
    """
    metadata = {JUDGED_RUN: judged.id}
    if EXPERIMENT in judged.metadata:
        metadata[JUDGED_EXPERIMENT] = judged.metadata[EXPERIMENT]
    root = open_span(
        "run",
        f"judge {name}",
        metadata=metadata,
        started_at=calls[0].started_at,
        options=RunOptions(always_sampled=True),
    )
    for call in calls:
        # By the reply's id, a call that a framework has also stored is billed once.
        attrs = {key: value for key, value in call.attrs.items() if key == Attr.RESPONSE_ID}
        span = open_span("model", call.name, parent=root, attrs=attrs, started_at=call.started_at)
        span.end(
            status=call.status,
            model=call.model,
            usage=call.usage,
            billing=call.billing,
            duration_ms=call.duration_ms,
        )
    root.end()


def stored_values(run: Run) -> dict[str, Any]:
    """Give a scorer's arguments for a run that is read from a store."""
    attrs = run.spans[0].attrs
    return {
        "input": input_of(run),
        "output": output_of(run),
        "expected": attrs.get(EXPECTED),
        "metadata": attrs.get(CASE_METADATA, run.metadata),
    }
