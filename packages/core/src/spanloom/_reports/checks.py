"""Hold a run against limits. What cannot be known to be within a limit fails it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec import Struct

from spanloom._reports.diff.shares import owner_keys, shares
from spanloom._reports.formats import counted, duration, money
from spanloom._reports.previews import error_text, line
from spanloom._runs.totals import is_fully_priced
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run
from spanloom._schema.span import Span

_MOST_NAMED = 5
_REPLAYED = {"replay_of", "forked_from"}


class Limits(Struct, frozen=True, kw_only=True):
    cost_usd: float | None = None
    tokens: int | None = None
    duration_ms: float | None = None
    calls: int | None = None
    no_errors: bool = False
    no_findings: bool = False
    baseline: Run | None = None
    increase: float = 0.0
    """How much more expensive than the baseline a run may be, as a share of it."""


class Failure(Struct, frozen=True):
    check: str
    message: str
    nodes: list[str] = []
    """The nodes or agents that are most to blame, each with its part."""


def failures(run: Run, limits: Limits) -> list[Failure]:
    return list(_Checks(run).against(limits))


def _tokens(call: Span) -> float | None:
    return call.usage.input_tokens + call.usage.output_tokens if call.usage else None


def _count(figure: float) -> str:
    return f"{figure:,.0f}"


class _Checks:
    def __init__(self, run: Run) -> None:
        self._run, self._tree = run, Tree(run.spans)
        self._owners = owner_keys(self._tree)
        # A call that a budget refused was never made.
        self._calls = [s for s in run.spans if s.kind == "model" and s.status != "blocked"]

    def against(self, limits: Limits) -> Iterator[Failure]:
        run = self._run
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
        if limits.no_errors and (run.error_count or run.status not in ("ok", "paused")):
            yield self._errors()
        for finding in run.findings if limits.no_findings else ():
            spans = [
                self._tree.by_id[each] for each in finding.span_ids if each in self._tree.by_id
            ]
            message = line(f"{finding.kind}: {finding.message}", 1000)
            yield Failure("no-findings", message, self._names(spans))

    def _name(self, span: Span) -> str:
        return line(self._owners[span.id] or span.model or span.name)

    def _names(self, spans: list[Span]) -> list[str]:
        return list(dict.fromkeys(map(self._name, spans)))[:_MOST_NAMED]

    def _unknown(self, check: str, noun: str, calls: list[Span]) -> Iterator[Failure]:
        run = self._run
        if calls:
            why = line(calls[0].cost_note or "the call has not ended", 300)
            message = f"the {noun} of {counted(len(calls), 'call')} is not known: {why}"
            yield Failure(check, message, self._names(calls))
        elif run.duration_ms is None or run.losses.events:
            why = "lost events" if run.losses.events else f"is {line(run.status)}"
            yield Failure(check, f"the {noun} is not known: the run {why}")

    def _sum(
        self,
        check: str,
        noun: str,
        limit: float,
        figure: Callable[[Span], float | None],
        words: Callable[[float], str],
    ) -> Iterator[Failure]:
        parts: defaultdict[str, float] = defaultdict(float)
        for call in self._calls:
            parts[self._name(call)] += figure(call) or 0
        if round(total := sum(parts.values()), 12) > limit:
            message = f"the {noun} is {words(total)}, over the limit of {words(limit)}"
            yield Failure(check, message, _largest(parts, words))
        yield from self._unknown(check, noun, [c for c in self._calls if figure(c) is None])

    def _time(self, limit: float) -> Iterator[Failure]:
        lasted = self._run.duration_ms
        if lasted is None:
            yield Failure("max-duration", f"the run has no end: it is {line(self._run.status)}")
        elif lasted > limit:
            own = shares(self._run, self._run)
            parts = {line(each.key): each.duration_ms.new or 0 for each in own if each.key}
            message = f"the run took {duration(lasted)}, over the limit of {duration(limit)}"
            yield Failure("max-duration", message, _largest(parts, duration))

    def _increase(self, baseline: Run, allowed: float) -> Iterator[Failure]:
        was, now = baseline.cost_usd or 0, self._run.cost_usd or 0
        if any(run.spans[0].attrs.keys() & _REPLAYED for run in (self._run, baseline)):
            yield Failure("max-increase", "a replay is not charged for the calls that it repeats")
        elif not baseline.cost_complete or baseline.duration_ms is None:
            yield Failure("max-increase", "the baseline's cost is not known in full")
        elif message := rise(was, now, allowed):
            changed = shares(baseline, self._run)
            parts = {line(each.key): each.cost_usd.change or 0 for each in changed if each.key}
            blamed = _largest(parts, lambda usd: f"+{money(usd)}")
            yield Failure("max-increase", message, blamed)
        unpriced = [call for call in self._calls if _known_cost(call) is None]
        yield from self._unknown("max-increase", "cost", unpriced)

    def _errors(self) -> Failure:
        run, tree = self._run, self._tree
        failed = [
            span
            for span in run.spans
            if span.status == "error" and all(c.status != "error" for c in tree.children(span))
        ]
        how = f"the run is {line(run.status)}"
        if run.status in ("ok", "paused"):
            how = f"the run recovered from {counted(run.error_count, 'error')}"
        elif run.cause_span_id:
            failed.insert(0, tree.by_id[run.cause_span_id])
        error = line(error_text(run.error or (failed[0].error if failed else None)), 300)
        return Failure("no-errors", f"{how}: {error}" if error else how, self._names(failed))


def rise(was: float, now: float, allowed: float) -> str | None:
    """How a cost grew, if by more than is allowed."""
    if round(now - was * (1 + allowed), 12) <= 0:
        return None
    share = f", up {now / was - 1:.1%}" if was else ""
    return f"the cost went from {money(was)} to {money(now)}{share}; {allowed * 100:g}% is allowed"


def _known_cost(call: Span) -> float | None:
    return call.cost_usd if is_fully_priced(call) else None


def _largest(parts: dict[str, float], words: Callable[[float], str]) -> list[str]:
    ranked = sorted(parts.items(), key=lambda part: -part[1])[:_MOST_NAMED]
    return [f"{name} ({words(figure)})" for name, figure in ranked if figure > 0]
