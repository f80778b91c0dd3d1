"""How the prompt changed from one model call to the next."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Struct

from spanloom._reports.previews import messages_in
from spanloom._reports.stories import Story
from spanloom._runs.tree import Tree, owners
from spanloom._schema.attrs import Attr


class PromptSize(Struct, frozen=True):
    """The first three counts add up to the call's input."""

    cache_read: int
    cache_write: int
    uncached: int
    output: int
    span_id: str
    owner: str | None
    """The innermost agent, or else node."""


class NewMessages(Struct, frozen=True):
    previous_id: str
    places: list[int]
    """The places of the messages that the previous call did not send."""


def prompt_sizes(story: Story) -> list[PromptSize]:
    """List the sizes of the calls whose usage is known, in order."""
    sizes = []
    for run in story:
        tree = Tree(run.spans)
        agents = owners(tree, "agent")
        nodes = owners(tree, "node")
        for span in run.spans:
            usage = span.usage
            if span.kind != "model" or Attr.OPERATION in span.attrs or usage is None:
                continue
            cached = usage.cache_read_tokens + usage.cache_write_tokens
            size = PromptSize(
                cache_read=usage.cache_read_tokens,
                cache_write=usage.cache_write_tokens,
                uncached=max(usage.input_tokens - cached, 0),
                output=usage.output_tokens,
                span_id=span.id,
                owner=agents[span.id] or nodes[span.id],
            )
            sizes.append(size)
    return sizes


def new_messages(story: Story) -> dict[str, NewMessages]:
    """Find what is new in each call that carries on a conversation, by its span id.

    Parallel branches and sub-agents interleave, so the previous call is not the latest one:
    it is the one that last sent the newest message that has been sent before.
    """
    found = {}
    numbering = _Numbering()
    last_sender: dict[int, tuple[str, list[int]]] = {}
    for call in (span for run in story for span in run.spans if span.kind == "model"):
        messages = messages_in(call.input)
        numbers = [numbering.of(message) for message in messages]
        # Unrelated conversations often share their instructions.
        spoken = [n for n, each in zip(numbers, messages, strict=True) if each["role"] != "system"]
        sent_before = [number for number in spoken if number in last_sender]
        if sent_before:
            previous_id, previous_numbers = last_sender[sent_before[-1]]
            found[call.id] = NewMessages(previous_id, _unmatched(numbers, previous_numbers))
        last_sender.update(dict.fromkeys(spoken, (call.id, numbers)))
    return found


def _unmatched(now: list[int], before: list[int]) -> list[int]:
    """List the places in `now` of the messages that `before` lacks."""
    if now[: len(before)] == before:
        return list(range(len(before), len(now)))
    left = Counter(before)
    new = []
    for place, number in enumerate(now):
        left[number] -= 1
        if left[number] < 0:
            new.append(place)
    return new


class _Numbering:
    """Equal messages get one number. Most repeats are the very same object, which is quick."""

    def __init__(self) -> None:
        self._by_identity: dict[int, int] = {}
        self._by_text: dict[bytes, int] = {}

    def of(self, message: dict[str, Any]) -> int:
        number = self._by_identity.get(id(message))
        if number is None:
            text = msgspec.json.encode(message)
            number = self._by_text.setdefault(text, len(self._by_text))
            self._by_identity[id(message)] = number
        return number
