"""Wrap the methods through which an app hands off work."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from spanloom._plugins.import_hooks import after_import
from spanloom._safety.guard import guard

Method = Callable[..., Any]

_MARK = "_spanloom_carries_context"


def wrap_method(cls: type, name: str, make_wrapper: Callable[[Method], Method]) -> None:
    """Replace a method with `make_wrapper(method)`, unless that is done already."""
    method = getattr(cls, name)
    if not getattr(method, _MARK, False):
        setattr(cls, name, _marked(method, make_wrapper))


def wrap_setter(cls: type, name: str, make_wrapper: Callable[[Method], Method]) -> None:
    """Like `wrap_method`, for the setter of a property."""
    attribute = getattr(cls, name)
    if not getattr(attribute.fset, _MARK, False):
        setattr(cls, name, attribute.setter(_marked(attribute.fset, make_wrapper)))


def _marked(method: Method, make_wrapper: Callable[[Method], Method]) -> Method:
    wrapper = functools.wraps(method)(make_wrapper(method))
    setattr(wrapper, _MARK, True)
    return wrapper


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Call `patch` with a module now, or else once the app has imported it."""

    def apply(find: Callable[[str], ModuleType]) -> None:
        with guard(f"following work through {name}"):
            patch(find(name))

    if sys.modules.get(name) is None:
        after_import(name, lambda: apply(sys.modules.__getitem__))
    else:
        # This waits if another thread is still importing it.
        apply(importlib.import_module)
