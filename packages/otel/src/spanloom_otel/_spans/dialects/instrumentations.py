"""OpenInference and OpenLLMetry, whose instrumentations cover many libraries.

Both spread a message over numbered attributes. Those stay flat until the message is known to be
new, since a conversation is sent again with every call.
"""

from typing import Any

from spanloom.adapter import MessageFormat
from spanloom_otel._spans.messages import Message, converted
from spanloom_otel._spans.model import (
    COST,
    INPUT_MESSAGES,
    OPERATION,
    OUTPUT_MESSAGES,
    SETTINGS,
    TOOL_DEFINITIONS,
    Attributes,
    Dialect,
    OtelSpan,
    dig,
    fields,
    grouped,
    kind_of,
    nested,
    numbered,
    parsed,
    take,
    take_under,
)

_OPENINFERENCE_NAMES = {
    "llm.request.model_name": "gen_ai.request.model",
    "llm.response.model_name": "gen_ai.response.model",
    "llm.model_name": "gen_ai.response.model",
    "embedding.model_name": "gen_ai.response.model",
    "llm.provider": "gen_ai.system",
    "llm.system": "gen_ai.system",
    "llm.invocation_parameters": SETTINGS,
    "embedding.invocation_parameters": SETTINGS,
    "llm.finish_reason": "gen_ai.response.finish_reason",
    "llm.cost.total": COST,
    "llm.user": "gen_ai.user",
}
_OPENINFERENCE_STEP_NAMES = {
    "tool.name": "gen_ai.tool.name",
    "tool.id": "gen_ai.tool.call.id",
    "tool_call.id": "gen_ai.tool.call.id",
    "agent.name": "gen_ai.agent.name",
}
_ENTITY_NAMES = {
    "tool": "gen_ai.tool.name",
    "agent": "gen_ai.agent.name",
    "chain": "gen_ai.task.name",
}
# OpenLLMetry puts LangChain's callback arguments around a value, which has one of these keys.
_WRAPPED_KEYS = ("inputs", "input_str", "outputs", "output")


def _translate_openinference(span: OtelSpan) -> None:
    attributes = span.attributes
    if kind_of(attributes.get("openinference.span.kind")):
        attributes[OPERATION] = attributes.pop("openinference.span.kind")


def _translate_openinference_step(span: OtelSpan) -> None:
    kind = kind_of(span.attributes.get(OPERATION))
    if kind != "model":
        span.rename(_OPENINFERENCE_STEP_NAMES)
    if kind == "retriever":
        documents = nested(take_under(span.attributes, "retrieval.documents."))
        span.offer("gen_ai.retrieval.documents", numbered(documents, "document") or None)


def _translate_openinference_call(span: OtelSpan) -> None:
    attributes = span.attributes
    span.rename(_OPENINFERENCE_NAMES)
    _gather(span, "llm.input_messages.", INPUT_MESSAGES, _OPENINFERENCE_MESSAGES)
    _gather(span, "llm.output_messages.", OUTPUT_MESSAGES, _OPENINFERENCE_MESSAGES)
    tools = take_under(attributes, "llm.tools.")
    if tools:
        schemas = [parsed(tool.get("tool.json_schema")) for tool in grouped(tools)]
        attributes[TOOL_DEFINITIONS] = schemas
    embedded = take_under(attributes, "embedding.embeddings.")
    if embedded:
        texts = [each["embedding.text"] for each in grouped(embedded) if "embedding.text" in each]
        attributes["input.value"] = texts or attributes.get("input.value")


def _gather(span: OtelSpan, prefix: str, name: str, message_format: MessageFormat) -> None:
    """Make one attribute of the numbered messages under `prefix`."""
    listed = grouped(take_under(span.attributes, prefix))
    if listed:
        span.offer(name, message_format.wrap(listed))


def _from_openinference(flat: Attributes) -> Message:
    message = fields(nested(flat).get("message"))
    if "contents" in message:
        blocks = numbered(message.pop("contents"), "message_content")
        message["content"] = list(map(_openinference_block, blocks))
    if "tool_calls" in message:
        message["tool_calls"] = numbered(message["tool_calls"], "tool_call")
    if message.get("function_call_name"):
        message["function_call"] = {
            "name": message["function_call_name"],
            "arguments": message.get("function_call_arguments_json"),
        }
    return converted(message)


def _openinference_block(block: Attributes) -> Attributes | None:
    kind = block.get("type")
    match kind:
        case "image" | "audio":
            return {"type": kind, "url": dig(block, kind, kind, "url") or dig(block, kind, "url")}
        case "reasoning":
            return {"type": kind, "reasoning": block.get("text")}
        case "tool_use":
            return None  # The message's `tool_calls` list it too.
    return block if kind else block | {"type": "text"}


def _translate_openllmetry(span: OtelSpan) -> None:
    attributes = span.attributes
    for name in "traceloop.span.kind", "llm.request.type":
        if kind_of(attributes.get(name)):
            operation = attributes.pop(name)
            if not kind_of(attributes.get(OPERATION)):
                attributes[OPERATION] = operation
    kind = kind_of(attributes.get(OPERATION))
    if kind in _ENTITY_NAMES:
        span.rename({"traceloop.entity.name": _ENTITY_NAMES[kind]})
    _unwrap(attributes, "input", "gen_ai.tool.call.arguments")
    _unwrap(attributes, "output", "gen_ai.tool.call.result")
    properties = take_under(attributes, "traceloop.association.properties.")
    if properties:
        attributes["metadata"] = fields(parsed(attributes.get("metadata"))) | properties
    span.rename({"gen_ai.completion.0.finish_reason": "gen_ai.response.finish_reason"})
    _gather(span, "gen_ai.prompt.", INPUT_MESSAGES, _OPENLLMETRY_MESSAGES)
    _gather(span, "gen_ai.completion.", OUTPUT_MESSAGES, _OPENLLMETRY_MESSAGES)
    functions = grouped(take_under(attributes, "llm.request.functions."))
    if functions:
        tools = [{key: parsed(value) for key, value in each.items()} for each in functions]
        attributes[TOOL_DEFINITIONS] = tools


def _unwrap(attributes: Attributes, side: str, of_a_tool: str) -> None:
    """Make a step's input or output the value itself, without what OpenLLMetry puts around it."""
    if f"traceloop.entity.{side}" not in attributes:
        return
    written = take(attributes, of_a_tool, f"{side}.value", f"traceloop.entity.{side}")
    value: Any = parsed(written, is_json=True)
    if "kwargs" in fields(value):
        inner = (value[key] for key in _WRAPPED_KEYS if value.get(key) is not None)
        value = next(inner, value)
    attributes[f"{side}.value"] = value
    attributes[f"{side}.mime_type"] = "text/plain"


def _from_openllmetry(flat: Attributes) -> Message:
    message = nested(flat)
    if "user" in message and "role" not in message:
        return converted({"role": "user", "content": message["user"]})
    blocks = parsed(message.get("content"))
    if type(blocks) is list and blocks and all("type" in fields(each) for each in blocks):
        message["content"] = blocks
    if "tool_calls" in message:
        calls = numbered(message["tool_calls"])
        message["tool_calls"] = [{"id": call.get("id"), "function": call} for call in calls]
    return converted(message)


_OPENINFERENCE_MESSAGES = MessageFormat(_from_openinference)
_OPENLLMETRY_MESSAGES = MessageFormat(_from_openllmetry)

OPENINFERENCE = Dialect(_translate_openinference, attributes=("openinference.span.kind",))
OPENINFERENCE_STEPS = Dialect(
    _translate_openinference_step, attributes=("retrieval.documents.", *_OPENINFERENCE_STEP_NAMES)
)
OPENINFERENCE_CALLS = Dialect(_translate_openinference_call, attributes=("llm.", "embedding."))
OPENLLMETRY = Dialect(
    _translate_openllmetry,
    attributes=("traceloop.", "llm.request.", "gen_ai.prompt.0.", "gen_ai.completion.0."),
)
