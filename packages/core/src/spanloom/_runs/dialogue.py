"""What was said in a run, as text: its question, its answer, and the turns of a conversation."""

from typing import Any, NamedTuple

import msgspec

from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.events import OBSERVED, RECEIVED
from spanloom._schema.span import Span
from spanloom._schema.values import are_messages, is_message

_QUESTION_KEYS = ("question", "input", "query", "prompt")
_ANSWER_KEYS = ("answer", "output", "result", "response")


def question_of(tree: Tree) -> str | None:
    """Return what a run was asked. For a root without an input, its first step speaks."""
    steps = _received_steps(tree) or tree.children(tree.root)
    for span in (tree.root, *steps[:1]):
        if span.input is not None:
            return question_in(span)
    return None


def answer_of(tree: Tree) -> str | None:
    """Return the answer to `question_of`. In a conversation, that is the first turn's."""
    turns = turns_of(tree)
    if turns:
        return turns[0].answer
    if tree.root.status != "ok":
        return None
    for span in (tree.root, *_last_steps(tree)):
        if span.output is not None and span.status == "ok":
            return answer_in(span)
    return None


def _last_steps(tree: Tree) -> list[Span]:
    """Return the spans that may hold the answer if the root does not, the likeliest first."""
    received = _received_steps(tree)
    if received:
        return received[-1:]
    steps = tree.children(tree.root)
    if tree.root.actor != "app" or not steps:
        return []
    own_steps = [step for step in steps if not step.attrs.get(Attr.REMOTE_PARENT)]
    if own_steps:
        return own_steps[-1:]
    # All the work was handed to another process.
    return [steps[-1], *tree.children(steps[-1])[-1:]]


def _received_steps(tree: Tree) -> list[Span]:
    """Return the outermost spans with content under another tracer's root, such as a request."""
    if tree.root.actor not in (RECEIVED, OBSERVED):
        return []
    steps = []
    pending = [tree.root]
    while pending:
        span = pending.pop()
        if span.input is None:
            pending += reversed(tree.children(span))
        else:
            steps.append(span)
    return steps


def question_in(span: Span) -> str | None:
    """Return what one span was asked."""
    return _text(span.input, "user", _QUESTION_KEYS)


def answer_in(span: Span) -> str | None:
    """Return what one span answered. None unless it ended well."""
    if span.status != "ok":
        return None
    return _text(span.output, None, _ANSWER_KEYS)


def _text(value: Any, role: str | None, keys: tuple[str, ...]) -> str | None:
    """Find the text in a value: under one of `keys`, or in the last message of `role`."""
    if isinstance(value, dict) and value.get("type") == "media" and "sha256" in value:
        return f"<{value.get('mime_type') or 'media'}, {value.get('bytes')} bytes>"
    if isinstance(value, dict) and not is_message(value):
        for key in ("messages", *keys):
            if value.get(key):
                return _text(value[key], role, keys)
        if len(value) == 1:
            [only] = value.values()
            return _text(only, role, keys)
    listed = value if isinstance(value, list) else [value]
    if listed and are_messages(listed):
        said = (message for message in reversed(listed) if role in (None, message["role"]))
        return message_text(next(said, listed[-1])) or None
    if value in (None, {}, []):
        return None
    return as_text(value)


def as_text(value: Any) -> str:
    """Return a text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode()


def messages_in(value: Any) -> list[dict[str, Any]]:
    """Return the conversation that a value is, or that a graph's state holds. It may be empty."""
    if is_message(value):
        return [value]
    if isinstance(value, dict):
        value = value.get("messages")
    if isinstance(value, list) and are_messages(value):
        return value
    return []


def message_text(message: dict[str, Any]) -> str:
    """Return a message's texts and tool results, a line each."""
    if not isinstance(message["parts"], list):
        return ""
    return "\n".join(
        str(part.get("content", part.get("response")))
        for part in message["parts"]
        if isinstance(part, dict) and part.get("type") in ("text", "tool_call_response")
    )


class DialogueTurn(NamedTuple):
    """One question of a conversation, and the root's children that worked on it."""

    question: str
    steps: list[Span]

    @property
    def answer(self) -> str | None:
        for step in reversed(self.steps):
            if _can_answer(step):
                return answer_in(step)
        return None


def turns_of(tree: Tree) -> list[DialogueTurn]:
    """Return the turns of a run that holds a whole conversation, as a recorded chat program does.

    A turn begins where the run's first step is taken again, with another question. The list is
    empty unless there are several.
    """
    root = tree.root
    steps = tree.children(root)
    if root.actor != "app" or root.input is not None or root.output is not None or len(steps) < 2:
        return []
    first = steps[0]
    question = question_in(first)
    if not question:
        return []
    turns = [DialogueTurn(question, [first])]
    is_answered = _can_answer(first)
    for step in steps[1:]:
        question = None
        if is_answered and _is_like(step, first):
            question = _new_question(tree, step, turns[-1])
        if question:
            turns.append(DialogueTurn(question, []))
            is_answered = False
        turns[-1].steps.append(step)
        is_answered = is_answered or _can_answer(step)
    if len(turns) == 1:
        return []
    return turns


def _can_answer(step: Span) -> bool:
    """Whether a step's output can be an answer. That of a tool or of embeddings cannot."""
    return step.kind not in ("tool", "retriever", "guardrail") and Attr.OPERATION not in step.attrs


def _is_like(step: Span, first: Span) -> bool:
    """Whether a step is the first one taken again. After a handoff, another agent takes it."""
    if step.kind != first.kind or _can_answer(step) != _can_answer(first):
        return False
    return step.name == first.name or bool(messages_in(step.input) and messages_in(first.input))


def _new_question(tree: Tree, step: Span, turn: DialogueTurn) -> str | None:
    """Return the question with which a step follows a turn, or None if it continues that turn."""
    if turn.steps[-1].status == "paused":
        return None
    question = question_in(step)
    if question != turn.question:
        return question
    # A user may say "yes" twice, and then only the history has grown.
    if _count_user_messages(tree, step) > _count_user_messages(tree, turn.steps[0]):
        return question
    return None


def _count_user_messages(tree: Tree, step: Span) -> int:
    """Count what the user has said in the input of a step's first model call."""
    calls = (span for span, _ in tree.walk(step) if span.kind == "model")
    messages = messages_in(next(calls, step).input)
    return sum(message["role"] == "user" and bool(message_text(message)) for message in messages)
