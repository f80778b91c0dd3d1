"""Gemini's generateContent, embeddings and Interactions, as Vertex serves them too."""

import re
from collections import Counter
from typing import Any

from spanloom._calls.providers import finish_reasons
from spanloom._calls.providers.data import Fields, append, count, fields, objects, text
from spanloom._calls.providers.messages import (
    MESSAGES,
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

_ROLES = {"model": "assistant", "system": "system"}
_MIXED_TOOL_TOKENS = (
    "the reply does not say how many of its tools' tokens came from searches, which are free"
)
_TOOL_TOKENS = ("toolUsePromptTokenCount", "toolUsePromptTokensDetails")
_GROUNDING_TOOLS = ("googleSearch", "googleSearchRetrieval", "googleMaps", "enterpriseWebSearch")
_BY_MODALITY = {
    "promptTokensDetails": "input_{}_tokens",
    "promptTokenDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
# Pages of a document are billed as images.
_MODALITIES = {"audio": "audio", "image": "image", "document": "image", "video": "video"}

_INTERACTION_MODALITIES = {
    "input_tokens_by_modality": "input_{}_tokens",
    "tool_use_tokens_by_modality": "input_{}_tokens",
    "cached_tokens_by_modality": "cache_{}_read_tokens",
    "output_tokens_by_modality": "output_{}_tokens",
}
_INTERACTION_TOOL_TOKENS = ("total_tool_use_tokens", "tool_use_tokens_by_modality")
_FREE_RETRIEVAL = ("google_search", "google_maps")
_CHARGED_STEPS = (
    *("url_context_call", "code_execution_call", "file_search_call", "retrieval_call"),
    "mcp_server_tool_call",
)
_FAILURES = ("failed", "incomplete", "budget_exceeded")
_STEP_ROLES = {"user_input": "user", "model_output": "assistant"}


def camel_cased(value: Any) -> Fields:
    """Return an object with its keys in camel case. The API takes both, and clients differ."""
    return {
        re.sub("_(.)", lambda found: found[1].upper(), key) if "_" in key else key: item
        for key, item in fields(value).items()
    }


def _part(block: Fields) -> Any:
    part = camel_cased(block)
    if "text" in part:
        return reasoning_part(part["text"]) if part.get("thought") else text_part(part["text"])
    call = fields(part.get("functionCall"))
    if call:
        return call_part(call.get("id"), call.get("name"), call.get("args", {}))
    result = fields(part.get("functionResponse"))
    if result:
        response = result.get("response")
        # A result must be an object, so clients wrap any other value in one of these keys.
        if list(fields(response)) in (["output"], ["content"], ["result"]):
            [response] = fields(response).values()
        return result_part(result.get("id"), response)
    media = camel_cased(part.get("inlineData") or part.get("fileData"))
    if media:
        mime_type = text(media.get("mimeType"))
        modality = _MODALITIES.get(str(mime_type).partition("/")[0], "file")
        return media_part(modality, media.get("data") or media.get("fileUri"), mime_type)
    return {key: value for key, value in part.items() if key != "thoughtSignature"}


def _read_message(content: Fields) -> Fields:
    role = _ROLES.get(str(content.get("role")), "user")
    return message_of(role, map(_part, objects(content.get("parts"))))


_MESSAGES = MessageFormat(_read_message)


def _read_prompt(request: Fields) -> Any:
    messages = []
    system = fields(camel_cased(request).get("systemInstruction"))
    if system:
        messages.append(system | {"role": "system"})
    messages += split_results(objects(request.get("contents")), "parts", _is_result)
    return _MESSAGES.wrap(messages)


def _is_result(part: Fields) -> bool:
    return "functionResponse" in camel_cased(part)


def _add_modalities(reply: Reply, usage: Fields, units: dict[str, str], count_key: str) -> None:
    """Add the counts by modality. `units` has the pattern of the unit for each list in `usage`."""
    for key, pattern in units.items():
        for detail in objects(usage.get(key)):
            modality = _MODALITIES.get(str(detail.get("modality")).lower())
            if modality:
                unit = pattern.format(modality)
                reply.units[unit] = reply.units.get(unit, 0) + count(detail.get(count_key))


def _tier_of(name: Any) -> str | None:
    tier = (text(name) or "unspecified").lower().removeprefix("on_demand_")
    return None if tier.endswith("unspecified") else tier.removeprefix("service_tier_")


def _add_searches(reply: Reply, model: str, queries: int) -> None:
    """Count the billed searches. Before Gemini 3, a prompt pays once for all its queries."""
    is_older = re.search(r"gemini-[12]\b", model)
    reply.units["web_searches"] = min(queries, 1) if is_older else queries


def _counted(usage: Fields) -> Reply:
    """Read a `usageMetadata`, which counts thoughts beside the output."""
    reply = Reply(provider="google")
    counts = Counts(usage)
    input_tokens = counts.take("promptTokenCount") + counts.take("toolUsePromptTokenCount")
    reasoning = counts.take("thoughtsTokenCount")
    output_tokens = counts.take("candidatesTokenCount") + reasoning
    reads = counts.take("cachedContentTokenCount")
    total = counts.take("totalTokenCount")
    input_tokens = input_tokens or max(total - output_tokens, 0)
    if input_tokens or output_tokens:
        reply.usage = Usage(input_tokens, output_tokens, reads, 0, reasoning)
    _add_modalities(reply, usage, _BY_MODALITY, "tokenCount")
    reply.units |= counts.unknown()
    reply.tier = _tier_of(usage.get("serviceTier")) or _tier_of(usage.get("trafficType"))
    return reply


def _is_grounded(candidates: list[Fields], request: Fields) -> bool:
    """Whether Google Search or Maps was used, or may have been in a stream that was left early."""
    for candidate in candidates:
        grounding = camel_cased(candidate.get("groundingMetadata"))
        if grounding.get("webSearchQueries") or grounding.get("imageSearchQueries"):
            return True
        if any(chunk.get("maps") for chunk in objects(grounding.get("groundingChunks"))):
            return True
    if any(candidate.get("finishReason") for candidate in candidates):
        return False
    offered = (name for tool in objects(request.get("tools")) for name in camel_cased(tool))
    return any(name in _GROUNDING_TOOLS for name in offered)


def _used_charged_tool(candidate: Fields) -> bool:
    """Whether it read a URL or a file, or ran code. What those return is billed as input."""
    chunks = objects(camel_cased(candidate.get("groundingMetadata")).get("groundingChunks"))
    parts = objects(fields(candidate.get("content")).get("parts"))
    return (
        bool(candidate.get("urlContextMetadata"))
        or any("retrievedContext" in chunk for chunk in chunks)
        or any("executableCode" in part for part in parts)
    )


def _read_usage(usage: Fields, candidates: list[Fields], request: Fields) -> Reply:
    """Read the usage without what Search and Maps retrieved, which is counted but not charged."""
    if not usage.get("toolUsePromptTokenCount") or not _is_grounded(candidates, request):
        return _counted(usage)
    reply = _counted({key: value for key, value in usage.items() if key not in _TOOL_TOKENS})
    if any(map(_used_charged_tool, candidates)):
        reply.missing = _MIXED_TOOL_TOKENS
    return reply


def _read_reply(body: Fields, request: Fields) -> Reply:
    candidates = objects(body.get("candidates"))
    reply = _read_usage(fields(body.get("usageMetadata")), candidates, request)
    reply.id = text(body.get("responseId"))
    reply.model = text(body.get("modelVersion"))
    reply.finish_reason = text(fields(body.get("promptFeedback")).get("blockReason"))
    if candidates:
        reply.finish_reason = finish_reasons.most_telling(c.get("finishReason") for c in candidates)
        messages = (fields(each.get("content")) | {"role": "model"} for each in candidates)
        reply.output = _MESSAGES.wrap(messages)
    _add_groundings(reply, candidates, reply.model or str(request.get("model")))
    return reply


def _add_groundings(reply: Reply, candidates: list[Fields], model: str) -> None:
    """Add the searches that Google ran, and count its uses of Maps and of retrieval."""
    queries: dict[str, None] = {}
    others: Counter[str] = Counter()
    for candidate in candidates:
        grounding = camel_cased(candidate.get("groundingMetadata"))
        for key in "webSearchQueries", "imageSearchQueries":
            if isinstance(grounding.get(key), list):
                queries |= dict.fromkeys(filter(text, grounding[key]))
        chunks = objects(grounding.get("groundingChunks"))
        others["Google Maps groundings"] += any(chunk.get("maps") for chunk in chunks)
        others["retrieval groundings"] += bool(grounding.get("retrievalQueries"))
    reply.searches = [{"tool": "web_search", "input": query} for query in queries]
    _add_searches(reply, model, len(queries))
    reply.units |= others


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    body: Fields = {}
    candidates: dict[int, Fields] = {}
    for event in events:
        # Each chunk has the running totals, but not always every one of them.
        usage = fields(body.get("usageMetadata")) | fields(event.get("usageMetadata"))
        body |= event | {"usageMetadata": usage}
        for piece in objects(event.get("candidates")):
            candidate = candidates.setdefault(count(piece.get("index")), {"content": {"parts": []}})
            candidate |= {key: value for key, value in piece.items() if value and key != "content"}
            for part in objects(fields(piece.get("content")).get("parts")):
                _add_part(candidate["content"]["parts"], part)
    is_blocked = "promptFeedback" in body and not candidates
    is_finished = any("finishReason" in each for each in candidates.values())
    return body | {"candidates": list(candidates.values())}, is_blocked or is_finished


def _add_part(parts: list[Fields], part: Fields) -> None:
    """Add a streamed part, or its text to the last part if it goes on from that."""
    last = parts[-1] if parts else {}
    if "text" in part and "text" in last and last.get("thought") == part.get("thought"):
        append(last, "text", part["text"])
        # A gateway states its cost there.
        if "partMetadata" in part:
            last["partMetadata"] = part["partMetadata"]
    else:
        parts.append(dict(part))


def _read_embedded(request: Fields) -> Any:
    items = objects(request.get("requests") or request.get("instances")) or [request]
    texts = []
    for item in items:
        content = item.get("content")
        parts = objects(fields(content).get("parts"))
        texts.append(text(content) or "".join(str(part.get("text", "")) for part in parts))
    return embedded_texts(texts)


def _read_embeddings(body: Fields, request: Fields) -> Reply:
    reply = _counted(fields(body.get("usageMetadata")))
    from_vertex = [fields(each.get("embeddings")) for each in objects(body.get("predictions"))]
    vectors = from_vertex or objects(body.get("embeddings") or [body.get("embedding")])
    reply.output = vectors_note([each.get("values") for each in vectors])
    tokens = sum(count(fields(each.get("statistics")).get("token_count")) for each in vectors)
    if tokens and reply.usage is None:
        reply.usage = Usage(tokens)
    return reply


def _as_message(step: Fields, role: str) -> Fields:
    """Convert an interaction's step to a message, which is `role`'s unless the step says whose."""
    kind = str(step.get("type"))
    if kind in _STEP_ROLES:
        return {"role": _STEP_ROLES[kind], "content": step.get("content")}
    if kind == "function_result":
        return {"role": "tool", "tool_call_id": step.get("call_id"), "content": step.get("result")}
    if "role" in step:
        return step
    if kind in ("thought", "function_call"):
        role = "assistant"
    return {"role": role, "content": [step]}


def _read_interaction_prompt(request: Fields) -> Any:
    steps = request.get("input")
    if text(steps):
        steps = {"type": "text", "text": steps}
    messages = [_as_message(step, "user") for step in objects(steps) or objects([steps])]
    return MESSAGES.wrap([*system_message(request.get("system_instruction")), *messages])


def _charged_usage(body: Fields) -> tuple[Fields, str | None]:
    """Return the usage without what Search and Maps retrieved, and what is then unknown."""
    usage = fields(body.get("usage"))
    groundings = objects(usage.get("grounding_tool_count"))
    is_grounded = any(g.get("type") in _FREE_RETRIEVAL and g.get("count") for g in groundings)
    if not is_grounded or not usage.get("total_tool_use_tokens"):
        return usage, None
    charged = {key: value for key, value in usage.items() if key not in _INTERACTION_TOOL_TOKENS}
    steps = objects(body.get("steps")) + objects(body.get("started_steps"))
    is_mixed = any(step.get("type") in _CHARGED_STEPS for step in steps)
    return charged, _MIXED_TOOL_TOKENS if is_mixed else None


def _read_interaction(body: Fields, request: Fields) -> Reply:
    usage, missing = _charged_usage(body)
    reply = Reply(
        id=text(body.get("id")),
        model=text(body.get("model")),
        provider="google",
        tier=_tier_of(body.get("service_tier")),
        missing=missing,
        is_pending=body.get("status") == "in_progress" and bool(request.get("background")),
    )
    if body.get("status") in _FAILURES:
        reply.finish_reason = body["status"]
    messages = [_as_message(step, "assistant") for step in objects(body.get("steps"))]
    if messages:
        reply.output = MESSAGES.wrap(each for each in messages if each["role"] != "user")
    _add_interaction_usage(reply, usage)
    return reply


def _add_interaction_usage(reply: Reply, usage: Fields) -> None:
    counts = Counts(usage)
    input_tokens = counts.take("total_input_tokens") + counts.take("total_tool_use_tokens")
    reasoning = counts.take("total_thought_tokens")
    output_tokens = counts.take("total_output_tokens") + reasoning
    reads = counts.take("total_cached_tokens")
    if input_tokens or output_tokens:
        reply.usage = Usage(input_tokens, output_tokens, reads, 0, reasoning)
    _add_modalities(reply, usage, _INTERACTION_MODALITIES, "tokens")
    for tool in objects(usage.get("grounding_tool_count")):
        if tool.get("type") == "google_search":
            _add_searches(reply, reply.model or "", count(tool.get("count")))
        else:
            reply.units[f"{str(tool.get('type'))[:40]} groundings"] = count(tool.get("count"))
    counts.take("total_tokens", "initial_input_tokens")
    reply.units |= counts.unknown()


def _join_interaction(events: list[Fields]) -> tuple[Fields, bool]:
    body: Fields = {}
    said: Fields = {"type": "model_output"}
    for event in events:
        body |= fields(event.get("interaction"))
        append(said, "content", fields(event.get("delta")).get("text"))
    is_whole = any(event.get("event_type") == "interaction.completed" for event in events)
    started = [event["step"] for event in events if "step" in event]
    return body | {"steps": body.get("steps") or [said], "started_steps": started}, is_whole


READERS = {
    "gemini": Reader(
        content=("contents", "systemInstruction", "system_instruction"),
        read_prompt=_read_prompt,
        read_reply=_read_reply,
        join_stream=_join_stream,
        has_token=lambda event: event.get("candidates"),
    ),
    "gemini-embeddings": Reader(
        content=("requests", "instances", "content"),
        read_prompt=_read_embedded,
        read_reply=_read_embeddings,
        operation="embeddings",
    ),
    "gemini-interactions": Reader(
        content=("input", "system_instruction"),
        read_prompt=_read_interaction_prompt,
        read_reply=_read_interaction,
        join_stream=_join_interaction,
        has_token=lambda event: event.get("delta"),
        is_call=lambda request: "input" in request and ("model" in request or "agent" in request),
    ),
}
