"""OpenAI Chat Completions, also as Azure and gateways serve it."""

import json
import time

from . import wire
from .script import Request

PATH = r".*?(/deployments/(?P<deployment>[^/]+))?/chat/completions"
STREAM_TYPE = wire.EVENT_STREAM
error = wire.openai_error


def parse(body, path):
    messages = body["messages"]
    return Request(
        api="chat",
        model=path["deployment"] or body["model"],
        stream=bool(body.get("stream")),
        system="\n".join(wire.texts_from(messages, "system", "developer")),
        user=wire.last(wire.texts_from(messages, "user")),
        tools=[tool[tool["type"]]["name"] for tool in body.get("tools") or ()],
        tool_results=[wire.text_of(m["content"]) for m in messages if m["role"] == "tool"],
        body=body,
    )


def whole(request, reply):
    message = {"role": "assistant", "content": reply.text, "refusal": None, "annotations": []}
    if reply.reasoning:
        # OpenAI shows no reasoning in this format; compatible servers put it here.
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["content"] = reply.text or None
        message["tool_calls"] = [_tool_call(c, json.dumps(c.arguments)) for c in reply.calls]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(reply)}
    usage = {"usage": _usage(reply)} if reply.usage else {}
    return {**_head("chat.completion", reply), "choices": [choice], **usage}


def stream(request, reply):
    head = _head("chat.completion.chunk", reply)

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return wire.sse({**head, "choices": [choice]})

    yield chunk({"role": "assistant", "content": "", "refusal": None})
    for piece in wire.pieces(reply.reasoning or ""):
        yield chunk({"reasoning_content": piece})
    for piece in wire.pieces(reply.text):
        yield chunk({"content": piece})
    for index, call in enumerate(reply.calls):
        yield chunk({"tool_calls": [{"index": index, **_tool_call(call, "")}]})
        for piece in wire.pieces(json.dumps(call.arguments)):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, _finish(reply))
    if reply.usage and asks_for_usage(request):
        yield wire.sse({**head, "choices": [], "usage": _usage(reply)})
    yield b"data: [DONE]\n\n"


def asks_for_usage(request):
    return (request.body.get("stream_options") or {}).get("include_usage")


def _head(kind, reply):
    return {
        "id": wire.new_id("chatcmpl-"),
        "object": kind,
        "created": int(time.time()),
        "model": reply.model,
        "service_tier": reply.tier or "default",
        "system_fingerprint": None,
    }


def _tool_call(call, arguments):
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _finish(reply):
    return reply.finish or ("tool_calls" if reply.calls else "stop")


def _usage(reply):
    tokens = reply.tokens
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.total,
        "prompt_tokens_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
        },
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
        **wire.gateway_cost(reply),
    }
