"""Cost per LangGraph node, through `spanloom.autolog()` or a `Tracer` on one graph."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["NodeTotal", "Step", "Trace", "Tracer", "instrument", "uninstrument"]

if TYPE_CHECKING:
    from spanloom_langgraph_cost._steps import NodeTotal, Step, Trace
    from spanloom_langgraph_cost._tracer import Tracer, instrument, uninstrument
else:
    # Finding this plug-in must not import LangGraph.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "_steps" if name in ("NodeTotal", "Step", "Trace") else "_tracer"
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
