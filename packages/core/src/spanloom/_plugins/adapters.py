"""Switch adapters on and off. None is attached before its framework is imported."""

import sys
from collections.abc import Iterable
from typing import Any

from spanloom._patches import after_import
from spanloom._plugins.registry import collect, failures, note_failure
from spanloom._plugins.specs import Adapter
from spanloom._safety.guard import guard, warn_once
from spanloom._schema.errors import SettingError

enabled: dict[str, dict[str, Any]] = {}
"""The options of each enabled adapter."""
attached: dict[str, Adapter] = {}
asked_for: set[str] = set()
"""Those that the app enabled, unlike those that only a test is watching through."""
_waiting: set[tuple[str, str]] = set()


def installed() -> dict[str, Adapter]:
    """Return the adapters of all plug-ins, by name."""
    return {each.name: each for each in collect("spanloom_adapters") if isinstance(each, Adapter)}


def is_enabled(name: str) -> bool:
    """Tell whether `autolog()` has switched on the adapter of this name."""
    return name in enabled


def choose(names: Iterable[str] | None, options: Iterable[str] = ()) -> list[Adapter]:
    """Return the named adapters, or all, and those that they require.

    A missing adapter, or an option that none has, gets a warning.
    """
    known = installed()
    accepted = {option for adapter in known.values() for option in adapter.options}
    for option in set(options) - accepted:
        warn_once(f"autolog(): no installed adapter has the option {option}")
    if names is None:
        names = known
    elif isinstance(names, str):
        names = [names]
    wanted = list(names)
    chosen: set[str] = set()
    for name in wanted:
        if not isinstance(name, str):
            raise SettingError(f"adapters must be a list of names, not of {type(name).__name__}")
        adapter = known.get(name.replace("_", "-"))
        if adapter is not None:
            chosen.add(adapter.name)
            wanted += [each for each in adapter.requires if each not in wanted]
        elif name not in failures:
            warn_once(f"no adapter named {name} is installed; found: {', '.join(known) or 'none'}")
    return [adapter for adapter in known.values() if adapter.name in chosen]


def enable(adapter: Adapter, options: dict[str, Any]) -> None:
    """Attach an adapter now, or as soon as its framework is imported."""
    own = {name: value for name, value in options.items() if name in adapter.options}
    enabled[adapter.name] = enabled.get(adapter.name, {}) | own
    for module in modules_of(adapter):
        if module not in sys.modules and (adapter.name, module) not in _waiting:
            _waiting.add((adapter.name, module))
            after_import(module, lambda: _attach(adapter))
    if _is_imported(adapter):
        _attach(adapter)


def modules_of(adapter: Adapter) -> tuple[str, ...]:
    return adapter.module, *adapter.other_modules


def _is_imported(adapter: Adapter) -> bool:
    return any(module in sys.modules for module in modules_of(adapter))


def _attach(adapter: Adapter) -> None:
    if adapter.name not in enabled:
        return
    try:
        adapter.attach(**enabled[adapter.name])
    except Exception as error:
        note_failure(adapter.name, error)
        del enabled[adapter.name]
    else:
        attached[adapter.name] = adapter
        warn_of_obstacles()


def disable(adapter: Adapter) -> None:
    enabled.pop(adapter.name, None)
    attached.pop(adapter.name, None)
    asked_for.discard(adapter.name)
    # It may have been attached by hand, so it is detached in any case.
    if _is_imported(adapter) and adapter.name not in failures:
        with guard(f"detaching {adapter.name}"):
            adapter.detach()


def obstacles() -> dict[str, str]:
    """Return the reason for each attached adapter that would record nothing."""
    found = {}
    for name, adapter in list(attached.items()):
        with guard(f"diagnosing {name}"):
            reason = adapter.diagnose and adapter.diagnose()
            if reason:
                found[name] = reason
    return found


def warn_of_obstacles() -> None:
    for reason in obstacles().values():
        warn_once(reason)
