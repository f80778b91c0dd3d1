"""All that was said in a run, in order, and each thing once.

Every model call repeats the history, and every node repeats the state. Only what is new is kept.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from spanloom._reports.formats import counted
from spanloom._reports.previews import messages_in
from spanloom._runs.dialogue import as_text
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.span import Span

_LONGEST_JSON_LINE = 100
# The tree says these, or only a program has a use for them.
_STRUCTURE = {Attr.ATTEMPT, Attr.CALL_ID, Attr.FROM, Attr.TO, Attr.MAIN, Attr.PHRASES, Attr.STEP}
_STRUCTURE |= {Attr.RESPONSE_ID, Attr.TOPOLOGY, Attr.TRIGGERS, Attr.TRIGGERED, Attr.INTERRUPT_ID}
_PLAIN_ENDINGS = ("stop", "tool_call")
_EMPTY: tuple[object, ...] = (None, "", [], {})
_STEPS = ("tool", "retriever", "model")
"""What these take and give is shown each time, even if it is the same."""
_COMMAND_FIELDS = {"graph", "update", "resume", "goto"}
_DEEPEST_MESSAGES = 4


class Entry(NamedTuple):
    span: Span
    label: str
    """A message's role, "input", "output", an attribute's name, or "" for a remark."""
    text: str
    is_detail: bool = False


def transcript(tree: Tree) -> Iterator[Entry]:
    """What a span gives back comes after the work within it."""
    shown, open_spans = _Shown(), list[Span]()
    for span, depth in tree.walk():
        while len(open_spans) > depth:
            yield from shown.ending(open_spans.pop())
        open_spans.append(span)
        yield from shown.start(span)
    while open_spans:
        yield from shown.ending(open_spans.pop())


class _Shown:
    def __init__(self) -> None:
        self._lines: dict[int, tuple[tuple[str, str], ...]] = {}
        """By the id of a message, which the history shares among calls."""
        self._times: Counter[object] = Counter()
        """How often a message was shown: a user may well say "yes" twice."""
        self._texts: set[str] = set()
        self._results: Counter[str] = Counter()
        """What tools returned, until a message repeats it."""
        self._fields: dict[str, Any] = {}
        self._attrs: dict[str, Any] = {}

    def start(self, span: Span) -> Iterator[Entry]:
        for name, value in span.attrs.items():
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
        given, (returned, data) = _split(span, span.input)[0], _split(span, span.output)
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
        new, seen = [], Counter[object]()
        for lines in map(self._lines_of, messages):
            seen[lines] += 1
            if seen[lines] > self._times[lines]:
                self._times[lines] = seen[lines]
                if len(lines) == 1 and lines[0][0] == "tool" and self._results[lines[0][1]]:
                    self._results[lines[0][1]] -= 1
                else:
                    new.append(lines)
        if span.kind == "model" and (old := len(messages) - len(new)):
            yield Entry(span, "", f"({counted(old, 'message')} from above)", is_detail=True)
        for lines in new:
            yield from self._tell(span, lines)

    def _tell(self, span: Span, lines: tuple[tuple[str, str], ...]) -> Iterator[Entry]:
        for label, text in lines:
            self._texts.add(text)
            yield Entry(span, label, text)

    def _lines_of(self, message: dict[str, Any]) -> tuple[tuple[str, str], ...]:
        if (lines := self._lines.get(id(message))) is None:
            parts = message["parts"] if isinstance(message["parts"], list) else [message["parts"]]
            role = as_text(message["role"])
            lines = self._lines[id(message)] = tuple(_part_line(role, each) for each in parts)
        return lines

    def _data(self, span: Span, label: str, value: Any) -> Iterator[Entry]:
        is_step = span.kind in _STEPS
        if isinstance(value, dict) and not is_step:
            value = {k: v for k, v in value.items() if self._fields.get(k) != v}
            self._fields |= value
        if value is None or (value in _EMPTY and not is_step):
            return
        text = _readable(value)
        if span.kind == "tool" and label == "output":
            self._results[text] += 1
        elif (span.kind == "tool" and f"{span.name} {text}" in self._texts) or (
            text in self._texts and not is_step
        ):
            return
        self._texts.add(text)
        yield Entry(span, label, text)


def _split(span: Span, value: Any) -> tuple[list[Any], Any]:
    """The messages in a value, and the rest of it. A graph keeps them in its state and commands."""
    messages: list[Any] = []

    def rest_of(value: Any, depth: int) -> Any:
        if (found := messages_in(value)) and not (isinstance(value, dict) and "messages" in value):
            messages.extend(found)
            return None
        if isinstance(value, list) and depth:
            kept = [rest_of(each, depth - 1) for each in value]
            return [
                each
                for each, was in zip(kept, value, strict=True)
                if each is not None or was is None
            ] or (None if value else value)
        if not (isinstance(value, dict) and depth):
            return value
        # The model's reply has shown this call.
        if value.get("type") == "tool_call" and span.kind == "node":
            return None
        is_command = value.keys() == _COMMAND_FIELDS
        fields = {
            k: rest_of(v, depth - 1) for k, v in value.items() if not (is_command and v in _EMPTY)
        }
        return {k: v for k, v in fields.items() if v is not None or value[k] is None} or (
            None if value else value
        )

    rest = rest_of(value, _DEEPEST_MESSAGES)
    return messages, rest


def _part_line(role: str, part: Any) -> tuple[str, str]:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("tool_call", "server_tool_call") and "name" in part:
        return "calls", f"{as_text(part['name'])} {_readable(part.get('arguments'))}"
    if kind == "tool_call_response":
        return "tool", _readable(part.get("response"))
    if kind in ("text", "reasoning"):
        return role if kind == "text" else "reasoning", as_text(part.get("content"))
    if kind == "media":
        size = f"{part['bytes']:,} bytes" if isinstance(part.get("bytes"), int) else None
        facts = part.get("mime_type") or part.get("modality"), part.get("uri"), size
        return role, f"[{', '.join(as_text(each) for each in facts if each)}]"
    return role, _readable(part)


def _attr_text(name: str, value: Any) -> str:
    """Tools go by their names. `show --json` has their schemas."""
    if name == Attr.TOOLS and isinstance(value, list):
        return ", ".join(map(_tool_name, value))
    return as_text(value)


def _tool_name(schema: Any) -> str:
    for key in "function", "toolSpec", "name":
        schema = schema.get(key, schema) if isinstance(schema, dict) else schema
    return as_text(schema)


def _readable(value: Any) -> str:
    """JSON reads the same whether it is data or, as a model gets it, text."""
    if isinstance(value, str):
        if value.startswith(("{", "[")):
            with contextlib.suppress(ValueError, RecursionError):
                return _formatted(value)
        return value
    return _formatted(as_text(value))


def _formatted(encoded: str) -> str:
    flat = msgspec.json.format(encoded, indent=0)
    return flat if len(flat) <= _LONGEST_JSON_LINE else msgspec.json.format(encoded)
