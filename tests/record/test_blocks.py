"""`start_run`, `span` and `log_event`."""

import asyncio
import re
from datetime import UTC, datetime

import pytest
from langchain_core.runnables import RunnableLambda

import spanloom
from spanloom.adapter import open_span
from spanloom.testing import capture, fixed_clock_and_ids
from support.runs import all_runs, assert_tree, only_run


def test_invocations_join_a_run_that_stays_open_until_the_block_ends(autolog):
    shout = RunnableLambda(str.upper, name="shout")
    with spanloom.start_run("request", session_id="s1", tags={"plan": "free"}) as run:
        shout.invoke("a")
        assert spanloom.get_run(run.id).status == "running"
        shout.invoke("b")
    stored = only_run()
    assert_tree(stored, "run request\n  chain shout\n  chain shout")
    assert (stored.id, stored.session_id, stored.tags) == (run.id, "s1", {"plan": "free"})
    assert (stored.question, stored.answer) == ("a", "A")


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError("no"), "error"),
        (KeyboardInterrupt(), "cancelled"),
        (asyncio.CancelledError(), "cancelled"),
        (SystemExit(0), "ok"),
        (SystemExit(3), "error"),
        (ExceptionGroup("several", [ValueError("no")]), "error"),
    ],
)
def test_a_block_takes_the_status_of_the_exception_that_escapes_it(error, status):
    with pytest.raises(type(error)) as raised, spanloom.start_run("job"):
        raise error
    assert raised.value is error
    assert only_run().status == status


def test_the_root_cause_is_the_innermost_span_of_a_wrapped_exception():
    def job():
        with spanloom.start_run("job"):
            try:
                with spanloom.span("parse"):
                    raise KeyError("id")
            except KeyError as error:
                raise RuntimeError("the job failed") from error

    with pytest.raises(RuntimeError):
        job()
    run = only_run()
    assert (run.error.type, run.cause_span_id, run.error_count) == ("KeyError", run.spans[1].id, 1)


def test_tasks_in_an_async_block_keep_their_own_parents():
    async def branch(name):
        async with spanloom.span(name):
            await asyncio.sleep(0)
            async with spanloom.span(f"in {name}"):
                await asyncio.sleep(0)

    async def main():
        async with spanloom.start_run("job"):
            await asyncio.gather(branch("a"), branch("b"))

    asyncio.run(main())
    assert_tree(only_run(), "run job\n  custom a\n    custom in a\n  custom b\n    custom in b")


def test_a_task_that_outlives_its_run_begins_another():
    async def later():
        with spanloom.span("later"):
            pass

    async def main():
        with spanloom.start_run("request"):
            task = asyncio.create_task(later())
        await task

    asyncio.run(main())
    assert [(run.name, run.span_count) for run in all_runs()] == [("request", 1), ("later", 1)]


def test_a_span_keeps_its_values_as_they_were():
    rows = [1]
    with spanloom.span("query", kind="retriever", input=rows, table="orders") as span:
        rows.append(2)
        span.set_output(rows)
        span.set_attrs(hits=2)
        rows.append(3)
    [stored] = only_run().spans
    assert (stored.kind, stored.input, stored.output) == ("retriever", [1], [1, 2])
    assert stored.attrs == {"table": "orders", "hits": 2}


def test_an_event_outside_any_run_gets_one_that_nothing_else_joins():
    spanloom.log_event("started", name="worker")
    with spanloom.span("work") as work:
        spanloom.log_event("halfway", done=1)
    alone, run = all_runs()
    assert (alone.status, alone.span_count, alone.marks[0].attrs) == ("ok", 1, {"name": "worker"})
    assert [(m.name, m.span_id, m.actor) for m in run.marks] == [("halfway", work.id, "app")]


def test_ids_have_the_sizes_of_opentelemetry():
    with spanloom.start_run("job") as run, spanloom.span("step") as step:
        pass
    assert re.fullmatch("[0-9a-f]{32} [0-9a-f]{16}", f"{run.id} {step.id}")


def test_the_testing_clock_and_ids_make_a_run_repeatable():
    def record():
        with capture() as sink, fixed_clock_and_ids():
            with spanloom.start_run("job"), spanloom.span("step"):
                pass
            return spanloom.get_run("last", uri=sink)

    run = record()
    assert run == record()
    assert (run.started_at, run.duration_ms) == (datetime(2026, 1, 1, tzinfo=UTC), 3)


@pytest.mark.parametrize("block", ["as_current", "running"])
@pytest.mark.parametrize("step", ["entering_generator", "release_from_generator"])
def test_a_fault_in_an_adapters_block_stays_out_of_the_app(block, step, swallowed, monkeypatch):
    def work(span):
        with getattr(span, block)():
            yield "done"

    span = open_span("chain", "job")
    with monkeypatch.context() as patch:
        patch.setattr(f"spanloom._record.context.{step}", lambda *_: 1 / 0)
        patch.setattr("spanloom._record.context.generator_blocks", {})
        patch.setattr("spanloom._record.context._places", {})
        assert list(work(span)) == ["done"]
    span.end()
    assert only_run().status == "ok"
    assert isinstance(swallowed.pop()[1], ZeroDivisionError)
