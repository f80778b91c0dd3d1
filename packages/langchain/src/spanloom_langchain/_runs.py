"""LangChain's runs and their spans, shared by all handlers so that none is recorded twice."""

import functools
import weakref
from typing import Any
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config

from spanloom.adapter import Attr, OpenSpan, RunOptions, open_span, snapshot, status_of
from spanloom_langchain import _langgraph
from spanloom_langchain._langgraph import Graph

_PAUSED_BY = "paused_by"
_FRAMEWORK_METADATA = (
    "langgraph_",
    "ls_",
    "lc_",
    "checkpoint_",
    "thread_id",
    "versions",
    "__handoff_",
)
_FRAMEWORK_TAGS = ("seq:", "graph:", "map:", "langsmith:", "branch:", "condition:")
_MOST_FRAMEWORK_KEYS = 1000

_seen_framework_keys: set[str] = set()
# A WeakKeyDictionary would hash and compare each UUID in Python code.
_runs: "dict[int, tuple[RecordedRun, weakref.ref[UUID]]]" = {}


class ChainRun:
    """A LangChain run that is starting.

    An extension is a function of one of these. It may change `kind`, `name`, `attrs` and
    `hidden`, add to `end_attrs` until the run ends, and keep what it likes in `memo`.
    """

    hidden = False
    paused = False
    """Set this to end the run as paused, although LangChain reports a normal end."""
    _handlers: tuple[object, ...] = ()

    def __init__(
        self,
        kind: str,
        name: str,
        parent: "ChainRun | None",
        tags: list[str],
        metadata: dict[str, Any],
    ) -> None:
        self.kind = kind
        self.name = name
        self.parent = parent
        self.tags = tags
        self.metadata = metadata
        self.attrs: dict[str, Any] = {}
        self.end_attrs: dict[str, Any] = {}
        self.memo: dict[Any, Any] = {}

    @staticmethod
    def find(run_id: UUID | None) -> "ChainRun | None":
        """Return the run with this id of LangChain's, if a handler has seen it."""
        return find_run(run_id)

    def is_first_for(self, handler: object) -> bool:
        """Whether this run, and not one above it, is where an explicit handler was passed."""
        return self.parent is None or handler not in self.parent._handlers


class RecordedRun(ChainRun):
    """A run as the adapter sees it: with its span, and its place among graphs and agents."""

    parent: "RecordedRun | None"
    span: OpenSpan | None = None
    """None while the run is hidden."""
    anchor: OpenSpan | None = None
    """Its own span, or else the nearest above it. What starts within the run goes under this."""
    agent: str | None = None
    """The name of the agent that is at work, or else that of the outermost span."""
    is_in_agent = False
    is_top_graph = False
    graph: Graph | None = None
    """The graph that this run is, until it ends."""
    within: Graph | None = None
    """For a node and the chains in it, the graph whose node it is."""
    reports_to: str | None = None
    """For a supervisor's worker, the agent that takes over when it ends."""
    request: Any = None
    """For a model call, its `Request`, until it ends."""
    has_ended = False
    _held_content: tuple[Any, Any] | None = None
    """The input and details that the span's start went without."""

    def start(self, run_id: UUID, handler: object) -> None:
        """Take the run's place under its parent, and let it be found by its id."""
        self._handlers = (handler,)
        parent = self.parent
        if parent is not None:
            self.anchor = parent.anchor
            self.agent = parent.agent
            self.is_in_agent = parent.is_in_agent
        # LangChain holds a run's id for as long as the run can report anything, and no longer.
        key = run_id.int
        _runs[key] = self, weakref.ref(run_id, functools.partial(_runs.pop, key))

    def add_handler(self, handler: object) -> None:
        self._handlers += (handler,)

    def was_started_by(self, handler: object) -> bool:
        return self._handlers[0] is handler

    def open(
        self,
        input: Any,
        details: Any,
        model: str | None,
        options: RunOptions | None,
        holds_content: bool,
    ) -> None:
        """Open the run's span. With `holds_content`, its input and details wait for its end."""
        parent = self.parent
        tags = None
        if parent is None:
            tags = [tag for tag in self.tags if not tag.startswith(_FRAMEWORK_TAGS)] or None
        session_id = None if self.kind == "node" else self.metadata.get("thread_id")
        inherited = parent.metadata if parent else ()
        added_keys = set(self.metadata).difference(_seen_framework_keys, inherited)
        own = added_keys and _own_metadata(self.metadata, added_keys)
        if own:
            details = (details or {}) | {Attr.METADATA: own}
            if parent is None:
                session_id = own.get("langfuse_session_id") or own.get("session_id") or session_id
        if holds_content:
            self._held_content = snapshot(input), snapshot(details)
            input = details = None
        self.span = self.anchor = open_span(
            self.kind,
            self.name,
            parent=self.anchor,
            input=input,
            attrs=self.attrs,
            details=details,
            model=model,
            session_id=session_id,
            tags=tags,
            options=options,
        )
        if self.kind == "agent" or self.agent is None:
            self.agent = self.name
            self.is_in_agent = self.kind == "agent"

    def close(self, **ending: Any) -> None:
        """End the run, with the arguments of `OpenSpan.end`. A second call does nothing."""
        if self.has_ended:
            return
        self.has_ended = True
        if self.paused or "error" in ending:
            self._settle_pause(ending)
        if self.parent and (self.paused or self.is_top_graph):
            self.parent.paused = self.paused
        if self.span is not None:
            if self._held_content:
                input, details = self._held_content
                ending["input"] = ending.get("input") or input
                ending["details"] = (details or {}) | ending.get("details", {})
            self.span.end(name=self.name, attrs=self.end_attrs, **ending)
        if self.graph:
            self.graph.release()
        self.request = self.graph = self._held_content = None

    def _settle_pause(self, ending: dict[str, Any]) -> None:
        """Decide whether the run ends as paused, and add to `ending` what that needs."""
        error = ending.get("error")
        if isinstance(error, BaseException):
            self.paused = status_of(error) == "paused"
            if self.paused:
                ending["details"] = {Attr.QUESTION: _langgraph.question_of(error)}
                self.end_attrs |= _langgraph.interrupt_attrs(error)
        elif "langgraph_node" in self.metadata and _PAUSED_BY not in self.end_attrs:
            # Within a graph a pause travels as an exception, so the app's code has caught it.
            self.paused = False
        elif self.paused:
            ending["status"] = "paused"

    def leave_graph(self, graph: Graph) -> None:
        """Note that the graph has stopped at a breakpoint, or hands back to its supervisor."""
        stop = graph.breakpoint()
        if stop is not None:
            kind, waiting = stop
            self.paused = True
            self.end_attrs[_PAUSED_BY] = kind
            self.end_attrs[Attr.HINT] = f"The graph stopped at {kind}. Next: {', '.join(waiting)}"
        elif self.reports_to:
            self.hand_off(self.reports_to, {})

    def hand_off(self, target: str, attrs: dict[str, Any]) -> None:
        """Record a handoff that has no run of its own."""
        if self.anchor:
            attrs = {Attr.FROM: self.agent, Attr.TO: target, **attrs}
            open_span("handoff", target, parent=self.anchor, attrs=attrs).end()


def _own_metadata(metadata: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    """Return the app's entries among `keys`, and remember the others as the framework's."""
    own = {key: metadata[key] for key in keys if not str(key).startswith(_FRAMEWORK_METADATA)}
    if len(_seen_framework_keys) < _MOST_FRAMEWORK_KEYS:
        _seen_framework_keys.update(keys.difference(own))
    return own


def find_run(run_id: UUID | None) -> RecordedRun | None:
    found = _runs.get(run_id.int) if run_id else None
    return found[0] if found else None


def run_numbered(number: int) -> RecordedRun | None:
    """Find a run by `UUID.int`, which can be held without keeping the run alive."""
    found = _runs.get(number)
    return found[0] if found else None


def current_span() -> OpenSpan | None:
    """Return the span of the LangChain run within which the caller works."""
    config = var_child_runnable_config.get()
    run_id = getattr(config and config.get("callbacks"), "parent_run_id", None)
    found = _runs.get(run_id.int) if run_id else None
    return found[0].anchor if found else None
