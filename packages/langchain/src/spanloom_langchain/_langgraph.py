"""All that we read of LangGraph, which may not be installed. Its private names stay in this file.

Its exceptions and commands are known by their names. A callback gets nothing that tells a graph
from a chain, or an agent from a graph, and a pause at a breakpoint reaches only the handlers in
the graph's own config. The frame that runs the graph has all of this, so `Graph` reads that.
tests/adapters/langchain/test_graphs.py fails when LangGraph changes it.
"""

import importlib.metadata
import sys
from types import FrameType
from typing import Any

from spanloom.adapter import Attr, guarded, warn_once

_RUNNERS = ("Pregel.stream", "Pregel.astream")
_ANNOUNCERS = ("CallbackManager.on_chain_start", "AsyncCallbackManager.on_chain_start")
_SENDS = "__pregel_tasks"
_BREAKPOINTS = ("interrupt_before", "interrupt_after")

_STATUSES = {
    "GraphInterrupt": "paused",
    "GraphDrained": "cancelled",
    "NodeCancelledError": "cancelled",
    "GraphBubbleUp": "ok",
}


class Graph:
    """One invocation of a compiled graph."""

    __slots__ = ("_compiled", "_frame", "is_react_agent")

    def __init__(self, frame: FrameType) -> None:
        arguments = frame.f_locals
        self._compiled = arguments["self"]
        self._frame: FrameType | None = None
        for name in _BREAKPOINTS:
            if arguments.get(name) or getattr(self._compiled, f"{name}_nodes", None):
                self._frame = frame
        self.is_react_agent = self._made_by("agent", "create_react_agent.")

    @classmethod
    @guarded
    def starting(cls) -> "Graph | None":
        """Within `on_chain_start`, return the graph that is starting, if the chain is one."""
        frame = sys._getframe(1).f_back
        while frame is not None and frame.f_code.co_qualname not in _ANNOUNCERS:
            frame = frame.f_back
        caller = frame and frame.f_back
        if caller is None or caller.f_code.co_qualname not in _RUNNERS:
            return None
        return cls(caller)

    def _body(self, node: object) -> Any:
        return getattr(self._compiled.nodes.get(node), "bound", None)

    def _made_by(self, node: object, factory: str) -> bool:
        function = getattr(self._body(node), "func", None)
        return getattr(function, "__qualname__", "").startswith(factory)

    def has_as_node(self, node: object, inner: "Graph") -> bool:
        """Whether `inner` is this node, and not something that the node's code calls."""
        return self._body(node) is inner._compiled

    @property
    def is_swarm(self) -> bool:
        branches = getattr(getattr(self._compiled, "builder", None), "branches", {})
        return "route_to_active_agent" in branches.get("__start__", ())

    def supervisor_of(self, node: object) -> str | None:
        """Return the agent that a node reports to, if it is a worker in langgraph-supervisor."""
        if not self._made_by(node, "_make_call_agent."):
            return None
        return next((to for source, to in self._compiled.builder.edges if source == node), None)

    def release(self) -> None:
        """Let go of the frame. It holds the run's id, by which this very object is kept."""
        self._frame = None

    @guarded
    def breakpoint(self) -> tuple[str, list[str]] | None:
        """Return the kind of breakpoint that stopped the graph, and the nodes that wait to run."""
        if self._frame is None:
            return None
        loop: Any = self._frame.f_locals.get("loop")
        if not hasattr(loop, "status"):
            warn_of_change("the loop of a graph", "a pause at a breakpoint is recorded as an end")
            return None
        if loop.status not in _BREAKPOINTS or not loop.tasks:
            return None
        waiting = [task.name for task in loop.tasks.values() if not task.writes]
        # Older versions of LangGraph still list the tasks that have just run.
        waiting = waiting or self._triggered_nodes(loop)
        if not waiting:
            return None
        return loop.status, list(dict.fromkeys(waiting))

    def _triggered_nodes(self, loop: Any) -> list[str]:
        nodes: list[str] = []
        for channel in loop.updated_channels:
            nodes += self._compiled.trigger_to_nodes.get(channel, ())
        if _SENDS in loop.updated_channels:
            nodes += [send.node for send in loop.channels[_SENDS].get()]
        return nodes


def warn_of_change(missing: str, consequence: str) -> None:
    """Say once that this version of LangGraph keeps something where we cannot find it."""
    version = importlib.metadata.version("langgraph")
    warn_once(f"cannot find {missing} in LangGraph {version}, so {consequence}")


def outcome(error: BaseException) -> str | None:
    """Return the status for an exception of LangGraph's that is no failure."""
    for cls in type(error).__mro__:
        if cls.__name__ in _STATUSES and cls.__module__.startswith("langgraph"):
            return _STATUSES[cls.__name__]
    return None


def _pending(interrupt: BaseException) -> Any:
    return interrupt.args[0] if interrupt.args else ()


def question_of(interrupt: BaseException) -> Any:
    """Return what an interrupt asks: one value, a list of several, or None."""
    questions = [getattr(each, "value", each) for each in _pending(interrupt)]
    if len(questions) == 1:
        return questions[0]
    return questions or None


def interrupt_attrs(interrupt: BaseException) -> dict[str, Any]:
    """Return attrs with the id by which a resume names the question that it answers."""
    ids = [each.id for each in _pending(interrupt) if hasattr(each, "id")]
    return {Attr.INTERRUPT_ID: ids[0]} if len(ids) == 1 else {}


def continues_thread(graph_input: object) -> bool:
    """Whether a graph's input resumes its thread, and asks nothing new."""
    return graph_input is None or _is_command(graph_input)


def without_defaults(graph_input: Any) -> Any:
    """Reduce a `Command` to what the caller filled in, such as the answer that resumes a pause."""
    if not _is_command(graph_input):
        return graph_input
    filled = {}
    for name in "resume", "update", "goto":
        value = getattr(graph_input, name)
        is_default = value is None or (type(value) is tuple and not value)
        if not is_default:
            filled[name] = value
    return filled


def jump_targets(output: Any) -> list[str]:
    """Return the nodes of the graph above to which a tool's `Command` passes control."""
    if not _is_command(output) or output.graph != output.PARENT:
        return []
    goto = output.goto if isinstance(output.goto, list | tuple) else [output.goto]
    nodes = (getattr(each, "node", each) for each in goto)
    return list(dict.fromkeys(n for n in nodes if isinstance(n, str) and n != "__end__"))


def _is_command(value: object) -> bool:
    return type(value).__name__ == "Command" and type(value).__module__.startswith("langgraph")
