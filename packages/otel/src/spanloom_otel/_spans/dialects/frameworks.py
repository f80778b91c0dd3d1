"""Agent frameworks that follow the GenAI conventions, each with additions of its own."""

import re
from typing import Any

from spanloom_otel._spans.billing import note_uncounted_cache
from spanloom_otel._spans.messages import CHOICE_EVENT, MESSAGE_EVENTS, answer_in, prompt_in
from spanloom_otel._spans.model import (
    FIRST_CHUNK,
    INPUT_MESSAGES,
    OPERATION,
    OUTPUT_MESSAGES,
    REPLY,
    SETTINGS,
    TOOL_DEFINITIONS,
    USAGE,
    Attributes,
    Dialect,
    OtelEvent,
    OtelSpan,
    dig,
    fields,
    objects,
    parsed,
    take,
    take_seconds,
    take_under,
)

_PYDANTIC_AI_NAMES = {
    "tool_arguments": "gen_ai.tool.call.arguments",
    "tool_response": "gen_ai.tool.call.result",
    "final_result": "output.value",
}
_ADK = "gcp.vertex.agent"
_ADK_NAMES = {
    f"{_ADK}.session_id": "session.id",
    f"{_ADK}.tool_call_args": "gen_ai.tool.call.arguments",
    f"{_ADK}.tool_response": "gen_ai.tool.call.result",
}
_ADK_AGENT = re.compile(r"agent_run \[(.+)\]")
_ADK_FIGURES = {
    "cached_content_token_count": "cached_tokens",
    "thoughts_token_count": "reasoning_tokens",
    "total_token_count": "total_tokens",
}
_DETAILED_USAGE = (USAGE + "cache_read.input_tokens", USAGE + "reasoning.output_tokens")


def _translate_pydantic_ai(span: OtelSpan) -> None:
    span.rename(_PYDANTIC_AI_NAMES)
    # These repeat the span's content, or say how to display it.
    take(span.attributes, "logfire.json_schema", "logfire.msg", "pydantic_ai.all_messages")
    deferral = take(span.attributes, "pydantic_ai.tool.deferral.name")
    if deferral:
        span.events = [*span.events, OtelEvent("exception", span.end, {"exception.type": deferral})]


def _translate_adk(span: OtelSpan) -> None:
    """Read Google's ADK. Version 1 keeps the request and the reply in attributes of its own."""
    attributes = span.attributes
    span.rename(_ADK_NAMES)
    if attributes.get("gen_ai.system") == _ADK:
        del attributes["gen_ai.system"]
    request = fields(parsed(take(attributes, f"{_ADK}.llm_request")))
    reply = fields(parsed(take(attributes, f"{_ADK}.llm_response")))
    is_detailed = any(name in attributes for name in _DETAILED_USAGE)
    agent = _ADK_AGENT.fullmatch(span.name)
    if agent:
        attributes[OPERATION] = "invoke_agent"
        span.offer("gen_ai.agent.name", agent[1])
    elif span.name == "execute_tool (merged)":
        # It sums up tools that ran side by side, each of which has a span too.
        attributes[OPERATION] = "chain"
    elif span.name == "call_llm":
        span.offer(OPERATION, "chat")
        _read_adk_content(span, request, reply)
        _read_adk_usage(span, reply, is_detailed)
    elif "gen_ai.system" in attributes and not is_detailed:
        # This is version 1's second span for a call, whose counts lack the cache and the thinking.
        # The `call_llm` span around it has them all.
        take_under(attributes, USAGE)


def _read_adk_content(span: OtelSpan, request: Attributes, reply: Attributes) -> None:
    settings = dict(fields(request.get("config")))
    system = take(settings, "system_instruction")
    if isinstance(system, str):
        system = {"parts": [{"text": system}]}
    span.offer(TOOL_DEFINITIONS, take(settings, "tools"))
    take(settings, "http_options")
    span.offer(SETTINGS, settings)
    if request.get("contents"):
        said = {"contents": request["contents"], "systemInstruction": system}
        span.offer(INPUT_MESSAGES, prompt_in("gemini", said))
    if reply.get("content"):
        answer = answer_in("gemini", {"candidates": [{"content": reply["content"]}]})
        span.offer(OUTPUT_MESSAGES, answer)


def _read_adk_usage(span: OtelSpan, reply: Attributes, is_detailed: bool) -> None:
    usage = fields(reply.get("usage_metadata"))
    if usage and "gemini" in str(span.attributes.get("gen_ai.request.model")):
        candidate = {"groundingMetadata": reply.get("grounding_metadata"), "finishReason": "STOP"}
        span.offer(REPLY, {"usageMetadata": _camel_cased(usage), "candidates": [candidate]})
        return
    for name, figure in _ADK_FIGURES.items():
        span.offer(USAGE + figure, usage.get(name))
    if not (is_detailed or "cached_content_token_count" in usage):
        note_uncounted_cache(span, "this span of the ADK does not count cached tokens or thinking")


def _camel_cased(value: Any) -> Any:
    """Give back their names in Gemini's API to the keys of a value that Python's client dumped."""
    if isinstance(value, list):
        return list(map(_camel_cased, value))
    if not isinstance(value, dict):
        return value
    return {
        re.sub("_(.)", lambda found: found[1].upper(), key): _camel_cased(item)
        for key, item in value.items()
    }


def _translate_strands(span: OtelSpan) -> None:
    """Read Strands, whose span events hold messages in the blocks of Bedrock's API."""
    attributes = span.attributes
    take(attributes, "gen_ai.event.start_time", "gen_ai.event.end_time")
    for name in "gen_ai.system", "gen_ai.provider.name":
        if attributes.get(name) == "strands-agents":
            del attributes[name]
    span.offer(FIRST_CHUNK, take_seconds(attributes, "gen_ai.server.time_to_first_token"))
    said = [event for event in span.events if event.name in MESSAGE_EVENTS]
    choices = [event for event in span.events if event.name == CHOICE_EVENT]
    read = {*MESSAGE_EVENTS, CHOICE_EVENT}
    span.events = [event for event in span.events if event.name not in read]
    answer = choices[-1].attributes if choices else {}
    operation = attributes.get(OPERATION)
    if operation == "execute_event_loop_cycle":
        # Its messages repeat those of the call within it.
        attributes[OPERATION] = "chain"
    elif operation == "execute_tool":
        if said:
            span.offer("gen_ai.tool.call.arguments", said[0].attributes.get("content"))
        span.offer("gen_ai.tool.call.result", _only_text(parsed(answer.get("message"))))
    else:
        _read_strands_messages(span, said, answer)


def _read_strands_messages(span: OtelSpan, said: list[OtelEvent], answer: Attributes) -> None:
    request: Attributes = {"system": [], "messages": []}
    for event in said:
        blocks = _blocks(event.attributes.get("content"))
        role = MESSAGE_EVENTS[event.name]
        if role == "system":
            request["system"] += blocks
        else:
            request["messages"].append({"role": role, "content": blocks})
    if said:
        span.offer(INPUT_MESSAGES, prompt_in("bedrock", request))
    if answer:
        message = {"role": "assistant", "content": _blocks(answer.get("message"))}
        span.offer(OUTPUT_MESSAGES, answer_in("bedrock", {"output": {"message": message}}))
        span.offer("gen_ai.response.finish_reason", answer.get("finish_reason"))


def _blocks(content: Any) -> list[Attributes]:
    return objects(parsed(content)) or [{"text": str(content or "").removesuffix("\n")}]


def _only_text(blocks: Any) -> Any:
    match blocks:
        case [{"text": text}]:
            return text
    return blocks


def _translate_agent_framework(span: OtelSpan) -> None:
    # On the Responses API it gives the previous response's id, which names no session.
    if str(span.attributes.get("gen_ai.conversation.id")).startswith("resp_"):
        span.rename({"gen_ai.conversation.id": "gen_ai.request.previous_response_id"})
    if span.attributes.get("gen_ai.provider.name") == "microsoft.agent_framework":
        del span.attributes["gen_ai.provider.name"]


def _translate_crewai(span: OtelSpan) -> None:
    """Find the agent, the task and the answer among all that OpenInference records of a crew."""
    attributes = span.attributes
    span.rename({"graph.node.id": "gen_ai.agent.name"})
    result = fields(parsed(attributes.get("output.value")))
    if "raw" not in result:
        return
    attributes["crewai.output"] = attributes.pop("output.value")
    attributes["output.value"] = result["raw"]
    attributes["output.mime_type"] = "text/plain"
    task = result.get("description") or dig(result, "tasks_output", 0, "description")
    if task:
        span.rename({"input.value": "crewai.input"})
        attributes["input.value"] = task
        attributes["input.mime_type"] = "text/plain"


PYDANTIC_AI = Dialect(
    _translate_pydantic_ai, attributes=("logfire.", "pydantic_ai.", *_PYDANTIC_AI_NAMES)
)
ADK = Dialect(_translate_adk, scopes=(_ADK,), attributes=(f"{_ADK}.",))
STRANDS = Dialect(_translate_strands, scopes=("strands.",))
AGENT_FRAMEWORK = Dialect(_translate_agent_framework, scopes=("agent_framework",))
CREWAI = Dialect(_translate_crewai, scopes=("openinference.instrumentation.crewai",))
