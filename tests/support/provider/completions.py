"""OpenAI's legacy Completions, which has no tools, reasoning or caching."""

import time

from . import wire
from .chat import asks_for_usage
from .script import Request

PATH = r".*?(/deployments/(?P<deployment>[^/]+))?(?<!/chat)/completions"
STREAM_TYPE = wire.EVENT_STREAM
error = wire.openai_error


def parse(body, path):
    return Request(
        api="completions",
        model=path["deployment"] or body["model"],
        stream=bool(body.get("stream")),
        system="",
        user=wire.last(_prompts(body)),
        tools=[],
        tool_results=[],
        body=body,
    )


def whole(request, reply):
    # A batch of prompts gets a choice each, but one usage for them all.
    indexes = range(len(_prompts(request.body)))
    choices = [_choice(index, reply.text, reply.finish or "stop") for index in indexes]
    usage = {"usage": _usage(reply)} if reply.usage else {}
    return {**_head(reply), "choices": choices, **usage}


def stream(request, reply):
    head = _head(reply)
    for index in range(len(_prompts(request.body))):
        for piece in wire.pieces(reply.text):
            yield wire.sse({**head, "choices": [_choice(index, piece, None)]})
        yield wire.sse({**head, "choices": [_choice(index, "", reply.finish or "stop")]})
    if reply.usage and asks_for_usage(request):
        yield wire.sse({**head, "choices": [], "usage": _usage(reply)})
    yield b"data: [DONE]\n\n"


def _prompts(body):
    prompt = body["prompt"]
    return [prompt] if isinstance(prompt, str) else prompt


def _head(reply):
    return {
        "id": wire.new_id("cmpl-"),
        "object": "text_completion",
        "created": int(time.time()),
        "model": reply.model,
    }


def _choice(index, text, finish):
    return {"index": index, "text": text, "logprobs": None, "finish_reason": finish}


def _usage(reply):
    return {
        "prompt_tokens": reply.tokens.input,
        "completion_tokens": reply.tokens.output,
        "total_tokens": reply.tokens.total,
        **wire.gateway_cost(reply),
    }
