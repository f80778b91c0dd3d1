"""LangChain callbacks as Spanloom spans. `spanloom.autolog()` is all that most apps need."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["ChainRun", "RequestHandler", "SpanloomCallbackHandler"]

if TYPE_CHECKING:
    from spanloom_langchain._handler import SpanloomCallbackHandler
    from spanloom_langchain._request import RequestHandler
    from spanloom_langchain._runs import ChainRun
else:
    # Finding this plug-in must not import LangChain.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("spanloom_langchain._request"), name)
