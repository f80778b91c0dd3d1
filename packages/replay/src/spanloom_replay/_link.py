"""How another Python process reaches the session: one message for each loopback connection."""

import contextlib
import secrets
import socket
import socketserver
import threading
from collections.abc import Callable
from typing import Any

import msgspec

from spanloom.traffic import Exchange
from spanloom_replay._messages import (
    Abilities,
    Decision,
    DivergenceError,
    SessionProtocol,
    ToolCall,
    ToolResult,
)

_ARGUMENTS: dict[str, Any] = {
    "decide": tuple[Exchange, Abilities],
    "keep": tuple[Exchange],
    "answer_tool": tuple[ToolCall],
    "lets_run": tuple[str],
    "stop_at_tool": tuple[str, str],
    "check_program": tuple[str, bool],
    "note": tuple[str],
    "stop": tuple[str],
}
_GONE = "the recording or replay that started this process has ended"


class LinkServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, session: Callable[[], SessionProtocol]) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._session = session
        # Other users of this machine can reach the port, but not guess this.
        self.secret, self.port = secrets.token_hex(16), self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, request: Any, client_address: object) -> None:
        with request.makefile("rb") as received, contextlib.suppress(OSError):
            if secrets.compare_digest(received.read(len(self.secret)), self.secret.encode()):
                request.sendall(msgspec.msgpack.encode(self._call(received.read())))

    def _call(self, message: bytes) -> tuple[str | None, object]:
        try:
            method, given = msgspec.msgpack.decode(message, type=tuple[str, msgspec.Raw])
        except msgspec.DecodeError:
            return "the message was cut off", None  # Its sender was killed.
        try:
            arguments = msgspec.msgpack.decode(given, type=_ARGUMENTS[method])
            return None, getattr(self._session(), method)(*arguments)
        except DivergenceError as error:
            return str(error), None

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class RemoteSession:
    """Holds no connection, so it serves every thread and survives a fork.

    A process may outlive its session. It then goes on unrecorded, unless that was a replay.
    """

    def __init__(self, port: int, secret: str, is_replay: bool) -> None:
        self._port, self._secret, self._is_replay = port, secret.encode(), is_replay

    def _call(self, method: str, returns: Any, *arguments: object) -> Any:
        try:
            with socket.socket() as connection, connection.makefile("rb") as received:
                connection.connect(("127.0.0.1", self._port))
                connection.sendall(self._secret + msgspec.msgpack.encode((method, arguments)))
                connection.shutdown(socket.SHUT_WR)
                answer = received.read()
        except OSError:
            if self._is_replay:
                raise DivergenceError(_GONE) from None
            return None
        if not answer:
            raise DivergenceError("Spanloom failed on a request; its own traceback is above")
        divergence, result = msgspec.msgpack.decode(answer, type=tuple[str | None, msgspec.Raw])
        if divergence is not None:
            raise DivergenceError(divergence)
        return msgspec.msgpack.decode(result, type=returns)

    def decide(self, exchange: Exchange, abilities: Abilities) -> Decision:
        return self._call("decide", Decision, _unparsed(exchange), abilities) or Decision()

    def keep(self, exchange: Exchange) -> None:
        self._call("keep", None, _unparsed(exchange))

    def answer_tool(self, call: ToolCall) -> ToolResult | None:
        result: ToolResult | None = self._call("answer_tool", ToolResult | None, call)
        return result

    def lets_run(self, name: str) -> bool:
        return self._call("lets_run", bool, name) is not False

    def stop_at_tool(self, name: str, reason: str) -> None:
        self._call("stop_at_tool", None, name, reason)

    def check_program(self, obstacle: str, is_certain: bool) -> None:
        self._call("check_program", None, obstacle, is_certain)

    def note(self, text: str) -> None:
        self._call("note", None, text)

    def stop(self, reason: str) -> None:
        self._call("stop", None, reason)


def _unparsed(exchange: Exchange) -> Exchange:
    return msgspec.structs.replace(exchange, request=None)
