"""Notice that uvicorn stops, without touching any signal handler.

After a graceful stop, uvicorn puts back the handlers that it had replaced and raises the signal
again, so the process dies without running `atexit`. Its own handlers are freed just before that,
which a finalizer can see.
"""

import contextlib
import gc
import signal
import sys
import weakref
from collections.abc import Callable
from typing import Any

from spanloom._export import pool
from spanloom._safety.guard import guard

# Less than uvicorn's shortest stop.
_SHORT_INTERVAL = 0.04


class UvicornStop:
    def __init__(self, on_stop: Callable[[], None]) -> None:
        self.can_store = True
        """Set to false to end the waits for a store that does not answer."""
        self._on_stop = on_stop
        self._handler_id = 0
        self._server: Callable[[], Any] = lambda: None
        self._has_searched = self._has_stopped = self._is_cold = False

    def look(self) -> None:
        handler = signal.getsignal(signal.SIGTERM)
        if callable(handler) and id(handler) != self._handler_id:
            # A reference would keep it alive.
            self._handler_id = id(handler)
            self._watch([handler, signal.getsignal(signal.SIGINT)])

    def must_store(self) -> bool:
        """Whether a run that ends now must be stored at once. The app may hold the handlers."""
        self.look()
        if self._is_cold:
            # Nothing can then delay a stop, so the slow first write must not be under way at it.
            self._is_cold = False
            return True
        return self.can_store and getattr(self._server(), "should_exit", False)

    def _watch(self, handlers: list[Any]) -> None:
        cls = getattr(sys.modules["uvicorn.server"], "Server", None)
        found = [getattr(each, "__self__", None) for each in handlers]
        if not (servers := [each for each in found if cls and isinstance(each, cls)]):
            servers = self._search(cls) if cls else []
        if servers:
            self._server, self._has_stopped, self.can_store = weakref.ref(servers[0]), False, True
            for handler in handlers:
                with contextlib.suppress(TypeError):
                    weakref.finalize(handler, self._handler_freed).atexit = False

    def _search(self, cls: type) -> list[Any]:
        """The app has put handlers of its own in front of both of uvicorn's."""
        if self._has_searched:
            return []
        self._has_searched = True
        classes = [cls, *cls.__subclasses__()]
        servers = [each for each in gc.get_referrers(*classes) if type(each) in classes]
        if servers := [each for each in servers if each.started]:
            pool.interval, self._is_cold = _SHORT_INTERVAL, True
        return servers

    def _handler_freed(self) -> None:
        self._handler_id = 0
        if getattr(self._server(), "should_exit", False) and not self._has_stopped:
            self._has_stopped = True
            with guard("storing the last runs"):
                self._on_stop()
