"""Wrap each framework's tools once it is imported.

The wrappers stay, since an adapter or another library may wrap the same method after us. Outside a
replay they only pass each call on.
"""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from types import ModuleType

from spanloom_replay._process.tools import calls, functions, langchain
from spanloom_replay._protocol import Abilities, SessionProtocol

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


@contextlib.contextmanager
def answering(session: SessionProtocol) -> Iterator[None]:
    """Have the session answer this process's tool calls, for the length of a block."""
    _wrap_on_import()
    with functions.intercepted(), calls.asking(session):
        yield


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
        original = getattr(owner, name, None)
        if original is None:
            calls.warn_of_missing(module, path)
        else:
            setattr(owner, name, functools.wraps(original)(wrap(original)))


def abilities() -> Abilities:
    """Say which tool calls this process would intercept, for the request that it is sending."""
    if not calls.sessions:
        return Abilities()
    return Abilities(
        tools=(*calls.intercepted, *functions.names),
        deferred_tools=tuple(calls.deferred),
        has_langchain=langchain.is_loaded(),
        is_in_agent=langchain.is_in_agent(),
    )
