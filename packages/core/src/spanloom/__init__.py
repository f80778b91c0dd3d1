"""Traces of AI agents: one tree, the right status, the right dollars.

Call `spanloom.autolog()` to begin.

PYTEST_DONT_REWRITE: pytest would otherwise warn when this is imported before it starts.
"""

import atexit as _atexit
from typing import Any as _Any

import lazy_loader as _lazy_loader

from spanloom._flush import flush  # noqa: F401 (A signal handler may be the first to call it.)
from spanloom._safety import process as _process
from spanloom._values import environment as _environment

# The names are in `__init__.pyi`.
_load, _, _names = _lazy_loader.attach_stub(__name__, __file__)
__all__ = ["PRICES_AS_OF", *_names]

# The app may remove a secret from its environment before the first span.
_environment.note()


def __getattr__(name: str) -> _Any:
    if name == "PRICES_AS_OF":
        from spanloom._calls.prices import catalog

        return catalog.as_of()
    if name not in _names:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _load(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_names})


@_atexit.register
def _at_exit() -> None:
    """Finish what has been loaded. Registered now, it runs after the app's own exit handlers."""
    _process.is_exiting = True
    if _process.has_loaded("spanloom._plugins.adapters"):
        from spanloom._plugins.adapters import warn_of_obstacles

        warn_of_obstacles()
    if _process.has_loaded("spanloom._record.unfinished"):
        from spanloom._record.unfinished import finish

        finish()
