"""One run a request, with an agent that is kept between requests."""

import asyncio
import threading

import pytest
from langchain_core.runnables import RunnableLambda

import spanloom
from spanloom._reports.lanes import lanes
from spanloom_langchain import RequestHandler
from support.apps.deep import ANSWER, QUESTION, deep_agent
from support.runs import all_runs, assert_billed, only_run, span


@pytest.mark.parametrize("autolog_on", [False, True])
def test_requests_at_once_each_get_a_run_in_their_own_words(provider, autolog_on):
    spanloom.autolog(disable=not autolog_on)
    agent, sink = deep_agent(provider), spanloom.MemorySink()
    phrases = {"delegate": "Til {target}", "subagent_done": "{name} ferdig", "final_answer": "Svar"}

    async def request(number):
        options = {"tool_server": {"thermometer": "met"}, "phrases": phrases}
        handler = RequestHandler(f"chat {number}", sink=sink, orchestrator="Vert", **options)
        handler.on_user_message(f"Vær {number}?")
        async for _ in agent.astream_events(QUESTION, {"callbacks": [handler]}):
            pass
        await handler.finish("completed", answer=f"Kaldt {number}")
        assert await handler.aclose()
        return spanloom.get_run(handler.run_id, uri=sink)

    async def main():
        return await asyncio.gather(*map(request, range(3)))

    runs = asyncio.run(main())
    assert [(r.name, r.question, r.answer) for r in runs] == [
        (f"chat {n}", f"Vær {n}?", f"Kaldt {n}") for n in range(3)
    ]
    assert_billed(provider, *runs)
    drawn = lanes(runs[:1])
    assert drawn.lifelines[1].name == "Vert"
    assert {"Til forecaster", "forecaster ferdig", "Svar"} <= {a.label for a in drawn.arrows}
    assert all("on met" in arrow.metrics for arrow in drawn.arrows if arrow.kind == "tool")
    assert (len(spanloom.search_runs(uri=sink)), all_runs()) == (3, [])


@pytest.mark.parametrize(
    ("approval", "told", "status"),
    [
        (False, "completed", "ok"),
        (False, "failed", "error"),
        (True, "error", "error"),
        (True, "completed", "paused"),
        (False, None, "cancelled"),
        (False, "cancelled", "cancelled"),
        (True, "blocked", "blocked"),
        (True, "paused", "paused"),
    ],
)
def test_how_a_request_ends(approval, told, status):
    async def request():
        handler = RequestHandler()
        handler.on_error("the cache is down")
        if approval:
            handler.approval_required({"tool": "refund"})
        if told:
            await handler.finish(told)
        await handler.aclose()

    asyncio.run(request())
    run = only_run()
    assert (run.status, run.marks[0].attrs) == (status, {"message": "the cache is down"})
    assert (run.error and run.error.message) == ("the cache is down" if status == "error" else None)
    assert run.spans[0].attrs == ({"question": {"tool": "refund"}} if status == "paused" else {})


def test_as_a_block_it_gathers_other_spans_and_takes_the_exception(provider):
    def request():
        with RequestHandler(anonymizer=spanloom.PatternAnonymizer()) as handler:
            handler.on_user_message("I am ada@example.test")
            spanloom.log_event("begun")
            deep_agent(provider).invoke(QUESTION, {"callbacks": [handler]})
            RunnableLambda(lambda _: 1 / 0, name="divide").invoke(ANSWER, {"callbacks": [handler]})

    with pytest.raises(ZeroDivisionError):
        request()
    run = only_run()
    assert (run.question, run.cause_span_id) == ("I am [email]", span(run, name="divide").id)
    assert len(run.marks) == 1


def test_finish_never_waits_and_aclose_has_a_limit():
    class Stalled(spanloom.MemorySink):
        def emit(self, events):
            gate.wait()

    async def request():
        await (handler := RequestHandler(sink=Stalled())).finish("ok")
        return await handler.aclose(timeout=0.05)

    gate = threading.Event()
    assert asyncio.run(request()) is False
    gate.set()


def test_a_mistyped_phrase_is_refused():
    with pytest.raises(spanloom.SettingError, match="final_answer"):
        RequestHandler(phrases={"final": "Svar"})
