"""gRPC, and WebSockets that cannot be read, never leave a total complete."""

import asyncio
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import grpc
import pytest
import websocket
from websockets.sync.client import connect

import spanloom
from spanloom._calls.providers.routes import is_billed_grpc, is_model_socket
from spanloom.adapter import open_span
from support.runs import all_runs, only_run, span, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")

GEMINI = "/google.ai.generativelanguage.v1beta.GenerativeService/"


def with_aiohttp(url):
    async def main():
        async with aiohttp.ClientSession() as session, session.ws_connect(url):
            pass

    asyncio.run(main())


def with_websocket_client(url):
    websocket.create_connection(url).close()


def with_websockets(url):
    with connect(url):
        pass


def with_the_legacy_client(url):
    from websockets.legacy.client import connect

    async def main():
        async with connect(url):
            pass

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("opens", "path"),
    [
        (with_aiohttp, "/v1/realtime"),
        (with_websocket_client, "/v1/realtime"),
        (with_the_legacy_client, "/v1/realtime"),
        (with_websockets, "/v1/realtime/translations"),
    ],
)
def test_a_socket_that_cannot_be_read(sockets, opens, path):
    url = f"{sockets.url}{path}?model=gpt-realtime&key=a-secret"
    with spanloom.start_run("call"), spanloom.budget(calls=1):
        opens(url)
        opens(f"{sockets.url}/chat")
        with pytest.raises(spanloom.BudgetExceeded):
            opens(url)
    _, opened, refused = only_run().spans
    assert (opened.name, opened.cost_usd, refused.status) == (path, None, "blocked")
    assert not only_run().cost_complete
    assert b"a-secret" not in stored_bytes()


def test_a_socket_that_never_opened_costs_nothing(provider):
    with pytest.raises(aiohttp.WSServerHandshakeError):
        with_aiohttp(f"{provider.url}/v1/realtime?model=gpt-realtime")
    assert (only_run().status, only_run().cost_complete) == ("error", True)


def test_a_models_socket_that_speaks_another_protocol(sockets):
    sockets.handler = lambda peer: peer.connection.send(peer.connection.recv())
    with connect(f"{sockets.url}/v1/realtime?model=gpt-realtime") as connection:
        connection.send(b"\xff")
        connection.recv()
    assert not only_run().cost_complete


def test_which_sockets_and_methods_may_be_billed():
    assert is_model_socket("wss://api.x.ai/v1/tts")
    assert not is_model_socket("wss://example.com/v1/realtime?project=shop")
    assert is_billed_grpc("/google.cloud.aiplatform.v1.PredictionService/Predict")
    assert is_billed_grpc("/xai_api.Chat/GetCompletion")
    assert is_billed_grpc("/xai_api.Chat/GetCompletionChunk")
    assert not is_billed_grpc("/xai_api.Chat/GetStoredCompletion")
    assert not is_billed_grpc("/xai_api.Models/ListLanguageModels")
    assert not is_billed_grpc("/google.cloud.aiplatform.v1.EndpointService/GetEndpoint")


@pytest.fixture
def server():
    """Answers every method with two messages or one, and fails on an empty request."""
    called = []

    def answer(request, context):
        called.append(request)
        if not request:
            context.abort(grpc.StatusCode.INTERNAL, "it broke")
        return b"answer"

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            if "Stream" in details.method:
                return grpc.unary_stream_rpc_method_handler(lambda *call: iter([answer(*call)] * 2))
            return grpc.unary_unary_rpc_method_handler(answer)

    with ThreadPoolExecutor(2) as pool:
        running = grpc.server(pool, [Handler()])
        port = running.add_insecure_port("127.0.0.1:0")
        running.start()
        yield types.SimpleNamespace(target=f"127.0.0.1:{port}", called=called)
        running.stop(None).wait()


def unary(channel):
    request = types.SimpleNamespace(model="models/gemini-3.5-flash")
    return channel.unary_unary(f"{GEMINI}GenerateContent", lambda _: b"Hi")(request)


def with_call(channel):
    return channel.unary_unary(f"{GEMINI}GenerateContent").with_call(b"Hi")[0]


def future(channel):
    return channel.unary_unary(f"{GEMINI}GenerateContent").future(b"Hi").result()


def stream(channel):
    method = channel.unary_stream(f"{GEMINI}StreamGenerateContent")
    assert isinstance(method, grpc.UnaryStreamMultiCallable)
    return list(method(b"Hi"))[1]


def intercepted(channel):
    class Passing(grpc.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, continuation, details, request):
            return continuation(details, request)

    return unary(grpc.intercept_channel(channel, Passing()))


@pytest.mark.slow
@pytest.mark.parametrize("ask", [unary, with_call, future, stream, intercepted])
def test_a_grpc_call_has_an_unknown_cost_and_a_budget_stops_it(server, ask):
    channel = grpc.insecure_channel(server.target)
    with channel, spanloom.start_run("job"), spanloom.budget(calls=1):
        assert ask(channel) == b"answer"
        with pytest.raises(spanloom.BudgetExceeded):
            ask(channel)
    _, made, refused = only_run().spans
    assert (made.cost_usd, refused.status, len(server.called)) == (None, "blocked", 1)
    assert not only_run().cost_complete


@pytest.mark.slow
def test_grpcs_async_client(server):
    async def main():
        async with grpc.aio.insecure_channel(server.target) as channel:
            assert await unary(channel) == b"answer"
            with spanloom.budget(calls=0), pytest.raises(spanloom.BudgetExceeded):
                await unary(channel)

    asyncio.run(main())
    made = all_runs()[0].spans[0]
    assert (made.name, made.model) == ("GenerativeService/GenerateContent", "gemini-3.5-flash")
    assert (made.status, made.cost_usd, len(server.called)) == ("ok", None, 1)


class PassingUnary(grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation, details, request):
        return await continuation(details, request)


class PassingStream(grpc.aio.UnaryStreamClientInterceptor):
    async def intercept_unary_stream(self, continuation, details, request):
        return await continuation(details, request)


with_and_without_interceptors = pytest.mark.parametrize(
    "interceptors", [None, [PassingUnary(), PassingStream()]], ids=["plain", "intercepted"]
)


async def awaited(call):
    return await call


async def iterated(call):
    assert isinstance(call, grpc.aio.UnaryStreamCall)
    await call.wait_for_connection()
    return [message async for message in call][1]


async def read(call):
    last = None
    while (message := await call.read()) is not grpc.aio.EOF:
        last = message
    return last


@pytest.mark.slow
@with_and_without_interceptors
@pytest.mark.parametrize("take", [awaited, iterated, read])
def test_an_async_grpc_call_ends_with_its_status(server, take, interceptors):
    # Both calls are kept, so neither span can end because its call was dropped.
    calls = []

    async def main():
        async with grpc.aio.insecure_channel(server.target, interceptors=interceptors) as channel:
            method = channel.unary_stream(f"{GEMINI}StreamGenerateContent")
            if take is awaited:
                method = channel.unary_unary(f"{GEMINI}GenerateContent")
            calls.append(method(b"Hi"))
            assert await take(calls[0]) == b"answer"
            calls.append(method(b""))
            with pytest.raises(grpc.aio.AioRpcError, match="it broke"):
                await take(calls[1])

    with spanloom.start_run("job"):
        asyncio.run(main())
    _, answered, failed = only_run().spans
    assert (answered.status, failed.status, failed.error.type) == ("ok", "error", "AioRpcError")


@pytest.fixture
def endless_stream():
    """A server that sends one message, and then waits for the call to be cancelled."""
    was_cancelled = threading.Event()

    def answer(request, context):
        context.add_callback(was_cancelled.set)
        yield b"answer"
        was_cancelled.wait(10)

    methods = {"GetCompletionChunk": grpc.unary_stream_rpc_method_handler(answer)}
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("xai_api.Chat", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield types.SimpleNamespace(
            target=f"127.0.0.1:{port}",
            method="/xai_api.Chat/GetCompletionChunk",
            was_cancelled=was_cancelled,
        )
        server.stop(None).wait()


@pytest.mark.slow
def test_a_dropped_grpc_stream_is_still_cancelled(endless_stream):
    with grpc.insecure_channel(endless_stream.target) as channel:
        next(channel.unary_stream(endless_stream.method)(b"Hi"))
        assert endless_stream.was_cancelled.wait(5)
    assert not only_run().cost_complete


@pytest.mark.slow
@pytest.mark.parametrize("is_dropped", [True, False])
def test_an_async_grpc_stream_that_is_given_up_is_cancelled(endless_stream, is_dropped):
    async def main():
        async with grpc.aio.insecure_channel(endless_stream.target) as channel:
            call = channel.unary_stream(endless_stream.method)(b"Hi")
            assert await call.read() == b"answer"
            if is_dropped:
                del call
            else:
                assert call.cancel()
                assert await asyncio.to_thread(endless_stream.was_cancelled.wait, 5)
            assert (only_run().status, only_run().cost_complete) == ("cancelled", False)

    asyncio.run(main())


@pytest.mark.slow
def test_a_failed_grpc_call(server):
    with grpc.insecure_channel(server.target) as channel, pytest.raises(grpc.RpcError):
        channel.unary_unary(f"{GEMINI}GenerateContent")(b"")
    assert (only_run().status, only_run().cost_complete) == ("error", False)


@pytest.mark.slow
def test_a_frameworks_model_span_keeps_its_grpc_call(server):
    with grpc.insecure_channel(server.target) as channel, spanloom.budget(calls=1) as budget:
        model = open_span("model", "gemini-3.5-flash", model="gemini-3.5-flash")
        with model.as_current():
            unary(channel)
        model.end(usage=spanloom.Usage(1000, 100))
    assert (span(only_run()).cost_usd, budget.spent_calls) == (pytest.approx(0.0024), 1)


@pytest.mark.slow
@pytest.mark.parametrize("method", [f"{GEMINI}CountTokens", "/shop.Orders/Place"])
def test_free_methods_and_other_services_are_left_alone(server, method):
    with grpc.insecure_channel(server.target) as channel, spanloom.budget(calls=0):
        assert channel.unary_unary(method)(b"Hi") == b"answer"
    assert all_runs() == []
