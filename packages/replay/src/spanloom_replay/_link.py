"""How another Python process reaches the session: one message for each connection.

The address is a socket in a folder of the user's own, or on Windows a pipe that only that user can
write to. Messages are MessagePack of known types, and nothing is unpickled.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import msgspec

from spanloom.traffic import Exchange
from spanloom_replay._protocol import (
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
    "admit_bypass": tuple[str | None],
    "count_cost": tuple[str, float | None],
    "answer_tool": tuple[ToolCall],
    "lets_run": tuple[str],
    "stop_at_tool": tuple[str, str],
    "check_program": tuple[str, bool],
    "note": tuple[str],
    "stop": tuple[str],
}
_GONE = "the recording or replay that started this process has ended"
_FAILED = "Spanloom failed on a request; its own traceback is above"
_LONGEST_TEMPORARY_FOLDER = 70
"""A socket's whole path can have only about 100 bytes."""


class LinkServer:
    """Answers each message on a thread of its own, from the session that is current then."""

    def __init__(self, session: Callable[[], SessionProtocol]) -> None:
        self._session = session
        self._resources = contextlib.ExitStack()
        listener = self._resources.enter_context(Listener(self._new_address(), backlog=1024))
        self.address = str(listener.address)
        self._is_closed = False
        self._thread = threading.Thread(target=self._accept, args=[listener], daemon=True)
        self._thread.start()

    def _new_address(self) -> str | None:
        if sys.platform == "win32":
            return None
        parent = tempfile.gettempdir()
        if len(os.fsencode(parent)) > _LONGEST_TEMPORARY_FOLDER:
            parent = "/tmp"
        folder = tempfile.mkdtemp(prefix="spanloom-", dir=parent)
        self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
        return os.path.join(folder, "link")

    def _accept(self, listener: Listener) -> None:
        while not self._is_closed:
            # A failure concerns one sender, such as one that has been killed.
            with contextlib.suppress(OSError):
                connection = listener.accept()
                threading.Thread(target=self._answer, args=[connection], daemon=True).start()

    def _answer(self, connection: Connection) -> None:
        with connection, contextlib.suppress(OSError, EOFError):
            _make_blocking(connection)
            answer = self._call(connection.recv_bytes())
            connection.send_bytes(msgspec.msgpack.encode(answer))

    def _call(self, message: bytes) -> tuple[str | None, object]:
        """Call the session. Returns why the program is to stop, if it is, and the result."""
        method, given = msgspec.msgpack.decode(message, type=tuple[str, msgspec.Raw])
        try:
            arguments = msgspec.msgpack.decode(given, type=_ARGUMENTS[method])
            return None, getattr(self._session(), method)(*arguments)
        except DivergenceError as error:
            return str(error), None

    def close(self) -> None:
        self._is_closed = True
        # Only a connection ends the thread's wait for one.
        with self._resources, contextlib.suppress(OSError), Client(self.address):
            self._thread.join()


class RemoteSession:
    """The session of another process. It holds no connection, so it survives a fork.

    A process may outlive its session. It then goes on unrecorded, unless that was a replay.
    """

    def __init__(self, address: str, is_replay: bool) -> None:
        self._address = address
        self._is_replay = is_replay

    def _call(self, method: str, returns: Any, *arguments: object) -> Any:
        try:
            with Client(self._address) as connection:
                _make_blocking(connection)
                connection.send_bytes(msgspec.msgpack.encode((method, arguments)))
                answer = connection.recv_bytes()
        except OSError:
            if self._is_replay:
                raise DivergenceError(_GONE) from None
            return None
        except EOFError:
            raise DivergenceError(_FAILED) from None
        divergence, result = msgspec.msgpack.decode(answer, type=tuple[str | None, msgspec.Raw])
        if divergence is not None:
            raise DivergenceError(divergence)
        return msgspec.msgpack.decode(result, type=returns)

    def decide(self, exchange: Exchange, abilities: Abilities) -> Decision:
        return self._call("decide", Decision, _unparsed(exchange), abilities) or Decision()

    def keep(self, exchange: Exchange) -> None:
        self._call("keep", None, _unparsed(exchange))

    def admit_bypass(self, span_id: str | None) -> str | None:
        reason: str | None = self._call("admit_bypass", str | None, span_id)
        return reason

    def count_cost(self, span_id: str, usd: float | None) -> None:
        self._call("count_cost", None, span_id, usd)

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


def _make_blocking(connection: Connection) -> None:
    """Undo what gevent's monkey-patch does to a socket, which `Connection` does not expect."""
    if sys.platform != "win32":
        os.set_blocking(connection.fileno(), True)


def _unparsed(exchange: Exchange) -> Exchange:
    return msgspec.structs.replace(exchange, request=None)
