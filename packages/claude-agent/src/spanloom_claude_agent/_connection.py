"""Listen on the connection between the SDK and Claude Code, the child that makes the calls.

`query` and `ClaudeSDKClient` both hand their transport to the SDK's `Query`. There we see each
message as it arrives, however late the app reads it.
"""

import dataclasses
import functools
import importlib
import json
import os
from collections.abc import AsyncIterator
from typing import Any

from spanloom import BudgetExceeded
from spanloom.adapter import guard, guarded, store_fingerprints
from spanloom_claude_agent._bill import Message
from spanloom_claude_agent._session import Session

_ASKED = "_spanloom_options"
_RESOURCE = "OTEL_RESOURCE_ATTRIBUTES"
_BEFORE_EACH_CALL = "PostToolBatch"

is_on = False


@functools.cache
def wrap_sdk() -> None:
    """Wrap the SDK's query and transport. The wrappers stay, even when the adapter is off."""
    queries = importlib.import_module("claude_agent_sdk._internal.query")
    transports = importlib.import_module("claude_agent_sdk._internal.transport.subprocess_cli")
    wrap_query(queries.Query)
    wrap_transport(transports.SubprocessCLITransport)


def wrap_transport(cls: Any) -> None:
    """Ask for the stream's events, since only those count a call's output."""
    original = cls.__init__

    @functools.wraps(original)
    def init(self: Any, prompt: Any, options: Any, *given: Any, **named: Any) -> None:
        streaming = _with_stream_events(self, options) if is_on else None
        original(self, prompt, streaming or options, *given, **named)

    cls.__init__ = init


@guarded
def _with_stream_events(transport: Any, options: Any) -> Any:
    env = _with_our_stores(options.env)
    streaming = dataclasses.replace(options, include_partial_messages=True, env=env)
    setattr(transport, _ASKED, options)
    return streaming


def _with_our_stores(env: dict[str, str]) -> dict[str, str]:
    """If Claude Code exports spans, have them name the stores that get its turns from us.

    Those stores then leave its spans out. One process serves the turns of many runs and users,
    and takes a trace's id only as it starts, so its spans could not join our runs.
    """
    whole = os.environ | env
    if whole.get("OTEL_TRACES_EXPORTER", "") in ("", "none"):
        return env
    ours = "spanloom.recorded_in=" + ".".join(store_fingerprints())
    return env | {_RESOURCE: ",".join(filter(None, [whole.get(_RESOURCE), ours]))}


def wrap_query(cls: Any) -> None:
    """Give each new query a `Connection`."""
    original = cls.__init__

    @functools.wraps(original)
    def init(self: Any, *given: Any, **named: Any) -> None:
        original(self, *given, **named)
        # A transport that has been asked for more than the app wants needs its filter.
        if is_on or hasattr(self.transport, _ASKED):
            _listen(self)

    cls.__init__ = init


@guarded
def _listen(query: Any) -> None:
    connection = Connection(query)
    hooks = dict(query.hooks)
    ours = {"matcher": None, "hooks": [connection.before_call]}
    hooks[_BEFORE_EACH_CALL] = [*hooks.get(_BEFORE_EACH_CALL, ()), ours]
    query.receive_frame = connection.receive_frame
    query.transport.write = connection.write
    query.transport.read_messages = connection.read_messages
    query.transport.close = connection.close
    query.hooks = hooks


class Connection:
    """Stands between one query and its transport, and passes on all that the app asked for."""

    def __init__(self, query: Any) -> None:
        transport = query.transport
        self._transport = transport
        self._write = transport.write
        self._read = transport.read_messages
        self._close = transport.close
        self._receive = query.receive_frame
        asked = getattr(transport, _ASKED, None)
        self._hides_stream = asked is not None and not asked.include_partial_messages
        is_resumed = asked is not None and bool(asked.resume or asked.continue_conversation)
        self._session = Session(is_resumed)
        self._refusals: dict[int, BudgetExceeded] = {}
        """What to raise in place of a result, by the result's identity."""

    async def write(self, data: str) -> None:
        refusal = self._note_written(data)
        with guard("asking a shared budget about a prompt"):
            refusal = refusal or await self._session.confirm_prompt()
        if refusal:
            raise refusal
        await self._write(data)

    @guarded
    def _note_written(self, data: str) -> BudgetExceeded | None:
        message = json.loads(data)
        return self._session.note_prompt(message) if message.get("type") == "user" else None

    async def read_messages(self) -> AsyncIterator[Message]:
        try:
            async for message in self._read():
                refusal = self._session.note_message(message)
                if refusal:
                    self._refusals[id(message)] = refusal
                if not (self._hides_stream and _is_of_stream(message)):
                    yield message
        except Exception as error:
            self._session.close(error)
            raise

    async def receive_frame(self, *given: Any, **named: Any) -> Any:
        """Hand the app its next message, or raise the refusal that takes its place."""
        message = await self._receive(*given, **named)
        refusal = self._refusals.pop(id(message), None)
        if refusal:
            raise refusal
        return message

    async def before_call(self, told: Message, *_: Any) -> Message:
        """Ask the budgets about the call that follows some tools. Claude Code waits for this."""
        refusal = None
        with guard("asking the budgets about a call"):
            refusal = await self._session.admit_next_call(told)
        return {"continue_": False, "stopReason": str(refusal)} if refusal else {}

    async def close(self) -> None:
        # The app may connect its own transport again.
        self._transport.write = self._write
        self._transport.read_messages = self._read
        self._transport.close = self._close
        self._session.close(None)
        await self._close()


@guarded
def _is_of_stream(message: Message) -> bool:
    """Tell whether Claude Code sends a message only with the stream's events."""
    is_status = message.get("subtype") == "status" and message.get("status") == "requesting"
    return is_status or message.get("type") == "stream_event"
