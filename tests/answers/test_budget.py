"""A call costs $0.00225 and 1,100 tokens here."""

import asyncio
import contextlib
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import Agent, RunConfig
from agents.run import ModelInputData
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy

import spanloom
from spanloom import BudgetExceeded, budget
from spanloom_openai_agents import budgeted
from support.apps.looping import asks_for, langgraph_agent, sdk_agent
from support.apps.modes import GRAPH_MODES, MODES, run_agent, run_graph
from support.provider import Reply, call
from support.provider.clients import agents_model, chat_openai, text_openai
from support.runs import only_run

pytestmark = pytest.mark.usefixtures("autolog")
LIMITS = [{"usd": 0.004}, {"usd": 0.0045}, {"tokens": 1101}, {"calls": 2, "usd": 9}]
UNTRACED = RunConfig(tracing_disabled=True)
QUESTION = {"messages": [("user", "Go")]}


@pytest.fixture
def model(provider):
    provider.script = lambda request: Reply("Hi")
    return chat_openai(provider)


def try_call(model):
    with contextlib.suppress(BudgetExceeded):
        model.invoke("Hi")


def assert_stopped_after(provider, calls):
    run = only_run()
    assert len(provider.requests) == calls
    assert (run.status, run.error.type.split(".")[-1]) == ("blocked", "BudgetExceeded")
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(provider.billed), True)
    assert {span.status for span in run.spans} <= {"ok", "blocked"}


@pytest.mark.parametrize(("mode", "limit"), list(zip(GRAPH_MODES, LIMITS, strict=True)))
def test_a_graph_is_stopped(provider, warned, mode, limit):
    asks_for(provider, "abcde")
    with pytest.raises(BudgetExceeded, match="budget of"), budget(**limit) as spent:
        run_graph(mode, langgraph_agent(provider), QUESTION)
    assert_stopped_after(provider, 2)
    assert (spent.spent_calls, spent.spent_tokens, warned()) == (2, 2200, [])


@pytest.mark.parametrize(("mode", "limit"), list(zip(MODES, LIMITS[1:], strict=True)))
def test_an_sdk_agent_is_stopped_through_the_helper(provider, warned, mode, limit):
    asks_for(provider, "abcde")
    with pytest.raises(BudgetExceeded), budget(**limit) as spent:
        run_agent(mode, sdk_agent(provider), "Go", run_config=budgeted(budgeted()))
    assert_stopped_after(provider, 2)
    assert (spent.spent_calls, warned()) == (2, [])


@pytest.mark.parametrize("mode", MODES)
def test_with_the_clients_adapter_an_sdk_agent_needs_no_helper(provider, warned, mode):
    asks_for(provider, "abcde")
    with pytest.raises(BudgetExceeded), budget(usd=0.004) as spent:
        run_agent(mode, sdk_agent(provider), "Go")
    assert_stopped_after(provider, 2)
    assert (spent.spent_calls, warned()) == (2, [])


def test_an_sdk_run_that_is_not_traced_counts_each_call_once(provider, warned):
    asks_for(provider, "abcde")
    with pytest.raises(BudgetExceeded), budget(calls=3) as spent:
        run_agent("sync", sdk_agent(provider), "Go", run_config=budgeted(UNTRACED))
    assert (len(provider.requests), spent.spent_tokens, warned()) == (3, 3300, [])


def test_without_the_helper_calls_are_counted_and_the_user_is_told(provider, warned, unseen_calls):
    asks_for(provider, "ab")
    with budget(calls=1) as spent:
        run_agent("sync", sdk_agent(provider), "Go")
    assert spent.spent_calls == 3
    [warning] = warned()
    assert "budgeted()" in warning


def test_the_helper_keeps_the_apps_own_filter(provider):
    async def own(data):
        return ModelInputData(data.model_data.input, "Changed.")

    asks_for(provider, [])
    config = budgeted(RunConfig(call_model_input_filter=own, workflow_name="mine"))
    run_agent("sync", sdk_agent(provider), "Go", run_config=config)
    assert (provider.requests[0].system, only_run().name) == ("Changed.", "mine")


def test_an_agent_used_as_a_tool_spends_from_the_same_budget(provider, warned):
    provider.script = lambda request: Reply(
        calls=[call("inner", input="Go") if "inner" in request.tools else call("lookup", query="a")]
    )
    inner = sdk_agent(provider).as_tool("inner", "Asks.")
    outer = Agent("outer", tools=[inner], model=agents_model(provider))
    with pytest.raises(BudgetExceeded), budget(calls=3):
        run_agent("sync", outer, "Go", run_config=budgeted())
    assert (len(provider.requests), only_run().status, warned()) == (3, "blocked", [])


def test_retries_and_fallbacks_get_no_further(provider, model):
    stubborn = model.with_retry(wait_exponential_jitter=False).with_fallbacks([model])
    graph = StateGraph(MessagesState)
    graph.add_node("talk", lambda _: stubborn.invoke("Hi") and {}, retry_policy=RetryPolicy())
    with pytest.raises(BudgetExceeded), budget(calls=0):
        graph.add_edge(START, "talk").compile().invoke(QUESTION)
    assert_stopped_after(provider, 0)
    with pytest.raises(BudgetExceeded), budget(usd=0):
        text_openai(provider).invoke("Hi")


def test_budgets_nest_and_end_with_their_block(provider, model):
    with budget(calls=3) as outer:
        with budget(calls=1) as inner:
            try_call(model), try_call(model)
        with budget(calls=9):
            try_call(model), try_call(model), try_call(model)
    assert (inner.spent_calls, outer.spent_calls) == (1, 3)
    model.invoke("Hi")
    assert len(provider.requests) == 4


def test_parallel_calls_never_pass_a_limit_on_calls(provider, model):
    async def gathered():
        async with budget(calls=3):
            await asyncio.gather(*(model.ainvoke("Hi") for _ in range(9)), return_exceptions=True)

    asyncio.run(gathered())
    with budget(calls=3):
        model.batch(["Hi"] * 9, return_exceptions=True)
    with budget(calls=3), ThreadPoolExecutor(4) as plain_threads:
        list(plain_threads.map(try_call, [model] * 9))
    assert len(provider.requests) == 9


def test_other_work_of_the_process_is_not_refused(provider, model):
    entered, done = threading.Event(), threading.Event()

    def request():
        with budget(calls=0):
            entered.set()
            done.wait()

    with ThreadPoolExecutor(1) as older:
        older.submit(int).result()
        with budget(calls=0) as limit:
            contextvars.Context().run(older.submit, model.invoke, "Hi").result()

            def entering():
                with limit:
                    model.invoke("Hi")

            refused = contextvars.Context().run(older.submit, entering)
            assert isinstance(refused.exception(), BudgetExceeded)
        older.submit(request)
        entered.wait()
        with ThreadPoolExecutor(1) as newer:
            newer.submit(try_call, model).result()
        done.set()
    assert len(provider.requests) == 2


@pytest.mark.parametrize("less", [{"sample_rate": 0}, {"capture_content": False}, None])
def test_calls_that_are_not_recorded_count_too(provider, less):
    spanloom.configure(**less or {})
    for run in (
        lambda: langgraph_agent(provider).invoke(QUESTION),
        lambda: run_agent("sync", sdk_agent(provider), "Go", run_config=budgeted()),
    ):
        asks_for(provider, "abcde")
        hidden = contextlib.nullcontext() if less else spanloom.untraced()
        with pytest.raises(BudgetExceeded), budget(usd=0.004), hidden:
            run()
    assert len(provider.requests) == 4


def test_an_unpriced_model_is_named_and_still_counts_in_tokens(provider, warned):
    provider.script = lambda request: Reply("Hi")
    model = chat_openai(provider, "house-model")
    with budget(usd=0.0001, tokens=2000):
        try_call(model), try_call(model), try_call(model)
    assert len(provider.requests) == 2
    assert any("cannot count the dollars of house-model" in each for each in warned())


def test_a_budget_that_can_see_nothing_says_so(model, warned):
    spanloom.autolog(disable=True)
    with budget(calls=0):
        model.invoke("Hi")
    assert "autolog()" in warned()[0]


@pytest.mark.parametrize(
    "limit", [{}, {"usd": -1}, {"usd": "1"}, {"usd": float("nan")}, {"calls": 1.5}]
)
def test_a_wrong_limit_is_refused(limit):
    with pytest.raises(spanloom.SettingError, match=next(iter(limit), "needs a limit")):
        budget(**limit)
