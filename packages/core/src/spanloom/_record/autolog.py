"""The one call that starts recording."""

import importlib
from collections.abc import Iterable
from typing import Any

from spanloom._plugins import adapters as registry
from spanloom._plugins import uris
from spanloom._record import wire
from spanloom._safety import process
from spanloom._safety.guard import guarded
from spanloom._settings import settings, watchers

_WRITE_PATH = (
    "spanloom._record.blocks",
    "spanloom._record.calls",
    "spanloom._calls.prices.calculation",
)


def autolog(
    disable: bool = False, *, adapters: Iterable[str] | None = None, **options: Any
) -> list[str]:
    """Record every installed framework, or those in `adapters`, in all threads.

    Returns the names of the adapters that are now enabled. `options` go to the adapters that
    know them. Calling it again is harmless.
    """
    if settings.is_disabled():
        return []
    chosen = registry.choose(adapters, options)
    for adapter in chosen:
        if disable:
            registry.disable(adapter)
        else:
            registry.enable(adapter, options)
            registry.asked_for.add(adapter.name)
    if options.get("replayable") is not None:
        settings.current.is_replayable = bool(options["replayable"])
    if disable and not registry.enabled:
        settings.current.is_replayable = True
        wire.stop_watching()
    if not disable:
        wire.watch_calls()
        # This fixes where "./spanloom.db" is.
        _load_ahead(settings.default_targets())
    return sorted(registry.enabled)


@guarded
def _load_ahead(targets: Iterable[object]) -> None:
    """Import now what the first run would, while the app is still starting.

    Later, an import would hold up a request, and the app's other threads could see a module that is
    half made. A program that shows no sign of calling a model yet is spared the time.
    """
    # A recorder calls `autolog()` in the middle of an import, which ours might lead back to.
    if watchers.recorder:
        return
    is_ready = bool(registry.attached) or process.is_patched()
    if is_ready or settings.chosen_tracking_uri():
        for target in targets:
            if isinstance(target, str):
                uris.load_sink_ahead(target)
    if is_ready:
        for module in _WRITE_PATH:
            importlib.import_module(module)
