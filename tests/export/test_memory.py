"""Memory and threads stay flat."""

import json

import pytest

from support.processes import run_program

pytestmark = pytest.mark.slow

PROGRAM = """
import contextlib, gc, json, sys, threading, agents, spanloom
from langchain_core.runnables import RunnableGenerator, RunnableLambda
from spanloom_langchain import SpanloomCallbackHandler

def chunks(_):
    yield from "abc"

divide, streamed = RunnableLambda(lambda n: 1 / n), RunnableGenerator(chunks)
spanloom.autolog()

def five_runs():
    def config():
        return {"callbacks": [SpanloomCallbackHandler()] * (sys.argv[1] == "a handler a run")}
    divide.invoke(1, config())
    with contextlib.suppress(ZeroDivisionError):
        divide.invoke(0, config())
    next(streamed.stream(0, config()))
    spanloom.adapter.open_span("custom", "never ended")
    with agents.trace("workflow"), agents.custom_span("step"):
        pass

def measure(rounds):
    for _ in range(rounds):
        five_runs()
    gc.collect()
    assert spanloom.flush(100)
    gc.collect()
    return sys.getallocatedblocks(), threading.active_count()

print(json.dumps([measure(200), measure(1800), spanloom.stats().queued_bytes]))
"""


@pytest.mark.parametrize("how", ["autolog", "a handler a run"])
def test_ten_thousand_runs_some_failed_abandoned_or_unfinished(how):
    before, after, queued = json.loads(run_program(PROGRAM, how).stdout)
    # Keeping even one object for each of the 9,000 runs would show.
    assert after[0] - before[0] < 4500
    assert (after[1], queued) == (before[1], 0)
