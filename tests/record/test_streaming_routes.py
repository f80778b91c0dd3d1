"""A web route that streams its answer is one run."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import flask
import httpx
import pytest
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse
from langgraph.graph import START, MessagesState, StateGraph
from sse_starlette import EventSourceResponse

import spanloom
from support.plain_calls import ask
from support.processes import wait_for
from support.provider import clients
from support.runs import all_runs, assert_billed, only_run, spans
from support.server import serving

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]
ROUTES = ["block", "async-block", "traced", "async-traced", "events", "dependency", "middleware"]


def chat_app(provider):
    """Each route calls a model, and then streams a graph's answer."""
    model = clients.chat_openai(provider, stream_usage=True)
    graph = StateGraph(MessagesState).add_edge(START, "think")
    graph.add_node("think", lambda state: {"messages": model.invoke(state["messages"])})
    graph, app = graph.compile(), FastAPI()

    def pieces(question):
        ask(provider, "chat")
        yield ""
        for piece, _ in graph.stream({"messages": question}, stream_mode="messages"):
            yield piece.text

    async def async_pieces(question):
        ask(provider, "chat")
        yield ""
        async for piece, _ in graph.astream({"messages": question}, stream_mode="messages"):
            yield piece.text

    @app.get("/block")
    def block(question: str):
        def body():
            with spanloom.start_run("chat", input=question):
                yield from pieces(question)

        return StreamingResponse(body())

    @app.get("/async-block")
    async def async_block(question: str):
        async def body():
            with spanloom.start_run("chat", input=question):
                async for piece in async_pieces(question):
                    yield piece

        return StreamingResponse(body())

    @app.get("/traced")
    @spanloom.trace
    def traced(question: str):
        return StreamingResponse(pieces(question))

    @app.get("/async-traced")
    @spanloom.trace
    async def async_traced(question: str):
        return StreamingResponse(async_pieces(question))

    @app.get("/events")
    @spanloom.trace
    async def events(question: str):
        return EventSourceResponse(pieces(question))

    async def run_of_request(question: str):
        with spanloom.start_run("chat", input=question):
            yield

    @app.get("/dependency", dependencies=[Depends(run_of_request)])
    def dependency(question: str):
        return StreamingResponse(pieces(question))

    app.mount("/middleware", inner := FastAPI())

    @inner.middleware("http")
    async def middleware(request, call_next):
        @spanloom.trace
        async def chat(question):
            return await call_next(request)

        return await chat(request.query_params["question"])

    inner.get("/")(dependency)
    return app


@pytest.mark.parametrize("route", ROUTES)
def test_requests_at_once_are_a_run_each(provider, route):
    with serving(chat_app(provider)) as url, ThreadPoolExecutor(3) as pool:
        path = f"{url}/{route}{'/' * (route == 'middleware')}"
        answers = list(pool.map(lambda q: httpx.get(path, params={"question": q}).text, "abc"))
    runs = sorted(all_runs(), key=lambda run: run.question)
    assert [(run.question, run.status) for run in runs] == [(each, "ok") for each in "abc"]
    for run, answer in zip(runs, answers, strict=True):
        _, streamed = spans(run, "model")
        assert streamed.input[-1]["parts"][0]["content"] == run.question
        assert run.answer
        assert route == "events" or run.answer == answer
    assert_billed(provider, *runs)


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("status", ["error", "cancelled"])
def test_a_stream_that_breaks_or_is_left(provider, status, is_traced):
    app, has_read = FastAPI(), threading.Event()

    def pieces():
        yield "Hello\n"
        ask(provider, "chat")
        has_read.wait()
        if status == "error":
            raise RuntimeError("broke")
        yield from itertools.repeat("more\n")

    def in_a_block():
        with spanloom.start_run("chat"):
            yield from pieces()

    def has_ended():
        if status == "cancelled" and not is_traced:
            gc.collect()  # Starlette does not close a plain generator.
        return only_run().status != "running"

    if is_traced:
        app.get("/")(spanloom.trace(lambda: StreamingResponse(pieces())))
    else:
        app.get("/")(lambda: StreamingResponse(in_a_block()))
    with serving(app) as url:
        with httpx.stream("GET", url) as response:
            next(lines := response.iter_lines())
            wait_for(lambda: provider.ledger)
            has_read.set()
            if status == "error":
                with pytest.raises(httpx.RemoteProtocolError):
                    list(lines)
        wait_for(has_ended)
    assert only_run().status == status
    assert_billed(provider, only_run())


@pytest.mark.parametrize("with_context", [iter, flask.stream_with_context])
@pytest.mark.parametrize("respond", [iter, flask.Response])
@pytest.mark.parametrize("finish", [lambda body: body, lambda body: (body, 200, {"X-A": "b"})])
def test_flask(provider, respond, with_context, finish):
    app = flask.Flask("chat")

    @app.get("/")
    @spanloom.trace
    def chat():
        return finish(respond(with_context(ask(provider, "chat").model for _ in range(2))))

    assert app.test_client().get("/").text.count("gpt-5") == 2
    assert (only_run().name, only_run().status) == ("chat", "ok")
    assert_billed(provider, only_run())


def test_a_body_that_is_an_object_and_no_generator(provider):
    class Answers:
        async def __aiter__(self):
            yield ask(provider, "chat").model

    app = FastAPI()

    @app.get("/")
    @spanloom.trace
    def chat():
        return StreamingResponse(Answers())

    kept = StreamingResponse(Answers())
    app.get("/kept")(spanloom.trace(lambda: kept))
    with serving(app) as url, httpx.Client(base_url=url, verify=False) as client:
        assert "gpt-5" in client.get("/").text
        assert (only_run().name, only_run().status) == ("chat", "ok")
        assert_billed(provider, only_run())
        assert client.get("/kept").text == client.get("/kept").text != ""
