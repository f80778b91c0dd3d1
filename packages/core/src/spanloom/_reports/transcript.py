"""A run in order: the transcript of what was said, and the timeline of what happened."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from spanloom._reports.formats import counted
from spanloom._reports.notes import attrs_to_show
from spanloom._reports.previews import error_text, messages_in, parts_of
from spanloom._reports.stories import end_of
from spanloom._runs.dialogue import as_text
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run
from spanloom._schema.span import Span

_LONGEST_JSON_LINE = 100
# The tree says these, or only a program has a use for them.
_STRUCTURE = {
    Attr.ATTEMPT,
    Attr.CALL_ID,
    Attr.FROM,
    Attr.INTERRUPT_ID,
    Attr.MAIN,
    Attr.PHRASES,
    Attr.RESPONSE_ID,
    Attr.STEP,
    Attr.TO,
    Attr.TOPOLOGY,
    Attr.TRIGGERED,
    Attr.TRIGGERS,
}
_PLAIN_ENDINGS = ("stop", "tool_call")
_EMPTY: tuple[object, ...] = (None, "", [], {})
_STEPS = ("tool", "retriever", "model")
"""What these take and give is shown each time, even if it is the same."""
_COMMAND_FIELDS = {"graph", "update", "resume", "goto"}
_DEEPEST_MESSAGES = 4

_Lines = tuple[tuple[str, str], ...]
"""A message, as the label and the text of each part."""


class Entry(NamedTuple):
    span: Span
    label: str
    """A message's role, "input", "output", an attribute's name, or "" for a remark."""
    text: str
    is_detail: bool = False


class Moment(Struct, frozen=True):
    type: str
    actor: str
    at: datetime
    span_id: str | None
    attrs: dict[str, Any]


def timeline(run: Run) -> list[Moment]:
    """List the starts and ends of a run's spans, and its marks, by their time."""
    moments = [moment for span in run.spans for moment in _moments(span)]
    for mark in run.marks:
        moments.append(Moment(mark.name, mark.actor, mark.at, mark.span_id, mark.attrs))
    return sorted(moments, key=lambda moment: moment.at)


def _moments(span: Span) -> Iterator[Moment]:
    if span.kind == "handoff":
        yield _moment(span, "agent.handoff", span.started_at, span.attrs)
    elif span.kind == "guardrail":
        yield _moment(span, "agent.guardrail", end_of(span), span.attrs)
    else:
        yield _moment(span, f"{span.kind}.start", span.started_at, span.attrs)
        if span.duration_ms is not None:
            yield _moment(span, f"{span.kind}.end", end_of(span), _result(span))


def _moment(span: Span, kind: str, at: datetime, attrs: dict[str, Any]) -> Moment:
    others = {key: value for key, value in attrs.items() if key != "name"}
    return Moment(kind, span.actor, at, span.id, {"name": span.name, **others})


def _result(span: Span) -> dict[str, Any]:
    result: dict[str, Any] = {"status": span.status, "duration_ms": span.duration_ms}
    if span.error:
        result["error"] = error_text(span.error)
    if span.kind == "model":
        result |= {"model": span.model, "usage": span.usage, "cost_usd": span.cost_usd}
    return result


def transcript(tree: Tree) -> Iterator[Entry]:
    """Give all that was said, each thing once. A span's result comes after the work within it.

    Every model call repeats the history, and every node the state. Only what is new is kept.
    """
    shown = _Shown()
    open_spans: list[Span] = []
    for span, depth in tree.walk():
        while len(open_spans) > depth:
            yield from shown.ending(open_spans.pop())
        open_spans.append(span)
        yield from shown.start(span)
    while open_spans:
        yield from shown.ending(open_spans.pop())


class _Shown:
    """Remembers what the transcript has so far, and lets only the rest through."""

    def __init__(self) -> None:
        self._lines: dict[int, _Lines] = {}
        """By the id of a message, which the history shares among calls."""
        self._times: Counter[object] = Counter()
        """How often a message was shown: a user may well say "yes" twice."""
        self._texts: set[str] = set()
        self._results: Counter[str] = Counter()
        """What tools returned, until a message repeats it."""
        self._fields: dict[str, Any] = {}
        self._attrs: dict[str, Any] = {}

    def start(self, span: Span) -> Iterator[Entry]:
        for name, value in attrs_to_show(span).items():
            is_new = name not in _STRUCTURE and self._attrs.get(name) != value
            is_plain = name == Attr.FINISH_REASON and value in _PLAIN_ENDINGS
            if is_new and not is_plain and value not in _EMPTY:
                self._attrs[name] = value
                yield Entry(span, name, _attr_text(name, value), is_detail=True)
        messages, data = _split(span, span.input)
        yield from self._data(span, "input", data)
        if span.kind == "model":
            yield from self._messages(span, messages)

    def ending(self, span: Span) -> Iterator[Entry]:
        given, _ = _split(span, span.input)
        returned, data = _split(span, span.output)
        if span.kind == "model":
            history = Counter(map(self._lines_of, given))
            for lines in map(self._lines_of, returned):
                self._times[lines] = max(self._times[lines], history[lines] + 1)
                yield from self._tell(span, lines)
        else:
            # Only now, so that a model call within it tells them first, after its system prompt.
            yield from self._messages(span, given)
            yield from self._messages(span, returned)
        yield from self._data(span, "output", data)

    def _messages(self, span: Span, messages: list[Any]) -> Iterator[Entry]:
        new = []
        seen: Counter[_Lines] = Counter()
        for lines in map(self._lines_of, messages):
            seen[lines] += 1
            if seen[lines] <= self._times[lines]:
                continue
            self._times[lines] = seen[lines]
            match lines:
                case [("tool", result)] if self._results[result]:
                    self._results[result] -= 1
                case _:
                    new.append(lines)
        repeated = len(messages) - len(new)
        if span.kind == "model" and repeated:
            yield Entry(span, "", f"({counted(repeated, 'message')} from above)", is_detail=True)
        for lines in new:
            yield from self._tell(span, lines)

    def _tell(self, span: Span, lines: _Lines) -> Iterator[Entry]:
        for label, text in lines:
            self._texts.add(text)
            yield Entry(span, label, text)

    def _lines_of(self, message: dict[str, Any]) -> _Lines:
        if id(message) not in self._lines:
            role = as_text(message["role"])
            self._lines[id(message)] = tuple(_part_line(role, part) for part in parts_of(message))
        return self._lines[id(message)]

    def _data(self, span: Span, label: str, value: Any) -> Iterator[Entry]:
        """Give a value that is not messages. Of a state, give only the fields that changed."""
        is_step = span.kind in _STEPS
        if isinstance(value, dict) and not is_step:
            value = {key: item for key, item in value.items() if self._fields.get(key) != item}
            self._fields |= value
        if value is None or (value in _EMPTY and not is_step):
            return
        text = _readable(value)
        if span.kind == "tool" and label == "output":
            self._results[text] += 1
        elif span.kind == "tool" and f"{span.name} {text}" in self._texts:
            # The model's call has shown these arguments.
            return
        if text in self._texts and not is_step:
            return
        self._texts.add(text)
        yield Entry(span, label, text)


def _split(span: Span, value: Any) -> tuple[list[Any], Any]:
    """Part a value into its messages and the rest. A graph keeps them in its state and commands."""
    messages: list[Any] = []
    rest = _take_messages(span, value, messages, _DEEPEST_MESSAGES)
    return messages, rest


def _take_messages(span: Span, value: Any, messages: list[Any], depth: int) -> Any:
    """Move a value's messages to `messages`, and return what is left, or None if nothing is."""
    is_state = isinstance(value, dict) and "messages" in value
    found = messages_in(value)
    if found and not is_state:
        messages.extend(found)
        return None
    if not depth or not isinstance(value, list | dict) or not value:
        return value

    if isinstance(value, list):
        items = []
        for item in value:
            rest = _take_messages(span, item, messages, depth - 1)
            if rest is not None or item is None:
                items.append(rest)
        return items or None

    # The model's reply has shown this call.
    if value.get("type") == "tool_call" and span.kind == "node":
        return None
    is_command = value.keys() == _COMMAND_FIELDS
    fields = {}
    for key, item in value.items():
        if is_command and item in _EMPTY:
            continue
        rest = _take_messages(span, item, messages, depth - 1)
        if rest is not None or item is None:
            fields[key] = rest
    return fields or None


def _part_line(role: str, part: Any) -> tuple[str, str]:
    """Return the label and the text of a message's part."""
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("tool_call", "server_tool_call") and "name" in part:
        return "calls", f"{as_text(part['name'])} {_readable(part.get('arguments'))}"
    if kind == "tool_call_response":
        return "tool", _readable(part.get("response"))
    if kind == "text":
        return role, as_text(part.get("content"))
    if kind == "reasoning":
        return "reasoning", as_text(part.get("content"))
    if kind == "media":
        facts = [part.get("mime_type") or part.get("modality"), part.get("uri")]
        if isinstance(part.get("bytes"), int):
            facts.append(f"{part['bytes']:,} bytes")
        return role, f"[{', '.join(as_text(fact) for fact in facts if fact)}]"
    return role, _readable(part)


def _attr_text(name: str, value: Any) -> str:
    """Put an attribute into words. Tools go by their names; `show --json` has their schemas."""
    if name == Attr.TOOLS and isinstance(value, list):
        return ", ".join(map(_tool_name, value))
    return as_text(value)


def _tool_name(schema: Any) -> str:
    for key in "function", "toolSpec", "name":
        if isinstance(schema, dict):
            schema = schema.get(key, schema)
    return as_text(schema)


def _readable(value: Any) -> str:
    """Format a value, so that JSON reads the same as data and as the text that a model gets."""
    if not isinstance(value, str):
        return _formatted(as_text(value))
    if value.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return _formatted(value)
    return value


def _formatted(encoded: str) -> str:
    flat = msgspec.json.format(encoded, indent=0)
    return flat if len(flat) <= _LONGEST_JSON_LINE else msgspec.json.format(encoded)
