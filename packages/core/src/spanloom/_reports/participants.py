"""Who acts in a run, and on whose behalf each span was begun."""

from typing import Literal, NamedTuple

from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run
from spanloom._schema.span import Span

TOOL_KINDS = ("tool", "retriever")
_WORK_KINDS = ("model", "node", "handoff", *TOOL_KINDS)


class Actor(NamedTuple):
    kind: Literal["user", "orchestrator", "agent", "model", "tool"]
    name: str


class Participants:
    """The actors of one run, as its diagrams draw them."""

    def __init__(self, run: Run) -> None:
        self.tree = Tree(run.spans)
        self.handed_to: set[str] = set()
        """The agent spans that a handoff, and not a plain call, put in charge."""
        self.handed_on: set[str] = set()
        """The agent spans that passed the work on for good, and so return nothing."""
        self._agent_spans: dict[str | None, Span | None] = {}
        self._callers: dict[str | None, Span | None] = {}
        self._find_enclosing_spans()
        self._follow_handoffs(run)

        leaders = self._leaders(run)
        self.leading = {span.id for span in leaders}
        """The agent spans that talk to the user themselves."""
        self.first = Actor("agent", leaders[0].name) if leaders else _orchestrator(run)
        """Who takes the question."""
        self.last = Actor("agent", leaders[-1].name) if leaders else self.first
        """Who gives the answer."""

    def agent(self, span: Span) -> Actor:
        """Return the innermost agent around a span."""
        around = self._agent_spans[span.id]
        return self.own(around) if around else self.first

    def caller(self, span: Span) -> Actor:
        """Return the innermost agent or tool around a span."""
        around = self._callers[span.id]
        return self.own(around) if around else self.first

    def own(self, span: Span) -> Actor:
        """Return the actor that an agent, handoff or tool span stands for."""
        if span.kind == "handoff":
            return _target_of(span)
        if span.kind in TOOL_KINDS:
            return Actor("tool", span.name)
        # A delegation and the agent in it are one actor, even where their names differ.
        outer = self._agent_spans[span.id]
        if outer and outer.kind == "handoff":
            return _target_of(outer)
        return Actor("agent", span.name)

    def is_transfer(self, handoff: Span) -> bool:
        """Tell whether a handoff is over at once. A delegation holds the sub-agent's work."""
        return handoff.status == "ok" and not self.tree.children(handoff)

    def _find_enclosing_spans(self) -> None:
        for span, _ in self.tree.walk():
            parent = self.tree.by_id.get(span.parent_id or "")
            self._agent_spans[span.id] = self._agent_spans.get(span.parent_id)
            self._callers[span.id] = self._callers.get(span.parent_id)
            if parent and parent.kind in ("agent", "handoff"):
                self._agent_spans[span.id] = parent
            if parent and parent.kind in ("agent", "handoff", *TOOL_KINDS):
                self._callers[span.id] = parent

    def _follow_handoffs(self, run: Run) -> None:
        awaited: set[str] = set()
        for span in run.spans:
            outer = self._agent_spans[span.id]
            is_in_handoff = outer is not None and outer.kind == "handoff"
            if span.kind == "handoff" and self.is_transfer(span):
                awaited.add(_target_of(span).name)
                if outer:
                    self.handed_on.add(outer.id)
            elif span.kind == "agent" and (span.name in awaited or is_in_handoff):
                awaited.discard(span.name)
                self.handed_to.add(span.id)

    def _leaders(self, run: Run) -> list[Span]:
        """List the outermost agents, if all the work is the first one's or is handed on by it."""
        outer = [span for span in run.spans if self._agent_spans[span.id] is None]
        agents = [span for span in outer if span.kind == "agent"]
        # A node that holds an agent only passes the work to it.
        holders = {above.id for agent in agents for above in self.tree.ancestors(agent)}
        for span in outer:
            is_holder = span.kind == "node" and span.id in holders
            if span.kind in _WORK_KINDS and not is_holder:
                return []
        if all(agent.id in self.handed_to or agent.name == agents[0].name for agent in agents):
            return agents
        return []


def _orchestrator(run: Run) -> Actor:
    named = run.spans[0].attrs.get(Attr.ORCHESTRATOR)
    return Actor("orchestrator", named if type(named) is str else run.name)


def _target_of(handoff: Span) -> Actor:
    to = handoff.attrs.get(Attr.TO)
    return Actor("agent", to if to and isinstance(to, str) else handoff.name)
