"""Wait for this process's own writes.

Nothing has been recorded until the write path is loaded, so these functions never load it.
"""

from typing import TYPE_CHECKING

from spanloom._safety import process

if TYPE_CHECKING:
    from spanloom._schema.sinks import TraceSink

_DELIVERY = "spanloom._export.delivery"
_WAIT_SECONDS = 30.0


def flush(timeout: float | None = 10.0) -> bool:
    """Wait until everything recorded so far is stored.

    False if `timeout` seconds pass first, or if anything was dropped since the last call.
    """
    if process.has_loaded("spanloom._plugins.adapters"):
        from spanloom._plugins.adapters import warn_of_obstacles

        warn_of_obstacles()
    if not process.has_loaded(_DELIVERY):
        return True
    from spanloom._export.delivery import flush_all

    return flush_all(timeout)


def wait_for(target: "TraceSink | str") -> None:
    """Wait until one sink has what was recorded for it, so that a reader finds it."""
    if process.has_loaded(_DELIVERY):
        from spanloom._export.delivery import wait_for_target

        wait_for_target(target, _WAIT_SECONDS)
