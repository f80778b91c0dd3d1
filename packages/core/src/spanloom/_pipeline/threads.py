"""Our own threads."""

import contextvars
import threading
from collections.abc import Callable

from spanloom._safety.muting import muted


def start_thread(name: str, work: Callable[[], None]) -> None:
    context = contextvars.Context()
    context.run(muted.set, True)
    threading.Thread(target=context.run, args=(work,), name=name, daemon=True).start()
