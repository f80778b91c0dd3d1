"""Wrap each framework's tools once it is imported.

The wrappers stay, since an adapter or another library may wrap the same method after us. Outside a
replay they only pass each call on.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType

from spanloom.adapter import intercept_tools
from spanloom_replay._messages import Abilities, SessionProtocol
from spanloom_replay._process.tools import calls, functions

# For each module of a framework, ours. Its `WRAPPERS` has each module's attributes and wrappers.
_MODULES = {
    "langchain_core.tools.base": "langchain",
    "langchain_core.language_models.chat_models": "langchain",
    "langgraph.pregel": "langchain",
    "agents": "agents",
    "pydantic_ai": "pydantic_ai",
    "mcp": "mcp",
    "mcp.client.stdio": "mcp",
}
_LANGCHAIN_AGENTS = ("langchain_create_agent", "deepagents")


@contextlib.contextmanager
def answering(session: SessionProtocol) -> Iterator[None]:
    _wrap_on_import()
    with intercept_tools(functions.Interceptor()) as names:
        functions.names = names
        calls.sessions.append(session)
        try:
            yield
        finally:
            calls.sessions.pop()
            calls.intercepted.clear()
            calls.deferred.clear()


@functools.cache
def _wrap_on_import() -> None:
    import wrapt

    for module in _MODULES:
        wrapt.register_post_import_hook(functools.partial(_wrap, module), module)


def _wrap(module: str, imported: ModuleType) -> None:
    ours = importlib.import_module(f"{__package__}.{_MODULES[module]}")
    for path, wrap in ours.WRAPPERS[module].items():
        owner_name, _, name = path.rpartition(".")
        owner = getattr(imported, owner_name, None) if owner_name else imported
        # Without its wrapper a tool is not among the abilities, so a reply that asks for it stops.
        original = getattr(owner, name, None)
        if original is not None:
            setattr(owner, name, functools.wraps(original)(wrap(original)))


def abilities() -> Abilities:
    """Say which tool calls this process would intercept, for the request that it is sending."""
    if not calls.sessions:
        return Abilities()
    return Abilities(
        tools=(*calls.intercepted, *functions.names),
        deferred_tools=tuple(calls.deferred),
        has_langchain="langchain_core.tools.base" in sys.modules,
        is_in_agent=_is_in_a_langchain_agent(),
    )


def _is_in_a_langchain_agent() -> bool:
    module = sys.modules.get("langchain_core.runnables.config")
    config = module.var_child_runnable_config.get() if module else None
    metadata = (config or {}).get("metadata") or {}
    is_model_node = metadata.get("langgraph_node") == "model"
    return is_model_node and metadata.get("ls_integration") in _LANGCHAIN_AGENTS
