"""Trace one graph, without `autolog()`."""

import os
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackManager
from langgraph.pregel import Pregel

import spanloom
from spanloom.adapter import Attr, RunOptions, guarded, warn_once
from spanloom_langchain import ChainRun, SpanloomCallbackHandler
from spanloom_langgraph_cost._steps import Trace

Graph = TypeVar("Graph", bound=Pregel[Any, Any, Any, Any])

_WAIT_SECONDS = 10.0


class Tracer:
    """Keeps the last `max_runs` runs of the graphs that it instruments.

    `store` is a path, a URI or a sink that also gets every run.
    """

    def __init__(
        self, store: spanloom.TraceSink | str | os.PathLike[str] | None = None, max_runs: int = 50
    ) -> None:
        self._memory = spanloom.MemorySink(max_runs)
        sinks = [self._memory] if store is None else [self._memory, store]
        self._options = RunOptions(sinks=sinks, default_sinks="with-autolog")

    def get_trace(self, run_id: str = "last") -> Trace:
        """Return the run that started last, or the one with this id or prefix."""
        self._options.flush(_WAIT_SECONDS)
        if not spanloom.search_runs(limit=1, uri=self._memory):
            raise spanloom.RunNotFoundError(
                "this Tracer has no run yet; call instrument(graph, tracer), then invoke the graph"
            )
        return Trace(spanloom.get_run(run_id, uri=self._memory))

    def get_traces(self) -> list[Trace]:
        """Return all the runs that are kept, newest first."""
        self._options.flush(_WAIT_SECONDS)
        # One snapshot, since runs may leave the ring while we read.
        kept = spanloom.MemorySink(None)
        for summary in spanloom.search_runs(limit=None, uri=self._memory):
            kept.emit(self._memory.events(summary.id))
        found = spanloom.search_runs(limit=None, uri=kept)
        return [Trace(spanloom.get_run(summary.id, uri=kept)) for summary in found]


class _GraphHandler(SpanloomCallbackHandler):
    """Adds the graph's edges, those not taken among them."""

    def __init__(self, tracer: Tracer, topology: dict[str, Any] | None) -> None:
        super().__init__(options=tracer._options)
        self.tracer = tracer
        self._topology = topology

    @guarded
    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **given: Any) -> None:
        super().on_chain_start(serialized, inputs, run_id=run_id, **given)
        run = ChainRun.find(run_id)
        if self._topology and run and run.is_first_for(self):
            run.end_attrs[Attr.TOPOLOGY] = self._topology


def _topology(graph: Graph) -> dict[str, Any] | None:
    try:
        drawn = graph.get_graph()
    except Exception as error:
        warn_once(f"LangGraph cannot draw {graph.name} ({type(error).__name__}): no topology")
        return None
    edges = [
        {"source": edge.source, "target": edge.target, "conditional": edge.conditional}
        for edge in drawn.edges
    ]
    return {"nodes": list(drawn.nodes), "edges": edges}


def _swap_handler(graph: Graph, tracer: Tracer | None, new: list[_GraphHandler]) -> Graph:
    """Put `new` in the place of the tracer's handler, or of every tracer's.

    Copies are made, since graphs from `with_config` share these objects.
    """

    def is_old(handler: object) -> bool:
        return isinstance(handler, _GraphHandler) and tracer in (None, handler.tracer)

    config: Any = dict(graph.config or {})
    callbacks = config.pop("callbacks", None) or []
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()
        for handler in list(filter(is_old, callbacks.handlers)):
            callbacks.remove_handler(handler)
        for handler in new:
            callbacks.add_handler(handler)
    else:
        callbacks = [*(handler for handler in callbacks if not is_old(handler)), *new]
    if callbacks:
        config["callbacks"] = callbacks
    graph.config = config or None
    return graph


def _check(graph: object) -> None:
    if not isinstance(graph, Pregel):
        fix = "; call its compile() first" if hasattr(graph, "compile") else ""
        raise spanloom.SettingError(f"{type(graph).__name__} is not a compiled graph{fix}")


def instrument(graph: Graph, tracer: Tracer) -> Graph:
    """Record every later invocation of `graph`, which is also returned. No node is touched."""
    _check(graph)
    if not isinstance(tracer, Tracer):
        raise spanloom.SettingError(f"tracer must be a Tracer, not {type(tracer).__name__}")
    return _swap_handler(graph, tracer, [_GraphHandler(tracer, _topology(graph))])


def uninstrument(graph: Graph, tracer: Tracer | None = None) -> Graph:
    """Undo `instrument`, for one tracer or for all."""
    _check(graph)
    return _swap_handler(graph, tracer, [])
