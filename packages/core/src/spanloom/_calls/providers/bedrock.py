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
    text_part,
)
from spanloom._calls.providers.openai import embedded_texts, vectors_note
from spanloom._calls.providers.reader import Counts, Reader, Reply
from spanloom._schema.span import Usage
from spanloom._values.formats import MessageFormat
from spanloom._values.media import media_part

_MODALITIES = {"image": "image", "video": "video", "audio": "audio", "document": "file"}
_PROMPTS = ("inputText", "texts", "prompt", "messages", "system")
_OTHER_COUNTS = ("output", "cacheReadInput", "cacheWriteInput")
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
    if call := fields(block.get("toolUse")):
        return call_part(call.get("toolUseId"), call.get("name"), call.get("input", {}))
    if result := fields(block.get("toolResult")):
        parts = list(filter(None, map(_part, objects(result.get("content")))))
        return result_part(result.get("toolUseId"), parts, result.get("status") == "error")
    for key, modality in _MODALITIES.items():
        if source := fields(fields(block.get(key)).get("source")):
            found = source.get("bytes") or fields(source.get("s3Location")).get("uri")
            return media_part(modality, found)
    return None if "cachePoint" in block else block


def _read_message(message: Fields) -> Fields:
    return message_of(message.get("role"), map(_part, objects(message.get("content"))))


_MESSAGES = MessageFormat(_read_message)


def _read_prompt(request: Fields) -> Any:
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    said = split_results(objects(request.get("messages")), "content", lambda b: "toolResult" in b)
    return _MESSAGES.wrap([*system, *said])


def _read_reply(body: Fields, request: Fields) -> Reply:
    told = fields(body.get("usage"))
    reply, counts = Reply(), Counts(told)
    message = fields(fields(body.get("output")).get("message"))
    reply.output = _MESSAGES.wrap([message]) if message else None
    reply.finish_reason = text(body.get("stopReason"))
    read = counts.take("cacheReadInputTokens", "cacheReadInputTokenCount")
    written = counts.take("cacheWriteInputTokens", "cacheWriteInputTokenCount")
    sent, made = counts.take("inputTokens") + read + written, counts.take("outputTokens")
    reply.usage = Usage(sent, made, read, written) if sent or made else None
    lifetimes = objects(told.get("cacheDetails"))
    reply.add_cache_writes({str(d.get("ttl"))[:10]: count(d.get("inputTokens")) for d in lifetimes})
    counts.take("totalTokens")
    reply.units |= counts.unknown()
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
        if piece := fields(event.get("contentBlockStart") or event.get("contentBlockDelta")):
            block = blocks.setdefault(count(piece.get("contentBlockIndex")), {})
            delta = fields(piece.get("start") or piece.get("delta"))
            append(block, "text", delta.get("text"))
            if call := fields(delta.get("toolUse")):
                known = block.setdefault("toolUse", {})
                known |= {key: value for key, value in call.items() if key != "input"}
                append(known, "input", call.get("input") or None)
            if "citation" in delta:
                cited = block.setdefault("citationsContent", {"citations": []})
                cited["citations"].append(delta["citation"])
            if thought := fields(delta.get("reasoningContent")):
                known = block.setdefault("reasoningContent", {"reasoningText": {}})
                append(known["reasoningText"], "text", thought.get("text"))
    message = {"role": "assistant", "content": list(blocks.values())}
    return body | {"output": {"message": message}}, any("metadata" in each for each in events)


def _read_invoked_prompt(request: Fields) -> Any:
    if said := objects(request.get("messages")):
        blocks = objects(said[0].get("content"))
        is_converse = blocks and "type" not in blocks[0]
        return _read_prompt(request) if is_converse else _CHAT.read_prompt(request)
    return embedded_texts(next(filter(None, map(request.get, _PROMPTS)), None))


def _read_invoked(body: Fields, request: Fields) -> Reply:
    """Each maker has a format of its own. Bedrock adds the counts to all of them."""
    read = _read_reply if "output" in body else _CHAT.read_reply if "choices" in body else None
    reply = read(body, request) if read else Reply()
    reply.finish_reason = reply.finish_reason or text(body.get("stop_reason"))
    if reply.usage is None:
        metrics = fields(body.get(_METRICS))
        sent = count(metrics.get("inputTokenCount") or body.get("inputTextTokenCount"))
        made, *cached = (count(metrics.get(f"{kind}TokenCount")) for kind in _OTHER_COUNTS)
        reply.usage = Usage(sent + sum(cached), made, *cached) if sent or any(cached) else None
    vectors = [body["embedding"]] if "embedding" in body else body.get("embeddings")
    if isinstance(vectors, dict):
        vectors = next(iter(vectors.values()), None)
    if isinstance(vectors, list):
        reply.output = vectors_note(vectors)
    elif reply.output is None:
        reply.output = {k: v for k, v in body.items() if not k.startswith(_BEDROCKS)} or None
    return reply


def _join_invoked(events: list[Fields]) -> tuple[Fields, bool]:
    last = events[-1] if events else {}
    if any("messageStart" in event for event in events):
        body, is_whole = _join_stream(events)
    elif any("choices" in event for event in events):
        body, is_whole = _CHAT.join_stream(events)[0], False
    else:
        body, is_whole = {"chunks": events[:-1]}, False
    return last | body, is_whole or _METRICS in last


def _header(headers: Mapping[str, Any], name: str) -> str | None:
    value = headers.get(f"x-amzn-bedrock-{name}")
    return text(value.decode(errors="replace") if isinstance(value, bytes) else value)


def settings_in(headers: Mapping[str, Any]) -> Fields:
    """Under the names that Converse has for them."""
    found = {}
    for name, setting, key in (
        ("service-tier", "serviceTier", "type"),
        ("performanceconfig-latency", "performanceConfig", "latency"),
        ("guardrailidentifier", "guardrailConfig", "guardrailIdentifier"),
    ):
        if value := _header(headers, name):
            found[setting] = {key: value[:200]}
    return found


def reply_fields_in(headers: Mapping[str, Any]) -> Fields:
    """The counts are named as in the last event of a stream."""
    counts = {
        key: parse_json(_header(headers, name) or "0") for name, key in _COUNT_HEADERS.items()
    }
    return settings_in(headers) | {_METRICS: counts}


def add_extras(reply: Reply, body: Fields, request: Fields) -> None:
    """What decides the price besides the counts. The reply's word wins over the request's."""
    latency = fields(body.get("performanceConfig") or request.get("performanceConfig"))
    tier = text(fields(body.get("serviceTier") or request.get("serviceTier")).get("type"))
    reply.provider = "aws"
    reply.tier = tier or reply.tier
    # Another tier may cost less, so it must not be hidden by this dearer one.
    if latency.get("latency") == "optimized" and reply.tier in (
        None,
        "default",
        "standard",
        "priority",
    ):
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
