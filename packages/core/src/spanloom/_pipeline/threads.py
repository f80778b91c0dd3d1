"""Our own threads."""

import contextvars
import threading
from collections.abc import Callable

muted = contextvars.ContextVar("spanloom_muted", default=False)
"""True where nothing is recorded. A sink or anonymizer that calls a model must not feed itself."""


def start_thread(name: str, work: Callable[[], None]) -> None:
    context = contextvars.Context()
    context.run(muted.set, True)
    threading.Thread(target=context.run, args=(work,), name=name, daemon=True).start()
