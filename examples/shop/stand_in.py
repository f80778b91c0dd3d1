"""A stand-in for OpenAI's API on this machine, so that the example needs no key and costs nothing.

It follows a script, and counts four characters as a token. Two words in the instructions change
what it does: "guess" and "capitals".
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MOST_TRIES = 4


def next_message(messages: list[dict[str, Any]]) -> dict[str, Any]:
    order = re.search(r"\w-\d+", messages[1]["content"])
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not order:
        return {"content": "What is your order number?"}
    instructions = messages[0]["content"].lower()
    if "guess" in instructions:
        return {"content": "It should arrive soon."}
    if results and "Try again" not in results[-1]:
        return {"content": results[-1]}
    if len(results) == MOST_TRIES:
        return {"content": "Sorry, I have no news of your order."}
    number = order[0].upper() if "capitals" in instructions else order[0]
    function = {"name": "track", "arguments": json.dumps({"order": number})}
    return {
        "tool_calls": [{"id": f"call_{len(results)}", "type": "function", "function": function}]
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", **next_message(request["messages"])}
        read, written = len(json.dumps(request)) // 4, len(json.dumps(message)) // 4
        ending = "tool_calls" if "tool_calls" in message else "stop"
        reply = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {"prompt_tokens": read, "completion_tokens": written},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments: Any) -> None:
        pass


def start() -> str:
    """Serves until the program ends. Returns the base URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
