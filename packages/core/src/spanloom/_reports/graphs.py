"""A story as graphs: its nodes, and its agents and tools, with the paths that were taken."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from spanloom._reports.formats import duration, money
from spanloom._reports.participants import TOOL_KINDS, Actor, Participants
from spanloom._reports.stories import Story, busy_ms, end_of
from spanloom._runs.totals import is_paid_for, totals
from spanloom._runs.tree import Tree, owners
from spanloom._schema.attrs import Attr
from spanloom._schema.span import Span

MAX_VERTICES = 150
"""Beyond this a drawing takes seconds to lay out, and cannot be read."""


class Vertex(Struct, frozen=True, kw_only=True):
    kind: str
    name: str
    inside: int | None
    """The vertex whose subgraph holds this one."""
    span_ids: list[str]
    """Empty for a node that was never reached."""
    status: str | None
    """That of the last visit."""
    failures: int
    cost_usd: float | None
    """Of the calls that it made itself, as in the cost table."""
    cost: str
    time_ms: float
    time: str


class Edge(Struct, frozen=True):
    source: int
    target: int
    count: int
    inferred: bool
    """Several nodes ran in the step before, and the trace does not say which one led here."""


class Graph(Struct, frozen=True):
    of: str
    vertices: list[Vertex]
    edges: list[Edge]
    left_out: int


class _Key(NamedTuple):
    kind: str
    name: str


_START = _Key("start", "start")
_END = _Key("end", "end")


class _GraphBuilder:
    """Collects the visits, calls and edges of a graph, by the keys of its vertices."""

    def __init__(self) -> None:
        self.visits: defaultdict[_Key, list[Span]] = defaultdict(list, {_START: []})
        self.calls: defaultdict[_Key, list[Span]] = defaultdict(list)
        self.inside: dict[_Key, _Key] = {}
        self._counts: Counter[tuple[_Key, _Key]] = Counter()
        self._certain: set[tuple[_Key, _Key]] = set()

    def link(self, source: _Key, target: _Key, count: int = 1, certain: bool = True) -> None:
        for key in source, target:
            self.visits.setdefault(key, [])
        self._counts[source, target] += count
        if certain:
            self._certain.add((source, target))

    def finish(self, of: str) -> Graph:
        places = {key: index for index, key in enumerate(list(self.visits)[:MAX_VERTICES])}
        edges = []
        for (source, target), count in self._counts.items():
            if source in places and target in places:
                is_inferred = count > 0 and (source, target) not in self._certain
                edges.append(Edge(places[source], places[target], count, is_inferred))
        vertices = [self._vertex(key, places) for key in places]
        return Graph(of, vertices, edges, len(self.visits) - len(places))

    def _vertex(self, key: _Key, places: dict[_Key, int]) -> Vertex:
        spans = self.visits[key]
        total = totals(self.calls[key])
        outer = self.inside.get(key)
        busy = busy_ms(spans) if spans else None
        return Vertex(
            kind=key.kind,
            name=spans[0].name if outer else key.name,
            inside=places.get(outer) if outer else None,
            span_ids=[span.id for span in spans],
            status=spans[-1].status if spans else None,
            failures=sum(span.status == "error" for span in spans),
            cost_usd=total.cost_usd,
            cost=money(total.cost_usd, total.cost_complete) if total.has_spent else "",
            time_ms=busy or 0,
            time=duration(busy),
        )


def graphs(story: Story) -> list[Graph]:
    """Draw the graph of agents, and that of nodes if there are any. The more telling is first."""
    agents = _agent_graph(story)
    if not any(span.kind == "node" for run in story for span in run.spans):
        return [agents]
    nodes = _node_graph(story)
    is_agentic = not any(vertex.kind == "orchestrator" for vertex in agents.vertices)
    return [agents, nodes] if is_agentic else [nodes, agents]


def _agent_graph(story: Story) -> Graph:
    builder = _GraphBuilder()

    for run in story:
        cast = Participants(run)
        if run is story[0]:
            builder.link(_START, _key_of(cast.first))
        if cast.first.kind == "orchestrator":
            builder.visits[_key_of(cast.first)].append(cast.tree.root)
        for span in run.spans:
            if span.kind != "model" and is_paid_for(span):
                payer = cast.own(span) if span.kind in ("agent", *TOOL_KINDS) else cast.agent(span)
                builder.calls[_key_of(payer)].append(span)
            if span.kind == "model":
                builder.calls[_key_of(cast.agent(span))].append(span)
            elif span.kind == "handoff":
                builder.link(_key_of(cast.agent(span)), _key_of(cast.own(span)))
            elif span.kind in ("agent", *TOOL_KINDS):
                builder.visits[_key_of(cast.own(span))].append(span)
                if span.id not in cast.leading and span.id not in cast.handed_to:
                    builder.link(_key_of(cast.caller(span)), _key_of(cast.own(span)))
        if run.status == "ok":
            builder.link(_key_of(cast.last), _END)
    return builder.finish("agents")


def _key_of(actor: Actor) -> _Key:
    return _Key(actor.kind, actor.name)


def _node_graph(story: Story) -> Graph:
    builder = _GraphBuilder()
    for run in story:
        _NodeWalk(builder, Tree(run.spans), resumed=run is not story[0]).draw()
    return builder.finish("nodes")


class _NodeWalk:
    """Links the nodes of each graph invocation, step to step."""

    def __init__(self, builder: _GraphBuilder, tree: Tree, resumed: bool) -> None:
        self._builder = builder
        self._tree = tree
        self._resumed = resumed
        self._paths = owners(tree, "node")
        # By span id: the innermost node that is or holds the span.
        self._outer: dict[str | None, Span | None] = {}
        # By node span id: the innermost nodes with which its subgraph ended.
        self._exits: dict[str, list[_Key]] = {}

    def _key(self, span: Span) -> _Key:
        return _Key("node", self._paths[span.id] or "")

    def draw(self) -> None:
        invocations: defaultdict[str | None, list[Span]] = defaultdict(list)
        for span, _ in self._tree.walk():
            outer = self._outer.get(span.parent_id)
            self._outer[span.id] = span if span.kind == "node" else outer
            if span.kind == "node":
                self._builder.visits[self._key(span)].append(span)
                invocations[span.parent_id].append(span)
                if outer:
                    self._builder.inside[self._key(span)] = self._key(outer)
            elif is_paid_for(span) and outer:
                self._builder.calls[self._key(span)].append(span)
        # Inner graphs first, since an edge out of a subgraph leaves from its last node.
        for parent_id, nodes in reversed(invocations.items()):
            self._invocation(self._tree.by_id.get(parent_id or "", self._tree.root), nodes)

    def _invocation(self, parent: Span, nodes: list[Span]) -> None:
        """Link the nodes of one call of a graph. That may be a subgraph, within a node."""
        builder = self._builder
        outer = self._outer.get(nodes[0].parent_id)
        steps = [_last_attempts(step) for step in _steps(nodes)]
        declared = set(_declared_edges(parent.attrs.get(Attr.TOPOLOGY)))
        for span in steps[0]:
            if outer:
                builder.link(self._key(outer), self._key(span))
            elif not self._resumed:
                builder.link(_START, self._key(span))
        for before, after in itertools.pairwise(steps):
            self._link_steps(before, after, declared)
        exits = [key for span in steps[-1] for key in self._exits_of(span)]
        if outer:
            # A node may call several graphs, and goes on from the end of each.
            self._exits[outer.id] = list(dict.fromkeys([*self._exits.get(outer.id, ()), *exits]))
            return
        if parent.status == "ok":
            for key in exits:
                builder.link(key, _END)
        self._add_untaken(declared)

    def _exits_of(self, span: Span) -> list[_Key]:
        return self._exits.get(span.id) or [self._key(span)]

    def _link_steps(
        self, before: list[Span], after: list[Span], declared: set[tuple[str, str]]
    ) -> None:
        """Link each node of a step to those of the step before that may have led to it."""
        exits: defaultdict[str, Counter[_Key]] = defaultdict(Counter)
        for span in before:
            exits[span.name].update(self._exits_of(span))
        counts = Counter(span.name for span in after)
        for span in {span.name: span for span in after}.values():
            known = _joined(span) or {name for name in exits if (name, span.name) in declared}
            sources = [name for name in exits if name in known]
            certain = bool(sources) or len(exits) == 1
            for name in sources or exits:
                for key, count in exits[name].items():
                    self._builder.link(key, self._key(span), max(count, counts[span.name]), certain)

    def _add_untaken(self, declared: set[tuple[str, str]]) -> None:
        """Add the edges that the graph declares, so that those not taken show too."""
        ends = {"__start__": _START, "__end__": _END}
        for pair in sorted(declared):
            source, target = (ends.get(name, _Key("node", name)) for name in pair)
            if source not in self._builder.inside.values():
                self._builder.link(source, target, 0, certain=False)


def _steps(nodes: list[Span]) -> list[list[Span]]:
    """Group nodes by the framework's step. Without one, nodes that overlap share a step."""
    steps = [[nodes[0]]]
    busy_until = end_of(nodes[0])
    for before, span in itertools.pairwise(nodes):
        if Attr.STEP in span.attrs:
            is_same_step = span.attrs[Attr.STEP] == before.attrs.get(Attr.STEP)
        else:
            is_same_step = span.started_at < busy_until
        if not is_same_step:
            steps.append([])
        steps[-1].append(span)
        busy_until = max(busy_until, end_of(span))
    return steps


def _last_attempts(step: list[Span]) -> list[Span]:
    """Drop the attempts that were tried again, since their edge is taken only once."""
    retries = Counter(span.name for span in step if span.attrs.get(Attr.ATTEMPT, 1) != 1)
    kept = []
    for span in step:
        if span.status == "error" and retries[span.name]:
            retries[span.name] -= 1
        else:
            kept.append(span)
    return kept or step[-1:]


def _joined(span: Span) -> set[str]:
    """Name the nodes that a join waited for. Its trigger reads `join:a+b:target`."""
    triggers = span.attrs.get(Attr.TRIGGERS)
    if not isinstance(triggers, list):
        return set()
    joins = [each for each in triggers if isinstance(each, str) and each.startswith("join:")]
    return {name for join in joins for name in join.split(":")[1].split("+")}


def _declared_edges(topology: Any) -> Iterator[tuple[str, str]]:
    if not isinstance(topology, dict) or not isinstance(topology.get("edges"), list):
        return
    for edge in topology["edges"]:
        match edge:
            case {"source": str(source), "target": str(target)}:
                yield source, target
