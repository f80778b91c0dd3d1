"""The question that a run was asked, and its answer, as text."""

from typing import Any

import msgspec

from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.events import RECEIVED
from spanloom._schema.shared import are_messages, is_message
from spanloom._schema.span import Span

_QUESTION_KEYS = ("question", "input", "query", "prompt")
_ANSWER_KEYS = ("answer", "output", "result", "response")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def question_of(tree: Tree) -> str | None:
    """A block of the app's own has no input, so its first invocation speaks for it."""
    for span in (tree.root, *(_received_steps(tree) or tree.children(tree.root))[:1]):
        if span.input is not None:
            return question_in(span)
    return None


def answer_of(tree: Tree) -> str | None:
    if tree.root.status != "ok":
        return None
    steps = tree.children(tree.root) if tree.root.actor == "app" else []
    last = [span for span in steps if not span.attrs.get(Attr.REMOTE_PARENT)][-1:]
    if steps and not last:
        # All the work was handed to another process.
        last = [steps[-1], *tree.children(steps[-1])[-1:]]
    for span in (tree.root, *(_received_steps(tree)[-1:] or last)):
        if span.output is not None and span.status == "ok":
            return answer_in(span)
    return None


def question_in(span: Span) -> str | None:
    return _text(span.input, "user", _QUESTION_KEYS)


def answer_in(span: Span) -> str | None:
    return _text(span.output, None, _ANSWER_KEYS) if span.status == "ok" else None


def _received_steps(tree: Tree) -> list[Span]:
    """Under another tracer's root, such as a web request: the outermost spans with content."""
    found: list[Span] = []
    pending = [tree.root] if tree.root.actor == RECEIVED else []
    while pending:
        if (span := pending.pop()).input is None:
            pending += reversed(tree.children(span))
        else:
            found.append(span)
    return found


def messages_in(value: Any) -> list[dict[str, Any]]:
    """The conversation that a value is, or that a graph's state holds. Otherwise empty."""
    if isinstance(value, dict):
        value = [value] if is_message(value) else value.get("messages")
    return value if isinstance(value, list) and are_messages(value) else []


def message_text(message: dict[str, Any]) -> str:
    parts = message["parts"] if isinstance(message["parts"], list) else []
    return "\n".join(
        str(part.get("content", part.get("response")))
        for part in parts
        if isinstance(part, dict) and part.get("type") in ("text", "tool_call_response")
    )


def _text(value: Any, role: str | None, keys: tuple[str, ...]) -> str | None:
    if isinstance(value, dict) and value.get("type") == "media" and "sha256" in value:
        return f"<{value.get('mime_type') or 'media'}, {value.get('bytes')} bytes>"
    if isinstance(value, dict) and not is_message(value):
        named = [value[key] for key in ("messages", *keys) if value.get(key)]
        if named or len(value) == 1:
            return _text((named or list(value.values()))[0], role, keys)
    listed = value if isinstance(value, list) else [value]
    if listed and are_messages(listed):
        said = (message for message in reversed(listed) if role in (None, message["role"]))
        return message_text(next(said, listed[-1])) or None
    if isinstance(value, str) or value is None:
        return value
    return msgspec.json.encode(value).decode() if value not in ({}, []) else None
