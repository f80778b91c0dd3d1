"""The CPU that tracing adds to a five-turn Strands run: ours, and OpenTelemetry's own SDK.

Each way of tracing has a process of its own, and they take turns. The mock provider and the
collector are in this one, so their CPU is not counted. All of a subject's threads are.
"""

import http.server
import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import spanloom
from benchmarks._common import prose, report, scratch_folder
from support.provider import Provider, Reply, call

TURNS = 5
RUNS = 5
ROUNDS = 15


def untraced(collector: str) -> Callable[[], object]:
    return lambda: None


def with_spanloom(collector: str) -> Callable[[], object]:
    spanloom.autolog()
    return lambda: spanloom.flush(60)


def with_the_sdk(collector: str) -> Callable[[], object]:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(collector)))
    trace.set_tracer_provider(provider)
    return provider.force_flush


WAYS = {"untraced": untraced, "Spanloom": with_spanloom, "OpenTelemetry's SDK": with_the_sdk}


def subject(way: str, url: str, collector: str, pipe: Connection) -> None:
    """Answer each message with the CPU of one run, in milliseconds."""
    import certifi
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    flush = WAYS[way](collector)
    system = prose(2048)

    def search(query: str) -> str:
        """Search the shop."""
        return prose(1000)

    tools = [tool(search)]
    with scratch_folder():
        # Strands makes a client for each call, and loading all certificates would drown the rest.
        first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----")
        with open("one.pem", "w") as file:
            file.write(f"{first}{end}\n")
        os.environ["SSL_CERT_FILE"] = os.path.abspath("one.pem")
        client = {"base_url": f"{url}/v1", "api_key": "none"}
        model = OpenAIModel(client_args=client, model_id="gpt-5")
        while pipe.recv():
            began = time.process_time()
            for _ in range(RUNS):
                agent = Agent(model=model, tools=tools, system_prompt=system, callback_handler=None)
                agent(prose(200))
            flush()
            pipe.send((time.process_time() - began) / RUNS * 1000)


def script(request: Any) -> Any:
    turn = sum(message["role"] == "tool" for message in request.body["messages"]) + 1
    return Reply(prose(200), calls=[call("search", query=prose(20))] if turn < TURNS else [])


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments: Any) -> None:
        pass


def main() -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = http.server.HTTPServer(("127.0.0.1", 0), Collector)
    collector = f"http://127.0.0.1:{server.server_port}/v1/traces"
    pipes = {}
    with Provider() as provider:
        provider.script = script
        for way in WAYS:
            pipes[way], theirs = multiprocessing.Pipe()
            arguments = way, provider.url, collector, theirs
            multiprocessing.get_context("fork").Process(
                target=subject, args=arguments, daemon=True
            ).start()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rounds = []
        for _ in range(ROUNDS + 1):
            provider.received.clear()
            rounds.append({way: _ask(pipe) for way, pipe in pipes.items()})
        for pipe in pipes.values():
            pipe.send(False)
    # The first round warms up.
    del rounds[0]
    report("Strands, 5 turns, untraced", statistics.median(r["untraced"] for r in rounds), "ms")
    for way in list(WAYS)[1:]:
        added = statistics.median(each[way] - each["untraced"] for each in rounds)
        report(f"Added by {way}", added, "ms")


def _ask(pipe: Connection) -> float:
    pipe.send(True)
    return float(pipe.recv())


if __name__ == "__main__":
    main()
