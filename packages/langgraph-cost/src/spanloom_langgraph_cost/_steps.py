"""A run as a table of node executions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spanloom import Run, Span
from spanloom.adapter import Attr
from spanloom.reports import Tree, busy_ms, owners, totals


@dataclass(frozen=True)
class Step:
    """One execution of a node. A figure that is not known is None.

    Tokens and `cost` count the node's own model calls, so the steps add up to the run.
    `inclusive_cost` adds those of the nodes inside it.
    """

    node: str
    step: int | None
    attempt: int
    status: str
    latency_ms: float | None
    calls: int
    tokens_in: int | None
    tokens_out: int | None
    cost: float | None
    cost_complete: bool
    inclusive_cost: float | None
    inclusive_cost_complete: bool
    span_id: str


@dataclass(frozen=True)
class NodeTotal:
    """All executions of one node. `latency_ms` is the time during which any of them ran."""

    node: str
    executions: int
    latency_ms: float | None
    calls: int
    tokens_in: int | None
    tokens_out: int | None
    cost: float | None
    cost_complete: bool
    inclusive_cost: float | None
    inclusive_cost_complete: bool


class _Figures:
    """Works out the figures that a `Step` and a `NodeTotal` share."""

    def __init__(self, run: Run) -> None:
        tree = Tree(run.spans)
        self.paths = owners(tree, "node")
        self._is_whole = not (run.losses.events or run.losses.contents or run.status == "lost")
        self._own_calls: defaultdict[str, list[Span]] = defaultdict(list)
        self._calls_within: defaultdict[str, list[Span]] = defaultdict(list)
        for span in run.spans:
            if span.kind != "model" and span.billing is None:
                continue
            nodes = [each for each in tree.ancestors(span) if each.kind == "node"]
            if nodes:
                self._own_calls[nodes[0].id].append(span)
            for node in nodes:
                self._calls_within[node.id].append(span)

    def of(self, executions: Sequence[Span]) -> dict[str, Any]:
        """Return the figures of some executions of one node, by the names of their fields."""
        own = totals(call for each in executions for call in self._own_calls[each.id])
        inclusive = totals(call for each in executions for call in self._calls_within[each.id])
        return {
            "node": self.paths[executions[0].id] or "",
            "latency_ms": busy_ms(executions),
            "calls": own.calls,
            "tokens_in": own.usage.input_tokens if own.usage else None,
            "tokens_out": own.usage.output_tokens if own.usage else None,
            "cost": own.cost_usd,
            "cost_complete": own.cost_complete and self._is_whole,
            "inclusive_cost": inclusive.cost_usd,
            "inclusive_cost_complete": inclusive.cost_complete and self._is_whole,
        }


class Trace:
    """A run, with its `steps` in start order and its `nodes` most expensive first."""

    def __init__(self, run: Run) -> None:
        self.run = run
        figures = _Figures(run)
        self.steps: list[Step] = []
        by_path: defaultdict[str | None, list[Span]] = defaultdict(list)
        for span in run.spans:
            if span.kind != "node":
                continue
            by_path[figures.paths[span.id]].append(span)
            step = Step(
                step=span.attrs.get(Attr.STEP),
                attempt=span.attrs.get(Attr.ATTEMPT, 1),
                status=span.status,
                span_id=span.id,
                **figures.of([span]),
            )
            self.steps.append(step)
        nodes = [NodeTotal(executions=len(each), **figures.of(each)) for each in by_path.values()]
        self.nodes = sorted(nodes, key=lambda total: -(total.cost or 0))

    def _repr_html_(self) -> str:
        return self.run._repr_html_()

    def __repr__(self) -> str:
        return f"<Trace of run {self.run.id}: {self.run.status}, {len(self.steps)} steps>"
