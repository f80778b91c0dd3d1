"""Which nodes or agents account for a change in cost and time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from spanloom._reports.stories import ms_between
from spanloom._runs.totals import totals
from spanloom._runs.tree import Tree, owners
from spanloom._schema.run import Run
from spanloom._schema.span import Span

_Owner = str | None
_Stretch = tuple[float, float]
# Starts and durations come from different clocks, so a step can seem to begin a little early.
_SLACK_MS = 0.05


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
    """How long it was at work itself. Branches that ran at once count once."""
    effect_ms: float | None
    """Its part of the change in the run's time. The parts add up to that change."""


def change(old: float | None, new: float | None, complete: bool = True) -> Change:
    if old is None or new is None or not complete:
        return Change(old, new, None)
    return Change(old, new, round(new - old, 12))


def owner_keys(tree: Tree) -> dict[str, str | None]:
    """Name the node, or else the agent, that each span belongs to, by its id."""
    nodes = owners(tree, "node")
    agents = owners(tree, "agent")
    keys = {span_id: nodes[span_id] or agents[span_id] for span_id in nodes}
    # A graph's own time is nobody's, so that a root under a new name changes nothing.
    keys[tree.root.id] = None
    return keys


def shares(old: Run, new: Run) -> list[Share]:
    """Share out the change between two runs. The largest in cost is first, and then in time."""
    before = _Work(old)
    after = _Work(new)
    have_ended = old.duration_ms is not None and new.duration_ms is not None
    effects = _effects(before, after) if have_ended else {}
    found = []
    for key in before.spans | after.spans:
        was = totals(before.spans[key])
        now = totals(after.spans[key])
        share = Share(
            key=key,
            cost_usd=change(was.cost_usd, now.cost_usd, was.cost_complete and now.cost_complete),
            duration_ms=change(round(before.busy[key], 3), round(after.busy[key], 3)),
            effect_ms=round(effects.get(key, 0), 3) if have_ended else None,
        )
        found.append(share)
    return sorted(found, key=lambda s: (-abs(s.cost_usd.change or 0), -abs(s.effect_ms or 0)))


class _Work:
    """The spans and the time of one run, by their owner."""

    def __init__(self, run: Run) -> None:
        self._tree = Tree(run.spans)
        self._keys = owner_keys(self._tree)
        self._stretches = {span.id: self._stretch(span) for span in run.spans}
        self.spans: defaultdict[_Owner, list[Span]] = defaultdict(list)
        for span in run.spans:
            self.spans[self._keys[span.id]].append(span)
        self.busy = self._busy()
        """How long each was at work, apart from the nodes and agents inside it."""
        self.critical = self._critical()
        """Its time on the critical path: the chain of steps that the run's end waited for."""
        self.parallel = self._parallel()
        """Those that ran beside others, and so may have delayed nothing."""

    def _stretch(self, span: Span) -> _Stretch:
        start = ms_between(self._tree.root.started_at, span.started_at)
        return start, start + (span.duration_ms or 0)

    def _busy(self) -> defaultdict[_Owner, float]:
        own: defaultdict[_Owner, list[_Stretch]] = defaultdict(list)
        for span, _ in self._tree.walk():
            gaps = own[self._keys[span.id]]
            start, end = self._stretches[span.id]
            inside = [self._stretches[child.id] for child in self._tree.children(span)]
            for first, last in _union(inside):
                gaps.append((start, min(first, end)))
                start = max(start, last)
            gaps.append((start, end))
        busy: defaultdict[_Owner, float] = defaultdict(float)
        for key, stretches in own.items():
            busy[key] = math.fsum(end - start for start, end in _union(stretches))
        return busy

    def _critical(self) -> defaultdict[_Owner, float]:
        """Go back from the end, and give each moment to the child that ended last before it."""
        critical: defaultdict[_Owner, float] = defaultdict(float)
        stack = [(self._tree.root, *self._stretches[self._tree.root.id])]
        while stack:
            span, start, moment = stack.pop()
            own = moment - start
            children = self._tree.children(span)
            for child in sorted(children, key=lambda child: -self._stretches[child.id][1]):
                first, last = self._stretches[child.id]
                first = max(first, start)
                last = min(last, moment)
                if first < last:
                    stack.append((child, first, last))
                    own -= last - first
                    moment = first
            critical[self._keys[span.id]] += own
        return critical

    def _parallel(self) -> set[_Owner]:
        beside: set[str] = set()
        for span, _ in self._tree.walk():
            beside.update(self._overlapping(self._tree.children(span)))
            if span.parent_id in beside:
                beside.add(span.id)
        return {self._keys[span_id] for span_id in beside}

    def _overlapping(self, siblings: list[Span]) -> Iterator[str]:
        reached = -math.inf
        longest = ""
        for span in siblings:
            start, end = self._stretches[span.id]
            if start < reached - _SLACK_MS:
                yield span.id
                yield longest
            if end > reached:
                reached = end
                longest = span.id


def _union(stretches: Iterable[_Stretch]) -> list[_Stretch]:
    """Join the stretches that overlap, and drop the empty ones."""
    found: list[_Stretch] = []
    for start, end in sorted(stretches):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        elif start < end:
            found.append((start, end))
    return found


def _effects(old: _Work, new: _Work) -> dict[_Owner, float]:
    """Work out each owner's part of the change in the run's time. The rest stands under None."""
    found: dict[_Owner, float] = {}
    for key in {*old.busy, *new.busy} - {None}:
        # To join or leave the critical path is no change of its own.
        least, most = sorted((0, new.busy[key] - old.busy[key]))
        found[key] = min(max(new.critical[key] - old.critical[key], least), most)
    total = math.fsum(new.critical.values()) - math.fsum(old.critical.values())

    # A branch that overtakes another delays the run only by its lead.
    excess = math.fsum(found.values()) + new.critical[None] - old.critical[None] - total
    parallel = found.keys() & (old.parallel | new.parallel)
    branches = [key for key in parallel if found[key] * excess > 0]
    claimed = math.fsum(found[key] for key in branches)
    for key in branches:
        found[key] *= max(1 - excess / claimed, 0)
    found[None] = total - math.fsum(found.values())
    return found
