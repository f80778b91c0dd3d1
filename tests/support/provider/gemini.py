"""Gemini generateContent and streamGenerateContent. Neither has room for a gateway's cost."""

import json

from . import wire
from .script import Request

PATH = r".*?/models/(?P<model>.+):(generateContent|(?P<stream>streamGenerateContent))"
STREAM_TYPE = wire.EVENT_STREAM

_ERRORS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def parse(body, path):
    contents = body["contents"]
    parts = [part for content in contents for part in content["parts"]]
    system = _field(body, "systemInstruction", "system_instruction") or {}
    results = filter(None, (_field(p, "functionResponse", "function_response") for p in parts))
    return Request(
        api="gemini",
        model=path["model"],
        stream=bool(path["stream"]),
        system=wire.text_of(system.get("parts")),
        user=wire.last(wire.texts_from(contents, "user", None, key="parts")),
        tools=[name for tool in body.get("tools") or () for name in _tool_names(tool)],
        tool_results=[_result_text(result["response"]) for result in results],
        body=body,
    )


def whole(request, reply):
    return _final(_head(reply), _parts(reply, cut=lambda text: [text]), reply)


def stream(request, reply):
    head = _head(reply)
    *early, last = _parts(reply, cut=wire.pieces)
    for sent, part in enumerate(early, start=1):
        chunk = {**head, "candidates": [_candidate([part])]}
        if reply.usage:
            # Every chunk carries running totals, so a client that adds them up counts twice.
            chunk["usageMetadata"] = _usage(reply, min(sent, reply.tokens.visible))
        yield wire.sse(chunk)
    yield wire.sse(_final(head, [last], reply))


def error(status, message):
    kind = _ERRORS.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": kind}}, {}


def _field(message, camel, snake):
    # The API takes both spellings, and clients differ.
    return message.get(camel) or message.get(snake)


def _tool_names(tool):
    functions = _field(tool, "functionDeclarations", "function_declarations")
    return [function["name"] for function in functions] if functions else list(tool)


def _result_text(response):
    # A result must be an object, so clients wrap plain text in one of these keys.
    if list(response) in (["output"], ["content"]):
        (response,) = response.values()
    return response if isinstance(response, str) else json.dumps(response)


def _head(reply):
    return {"modelVersion": reply.model, "responseId": wire.new_id("")}


def _parts(reply, cut):
    parts = []
    if reply.reasoning:
        parts += [{"text": piece, "thought": True} for piece in cut(reply.reasoning)]
    if reply.text:
        parts += [{"text": piece} for piece in cut(reply.text)]
    for call in reply.calls:
        parts.append({"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}})
    return parts or [{"text": ""}]


def _candidate(parts):
    return {"index": 0, "content": {"role": "model", "parts": parts}}


def _final(head, parts, reply):
    finish = "MAX_TOKENS" if reply.truncated else reply.finish or "STOP"
    candidate = {**_candidate(parts), "finishReason": finish}
    if queries := wire.queries(reply):
        candidate["groundingMetadata"] = {
            "webSearchQueries": queries,
            "groundingChunks": [{"web": {"uri": "https://example.com/", "title": "Example"}}],
        }
    usage = {"usageMetadata": _usage(reply, reply.tokens.visible)} if reply.usage else {}
    return {**head, "candidates": [candidate], **usage}


def _usage(reply, visible):
    tokens = reply.tokens
    usage = {
        "promptTokenCount": tokens.input,
        "cachedContentTokenCount": tokens.cache_read,
        "candidatesTokenCount": visible,
        "thoughtsTokenCount": tokens.reasoning,
        "totalTokenCount": tokens.input + tokens.reasoning + visible,
        "serviceTier": reply.tier,
    }
    # Protocol buffers leave zeros out.
    return {key: value for key, value in usage.items() if value}
