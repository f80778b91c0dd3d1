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
    """The API takes both spellings of a key, and clients differ."""
    return {
        re.sub("_(.)", lambda found: found[1].upper(), key) if "_" in key else key: item
        for key, item in fields(value).items()
    }


def _part(block: Fields) -> Any:
    part = camel_cased(block)
    if "text" in part:
        return reasoning_part(part["text"]) if part.get("thought") else text_part(part["text"])
    if call := fields(part.get("functionCall")):
        return call_part(call.get("id"), call.get("name"), call.get("args", {}))
    if result := fields(part.get("functionResponse")):
        response = result.get("response")
        # A result must be an object, so clients wrap any other value in one of these keys.
        if list(fields(response)) in (["output"], ["content"], ["result"]):
            [response] = fields(response).values()
        return result_part(result.get("id"), response)
    if media := camel_cased(part.get("inlineData") or part.get("fileData")):
        mime_type = text(media.get("mimeType"))
        modality = _MODALITIES.get(str(mime_type).partition("/")[0], "file")
        return media_part(modality, media.get("data") or media.get("fileUri"), mime_type)
    return {key: value for key, value in part.items() if key != "thoughtSignature"}


def _read_message(content: Fields) -> Fields:
    role = _ROLES.get(str(content.get("role")), "user")
    return message_of(role, map(_part, objects(content.get("parts"))))


_MESSAGES = MessageFormat(_read_message)


def _read_prompt(request: Fields) -> Any:
    system = fields(camel_cased(request).get("systemInstruction"))
    said = split_results(
        objects(request.get("contents")),
        "parts",
        lambda part: "functionResponse" in camel_cased(part),
    )
    return _MESSAGES.wrap([*[system | {"role": "system"}] * bool(system), *said])


def _add_modalities(reply: Reply, unit: str, tokens: list[tuple[Any, Any]]) -> None:
    for name, number in tokens:
        if modality := _MODALITIES.get(str(name).lower()):
            key = unit.format(modality)
            reply.units[key] = reply.units.get(key, 0) + count(number)


def _tier_of(name: Any) -> str | None:
    tier = (text(name) or "unspecified").lower().removeprefix("on_demand_")
    return None if tier.endswith("unspecified") else tier.removeprefix("service_tier_")


def _add_searches(reply: Reply, model: str, queries: int) -> None:
    """Before Gemini 3, the fee is for each grounded prompt, however many its queries."""
    is_older = re.search(r"gemini-[12]\b", model)
    reply.units["web_searches"] = min(queries, 1) if is_older else queries


def _counted(told: Fields) -> Reply:
    reply, counts = Reply(provider="google"), Counts(told)
    sent = counts.take("promptTokenCount") + counts.take("toolUsePromptTokenCount")
    reasoning = counts.take("thoughtsTokenCount")
    made = counts.take("candidatesTokenCount") + reasoning
    read, total = counts.take("cachedContentTokenCount"), counts.take("totalTokenCount")
    if sent or made or total:
        reply.usage = Usage(sent or max(total - made, 0), made, read, 0, reasoning)
    for key, unit in _BY_MODALITY.items():
        details = objects(told.get(key))
        _add_modalities(reply, unit, [(d.get("modality"), d.get("tokenCount")) for d in details])
    reply.units |= counts.unknown()
    reply.tier = _tier_of(told.get("serviceTier")) or _tier_of(told.get("trafficType"))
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


def _read_usage(told: Fields, candidates: list[Fields], request: Fields) -> Reply:
    """Google counts what Search and Maps retrieve, and does not charge for it."""
    if not told.get("toolUsePromptTokenCount") or not _is_grounded(candidates, request):
        return _counted(told)
    reply = _counted({key: value for key, value in told.items() if key not in _TOOL_TOKENS})
    if any(map(_used_charged_tool, candidates)):
        reply.missing = _MIXED_TOOL_TOKENS
    return reply


def _read_reply(body: Fields, request: Fields) -> Reply:
    candidates = objects(body.get("candidates"))
    reply = _read_usage(fields(body.get("usageMetadata")), candidates, request)
    reply.id, reply.model = text(body.get("responseId")), text(body.get("modelVersion"))
    reply.finish_reason = text(fields(body.get("promptFeedback")).get("blockReason"))
    if candidates:
        reply.finish_reason = finish_reasons.most_telling(c.get("finishReason") for c in candidates)
        said = (fields(each.get("content")) | {"role": "model"} for each in candidates)
        reply.output = _MESSAGES.wrap(said)
    queries: dict[str, None] = {}
    others: Counter[str] = Counter()
    for grounding in (camel_cased(each.get("groundingMetadata")) for each in candidates):
        for key in "webSearchQueries", "imageSearchQueries":
            asked = grounding.get(key)
            queries |= dict.fromkeys(filter(text, asked if isinstance(asked, list) else ()))
        others["Google Maps groundings"] += any(
            chunk.get("maps") for chunk in objects(grounding.get("groundingChunks"))
        )
        others["retrieval groundings"] += bool(grounding.get("retrievalQueries"))
    reply.searches = [{"tool": "web_search", "input": query} for query in queries]
    _add_searches(reply, reply.model or str(request.get("model")), len(queries))
    reply.units |= others
    return reply


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    body: Fields = {}
    candidates: dict[int, Fields] = {}
    for event in events:
        # Each chunk has the running totals, but not always every one of them.
        told = fields(body.get("usageMetadata")) | fields(event.get("usageMetadata"))
        body |= event | {"usageMetadata": told}
        for piece in objects(event.get("candidates")):
            candidate = candidates.setdefault(count(piece.get("index")), {"content": {"parts": []}})
            candidate |= {key: value for key, value in piece.items() if value and key != "content"}
            parts = candidate["content"]["parts"]
            for part in objects(fields(piece.get("content")).get("parts")):
                is_alike = parts and parts[-1].get("thought") == part.get("thought")
                if is_alike and "text" in part and "text" in parts[-1]:
                    append(parts[-1], "text", part["text"])
                    # A gateway states its cost there.
                    if "partMetadata" in part:
                        parts[-1]["partMetadata"] = part["partMetadata"]
                else:
                    parts.append(dict(part))
    is_whole = "promptFeedback" in body and not candidates
    is_whole = is_whole or any("finishReason" in each for each in candidates.values())
    return body | {"candidates": list(candidates.values())}, is_whole


def _read_embedded(request: Fields) -> Any:
    items = objects(request.get("requests") or request.get("instances")) or [request]
    contents = [item.get("content") for item in items]
    return embedded_texts(
        [
            text(each)
            or "".join(str(p.get("text", "")) for p in objects(fields(each).get("parts")))
            for each in contents
        ]
    )


def _read_embeddings(body: Fields, request: Fields) -> Reply:
    reply = _counted(fields(body.get("usageMetadata")))
    from_vertex = [fields(each.get("embeddings")) for each in objects(body.get("predictions"))]
    vectors = from_vertex or objects(body.get("embeddings") or [body.get("embedding")])
    reply.output = vectors_note([each.get("values") for each in vectors])
    if tokens := sum(count(fields(each.get("statistics")).get("token_count")) for each in vectors):
        reply.usage = reply.usage or Usage(tokens)
    return reply


def _as_message(step: Fields, role: str) -> Fields:
    if (kind := str(step.get("type"))) in _STEP_ROLES:
        return {"role": _STEP_ROLES[kind], "content": step.get("content")}
    if kind == "function_result":
        return {"role": "tool", "tool_call_id": step.get("call_id"), "content": step.get("result")}
    is_the_models = kind in ("thought", "function_call")
    return (
        step
        if "role" in step
        else {"role": "assistant" if is_the_models else role, "content": [step]}
    )


def _read_interaction_prompt(request: Fields) -> Any:
    said, system = request.get("input"), request.get("system_instruction")
    steps = [{"type": "text", "text": said}] if text(said) else objects(said) or objects([said])
    messages = [_as_message(step, "user") for step in steps]
    return MESSAGES.wrap([*[{"role": "system", "content": system}] * bool(system), *messages])


def _charged_usage(body: Fields) -> tuple[Fields, str | None]:
    """Return the usage without what Search and Maps retrieved, and what is then unknown."""
    told = fields(body.get("usage"))
    groundings = objects(told.get("grounding_tool_count"))
    is_grounded = any(g.get("type") in _FREE_RETRIEVAL and g.get("count") for g in groundings)
    if not is_grounded or not told.get("total_tool_use_tokens"):
        return told, None
    charged = {key: value for key, value in told.items() if key not in _INTERACTION_TOOL_TOKENS}
    steps = objects(body.get("steps")) + objects(body.get("started_steps"))
    is_mixed = any(step.get("type") in _CHARGED_STEPS for step in steps)
    return charged, _MIXED_TOOL_TOKENS if is_mixed else None


def _read_interaction(body: Fields, request: Fields) -> Reply:
    told, missing = _charged_usage(body)
    reply, counts = Reply(id=text(body.get("id")), model=text(body.get("model"))), Counts(told)
    reply.provider, reply.tier = "google", _tier_of(body.get("service_tier"))
    reply.missing = missing
    if body.get("status") in _FAILURES:
        reply.finish_reason = body["status"]
    steps = [_as_message(step, "assistant") for step in objects(body.get("steps"))]
    reply.output = (
        MESSAGES.wrap(each for each in steps if each["role"] != "user") if steps else None
    )
    reply.is_pending = body.get("status") == "in_progress" and bool(request.get("background"))
    sent = counts.take("total_input_tokens") + counts.take("total_tool_use_tokens")
    reasoning, read = counts.take("total_thought_tokens"), counts.take("total_cached_tokens")
    made = counts.take("total_output_tokens") + reasoning
    reply.usage = Usage(sent, made, read, 0, reasoning) if sent or made else None
    for key, unit in _INTERACTION_MODALITIES.items():
        details = objects(told.get(key))
        _add_modalities(reply, unit, [(d.get("modality"), d.get("tokens")) for d in details])
    for tool in objects(told.get("grounding_tool_count")):
        if tool.get("type") == "google_search":
            _add_searches(reply, reply.model or "", count(tool.get("count")))
        else:
            reply.units[f"{str(tool.get('type'))[:40]} groundings"] = count(tool.get("count"))
    counts.take("total_tokens", "initial_input_tokens")
    reply.units |= counts.unknown()
    return reply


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
