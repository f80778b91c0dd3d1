"""Run by `nox -s wheels git`, where only one package and those that it requires are installed."""

import asyncio
import contextlib
import http.server
import json
import os
import runpy
import subprocess
import sys
import threading
import time
from importlib import resources
from pathlib import Path

import httpx

import spanloom

COMMAND = Path(sys.executable).with_name("spanloom")
POSTGRES = Path(__file__).parents[1] / "support/postgres.py"
ASK = """
import httpx, sys
question = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}
print(httpx.post(sys.argv[1] + "/v1/chat/completions", json=question).json()["choices"])
"""
RULE = """
[[tool.spanloom.alerts]]
name = "busy"
metric = "runs"
window = "1h"
above = 0
notify = ["{url}"]
"""
REPLY = {
    "model": "gpt-4o-mini",
    "choices": [{"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
}


def command(*arguments):
    return subprocess.check_output([COMMAND, *arguments], text=True)


def command_json(*arguments):
    return json.loads(command(*arguments, "--json"))


def record_a_run(uri):
    spanloom.set_tracking_uri(uri)
    with spanloom.start_run("a job"), spanloom.span("a step"):
        pass
    assert spanloom.flush(60)


def check_store(uri):
    record_a_run(uri)
    assert [span.name for span in spanloom.get_run("last").spans] == ["a job", "a step"]
    assert [run.name for run in spanloom.search_runs()] == ["a job"]


@contextlib.contextmanager
def listening(reply):
    """Gives the address of a server that always answers `reply`, and the requests that it got."""
    bodies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def check_adapter(name, kind, *others):
    assert set(spanloom.autolog()) == {"clients", name, *others}
    assert command_json("doctor")["problems"] == []
    command("demo", name)
    run = command_json("show", "last")
    assert (run["status"], run["cost_complete"]) == ("ok", True)
    assert run["cost_usd"] > 0
    assert kind in {span["kind"] for span in run["spans"]}


def core():
    check_adapter("clients", "retriever")
    check_store("own.db")
    command("view", "last", "--uri", "own.db", "--output", "run.html")
    assert "a step" in Path("run.html").read_text("utf-8")
    missing = subprocess.run([COMMAND, "ui"], capture_output=True, text=True)
    assert "spanloom-server" in missing.stderr


def langchain():
    check_adapter("langchain", "retriever")


def langgraph_cost():
    check_adapter("langgraph", "node", "langchain")


def openai_agents():
    check_adapter("openai-agents", "handoff")


def pydantic_ai():
    check_adapter("pydantic-ai", "agent")


def claude_agent():
    """The SDK is too large to install here. `nox -s frameworks` runs it."""
    assert set(spanloom.autolog()) == {"clients", "claude-agent"}
    assert command_json("doctor")["problems"] == []


def replay():
    with listening(json.dumps(REPLY).encode()) as (address, requests):
        program = ["--", sys.executable, "-c", ASK, address]
        assert "Hello" in command("record", *program)
        assert "Hello" in command("replay", "last", *program)
    assert len(requests) == 1


def evals():
    Path("cases.csv").write_text("input,expected\nhi,Hi\n")
    for name in "old", "new":
        scorer = ["--scorer", "spanloom_evals:exact_match"]
        command("eval", "string:capwords", "cases.csv", *scorer, "--name", name)
    assert command_json("compare", "old", "new")["scores"]["exact_match"]["new"] == 1


def server():
    with listening(b"") as (address, _):
        port = address.rpartition(":")[2]
    os.environ.update(BROWSER="true", SPANLOOM_STATE_DIR=str(Path("state").absolute()))
    with subprocess.Popen([COMMAND, "ui", "--port", port]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(httpx.ConnectError):
                    assert "<script" in httpx.get(address).text
                    break
                time.sleep(0.1)
            check_store(address)
        finally:
            process.terminate()


def postgres():
    with runpy.run_path(POSTGRES)["running_postgres"]() as database:
        check_store(database.new_database())


def clickhouse():
    check_store(f"clickhouse://localhost/default?interface=chdb&path={Path('data').absolute()}")


def otel():
    with listening(b"") as (address, requests):
        record_a_run(f"otlp+{address}")
    assert b"a step" in b"".join(requests)

    from opentelemetry import trace

    spanloom.set_tracking_uri("spanloom.db")
    assert set(spanloom.autolog()) == {"clients", "opentelemetry"}
    agent = {"gen_ai.operation.name": "invoke_agent"}
    trace.get_tracer("shop").start_span("desk", attributes=agent).end()
    assert [span.kind for span in spanloom.get_run("last").spans] == ["agent"]


def alerts():
    record_a_run("spanloom.db")
    with listening(b"") as (address, requests):
        Path("rules.toml").write_text(RULE.format(url=address.replace("http", "json")))
        for _ in range(2):
            command("alerts", "--rules", "rules.toml")
    assert [json.loads(body)["title"] for body in requests] == ["busy"]


def reconcile():
    with spanloom.span("gpt-5", kind="model") as call:
        call.set_usage(input_tokens=1000, output_tokens=100)
    day = spanloom.get_run("last").started_at.timestamp() // 86_400 * 86_400
    Path("costs.csv").write_text(
        f"start_time,end_time,amount_value,line_item\n{day},{day + 86_400},0.00225,gpt-5\n"
    )
    assert command_json("reconcile", "costs.csv")["recorded_usd"] == 0.00225


def mcp():
    from mcp import Client, StdioServerParameters

    async def read_last_run():
        command = StdioServerParameters(command=str(COMMAND), args=["mcp"])
        async with Client(command) as client:
            return await client.call_tool("read_run", {"run": "last"})

    record_a_run("spanloom.db")
    assert asyncio.run(read_last_run()).structured_content["recorded"]["name"] == "a job"


if __name__ == "__main__":
    name = sys.argv[1].replace("-", "_")
    module = "spanloom" if name == "core" else f"spanloom_{name}"
    assert Path(spanloom.__file__).is_relative_to(sys.prefix)
    assert (resources.files(module) / "py.typed").is_file()
    globals()[name]()
    print(f"{sys.argv[1]} works")
