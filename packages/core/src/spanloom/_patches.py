"""Wrap the methods of other libraries, without importing a library before the app does."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from spanloom._safety.guard import guard

Method = Callable[..., Any]
MakeWrapper = Callable[[Method], Method]

_wrapped: dict[tuple[type, str], tuple[Method, Method]] = {}
"""The original and the wrapper of each method."""


def after_import(name: str, action: Callable[[], object]) -> None:
    """Call `action` once the app has imported the module of this name."""
    wrapt.register_post_import_hook(lambda module: action(), name)


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Call `patch` with a module now, or else once the app has imported it."""

    def apply(module: ModuleType) -> None:
        with guard(f"wrapping {name}"):
            patch(module)

    if name not in sys.modules:
        wrapt.register_post_import_hook(apply, name)
    elif sys.modules[name] is not None:
        # This waits if another thread is still importing it.
        apply(importlib.import_module(name))


def wrap_method(cls: type, name: str, make_wrapper: MakeWrapper) -> None:
    """Replace a method with `make_wrapper(method)`, unless that is done already."""
    method = getattr(cls, name)
    wrapper = _wrapper_for(cls, name, method, make_wrapper)
    if wrapper is not None:
        setattr(cls, name, wrapper)


def wrap_setter(cls: type, name: str, make_wrapper: MakeWrapper) -> None:
    """Like `wrap_method`, for the setter of a property."""
    attribute = getattr(cls, name)
    wrapper = _wrapper_for(cls, name, attribute.fset, make_wrapper)
    if wrapper is not None:
        setattr(cls, name, attribute.setter(wrapper))


def _wrapper_for(cls: type, name: str, method: Method, make_wrapper: MakeWrapper) -> Method | None:
    """Return the wrapper that the method still lacks, if any. All threads get the same one."""
    fresh = functools.wraps(method)(make_wrapper(method))
    original, wrapper = _wrapped.setdefault((cls, name), (method, fresh))
    return wrapper if method is original else None


def unwrap_method(cls: type, name: str) -> None:
    """Put a method back. A wrapper that someone else has wrapped in turn stays."""
    original, wrapper = _wrapped.get((cls, name), (None, None))
    if getattr(cls, name) is wrapper:
        setattr(cls, name, original)
        del _wrapped[cls, name]
