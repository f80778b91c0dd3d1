"""Put the hooks into the HTTP libraries, take them out, and tell them who is listening.

A watcher records calls. An interceptor stands nearer to the network, and may answer for it, so a
watcher sees an interceptor's answers as if the provider had given them.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast

from spanloom._patches import unwrap_method, when_imported, wrap_method
from spanloom._safety.guard import guarded
from spanloom._schema.errors import BudgetExceeded

if TYPE_CHECKING:
    from spanloom._calls.http.attempts import Attempt, Request
    from spanloom._calls.http.interception import Interceptor
    from spanloom._calls.http.websockets import SocketWatcher

T = TypeVar("T")


class Hook(NamedTuple):
    class_name: str
    method: str
    wrapper: str
    """The file in this folder, and its function that makes the wrapper."""


_HTTPX = (
    Hook("Client", "send", "httpx.wrap_send"),
    Hook("AsyncClient", "send", "httpx.wrap_async_send"),
)
_GRPC = tuple(
    Hook("Channel", kind, "grpc.wrap_channel_method")
    for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
)
HOOKS = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "aiohttp": (
        Hook("ClientSession", "_request", "aiohttp.wrap_request"),
        Hook("ClientSession", "_ws_connect", "websockets.wrap_aiohttp"),
    ),
    "botocore.httpsession": (Hook("URLLib3Session", "send", "urllib3.wrap_botocore_send"),),
    "requests.sessions": (Hook("Session", "send", "urllib3.wrap_session_send"),),
    "requests.adapters": (Hook("HTTPAdapter", "send", "urllib3.wrap_adapter_send"),),
    "urllib3.connectionpool": (Hook("HTTPConnectionPool", "urlopen", "urllib3.wrap_urlopen"),),
    "urllib.request": (Hook("AbstractHTTPHandler", "do_open", "urllib.wrap_open"),),
    "websockets.asyncio.client": (
        Hook("ClientConnection", "handshake", "websockets.wrap_async_handshake"),
        Hook("ClientConnection", "send", "websockets.wrap_async_send"),
        Hook("ClientConnection", "recv", "websockets.wrap_async_recv"),
        Hook("ClientConnection", "process_event", "websockets.wrap_process_event"),
        Hook("ClientConnection", "connection_lost", "websockets.wrap_ending"),
    ),
    "websockets.sync.client": (
        Hook("ClientConnection", "handshake", "websockets.wrap_handshake"),
        Hook("ClientConnection", "send", "websockets.wrap_send"),
        Hook("ClientConnection", "recv", "websockets.wrap_recv"),
        Hook("ClientConnection", "process_event", "websockets.wrap_process_event"),
        Hook("ClientConnection", "close_socket", "websockets.wrap_ending"),
    ),
    "websockets.legacy.client": (
        Hook("WebSocketClientProtocol", "handshake", "websockets.wrap_legacy_handshake"),
    ),
    "websocket._core": (Hook("WebSocket", "connect", "websockets.wrap_websocket_client"),),
    "grpc._channel": _GRPC,
    "grpc.aio._channel": _GRPC,
}
"""The methods that send a request, by their module."""


class Answer(Protocol):
    """What a store will say about a call under a shared budget. It comes within a second."""

    def wait(self) -> None: ...

    async def wait_async(self) -> None: ...


class Held(NamedTuple):
    """A request that must not be sent before an answer has come."""

    answer: Answer
    resume: Callable[[], "Found"]
    abandon: Callable[[BaseException], object] | None = None
    """Is called in place of `resume` if the wait is cut short."""

    @contextlib.contextmanager
    def waiting(self) -> Iterator[Answer]:
        try:
            yield self.answer
        except BaseException as error:
            if self.abandon is not None:
                self.abandon(error)
            raise


Found: TypeAlias = "Attempt | BudgetExceeded | Held | None"
Route = tuple[str, str, str]
"""A request's method, path and host."""
ReadRequest = Callable[[], "Request | None"]
Watcher = Callable[[Route, ReadRequest], Found]
"""Is asked about every request of the process. It reads only those whose route interests it."""
Finish = Callable[[BaseException | None], object]
"""Is called when a call has ended, with its exception if it has one."""


class Listener(Protocol):
    """Is asked about WebSockets and gRPC. It raises only a budget's refusal."""

    def watcher_for(self, url: str) -> "SocketWatcher | None":
        """None for a socket that it does not read."""

    def unread_socket(self, url: str) -> Finish | None:
        """Such a socket's call ends once it is open, or has failed to open."""

    def grpc_call(self, method: str, model: str | None) -> Finish | None: ...


watcher: Watcher | None = None
listener: Listener | None = None
is_watching = False
"""Whether a watcher is set, and its hooks are all in place."""
interceptor: "Interceptor | None" = None
_imported: dict[str, ModuleType] = {}


def set_watcher(new: Watcher | None, new_listener: Listener | None = None) -> None:
    global watcher, listener, is_watching
    listener = new_listener
    watcher = new
    _update_hooks()
    is_watching = new is not None


def set_interceptor(new: "Interceptor | None") -> None:
    global interceptor
    interceptor = new
    _update_hooks()


def _update_hooks() -> None:
    # A block that is still open at exit ends as Python is torn down, when imports fail.
    if sys.is_finalizing():
        return
    if watcher or interceptor:
        _wait_for_libraries()
    for name, module in list(_imported.items()):
        _update_library(name, module)


@functools.cache
def _wait_for_libraries() -> None:
    for name in HOOKS:
        when_imported(name, functools.partial(_update_library, name))


@guarded
def _update_library(name: str, module: ModuleType) -> None:
    _imported[name] = module
    for hook in HOOKS[name]:
        cls = getattr(module, hook.class_name)
        if watcher or interceptor:
            file, _, function = hook.wrapper.partition(".")
            wrappers = importlib.import_module(f"{__package__}.{file}")
            wrap_method(cls, hook.method, getattr(wrappers, function))
        else:
            unwrap_method(cls, hook.method)


def begin(
    locate: Callable[..., Route | None], read: Callable[..., "Request | None"], *request: Any
) -> "Attempt | None":
    """Return the attempt that the watcher has for a request, if any.

    `locate` and `read` are called with `request`. This raises only a budget's refusal.
    """
    found = guard_but_refusal(_ask_watcher, locate, read, request)
    # A client that blocks holds up an event loop for the whole call anyway.
    while isinstance(found, Held):
        with found.waiting() as answer:
            answer.wait()
        found = guard_but_refusal(found.resume)
    return found


async def begin_async(
    locate: Callable[..., Route | None], read: Callable[..., "Request | None"], *request: Any
) -> "Attempt | None":
    """Like `begin`, but the event loop goes on while a shared budget's store is asked."""
    found = guard_but_refusal(_ask_watcher, locate, read, request)
    while isinstance(found, Held):
        with found.waiting() as answer:
            await answer.wait_async()
        found = guard_but_refusal(found.resume)
    return found


def guard_but_refusal(function: Callable[..., T | BudgetExceeded], *arguments: Any) -> T | None:
    """Call a function under the guard, but raise a budget's refusal that it returns or raises."""
    result = _result_or_refusal(function, arguments)
    if isinstance(result, BudgetExceeded):
        raise result
    return cast("T | None", result)


@guarded
def _result_or_refusal(function: Callable[..., object], arguments: tuple[Any, ...]) -> object:
    try:
        return function(*arguments)
    except BudgetExceeded as refusal:
        return refusal


def _ask_watcher(
    locate: Callable[..., Route | None],
    read: Callable[..., "Request | None"],
    request: tuple[Any, ...],
) -> Found:
    watch = watcher
    if watch is None:
        return None
    route = locate(*request)
    if route is None:
        return None
    return watch(route, functools.partial(read, *request))


def route_of(method: object, url: str) -> Route:
    """Cut a URL into a route, which is quicker than parsing it."""
    host, slash, path = url.partition("?")[0].partition("//")[2].partition("/")
    return str(method).upper(), slash + path, host.rpartition("@")[2]


def bytes_of(body: Any) -> bytes:
    """Return a request's body. A stream or a file must not be consumed, so it counts as empty."""
    if hasattr(body, "getvalue"):
        body = body.getvalue()
    if isinstance(body, str):
        return body.encode(errors="replace")
    if isinstance(body, bytes | bytearray):
        return bytes(body)
    return b""


def in_lower_case(headers: Mapping[Any, Any] | None) -> dict[str, Any]:
    return {str(name).lower(): value for name, value in dict(headers or {}).items()}
