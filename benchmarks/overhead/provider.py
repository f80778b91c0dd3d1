"""HTTP clients for the real `openai` client, whose requests are answered in process and at once."""

import json
import random
from collections.abc import Callable
from typing import Any

import httpx2

from benchmarks._common import prose

MODEL = "gpt-4o-mini"
BASE_URL = "http://127.0.0.1:9/v1"
Fields = dict[str, Any]


def transport(reply_to: Callable[[Fields], Fields]) -> httpx2.MockTransport:
    def answer(request: httpx2.Request) -> httpx2.Response:
        return httpx2.Response(200, json=reply_to(json.loads(request.content)))

    return httpx2.MockTransport(answer)


def chat_completion(turns: int, request: Fields) -> Fields:
    """Ask for a tool on each turn but the last."""
    turn = len(request["messages"]) // 2
    message: Fields = {"role": "assistant", "content": prose(200)}
    if turn < turns:
        function = {"name": "look_up", "arguments": json.dumps({"topic": prose(20)})}
        message["tool_calls"] = [{"id": f"call_{turn}", "type": "function", "function": function}]
    tokens = 500 + 300 * turn
    return {
        "id": _new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 1,
        "model": MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 50, "total_tokens": tokens + 50},
    }


def response(turns: int, request: Fields) -> Fields:
    """Hand off, ask for tools, and answer on the last turn."""
    turn = (len(request["input"]) + 1) // 2
    item: Fields = {"type": "function_call", "call_id": f"call_{turn}"}
    if turn == turns:
        text = {"type": "output_text", "text": prose(200), "annotations": []}
        item = {"type": "message", "role": "assistant", "status": "completed", "content": [text]}
    elif turn == 1:
        item |= {"name": "transfer_to_expert", "arguments": "{}"}
    else:
        item |= {"name": "look_up", "arguments": json.dumps({"topic": prose(20)})}
    tokens = 500 + 300 * turn
    return {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": MODEL,
        "status": "completed",
        "instructions": request["instructions"],
        "tools": request["tools"],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "output": [item | {"id": _new_id("item_")}],
        "usage": {
            "input_tokens": tokens,
            "output_tokens": 50,
            "total_tokens": tokens + 50,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _new_id(prefix: str) -> str:
    return f"{prefix}{random.getrandbits(96):024x}"
