"""`spanloom ui`: the live viewer, ingestion and a read API, over any store."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["create_app"]

if TYPE_CHECKING:
    from spanloom_server._app import create_app
else:
    # Finding this plug-in must not import the web framework.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("spanloom_server._app").create_app
