"""Entry points are found once, and loaded on first need. Each fails alone."""

import functools
from collections.abc import Callable
from importlib import metadata
from typing import Any

import pluggy

from spanloom._plugins import builtin
from spanloom._plugins.specs import Hooks
from spanloom._safety.guard import guard, warn_once

RETIRED_PACKAGE = "spanloom-clients"
"""The core does its work now, so a copy that is left installed would record each call twice."""


def _find() -> list[metadata.EntryPoint]:
    """Find our entry points. `metadata.entry_points` would parse every package's, and is slow."""
    found: dict[str, metadata.EntryPoint] = {}
    for package in metadata.distributions():
        is_plugin = "[spanloom]" in (package.read_text("entry_points.txt") or "")
        if is_plugin and package.name != RETIRED_PACKAGE:
            for point in package.entry_points.select(group="spanloom"):
                found.setdefault(point.name, point)
    return [found[name] for name in sorted(found)]


entry_points: list[metadata.EntryPoint] = []
with guard("finding plug-ins"):
    entry_points = _find()

failures: dict[str, str] = {}
"""For each plug-in or adapter that does not work, the reason."""


def note_failure(name: str, error: BaseException) -> None:
    failures[name] = f"{type(error).__name__}: {error}"
    warn_once(f"the plug-in {name} failed, and is left out: {failures[name]}")


@functools.cache
def _manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("spanloom")
    manager.add_hookspecs(Hooks)
    manager.register(builtin, "spanloom")
    for point in entry_points:
        try:
            manager.register(point.load(), point.name)
        except (Exception, SystemExit) as error:
            note_failure(point.name, error)
            manager.unregister(name=point.name)
    return manager


def _call(hook: str, read: Callable[[Any], list[Any]], arguments: dict[str, Any]) -> list[Any]:
    """Call each implementation of `hook`, and join the items that `read` finds in the results."""
    results = []
    # pluggy's own call would let one plug-in's exception stop the rest.
    for each in getattr(_manager().hook, hook).get_hookimpls():
        try:
            wanted = [arguments[name] for name in each.argnames]
            result = each.function(*wanted)
            results += read(result or ())
        except Exception as error:
            note_failure(each.plugin_name, error)
    return results


def collect(hook: str, **arguments: Any) -> list[Any]:
    """The items that the implementations of `hook` return, the built-in ones first."""
    return _call(hook, list, arguments)


def collect_mapping(hook: str) -> dict[str, Any]:
    """Join the mappings that the implementations of `hook` return. The last one wins."""
    return dict(_call(hook, lambda result: list(dict(result).items()), {}))


def extensions(adapter: str) -> list[Any]:
    """List what other plug-ins offer to the named adapter."""
    return collect("spanloom_extensions", adapter=adapter)
