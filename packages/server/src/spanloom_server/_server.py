"""The process of `spanloom ui`: its port, its token, and the browser that it opens."""

import contextlib
import gc
import ipaddress
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import uvicorn
from fastapi import FastAPI

from spanloom import SettingError, Store
from spanloom.stores import ServerToken
from spanloom_server import _keys
from spanloom_server._app import create_app

_REDIRECT = """\
<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0; url={address}">
<title>Spanloom</title>
<a href="{address}">Open Spanloom</a>
"""


def serve(
    store: Store,
    uri: str,
    host: str,
    port: int,
    *,
    auth: bool,
    no_auth: bool,
    options: dict[str, Any],
) -> None:
    """Answer requests until the process is told to stop."""
    with _naming_the_address(host, port):
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    is_local = ipaddress.ip_address(address[0]).is_loopback
    if no_auth and not is_local:
        raise SettingError(f"--no-auth is only for loopback; serving on {host} needs keys")
    needs_keys = auth or not is_local
    if needs_keys and not _keys.keeper(store).api_keys():
        raise SettingError(
            f"serving on {host} needs authentication; first run "
            "`spanloom keys create --project NAME --role admin`"
        )
    running = ServerToken.find(str(address[0]), port)
    if running:
        raise SettingError(
            f"your server is already at {_sign_in_address(running)} (for another, give --port)"
        )

    with contextlib.ExitStack() as stack:
        with _naming_the_address(host, port):
            listener = stack.enter_context(socket.socket(family))
            _set_options(listener)
            listener.bind(address)
        ip, port = listener.getsockname()[:2]
        token = None
        if needs_keys or no_auth:
            app = create_app(store, auth=needs_keys, **options)
        else:
            # Before the port listens, so that whoever can connect also finds the token.
            token = ServerToken.create(ip, port)
            stack.callback(token.remove)
            app = create_app(store, **options)
            app.state.token = token.secret
        app.state.uris = [uri]
        with _naming_the_address(host, port):
            listener.listen()

        shown = f"[{host}]" if ":" in host else host
        reached_at = socket.gethostname() if ipaddress.ip_address(ip).is_unspecified else shown
        app.state.address = f"http://{reached_at}:{port}"
        if token:
            _invite_owner(token)
        else:
            print(f"Spanloom is at http://{shown}:{port}", flush=True)
        _tune_interpreter()
        _Server(app, token).run([listener])


class _Server(uvicorn.Server):
    """Withdraws the token before it gives up the port."""

    def __init__(self, app: FastAPI, token: ServerToken | None) -> None:
        super().__init__(uvicorn.Config(app, log_level="warning", ws="none"))
        self._token = token

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._token:
            self._token.remove()
        await super().shutdown(sockets)


@contextlib.contextmanager
def _naming_the_address(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingError(
            f"cannot listen on {host}:{port}: {error.strerror}; give another --host or --port"
        ) from None


def _set_options(listener: socket.socket) -> None:
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A restart need not wait for old connections. On Windows, this would share a port in use.
    if os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if listener.family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)


def _sign_in_address(token: ServerToken) -> str:
    # What follows the "#" is in no request, and so in no log and no Referer.
    return f"{token.url}/#token={token.secret}"


def _invite_owner(token: ServerToken) -> None:
    """Print the address that signs in, and open it."""
    address = _sign_in_address(token)
    # Every user can read a browser's command line, so that names a private page which leads on.
    page = token.path.with_name(f"{token.path.name}.html")
    with open(os.open(page, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(_REDIRECT.format(address=address))
    print(f"Spanloom is at {address}")
    print(f"Apps send their runs to {token.url}. The token is kept in {token.path}", flush=True)
    threading.Thread(target=_open_in_browser, args=[page.as_uri()], daemon=True).start()


def _open_in_browser(url: str) -> None:
    """Run `webbrowser` away from the terminal. Without TERM, it picks no text browser."""
    subprocess.run(
        [sys.executable, "-I", "-m", "webbrowser", "-t", url],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name != "TERM"},
        start_new_session=True,
        check=False,
    )


def _tune_interpreter() -> None:
    # A batch is a great many short-lived objects, none of which needs the collector.
    gc.freeze()
    gc.set_threshold(50_000)
    # A writer waits for the GIL after each statement, and the other writers wait for it.
    sys.setswitchinterval(0.0005)
