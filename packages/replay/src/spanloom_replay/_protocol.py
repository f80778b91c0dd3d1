"""What a program's processes and their session say to each other, and how a program is stopped."""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol

from msgspec import Struct

from spanloom import Error
from spanloom.adapter import Attr
from spanloom.traffic import Exchange


class DivergenceError(Exception):
    """The program has left its recording."""


class ProcessSettings(Struct, frozen=True):
    """How a Python process is to take part."""

    asks_first: bool = False
    """Otherwise it sends each request at once, and reports it afterwards."""
    is_offline: bool = False
    answers_tools: bool = False
    is_replay: bool = False
    """Whether to stop, rather than go on unrecorded, if the session has ended."""
    bases: tuple[str, ...] = ()
    """The base URLs that are known to be a provider's."""


class Abilities(Struct, frozen=True):
    """Which tool calls the sender of a request would intercept."""

    tools: tuple[str, ...] = ()
    """The names that it knows, including those that run nothing, such as a handoff's."""
    deferred_tools: tuple[str, ...] = ()
    """Those that a framework hands to the program's own code."""
    has_langchain: bool = False
    is_in_agent: bool = False
    """Whether the request is that of a LangChain agent, which runs all its tools itself."""


class Decision(Struct, frozen=True):
    """A reply to give. Without one, the request is sent, with these changes."""

    reply: Exchange | None = None
    url: str | None = None
    body: bytes | None = None

    def change(self, exchange: Exchange) -> None:
        """Make the changes to a request that is about to be sent."""
        if self.body:
            exchange.url = self.url or exchange.url
            exchange.body = self.body
            exchange.request = None


class ToolCall(Struct, frozen=True):
    """A call that a process is about to make, unless the session answers it."""

    source: str
    """`langchain`, `agents`, `pydantic-ai`, `mcp`, or `function` for one that the app traces."""
    name: str
    id: str | None
    arguments: Any
    can_pause: bool = True
    is_agent: bool = False
    is_in_running_tool: bool = False


class ToolResult(Struct, frozen=True, kw_only=True):
    """How a recorded tool call ended."""

    status: str
    output: Any = None
    """What the tool returned, as plain data."""
    seen: Any = None
    """What the model was told, if it was called again."""
    error: Error | None = None
    attrs: dict[str, Any] = {}
    """Those of its span."""
    call_id: str | None = None
    """The call's id in the recording. A live model gives another."""

    @property
    def types(self) -> dict[str, str]:
        """The classes that the plain data stands for, by their path."""
        types = self.attrs.get(Attr.PYTHON_TYPES)
        return types if isinstance(types, dict) else {}

    @property
    def is_stream(self) -> bool:
        return self.types.get("result") in ("generator", "async_generator")


class SessionProtocol(Protocol):
    """A session, in this process or in the one that started it. Any method may diverge."""

    def decide(self, exchange: Exchange, abilities: Abilities) -> Decision:
        """Say whether a request is answered or sent."""

    def keep(self, exchange: Exchange) -> None:
        """Take a request that was sent, with as much of its reply as has come."""

    def admit_bypass(self, span_id: str | None) -> str | None:
        """Say why nothing more may go over a WebSocket, gRPC or another program, if so.

        `span_id` is the framework's model span that the sender works in, if any.
        """

    def count_cost(self, span_id: str, usd: float | None) -> None:
        """Take the cost of a call that another program has made."""

    def answer_tool(self, call: ToolCall) -> ToolResult | None:
        """Return the recorded result, or None if the tool is to run."""

    def lets_run(self, name: str) -> bool:
        """Whether the user lets this tool run."""

    def stop_at_tool(self, name: str, reason: str) -> None:
        """Stop, unless the tool may run."""

    def check_program(self, obstacle: str, is_certain: bool) -> None:
        """Stop, unless a program that cannot join may run.

        It `is_certain` to matter if it is a Python, or has called a model.
        """

    def note(self, text: str) -> None:
        """Tell the user this at the end, once."""

    def stop(self, reason: str) -> None:
        """Stop the replay."""


class ReplayDiverged(BaseException):
    """Stops a program that has left its recording.

    It is no `Exception`, since clients retry those, and frameworks hand them to the model.
    """


@contextlib.contextmanager
def stopping() -> Iterator[None]:
    """Turn a session's `DivergenceError` into the `ReplayDiverged` that stops the program."""
    try:
        yield
    except DivergenceError as error:
        raise ReplayDiverged(str(error).partition("\n")[0].rstrip(":")) from None
