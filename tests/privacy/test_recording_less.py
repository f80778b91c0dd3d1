"""`capture_content`, `sample_rate` and `untraced`."""

import asyncio
import contextlib
import random

import pytest
from langchain_core.runnables import RunnableLambda

import spanloom
from spanloom.testing import outline
from support.apps.deep import QUESTION, deep_agent
from support.apps.mixed import graph_with_agent
from support.runs import all_runs, only_run, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")


def test_without_content_structure_timing_and_cost_remain(provider):
    def job():
        with contextlib.suppress(KeyError), spanloom.start_run("job", tags=["Oslo"], input="Oslo"):
            spanloom.log_event("asked", city="Oslo")
            deep_agent(provider).invoke(QUESTION, {"metadata": {"city": "Oslo"}})
            raise KeyError("Oslo")
        return spanloom.get_run("last")

    spanloom.configure(sinks=[spanloom.MemorySink()])
    whole = job()
    spanloom.configure(sinks=None, capture_content=False)
    bare = job()
    assert b"Oslo" not in stored_bytes()
    assert (outline(bare), bare.cost_usd) == (outline(whole), whole.cost_usd)
    assert bare.error.type == "KeyError"


def test_sampling_keeps_whole_runs_and_leaves_the_apps_dice_alone(monkeypatch):
    monkeypatch.setattr("spanloom._record.sources.random_bits", random.Random(1).getrandbits)
    spanloom.configure(sample_rate=0.25)
    inner = RunnableLambda(spanloom.trace(lambda value: value))
    dice = random.getstate()
    for _ in range(200):
        with spanloom.start_run("job"):
            inner.invoke(1)
    runs = spanloom.search_runs(limit=None)
    assert 30 < len(runs) < 70
    assert {(run.name, run.span_count) for run in runs} == {("job", 3)}
    assert random.getstate() == dice


@pytest.mark.parametrize("how", ["sampled out", "untraced"])
def test_no_piece_of_a_dropped_run_becomes_a_run(provider, how):
    spanloom.configure(sample_rate=0 if how == "sampled out" else 1)
    with spanloom.untraced() if how == "untraced" else contextlib.nullcontext():
        graph_with_agent(provider, asynchronous=False).invoke({"question": "Hello?"})
    assert (len(provider.ledger), all_runs()) == (3, [])


def test_untraced_holds_for_one_request_among_others():
    async def request(name, block):
        with block:
            await asyncio.sleep(0)
            await RunnableLambda(str, name=name).ainvoke(1)

    async def main():
        private = request("private", spanloom.untraced())
        await asyncio.gather(private, request("public", contextlib.nullcontext()))

    asyncio.run(main())
    assert only_run().name == "public"
