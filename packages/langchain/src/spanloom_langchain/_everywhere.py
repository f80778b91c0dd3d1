"""The process-wide handler."""

import functools
from contextvars import ContextVar
from typing import Any

from langchain_core.tracers.context import register_configure_hook

from spanloom_langchain._handler import SpanloomCallbackHandler

_handler = SpanloomCallbackHandler()
_handler._options = None


@functools.cache
def _register() -> None:
    # A variable's default reaches every thread, where a value that is set would not.
    variable: ContextVar[Any] = ContextVar("spanloom_langchain", default=_handler)
    register_configure_hook(variable, True, SpanloomCallbackHandler)


def switch(on: bool, show_plumbing: bool = False) -> None:
    """LangChain cannot unregister a hook. Switched off, the handler starts no new run."""
    _handler._starts_runs, _handler._show_plumbing = on, show_plumbing
    if on:
        _register()
