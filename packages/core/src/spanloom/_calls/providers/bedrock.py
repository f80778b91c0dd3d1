"""Bedrock's Converse, and InvokeModel for the models that do not speak Anthropic's API.

InvokeModel's bodies are the model maker's, so Bedrock puts its own fields in headers.
"""

from collections.abc import Mapping
from typing import Any

from spanloom._calls.providers import openai
from spanloom._calls.providers.data import Fields, append, count, fields, objects, parse_json, text
from spanloom._calls.providers.messages import (
    call_part,
    message_of,
    reasoning_part,
    result_part,
    split_results,
    system_message,
    text_part,
)
from spanloom._calls.providers.openai import embedded_texts, vectors_note
from spanloom._calls.providers.reader import Counts, Reader, Reply
from spanloom._schema.span import Usage
from spanloom._values.formats import MessageFormat
from spanloom._values.media import media_part

_MODALITIES = {"image": "image", "video": "video", "audio": "audio", "document": "file"}
_PROMPTS = ("inputText", "texts", "prompt", "messages", "system")
_NO_CHEAPER_TIERS = (None, "default", "standard", "priority")
_BEDROCKS = ("amazon-", "serviceTier", "performanceConfig")
_CHAT = openai.READERS["chat"]

_METRICS = "amazon-bedrock-invocationMetrics"
_COUNT_HEADERS = {
    "input-token-count": "inputTokenCount",
    "output-token-count": "outputTokenCount",
    "cache-read-input-token-count": "cacheReadInputTokenCount",
    "cache-write-input-token-count": "cacheWriteInputTokenCount",
}


def _part(block: Fields) -> Any:
    if "text" in block:
        return text_part(block["text"])
    if "reasoningContent" in block:
        thought = fields(fields(block["reasoningContent"]).get("reasoningText"))
        return reasoning_part(thought.get("text"))
    call = fields(block.get("toolUse"))
    if call:
        return call_part(call.get("toolUseId"), call.get("name"), call.get("input", {}))
    result = fields(block.get("toolResult"))
    if result:
        parts = list(filter(None, map(_part, objects(result.get("content")))))
        return result_part(result.get("toolUseId"), parts, result.get("status") == "error")
    for key, modality in _MODALITIES.items():
        source = fields(fields(block.get(key)).get("source"))
        if source:
            found = source.get("bytes") or fields(source.get("s3Location")).get("uri")
            return media_part(modality, found)
    return None if "cachePoint" in block else block


def _read_message(message: Fields) -> Fields:
    return message_of(message.get("role"), map(_part, objects(message.get("content"))))


_MESSAGES = MessageFormat(_read_message)


def _read_prompt(request: Fields) -> Any:
    messages = objects(request.get("messages"))
    turns = split_results(messages, "content", lambda block: "toolResult" in block)
    return _MESSAGES.wrap([*system_message(request.get("system")), *turns])


def _counted(usage: Fields) -> Reply:
    """Read a usage of Converse, which counts the cached tokens beside the input."""
    reply = Reply()
    counts = Counts(usage)
    reads = counts.take("cacheReadInputTokens", "cacheReadInputTokenCount")
    writes = counts.take("cacheWriteInputTokens", "cacheWriteInputTokenCount")
    input_tokens = counts.take("inputTokens") + reads + writes
    output_tokens = counts.take("outputTokens")
    if input_tokens or output_tokens:
        reply.usage = Usage(input_tokens, output_tokens, reads, writes)
    lifetimes = objects(usage.get("cacheDetails"))
    reply.add_cache_writes({str(d.get("ttl"))[:10]: count(d.get("inputTokens")) for d in lifetimes})
    counts.take("totalTokens")
    reply.units |= counts.unknown()
    return reply


def _read_reply(body: Fields, request: Fields) -> Reply:
    reply = _counted(fields(body.get("usage")))
    message = fields(fields(body.get("output")).get("message"))
    if message:
        reply.output = _MESSAGES.wrap([message])
    reply.finish_reason = text(body.get("stopReason"))
    tool = _hosted_tool(objects(message.get("content")), request)
    if tool:
        reply.missing = f"the reply does not say what its {tool[:80]} tool cost"
    add_extras(reply, body, request)
    return reply


def _hosted_tool(blocks: list[Fields], request: Fields) -> str | None:
    """Name a tool that Bedrock ran itself, such as `nova_grounding`."""
    tools = objects(fields(request.get("toolConfig")).get("tools"))
    offered = [fields(tool["systemTool"]).get("name") for tool in tools if "systemTool" in tool]
    for block in blocks:
        call = fields(block.get("toolUse"))
        if call and (call.get("type") == "server_tool_use" or call.get("name") in offered):
            return str(call.get("name"))
        # A grounded answer may show only its sources.
        if "citationsContent" in block and "nova_grounding" in offered:
            return "nova_grounding"
    return None


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    body: Fields = {}
    blocks: dict[int, Fields] = {}
    for event in events:
        body |= fields(event.get("messageStop")) | fields(event.get("metadata"))
        piece = fields(event.get("contentBlockStart") or event.get("contentBlockDelta"))
        if piece:
            block = blocks.setdefault(count(piece.get("contentBlockIndex")), {})
            _add_delta(block, fields(piece.get("start") or piece.get("delta")))
    body["output"] = {"message": {"role": "assistant", "content": list(blocks.values())}}
    return body, any("metadata" in event for event in events)


def _add_delta(block: Fields, delta: Fields) -> None:
    append(block, "text", delta.get("text"))
    call = fields(delta.get("toolUse"))
    if call:
        known = block.setdefault("toolUse", {})
        known |= {key: value for key, value in call.items() if key != "input"}
        append(known, "input", call.get("input") or None)
    if "citation" in delta:
        cited = block.setdefault("citationsContent", {"citations": []})
        cited["citations"].append(delta["citation"])
    thought = fields(delta.get("reasoningContent"))
    if thought:
        known = block.setdefault("reasoningContent", {"reasoningText": {}})
        append(known["reasoningText"], "text", thought.get("text"))


def _read_invoked_prompt(request: Fields) -> Any:
    messages = objects(request.get("messages"))
    if not messages:
        return embedded_texts(next(filter(None, map(request.get, _PROMPTS)), None))
    blocks = objects(messages[0].get("content"))
    is_converse = blocks and "type" not in blocks[0]
    return _read_prompt(request) if is_converse else _CHAT.read_prompt(request)


def _read_invoked(body: Fields, request: Fields) -> Reply:
    """Read a reply in any maker's format. Bedrock adds the counts to all of them."""
    if "output" in body:
        reply = _read_reply(body, request)
    elif "choices" in body:
        reply = _CHAT.read_reply(body, request)
    else:
        reply = Reply()
    reply.finish_reason = reply.finish_reason or text(body.get("stop_reason"))
    reply.usage = reply.usage or _invoked_usage(body)
    vectors = [body["embedding"]] if "embedding" in body else body.get("embeddings")
    if isinstance(vectors, dict):
        vectors = next(iter(vectors.values()), None)
    if isinstance(vectors, list):
        reply.output = vectors_note(vectors)
    elif reply.output is None:
        reply.output = {k: v for k, v in body.items() if not k.startswith(_BEDROCKS)} or None
    return reply


def _invoked_usage(body: Fields) -> Usage | None:
    metrics = fields(body.get(_METRICS))
    reads = count(metrics.get("cacheReadInputTokenCount"))
    writes = count(metrics.get("cacheWriteInputTokenCount"))
    fresh = count(metrics.get("inputTokenCount") or body.get("inputTextTokenCount"))
    input_tokens = fresh + reads + writes
    if not input_tokens:
        return None
    return Usage(input_tokens, count(metrics.get("outputTokenCount")), reads, writes)


def _join_invoked(events: list[Fields]) -> tuple[Fields, bool]:
    last = events[-1] if events else {}
    is_whole = False
    if any("messageStart" in event for event in events):
        body, is_whole = _join_stream(events)
    elif any("choices" in event for event in events):
        body, _ = _CHAT.join_stream(events)
    else:
        body = {"chunks": events[:-1]}
    return last | body, is_whole or _METRICS in last


def _header(headers: Mapping[str, Any], name: str) -> str | None:
    value = headers.get(f"x-amzn-bedrock-{name}")
    return text(value.decode(errors="replace") if isinstance(value, bytes) else value)


def settings_in(headers: Mapping[str, Any]) -> Fields:
    """Return the settings in InvokeModel's headers, under the names that Converse has."""
    found = {}
    for name, setting, key in (
        ("service-tier", "serviceTier", "type"),
        ("performanceconfig-latency", "performanceConfig", "latency"),
        ("guardrailidentifier", "guardrailConfig", "guardrailIdentifier"),
    ):
        value = _header(headers, name)
        if value:
            found[setting] = {key: value[:200]}
    return found


def reply_fields_in(headers: Mapping[str, Any]) -> Fields:
    """Return what a reply's headers say, with the counts named as in a stream's last event."""
    counts = {
        key: parse_json(_header(headers, name) or "0") for name, key in _COUNT_HEADERS.items()
    }
    return settings_in(headers) | {_METRICS: counts}


def add_extras(reply: Reply, body: Fields, request: Fields) -> None:
    """Add what decides the price besides the counts. The reply's word wins over the request's."""
    latency = fields(body.get("performanceConfig") or request.get("performanceConfig"))
    tier = text(fields(body.get("serviceTier") or request.get("serviceTier")).get("type"))
    reply.provider = "aws"
    reply.tier = tier or reply.tier
    # Another tier may cost less, so it must not be hidden by this dearer one.
    if latency.get("latency") == "optimized" and reply.tier in _NO_CHEAPER_TIERS:
        reply.tier = "latency-optimized"
    # The price goes by Bedrock's id for the model, not by its maker's. A router names it.
    reply.model = text(fields(fields(body.get("trace")).get("promptRouter")).get("invokedModelId"))
    if request.get("guardrailConfig") or "amazon-bedrock-guardrailAction" in body:
        reply.missing = "no rate is known for the call's Bedrock guardrail"


READERS = {
    "bedrock": Reader(
        content=("messages", "system", "toolConfig"),
        read_prompt=_read_prompt,
        read_reply=_read_reply,
        join_stream=_join_stream,
        has_token=lambda event: "contentBlockDelta" in event,
        read_tools=lambda request: fields(request.get("toolConfig")).get("tools"),
    ),
    "bedrock-invoke": Reader(
        content=_PROMPTS,
        read_prompt=_read_invoked_prompt,
        read_reply=_read_invoked,
        join_stream=_join_invoked,
        # Other servers have such paths too, but not Bedrock's ids.
        is_call=lambda request: any(mark in str(request.get("model")) for mark in ".:"),
    ),
}
