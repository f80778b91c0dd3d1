"""Where nothing is recorded."""

import contextvars

muted = contextvars.ContextVar("spanloom_muted", default=False)
"""Also true while we call the app's code: a sink, an anonymizer or a `__repr__` may be traced."""
