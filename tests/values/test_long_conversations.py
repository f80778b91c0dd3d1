"""A long conversation is compared in bulk, and still recorded as it was at each call."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

import spanloom
from spanloom._values.formats import LONG_CONVERSATION
from spanloom.adapter import MessageFormat, open_span, read_message, snapshot

DICTS = MessageFormat(read_message)


@dataclasses.dataclass
class Odd:
    value: int


def langchain_message(number):
    call = {"name": "f", "args": {"n": [number]}, "id": str(number)}
    return [
        HumanMessage([{"type": "text", "text": str(number)}]),
        AIMessage(str(number), tool_calls=[call]),
        ToolMessage(str(number), tool_call_id=str(number)),
    ][number % 3]


def plain_message(number):
    return {"role": "user", "content": [{"type": "text", "text": str(number)}]}


def change(message, value):
    if isinstance(message, dict):
        message["content"][0]["text"] = value
    elif message.type == "human":
        message.content[0]["text"] = value
    elif message.type == "ai":
        message.tool_calls[0]["args"]["n"].append(value)
    else:
        message.status = "error" if message.status == "success" else "success"


EDITS = st.sampled_from(["add", "add", "change", "odd", "drop", "replace", "cut", "lead"])


@pytest.mark.slow
@pytest.mark.usefixtures("autolog")
@pytest.mark.parametrize("make", [langchain_message, plain_message])
@given(edits=st.lists(st.tuples(EDITS, st.integers(0, 100)), max_size=12))
def test_each_call_shows_the_messages_as_they_were(make, edits):
    spanloom.configure(sinks=[spanloom.MemorySink()])
    messages, expected = [make(n) for n in range(LONG_CONVERSATION + 3)], []
    with spanloom.start_run("job"):
        for step, (edit, number) in enumerate([("add", 0), *edits]):
            place = number % len(messages)
            if edit == "add":
                messages.append(make(number))
            elif edit in ("change", "odd"):
                change(messages[place], f"edit {step}" if edit == "change" else Odd(step))
            elif edit == "drop":
                messages = messages[:place] + messages[place + 1 :] or [make(0)]
            elif edit == "replace":
                messages[place] = make(number + 1)
            shown = messages[: place + 1] if edit == "cut" else messages
            if edit == "lead":
                shown = [make(number + n) for n in range(number % 5)] + shown
            wrap = DICTS.wrap if make is plain_message else list
            expected.append([snapshot(wrap([each]))[0] for each in shown])
            open_span("chain", "step", input=wrap(shown)).end()
    assert [span.input for span in spanloom.get_run("last").spans[1:]] == expected


def test_a_system_prompt_that_changes_does_not_have_the_history_looked_at_again():
    spanloom.configure(sinks=[spanloom.MemorySink()])
    keyed = []

    def key(message):
        keyed.append(message.content)
        return message.content

    counted = MessageFormat(lambda message: {"said": message.content}, key, fields=())
    history = [HumanMessage(str(n)) for n in range(LONG_CONVERSATION * 2)]
    with spanloom.start_run("job"):
        for turn in range(3):
            prompt = [HumanMessage(f"It is turn {turn}."), *history]
            open_span("chain", "call", input=counted.wrap(prompt)).end()
            open_span("node", "step", input=counted.wrap(history)).end()
    assert len(keyed) == len(history) + 3
