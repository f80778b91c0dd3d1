"""The time and memory of `spanloom replay`, for one conversation of 100 and of 1,000 turns.

Each request repeats the conversation, so the program's own traffic grows a hundredfold.
"""

import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from benchmarks._common import prose, report, scratch_folder

TURNS = (100, 1000)
AGENT = """
import json, sys, httpx, spanloom
spanloom.autolog()
results = json.load(open("results.json"))

@spanloom.trace(kind="tool")
def search(page):
    return results[page]

tools = [{"type": "function", "function": {"name": "search"}}]
talk = [{"role": "user", "content": "Read it all."}]
with spanloom.start_run("talk"), httpx.Client() as client:
    for _ in results:
        body = {"model": "gpt-5", "messages": talk, "tools": tools}
        reply = client.post(sys.argv[1], json=body).json()["choices"][0]["message"]
        [call] = reply["tool_calls"]
        result = search(**json.loads(call["function"]["arguments"]))
        talk += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
assert spanloom.flush(600)
"""


class Model(BaseHTTPRequestHandler):
    """Asks for the next page each time. It keeps no request, unlike the tests' provider."""

    def do_POST(self) -> None:
        page = self.rfile.read(int(self.headers["Content-Length"])).count(b'"tool_call_id"')
        function = {"name": "search", "arguments": json.dumps({"page": page})}
        call = {"id": f"call_{page}", "type": "function", "function": function}
        message = {"role": "assistant", "content": prose(200), "tool_calls": [call]}
        reply = {
            "model": "gpt-5",
            "choices": [{"message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 300 * page + 10, "completion_tokens": 50},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments: object) -> None:
        pass


def measure(command: list[str]) -> tuple[float, float, float]:
    """Return the seconds, the CPU seconds, and the peak megabytes of the largest process."""
    began = time.perf_counter()
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    """An argument names another Python to measure, and any further ones go to `replay`."""
    python, *flags = sys.argv[1:] or [sys.executable]
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    program = [python, "agent.py", f"http://127.0.0.1:{server.server_port}/v1/chat/completions"]
    for turns in TURNS:
        with scratch_folder():
            Path("agent.py").write_text(AGENT)
            Path("results.json").write_text(json.dumps([prose(1000) for _ in range(turns)]))
            _, own_seconds, _ = measure(["env", "SPANLOOM_DISABLED=1", *program])
            subprocess.run(program, check=True)
            replay = [python, "-m", "spanloom", "replay", "last", *flags, "--", *program]
            seconds, cpu_seconds, megabytes = measure(replay)
        report(f"Replaying {turns:,} turns", seconds, "s")
        report(f"CPU for {turns:,} turns", cpu_seconds, "s")
        report("Of which the program takes, untraced", own_seconds, "s")
        report(f"Memory for {turns:,} turns", megabytes, "MB")


if __name__ == "__main__":
    main()
