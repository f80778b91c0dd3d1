"""Hold runs against limits and a baseline. What cannot be known to be within a limit fails it."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec import Struct

from spanloom._reports.account import is_origin_of_error
from spanloom._reports.costs import Total, total_of
from spanloom._reports.diff.shares import owner_keys, shares
from spanloom._reports.formats import counted, duration, money
from spanloom._reports.previews import error_text, line
from spanloom._runs.scores import counted_scores
from spanloom._runs.totals import is_fully_priced, is_paid_for
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.span import Span
from spanloom._schema.values import is_message

_MOST_NAMED = 5
_INCREASE = "max-increase"
_REPLAYED = {"replay_of", "forked_from"}


class Limits(Struct, frozen=True, kw_only=True):
    cost_usd: float | None = None
    tokens: int | None = None
    duration_ms: float | None = None
    calls: int | None = None
    no_errors: bool = False
    no_findings: bool = False
    min_scores: dict[str, float] = {}
    """The least mean of each score. A single run fails only if it lacks the score."""
    baseline: Run | None = None
    increase: float = 0.0
    """How much more expensive than the baseline a run may be, as a share of it."""


class Failure(Struct, frozen=True):
    check: str
    message: str
    nodes: list[str] = []
    """The nodes or agents that are most to blame, each with its part."""


class Comparison(Struct, frozen=True):
    """The checked runs together, against their counterparts."""

    checked: Total
    baseline: Total
    failures: list[Failure]
    not_run: list[str]
    """The ids of the baseline's runs that no checked run matches."""


class MeanScore(Struct, frozen=True):
    """The mean of a score over the checked runs that have it, against the least that passes."""

    name: str
    mean: float | None
    runs: int
    least: float
    passed: bool


def score_of(run: RunSummary, name: str) -> float | None:
    """Give a run's latest score of this name, or else the mean of its spans'. True counts as 1."""
    numbers = {
        score.span_id: number
        for score, number, _ in counted_scores(run)
        if score.name == name and number is not None
    }
    if None in numbers:
        return numbers[None]
    return statistics.fmean(numbers.values()) if numbers else None


def mean_score(runs: Iterable[RunSummary], name: str, least: float) -> MeanScore:
    """Hold the runs' mean score against the least that passes."""
    scores = (score_of(run, name) for run in runs)
    known = [score for score in scores if score is not None]
    if not known:
        return MeanScore(name, None, 0, least, passed=False)
    mean = statistics.fmean(known)
    return MeanScore(name, mean, len(known), least, passed=round(mean - least, 12) >= 0)


def failures(run: Run, limits: Limits) -> list[Failure]:
    """List each way in which a run fails the limits."""
    return list(_Checks(run).against(limits))


class _Checks:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._tree = Tree(run.spans)
        self._owners = owner_keys(self._tree)
        # A call that a budget refused was never made.
        self._calls = [s for s in run.spans if s.kind == "model" and s.status != "blocked"]
        self._paid = self._calls + [s for s in run.spans if s.kind != "model" and is_paid_for(s)]

    def against(self, limits: Limits) -> Iterator[Failure]:
        if limits.cost_usd is not None:
            yield from self._sum("max-cost", "cost", limits.cost_usd, _known_cost, money)
        if limits.tokens is not None:
            yield from self._sum("max-tokens", "token count", limits.tokens, _tokens, _count)
        if limits.calls is not None:
            yield from self._sum("max-calls", "call count", limits.calls, lambda _: 1, _count)
        if limits.duration_ms is not None:
            yield from self._time(limits.duration_ms)
        if limits.baseline is not None:
            yield from self._increase(limits.baseline, limits.increase)
        if limits.no_errors:
            yield from self._errors()
        if limits.no_findings:
            yield from self._findings()
        for name in limits.min_scores:
            if score_of(self._run, name) is None:
                message = f"the run has no score {line(name)} that is a number, true or false"
                yield Failure("min-score", message)

    def _sum(
        self,
        check: str,
        noun: str,
        limit: float,
        figure: Callable[[Span], float | None],
        words: Callable[[float], str],
    ) -> Iterator[Failure]:
        """Hold the sum of each call's `figure` against a limit. `words` formats such a figure."""
        parts: defaultdict[str, float] = defaultdict(float)
        for call in self._spans_with(figure):
            parts[self._name(call)] += figure(call) or 0
        total = sum(parts.values())
        if round(total, 12) > limit:
            message = f"the {noun} is {words(total)}, over the limit of {words(limit)}"
            yield Failure(check, message, _largest(parts, words))
        yield from self._unknown(check, noun, figure)

    def _spans_with(self, figure: Callable[[Span], float | None]) -> list[Span]:
        return self._paid if figure is _known_cost else self._calls

    def _unknown(
        self, check: str, noun: str, figure: Callable[[Span], float | None]
    ) -> Iterator[Failure]:
        """Fail if a call lacks the figure, or if the run may have calls that are not stored."""
        run = self._run
        calls = [call for call in self._spans_with(figure) if figure(call) is None]
        if calls:
            why = line(calls[0].cost_note or "the call has not ended", 300)
            message = f"the {noun} of {counted(len(calls), 'call')} is not known: {why}"
            yield Failure(check, message, self._names(calls))
        elif run.losses.events:
            yield Failure(check, f"the {noun} is not known: the run lost events")
        elif run.duration_ms is None:
            yield Failure(check, f"the {noun} is not known: the run is {line(run.status)}")

    def _time(self, limit: float) -> Iterator[Failure]:
        lasted = self._run.duration_ms
        if lasted is None:
            yield Failure("max-duration", f"the run has no end: it is {line(self._run.status)}")
        elif lasted > limit:
            own = shares(self._run, self._run)
            parts = {line(share.key): share.duration_ms.new or 0 for share in own if share.key}
            message = f"the run took {duration(lasted)}, over the limit of {duration(limit)}"
            yield Failure("max-duration", message, _largest(parts, duration))

    def _increase(self, baseline: Run, allowed: float) -> Iterator[Failure]:
        rise = _rise(baseline.cost_usd or 0, self._run.cost_usd or 0, allowed)
        if any(run.spans[0].attrs.keys() & _REPLAYED for run in (self._run, baseline)):
            yield Failure(_INCREASE, "a replay is not charged for the calls that it repeats")
        elif not baseline.cost_complete or baseline.duration_ms is None:
            yield Failure(_INCREASE, "the baseline's cost is not known in full")
        elif rise:
            changed = shares(baseline, self._run)
            parts = {line(share.key): share.cost_usd.change or 0 for share in changed if share.key}
            yield Failure(_INCREASE, rise, _largest(parts, lambda usd: f"+{money(usd)}"))
        yield from self._unknown(_INCREASE, "cost", _known_cost)

    def _errors(self) -> Iterator[Failure]:
        run = self._run
        has_ended_well = run.status in ("ok", "paused")
        if has_ended_well and not run.error_count:
            return
        failed = [span for span in run.spans if is_origin_of_error(span, self._tree)]
        if has_ended_well:
            message = f"the run recovered from {counted(run.error_count, 'error')}"
        else:
            message = f"the run is {line(run.status)}"
            if run.cause_span_id:
                failed.insert(0, self._tree.by_id[run.cause_span_id])
        error = run.error
        if error is None and failed:
            error = failed[0].error
        said = line(error_text(error), 300)
        if said:
            message += f": {said}"
        yield Failure("no-errors", message, self._names(failed))

    def _findings(self) -> Iterator[Failure]:
        by_id = self._tree.by_id
        for finding in self._run.findings:
            spans = [by_id[span_id] for span_id in finding.span_ids if span_id in by_id]
            message = line(f"{finding.kind}: {finding.message}", 1000)
            yield Failure("no-findings", message, self._names(spans))

    def _name(self, span: Span) -> str:
        """Name the node or agent to blame for a span."""
        return line(self._owners[span.id] or span.model or span.name)

    def _names(self, spans: list[Span]) -> list[str]:
        return list(dict.fromkeys(map(self._name, spans)))[:_MOST_NAMED]


def _known_cost(call: Span) -> float | None:
    return call.cost_usd if is_fully_priced(call) else None


def _tokens(call: Span) -> float | None:
    return call.usage.input_tokens + call.usage.output_tokens if call.usage else None


def _count(figure: float) -> str:
    return f"{figure:,.0f}"


def _largest(parts: dict[str, float], words: Callable[[float], str]) -> list[str]:
    ranked = sorted(parts.items(), key=lambda part: -part[1])[:_MOST_NAMED]
    return [f"{name} ({words(figure)})" for name, figure in ranked if figure > 0]


def _rise(was: float, now: float, allowed: float) -> str | None:
    """Say how a cost grew, if by more than is allowed."""
    if round(now - was * (1 + allowed), 12) <= 0:
        return None
    share = f", up {now / was - 1:.1%}" if was else ""
    return f"the cost went from {money(was)} to {money(now)}{share}; {allowed * 100:g}% is allowed"


class Baseline:
    """Earlier runs, among which a run's counterpart is the one of the same name and input."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._cases: defaultdict[tuple[str, bytes], list[Run]] = defaultdict(list)
        for run in runs:
            self._cases[_case_of(run)].append(run)
        self._matched: dict[str, RunSummary] = {}

    def counterpart(self, run: Run) -> Run | Failure:
        """Find a run's counterpart, or say why it has none."""
        found = self._cases.get(_case_of(run), [])
        self._matched |= {each.id: each for each in found}
        if len(found) == 1:
            return found[0]
        if found:
            ids = ", ".join(each.id[:8] for each in found[:_MOST_NAMED])
            message = f"{len(found)} runs of the baseline have this name and input ({ids})"
            return Failure(_INCREASE, f"{message}; keep one, or tell them apart")
        if any(name == run.name for name, _ in self._cases):
            hint = "if it varies, name the case with start_run(input=)"
            return Failure(_INCREASE, f"no run of this name in the baseline has this input; {hint}")
        return Failure(_INCREASE, "the baseline has no run of this name")

    def compare(self, checked: list[RunSummary], allowed: float) -> Comparison:
        """Hold the checked runs' total against that of the counterparts found so far."""
        now = total_of(checked)
        was = total_of(list(self._matched.values()))
        rise = _rise(was.cost_usd or 0, now.cost_usd or 0, allowed)
        runs = [run for case in self._cases.values() for run in case]
        return Comparison(
            checked=now,
            baseline=was,
            failures=[Failure(_INCREASE, rise)] if rise and was.runs else [],
            not_run=[run.id for run in runs if run.id not in self._matched],
        )


def _case_of(run: Run) -> tuple[str, bytes]:
    """Return what a run has in common with other runs of the same case: its name and input."""
    tree = Tree(run.spans)
    span = tree.root
    # A block of the app's own has no input, so its first invocation speaks for it.
    while span.input is None and tree.children(span):
        span = tree.children(span)[0]
    given = span.input
    if given is None:
        given = tree.root.attrs.get("command", [])[1:]
    if span.kind == "model" and isinstance(given, list):
        # The instructions are what a change is likely to have changed.
        given = [m for m in given if is_message(m) and m["role"] not in ("system", "developer")]
    return run.name, msgspec.json.encode(given, order="deterministic")
