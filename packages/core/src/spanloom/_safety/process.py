"""The state of this process: what it has loaded, and whether it runs on gevent or is exiting."""

import sys

is_exiting = False
"""Whether our exit handler has begun. Nobody waits for what is recorded after it."""


def has_loaded(name: str) -> bool:
    """Tell whether a module has been imported to its end."""
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)


def is_patched() -> bool:
    """Whether gevent has patched this process, in which an import then holds up every request."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_anything_patched())


def may_be_patched_later() -> bool:
    """Whether gevent is imported and has patched nothing, as while gunicorn preloads an app."""
    return "gevent" in sys.modules and not is_patched()
