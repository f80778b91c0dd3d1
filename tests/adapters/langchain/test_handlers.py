"""The process-wide handler and explicit ones, alone and together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda

import spanloom
from spanloom_langchain import SpanloomCallbackHandler
from support.apps.deep import QUESTION, deep_agent
from support.apps.modes import GRAPH_MODES, run_graph
from support.provider import Reply, Tokens
from support.provider.clients import chat_openai
from support.runs import all_runs, assert_billed, assert_tree, only_run, span


def asking(model):
    return RunnableLambda(lambda text: model.invoke(text), name="ask")


@pytest.mark.parametrize("autologs", [0, 2])
@pytest.mark.parametrize(("in_config", "on_model"), [(1, 0), (2, 0), (1, 1)])
def test_nothing_is_recorded_twice(provider, autologs, in_config, on_model):
    for _ in range(autologs):
        spanloom.autolog()
    model = chat_openai(provider, callbacks=[SpanloomCallbackHandler() for _ in range(on_model)])
    asking(model).invoke("Hi", {"callbacks": [SpanloomCallbackHandler() for _ in range(in_config)]})
    assert_tree(only_run(), "chain ask\n  model gpt-5")
    assert_billed(provider, only_run())


@pytest.mark.parametrize(
    ("autolog_on", "tree"), [(0, "model gpt-5"), (1, "chain ask\n  model gpt-5")]
)
def test_a_handler_on_an_inner_runnable_only(provider, warned, autolog_on, tree):
    spanloom.autolog(disable=not autolog_on)
    asking(chat_openai(provider, callbacks=[SpanloomCallbackHandler()])).invoke("Hi")
    assert_tree(only_run(), tree)
    assert_billed(provider, only_run())
    assert warned() == []


def test_the_explicit_handlers_options_win(provider, autolog):
    sink = spanloom.MemorySink()
    handler = SpanloomCallbackHandler(orchestrator="Concierge", sinks=[sink])
    deep_agent(provider).invoke(QUESTION, {"callbacks": [handler]})
    run = spanloom.get_run("last", uri=sink)
    assert (run.name, span(run, "handoff").attrs["from"]) == ("Concierge", "Concierge")
    assert spanloom.search_runs() == []


def test_switching_off_lets_a_run_finish_and_starts_no_other(autolog):
    inner = RunnableLambda(lambda value: value, name="inner")

    def switch_off(value):
        assert spanloom.autolog(disable=True) == []
        return inner.invoke(value)

    RunnableLambda(switch_off).invoke(1)
    inner.invoke(1)
    assert_tree(only_run(), "chain switch_off\n  chain inner")


@pytest.mark.parametrize("explicit", [False, True])
def test_fifty_threads_on_one_handler_give_fifty_trees(provider, explicit):
    spanloom.autolog(disable=explicit)
    together = threading.Barrier(50)

    def script(request):
        together.wait(60)
        return Reply(request.user, tokens=Tokens(1000 + int(request.user)))

    provider.script = script
    chain, callbacks = asking(chat_openai(provider)), [SpanloomCallbackHandler()] * explicit

    def ask(number):
        chain.invoke(str(number), {"callbacks": callbacks, "metadata": {"thread_id": number}})

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(ask, range(50)))
    assert sorted(
        (run.usage.input_tokens, run.question, run.answer, run.session_id, run.span_count)
        for run in all_runs()
    ) == [(1000 + n, str(n), str(n), str(n), 2) for n in range(50)]


@pytest.mark.parametrize("mode", GRAPH_MODES)
def test_the_app_and_its_other_handlers_see_no_difference(provider, mode):
    def observe():
        seen = []

        class Listener(BaseCallbackHandler):
            run_inline = True

            def on_chain_start(self, serialized, inputs, *, name, **_):
                seen.append(name)

            def on_llm_new_token(self, token, **_):
                seen.append("token")

        provider.reset()
        state = run_graph(mode, deep_agent(provider), QUESTION, {"callbacks": [Listener()]})
        return seen, [m.text for m in state["messages"]], [r.stream for r in provider.requests]

    untraced = observe()
    spanloom.autolog()
    assert observe() == untraced
    assert only_run().status == "ok"
