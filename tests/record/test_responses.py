"""A streamed response or a background task belongs to the block in which it was made."""

import asyncio
import contextlib
import gc
import io
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import django
import flask
import httpx
import pytest
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import FileResponse, StreamingHttpResponse
from django.test import Client
from django.urls import clear_url_caches, path
from fastapi import BackgroundTasks, FastAPI
from fastapi.responses import StreamingResponse
from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect

import spanloom
from spanloom_langchain import RequestHandler
from support.processes import run_program, wait_for
from support.runs import all_runs, assert_billed, assert_tree, only_run, span
from support.server import serving
from support.users import FOLLOWERS, Visit, at_once, say

pytestmark = pytest.mark.usefixtures("autolog")
urlpatterns = []


@pytest.fixture(autouse=True)
def no_garbage_collection():
    """A run must end when its response does, and not at some later collection."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="module", autouse=True)
def django_project():
    if not settings.configured:
        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
        django.setup()


def note(name):
    with spanloom.span(name):
        return name


def get(app, url="/"):
    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.get(f"http://app{url}")).text

    return asyncio.run(main())


def pieces(work):
    yield "a"
    work()
    yield "b"


async def async_pieces(work):
    yield "a"
    work()
    yield "b"


def by_fastapi(make_response, is_async=False):
    def serve(block, work, name):
        def route(tasks: BackgroundTasks):
            with block():
                return make_response(work, tasks)

        async def async_route(tasks: BackgroundTasks):
            return route(tasks)

        app = FastAPI()
        app.get("/")(async_route if is_async else route)
        get(app)

    return serve


def by_middleware(block, work, name):
    app = FastAPI()

    @app.middleware("http")
    async def middleware(request, call_next):
        with block():
            return await call_next(request)

    app.get("/")(lambda: StreamingResponse(pieces(work)))
    assert get(app) == "ab"


def by_flask(make_response):
    def serve(block, work, name):
        app = flask.Flask("chat")
        app.testing = True

        @app.get("/")
        def route():
            with block():
                return make_response(work)

        assert app.test_client().get("/", buffered=True).text == "ab"

    return serve


def with_callback(work):
    response = flask.Response("ab")
    assert response.call_on_close(work) is work
    return response


def add_django_view(name, view):
    urlpatterns.insert(0, path(name, view))
    clear_url_caches()


def by_django(block, work, name):
    def view(request):
        with block():
            return StreamingHttpResponse(pieces(work))

    add_django_view(name, view)
    assert Client().get(f"/{name}").getvalue() == b"ab"


def by_async_django(block, work, name):
    async def view(request):
        with block():
            return StreamingHttpResponse(async_pieces(work))

    add_django_view(name, view)
    assert get(get_asgi_application(), f"/{name}") == "ab"


async def async_task(work):
    work()


STREAMS = {
    "starlette": by_fastapi(lambda work, _: StreamingResponse(pieces(work))),
    "async starlette": by_fastapi(lambda work, _: StreamingResponse(async_pieces(work)), True),
    "events": by_fastapi(lambda work, _: EventSourceResponse(async_pieces(work)), True),
    "middleware": by_middleware,
    "flask": by_flask(lambda work: flask.Response(pieces(work))),
    "flask with context": by_flask(
        lambda work: flask.Response(flask.stream_with_context(pieces(work)))
    ),
    "django": by_django,
    "async django": by_async_django,
}
WAYS = STREAMS | {
    "background task": by_fastapi(lambda work, tasks: tasks.add_task(work)),
    "async task": by_fastapi(lambda work, tasks: tasks.add_task(async_task, work), True),
    "task after a stream": by_fastapi(
        lambda work, _: StreamingResponse(pieces(int), background=BackgroundTask(work))
    ),
    "call_on_close": by_flask(with_callback),
}


@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize("way", WAYS)
def test_what_follows_the_response(provider, monkeypatch, way, follower):
    visit = Visit(provider, follower, monkeypatch)
    at_once(lambda user: WAYS[way](lambda: visit.block(user), lambda: visit.work(user), user))
    visit.check()


@pytest.mark.parametrize("opens", [spanloom.start_run, spanloom.span, RequestHandler])
@pytest.mark.parametrize("way", WAYS)
def test_the_run_lasts_until_the_work_is_done(way, opens):
    statuses = []
    WAYS[way](lambda: opens("chat"), lambda: statuses.append(only_run().status), "lasts")
    assert (statuses, only_run().status) == (["running"], "ok")


@pytest.mark.parametrize("way", WAYS)
def test_an_exception_reaches_the_server_and_fails_the_run(way):
    def work():
        raise LookupError("broke")

    with pytest.raises((LookupError, ExceptionGroup)):
        WAYS[way](lambda: spanloom.start_run("chat"), work, "fails")
    assert (only_run().status, only_run().error.type) == ("error", "LookupError")


def endless():
    try:
        yield from itertools.repeat("more")
    finally:
        note("clean up")


async def async_endless():
    try:
        while True:
            yield "more"
            await asyncio.sleep(0)
    finally:
        note("clean up")


async def leave_after_a_piece(app, url="/", version="2.4"):
    """From version 2.4 of ASGI, a server raises when the client has left. Before, it says so."""
    has_read, requests = asyncio.Event(), [{"type": "http.request"}]

    async def receive():
        if requests:
            return requests.pop()
        await has_read.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        if message.get("body"):
            if version == "2.4":
                raise OSError("the client has left")
            has_read.set()
            await asyncio.Event().wait()

    scope = {"type": "http", "method": "GET", "path": url, "headers": [], "query_string": b""}
    with contextlib.suppress(ClientDisconnect):
        await app(scope | {"asgi": {"spec_version": version}}, receive, send)
    await asyncio.sleep(0.01)


@pytest.mark.parametrize("version", ["2.3", "2.4"])
@pytest.mark.parametrize("body", [endless, async_endless])
def test_a_client_that_leaves_starlette(body, version):
    async def main():
        with spanloom.start_run("chat"):
            response = StreamingResponse(body(), background=BackgroundTask(int))
        await leave_after_a_piece(response, version=version)
        assert_tree(only_run(), "run chat [cancelled]\n  custom clean up")

    asyncio.run(main())


@pytest.mark.slow
@pytest.mark.parametrize("body", [endless, async_endless])
def test_a_client_that_leaves_a_real_server(body):
    app = FastAPI()

    @app.get("/")
    def route():
        with spanloom.start_run("chat"):
            return StreamingResponse(content=body())

    with serving(app) as url:
        with httpx.stream("GET", url) as response:
            next(response.iter_raw())
        wait_for(lambda: all_runs()[0].status != "running")
    assert_tree(only_run(), "run chat [cancelled]\n  custom clean up")


def test_a_client_that_leaves_async_django():
    async def view(request):
        with spanloom.start_run("chat"):
            return StreamingHttpResponse(async_endless())

    async def main():
        await leave_after_a_piece(get_asgi_application(), "/left", version="2.3")
        assert_tree(only_run(), "run chat [cancelled]\n  custom clean up")

    add_django_view("left", view)
    asyncio.run(main())


@pytest.mark.parametrize("kind", [flask.Response, StreamingHttpResponse])
def test_a_client_that_leaves_a_wsgi_server(kind):
    with spanloom.start_run("chat"):
        response = kind(endless())
    next(response.iter_encoded() if kind is flask.Response else iter(response))
    response.close()
    assert_tree(only_run(), "run chat [cancelled]\n  custom clean up")


@pytest.mark.parametrize("kind", [StreamingResponse, flask.Response, StreamingHttpResponse])
def test_a_response_that_is_never_sent(kind):
    with spanloom.start_run("dropped later"):
        response = kind(endless())
    assert only_run().status == "running"
    del response
    with spanloom.start_run("dropped at once"):
        kind(endless())
    with contextlib.suppress(LookupError), spanloom.start_run("failed"):
        kept = kind(endless())
        raise LookupError
    assert [run.status for run in all_runs()] == ["cancelled", "ok", "error"]
    del kept


def test_a_task_that_never_runs_leaves_the_status_alone():
    with spanloom.start_run("chat"):
        task = BackgroundTask(note, "never")
    del task
    assert_tree(only_run(), "run chat")


@pytest.mark.slow
def test_a_response_that_is_unsent_at_exit():
    run_program("""
        import spanloom
        with spanloom.start_run("chat") as run:
            from werkzeug import Response
            response = Response(iter(["a"]))
            run.set_output("Half")
    """)
    assert (only_run().status, only_run().spans[0].output) == ("cancelled", "Half")


def test_a_stream_may_give_its_blocks_output_and_labels():
    def answer():
        yield "Hello"
        run.set_output("Hello")
        run.set_attrs(pieces=1)
        spanloom.update_run(user_id="ann")

    with spanloom.start_run("chat") as run:
        response = StreamingResponse(answer())
    get(response)
    root = span(stored := only_run())
    assert (root.output, root.attrs, stored.user_id) == ("Hello", {"pieces": 1}, "ann")


@pytest.mark.parametrize("status", ["ok", "blocked"])
def test_or_finish_its_request_handler(status):
    async def answer():
        yield "Hello"
        await handler.finish(status, "Hello")
        await handler.aclose()

    with RequestHandler() as handler:
        response = StreamingResponse(answer())
    get(response)
    assert (only_run().status, span(only_run()).output) == (status, "Hello")


def test_a_traced_routes_result_is_kept_as_it_was_returned(provider):
    app = FastAPI()

    @app.get("/")
    @spanloom.trace
    def route(tasks: BackgroundTasks):
        result = {"state": "queued"}
        tasks.add_task(result.update, state="done")
        tasks.add_task(say, provider, "Hi")
        return result

    get(app)
    assert_tree(run := only_run(), "custom route\n  model gpt-5")
    assert run.spans[0].output == {"state": "queued"}
    assert_billed(provider, run)


def test_a_traced_django_view():
    @spanloom.trace
    def view(request):
        return StreamingHttpResponse(map(note, "a"))

    add_django_view("traced", view)
    assert Client().get("/traced").getvalue() == b"a"
    assert_tree(run := only_run(), "custom view\n  custom a")
    assert run.spans[0].output is None


def test_a_model_span_that_makes_the_response_is_billed_once(provider):
    with spanloom.span("gpt-5", kind="model"):
        response = StreamingResponse(pieces(lambda: say(provider, "Hi")))
    get(response)
    assert_billed(provider, only_run())


def test_a_response_that_is_sent_again_is_no_longer_its_makers():
    class Answers:
        async def __aiter__(self):
            yield note("piece")

    with spanloom.start_run("chat", user_id="ann"):
        kept = StreamingResponse(Answers(), background=BackgroundTask(note, "task"))
    assert [get(kept), get(kept)] == ["piece"] * 2
    runs = [(run.user_id, run.span_count) for run in all_runs()]
    assert runs == [("ann", 3), (None, 1), (None, 1)]


def test_a_generator_that_the_app_keeps_is_not_closed_when_a_client_leaves():
    async def main():
        shared = async_endless()
        with spanloom.start_run("chat"):
            response = StreamingResponse(shared)
        await leave_after_a_piece(response)
        assert (only_run().status, await anext(shared)) == ("cancelled", "more")

    asyncio.run(main())


def test_files_and_a_test_clients_replies_keep_no_run_open():
    app = flask.Flask("chat")
    app.get("/")(lambda: "Hello")
    with spanloom.start_run("chat"), app.test_request_context():
        file = io.BytesIO(b"ab")
        kept = [FileResponse(file), flask.send_file(io.BytesIO(b"ab"), "text/plain")]
        kept += app.test_client().get("/"), app.test_client().get("/missing")
    assert (only_run().status, kept[0].file_to_stream) == ("ok", file)


def test_a_stream_that_another_thread_closes_leaves_no_context_in_its_worker():
    from werkzeug.wrappers import Response

    is_running = threading.Event()
    may_go = threading.Event()

    def pieces():
        is_running.set()
        may_go.wait()
        yield "piece"

    def serve(body):
        next(iter(body))
        spanloom.log_event("the next request")

    with spanloom.untraced():
        body = Response(pieces()).response
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve, body)
        is_running.wait()
        with pytest.raises(ValueError, match="already executing"):
            body.close()
        may_go.set()
        served.result()
    assert spanloom.get_run("last").name == "the next request"
