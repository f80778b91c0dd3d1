"""Whether this process runs on gevent."""

import sys


def is_patched() -> bool:
    """Whether gevent has patched this process, in which an import then holds up every request."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_anything_patched())


def may_be_patched_later() -> bool:
    """Whether gevent is imported and has patched nothing, as while gunicorn preloads an app."""
    return "gevent" in sys.modules and not is_patched()
