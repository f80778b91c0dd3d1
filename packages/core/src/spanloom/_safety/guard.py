"""The one guard, which swallows a failure, counts it and warns once; and the mute switch."""

import contextlib
import contextvars
import functools
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import ParamSpec, TypeVar

from spanloom import _progress

P = ParamSpec("P")
R = TypeVar("R")

# Logging, not `warnings`: a host that turns warnings into errors must not break.
logger = logging.getLogger("spanloom")

_MAX_WARNINGS = 1000
_warned: set[Hashable] = set()
_warned_of_loss: set[str] = set()
counts: Counter[str] = Counter()
observers: list[Callable[[str, BaseException], None]] = []


def warn(message: str) -> None:
    """Log a warning, with its control characters escaped. Never raises."""
    with contextlib.suppress(Exception):
        # A model's name or an error's text must not steer the terminal, or forge a log line.
        shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in message)
        _progress.clear()
        logger.warning("spanloom: %s", shown)


def warn_once(message: str, key: Hashable = None) -> None:
    """Warn, unless the same message, or one with the same `key`, was given before."""
    key = message if key is None else key
    if key not in _warned and len(_warned) < _MAX_WARNINGS:
        _warned.add(key)
        warn(message)


def warn_of_loss(message: str) -> None:
    """Like `warn_once`, with room of its own: lesser warnings must not silence these."""
    if message not in _warned_of_loss:
        if len(_warned_of_loss) >= _MAX_WARNINGS:
            _warned_of_loss.clear()
        _warned_of_loss.add(message)
        warn(message)


def count_dropped(events: int) -> None:
    """Count events that will never be stored, so that `stats()` and `flush()` say so."""
    counts["dropped_events"] += events


def report(action: str, error: BaseException) -> None:
    """Count a swallowed failure. Its message may hold user data, so only debug logs show it."""
    with contextlib.suppress(Exception):
        counts["internal_errors"] += 1
        for observe in observers:
            observe(action, error)
        logger.debug("%s failed", action, exc_info=error)
        warn_once(
            f"{action} failed with {type(error).__name__}, so traces may be incomplete. "
            "Set the 'spanloom' logger to DEBUG for the traceback.",
            key=action,
        )


@contextlib.contextmanager
def guard(action: str) -> Iterator[None]:
    """Keep a block's exception out of the app, and report it as a failure of `action`."""
    try:
        yield
    except Exception as error:
        report(action, error)


def guarded(function: Callable[P, R]) -> Callable[P, R | None]:
    """Make a function return None instead of raising. Ctrl-C still passes."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            report(getattr(function, "__qualname__", type(function).__name__), error)
            return None

    return wrapper


def guarded_async(function: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R | None]]:
    """`guarded`, for a coroutine function."""

    @functools.wraps(function)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return await function(*args, **kwargs)
        except Exception as error:
            report(function.__qualname__, error)
            return None

    return wrapper


def reset() -> None:
    _warned.clear()
    _warned_of_loss.clear()
    counts.clear()


muted = contextvars.ContextVar("spanloom_muted", default=False)
"""True where nothing is recorded: under `untraced`, and while we call the app's code.

A sink, an anonymizer or a `__repr__` may itself be traced.
"""
