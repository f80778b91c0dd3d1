"""Which tools may run, and the gate that holds back a reply if another one could."""

import difflib
import json
import shlex
from collections.abc import Collection, Iterable
from typing import Any

from spanloom import Span
from spanloom.adapter import Attr
from spanloom.traffic import Exchange
from spanloom_replay._protocol import Abilities, DivergenceError
from spanloom_replay._recordings.tool_calls import (
    ACTORS,
    Asked,
    ToolHistory,
    asked_for,
    offered_in,
    remote_servers_in,
    tool_name,
)


class Permissions:
    """The tools that the user lets run. With `in_test`, messages use the marker's spelling."""

    def __init__(self, run_tools: Iterable[str] = (), *, in_test: bool = False) -> None:
        self._run_tools = frozenset(run_tools)
        self._in_test = in_test
        self._met: set[str] = set()

    def lets_run(self, name: str) -> bool:
        self._met.add(name)
        return name in self._run_tools

    def stop_at_tool(self, name: str, reason: str) -> DivergenceError:
        """Return the error that stops the replay, with the two ways on."""
        ways = f"To let it run, use {self._for_one(name)}; to let every tool run, {self._for_all}."
        separator = "\n" if "\n" in reason else ". "
        return DivergenceError(reason + separator + ways)

    def refusal_of_program(self, reason: str) -> str:
        """Say that a program is not run, since it cannot join."""
        return (
            f"{reason}. A program that cannot join the replay could repeat a tool's effects, so it "
            f"is not run. To run it anyway, with all its tools, use {self._for_all}."
        )

    def unknown_names(self, recorded: Collection[str]) -> str | None:
        """Say which named tools neither the recording nor, so far, the program has."""
        known = sorted({*recorded, *self._met})
        problems = []
        for name in sorted(self._run_tools.difference(known)):
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(known) or 'none'}"
            problems.append(f"{self._for_one(name)}: the recording has no such tool; {hint}")
        return "\n".join(problems) or None

    def _for_one(self, name: str) -> str:
        return f"run_tools=[{name!r}]" if self._in_test else f"--run-tool {shlex.quote(name)}"

    @property
    def _for_all(self) -> str:
        return "tools='live'" if self._in_test else "--tools live"


class ToolGate:
    """A reply passes only if each tool that it asks for is intercepted, or is allowed to run."""

    def __init__(self, history: ToolHistory, permissions: Permissions) -> None:
        self._history = history
        self._permissions = permissions
        self._framework_tools = {
            tool_name(span) for span in history.spans if span.actor == "framework"
        }
        self._paused = {
            span.attrs.get(Attr.CALL_ID) for span in history.spans if span.status == "paused"
        }
        self._dispatchers = _dispatchers(history)

    def check_start(self) -> None:
        """Stop if the recording has a tool of a framework that replays do not know."""
        for span in self._history.spans:
            name = tool_name(span)
            if span.actor in ACTORS.values() or self._is_in_an_answered_tool(span):
                continue
            if not self._permissions.lets_run(name):
                reason = f"the tool {name} is run by {span.actor}, whose tools cannot be answered"
                raise self._permissions.stop_at_tool(name, reason)

    def _is_in_an_answered_tool(self, span: Span) -> bool:
        return any(
            outer.kind in ("tool", "handoff")
            and outer.actor in ACTORS.values()
            and not self._permissions.lets_run(tool_name(outer))
            for outer in self._history.recorded.lineage(span.parent_id)
        )

    def check_live_request(self, exchange: Exchange, sender: Abilities) -> None:
        """Stop before a live call whose tools could run before its reply can be checked."""
        for name in sorted(remote_servers_in(exchange)):
            if not self._permissions.lets_run(name):
                reason = f"in a live call the provider could run the tools of the MCP server {name}"
                raise self._permissions.stop_at_tool(name, reason)
        # A program may act on a tool call before the stream has ended.
        if not _is_streamed(exchange):
            return
        for name in sorted(offered_in(exchange)):
            if not (self._permissions.lets_run(name) or self._is_intercepted(name, sender)):
                raise self._stop(name, "a live, streamed call could ask for")

    def check_reply(self, exchange: Exchange, sender: Abilities) -> bool:
        """Raise unless the reply may pass. Return whether it asks for a tool that may run."""
        recorded = self._history.asked.get(exchange)
        lets_one_run = False
        for call in asked_for(exchange) if recorded is None else recorded:
            if self._permissions.lets_run(call.name):
                lets_one_run = True
            elif call.is_local:
                reason = f"the model asks for the {call.name} tool, which cannot be answered"
                raise self._permissions.stop_at_tool(call.name, reason)
            elif not self._is_harmless(call, exchange, sender):
                raise self._stop(call.name, "the model asks for")
        return lets_one_run

    def _is_harmless(self, call: Asked, exchange: Exchange, sender: Abilities) -> bool:
        if self._is_intercepted(call.name, sender):
            return True
        result = self._history.result_of(call.id, exchange.started_at)
        if call.name in sender.deferred_tools:
            # The recorded run ended as it waited for this result.
            return call.id in self._paused and result is None
        offered = offered_in(exchange)
        if call.name in offered:
            return False
        # The model made the name up, and the loop that refuses it runs only intercepted tools.
        if offered and all(self._is_intercepted(name, sender) for name in offered):
            return True
        return bool(result and result.get("error"))

    def _is_intercepted(self, name: str, sender: Abilities) -> bool:
        if name in self._history.bypassed:
            return False
        if name in sender.tools or self._dispatchers.get(name) in sender.tools:
            return True
        return sender.is_in_agent or (sender.has_langchain and name in self._framework_tools)

    def _stop(self, name: str, who_asks: str) -> DivergenceError:
        reason = (
            f"{who_asks} the tool {name}, which the program's own code would run. "
            f'A function with @spanloom.trace({json.dumps(name)}, kind="tool") is answered from '
            "the recording"
        )
        return self._permissions.stop_at_tool(name, reason)


def _is_streamed(exchange: Exchange) -> bool:
    request = exchange.read_body()
    route = exchange.url.partition("?")[0].rpartition("/")[2]
    return "stream" in route.lower() or (isinstance(request, dict) and bool(request.get("stream")))


def _dispatchers(history: ToolHistory) -> dict[str, str]:
    """Find the traced functions such as `run_tool(name, arguments)`, by the tools that they ran.

    Such a function was given the tool's name, and returned the very text that the model was told.
    """
    given_and_returned = {
        (argument, _as_text(span.output)): span.name
        for span in history.spans
        if span.actor == "app" and isinstance(span.input, dict)
        for argument in span.input.values()
        if isinstance(argument, str)
    }
    found = {}
    for exchange, calls in history.asked.items():
        for call in calls:
            result = history.result_of(call.id, exchange.started_at) or {}
            function = given_and_returned.get((call.name, _as_text(result.get("response"))))
            if result and function:
                found[call.name] = function
    return found


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
