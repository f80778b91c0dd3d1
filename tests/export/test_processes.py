"""Exit, fork and death, in real processes."""

import contextlib
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

import spanloom
from support.cli import cli
from support.processes import command, environment, run_program, wait_for
from support.provider import Reply
from support.runs import all_runs, assert_tree, only_run

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def running(source, *arguments):
    with subprocess.Popen([*command(source), *arguments], env=environment()) as process:
        try:
            yield process
        finally:
            process.kill()


def span_count():
    return sum(run.span_count for run in spanloom.search_runs())


@pytest.mark.parametrize("death", ["kill", "terminate"])
def test_a_process_killed_in_a_slow_call(provider, death):
    provider.replies(Reply("A plan"), Reply("Never", delay=600))
    program = """
        import sys, spanloom.auto
        from langchain_core.runnables import chain
        from langchain_openai import ChatOpenAI
        model = ChatOpenAI(model="gpt-5", base_url=sys.argv[1], api_key="none")
        @chain
        def job(question):
            return model.invoke(model.invoke(question).text)
        job.invoke("Plan it")
    """
    with running(program, f"{provider.url}/v1") as process:
        wait_for(lambda: span_count() == 3)
        assert only_run().status == "running"
        getattr(process, death)()
        wait_for(lambda: only_run().status != "running")
    run = only_run()
    assert_tree(run, "chain job [lost]\n  model gpt-5\n  model gpt-5 [lost]")
    assert (run.cost_usd, run.cost_complete) == (pytest.approx(provider.billed), False)
    assert run.spans[2].input[0]["parts"][0]["content"] == "A plan"
    assert "Its process died in model gpt-5" in cli("show").out


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", "ok"),
        ("sys.exit(3)", "error"),
        ("1 / 0", "error"),
        ("signal.raise_signal(signal.SIGINT)", "cancelled"),
    ],
)
def test_exit_straight_after_a_run(ending, status):
    program = f"""
        import signal, sys, spanloom
        from support.runs import record_call
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with spanloom.start_run("job"):
            record_call()
            {ending}
    """
    assert "spanloom:" not in run_program(program, check=False).stderr
    assert (only_run().status, only_run().cost_usd) == (status, 0.00225)


def test_runs_in_exit_handlers_late_threads_and_open_generators_are_kept():
    run_program("""
        import atexit, threading
        atexit.register(lambda: spanloom.log_event("after ours"))
        import spanloom
        atexit.register(spanloom.log_event, "before ours")
        def late():
            threading.main_thread().join()
            spanloom.log_event("thread")
        @spanloom.trace
        def abandoned():
            yield
        next(stream := abandoned())
        threading.Thread(target=late).start()
    """)
    assert [(run.name, run.status) for run in all_runs()] == [
        ("abandoned", "cancelled"),
        ("thread", "ok"),
        ("before ours", "ok"),
        ("after ours", "ok"),
    ]


def test_after_a_true_flush_the_data_is_stored():
    run_program("import os, spanloom\nspanloom.log_event('a')\nos._exit(not spanloom.flush(60))")
    assert only_run().status == "ok"


@pytest.mark.parametrize("store", ["runs.db", "runs.jsonl"])
@pytest.mark.parametrize("pause", [0, 0.3], ids=["at once", "while prices load"])
def test_prefork_workers_store_each_run_once(store, pause):
    program = f"""
        import os, sys, time, spanloom
        from spanloom.adapter import open_span
        def call(name):
            open_span("model", name, model="gpt-5").end(usage=spanloom.Usage(1000, 100))
        call("parent")
        time.sleep({pause})
        for number in range(3):
            if not os.fork():
                call(f"worker {{number}}")
                sys.exit()
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
        call("parent again")
    """
    assert run_program(program, SPANLOOM_TRACKING_URI=store).stderr == ""
    assert sorted((run.name, run.cost_usd) for run in spanloom.search_runs(uri=store)) == [
        (name, 0.00225) for name in ("parent", "parent again", "worker 0", "worker 1", "worker 2")
    ]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_need_no_extra_call(method):
    run_program(f"""
        import multiprocessing, spanloom
        from concurrent.futures import ProcessPoolExecutor
        def work(number):
            spanloom.log_event(str(number))
        if __name__ == "__main__":
            work(4)
            with ProcessPoolExecutor(2, multiprocessing.get_context("{method}")) as pool:
                list(pool.map(work, range(4)))
    """)
    assert sorted((run.name, run.status) for run in all_runs()) == [(n, "ok") for n in "01234"]


def test_a_child_forked_inside_a_run_adds_to_it_and_does_not_end_it():
    run_program("""
        import os, sys, spanloom
        with spanloom.start_run("job"):
            if not os.fork():
                with spanloom.span("child"):
                    pass
                sys.exit(1)
            os.wait()
    """)
    assert_tree(only_run(), "run job\n  custom child")


def test_on_another_host_heartbeats_tell_a_slow_run_from_a_dead_one():
    program = """
        import time, spanloom, spanloom._record.unfinished as unfinished
        unfinished.HEARTBEAT_SECONDS = 0.1
        with spanloom.start_run("slow"):
            time.sleep(600)
    """
    store = spanloom.SqliteSink("spanloom.db")
    with running(program):
        wait_for(span_count)
        wait_for(lambda: len(store.events(only_run().id)) == 2)
    start, beat = store.events(only_run().id)
    start.run = structs.replace(start.run, process=structs.replace(start.run.process, host="far"))
    start.span.started_at -= timedelta(days=1)
    for silence, status in (20, "running"), (70, "lost"):
        beat.at = datetime.now(UTC) - timedelta(seconds=silence)
        (copy := spanloom.MemorySink()).emit([start, beat])
        assert spanloom.get_run("last", uri=copy).status == status


def test_a_living_run_on_this_host_is_never_lost_however_silent():
    with spanloom.testing.fixed_clock_and_ids(), spanloom.start_run("slow"):
        assert only_run().status == "running"
