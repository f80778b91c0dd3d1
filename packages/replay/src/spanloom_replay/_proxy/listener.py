"""The proxy's port. A Python program never uses it, so the server starts at the first request."""

import asyncio
import secrets
import selectors
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from spanloom.traffic import Exchange
from spanloom_replay._session import Session

if TYPE_CHECKING:
    from spanloom_replay._proxy.server import Server


class Proxy:
    """A port on loopback, through which programs that are not Python reach the session."""

    def __init__(self, session: Callable[[], Session]) -> None:
        self._session = session
        self._upstreams: dict[str, str] = {}
        """For each variable that leads here, what it was. Empty if it was not set."""
        self.websockets: list[Exchange] = []
        # Other users of this machine, and web pages, can reach the port but not guess the path.
        self._secret = secrets.token_hex(16)
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/{self._secret}"
        self._server: Server | None = None
        self._is_closed = False
        self._thread = threading.Thread(
            target=self._serve, args=(listener,), name="spanloom-proxy", daemon=True
        )
        self._thread.start()

    def route(self, upstreams: dict[str, str]) -> dict[str, str]:
        """Forward to these base URLs. Returns each variable's value that leads here instead."""
        self._upstreams.update(upstreams)
        return {name: f"{self.url}/{name}" for name in upstreams}

    def _serve(self, listener: socket.socket) -> None:
        with listener, selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            while not (self._is_closed or selector.select(0.05)):
                pass
            if not self._is_closed:
                from spanloom_replay._proxy.server import Server

                self._server = Server(self._session, self._secret, self._upstreams, self.websockets)
                if self._is_closed:
                    self._server.stop()
                asyncio.run(self._server.run(listener))

    def close(self) -> None:
        self._is_closed = True
        if self._server:
            self._server.stop()
        self._thread.join(5)
