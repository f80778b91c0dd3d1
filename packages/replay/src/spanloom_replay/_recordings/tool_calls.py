"""What a recording says of its tool calls, in its spans and in its traffic."""

import bisect
import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from spanloom import Span
from spanloom.adapter import Attr
from spanloom.traffic import Exchange
from spanloom_replay._recordings.calls import is_model_call, masked, read_call
from spanloom_replay._recordings.inputs import is_message
from spanloom_replay._recordings.recorded import Recorded

Part = dict[str, Any]

ACTORS = {
    "langchain": "framework",
    "agents": "framework",
    "pydantic-ai": "pydantic-ai",
    "function": "app",
}
"""For each source of calls, the actor of their spans. A direct MCP call has no span."""

LOCAL_TOOLS = {
    "shell_call": "shell",
    "local_shell_call": "shell",
    "computer_call": "computer",
    "apply_patch_call": "apply_patch",
}
"""Tools that the provider defines and the program runs, by the type of their call."""
_LOCAL_TOOL_TYPES = {
    "shell": "shell",
    "local_shell": "shell",
    "computer": "computer",
    "computer_use_preview": "computer",
    "apply_patch": "apply_patch",
}
_HOSTED_TOOL_TYPES = ("web_search", "web_fetch", "code_execution", "tool_search", "advisor")
# Where each API puts a tool's definition, or a list of them.
_DEFINITIONS = (
    *("tools", "toolConfig", "toolSpec", "functions", "function", "custom"),
    *("functionDeclarations", "function_declarations"),
)


class Asked(NamedTuple):
    """A tool call in a model's reply."""

    name: str
    id: str | None
    arguments: Any
    is_local: bool
    """Whether it is one of the `LOCAL_TOOLS`."""


def is_tool(span: Span) -> bool:
    """Whether a span is a call of one of the program's tools, which may be shown as a handoff."""
    is_handoff = span.kind == "handoff" and ("tool" in span.attrs or Attr.CALL_ID in span.attrs)
    return (span.kind == "tool" or is_handoff) and span.actor != "provider"


def tool_name(span: Span) -> str:
    return str(span.attrs.get("tool", span.name) if span.kind == "handoff" else span.name)


def _parts(messages: Any) -> Iterator[Part]:
    for message in filter(is_message, messages if isinstance(messages, list) else ()):
        yield from (part for part in message["parts"] if isinstance(part, dict))


def asked_for(exchange: Exchange) -> list[Asked]:
    """Return the calls in a reply that the program is to run."""
    if not is_model_call(exchange):
        return []
    parts = list(_parts(masked(read_call(exchange).ending()["output"])))
    # A hosted shell's result is in the same reply.
    done = {part.get("id") for part in parts if part.get("type") == "tool_call_response"}
    found = []
    for part in parts:
        kind = part.get("type")
        if kind == "tool_call":
            found.append(Asked(str(part.get("name")), part.get("id"), part.get("arguments"), False))
        elif kind in LOCAL_TOOLS and part.get("call_id", "") not in done:
            found.append(Asked(LOCAL_TOOLS[kind], part.get("call_id"), None, True))
    return found


def offered_in(exchange: Exchange) -> set[str]:
    """Return the names of the tools in a request that the program would run."""
    request = exchange.read_body()
    if not isinstance(request, dict):
        return set()
    return set(_defined_names([request.get(key) for key in _DEFINITIONS]))


def remote_servers_in(exchange: Exchange) -> set[str]:
    """Return the names of the MCP servers whose tools the provider itself would call."""
    request = exchange.read_body()
    found = set()
    for key in ("tools", "mcp_servers") if isinstance(request, dict) else ():
        for entry in request[key] if isinstance(request.get(key), list) else ():
            if not isinstance(entry, dict):
                continue
            if key == "mcp_servers" or entry.get("type") in ("mcp", "mcp_server"):
                found.add(str(entry.get("server_label") or entry.get("name") or "mcp"))
    return found


def _defined_names(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _defined_names(item)
    if not isinstance(value, dict):
        return
    kind = str(value.get("type"))
    inner = [value[key] for key in _DEFINITIONS if key in value]
    if inner:
        yield from _defined_names(inner)
    elif kind in _LOCAL_TOOL_TYPES:
        environment = value.get("environment")
        is_hosted = isinstance(environment, dict) and "container" in str(environment.get("type"))
        if not is_hosted:
            yield _LOCAL_TOOL_TYPES[kind]
    elif "name" in value and not kind.startswith(_HOSTED_TOOL_TYPES):
        yield str(value["name"])


class ToolHistory:
    """The tool calls of one recording."""

    def __init__(self, recorded: Recorded) -> None:
        self.recorded = recorded
        self.spans = list(filter(is_tool, recorded.spans.values()))
        self.spans.sort(key=lambda span: span.started_at)
        self.asked = {exchange: asked_for(exchange) for exchange in recorded.exchanges}
        self._results: dict[str, list[tuple[float, Part]]] = {}
        calls = [span for span in recorded.spans.values() if span.kind == "model"]
        for call in sorted(calls, key=lambda span: span.started_at):
            for part in _newest_results(call.input):
                told = call.started_at.timestamp(), part
                self._results.setdefault(str(part["id"]), []).append(told)

    def result_of(self, call_id: str | None, after: float) -> Part | None:
        """Return what the model was told of a call. Some providers use an id again later."""
        results = self._results.get(call_id or "", [])
        place = bisect.bisect_right(results, after, key=lambda result: result[0])
        return results[place][1] if place < len(results) else None

    @functools.cached_property
    def names(self) -> set[str]:
        """Of all the tools that ran, were asked for or were offered."""
        names = set(map(tool_name, self.spans))
        for exchange, calls in self.asked.items():
            names |= offered_in(exchange) | remote_servers_in(exchange)
            names.update(call.name for call in calls)
        return names

    def count(self) -> Counter[str]:
        """Count the calls of each tool, by its spans or else by the model's replies."""
        traced = Counter(tool_name(span) for span in self.spans if span.status != "paused")
        others: Counter[str] = Counter()
        for exchange, calls in self.asked.items():
            lineage = self.recorded.lineage(exchange.span_id)
            # An agent answers some calls itself, such as handoffs, and has spans for the others.
            is_in_agent = any(span.kind == "agent" and span.actor != "app" for span in lineage)
            for call in calls:
                if call.is_local or call.name in self.bypassed or not is_in_agent:
                    others[call.name] += 1
        return traced | others

    @functools.cached_property
    def bypassed(self) -> set[str]:
        """The names of the tools that an agent's middleware ran in place of its tools node."""
        spans = self.recorded.spans.values()
        has_a_tool = {each.id for span in self.spans for each in self.recorded.lineage(span.id)}
        traced = {span.attrs.get(Attr.CALL_ID) for span in self.spans}
        answered = {
            call_id
            for node in spans
            if (node.kind, node.name) == ("node", "tools")
            if node.id not in has_a_tool or None not in traced
            for call_id in _result_ids(node.output)
        }
        untraced = answered - traced
        return {
            call.name
            for exchange, calls in self.asked.items()
            for call in calls
            # A tool that the model made up has an error for its result, and ran nothing.
            if call.id in untraced and call.name in offered_in(exchange)
        }


def _newest_results(messages: Any) -> Iterator[Part]:
    """Yield the tool results that follow a conversation's last reply."""
    for message in reversed(messages if isinstance(messages, list) else []):
        if is_message(message) and message["role"] == "assistant":
            return
        for part in _parts([message]):
            if part.get("type") == "tool_call_response" and part.get("id") is not None:
                yield part


def _result_ids(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value.get("type") == "tool_call_response":
        yield str(value.get("id"))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _result_ids(item)
