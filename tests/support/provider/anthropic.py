"""Anthropic Messages."""

import json

from . import wire
from .script import Request

PATH = r".*/v1/messages"
STREAM_TYPE = wire.EVENT_STREAM

_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
# The closing event repeats only these. The split of cache writes and the tier are sent once.
_CLOSING_USAGE = {
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
    "output_tokens_details",
    "server_tool_use",
    "cost",
}
_UNKNOWN_AT_OPENING = {"output_tokens_details", "server_tool_use", "cost"}


def parse(body, path):
    messages = body["messages"]
    blocks = [b for m in messages if isinstance(m["content"], list) for b in m["content"]]
    return Request(
        api="anthropic",
        model=body["model"],
        stream=bool(body.get("stream")),
        system=wire.text_of(body.get("system")),
        user=wire.last(wire.texts_from(messages, "user")),
        tools=[tool["name"] for tool in body.get("tools") or ()],
        tool_results=[wire.text_of(b.get("content")) for b in blocks if b["type"] == "tool_result"],
        body=body,
    )


def whole(request, reply):
    stop = "tool_use" if reply.calls else "end_turn"
    return {
        "id": wire.new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": list(_content(reply)),
        "stop_reason": "max_tokens" if reply.truncated else reply.finish or stop,
        "stop_sequence": None,
        **({"usage": _usage(reply)} if reply.usage else {}),
    }


def stream(request, reply):
    message = whole(request, reply)
    opening = message | {"content": [], "stop_reason": None}
    closing = {"delta": {"stop_reason": message["stop_reason"], "stop_sequence": None}}
    if usage := message.get("usage"):
        # Both events carry running totals, so a client that adds them up counts twice.
        known = {key: usage[key] for key in usage if key not in _UNKNOWN_AT_OPENING}
        opening["usage"] = known | {"output_tokens": min(1, reply.tokens.output)}
        closing["usage"] = {key: usage[key] for key in usage if key in _CLOSING_USAGE}

    yield _event("message_start", message=opening)
    yield _event("ping")
    for index, block in enumerate(message["content"]):
        blank, deltas = _split(block)
        yield _event("content_block_start", index=index, content_block=block | blank)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    yield _event("message_delta", **closing)
    yield _event("message_stop")


def error(status, message):
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}, {}


def _event(kind, **fields):
    return wire.named_sse({"type": kind, **fields})


def _content(reply):
    if reply.reasoning:
        yield {"type": "thinking", "thinking": reply.reasoning, "signature": "c2lnbmVk"}
    for query in wire.queries(reply):
        use = wire.new_id("srvtoolu_")
        page = {
            "type": "web_search_result",
            "url": "https://example.com/",
            "title": "Example",
            "encrypted_content": "cGFnZQ==",
        }
        yield {
            "type": "server_tool_use",
            "id": use,
            "name": "web_search",
            "input": {"query": query},
        }
        yield {"type": "web_search_tool_result", "tool_use_id": use, "content": [page]}
    if reply.text:
        yield {"type": "text", "text": reply.text}
    for call in reply.calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _split(block):
    """Return the fields that a streamed block starts without, and the deltas that fill them."""

    def deltas(kind, key, text):
        return [{"type": kind, key: piece} for piece in wire.pieces(text)]

    match block["type"]:
        case "text":
            return {"text": ""}, deltas("text_delta", "text", block["text"])
        case "thinking":
            thoughts = deltas("thinking_delta", "thinking", block["thinking"])
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [*thoughts, signature]
        case "tool_use" | "server_tool_use":
            arguments = json.dumps(block["input"])
            return {"input": {}}, deltas("input_json_delta", "partial_json", arguments)
    return {}, []


def _usage(reply):
    tokens = reply.tokens
    usage = {
        "input_tokens": tokens.fresh,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": tokens.cache_write_5m,
            "ephemeral_1h_input_tokens": tokens.cache_write_1h,
        },
        "output_tokens": tokens.output,
        "service_tier": reply.tier or "standard",
        **wire.gateway_cost(reply),
    }
    if tokens.reasoning:
        usage["output_tokens_details"] = {"thinking_tokens": tokens.reasoning}
    if searches := tokens.web_searches:
        usage["server_tool_use"] = {"web_search_requests": searches, "web_fetch_requests": 0}
    return usage
