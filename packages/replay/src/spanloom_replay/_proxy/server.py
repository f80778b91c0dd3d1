"""Forward to the base URLs that the user has exported, and hand each exchange to the session."""

import asyncio
import contextlib
import logging
import secrets
import socket
import ssl
import time
import zlib
from collections.abc import Callable, Iterable

# In a test, the proxy's thread is one of the app's process, and so must import nothing itself.
import anyio._backends._asyncio  # noqa: F401
import httpcore  # noqa: F401
import httpx
import truststore
import uvicorn
import uvicorn.lifespan.off
import uvicorn.protocols.http.auto
import uvicorn.protocols.websockets.websockets_sansio_impl
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from spanloom.traffic import Exchange
from spanloom_replay._protocol import Abilities, Decision, DivergenceError
from spanloom_replay._proxy import websocket
from spanloom_replay._session import Session, refusal

Headers = list[tuple[bytes, bytes]]

# These describe one connection.
_NOT_PASSED = frozenset(
    b"host connection keep-alive proxy-authorization te upgrade expect transfer-encoding".split()
)
_MOST_BYTES = 64_000_000
_READABLE = (b"gzip", b"deflate", b"identity")
# In a test, the proxy runs in the program's own process.
_UNTRACED = {"spanloom": False}
_STRANGER = "this proxy serves only the program that is being recorded"
_OUTSIDER = "a model call comes from a program that has not joined the replay"
_NO_UPSTREAM = (
    "this client took its base URL from a replay, and cannot call a provider. "
    "Record this test in a run of its own"
)


def _passed(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _NOT_PASSED]


def _readable(name: bytes, value: bytes) -> tuple[bytes, bytes]:
    """Offer only encodings that we can inflate. Any other reply would have no price."""
    offered = value.split(b",") if name == b"accept-encoding" else []
    kept = [each for each in offered if each.strip().startswith(_READABLE)]
    return name, value if kept == offered else b",".join(kept).strip() or b"identity"


class Server:
    """Answers the proxy's requests. Each WebSocket that it passes on is added to `websockets`."""

    def __init__(
        self,
        session: Callable[[], Session],
        secret: str,
        upstreams: dict[str, str],
        websockets: list[Exchange],
    ) -> None:
        self._session = session
        self._secret = secret
        self._upstreams = upstreams
        self._websockets = websockets
        self._trust = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._client = httpx.AsyncClient(timeout=None, limits=httpx.Limits(), verify=self._trust)
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            ws="websockets-sansio",
            ws_max_size=2**31,
            log_config=None,
            log_level=logging.CRITICAL,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=1,
        )
        self._uvicorn = uvicorn.Server(config)

    async def run(self, listener: socket.socket) -> None:
        async with self._client:
            await self._uvicorn.serve([listener])

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_socket = scope["type"] == "websocket"
        exchange = self._exchange_of(scope)
        if exchange is None:
            await _send_whole(refusal(404, _STRANGER), send, is_socket)
            return
        try:
            decision = await self._decide(exchange, scope, receive)
        except DivergenceError:
            decision = Decision(refusal(400, "the program has left its recording"))
        except ClientDisconnect:
            return
        if decision.reply is None and not self._upstreams[exchange.variable or ""]:
            decision = Decision(refusal(400, _NO_UPSTREAM))

        if not is_socket:
            await self._respond(exchange, decision, scope, receive, send)
        elif decision.reply:
            await _send_whole(decision.reply, send, is_socket)
        else:
            self._websockets.append(exchange)
            headers = _passed(scope["headers"])
            await websocket.relay(exchange, headers, self._trust, scope, receive, send)

    def _exchange_of(self, scope: Scope) -> Exchange | None:
        """Read a path of the form /SECRET/VARIABLE/REST. Returns None for any other."""
        steps = scope["raw_path"].decode("latin-1").split("/", 3)
        _, secret, variable, rest = [*steps, "", ""][:4]
        is_ours = secrets.compare_digest(secret.encode(), self._secret.encode())
        if not is_ours or variable not in self._upstreams or ".." in scope["path"].split("/"):
            return None
        url = f"{self._upstreams[variable]}/{rest}"
        if scope["query_string"]:
            url += "?" + scope["query_string"].decode("latin-1")
        return Exchange(method=scope.get("method", "GET"), url=url, variable=variable)

    async def _decide(self, exchange: Exchange, scope: Scope, receive: Receive) -> Decision:
        session = self._session()
        session.check_program(_OUTSIDER, is_certain=True)
        if scope["type"] == "websocket":
            if session.is_offline:
                session.stop("the program opens a WebSocket, which a recording cannot answer")
            return Decision()
        request = Request(scope, receive)
        exchange.body = await request.body()
        exchange.body_type = request.headers.get("content-type", "")
        return session.decide(exchange, Abilities())

    async def _respond(
        self, exchange: Exchange, decision: Decision, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Send the recorded or the live reply, until it ends or the client goes."""
        if decision.reply:
            work = _replay(decision.reply, send)
        else:
            work = self._forward(exchange, decision, scope["headers"], send)
        # After the body, the only message left to come is that the client has gone.
        tasks = [asyncio.ensure_future(work), asyncio.ensure_future(receive())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            _end(exchange, "abandoned")
            for task in tasks:
                task.cancel()

    async def _forward(
        self, exchange: Exchange, decision: Decision, given: Headers, send: Send
    ) -> None:
        headers = [_readable(*pair) for pair in _passed(given)]
        decision.change(exchange)
        if decision.body:
            headers = [pair for pair in headers if pair[0] != b"content-length"]
        self._session().keep(exchange)
        try:
            # Not built by the client, which would add headers of its own.
            request = httpx.Request(
                exchange.method,
                exchange.url,
                headers=headers,
                content=exchange.body,
                extensions=_UNTRACED,
            )
            async with contextlib.aclosing(await self._client.send(request, stream=True)) as reply:
                await _relay(exchange, reply, send)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # Returning from a reply that has begun makes the server drop the connection.
            if not exchange.status:
                failure = refusal(502, f"the provider did not answer: {error!r}")
                del failure.headers["x-should-retry"]
                exchange.status = failure.status
                exchange.headers = failure.headers
                exchange.reply = failure.reply
                _end(exchange, "whole")
                await _send_whole(failure, send)
            _end(exchange, "broken")


def _end(exchange: Exchange, ending: str) -> None:
    if exchange.ending == "open":
        exchange.reply = bytes(exchange.reply)
        exchange.ended_at = time.time()
        exchange.ending = ending


async def _relay(exchange: Exchange, reply: httpx.Response, send: Send) -> None:
    exchange.status = reply.status_code
    exchange.headers = dict(reply.headers)
    passed = [(name.lower(), value) for name, value in _passed(reply.headers.raw)]
    await send({"type": "http.response.start", "status": exchange.status, "headers": passed})
    is_deflated = reply.headers.get("content-encoding") in ("gzip", "deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS + 32)
    received = bytearray()
    exchange.reply = received  # type: ignore[assignment]
    async for chunk in reply.aiter_raw():
        # Noted first, so that the next request finds this one's cost.
        if not exchange.withheld:
            with contextlib.suppress(zlib.error):
                received += inflater.decompress(chunk, _MOST_BYTES + 1) if is_deflated else chunk
        if len(received) > _MOST_BYTES:
            del received[_MOST_BYTES:]
            exchange.withheld = f"is longer than {_MOST_BYTES // 1_000_000} MB"
        if str(reply.num_bytes_downloaded) == reply.headers.get("content-length"):
            _end(exchange, "whole")
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    _end(exchange, "whole")
    await send({"type": "http.response.body", "body": b""})


async def _replay(recorded: Exchange, send: Send) -> None:
    if recorded.status:
        await _send_whole(recorded, send)
    if recorded.ending == "abandoned":
        await asyncio.Event().wait()


async def _send_whole(answer: Exchange, send: Send, is_socket: bool = False) -> None:
    kind = "websocket.http.response" if is_socket else "http.response"
    # The wait before a retry is not worth replaying.
    named = answer.headers | {"retry-after-ms": "1"}
    headers = [(name.encode(), value.encode()) for name, value in named.items()]
    await send({"type": f"{kind}.start", "status": answer.status, "headers": headers})
    await send(
        {"type": f"{kind}.body", "body": answer.reply, "more_body": answer.ending != "whole"}
    )
