"""Locks and random ids that a forked child can still use."""

import importlib
import os
import random
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from spanloom._safety import process
from spanloom._safety.guard import guard

T = TypeVar("T")


class _Forking(threading.local):
    def __init__(self) -> None:
        self.held: list[ForkLock] = []


_locks: "weakref.WeakValueDictionary[int, ForkLock]" = weakref.WeakValueDictionary()
_forking = _Forking()


def alive(registry: "weakref.WeakValueDictionary[Any, T]") -> list[T]:
    """List a registry's values. Iterating over them would fail if another thread added one."""
    values = [reference() for reference in registry.valuerefs()]
    return [each for each in values if each is not None]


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
        """Start again as a free lock."""
        self._depth = 0
        self._made_under = threading.get_ident
        self._lock = threading.RLock()

    def acquire(self, timeout: float) -> bool:
        """Take the lock, or return false after `timeout` seconds. -1 waits for ever."""
        while True:
            lock = self._lock
            if not lock.acquire(timeout=timeout):
                return False
            # Another thread may have replaced the lock meanwhile.
            if lock is self._lock:
                # After gevent's monkey-patch, a native lock would let every greenlet in.
                if self._depth or self._made_under is threading.get_ident:
                    self._depth += 1
                    return True
                self._renew()
            lock.release()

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
        for name in sys.modules.copy():
            if name.startswith("spanloom") and not process.has_loaded(name):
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


# The app may seed the shared generator, and must see the same numbers with us on. `os.urandom`
# would give up Python's lock, which a busy app is slow to hand back.
_generator = random.Random()
in_forked_child(_generator.seed)

random_bits = _generator.getrandbits


def random_id() -> str:
    """Return 16 hexadecimal digits."""
    return f"{random_bits(64):016x}"
