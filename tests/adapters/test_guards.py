"""A fault in any function of any adapter leaves the app as it was, and is counted.

Each scenario is traced to find the functions that it enters, and run again for each, which then
raises. So a new function is covered as soon as a scenario reaches it, and the last tests fail
until a scenario reaches each new hook and adapter.
"""

import asyncio
import contextlib
import contextvars
import functools
import importlib
import inspect
import json
import pkgutil
import re
import threading
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypedDict

import agents
import aiohttp
import grpc
import httpx
import httpx2
import pydantic_ai
import pytest
import requests
import urllib3
import websocket
import websockets.asyncio.client
import websockets.sync.client
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import interrupt
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import spanloom
from spanloom._calls.http import hooks
from spanloom._calls.http.attempts import BodyProxy
from spanloom._plugins import adapters
from spanloom_claude_agent import _connection
from spanloom_langchain import RequestHandler, SpanloomCallbackHandler, _registration
from spanloom_langgraph_cost import Tracer, instrument
from spanloom_openai_agents import budgeted
from support.faults import WIRE, InjectedError, entering
from support.frameworks import ask_claude, claude_messages, play_spans, send_call
from support.postgres import free_port
from support.provider import Canned, Reply, call, clients

pytestmark = pytest.mark.filterwarnings("ignore:.* is deprecated")

GRPC_METHOD = "/xai_api.Chat/GetCompletion"
PACKAGES = {
    "claude-agent": "spanloom_claude_agent",
    "clients": WIRE,
    "langchain": "spanloom_langchain",
    "langgraph": "spanloom_langgraph_cost",
    "openai-agents": "spanloom_openai_agents",
    "opentelemetry": "spanloom_otel",
    "pydantic-ai": "spanloom_pydantic_ai",
}

# These stand between the app and its own work, or raise a budget's refusal, so no guard can be
# around them. They only pass calls on. All that they call of ours is made to raise.
IN_THE_APPS_PATH = {
    WIRE: {
        "_calls.http.aiohttp.wrap_request.<locals>.wrapper",
        "_calls.http.aiohttp._Content.*",
        "_calls.http.attempts.Attempt.__enter__",
        "_calls.http.attempts.Attempt.__exit__",
        "_calls.http.attempts.BodyProxy.__del__",
        "_calls.http.attempts.BodyProxy._noting",
        "_calls.http.attempts.BodyProxy._noting_async",
        "_calls.http.attempts.BodyProxy._noting_read",
        "_calls.http.grpc._AsyncStream.__aiter__",
        "_calls.http.grpc._AsyncStream.cancel",
        "_calls.http.grpc._AsyncStream.read",
        "_calls.http.grpc._AsyncStream.wait_for_connection",
        "_calls.http.grpc._BilledMethod.*",
        "_calls.http.grpc._call",
        "_calls.http.grpc.wrap_channel_method.<locals>.wrapper",
        "_calls.http.hooks.begin",
        "_calls.http.hooks.begin_async",
        "_calls.http.hooks.guard_but_refusal",
        "_calls.http.websockets._opening",
        "_calls.http.websockets._telling_why",
        *(
            f"_calls.http.{hook.wrapper}.<locals>.wrapper"
            for module in hooks.HOOKS.values()
            for hook in module
            if hook.wrapper.startswith("websockets.")
        ),
        "_calls.http.httpx.wrap_send.<locals>.wrapper",
        "_calls.http.httpx.wrap_async_send.<locals>.wrapper",
        "_calls.http.httpx._Stream.*",
        "_calls.http.urllib.wrap_open.<locals>.wrapper",
        "_calls.http.urllib._SocketFile.*",
        "_calls.http.urllib._SocketFile.readinto.<locals>.<lambda>",
        "_calls.http.urllib3.wrap_adapter_send.<locals>.wrapper",
        "_calls.http.urllib3.wrap_botocore_send.<locals>.wrapper",
        "_calls.http.urllib3.wrap_session_send.<locals>.wrapper",
        "_calls.http.urllib3.wrap_urlopen.<locals>.wrapper",
        "_calls.http.urllib3._RawBody.*",
        "_record.calls._SpanAttempt.__enter__",
        "_record.calls._SpanAttempt.__exit__",
    },
    "spanloom_claude_agent": {
        "_connection.Connection.before_call",
        "_connection.Connection.close",
        "_connection.Connection.read_messages",
        "_connection.Connection.receive_frame",
        "_connection.Connection.write",
        "_connection.wrap_query.<locals>.init",
    },
    "spanloom_langchain": {
        "_registration._Unloaded._first",
        "_registration._telling_all.<locals>.on_llm_start*",
        "_handler.SpanloomCallbackHandler.on_chat_model_start",
        "_handler.SpanloomCallbackHandler.on_llm_start",
        "_request.RequestHandler.__aenter__",
        "_request.RequestHandler.__aexit__",
        "_request.RequestHandler.__enter__",
        "_request.RequestHandler.__exit__",
        "_request.RequestHandler.aclose",
        "_request.RequestHandler.finish",
        "_request.RequestHandler.run_id",
    },
    "spanloom_langgraph_cost": set(),
    "spanloom_openai_agents": {"_budget.budgeted.<locals>.check", "_internals.FunctionSpanData.*"},
    "spanloom_otel": {
        "_adapter.stand_in.StandIn.*",
        "_adapter.tracers._Tracer.*",
        "_adapter.tracers._wrap_proxy.<locals>.tracer",
        "_adapter.tracers._wrap_sdk.<locals>.*",
    },
    "spanloom_pydantic_ai": {
        "_block.Block.*",
        "_calls.RecordedModel.request",
        "_calls.RecordedModel.request_stream",
        "_runs.wrap_agents.<locals>.iterate",
        "_runs._Capability.*",
        "_runs.Spanloom.get_ordering",
        "_runs.Spanloom.wrap_output_process",
        "_runs.Spanloom.wrap_run",
        "_runs.Spanloom.wrap_tool_execute",
        "_runs.Spanloom.wrap_tool_validate",
        "_runs.SpanloomModels.get_wrapper_model",
    },
}

SCENARIOS = defaultdict(list)
MISSED = "not reached"
# The provider makes these up for each reply.
ITEM_ID = rb'"id":"\w+"'


def scenario(adapter):
    """A scenario sets an app up, and returns a function that runs it."""

    def register(function):
        SCENARIOS[adapter].append(function)
        return function

    return register


class AppError(Exception):
    pass


class App:
    """What the scenarios share: the provider, one event loop, and tools that note their calls."""

    def __init__(self, provider, sockets, runner):
        self.sockets = sockets
        self.cleanup = contextlib.ExitStack()
        self.provider, self._runner = provider, runner
        self.tools_run = []
        self.refusals = []
        self.error = AppError("out of stock")
        provider.script = self._reply

    def _reply(self, request):
        """The question names the tool to call."""
        if request.user == "refuse":
            return Reply("No.", status=429)
        if request.user in request.tools and not request.tool_results:
            return Reply(calls=[self._calls[request.user]])
        return Reply("Done.")

    @functools.cached_property
    def _calls(self):
        return {name: call(name, order="7") for name in ("refund", "fail", "miscount")}

    def run(self, coroutine):
        return self._runner.run(coroutine, context=contextvars.copy_context())

    def tools(self):
        async def refund(order: str) -> str:
            """Refund an order."""
            self.tools_run.append(f"refund {order}")
            return "Refunded."

        async def fail(order: str) -> str:
            """Fail."""
            self.tools_run.append("fail")
            raise self.error

        return refund, fail

    def caught(self, function, *arguments, **options):
        """The app's own exception, which must come out as the very same object."""
        try:
            result = function(*arguments, **options)
            return self.run(result) if inspect.iscoroutine(result) else result
        except AppError as error:
            return error is self.error


def refused(run):
    """A scenario's function for a call that a budget refuses."""

    def run_under_budget(calls=0):
        try:
            with spanloom.budget(calls=calls):
                return run()
        except spanloom.BudgetExceeded as refusal:
            return str(refusal)

    run_under_budget.without_limit = functools.partial(run_under_budget, calls=100)
    return run_under_budget


def request_to(app, question="Hi", **more):
    body = {"model": "gpt-5", "messages": [{"role": "user", "content": question}], **more}
    return {"url": f"{app.provider.url}/v1/chat/completions", "json": body}


def text_of(body):
    """Without the ids and times that differ from reply to reply."""
    lines = [line.removeprefix("data: ") for line in body.decode().splitlines() if "{" in line]
    return [json.loads(line).get("choices") for line in lines]


@scenario("clients")
def an_httpx_call(app):
    client = httpx.Client()
    return lambda: text_of(client.post(**request_to(app)).content)


@scenario("clients")
def httpx_streams_and_other_traffic(app):
    client = httpx.Client()

    def run():
        with client.stream("POST", **request_to(app, stream=True)) as stream:
            streamed = stream.read()
        with client.stream("POST", **request_to(app, stream=True)) as left:
            next(left.iter_bytes())
        return text_of(streamed), client.get(f"{app.provider.url}/health").status_code

    return run


@scenario("clients")
def httpx2_async_calls(app):
    def fail(request):
        raise app.error

    client = httpx2.AsyncClient()
    broken = httpx2.AsyncClient(transport=httpx2.MockTransport(fail))

    async def stream():
        async with client.stream("POST", **request_to(app, stream=True)) as response:
            return text_of(await response.aread())

    return lambda: (app.run(stream()), app.caught(broken.post, **request_to(app)))


@scenario("clients")
def aiohttp_calls(app):
    readers = [
        lambda body: body.read(),
        lambda body: body.readany(),
        lambda body: body.readline(),
        lambda body: body.readuntil(),
        lambda body: body.readchunk(),
        lambda body: anext(body.iter_chunks()),
        lambda body: anext(body.iter_any()),
        lambda body: anext(body.iter_chunked(10)),
        lambda body: anext(aiter(body)),
    ]

    async def run():
        async with aiohttp.ClientSession() as session:
            firsts = []
            for read in readers:
                async with session.request("POST", **request_to(app, stream=True)) as response:
                    firsts.append(bool(await read(response.content)))
            return firsts

    return lambda: app.run(run())


@scenario("clients")
def requests_and_urllib3_calls(app):
    readers = [
        lambda body: body.read(),
        lambda body: body.read1(),
        lambda body: body.readline(),
        lambda body: next(body.stream()),
        lambda body: next(body.read_chunked()),
        lambda body: next(iter(body)),
    ]

    def run():
        firsts = []
        for read in readers:
            with requests.post(**request_to(app, stream=True), stream=True) as response:
                firsts.append(read(response.raw)[:1])
        streamed = urllib3.request("POST", **request_to(app), preload_content=False).read()
        whole = urllib3.request("POST", **request_to(app)).data
        return firsts, text_of(streamed), text_of(whole), requests.post(**request_to(app)).ok

    return run


@scenario("clients")
def urllib_calls(app):
    readers = [
        lambda body: body.read(),
        lambda body: body.read1(),
        lambda body: body.readline(),
        lambda body: body.readinto(bytearray(5)),
    ]

    def run():
        firsts = []
        for read in readers:
            asked = request_to(app)
            with urllib.request.urlopen(asked["url"], json.dumps(asked["json"]).encode()) as body:
                firsts.append(bool(read(body)))
        return firsts

    return run


@scenario("clients")
def websocket_calls(app):
    url = f"{app.sockets.url}/v1/responses"
    request = json.dumps({"type": "response.create", "model": "gpt-5", "input": "Hi"})

    async def ask():
        async with websockets.asyncio.client.connect(url) as connection:
            await connection.send(request)
            while json.loads(await connection.recv())["type"] != "response.completed":
                pass

    def run():
        app.run(ask())
        with websockets.sync.client.connect(url) as connection:
            connection.send(request)
            while json.loads(connection.recv())["type"] != "response.completed":
                pass
        return len(app.provider.ledger) > 0

    return run


@scenario("clients")
def sockets_that_cannot_be_read(app):
    from websockets.legacy.client import connect

    url = f"{app.sockets.url}/v1/realtime?model=gpt-realtime"

    async def open_and_close():
        async with aiohttp.ClientSession() as session, session.ws_connect(url), connect(url):
            pass

    return lambda: (app.run(open_and_close()), websocket.create_connection(url).close())


@scenario("clients")
def a_failing_grpc_call(app):
    channel = grpc.insecure_channel(f"127.0.0.1:{free_port()}")

    def run():
        with pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary(GRPC_METHOD)(b"Hi")
        return failure.value.code()

    return run


def held_grpc_server(app):
    """The address of a server, and a semaphore that it waits for before each answer."""
    may_answer = threading.Semaphore(0)

    def answer(request, context):
        may_answer.acquire(timeout=10)
        return b"answer"

    server = grpc.server(app.cleanup.enter_context(ThreadPoolExecutor(1)))
    methods = {"GetCompletion": grpc.unary_unary_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("xai_api.Chat", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    app.cleanup.callback(server.stop, None)
    return f"127.0.0.1:{port}", may_answer


@scenario("clients")
def a_grpc_call_that_ends_on_the_channels_thread(app):
    """That thread dies of a callback's exception, and all later calls of the channel hang."""
    target, may_answer = held_grpc_server(app)

    def run():
        has_ended = threading.Event()
        with grpc.insecure_channel(target) as channel:
            call = channel.unary_unary(GRPC_METHOD).future(b"Hi")
            call.add_callback(has_ended.set)
            may_answer.release()
            return call.result(), has_ended.wait(5)

    return run


@scenario("clients")
def an_async_grpc_call(app):
    target, may_answer = held_grpc_server(app)

    async def ask():
        has_ended = asyncio.Event()
        async with grpc.aio.insecure_channel(target) as channel:
            call = channel.unary_unary(GRPC_METHOD)(b"Hi")
            call.add_done_callback(lambda _: has_ended.set())
            may_answer.release()
            await asyncio.wait_for(has_ended.wait(), 5)
            return await call

    return lambda: app.run(ask())


@scenario("clients")
def an_async_grpc_stream(app):
    target, may_answer = held_grpc_server(app)

    async def ask():
        async with grpc.aio.insecure_channel(target) as channel:
            method = channel.unary_stream(GRPC_METHOD)
            may_answer.release(2)
            iterated = method(b"Hi")
            await iterated.wait_for_connection()
            messages = [message async for message in iterated]
            read = method(b"Hi")
            messages.append(await read.read())
            read.cancel()
            return messages

    return lambda: app.run(ask())


@scenario("clients")
def botocore_calls(app):
    client = clients.plain_bedrock(app.provider)
    asked = {"modelId": "amazon.nova-pro-v1:0"}
    messages = [{"role": "user", "content": [{"text": "Hi"}]}]

    def run():
        whole = client.converse(**asked, messages=messages)["output"]
        events = [
            list(each) for each in client.converse_stream(**asked, messages=messages)["stream"]
        ]
        app.provider.answers(Canned({"generation": "Hello"}))
        body = client.invoke_model(**asked, body=b'{"prompt": "Hi"}')["body"]
        invoked = body.read()
        body.close()
        return whole, events, invoked

    return run


@scenario("clients")
def a_call_that_openai_retries_within_a_model_span(app):
    client = clients.plain_openai(app.provider, max_retries=1)

    def run():
        app.provider.answers(Canned({}, status=500, headers={"retry-after-ms": "1"}))
        with spanloom.span("answer", kind="model"):
            reply = client.chat.completions.create(**request_to(app)["json"])
        return reply.choices[0].message.content

    return run


@scenario("clients")
def litellm_calls(app):
    import litellm

    def run():
        reply = litellm.completion(
            **request_to(app)["json"] | {"model": "hosted_vllm/qwen"},
            api_base=f"{app.provider.url}/v1",
            api_key=clients.KEY,
        )
        return reply.choices[0].message.content

    return run


@scenario("clients")
def a_plain_call_over_budget(app):
    client = httpx.Client()
    return refused(lambda: text_of(client.post(**request_to(app)).content))


def sdk_agent(app, api="responses", **options):
    tools = [agents.function_tool(each, failure_error_function=None) for each in app.tools()]
    tools[0].needs_approval = options.pop("needs_approval", False)
    model = clients.agents_model(app.provider, api)
    return agents.Agent("Desk", model=model, tools=tools, **options)


@scenario("openai-agents")
def the_sdk_flushes_and_shuts_down(app):
    def run():
        with agents.trace("job"), agents.custom_span("step"):
            pass
        agents.flush_traces()
        for processor in agents.get_trace_processors():
            processor.shutdown()

    return run


@scenario("openai-agents")
def an_sdk_agent_with_a_tool(app):
    agent = sdk_agent(app)
    return lambda: app.run(agents.Runner.run(agent, "refund")).final_output


@scenario("openai-agents")
def a_streamed_sdk_agent_whose_tool_fails(app):
    agent = sdk_agent(app, "chat")

    async def run():
        result = agents.Runner.run_streamed(agent, "fail")
        try:
            return [event.type async for event in result.stream_events()]
        except agents.UserError as error:
            return error.__cause__ is app.error
        finally:
            await asyncio.gather(result.run_loop_task, return_exceptions=True)

    return lambda: app.run(run())


@scenario("openai-agents")
def an_sdk_agent_whose_tool_is_rejected(app):
    agent = sdk_agent(app, needs_approval=True)

    async def run():
        state = (await agents.Runner.run(agent, "refund")).to_state()
        state.reject(state.get_interruptions()[0])
        return (await agents.Runner.run(agent, state)).final_output

    return lambda: app.run(run())


@scenario("openai-agents")
def an_sdk_agent_over_budget(app):
    agent, config = sdk_agent(app), budgeted()
    return refused(lambda: app.run(agents.Runner.run(agent, "Hi", run_config=config)).final_output)


class Shelf(BaseRetriever):
    error: object = None

    def _get_relevant_documents(self, query):
        if self.error:
            raise self.error
        return [Document("Refunds take a week.")]


def chain_of_everything(app):
    """Each kind of run that LangChain reports, once as it succeeds and once as it fails."""
    model = clients.chat_openai(app.provider)

    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        app.tools_run.append(f"refund {order}")
        if order == "none":
            raise app.error
        return "Refunded."

    def fail(question):
        raise app.error

    def everything(question):
        dispatch_custom_event("begun", {})
        return (
            [chunk.text for chunk in model.stream(question)],
            FakeListLLM(responses=["Yes."]).invoke(question),
            refund.invoke({"order": "7"}),
            Shelf().invoke(question),
            app.caught(refund.invoke, {"order": "none"}),
            app.caught(Shelf(error=app.error).invoke, question),
            app.caught(failing_model.invoke, question),
            app.caught(failing.invoke, question),
        )

    failing, failing_model = RunnableLambda(fail), clients.custom_chat_model(fail)
    return RunnableLambda(everything)


@scenario("langchain")
def a_chain_under_autolog(app):
    chain = chain_of_everything(app)

    def run():
        # As at the process's first callback.
        _registration._handler.__class__ = _registration._Unloaded
        return chain.invoke("Hi")

    return run


@scenario("langchain")
def a_graph_with_two_passed_handlers(app):
    graph = pausing_graph(app)
    config = {
        "callbacks": [
            SpanloomCallbackHandler(),
            SpanloomCallbackHandler(anonymizer=lambda value: value),
        ]
    }
    return lambda: run_until_paused(graph, config)


@scenario("langchain")
def requests_with_handlers_of_their_own(app):
    chain = RunnableLambda(str.upper)
    # Making a handler is set-up, which refuses bad options.
    handlers = [RequestHandler(tool_server={"refund": "shop"}) for _ in range(300)]

    async def answer():
        async with handlers.pop() as handler:
            handler.on_user_message("hi")
            reply = chain.invoke("hi", {"callbacks": [handler]})
            handler.on_error("slow")
            handler.approval_required({"order": 7})
            await handler.finish("ok", answer=reply)
        await handler.aclose(0)
        return reply, len(handler.run_id)

    def fail():
        with handlers.pop():
            raise app.error

    return lambda: (app.run(answer()), app.caught(fail))


@scenario("langchain")
def a_chat_model_over_budget(app):
    model = clients.chat_openai(app.provider)
    return refused(lambda: model.invoke("Hi").text)


class State(TypedDict):
    order: str


def pausing_graph(app):
    def refund(state):
        app.tools_run.append("refund")
        return {"order": "refunded"}

    builder = StateGraph(State).add_sequence([refund, ("confirm", lambda state: interrupt("Ok?"))])
    return builder.set_entry_point("refund").compile(InMemorySaver())


def run_until_paused(graph, config):
    graph.checkpointer.delete_thread("1")
    state = graph.invoke({"order": "7"}, config | {"configurable": {"thread_id": "1"}})
    return state["order"], state["__interrupt__"][0].value


@scenario("langgraph")
def an_instrumented_graph(app):
    graph = instrument(pausing_graph(app), Tracer())
    return lambda: run_until_paused(graph, {})


def pydantic_agent(app, **options):
    client = clients.plain_openai(app.provider, is_async=True)
    model = OpenAIChatModel("gpt-5", provider=OpenAIProvider(openai_client=client))
    return pydantic_ai.Agent(model, name="desk", **{"tools": app.tools()} | options)


@scenario("pydantic-ai")
def a_pydantic_agent_that_only_answers(app):
    agent = pydantic_agent(app, tools=[])
    return lambda: app.run(agent.run("Hi")).output


@scenario("pydantic-ai")
def a_pydantic_agent_with_tools(app):
    async def finish(text: str) -> str:
        app.tools_run.append("finish")
        return text.upper()

    agent = pydantic_agent(app, output_type=pydantic_ai.TextOutput(finish))
    return lambda: app.run(agent.run("refund")).output


@scenario("pydantic-ai")
def a_pydantic_agent_whose_tool_fails(app):
    agent = pydantic_agent(app)
    return lambda: app.caught(agent.run, "fail")


@scenario("pydantic-ai")
def a_streamed_pydantic_agent_with_bad_arguments(app):
    async def miscount(order: list[int]) -> str:
        raise AssertionError

    agent = pydantic_agent(app, tools=[miscount])

    async def run():
        async with agent.run_stream("miscount") as result:
            return await result.get_output()

    return lambda: app.run(run())


@scenario("pydantic-ai")
def a_pydantic_agent_that_pauses_or_is_refused(app):
    tools = [pydantic_ai.Tool(app.tools()[0], requires_approval=True)]
    agent = pydantic_agent(app, tools=tools, output_type=[str, pydantic_ai.DeferredToolRequests])

    def run():
        with pytest.raises(pydantic_ai.ModelHTTPError):
            app.run(agent.run("refuse"))
        return [each.tool_name for each in app.run(agent.run("refund")).output.approvals]

    return run


@scenario("pydantic-ai")
def a_pydantic_agent_over_budget(app):
    agent = pydantic_agent(app)
    return refused(lambda: app.run(agent.run("Hi")).output)


@scenario("opentelemetry")
def a_framework_without_a_provider(app):
    return lambda: play_spans("strands")


@scenario("opentelemetry")
def a_failing_tool_with_the_sdk(app):
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("shop")

    def work():
        with tracer.start_as_current_span("track") as span:
            span.set_attributes({"gen_ai.operation.name": "execute_tool"})
            send_call(app.provider)
            with trace.get_tracer("shop").start_as_current_span("look up"):
                raise app.error

    def run():
        with pytest.raises(AppError) as raised:
            work()
        return raised.value is app.error

    return run


def claude_turn(messages):
    _connection.is_on = True
    try:
        return ask_claude(claude_messages(messages), "Hi")
    finally:
        _connection.is_on = False


@scenario("claude-agent")
def claude_with_a_subagent(app):
    return lambda: claude_turn("claude-subagent")


class Outcome(NamedTuple):
    result: object
    tools_run: list[str]
    requests: list[tuple[str, bytes]]


def outcome_of(app, run):
    app.tools_run.clear()
    app.provider.received.clear()
    try:
        result = contextvars.copy_context().run(run)
    except Exception as error:
        result = f"raised {error!r}"
    requests = [(path, re.sub(ITEM_ID, b"", body)) for _, path, _, body in app.provider.received]
    return Outcome(result, app.tools_run.copy(), requests)


def is_in_the_apps_path(function):
    package, _, name = function.partition(".")
    listed = IN_THE_APPS_PATH.get(WIRE if package == "spanloom" else package, ())
    return name in listed or f"{name.rpartition('.')[0]}.*" in listed


def hooks_of(package):
    """The methods by which a framework or a client calls the adapter."""
    if package == WIRE:
        package = hooks.__package__
        # The adapter of requests has a hook only for a replay.
        for module in hooks.HOOKS.keys() - {"requests.adapters"}:
            for hook in hooks.HOOKS[module]:
                yield f"{package}.{hook.wrapper}.<locals>.wrapper"
    names = [each.name for each in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    for module in (importlib.import_module(f"{package}.{n}") for n in names if n != "_demo"):
        for cls in vars(module).values():
            if not inspect.isclass(cls) or cls.__module__ != module.__name__:
                continue
            if cls.__name__.startswith(("_Replayed", "_NoConnection", "_ChunkReader")):
                continue
            foreign = [b for b in cls.__mro__[:-1] if not b.__module__.startswith("spanloom")]
            for name, value in vars(cls).items():
                overrides = any(hasattr(base, name) for base in foreign)
                is_hook = overrides or issubclass(cls, BodyProxy)
                if is_hook and inspect.isfunction(value) and not name.startswith("_"):
                    yield f"{module.__name__}.{cls.__name__}.{name}"


def harm_done(app, run, package, site, expected, swallowed):
    """Run with one fault at `site`, and say what is wrong, if anything."""
    fault, refusals_before = InjectedError(), []

    def visit(entered):
        if entered == site and not refusals_before:
            refusals_before.append(sum(each.__traceback__ is not None for each in app.refusals))
            raise fault

    app.refusals.clear()
    swallowed.clear()
    with entering(package, visit):
        outcome = outcome_of(app, run)
    # A fault in the check of a budget lets the call through. Once raised, a refusal stands.
    allowed = expected[:1] if refusals_before != [0] else expected
    if outcome not in allowed:
        return (
            f"the app got {outcome.result}, {outcome.tools_run}, {len(outcome.requests)} requests"
        )
    # A value that cannot be copied, or a dialect that fails, is stored as a notice that says so.
    if refusals_before and not site.is_noted and fault not in [error for _, error in swallowed]:
        return "not counted"
    return None if refusals_before else MISSED


@pytest.fixture
def app(provider, sockets, monkeypatch):
    with asyncio.Runner() as runner:
        app = App(provider, sockets, runner)

        def note(self, *arguments):
            Exception.__init__(self, *arguments)
            app.refusals.append(self)

        monkeypatch.setattr(spanloom.BudgetExceeded, "__init__", note)
        with app.cleanup:
            yield app


@pytest.mark.parametrize("adapter", PACKAGES)
def test_a_fault_anywhere_in_an_adapter_leaves_the_app_alone(adapter, app, swallowed, request):
    package, tried, harm = PACKAGES[adapter], set(), {}
    spanloom.configure(sinks=[spanloom.MemorySink()])
    # This also removes the Agents SDK's exporter.
    spanloom.autolog()
    if adapter != "clients":
        # The wire would refuse a call that the adapter under test lets through.
        request.getfixturevalue("unseen_calls")
    for set_up in SCENARIOS[adapter]:
        run = set_up(app)
        # The first run fills caches, whose functions no later run enters.
        expected = [outcome_of(app, run)]
        assert not str(expected[0].result).startswith("raised"), set_up.__name__
        if hasattr(run, "without_limit"):
            assert expected[0] == ("the budget of 0 model calls is used up", [], [])
            expected.append(outcome_of(app, run.without_limit))
        sites = {}
        with entering(package, sites.setdefault):
            assert outcome_of(app, run) == expected[0], set_up.__name__
        assert not swallowed
        for site in [each for each in sites if each not in tried]:
            tried.add(site)
            if not is_in_the_apps_path(site.function):
                found = harm_done(app, run, package, site, expected, swallowed)
                if found:
                    harm[f"{set_up.__name__}: {site.function} under {site.under}"] = found
        swallowed.clear()
    # A few functions run only when the garbage collector or a timer does.
    assert list(harm.values()).count(MISSED) <= len(tried) // 20
    lines = [f"{where}: {what}" for where, what in harm.items() if what != MISSED]
    assert not lines, "\n".join(lines)

    entered = {site.function for site in tried}
    top = "spanloom" if package == WIRE else package
    listed = {f"{top}.{name}" for name in IN_THE_APPS_PATH[package] if "*" not in name}
    assert {*hooks_of(package), *listed} - entered == set(), "no scenario reaches these"


def test_every_adapter_has_scenarios():
    assert set(adapters.installed()) == set(PACKAGES) == set(SCENARIOS)
