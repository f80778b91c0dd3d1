"""Pieces that the wire formats share.

A format is a module that has:

- `PATH`, a pattern for the paths that it serves;
- `parse(body, path)`, which makes a `Request` from the JSON body and the match of `PATH`;
- `whole(request, reply)`, the JSON of an unstreamed answer;
- `stream(request, reply)`, the frames of a streamed one, and their `STREAM_TYPE`;
- `error(status, message)`, the JSON and the headers of a refusal.
"""

import json
from uuid import uuid4

EVENT_STREAM = "text/event-stream"


def new_id(prefix):
    return prefix + uuid4().hex[:24]


def pieces(text):
    """Cut text in three or so, to make clients put it together again."""
    size = max(1, len(text) // 3)
    return [text[start : start + size] for start in range(0, len(text), size)]


def text_of(content):
    """Read content that is absent, a string or a list of blocks."""
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content or ())


def texts_from(messages, *roles, key="content"):
    """List the texts of these roles. A turn that holds only tool results has none."""
    texts = (text_of(message.get(key)) for message in messages if message.get("role") in roles)
    return [text for text in texts if text]


def last(texts):
    return texts[-1] if texts else ""


def queries(reply):
    return [f"query {number + 1}" for number in range(reply.tokens.web_searches)]


def gateway_cost(reply):
    return {} if reply.cost is None else {"cost": reply.cost}


def sse(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def named_sse(event):
    return f"event: {event['type']}\n".encode() + sse(event)


def openai_error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}, {}
