"""gevent's monkey-patch breaks the import locks of any other thread, so ours rest meanwhile."""

import functools
import sys

from spanloom._export import pool
from spanloom._patches import after_import
from spanloom._safety.guard import guarded

_EVENTS = "gevent.events"
_LONGEST_WAIT_SECONDS = 10.0


@guarded
def _on_event(event: object) -> None:
    stage, module = type(event).__name__, getattr(event, "module_name", None)
    if stage == "GeventWillPatchModuleEvent" and module in ("thread", "_thread"):
        pool.retire(_LONGEST_WAIT_SECONDS)
    elif stage == "GeventDidPatchModuleEvent" and module == "threading" and pool.scheduled:
        pool.wake_by(0.0, jobs=len(pool.scheduled))


def _subscribe() -> None:
    sys.modules[_EVENTS].subscribers.append(_on_event)


@functools.cache
def watch() -> None:
    if _EVENTS in sys.modules:
        _subscribe()
    else:
        after_import(_EVENTS, _subscribe)
