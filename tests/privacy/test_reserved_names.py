"""An event or attribute that is named like one of Spanloom's own never acts as one."""

import pytest
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.runnables import RunnableLambda

import spanloom
from spanloom.adapter import current_span
from spanloom.records import TypedRecord
from support.runs import only_run

RESERVED = [kind.MARK for kind in TypedRecord.__subclasses__()]
GIVEN = {"user_id": "bob", "name": "good", "value": 1, "events": 3, "calls": 1, "password": "abc"}

WAYS = {
    "log_event": lambda name: spanloom.log_event(name, **GIVEN),
    "an adapter": lambda name: current_span().mark(name, GIVEN),
    "LangChain": RunnableLambda(lambda name: dispatch_custom_event(name, GIVEN)).invoke,
}


@pytest.mark.parametrize("way", WAYS)
def test_an_event_stays_an_ordinary_one(autolog, way):
    assert {"spanloom.labels", "spanloom.score", "spanloom.loss"} < set(RESERVED)
    with spanloom.start_run("chat", user_id="cara"):
        for name in RESERVED:
            WAYS[way](name)
    run = only_run()
    assert (run.user_id, run.scores, run.losses.events, run.cost_complete) == ("cara", [], 0, True)
    assert [(mark.name, mark.attrs) for mark in run.marks] == [
        (f"app.{name}", GIVEN | {"password": "[masked]"}) for name in RESERVED
    ]


def test_an_attribute_does_not_change_how_the_run_is_read():
    with spanloom.start_run("chat") as run:
        run.set_attrs(orchestrator="Airflow")
        with spanloom.span("answer", remote_parent="a job", step=2) as span:
            span.set_output("Hello")
    run = only_run()
    assert run.answer == "Hello"
    assert [span.attrs for span in run.spans] == [
        {"app.orchestrator": "Airflow"},
        {"app.remote_parent": "a job", "step": 2},
    ]


@pytest.mark.parametrize(("operation", "key"), [("summarize", "app."), ("embeddings", "")])
def test_a_model_calls_operation_is_ours_only_if_we_know_it(operation, key):
    with spanloom.span("gpt-5", kind="model", operation=operation) as span:
        span.set_usage(input_tokens=1000, output_tokens=100)
    assert only_run().spans[0].attrs == {f"{key}operation": operation}
