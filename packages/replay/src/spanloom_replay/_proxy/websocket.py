"""Pass a WebSocket through. Its messages are neither read nor kept."""

import asyncio
import contextlib
import ssl
import time

from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from spanloom.traffic import Exchange

_NORMAL = 1000
_NO_CODE = 1005
_DROPPED = 1006
_FAILED = 1011


async def relay(
    exchange: Exchange,
    headers: list[tuple[bytes, bytes]],
    trust: ssl.SSLContext,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    """Connect the program to the provider, until either closes."""
    program = WebSocket(scope, receive, send)
    url = "ws" + exchange.url.removeprefix("http")
    own = [(k.decode(), v.decode("latin-1")) for k, v in headers if b"sec-websocket" not in k]
    try:
        provider = await connect(
            url,
            additional_headers=own,
            subprotocols=scope["subprotocols"] or None,
            ssl=trust if url.startswith("wss:") else None,
            user_agent_header=None,
            max_size=None,
        )
    except InvalidStatus as refused:
        answer = Response(bytes(refused.response.body), refused.response.status_code)
        await program.send_denial_response(answer)
        return
    except (OSError, WebSocketException) as error:
        answer = Response(f"the provider did not answer: {error!r}", 502)
        await program.send_denial_response(answer)
        return
    exchange.status = 101
    async with provider:
        await program.accept(provider.subprotocol)
        await asyncio.gather(_upwards(program, provider), _downwards(provider, program))
    exchange.ended_at = time.time()


def _code(code: int | None) -> int:
    """Return the close code to pass on. Two only report an ending, and cannot be sent."""
    if code == _DROPPED:
        return _FAILED
    if not code or code == _NO_CODE:
        return _NORMAL
    return code


async def _upwards(program: WebSocket, provider: ClientConnection) -> None:
    with contextlib.suppress(ConnectionClosed):
        while (message := await program.receive())["type"] == "websocket.receive":
            text = message.get("text")
            await provider.send(message["bytes"] if text is None else text)
        await provider.close(_code(message.get("code")), message.get("reason") or "")


async def _downwards(provider: ClientConnection, program: WebSocket) -> None:
    # A program that has gone raises one of these.
    with contextlib.suppress(WebSocketDisconnect, RuntimeError, OSError):
        with contextlib.suppress(ConnectionClosed):
            async for data in provider:
                if isinstance(data, str):
                    await program.send_text(data)
                else:
                    await program.send_bytes(data)
        await program.close(_code(provider.close_code), provider.close_reason)
