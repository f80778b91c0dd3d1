"""What an adapter needs to turn a framework's callbacks into spans."""

from typing import Any as _Any

import lazy_loader as _lazy_loader

import spanloom as _spanloom

# The names are in `adapter.pyi`.
_load, __dir__, __all__ = _lazy_loader.attach_stub("spanloom", __file__)


def __getattr__(name: str) -> _Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = _load(name)
    # lazy_loader keeps what it loads in the package, where this name does not belong.
    vars(_spanloom).pop(name, None)
    return found
