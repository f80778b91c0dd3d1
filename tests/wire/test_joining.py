"""One billed call is one span, however many layers see it."""

import asyncio
import contextlib

import agents
import openai
import pytest
from langchain_core.caches import BaseCache
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel, ValidationError

import spanloom
from spanloom import BudgetExceeded, Usage
from spanloom.adapter import open_span
from support.apps.modes import MODES, run_agent
from support.plain_calls import ask
from support.provider import Reply, Tokens, clients
from support.runs import all_runs, assert_billed, assert_tree, only_run, span, spans, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")


class Answer(BaseModel):
    text: str


def test_a_plain_call_nests_under_the_frameworks_span(provider):
    RunnableLambda(lambda _: ask(provider, "chat").id, name="step").invoke(1)
    assert_tree(run := only_run(), "chain step\n  model gpt-5")
    assert_billed(provider, run)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("calls", [1, 2])
def test_a_model_that_calls_others_is_not_billed_again(provider, sees_replies, calls, is_async):
    inner = clients.chat_openai(provider)
    outer = clients.custom_chat_model(
        lambda messages: [inner.invoke(messages) for _ in range(calls)][-1]
    )
    with spanloom.budget(calls=calls, usd=1) as spent:
        asyncio.run(outer.ainvoke("Hi")) if is_async else outer.invoke("Hi")
    assert_tree(run := only_run(), "chain Router" + "\n  model gpt-5" * calls)
    assert_billed(provider, run)
    assert (spent.spent_calls, spent.spent_usd) == (calls, pytest.approx(provider.billed))


def test_a_model_that_makes_several_plain_calls_has_a_span_for_each(provider):
    outer = clients.custom_chat_model(
        lambda _: AIMessage([ask(provider, "chat").id for _ in range(3)][-1])
    )
    with pytest.raises(BudgetExceeded), spanloom.budget(calls=2):
        outer.invoke("Hi")
    assert (len(provider.requests), only_run().cost_usd) == (2, provider.billed)


def test_a_model_with_a_bill_of_its_own_keeps_it_beside_its_helpers(provider):
    with spanloom.span("gpt-4o-mini", kind="model") as outer:
        open_span("model", "gpt-5", model="gpt-5").end(usage=Usage(1000, 100))
        outer.set_usage(input_tokens=2000, output_tokens=0)
    assert [each.cost_usd for each in spans(only_run(), "model")] == [0.0003, 0.00225]


@pytest.mark.parametrize("states_usage", [False, True])
def test_the_apps_model_span_leaves_the_bill_to_the_call_within_it(provider, states_usage):
    with spanloom.span("ask", kind="model") as outer:
        ask(provider, "anthropic")
        if states_usage:
            outer.set_usage(model="claude-opus-5", input_tokens=1, output_tokens=1)
    assert_tree(run := only_run(), "chain ask\n  model claude-opus-5")
    assert_billed(provider, run)


@pytest.mark.parametrize("is_async", [False, True])
def test_each_prompt_of_a_batch_gets_its_own_reply(provider, is_async):
    sizes = {"a": 100, "a b": 200, "c": 300}
    provider.script = lambda r: Reply(r.user, tokens=Tokens(sizes[r.user]), delay=len(r.user) / 50)
    model, prompts = clients.chat_openai(provider), [[HumanMessage(text)] for text in sizes]
    with spanloom.start_run("job"):
        asyncio.run(model.agenerate(prompts)) if is_async else model.generate(prompts)
    assert_tree(run := only_run(), "run job" + "\n  model gpt-5" * 3)
    assert_billed(provider, run)
    got = {each.input[0]["parts"][0]["content"]: each.usage.input_tokens for each in run.spans[1:]}
    assert got == sizes


def test_text_prompts_that_share_requests_are_billed_once(provider):
    with spanloom.start_run("job"):
        clients.text_openai(provider, batch_size=2).generate(["a", "b", "c"])
    assert (len(provider.ledger), only_run().cost_usd) == (2, pytest.approx(provider.billed))


@pytest.mark.parametrize("is_local", [False, True])
def test_a_call_between_a_streams_chunks_is_not_that_streams(provider, is_local):
    local = GenericFakeChatModel(messages=iter(["Hello there"]))
    model = local if is_local else clients.chat_openai(provider, stream_usage=True)
    with spanloom.start_run("job") as job:
        for number, _ in enumerate(model.stream("Hi")):
            if number == 0:
                ask(provider, "anthropic")
        ask(provider, "anthropic")
    run = spanloom.get_run(job.id)
    assert [each.parent_id for each in spans(run, "model")] == [run.spans[0].id] * 3
    assert run.cost_usd == pytest.approx(provider.billed)


def test_an_embedding_within_a_chat_call_is_a_call_of_its_own(provider):
    class Semantic(BaseCache):
        def lookup(self, prompt, llm_string):
            clients.openai_embeddings(provider).embed_query("Hi")

        update = clear = lambda *_, **__: None

    provider.replies(Reply(tokens=Tokens(10, 0)), Reply("Hello"))
    clients.chat_openai(provider, cache=Semantic()).invoke("Hi")
    assert_tree(run := only_run(), "model gpt-5\n  model text-embedding-3-large (embeddings)")
    assert_billed(provider, run)


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
@pytest.mark.parametrize("finish", ["length", None], ids=["cut off", "wrong schema"])
def test_structured_output_that_fails_is_billed(provider, finish, responses):
    provider.replies(Reply('{"text": "unfin' if finish else '{"other": 1}', finish=finish))
    model = clients.chat_openai(provider, use_responses_api=responses)
    with pytest.raises((openai.LengthFinishReasonError, ValidationError)):
        model.with_structured_output(Answer).invoke("Hi")
    assert_billed(provider, run := only_run())
    assert ("truncated" in [each.kind for each in run.findings]) == bool(finish)


def test_a_budget_stops_calls_that_are_cut_off(provider):
    provider.script = lambda _: Reply("{", finish="length", tokens=Tokens(20_000, 4100))
    model = clients.chat_openai(provider).with_structured_output(Answer)
    with spanloom.budget(usd=0.01) as spent:
        for _ in range(10):
            with contextlib.suppress(openai.LengthFinishReasonError, BudgetExceeded):
                model.invoke("Hi")
    assert (len(provider.requests), spent.spent_usd) == (1, pytest.approx(0.066))


def test_a_budget_warns_of_a_call_that_it_cannot_price(provider, warned):
    with spanloom.budget(usd=1):
        list(clients.chat_openai(provider).stream("Hi"))
    assert any("a budget cannot count all the dollars" in each for each in warned())


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("api", ["chat", "litellm"])
def test_what_the_agents_sdk_drops_comes_from_the_reply(provider, api, mode):
    provider.replies(Reply("Hi", model="gpt-4o-mini", tier="priority", finish="length"))
    settings = agents.ModelSettings(include_usage=True)
    agent = agents.Agent("Desk", model=clients.agents_model(provider, api), model_settings=settings)
    with contextlib.suppress(agents.ModelBehaviorError):
        run_agent(mode, agent, "Hi")
    assert_billed(provider, run := only_run())
    assert [each.kind for each in run.findings] == ["truncated"]


@pytest.mark.parametrize("mode", MODES)
def test_an_agents_response_that_is_cut_off_is_named_and_priced(provider, mode):
    provider.replies(Reply("Hel", finish="length"))
    with pytest.raises(agents.ModelBehaviorError):
        run_agent(mode, agents.Agent("Desk", model=clients.agents_model(provider)), "Hi")
    assert_billed(provider, run := only_run())
    assert span(run, "model").name == "gpt-5-2025-08-07"


@pytest.mark.parametrize("shown", [True, False])
def test_a_session_that_compacts_is_billed_for_it(provider, shown):
    provider.replies(Reply("Hello"), Reply(model="gpt-5", tokens=Tokens(4000, 400)))
    session = agents.OpenAIResponsesCompactionSession(
        "s1",
        agents.SQLiteSession("s1"),
        client=clients.plain_openai(provider, True),
        model="gpt-5",
        compaction_mode="input",
        should_trigger_compaction=lambda _: True,
    )
    agent = agents.Agent("Desk", model=clients.agents_model(provider))
    config = agents.RunConfig(trace_include_sensitive_data=shown)
    run_agent("async", agent, "In Oslo?", session=session, run_config=config)
    assert [entry.request.api for entry in provider.ledger] == ["responses", "compaction"]
    assert_billed(provider, only_run())
    assert (b"Oslo" in stored_bytes()) == shown


@pytest.mark.slow
def test_switching_everything_off_records_nothing_more(provider):
    model, desk = clients.chat_openai(provider), agents.Agent("Desk")
    desk.model = clients.agents_model(provider)
    assert spanloom.autolog(disable=True) == []
    with spanloom.budget(calls=0):
        model.invoke("Hi"), run_agent("async", desk, "Hi")
        for client in "chat", "gemini", "bedrock", "litellm-anthropic":
            ask(provider, client)
    assert (len(provider.ledger), all_runs()) == (6, [])
    spanloom.autolog()
    model.invoke("Hi")
    assert only_run().cost_usd == 0.00225


def test_a_frameworks_retries_stay_in_its_span(provider):
    provider.replies(Reply(status=429), Reply("Hello"))
    clients.chat_openai(provider, max_retries=1).invoke("Hi")
    assert_billed(provider, *all_runs())
    assert only_run().spans[0].attrs["attempt"] == 2
