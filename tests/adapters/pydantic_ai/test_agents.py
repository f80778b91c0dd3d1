"""Real Pydantic AI agents, against the provider's ledger."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.runnables import RunnableLambda
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelHTTPError,
    ModelResponse,
    ModelRetry,
    RequestUsage,
    RunContext,
    TextOutput,
    TextPart,
    Tool,
)
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import spanloom
from spanloom._reports.pauses import pauses
from support.provider import Reply, Tokens, call
from support.provider.clients import chat_openai, plain_anthropic, plain_openai
from support.runs import all_runs, assert_billed, assert_tree, only_run, span, spans, stored_bytes

pytestmark = [
    pytest.mark.usefixtures("sees_replies"),
    pytest.mark.filterwarnings("ignore:Model '.*' is deprecated"),
]

ONE_TOOL = """
agent desk
  model gpt-5
  tool weather
  model gpt-5
"""


def model(provider, cls=OpenAIChatModel, name="gpt-5"):
    return cls(name, provider=OpenAIProvider(openai_client=plain_openai(provider, is_async=True)))


def weather(city: str) -> str:
    return f"Sunny in {city}"


def desk(provider, tools=(weather,), **options):
    return Agent(model(provider), name="desk", tools=tools, **options)


def asks_the_weather(provider):
    cached = Tokens(2000, 50, cache_read=1500, reasoning=20)
    provider.replies(Reply(calls=[call("weather", city="Oslo")]), Reply("Sunny.", tokens=cached))


async def run(agent, question):
    return (await agent.run(question)).output


async def stream(agent, question):
    async with agent.run_stream(question) as reply:
        return await reply.get_output()


async def events(agent, question):
    async with agent.run_stream_events(question) as happenings:
        return [each async for each in happenings][-1].result.output


@pytest.mark.parametrize("way", [run, stream, events])
def test_each_way_to_run_gives_one_tree_and_the_bill(provider, way):
    asks_the_weather(provider)
    assert asyncio.run(way(desk(provider, instructions="Be brief."), "Weather?")) == "Sunny."
    found = only_run()
    assert_tree(found, ONE_TOOL)
    assert_billed(provider, found)
    assert (found.status, found.question, found.answer) == ("ok", "Weather?", "Sunny.")
    tool, last = span(found, "tool"), spans(found, "model")[-1]
    assert (tool.input, tool.output) == ({"city": "Oslo"}, "Sunny in Oslo")
    assert [each["role"] for each in last.input] == ["system", "user", "assistant", "tool"]
    assert last.input[-1]["parts"] == [
        {"type": "tool_call_response", "id": tool.attrs["call_id"], "response": "Sunny in Oslo"}
    ]
    assert last.output == [{"role": "assistant", "parts": [{"type": "text", "content": "Sunny."}]}]
    assert (last.attrs["tools"][0]["name"], last.usage.reasoning_tokens) == ("weather", 20)
    assert last.price_source.startswith("genai-prices")
    assert ("time_to_first_token_ms" in last.attrs) == (way is not run)


def test_tiers_cache_writes_and_searches_are_priced(provider):
    hour = Tokens(3000, 100, cache_write=2000, cache_write_1h=1500, web_searches=2)
    provider.replies(Reply("Hi", tier="priority"), Reply("Hi", tokens=hour))
    client = AnthropicProvider(anthropic_client=plain_anthropic(provider, is_async=True))
    claude = AnthropicModel("claude-opus-5", provider=client, settings={"max_tokens": 500})
    for each in model(provider, OpenAIResponsesModel), claude:
        asyncio.run(run(Agent(each), "Hi"))
    assert_billed(provider, *all_runs())


def test_retries_of_tools_arguments_and_output(provider):
    def weather(city: str) -> str:
        if city == "Olso":
            raise ModelRetry("No such city")
        return "Sunny"

    agent = desk(provider, [weather], retries=3)

    @agent.output_validator
    def polite(output: str) -> str:
        if "please" not in output:
            raise ModelRetry("Say please")
        return output

    asked = (call("weather", town=1), call("weather", city="Olso"), call("weather", city="Oslo"))
    provider.replies(*(Reply(calls=[each]) for each in asked), Reply("Go"), Reply("Go, please"))
    asyncio.run(run(agent, "Weather?"))
    found = only_run()
    assert [each.status for each in spans(found, "tool")] == ["error", "error", "ok"]
    assert "No such city" in spans(found, "tool")[1].error.message
    assert "Say please" in spans(found, "model")[-1].input[-1]["parts"][0]["content"]
    assert (found.status, found.error_count) == ("ok", 2)
    assert_billed(provider, found)


@pytest.mark.parametrize(("is_declared", "is_approved"), [(True, True), (False, False)])
def test_an_approval_pauses_and_the_next_run_resumes(provider, is_declared, is_approved):
    def refund(ctx: RunContext, usd: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "done"

    tool = Tool(refund, requires_approval=is_declared)
    agent = desk(provider, [tool], output_type=[str, DeferredToolRequests])
    provider.replies(Reply(calls=[asked := call("refund", usd=5)]), Reply("Bye"))

    async def ask_then_resume():
        history = (await agent.run("Refund me")).all_messages()
        verdict = DeferredToolResults(approvals={asked.id: is_approved})
        await agent.run(message_history=history, deferred_tool_results=verdict)

    asyncio.run(ask_then_resume())
    first, second = all_runs()
    assert (first.status, second.status, second.resumes) == ("paused", "ok", first.id)
    assert span(first, "tool").attrs["question"] == {"tool": "refund", "arguments": {"usd": 5}}
    [pause] = pauses([first, second]).asked
    assert pause.resume.reply == ("approval" if is_approved else "a rejection")
    assert_billed(provider, first, second)


def test_a_tool_that_raises_is_the_cause(provider):
    def weather(city: str) -> str:
        raise ConnectionError("no forecast")

    asks_the_weather(provider)
    with pytest.raises(ConnectionError):
        asyncio.run(run(desk(provider, [weather]), "Weather?"))
    found = only_run()
    assert (found.status, found.cause_span_id) == ("error", span(found, "tool").id)


@pytest.mark.parametrize("way", [run, stream])
def test_a_refusal_costs_nothing_and_a_fallback_is_billed(provider, way):
    provider.replies(Reply("no", status=400), Reply("no", status=400), Reply("Hi"))
    with pytest.raises(ModelHTTPError):
        asyncio.run(way(desk(provider), "Hi"))
    asyncio.run(
        way(Agent(FallbackModel(model(provider), model(provider, name="gpt-4o-mini"))), "Hi")
    )
    refused, saved = all_runs()
    assert (refused.status, refused.cost_usd, refused.cost_complete) == ("error", 0, True)
    assert (saved.status, saved.cost_complete) == ("ok", True)
    assert saved.cost_usd == pytest.approx(provider.billed)


def test_a_stream_that_is_left_early_is_not_taken_for_paid_in_full(provider):
    provider.replies(Reply("word " * 5000))

    async def leave():
        async with desk(provider).run_stream("Hi") as reply:
            text = reply.stream_text(delta=True, debounce_by=None)
            await anext(text)
            await text.aclose()

    asyncio.run(leave())
    found = only_run()
    assert (span(found, "model").status, found.cost_complete) == ("cancelled", False)


def test_the_apps_own_call_between_chunks_is_no_part_of_the_stream(provider):
    provider.replies(Reply("One two three"), Reply("Fine", tokens=Tokens(30, 3)))

    async def check_while_streaming():
        async with desk(provider).run_stream("Hi") as reply:
            await chat_openai(provider, "gpt-4o-mini").ainvoke("Safe?")
            await reply.get_output()

    asyncio.run(check_while_streaming())
    assert_tree(only_run(), "agent desk\n  model gpt-5\n  model gpt-4o-mini")
    assert_billed(provider, only_run())


def test_blocking_runs_leave_no_span_current(provider):
    def twice():
        assert desk(provider).run_sync("Hi").output == "ok"
        assert desk(provider).run_stream_sync("Hi").get_output() == "ok"
        with spanloom.span("afterwards"):
            asyncio.get_event_loop().close()

    with ThreadPoolExecutor(1) as own_loop:
        own_loop.submit(twice).result()
    assert [(run.name, run.status) for run in all_runs()] == [
        *[("desk", "ok")] * 2,
        ("afterwards", "ok"),
    ]


def test_a_budget_stops_the_next_call(provider):
    asks_the_weather(provider)
    with pytest.raises(spanloom.BudgetExceeded), spanloom.budget(calls=1):
        asyncio.run(run(desk(provider), "Weather?"))
    assert (only_run().status, len(provider.requests)) == ("blocked", 1)


def test_one_tree_with_other_frameworks_and_tools_side_by_side(provider):
    async def weather(city: str) -> str:
        if city == "Oslo":
            return (await chat_openai(provider, "gpt-4o-mini").ainvoke(city)).text
        return await run(Agent(model(provider), name="local"), city)

    both = Reply(calls=[call("weather", city="Oslo"), call("weather", city="Rome")])
    provider.script = lambda asked: both if asked.tools and not asked.tool_results else Reply("ok")

    async def route(question):
        return await run(desk(provider, [weather]), question)

    asyncio.run(RunnableLambda(route).ainvoke("Weather?", {"metadata": {"thread_id": "t1"}}))
    expected = """
        chain route
          agent desk
            model gpt-5
            tool weather
              model gpt-4o-mini
            tool weather
              agent local
                model gpt-5
            model gpt-5
    """
    assert_tree(found := only_run(), expected)
    assert_billed(provider, found)
    assert found.session_id == "t1"


def test_the_users_instrumentation_names_and_labels_stay(provider):
    (tracing := TracerProvider()).add_span_processor(
        SimpleSpanProcessor(seen := InMemorySpanExporter())
    )
    theirs = Instrumentation(settings=InstrumentationSettings(tracer_provider=tracing))
    concierge = Agent(model(provider), tools=[weather])
    asks_the_weather(provider)
    labels = {"user_id": "ada", "conversation_id": "harbour", "metadata": {"plan": "pro"}}

    async def ask():
        await concierge.run("Weather?", capabilities=[theirs], **labels)

    asyncio.run(ask())
    assert_tree(found := only_run(), ONE_TOOL.replace("desk", "concierge"))
    assert (found.user_id, found.session_id, found.metadata["plan"]) == ("ada", "harbour", "pro")
    assert len(seen.get_finished_spans()) == 4


def test_media_and_headers_are_not_stored(provider):
    picture = BinaryContent(b"\x89PNG" * 500, media_type="image/png")
    agent = desk(provider, model_settings={"extra_headers": {"x-team": "opensesame"}})
    asyncio.run(run(agent, ["What is this?", picture]))
    found = only_run()
    media = {"type": "media", "modality": "image", "mime_type": "image/png", "bytes": 2000}
    assert (found.question, span(found, "model").input[0]["parts"][1]) == ("What is this?", media)
    assert b"opensesame" not in stored_bytes()


def test_it_can_be_switched_off_and_on(provider):
    spanloom.autolog(disable=True)
    asyncio.run(run(desk(provider), "Hi"))
    assert not all_runs()
    spanloom.autolog()
    spanloom.autolog()
    asyncio.run(run(desk(provider), "Hi"))
    assert_tree(only_run(), "agent desk\n  model gpt-5")


def test_the_apps_capabilities_have_the_last_word(provider):
    class Review(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, args, handler, **_):
            return (await handler(args)).replace("Oslo", "[city]")

        async def wrap_run(self, ctx, *, handler):
            await handler()
            raise ValueError("turned down")

    asks_the_weather(provider)
    with pytest.raises(ValueError, match="turned down"):
        asyncio.run(run(desk(provider, capabilities=[Review()]), "Weather?"))
    recorded = only_run()
    assert (recorded.status, span(recorded, "tool").output) == ("error", "Sunny in [city]")
    assert_billed(provider, recorded)


def test_an_answer_from_the_apps_cache_is_not_billed(provider):
    class Cached(WrapperModel):
        async def request(self, *_):
            return ModelResponse([TextPart("Sunny.")], usage=RequestUsage(input_tokens=1000))

    class Cache(AbstractCapability):
        def get_wrapper_model(self, model):
            return Cached(model)

    asyncio.run(run(desk(provider, capabilities=[Cache()]), "Weather?"))
    assert_tree(only_run(), "agent desk")


def test_an_output_function_is_a_tool(provider):
    provider.replies(Reply(calls=[call("final_result", city="Oslo")]), Reply("Rome"))
    for output_type in weather, TextOutput(weather):
        asyncio.run(run(desk(provider, (), output_type=output_type), "Weather?"))
    assert [(span(each, "tool").name, span(each, "tool").output) for each in all_runs()] == [
        ("final_result", "Sunny in Oslo"),
        ("weather", "Sunny in Rome"),
    ]


@pytest.mark.parametrize("way", [run, stream])
@pytest.mark.parametrize("include_content", [True, False])
def test_the_apps_own_switch_for_content_holds(provider, way, include_content):
    settings = InstrumentationSettings(
        tracer_provider=TracerProvider(), include_content=include_content
    )
    asks_the_weather(provider)
    asyncio.run(way(desk(provider, capabilities=[Instrumentation(settings=settings)]), "Oslo?"))
    assert_tree(found := only_run(), ONE_TOOL)
    assert found.cost_complete
    assert (b"Oslo" in stored_bytes(), b"Sunny" in stored_bytes()) == (include_content,) * 2
    asks_the_weather(provider)
    asyncio.run(way(desk(provider), "Bergen?"))
    assert "Bergen?" in [each.question for each in all_runs()]
