"""Vercel's AI SDK. Versions 5 and 6 write `ai.*` attributes, and version 7 can.

`ai.generateText` and its like are the agent, and each `.doGenerate` or `.doStream` within it is
one model call. The agent's own counts are left unread: in version 5 they are its last step's.
"""

from typing import Any

from spanloom.adapter import MessageFormat, media_part
from spanloom_otel._spans.billing import as_count, note_uncounted_cache
from spanloom_otel._spans.messages import Message, converted
from spanloom_otel._spans.model import (
    COST,
    FIRST_CHUNK,
    INPUT_MESSAGES,
    OPERATION,
    OUTPUT_MESSAGES,
    REPLY,
    SERVICE_TIER,
    SETTINGS,
    TOOL_DEFINITIONS,
    USAGE,
    Attributes,
    Dialect,
    OtelSpan,
    dig,
    fields,
    objects,
    parsed,
    take,
    take_seconds,
    take_text,
    take_under,
)

_TOOL_NAMES = {
    "ai.toolCall.name": "gen_ai.tool.name",
    "ai.toolCall.id": "gen_ai.tool.call.id",
    "ai.toolCall.args": "gen_ai.tool.call.arguments",
    "ai.toolCall.result": "gen_ai.tool.call.result",
}
_CALL_NAMES = {
    "ai.model.id": "gen_ai.request.model",
    "ai.response.model": "gen_ai.response.model",
    "ai.response.id": "gen_ai.response.id",
    "ai.response.finishReason": "gen_ai.response.finish_reason",
}
_FIGURES = {
    **dict.fromkeys(("inputTokens", "promptTokens", "tokens"), "input_tokens"),
    **dict.fromkeys(("outputTokens", "completionTokens"), "output_tokens"),
    **dict.fromkeys(("cachedInputTokens", "inputTokenDetails.cacheReadTokens"), "cached_tokens"),
    **dict.fromkeys(("reasoningTokens", "outputTokenDetails.reasoningTokens"), "reasoning_tokens"),
    "inputTokenDetails.cacheWriteTokens": "cache_write_tokens",
    "totalTokens": "total_tokens",
}
_REMAINDERS = ("inputTokenDetails.noCacheTokens", "outputTokenDetails.textTokens")
# What the agent's span is, for the functions that generate.
_AGENTS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
# OpenAI caches no shorter prompt.
_LEAST_CACHED = 1024


def _translate(span: OtelSpan) -> None:
    attributes = span.attributes
    _read_labels(span)
    # They may hold a gateway's credentials, under any name.
    take_under(attributes, "ai.request.headers.")
    if attributes.get(OPERATION) == "agent_step":
        attributes[OPERATION] = "chain"
    if attributes.get(OPERATION) == "execute_tool":
        span.offer("output.mime_type", "application/json")
    operation = take_text(attributes, "ai.operationId")
    if operation is None:
        if attributes.get(OPERATION) == "chat":
            _read_provider_metadata(span)
        return
    take(attributes, "operation.name", "resource.name", "ai.embedding", "ai.embeddings")
    if operation == "ai.toolCall":
        attributes[OPERATION] = "execute_tool"
        attributes["output.mime_type"] = "application/json"
        span.rename(_TOOL_NAMES)
    elif operation.rpartition(".")[2].startswith("do"):
        attributes[OPERATION] = "embeddings" if operation.endswith("doEmbed") else "chat"
        _read_call(span)
    elif operation in _AGENTS:
        attributes[OPERATION] = "invoke_agent"
        _read_agent(span)
    else:
        attributes[OPERATION] = "chain"


def _read_labels(span: OtelSpan) -> None:
    metadata = take_under(span.attributes, "ai.telemetry.metadata.")
    metadata |= take_under(span.attributes, "ai.settings.context.")
    span.offer("user.id", take(metadata, "userId"))
    span.offer("session.id", take(metadata, "sessionId"))
    span.offer("tag.tags", take(metadata, "tags"))
    span.offer("metadata", metadata or None)


def _read_agent(span: OtelSpan) -> None:
    span.rename({"ai.telemetry.functionId": "gen_ai.agent.name"})
    request = fields(parsed(span.attributes.get("ai.prompt")))
    prompt = request.get("messages") or request.get("prompt")
    if prompt:
        del span.attributes["ai.prompt"]
        if not isinstance(prompt, list):
            prompt = [{"role": "user", "content": prompt}]
        system = request.get("system")
        if isinstance(system, str):
            prompt = [{"role": "system", "content": system}, *prompt]
        span.offer(INPUT_MESSAGES, _MESSAGES.wrap(objects(prompt)))
    span.rename({"ai.response.object": "output.value", "ai.response.text": "output.value"})


def _read_call(span: OtelSpan) -> None:
    attributes = span.attributes
    span.rename(_CALL_NAMES)
    # The API follows the provider, as in "openai.responses".
    provider = take_text(attributes, "gen_ai.system", "ai.model.provider") or ""
    span.offer("gen_ai.provider.name", provider.partition(".")[0])
    span.offer(SETTINGS, take_under(attributes, "ai.settings.") or None)
    waited = take_seconds(attributes, "ai.response.msToFirstChunk", "ai.stream.msToFirstChunk")
    span.offer(FIRST_CHUNK, waited)
    span.events = [event for event in span.events if not event.name.startswith("ai.stream.")]
    _read_content(span)
    figures = take_under(attributes, "ai.usage.")
    take(figures, *_REMAINDERS)
    for name, count in figures.items():
        span.offer(USAGE + _FIGURES.get(name, name), count)
    _read_provider_metadata(span)
    # Version 5 gives only the input and the output for a call that is not streamed.
    if "promptTokens" in figures and REPLY not in attributes:
        is_short = (as_count(figures["promptTokens"]) or 0) < _LEAST_CACHED
        if not (is_short and provider.startswith(("openai", "azure"))):
            note_uncounted_cache(span, "version 5 of the AI SDK does not report cached tokens")


def _read_content(span: OtelSpan) -> None:
    attributes = span.attributes
    prompt = parsed(take(attributes, "ai.prompt.messages"))
    span.offer(INPUT_MESSAGES, _MESSAGES.wrap(objects(prompt)) if objects(prompt) else prompt)
    span.offer(TOOL_DEFINITIONS, _each_parsed(take(attributes, "ai.prompt.tools")))
    span.offer("input.value", _each_parsed(take(attributes, "ai.values")))
    parts = [
        {"type": "reasoning", "text": take(attributes, "ai.response.reasoning")},
        {"type": "text", "text": take(attributes, "ai.response.text", "ai.response.object")},
    ]
    parts = [part for part in parts if part["text"]]
    for call in objects(parsed(take(attributes, "ai.response.toolCalls"))):
        parts.append(call | {"type": "tool-call"})
    if parts:
        span.offer(OUTPUT_MESSAGES, _MESSAGES.wrap([{"role": "assistant", "content": parts}]))


def _each_parsed(listed: Any) -> list[Any] | None:
    """Parse an attribute that is a list of JSON texts."""
    listed = parsed(listed)
    if not isinstance(listed, list):
        return None
    return [parsed(each, is_json=True) for each in listed]


def _read_provider_metadata(span: OtelSpan) -> None:
    """Read the provider's own figures, which tell more than the SDK's."""
    attributes = span.attributes
    metadata = fields(parsed(attributes.get("ai.response.providerMetadata")))
    span.offer(SERVICE_TIER, dig(metadata, "openai", "serviceTier"))
    span.offer(
        COST, dig(metadata, "gateway", "cost") or dig(metadata, "openrouter", "usage", "cost")
    )
    from_anthropic = fields(dig(metadata, "anthropic", "usage"))
    from_google = fields(metadata.get("google") or metadata.get("vertex"))
    if from_anthropic:
        # In a stream, the provider's count of the output may be that of the first event.
        usage = from_anthropic | {"output_tokens": attributes.get(USAGE + "output_tokens")}
        span.offer(REPLY, {"type": "message", "stop_reason": None, "usage": usage})
    elif from_google.get("usageMetadata"):
        span.offer(REPLY, from_google | {"candidates": [from_google]})


def _from_vercel(message: Message) -> Message:
    content = message.get("content")
    if isinstance(content, list):
        parts = list(map(_part, objects(content)))
    else:
        parts = [{"type": "text", "content": content}]
    return converted({"role": message.get("role"), "parts": parts})


def _part(part: Attributes) -> Attributes:
    match part.get("type"):
        case "text" | "reasoning":
            return {"type": part["type"], "content": part.get("text")}
        case "tool-call":
            return {
                "type": "tool_call",
                "id": part.get("toolCallId"),
                "name": part.get("toolName"),
                "arguments": part.get("input", part.get("args")),
            }
        case "tool-result":
            output = part.get("output", part.get("result"))
            response = fields(output).get("value", output)
            return {
                "type": "tool_call_response",
                "id": part.get("toolCallId"),
                "response": response,
            }
        case "image" | "file":
            mime_type = part.get("mediaType")
            is_image = part["type"] == "image" or str(mime_type).startswith("image/")
            source = part.get("image") or part.get("data")
            return media_part("image" if is_image else "file", source, mime_type)
    return part


_MESSAGES = MessageFormat(_from_vercel)

VERCEL = Dialect(_translate, scopes=("gen_ai",), attributes=("ai.",))
