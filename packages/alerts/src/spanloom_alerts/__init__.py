"""`spanloom alerts`: rules on the stored runs, and messages that say why one has fired."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Alert", "firing"]

if TYPE_CHECKING:
    from spanloom_alerts._state import Alert, firing
else:
    # A traced app finds this plug-in too, and must not pay for loading it.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("spanloom_alerts._state"), name)
