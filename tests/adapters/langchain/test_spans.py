"""What each kind of runnable becomes."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnablePassthrough, chain
from langchain_core.tools import StructuredTool, ToolException, tool

import spanloom
from support.provider import Reply, call
from support.provider.clients import chat_openai, text_openai
from support.runs import all_runs, assert_billed, assert_tree, only_run, span, spans

pytestmark = pytest.mark.usefixtures("autolog")


class Handbook(BaseRetriever):
    def _get_relevant_documents(self, query, **_):
        return [Document("Five days carry over.", metadata={"page": 3})]


def retrieval_chain(provider):
    prompt = ChatPromptTemplate.from_messages([("system", "{pages}"), ("user", "{question}")])
    steps = {"pages": Handbook(), "question": RunnablePassthrough()} | prompt
    model = chat_openai(provider, stream_usage=True)
    return (steps | model | StrOutputParser()).with_config(run_name="handbook")


@pytest.mark.parametrize(
    "invoke",
    [
        lambda chain, given: chain.invoke(given),
        lambda chain, given: asyncio.run(chain.ainvoke(given)),
        lambda chain, given: list(chain.stream(given)),
    ],
    ids=["sync", "async", "stream"],
)
def test_a_chain_shows_its_steps_without_plumbing(provider, invoke):
    provider.replies(Reply("Five days."))
    invoke(retrieval_chain(provider), "How much leave?")
    run = only_run()
    assert_tree(
        run,
        """
        chain handbook
          chain ChatPromptTemplate
          chain StrOutputParser
          model gpt-5
          retriever Handbook
        """,
        ordered=False,
    )
    assert (run.question, run.answer) == ("How much leave?", "Five days.")
    assert span(run, "retriever").output[0]["metadata"] == {"page": 3}
    assert_billed(provider, run)


def test_plumbing_is_shown_on_request(provider):
    spanloom.autolog(show_plumbing=True)
    retrieval_chain(provider).invoke("How much leave?")
    assert "RunnablePassthrough" in [each.name for each in only_run().spans]


def test_a_bare_model_call_is_a_run_with_tools_settings_and_first_token(provider):
    @tool
    def add(a: int) -> int:
        """Add one."""
        return a + 1

    model = chat_openai(provider, "gpt-4o-mini", stream_usage=True, max_tokens=50)
    list(model.bind_tools([add]).stream([("system", "Be brief."), ("user", "Hi")]))
    [call_] = only_run().spans
    assert [message["role"] for message in call_.input] == ["system", "user"]
    assert call_.attrs["tools"][0]["function"]["name"] == "add"
    assert call_.attrs["settings"]["max_completion_tokens"] == 50
    assert 0 < call_.attrs["time_to_first_token_ms"] <= call_.duration_ms
    assert call_.model == "gpt-4o-mini-2024-07-18"


def test_a_text_model(provider):
    provider.replies(Reply("a time"))
    text_openai(provider).invoke("Once upon")
    run = only_run()
    assert (run.question, run.answer) == ("Once upon", "a time")
    assert_billed(provider, run)


def test_each_input_of_a_batch_is_a_run(provider):
    retrieval_chain(provider).batch(["one", "two", "three"])
    assert sorted(run.question for run in all_runs()) == ["one", "three", "two"]
    assert_billed(provider, *all_runs())


def test_an_inline_image_becomes_a_note_and_the_question_stays(provider):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 6_666_668}}
    chat_openai(provider).invoke([HumanMessage([{"type": "text", "text": "What is it?"}, image])])
    assert only_run().spans[0].input[0]["parts"] == [
        {"type": "text", "content": "What is it?"},
        {"type": "media", "modality": "image", "mime_type": "image/png", "bytes": 5_000_001},
    ]


def test_a_handled_tool_error_fails_the_tool_but_not_the_run(provider):
    def look_up() -> str:
        raise ToolException("no such order")

    broken = StructuredTool.from_function(look_up, description="Look.", handle_tool_error=True)
    provider.replies(Reply(calls=[call("look_up")]), Reply("Sorry"))
    create_agent(chat_openai(provider), [broken]).invoke({"messages": [("user", "Order?")]})
    run = only_run()
    assert (run.status, run.error_count, run.answer) == ("ok", 1, "Sorry")
    assert span(run, "tool").error.message == "no such order"


@pytest.mark.parametrize(
    ("name", "arguments", "target"),
    [
        ("delegate_task", {"to": "legal"}, "legal"),
        ("handoff", {"agent": "legal"}, "legal"),
        ("handoffToAgent", {"name": "legal"}, "legal"),
        ("delegate", {"subagent_type": "legal"}, "legal"),
        ("list_delegates", {"name": "legal"}, None),
        ("delegate", {"topic": "legal"}, None),
        ("task", {"subagent_type": "legal"}, None),
    ],
)
def test_a_handoff_is_inferred_only_from_a_whole_word_and_a_target(name, arguments, target):
    schema = {"type": "object", "properties": {}}
    StructuredTool(name=name, args_schema=schema, func=lambda **_: "done").invoke(arguments)
    [found] = only_run().spans
    assert (found.kind, found.attrs.get("to"), found.attrs.get("inferred")) == (
        ("handoff", target, True) if target else ("tool", None, None)
    )


def test_tags_metadata_session_and_custom_events_are_kept():
    @chain
    def step(value):
        dispatch_custom_event("progress", {"done": 1})

    step.invoke(1, {"tags": ["beta"], "metadata": {"plan": "free", "thread_id": 7}})
    run = only_run()
    assert (run.tags, run.session_id) == (["beta"], "7")
    assert run.spans[0].attrs == {"metadata": {"plan": "free"}}
    assert [(mark.name, mark.attrs) for mark in run.marks] == [("progress", {"done": 1})]


def test_a_fallback_leaves_the_failure_on_its_span(provider):
    provider.replies(Reply(status=500), Reply("Hello"))
    chat_openai(provider).with_fallbacks([chat_openai(provider, "gpt-4o-mini")]).invoke("Hi")
    run = only_run()
    assert [call.status for call in spans(run, "model")] == ["error", "ok"]
    assert (run.status, run.cost_usd) == ("ok", pytest.approx(provider.billed))


def test_a_timeout_in_a_slow_tool_cancels_what_is_open(provider):
    provider.replies(Reply(calls=[call("slow")]))

    async def main():
        @tool
        async def slow() -> str:
            """Take long."""
            limit.reschedule(0)
            await asyncio.sleep(100)

        agent = create_agent(chat_openai(provider), [slow], name="desk")
        async with asyncio.timeout(None) as limit:
            await agent.ainvoke({"messages": [("user", "Go")]})

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert_tree(
        only_run(),
        """
        agent desk [cancelled]
          node model (step 1)
            model gpt-5
          node tools (step 2) [cancelled]
            tool slow [cancelled]
        """,
    )
    assert_billed(provider, only_run())


def test_an_abandoned_stream_is_cancelled_and_its_cost_unknown(provider):
    provider.replies(Reply("one two three four"))
    stream = chat_openai(provider, stream_usage=True).stream("Count")
    next(stream)
    stream.close()
    run = only_run()
    assert (run.status, run.cost_usd, run.cost_complete) == ("cancelled", None, False)


def test_a_nested_call_with_its_own_callbacks_stays_in_the_tree():
    inner = RunnableLambda(lambda value: value, name="inner")
    RunnableLambda(lambda value: inner.invoke(value, {"callbacks": []}), name="outer").invoke(1)
    assert_tree(only_run(), "chain outer\n  chain inner")
