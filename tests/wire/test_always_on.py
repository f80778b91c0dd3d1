"""Each way of tracing has the wire for the work that it traces, and our thread reads the bytes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import agents
import httpx2
import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.graph import StateGraph

import spanloom
import spanloom_openai_agents
from spanloom._calls.http import hooks
from spanloom.adapter import ModelCall
from spanloom_langchain import SpanloomCallbackHandler
from spanloom_langgraph_cost import Tracer, instrument
from support.apps.modes import run_agent
from support.plain_calls import ask
from support.processes import run_program
from support.provider import Reply, call, clients
from support.runs import all_runs, assert_billed, only_run, stored_bytes


def through_a_passed_handler(work, provider):
    RunnableLambda(work).invoke(1, {"callbacks": [SpanloomCallbackHandler()]})


def through_an_instrumented_graph(work, provider):
    graph = StateGraph(dict).add_node("work", work).set_entry_point("work")
    instrument(graph.compile(), Tracer("spanloom.db")).invoke({})


def through_one_adapter(work, provider):
    spanloom.autolog(adapters=["langchain"])
    RunnableLambda(work).invoke(1)


def through_install(work, provider):
    spanloom_openai_agents.install()
    provider.replies(Reply(calls=[call("work")]), *[Reply("Hello")] * 5)
    tool = agents.function_tool(lambda: str(work(None)), name_override="work")
    model = clients.agents_model(provider)
    run_agent("sync", agents.Agent("Desk", model=model, tools=[tool]), "Hi")


@pytest.mark.parametrize(
    "trace",
    [through_a_passed_handler, through_an_instrumented_graph, through_one_adapter, through_install],
)
def test_direct_calls_in_traced_work_are_billed_and_no_others(provider, trace):
    spanloom.autolog(disable=True)
    trace(lambda _: {"id": [ask(provider, "chat").id for _ in range(3)][-1]}, provider)
    assert len(provider.ledger) >= 3
    assert_billed(provider, only_run())
    ask(provider, "chat")
    assert len(all_runs()) == 1


def test_with_one_adapter_the_apps_own_run_has_its_direct_calls(provider):
    spanloom.autolog(adapters=["langchain"])
    with spanloom.start_run("job"):
        ask(provider, "chat")
        clients.chat_openai(provider).invoke("Hi")
    assert_billed(provider, only_run())


def test_replayable_holds_with_any_adapter(provider):
    spanloom.autolog(adapters=["langchain"], replayable=False)
    clients.chat_openai(provider).invoke("Hi")
    assert only_run().spans[0].attrs["not_replayable"] == "option"
    assert b"spanloom.exchange" not in stored_bytes()


@pytest.mark.slow
def test_a_leftover_copy_of_the_retired_package_is_not_loaded(provider):
    folder = Path("site/spanloom_clients-0.2.0.dist-info")
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Name: spanloom-clients\nVersion: 0.2.0")
    (folder / "entry_points.txt").write_text("[spanloom]\nclients = spanloom_clients\n")
    Path("site/spanloom_clients.py").write_text("print('loaded')")
    done = run_program(f"""
        import sys
        sys.path.insert(0, "site")
        import httpx, spanloom
        from spanloom._cli.main import main

        spanloom.autolog(adapters=["clients"])
        httpx.post("{provider.url}/v1/chat/completions", json={{"model": "gpt-5", "messages": []}})
        sys.argv = ["spanloom", "doctor"]
        try:
            main()
        except SystemExit:
            pass
    """)
    assert "loaded" not in done.stdout
    assert "uninstall it" in done.stdout
    assert_billed(provider, only_run())


@pytest.mark.parametrize("has_budget", [False, True])
def test_only_a_budget_has_a_reply_read_on_the_apps_thread(
    provider, autolog, monkeypatch, has_budget
):
    readers = []
    read_reply = ModelCall.read_reply

    def noting(*arguments, **options):
        readers.append(threading.current_thread())
        read_reply(*arguments, **options)

    monkeypatch.setattr(ModelCall, "read_reply", noting)
    with spanloom.budget(usd=1) if has_budget else spanloom.start_run("job"):
        ask(provider, "chat", "stream")
        clients.chat_openai(provider).invoke("Hi")
    assert_billed(provider, *all_runs())
    assert [each is threading.current_thread() for each in readers] == [has_budget] * 2


def test_a_full_queue_keeps_the_bill_and_not_the_bytes(provider, autolog, monkeypatch):
    class Stalled(spanloom.MemorySink):
        def emit(self, events):
            is_stalled.set()
            may_go.wait()
            super().emit(events)

    is_stalled, may_go = threading.Event(), threading.Event()
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 200_000)
    spanloom.configure(sinks=[Stalled()])
    provider.script = lambda request: Reply("word " * 10_000)
    with spanloom.start_run("job") as job:
        is_stalled.wait()
        for _ in range(8):
            ask(provider, "chat")
    may_go.set()
    spanloom.flush()
    run = spanloom.get_run(job.id)
    assert run.cost_usd == pytest.approx(provider.billed)
    assert (run.losses.contents > 0, run.losses.events) == (True, 0)


@pytest.mark.parametrize("options", [{}, {"stream": True}], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_replays_traffic_holds_nothing_that_the_span_withholds(provider, autolog, api, options):
    secret = "Zx81kLm0Qp7Rt5Vw3Yb9"
    log_in = call("log_in", cookies={"sid": secret}, api_keys=[secret])
    provider.replies(Reply(calls=[log_in]), Reply("Done"))
    model = {
        "chat": lambda: clients.chat_openai(provider, streaming=bool(options)),
        "responses": lambda: clients.chat_openai(
            provider, use_responses_api=True, streaming=bool(options)
        ),
        "anthropic": lambda: clients.chat_anthropic(provider, streaming=bool(options)),
    }[api]()
    with spanloom.start_run("job"):
        asked = model.invoke("Hi")
        model.invoke(["Hi", asked, {"role": "tool", "content": "ok", "tool_call_id": "c"}])
    assert "log_in" in str(only_run().spans[1].output)
    assert secret.encode() not in stored_bytes()


def test_handlers_that_start_at_once_all_have_the_wire(provider, monkeypatch):
    def slowly(cls, name, make_wrapper):
        if (cls, name) == (httpx2.Client, "send"):
            time.sleep(0.3)
        wrap_method(cls, name, make_wrapper)

    def work(_):
        start.wait()
        through_a_passed_handler(lambda _: ask(provider, "chat").id, provider)

    ask(provider, "chat")
    provider.reset()
    spanloom.autolog(disable=True)
    wrap_method = hooks.wrap_method
    monkeypatch.setattr(hooks, "wrap_method", slowly)
    start = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sum(run.cost_usd for run in all_runs()) == pytest.approx(provider.billed)
