"""Which nodes or agents account for a change in cost and time."""

from collections import defaultdict

from msgspec import Struct

from spanloom._reports.stories import busy_ms
from spanloom._runs.totals import totals
from spanloom._runs.tree import Tree, owners
from spanloom._schema.run import Run
from spanloom._schema.span import Span


class Change(Struct, frozen=True):
    """`change` is None unless both figures are known in full."""

    old: float | None
    new: float | None
    change: float | None


class Share(Struct, frozen=True):
    key: str | None
    """A node's path, or outside any node, an agent's name."""
    cost_usd: Change
    duration_ms: Change
    """Its own time, without that of the nodes and agents inside it."""


def change(old: float | None, new: float | None, complete: bool = True) -> Change:
    known = old is not None and new is not None and complete
    return Change(old, new, round((new or 0) - (old or 0), 12) if known else None)


def owner_keys(tree: Tree) -> dict[str, str | None]:
    nodes, agents = owners(tree, "node"), owners(tree, "agent")
    # A graph's own time is nobody's, so that a root under a new name changes nothing.
    return {key: nodes[key] or agents[key] for key in nodes} | {tree.root.id: None}


def _by_owner(run: Run) -> tuple[dict[str | None, list[Span]], dict[str | None, float]]:
    keys = owner_keys(tree := Tree(run.spans))
    spans: defaultdict[str | None, list[Span]] = defaultdict(list)
    times: defaultdict[str | None, float] = defaultdict(float)
    for span in run.spans:
        spans[key := keys[span.id]].append(span)
        times[key] += max((span.duration_ms or 0) - (busy_ms(tree.children(span)) or 0), 0)
    return spans, times


def shares(old: Run, new: Run) -> list[Share]:
    """The largest change in cost first, then in time."""
    (old_spans, old_times), (new_spans, new_times) = _by_owner(old), _by_owner(new)
    found = []
    for key in {**old_spans, **new_spans}:
        was, now = totals(old_spans[key]), totals(new_spans[key])
        cost = change(was.cost_usd, now.cost_usd, was.cost_complete and now.cost_complete)
        found.append(Share(key, cost, change(round(old_times[key], 3), round(new_times[key], 3))))
    return sorted(
        found, key=lambda s: (-abs(s.cost_usd.change or 0), -abs(s.duration_ms.change or 0))
    )
