"""The app's own handlers hear what they hear without us."""

import asyncio

import pytest
from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.language_models import FakeListLLM
from langchain_core.runnables import RunnableLambda

import spanloom
from spanloom.adapter import RunOptions
from spanloom_langchain import SpanloomCallbackHandler


class Plain(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def on_llm_start(self, serialized, prompts, **given):
        self.heard.append(("start", prompts, sorted(given)))

    def on_llm_end(self, response, **given):
        self.heard.append(("end",))


class Async(Plain, AsyncCallbackHandler):
    async def on_llm_start(self, serialized, prompts, **given):
        super().on_llm_start(serialized, prompts, **given)


def heard(cls, *others):
    theirs, model = cls(), FakeListLLM(responses=["a", "b"])
    asyncio.run(model.agenerate(["one", "two"], callbacks=[theirs, *others]))
    model.generate(["three"], callbacks=[theirs, *others])
    return sorted(theirs.heard)


@pytest.mark.parametrize("cls", [Plain, Async])
@pytest.mark.parametrize("handlers", [0, 2])
def test_each_start_of_an_async_text_model_reaches_them_once(cls, handlers):
    spanloom.autolog()
    found = heard(cls, *(SpanloomCallbackHandler() for _ in range(handlers)))
    assert [each[1] for each in found if each[0] == "start"] == [["one"], ["three"], ["two"]], (
        "LangChain's AsyncCallbackManager.on_llm_start has changed; see _registration.py"
    )
    assert len({tuple(each[2]) for each in found if each[0] == "start"}) == 1
    assert len(spanloom.search_runs()) == 3


class Flushing(BaseCallbackHandler):
    def on_chain_start(self, *args, **given):
        spanloom.flush(60)


@pytest.mark.parametrize("first", [None, lambda value: value])
def test_a_start_that_leaves_before_a_second_anonymizer_joins_has_no_content(first):
    events = []

    class Keeping(spanloom.MemorySink):
        merges_events = False

        def emit(self, batch):
            events.extend(batch)

    spanloom.configure(sinks=[Keeping()])
    second = SpanloomCallbackHandler(options=RunOptions(anonymizer=spanloom.PatternAnonymizer()))
    handlers = [SpanloomCallbackHandler(anonymizer=first), Flushing(), second]
    RunnableLambda(len).invoke("ann@example.com", {"callbacks": handlers})
    assert spanloom.flush(60)
    assert [type(event).__name__ for event in events] == ["SpanStart", "SpanEnd"]
    assert "ann@" not in repr(events)
