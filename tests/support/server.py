"""`spanloom ui`, in a process of its own or on a thread."""

import contextlib
import os
import socket
import subprocess
import sys
import threading

import uvicorn

from spanloom.stores import ServerToken
from spanloom_server import create_app


class ServerProcess:
    """`address` is as printed, `url` is without the token, and `headers` carry the token."""

    def __init__(self, *arguments, python=sys.executable, browser="true"):
        self.arguments, self.python, self.port = arguments, python, 0
        self.browser = browser

    def start(self):
        command = [self.python, "-m", "spanloom", "ui", f"--port={self.port}", *self.arguments]
        env = os.environ | {"BROWSER": self.browser}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env)
        self.address = self.process.stdout.readline().split()[-1]
        self.url, _, self.token = self.address.partition("/#token=")
        self.headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        self.port = self.url.rpartition(":")[2]
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.communicate()

    __enter__, __exit__ = start, kill


@contextlib.contextmanager
def serving(app):
    """Yields the URL of an ASGI app."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=5)
    )
    (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def serving_with_token(uri="server.db"):
    """Yields the `ServerToken` of a server with the defaults of `spanloom ui`."""
    app = create_app(uri)
    with serving(app) as url:
        token = ServerToken.create("127.0.0.1", int(url.rpartition(":")[2]))
        app.state.token = token.secret
        yield token
        token.remove()


def serving_store(uri="server.db", auth=False):
    """Yields the URL of a server that is open, or that asks for keys."""
    return serving(create_app(uri, auth=auth))
