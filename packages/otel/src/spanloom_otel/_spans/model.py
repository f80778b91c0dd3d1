"""A span as OpenTelemetry gives it, and the means to take its attributes apart."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

Attributes = dict[str, Any]

OPERATION = "gen_ai.operation.name"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
USAGE = "gen_ai.usage."
COST = "gen_ai.usage.cost"
SERVICE_TIER = "gen_ai.response.service_tier"
FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
"""In seconds."""
# The conventions have no name for these.
REPLY = "spanloom.reply"
"""The provider's own reply, as an object or as JSON."""
SETTINGS = "spanloom.settings"
"""The request's settings, as an object or as JSON."""
MISSING = "spanloom.missing"
"""What the sender leaves out of the usage, as a sentence. It makes the cost a lower bound."""
FREE = "spanloom.free"
"""Why the call cost nothing."""

KINDS = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "completion", "llm"), "model"),
    **dict.fromkeys(("embeddings", "embedding"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("retrieval", "retriever", "reranker", "rerank"), "retriever"),
    **dict.fromkeys(("invoke_workflow", "workflow", "execute_task", "task", "chain"), "chain"),
    **dict.fromkeys(("guardrail", "guardrail_check"), "guardrail"),
    **dict.fromkeys(("handoff", "agent_handoff"), "handoff"),
}
"""Our kind for each word that senders have for an operation."""

_decode = msgspec.json.Decoder().decode
_MOST_LEVELS = 10
_MOST_MS = 10**11


class OtelEvent(Struct):
    """A moment within an `OtelSpan`. Its time is in nanoseconds since 1970."""

    name: str
    time: int
    attributes: dict[str, Any]


class OtelSpan(Struct, kw_only=True):
    """A span as its sender wrote it. Nothing here has been checked.

    `scope` names the library that made it. Ids are in hex, and times in nanoseconds since 1970.
    Spans share their `resource`, so leave that as it is.
    """

    name: str
    scope: str = ""
    attributes: dict[str, Any] = {}
    events: list[OtelEvent] = []
    resource: dict[str, Any] = {}
    has_failed: bool = False
    status_message: str = ""
    start: int = 0
    end: int = 0
    trace_id: str = ""
    id: str = ""
    parent_id: str = ""
    has_remote_parent: bool = False
    trace_state: str = ""
    parent: "OtelSpan | None" = None
    """The span around it, if that came in the same request or file. It may have been read."""

    def rename(self, names: Mapping[str, str]) -> None:
        """Give attributes their new names. One that has such a name already keeps its value."""
        attributes = self.attributes
        for old, new in names.items():
            if old in attributes:
                self.offer(new, attributes.pop(old))

    def offer(self, name: str, value: Any) -> None:
        """Set an attribute, unless the span has it already or the value is None or ""."""
        if value not in (None, "") and self.attributes.get(name) in (None, ""):
            self.attributes[name] = value


class Dialect(Struct, frozen=True):
    """Reads one sender's spans: `translate` rewrites a span in the GenAI conventions, in place.

    It gets each span whose scope, name or any attribute's name starts as given here. A plug-in
    returns its dialects from `spanloom_extensions("opentelemetry")`.
    """

    translate: Callable[[OtelSpan], None]
    scopes: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()


def copied(attributes: Mapping[str, Any] | None) -> Attributes:
    """Copy the attributes of an SDK's span, with lists where it has tuples."""
    copy = dict(attributes or {})
    for name, value in copy.items():
        if type(value) is tuple:
            copy[name] = list(value)
    return copy


def kind_of(operation: Any) -> str | None:
    """Return our kind for a sender's word for an operation, or None for an unknown word."""
    return KINDS.get(str(operation).lower())


def take(attributes: Attributes, *names: str) -> Any:
    """Remove all of these spellings of one attribute, and return the first that has a value."""
    found = None
    for name in names:
        if name in attributes:
            value = attributes.pop(name)
            if found is None and value != "":
                found = value
    return found


def take_text(attributes: Attributes, *names: str) -> str | None:
    """Take an attribute that should be text or a whole number, as text."""
    if attributes.keys().isdisjoint(names):
        return None
    found = take(attributes, *names)
    return str(found) if type(found) in (str, int) else None


def take_seconds(attributes: Attributes, *names: str) -> float | None:
    """Take an attribute that should be a number of milliseconds, as seconds."""
    found = parsed(take(attributes, *names), is_json=True)
    if type(found) in (int, float) and 0 <= found <= _MOST_MS:
        return float(found) / 1000
    return None


def take_under(attributes: Attributes, prefix: str) -> Attributes:
    """Remove the attributes whose names start with `prefix`, and return them without it."""
    # Nearly always there is none, and this is the quickest way to learn so.
    if prefix not in "".join(attributes):
        return {}
    names = [name for name in attributes if name.startswith(prefix)]
    return {name[len(prefix) :]: attributes.pop(name) for name in names}


def parsed(value: Any, *, is_json: bool = False) -> Any:
    """Parse text that holds a list or an object. Text that was cut short stays text."""
    if type(value) is str and (is_json or value.startswith(("{", "["))):
        try:
            return _decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def fields(value: Any) -> dict[str, Any]:
    """Return the value if it is an object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects in a list, or none if the value is no list."""
    if not isinstance(value, list):
        return []
    return [each for each in value if isinstance(each, dict)]


def dig(value: Any, *path: str | int) -> Any:
    """Return what lies at `path` within a value, or None."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def nested(flat: Attributes) -> dict[str, Any]:
    """Turn `{"0.role": r}` into `{"0": {"role": r}}`."""
    top: dict[str, Any] = {}
    for name, value in flat.items():
        *path, last = name.split(".", _MOST_LEVELS)
        place = top
        for step in path:
            if type(place.get(step)) is not dict:
                place[step] = {}
            place = place[step]
        place[last] = value
    return top


def grouped(flat: Attributes) -> list[Attributes]:
    """Turn `{"0.role": r, "1.role": s}` into `[{"role": r}, {"role": s}]`."""
    groups: dict[str, Attributes] = {}
    for name, value in flat.items():
        place, _, rest = name.partition(".")
        groups.setdefault(place, {})[rest] = value
    return [groups[place] for place in _in_order(groups)]


def numbered(items: Any, key: str | None = None) -> list[dict[str, Any]]:
    """List the objects that `nested` put under "0", "1" and so on, or what each has at `key`."""
    listed = [fields(items[place]) for place in _in_order(fields(items))]
    if key is None:
        return listed
    return [fields(each.get(key)) for each in listed]


def _in_order(numbered_items: dict[str, Any]) -> list[str]:
    return sorted(sorted(filter(str.isdecimal, numbered_items)), key=len)
