"""A span's messages: in the GenAI conventions, or as OpenAI, Anthropic or LangChain write them."""

import itertools
from typing import Any

from spanloom.adapter import MessageFormat, ModelCall, read_message
from spanloom_otel._spans.model import (
    INPUT_MESSAGES,
    OUTPUT_MESSAGES,
    Attributes,
    OtelEvent,
    fields,
    objects,
    parsed,
    take,
)

Message = dict[str, Any]

MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}
CHOICE_EVENT = "gen_ai.choice"

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "model": "assistant"}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "AIMessageChunk")
_LANGCHAIN_KEYS = frozenset({"kwargs", "data", "type"})
_STATE_DEPTH = 3


def converted(message: Message) -> Message:
    """Convert one message of any of the known shapes to `{role, parts}`."""
    if type(message.get("parts")) is list:
        return read_message(message)
    if "role" not in message:
        message = _from_langchain(message) or message
    if "role" not in message and "type" in message:
        # An item of the Responses API.
        return read_message(message)
    if message.get("tool_calls"):
        message = message | {"tool_calls": _tool_calls(message)}
    role = str(message.get("role") or "assistant")
    return read_message(message | {"role": _ROLES.get(role, role)})


MESSAGES = MessageFormat(converted)


def _from_langchain(message: Message) -> Message | None:
    """Unwrap what `dumpd` or `message_to_dict` wrote. None for anything else."""
    inner = fields(message.get("kwargs") or message.get("data") or message)
    role = inner.get("type")
    if role not in _LANGCHAIN_TYPES:
        return None
    return inner | {"role": role}


def _tool_calls(message: Message) -> list[Message]:
    """List a message's tool calls in OpenAI's shape, without those that its content has too."""
    in_content = [
        block.get("call_id") or block.get("id") for block in objects(message.get("content"))
    ]
    calls = []
    for call in objects(message["tool_calls"]):
        if call.get("id") and call["id"] in in_content:
            continue
        if "args" in call:
            function = {"name": call.get("name"), "arguments": call["args"]}
            calls.append({"id": call.get("id"), "function": function})
        else:
            calls.append(call)
    return calls


def prompt_in(api: str, request: Attributes) -> Any:
    """Read the messages in a request to a provider's API, as `ModelCall` names it."""
    return ModelCall(api, request).opening()["input"]


def answer_in(api: str, reply: Attributes | bytes) -> Any:
    """Read the messages in a reply of a provider's API."""
    call = ModelCall(api, {})
    call.read_reply(reply)
    return call.ending()["output"]


def is_message(value: Any) -> bool:
    """Tell whether a value is one message, in any of the known shapes."""
    if type(value) is not dict:
        return False
    if "role" in value:
        return "parts" in value or "content" in value or "tool_calls" in value
    return _from_langchain(value) is not None


def with_messages(value: Any, depth: int = 0) -> Any:
    """Convert the messages within a step's input or output.

    A graph's state repeats the conversation, which is then stored once and shown as one.
    """
    if type(value) is list:
        if value and all(map(is_message, value)):
            return MESSAGES.wrap(value)
        if depth == 0:
            return [with_messages(item, depth + 1) for item in value]
    elif type(value) is dict and depth < _STATE_DEPTH:
        if "role" not in value and not _LANGCHAIN_KEYS.isdisjoint(value) and is_message(value):
            return converted(value)
        return {key: with_messages(item, depth + 1) for key, item in value.items()}
    return value


def take_prompt(attributes: Attributes, events: list[OtelEvent]) -> Any:
    """Take the messages that a model was given, with its instructions first."""
    prompt = parsed(take(attributes, INPUT_MESSAGES, "gen_ai.prompt"))
    if not prompt:
        prompt = [
            _from_event(event.attributes, MESSAGE_EVENTS[event.name])
            for event in events
            if event.name in MESSAGE_EVENTS
        ]
    if type(prompt) is not list:
        return prompt
    instructions = parsed(take(attributes, "gen_ai.system_instructions"))
    if instructions:
        if type(instructions) is not list:
            instructions = [{"type": "text", "content": instructions}]
        prompt = [{"role": "system", "parts": instructions}, *prompt]
    return _as_messages(prompt)


def take_reply(attributes: Attributes, events: list[OtelEvent]) -> tuple[Any, Any]:
    """Take the messages that a model answered with, and the finish reason if they have one."""
    reply = parsed(take(attributes, OUTPUT_MESSAGES, "gen_ai.completion"))
    if not reply:
        choices = [event for event in events if event.name == CHOICE_EVENT]
        reply = [_from_event(choice.attributes, "assistant") for choice in choices]
    if type(reply) is not list or not reply:
        return reply or None, None
    last = reply[-1]
    return _as_messages([*reply[:-1], *_turns(last)]), fields(last).get("finish_reason")


def _turns(message: Any) -> list[Any]:
    """Split an answer that also holds tools' results, as an agent's may, into its turns."""
    parts = objects(fields(message).get("parts"))
    if len(parts) < 2:
        return [message]
    turns = [list(turn) for _, turn in itertools.groupby(parts, _is_result)]
    if len(turns) < 2:
        return [message]
    return [message | {"parts": turn} for turn in turns]


def _is_result(part: Message) -> bool:
    return part.get("type") == "tool_call_response"


def _as_messages(listed: list[Any]) -> Any:
    if set(map(type, listed)) == {dict}:
        return MESSAGES.wrap(listed)
    return listed or None


def _from_event(event: Attributes, role: str) -> Message:
    """Read the message in a span event, which is where the older conventions put it."""
    body = fields(parsed(event.get("gen_ai.event.content"))) or event
    message = {"role": role, "tool_call_id": body.get("id")}
    for name in "tool_calls", "finish_reason":
        if name in body:
            message[name] = parsed(body[name])
    said = parsed(body.get("message", body.get("content")))
    if is_message(said) or "content" in fields(said):
        return message | said  # type: ignore[no-any-return]
    if type(said) is list:
        said = list(map(_with_type, said))
    return message | {"content": said}


def _with_type(block: Any) -> Any:
    return {"type": "text"} | block if "text" in fields(block) else block
