"""Locks that a forked child can still use."""

import importlib
import os
import sys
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
        self._renew()
        self._before_fork = before_fork
        self._patience = patience
        _locks[id(self)] = self

    def _renew(self) -> None:
        self._depth, self._made_under = 0, threading.get_ident
        self._lock = threading.RLock()

    def acquire(self, timeout: float) -> bool:
        while (lock := self._lock).acquire(timeout=timeout):
            if lock is self._lock:
                # After gevent's monkey-patch, a native lock would let every greenlet in.
                if self._depth or self._made_under is threading.get_ident:
                    self._depth += 1
                    return True
                self._renew()
            lock.release()
        return False

    def __enter__(self) -> None:
        self.acquire(-1)

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        self._depth -= 1
        self._lock.release()


def _acquire_all() -> None:
    with guard("preparing for a fork"):
        # An app's thread may be loading our code, for which a child would wait for ever.
        for name, module in sys.modules.copy().items():
            if name.startswith("spanloom") and getattr(module.__spec__, "_initializing", False):
                importlib.import_module(name)
        for lock in alive(_locks):
            _hold(lock)


def _hold(lock: ForkLock) -> None:
    if lock.acquire(lock._patience):
        _forking.held.append(lock)
        if lock._before_fork:
            lock._before_fork()


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _renew_all() -> None:
    held = set(_forking.held)
    _release_all()
    for lock in set(alive(_locks)) - held:
        lock._renew()


def in_forked_child(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_renew_all
    )
