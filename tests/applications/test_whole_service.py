"""A streaming route, a service that knows only OpenTelemetry, and a user's thumb: one run."""

import subprocess

import httpx
import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent

import spanloom
from spanloom.reports import Tree
from support.cli import cli_json
from support.processes import command, environment
from support.provider import Reply, Tokens, call, clients
from support.runs import assert_billed, only_run, span, spans
from support.server import serving, serving_store

pytestmark = pytest.mark.slow

SERVICE = """
    import sys
    from http.server import BaseHTTPRequestHandler, HTTPServer
    from types import SimpleNamespace

    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry import propagate, trace

    from support.otel import tracer_provider
    from support.provider.clients import plain_openai

    server, provider, key = sys.argv[1:]
    tracing = tracer_provider(server, headers={"Authorization": f"Bearer {key}"})
    OpenAIInstrumentor().instrument(tracer_provider=tracing)
    create = plain_openai(SimpleNamespace(url=provider)).chat.completions.create

    class Forecast(BaseHTTPRequestHandler):
        def do_GET(self):
            caller, tracer = propagate.extract(self.headers), tracing.get_tracer("forecast")
            with tracer.start_as_current_span("GET /forecast", caller, trace.SpanKind.SERVER):
                reply = create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Sky?"}])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply.choices[0].message.content.encode())

    with HTTPServer(("127.0.0.1", 0), Forecast) as listener:
        print(listener.server_port, flush=True)
        listener.handle_request()
    tracing.shutdown()
    assert "spanloom" not in sys.modules
"""


def script(request):
    if request.model == "gpt-4o-mini":
        return Reply("Clear", tokens=Tokens(30_000, 500, cache_read=2048))
    if request.tool_results:
        return Reply("It will be clear.", tokens=Tokens(1200, 40, cache_read=1024))
    return Reply(calls=[call("forecast")], tokens=Tokens(1000, 100, reasoning=30))


def chat_app(provider, service):
    def forecast() -> str:
        """Tomorrow's weather."""
        return httpx.get(service, headers={"traceparent": spanloom.traceparent()}).text

    agent = create_agent(clients.chat_openai(provider, stream_usage=True), [forecast])
    app = FastAPI()

    @app.get("/chat")
    @spanloom.trace
    def chat(question: str):
        steps = agent.stream({"messages": question}, stream_mode="messages")
        pieces = (piece.text for piece, where in steps if where["langgraph_node"] == "model")
        return StreamingResponse(pieces, headers={"X-Run-Id": spanloom.current_run_id()})

    @app.post("/feedback")
    def feedback(run_id: str):
        spanloom.score(run_id, "thumb", False, "It rained")

    return app


def test_the_whole_service_is_one_run(provider, autolog, monkeypatch):
    provider.script = script
    key = cli_json("keys", "create", "--project=shop", "--role=admin", "--uri=server.db")["key"]
    monkeypatch.setenv("SPANLOOM_API_KEY", key)
    with serving_store(auth=True) as server:
        spanloom.set_tracking_uri(server)
        arguments = [*command(SERVICE), server, provider.url, key]
        with subprocess.Popen(arguments, env=environment(), stdout=subprocess.PIPE) as service:
            try:
                port = int(service.stdout.readline())
                with serving(chat_app(provider, f"http://127.0.0.1:{port}")) as url:
                    answer = httpx.get(f"{url}/chat", params={"question": "Tomorrow?"})
                    assert service.wait() == 0
                    unscored = only_run()
                    httpx.post(f"{url}/feedback", params={"run_id": answer.headers["X-Run-Id"]})
            finally:
                service.kill()
        run = only_run()
        [found] = cli_json("runs", "--score", "thumb=false", "--since", "7d")
        by_model = cli_json("cost", "--by", "model")

    assert (run.project, run.status, run.question) == ("shop", "ok", "Tomorrow?")
    assert run.answer == answer.text == "It will be clear."
    assert [each.actor == "otel" for each in spans(run, "model")] == [False, True, False]
    assert_billed(provider, run)
    above = [each.name for each in Tree(run.spans).ancestors(spans(run, "model")[1])]
    assert (above[:2], above[-1]) == (["GET /forecast", "forecast"], "chat")
    assert span(run, "tool").output == "Clear"
    assert [(each.value, each.comment) for each in run.scores] == [(False, "It rained")]
    assert (run.status, run.duration_ms) == (unscored.status, unscored.duration_ms)
    assert (found["id"], found["cost_usd"]) == (run.id, pytest.approx(provider.billed))
    assert sum(row["cost_usd"] for row in by_model) == pytest.approx(provider.billed)
