"""Locks that a forked child can still use."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from spanloom._safety.guard import guard

T = TypeVar("T")


class _Forking(threading.local):
    def __init__(self) -> None:
        self.held: list[ForkLock] = []


_locks: "weakref.WeakValueDictionary[int, ForkLock]" = weakref.WeakValueDictionary()
_forking = _Forking()


def alive(registry: "weakref.WeakValueDictionary[Any, T]") -> list[T]:
    """The values. Iterating over them would fail if another thread added one."""
    return [each for reference in registry.valuerefs() if (each := reference()) is not None]


class ForkLock:
    """A re-entrant lock that `fork()` waits for, so no child inherits half-done work.

    `before_fork` runs with the lock held.
    """

    def __init__(self, before_fork: Callable[[], None] | None = None, patience: float = 5) -> None:
        self._lock = threading.RLock()
        self._before_fork = before_fork
        self._patience = patience
        _locks[id(self)] = self

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


def _acquire_all() -> None:
    with guard("preparing for a fork"):
        # The import lock comes first: its holder may go on to take a store's lock.
        for lock in sorted(alive(_locks), key=lambda lock: lock is not IMPORTS):
            if lock._lock.acquire(timeout=lock._patience):
                _forking.held.append(lock)
                if lock._before_fork:
                    lock._before_fork()


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop()._lock.release()


def _renew_all() -> None:
    held = set(_forking.held)
    _release_all()
    for lock in set(alive(_locks)) - held:
        lock._lock = threading.RLock()


def in_forked_child(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


IMPORTS = ForkLock(patience=30)
"""Held by our threads while they import: a child would wait for ever on a half-loaded module."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_renew_all
    )
