"""Hooks in the WebSocket libraries. Those of `websockets` show each message to a watcher.

A message is read when it arrives, whether or not the program ever asks for it. So a socket that
closes cleanly has left no usage unread.
"""

import asyncio
import contextlib
import copy
import socket
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

from spanloom._calls.http import hooks, interception
from spanloom._calls.providers.data import fields, parse_json
from spanloom._calls.providers.routes import conversation_at, is_model_socket
from spanloom._patches import Method
from spanloom._safety.guard import guarded

# The opcodes of text, of bytes, and of a further piece of either.
_DATA_FRAMES = (1, 2, 0)
_DESCRIPTION = "a WebSocket"


class SocketWatcher(Protocol):
    """Reads one socket. Only `sending` raises, to refuse the message."""

    stop: BaseException | None
    """Once this is set, the socket is cut, and the program gets this in place of its error."""

    def sending(self, message: object) -> hooks.Held | None:
        """Note a message that the program is about to send.

        A message that is held may be sent after its `resume`, unless that sets `stop`.
        """

    def received(self, message: bytes) -> None: ...

    def closed(self, is_clean: bool) -> None: ...


class _Watched:
    """What is kept for a connection that has a watcher."""

    def __init__(self, watcher: SocketWatcher) -> None:
        self.watcher = watcher
        self.pieces: list[bytes] = []
        self.send_lock = threading.Lock()
        self.queue = asyncio.Lock()
        """Keeps the order of the messages while one is held."""
        self.queued = 0


_connections: "weakref.WeakKeyDictionary[Any, _Watched | None]" = weakref.WeakKeyDictionary()


@guarded
def _url_of(connection: Any) -> str:
    # Before websockets 15, it was `wsuri`.
    return _url_from(getattr(connection.protocol, "uri", None) or connection.protocol.wsuri)


def _url_from(uri: Any) -> str:
    scheme, usual_port = ("wss", 443) if uri.secure else ("ws", 80)
    host = f"[{uri.host}]" if ":" in uri.host else uri.host
    if uri.port != usual_port:
        host += f":{uri.port}"
    return f"{scheme}://{host}{uri.resource_name}"


@guarded
def _reaches_a_model(connection: Any, message: object) -> bool:
    """Whether a socket reaches a model, by its URL or by this message.

    It is asked of one that is older than the interceptor, or whose URL does not tell.
    """
    url = _url_of(connection) or ""
    if is_model_socket(url):
        return True
    conversation = conversation_at(url)
    if conversation is None or not isinstance(message, str | bytes):
        return False
    return conversation.recognizes(fields(parse_json(message)))


def _watch(connection: Any, url: str | None) -> _Watched | None:
    listener = hooks.listener
    watcher = listener.watcher_for(url) if listener and url else None
    return _connections.setdefault(connection, _Watched(watcher) if watcher else None)


@guarded
def _watched(connection: Any) -> _Watched | None:
    """Return what watches a connection.

    One that is older than these hooks is watched from its next message on.
    """
    try:
        return _connections[connection]
    except KeyError:
        return _watch(connection, _url_of(connection))


def _begin_socket(url: str | None, connection: Any) -> hooks.Finish | None:
    """Watch a socket that can be read. For any other, return what ends its call, if it is one."""
    listener = hooks.listener
    if not (url and listener) or (connection is not None and _watch(connection, url)):
        return None
    finish = listener.unread_socket(url)
    return finish and guarded(finish)


@contextlib.contextmanager
def _opening(url: str | None, connection: Any = None) -> Iterator[None]:
    """Stand around a handshake. Without a `connection`, the socket's messages cannot be read."""
    if url and hooks.interceptor and is_model_socket(url):
        interception.announce(_DESCRIPTION)
    finish = hooks.guard_but_refusal(_begin_socket, url, connection)
    try:
        yield
    except BaseException as error:
        if finish:
            finish(error)
        raise
    if finish:
        finish(None)


@contextlib.contextmanager
def _telling_why(watcher: SocketWatcher) -> Iterator[None]:
    """Replace the error of a socket that we have cut."""
    try:
        yield
    except Exception:
        if watcher.stop is not None:
            raise copy.copy(watcher.stop) from None
        raise


def wrap_handshake(original: Method) -> Method:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _opening(_url_of(self), self):
            return original(self, *args, **kwargs)

    return wrapper


def wrap_async_handshake(original: Method) -> Method:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _opening(_url_of(self), self):
            return await original(self, *args, **kwargs)

    return wrapper


def wrap_send(original: Method) -> Method:
    def wrapper(self: Any, message: Any, *args: Any, **kwargs: Any) -> Any:
        if hooks.interceptor and _reaches_a_model(self, message):
            interception.announce(_DESCRIPTION)
        watched = _watched(self)
        if watched is None:
            return original(self, message, *args, **kwargs)
        # Replies are matched with requests by their order, which must be the order on the wire.
        with watched.send_lock, _telling_why(watched.watcher):
            held = hooks.guard_but_refusal(watched.watcher.sending, message)
            if held is not None:
                held.answer.wait()
                _resume(self, watched, held)
            return original(self, message, *args, **kwargs)

    return wrapper


def wrap_async_send(original: Method) -> Method:
    async def wrapper(self: Any, message: Any, *args: Any, **kwargs: Any) -> Any:
        if hooks.interceptor and _reaches_a_model(self, message):
            interception.announce(_DESCRIPTION)
        watched = _watched(self)
        if watched is None:
            return await original(self, message, *args, **kwargs)
        with _telling_why(watched.watcher):
            held = hooks.guard_but_refusal(watched.watcher.sending, message)
            if held is not None or watched.queued:
                await _wait_in_turn(self, watched, held)
            return await original(self, message, *args, **kwargs)

    return wrapper


async def _wait_in_turn(connection: Any, watched: _Watched, held: hooks.Held | None) -> None:
    """Wait for the messages before this one, and for its own answer if it is held."""
    watched.queued += 1
    try:
        async with watched.queue:
            if held is not None:
                await held.answer.wait_async()
                _resume(connection, watched, held)
    finally:
        watched.queued -= 1


def _resume(connection: Any, watched: _Watched, held: hooks.Held) -> None:
    guarded(held.resume)()
    if watched.watcher.stop is not None:
        _cut(connection)
        raise watched.watcher.stop


def wrap_recv(original: Method) -> Method:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        watched = _connections.get(self)
        if watched is None:
            return original(self, *args, **kwargs)
        with _telling_why(watched.watcher):
            return original(self, *args, **kwargs)

    return wrapper


def wrap_async_recv(original: Method) -> Method:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        watched = _connections.get(self)
        if watched is None:
            return await original(self, *args, **kwargs)
        with _telling_why(watched.watcher):
            return await original(self, *args, **kwargs)

    return wrapper


def wrap_process_event(original: Method) -> Method:
    """Wrap the method that gets each frame as it arrives, before the program sees it."""

    def wrapper(self: Any, event: Any) -> Any:
        watched = _connections.get(self)
        if watched is not None:
            _read_frame(self, watched, event)
        return original(self, event)

    return wrapper


@guarded
def _read_frame(connection: Any, watched: _Watched, frame: Any) -> None:
    if getattr(frame, "opcode", None) not in _DATA_FRAMES:
        return
    watched.pieces.append(frame.data)
    if frame.fin:
        message = b"".join(watched.pieces)
        watched.pieces.clear()
        watched.watcher.received(message)
        if watched.watcher.stop is not None:
            _cut(connection)


def _cut(connection: Any) -> None:
    """End the connection. Its own `close` would wait for the code that calls this."""
    if hasattr(connection, "transport"):
        connection.transport.abort()
        return
    with contextlib.suppress(OSError):
        # A TLS socket's own method would drop the encryption first.
        socket.socket.shutdown(connection.socket, socket.SHUT_RDWR)


def wrap_ending(original: Method) -> Method:
    """Tell the watcher of the end first, so that its spans have ended when the program goes on."""

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        watched = _connections.get(self)
        if watched is not None:
            _report_end(self, watched)
        return original(self, *args, **kwargs)

    return wrapper


@guarded
def _report_end(connection: Any, watched: _Watched) -> None:
    watched.watcher.closed(is_clean=connection.protocol.close_rcvd is not None)


def wrap_websocket_client(original: Method) -> Method:
    def wrapper(self: Any, url: Any, **options: Any) -> Any:
        with _opening(str(url)):
            return original(self, url, **options)

    return wrapper


def wrap_aiohttp(original: Method) -> Method:
    async def wrapper(self: Any, url: Any, **options: Any) -> Any:
        with _opening(_aiohttp_url(self, url, options.get("params"))):
            return await original(self, url, **options)

    return wrapper


@guarded
def _aiohttp_url(session: Any, url: Any, params: Any) -> str | None:
    """Return the URL that aiohttp will open, or None for arguments that it is about to refuse."""
    try:
        return str(session._build_url(url).update_query(params or {}))
    except (TypeError, ValueError):
        return None


def wrap_legacy_handshake(original: Method) -> Method:
    """Wrap the handshake of the deprecated client of `websockets`."""

    async def wrapper(self: Any, wsuri: Any, *args: Any, **kwargs: Any) -> Any:
        with _opening(guarded(_url_from)(wsuri)):
            return await original(self, wsuri, *args, **kwargs)

    return wrapper
