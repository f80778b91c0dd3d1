"""A model span of the app's, or of a custom model, around calls that are seen by themselves."""

import asyncio
import contextlib
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed, wait

import openai
import pytest
from langchain_core.messages import AIMessage

import spanloom
from spanloom import BudgetExceeded, ModelPrice, Usage
from spanloom._record.model_span import ModelSpan
from spanloom.stores import RunQuery
from support.plain_calls import ASK, CALLERS, ask
from support.processes import wait_for
from support.provider import Reply, Tokens, clients
from support.runs import all_runs, assert_billed, assert_tree, only_run, spans

pytestmark = pytest.mark.usefixtures("autolog")
approx = pytest.approx
CALL, OWN = 0.00225, 0.006
COUNTS = {"input_tokens": 5000, "output_tokens": 500}


@pytest.fixture(autouse=True)
def acme(swallowed):
    spanloom.register_price("acme-1", ModelPrice(1, 2))


def bills():
    return [(each.model, each.cost_usd) for each in spans(only_run(), "model")]


def helper(provider):
    with contextlib.suppress(openai.BadRequestError):
        ask(provider, "chat")


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("stated", [COUNTS, {"model": "acme-1", "cost_usd": OWN}])
def test_a_helpers_call_does_not_erase_the_stated_bill(provider, warned, stated, status):
    provider.replies(Reply("Sure", status=status))
    with spanloom.budget(usd=1) as spent, spanloom.span("acme-1", kind="model") as outer:
        helper(provider)
        outer.set_usage(**stated)
    own, inner = (run := only_run()).spans
    assert (own.model, own.cost_usd, own.input, own.status) == ("acme-1", OWN, None, "ok")
    assert (inner.parent_id, inner.cost_usd, inner.actor) == (own.id, provider.billed, "client")
    assert (inner.status, run.cost_complete) == ("ok" if status == 200 else "error", True)
    assert inner.input[0]["parts"][0]["content"] == "Hi"
    assert own.started_at <= inner.started_at
    assert inner.duration_ms <= own.duration_ms
    assert (spent.spent_calls, spent.spent_usd, warned()) == (2, approx(run.cost_usd), [])


@pytest.mark.parametrize("status", [200, 400])
def test_nor_that_of_a_custom_langchain_model(provider, status):
    def answer(messages):
        helper(provider)
        usage = COUNTS | {"total_tokens": 5500}
        return AIMessage("Hi", usage_metadata=usage, response_metadata={"model_name": "acme-1"})

    provider.replies(Reply("Sure", status=status))
    with spanloom.budget(usd=1) as spent:
        clients.custom_chat_model(answer).invoke("Hi")
    run = only_run()
    assert (run.cost_usd, run.cost_complete) == (approx(OWN + provider.billed), True)
    assert (spent.spent_tokens, spent.spent_usd) == (
        run.usage.input_tokens + run.usage.output_tokens,
        approx(run.cost_usd),
    )


def test_a_refused_call_does_not_make_the_answer_that_came_otherwise_free(provider):
    provider.replies(Reply(status=400), Reply(status=400))
    with spanloom.span("gpt-5", kind="model") as outer:
        helper(provider)
        outer.set_usage(input_tokens=1000, output_tokens=100)
    with spanloom.span("local", kind="model"):
        helper(provider)
    assert [(run.cost_usd, run.cost_complete) for run in all_runs()] == [(CALL, True), (0, False)]


@pytest.mark.parametrize("through", ["plain", "langchain"])
@pytest.mark.parametrize(
    "stated",
    [
        {"cost_usd": 2 * CALL},
        {"cost_usd": 0.004},
        {"model": "gpt-5", "cost_usd": 0.004},
        {"input_tokens": 500, "output_tokens": 80},
        {"model": "pipeline", "cost_usd": 2 * CALL},
        {"model": "gpt-5", "input_tokens": 2000, "output_tokens": 200, "cost_usd": 2 * CALL},
        {"input_tokens": 2000, "output_tokens": 200},
    ],
)
def test_a_stated_sum_is_not_added_to_its_parts(provider, stated, through):
    model = clients.chat_openai(provider)
    with spanloom.budget(usd=1) as spent, spanloom.span("ask", kind="model") as outer:
        for _ in range(2):
            model.invoke("Hi") if through == "langchain" else ask(provider, "chat")
        outer.set_usage(**stated)
    assert_billed(provider, only_run())
    assert (spent.spent_calls, spent.spent_usd) == (2, approx(provider.billed))


def test_a_higher_cost_that_is_stated_around_a_call_is_the_least_that_was_billed(provider):
    with spanloom.span("ask", kind="model") as outer:
        ask(provider, "chat")
        outer.set_usage(cost_usd=0.5)
    assert bills() == [("ask", 0.5 - CALL), ("gpt-5-2025-08-07", CALL)]
    assert (only_run().cost_usd, only_run().cost_complete) == (0.5, False)


@pytest.mark.parametrize(
    "stated",
    [(2000, 100), (500, 100), (2000, 40)],
    ids=["the same", "without the cache", "without the reasoning"],
)
def test_a_span_of_the_same_model_that_states_no_more_is_a_copy(provider, stated):
    provider.replies(Reply("Hi", tokens=Tokens(2000, 100, cache_read=1500, reasoning=60)))
    with spanloom.span("gpt-5", kind="model") as outer:
        clients.chat_openai(provider).invoke("Hi")
        outer.set_usage(input_tokens=stated[0], output_tokens=stated[1])
    assert_billed(provider, only_run())


def test_one_that_states_more_adds_the_difference_to_a_lower_bound(provider):
    with spanloom.budget(usd=1) as spent, spanloom.span("gpt-5", kind="model") as outer:
        ask(provider, "chat")
        outer.set_usage(**COUNTS)
    run = only_run()
    assert (run.usage, run.cost_usd, run.cost_complete) == (Usage(5000, 500), 0.01125, False)
    assert (spent.spent_tokens, spent.spent_usd) == (5500, approx(0.01125))


@pytest.mark.parametrize("client", ["chat", "anthropic", "responses", "bedrock"])
def test_a_model_span_that_returns_a_stream(provider, warned, client):
    open_stream = spanloom.trace("ask", kind="model")(CALLERS[client])
    provider.script = lambda _: Reply("Hello there")
    with spanloom.budget(usd=0.001) as spent:
        list(open_stream(provider, False, True))
        assert_billed(provider, run := only_run())
        with pytest.raises(BudgetExceeded):
            open_stream(provider, False, True)
    assert [(each.kind, each.status) for each in run.spans] == [("chain", "ok"), ("model", "ok")]
    assert run.spans[1].output[0]["parts"][0]["content"] == "Hello there"
    assert (spent.spent_calls, spent.spent_usd, warned()) == (1, approx(provider.billed), [])


def test_one_that_returns_an_async_stream_which_is_then_left(provider):
    @spanloom.trace(kind="model")
    async def open_stream():
        return await CALLERS["chat"](provider, True, True)

    async def main():
        await (await open_stream()).close()

    asyncio.run(main())
    assert_tree(only_run(), "chain open_stream\n  model gpt-5 [cancelled]")


def test_a_budget_that_is_entered_within_the_span_holds(provider):
    block = spanloom.span("ask", kind="model")
    with pytest.raises(BudgetExceeded), block, spanloom.budget(calls=0):
        ask(provider, "chat")
    assert provider.requests == []


@pytest.fixture
def in_thread():
    with ThreadPoolExecutor(1) as pool:
        yield lambda call, *given: pool.submit(call, *given).result()


@pytest.mark.parametrize("calls", [1, 2])
@pytest.mark.parametrize("thread_is_older", [True, False])
def test_a_call_in_an_executor_thread(provider, warned, in_thread, thread_is_older, calls):
    if thread_is_older:
        in_thread(int)
    with spanloom.budget(usd=1) as spent, spanloom.span("ask", kind="model") as outer:
        for _ in range(calls):
            in_thread(ask, provider, "chat")
        outer.set_usage(model="gpt-5", input_tokens=1000 * calls, output_tokens=100 * calls)
    assert_billed(provider, only_run())
    assert (spent.spent_calls, spent.spent_usd, warned()) == (calls, approx(provider.billed), [])


def test_a_custom_langchain_model_whose_call_is_in_a_thread(provider, in_thread):
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    model = clients.custom_chat_model(
        lambda _: AIMessage(in_thread(ask, provider, "chat").id, usage_metadata=usage)
    )
    with spanloom.budget(calls=5) as spent:
        model.invoke("Hi")
    assert_billed(provider, only_run())
    assert spent.spent_calls == 1


def joined(pool, *call):
    (thread := threading.Thread(target=call[0], args=call[1:])).start()
    thread.join()


def unrelated(*call):
    """A thread that the caller did not start makes the call."""
    contextvars.Context().run(joined, None, *call)


def after_other_work(pool, *call):
    is_done = threading.Event()
    job = pool.submit(*call)
    job.add_done_callback(lambda _: is_done.set())
    while not is_done.is_set():
        spanloom.flush()
    job.result()


WAYS_TO_WAIT = {
    "result": lambda pool, *call: pool.submit(*call).result(),
    "wait": lambda pool, *call: wait([pool.submit(*call)]),
    "as_completed": lambda pool, *call: list(as_completed([pool.submit(*call)])),
    "map": lambda pool, *call: list(pool.map(lambda _: call[0](*call[1:]), [1])),
    "join": joined,
    "after other work": after_other_work,
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_a_span_without_usage_gets_the_calls_that_it_waits_for(provider, warned, way):
    budget, block = spanloom.budget(usd=1), spanloom.span("ask", kind="model")
    with ThreadPoolExecutor(1) as pool, budget as spent, block:
        for _ in range(2):
            WAYS_TO_WAIT[way](pool, ask, provider, "chat")
            spanloom.flush()
    assert_tree(only_run(), "chain ask\n  model gpt-5\n  model gpt-5")
    assert_billed(provider, only_run())
    assert (spent.spent_calls, spent.spent_usd, warned()) == (2, approx(provider.billed), [])


def test_so_does_a_custom_langchain_model(provider, in_thread):
    model = clients.custom_chat_model(lambda _: AIMessage(in_thread(ask, provider, "chat").id))
    with spanloom.budget(calls=5) as spent:
        model.invoke("Hi")
    assert_billed(provider, only_run())
    assert spent.spent_calls == 1


def test_each_of_several_tasks_gets_its_own_call(provider):
    create = clients.plain_openai(provider).chat.completions.create

    async def answer(name):
        def call():
            create(model="gpt-5", messages=[{"role": "user", "content": name}])

        with spanloom.span(name, kind="model"):
            await asyncio.get_running_loop().run_in_executor(None, call)

    async def main():
        await asyncio.gather(*map(answer, "abc"))

    asyncio.run(main())
    asked = [(run.name, run.spans[1].input[0]["parts"][0]["content"]) for run in all_runs()]
    assert asked == [(name, name) for name in "abc"]
    assert_billed(provider, *all_runs())


@pytest.mark.parametrize("usage", [Usage(5000, 500), Usage(1000, 100), None])
def test_another_threads_call_stays_a_run_of_its_own_whatever_its_figures(provider, usage):
    with spanloom.span("gpt-5", kind="model") as outer:
        unrelated(ask, provider, "chat")
        if usage:
            outer.set_usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    assert [run.usage for run in all_runs()] == [usage, Usage(1000, 100)]


@pytest.mark.parametrize("states_sum", [True, False])
def test_calls_of_several_jobs_at_once_are_each_billed(provider, monkeypatch, states_sum):
    admit = ModelSpan.admit

    def slow_admit(span):
        """Let the other threads run while one is joining the span."""
        time.sleep(0.02)
        return admit(span)

    monkeypatch.setattr(ModelSpan, "admit", slow_admit)
    everyone = threading.Barrier(8)
    client = clients.plain_openai(provider)

    def job(_):
        everyone.wait()
        client.chat.completions.create(model="gpt-5", messages=ASK)

    with spanloom.span("gpt-5", kind="model") as outer, ThreadPoolExecutor(8) as pool:
        list(pool.map(job, range(8)))
        if states_sum:
            outer.set_usage(input_tokens=8000, output_tokens=800)
    assert_billed(provider, only_run())


def test_a_threads_call_comes_under_the_anonymizer_of_its_run(provider, in_thread):
    provider.replies(Reply("Write to ann@example.com"))
    run = spanloom.start_run("job", anonymizer=spanloom.PatternAnonymizer())
    with run, spanloom.span("gpt-5", kind="model") as outer:
        in_thread(ask, provider, "chat")
        outer.set_usage(input_tokens=1000, output_tokens=100)
    assert ("Write to" in str(only_run()), "ann@" in str(only_run())) == (True, False)


def test_an_unrelated_call_is_stored_without_a_flush_while_the_span_is_open(provider):
    spanloom.configure(sinks=[sink := spanloom.MemorySink()])
    with spanloom.span("local", kind="model"):
        unrelated(ask, provider, "chat")
        wait_for(lambda: CALL in [run.cost_usd for run in sink.search(RunQuery())])


def test_a_frameworks_call_in_a_thread_is_billed_once(provider, in_thread):
    with spanloom.span("gpt-5", kind="model") as outer:
        in_thread(clients.chat_openai(provider).invoke, "Hi")
        outer.set_usage(input_tokens=1000, output_tokens=100)
    assert_billed(provider, only_run())


def test_the_warning_of_a_call_that_nothing_could_refuse_is_true(warned):
    with spanloom.budget(usd=1), spanloom.span("acme-1", kind="model") as outer:
        outer.set_usage(**COUNTS)
    [warning] = warned()
    assert ("acme-1" in warning, "Install" in warning) == (True, False)
