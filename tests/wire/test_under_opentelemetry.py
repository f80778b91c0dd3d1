"""A call under the app's own OpenTelemetry span is part of that trace."""

import pytest

import spanloom
from support.otel import tracer_provider
from support.plain_calls import ask
from support.runs import all_runs, assert_billed, assert_tree, only_run
from support.server import serving_store

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]


def test_the_trace_and_the_calls_are_one_run_with_one_bill(provider):
    with serving_store(spanloom.get_tracking_uri()) as url:
        tracing = tracer_provider(url)
        tracer = tracing.get_tracer("shop")
        with tracer.start_as_current_span("request") as request:
            for _ in range(2):
                with tracer.start_as_current_span("chat") as copy:
                    ask(provider, "chat")
                    copy.set_attribute("gen_ai.operation.name", "chat")
                    copy.set_attribute("gen_ai.request.model", "gpt-5")
                    copy.set_attribute("gen_ai.usage.input_tokens", 1000)
                    copy.set_attribute("gen_ai.usage.output_tokens", 100)
        tracing.shutdown()
    run = only_run()
    assert run.id == f"{request.get_span_context().trace_id:032x}"
    assert [span.kind for span in run.spans[1:]] == ["chain", "model"] * 2
    assert_billed(provider, run)


def test_a_span_of_ours_comes_first(provider):
    with serving_store("elsewhere.db") as url:
        tracing = tracer_provider(url)
        with tracing.get_tracer("shop").start_as_current_span("request"), spanloom.start_run("job"):
            ask(provider, "chat")
        tracing.shutdown()
    assert_tree(*all_runs(), "run job\n  model gpt-5")
