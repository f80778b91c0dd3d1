"""Several processes make one run."""

import contextlib
import contextvars
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

import spanloom
from spanloom.stores import RunQuery, assemble
from support.cli import cli
from support.plain_calls import ask
from support.processes import command, environment
from support.runs import all_runs, assert_tree, only_run, record_call, span, stored_bytes

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
HEADER = f"00-{TRACE}-{PARENT}-01"


def elsewhere(function, *arguments, **keywords):
    return contextvars.Context().run(function, *arguments, **keywords)


def job(header, name="job", **labels):
    with spanloom.start_run(name, traceparent=header, **labels) as run, spanloom.span("step") as s:
        record_call()
        s.set_output("Done")
    return run.id


def recorded_apart(callers_project, workers_project):
    """The events of a request and of its job."""
    spanloom.configure(sinks=[first := spanloom.MemorySink()])
    spanloom.set_project(callers_project)
    with spanloom.start_run("request", "web", ["a"], input="Why?", metadata={"k": 1}) as run:
        record_call()
        header = spanloom.traceparent()
    spanloom.configure(sinks=[second := spanloom.MemorySink()])
    spanloom.set_project(workers_project)
    job(header, session_id="queue", user_id="ann", tags=["b"], metadata={"k": 2, "l": 3})
    assert spanloom.flush()
    return first.events(run.id), second.events(run.id)


class InEveryStore:
    @pytest.mark.parametrize("order", [1, -1], ids=["caller-first", "worker-first"])
    def test_one_total_whichever_arrives_first(self, store, order):
        for count, events in enumerate(recorded_apart("shop", "shop")[::order], 1):
            store.emit(events)
            [listed] = store.search(RunQuery())
            assert (listed.status, listed.cost_usd) == ("ok", pytest.approx(0.00225 * count))
            assert [each.known_usd for each in store.aggregate("project")] == [listed.cost_usd]
        assert_tree(
            run := spanloom.get_run(listed.id, uri=store),
            """
            run request
              model gpt-5
              run job
                custom step
                  model gpt-5
            """,
        )
        assert (run.session_id, run.user_id, run.tags) == ("web", "ann", ["a", "b"])
        assert (run.metadata, run.question, run.cost_complete) == ({"k": 1, "l": 3}, "Why?", True)
        assert store.search(RunQuery(user_id="ann", tags=("a", "b"))) == [listed]

    @pytest.mark.parametrize("order", [1, -1], ids=["caller-first", "worker-first"])
    def test_another_project_cannot_add_to_a_run(self, store, order):
        ours, theirs = parts = recorded_apart("shop", "bank")
        for events in (*parts[::order], theirs):
            store.emit(events)
        runs = {run.project: run for run in store.search(RunQuery())}
        assert {(p, r.name, r.status, r.cost_usd) for p, r in runs.items()} == {
            ("shop", "request", "ok", 0.00225),
            ("bank", "job", "ok", 0.00225),
        }
        kept = spanloom.get_run(ours[0].run_id, uri=store)
        assert structs.replace(kept, findings=[]) == assemble(ours)


class TestStores(InEveryStore):
    pass


WORKER = """
    import sys, spanloom
    from support.runs import record_call

    with spanloom.start_run("job", traceparent=sys.argv[1]):
        record_call()
        with spanloom.span("slow"):
            print(spanloom.flush(), flush=True)
            sys.stdin.readline()
        record_call()
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_worker_outlives_a_request_that_failed(is_killed):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.suppress(TimeoutError), spanloom.start_run("request"):
        arguments = [*command(WORKER), spanloom.traceparent()]
        worker = subprocess.Popen(arguments, env=environment(), **pipes)
        raise TimeoutError
    with worker:
        assert worker.stdout.readline() == b"True\n"
        run = only_run()
        assert [each.status for each in run.spans] == ["error", "running", "ok", "running"]
        assert (run.cost_usd, run.cost_complete) == (0.00225, False)
        assert "Still running in another process" in cli("show").out
        worker.kill() if is_killed else worker.stdin.close()
    run = only_run()
    assert (run.status, span(run, name="slow").status) == ("error", "lost" if is_killed else "ok")
    assert (run.cost_usd, run.cost_complete) == ((0.00225, False) if is_killed else (0.0045, True))
    assert spanloom.search_runs()[0].cost_complete == run.cost_complete


def test_on_other_machines_each_part_lives_by_its_own_heartbeat():
    long_ago, events = datetime.now(UTC) - timedelta(hours=1), []
    for end in (part[0] for part in recorded_apart("shop", "shop")):
        began = structs.replace(end.span, status="running", duration_ms=None, started_at=long_ago)
        info = structs.replace(end.run, process=None)
        events.append(spanloom.SpanStart(run_id=end.run_id, project="shop", span=began, run=info))
    beat = spanloom.Mark(
        run_id=end.run_id,
        project="shop",
        id=end.span.id,
        name="spanloom.heartbeat",
        at=datetime.now(UTC),
    )
    assert [each.status for each in assemble([*events, beat]).spans] == ["lost", "running"]


@pytest.mark.parametrize(
    "header", [HEADER, f" {HEADER}\r\n", HEADER.encode(), f"01{HEADER[2:]}-more", f"{HEADER[:-1]}0"]
)
def test_a_caller_that_never_reports(header, warned):
    with spanloom.start_run("job", traceparent=header), spanloom.span("ask", input="Why?") as inner:
        assert spanloom.traceparent() == f"00-{TRACE}-{inner.id}-01"
    [run] = spanloom.search_runs()
    assert (run.id, run.name, run.status, run.question) == (TRACE, "job", "ok", "Why?")
    assert (spanloom.traceparent(), warned()) == (None, [])


def test_a_malformed_header_starts_a_new_run(warned):
    assert len({job(None), job(""), TRACE}) == 3
    assert warned() == []
    malformed = [
        *(HEADER.upper(), HEADER[:-1], f"{HEADER}-more", f"ff{HEADER[2:]}", f"{HEADER},{HEADER}"),
        *(HEADER.replace(TRACE, "0" * 32), HEADER.replace(PARENT, "0" * 16), f"01{HEADER[2:]}x"),
        *(TRACE, "\x1b[31m" * 10_000, b"\xff", 7, {"traceparent": HEADER}),
    ]
    assert len({TRACE, "0" * 32, *map(job, malformed)}) == len(malformed) + 2
    assert {(run.name, run.status, run.span_count) for run in all_runs()} == {("job", "ok", 3)}
    [warning] = warned()
    assert "traceparent" in warning


def test_the_header_outranks_the_run_around_it_but_keeps_its_privacy_and_budget():
    anonymizer = spanloom.PatternAnonymizer()
    with spanloom.budget(usd=1) as spent, spanloom.start_run("loop", anonymizer=anonymizer):
        job(HEADER, input="I am ann@example.com")
        job(spanloom.traceparent(), "eager")
        with spanloom.untraced():
            job(HEADER, "private")
            outside = spanloom.traceparent()
    loop, continued = all_runs()
    assert [each.name for each in loop.spans] == ["loop", "eager", "step", "gpt-5"]
    assert (continued.id, continued.question, spent.spent_calls) == (TRACE, "I am [email]", 3)
    assert (loop.id in outside, outside[-3:], b"private" in stored_bytes()) == (False, "-00", False)


@pytest.mark.parametrize("workers_rate", [0.5, 0.01])
def test_sampling_keeps_or_drops_all_the_parts(workers_rate):
    for _ in range(60):
        spanloom.configure(sample_rate=0.5)
        with spanloom.start_run("request"):
            header = spanloom.traceparent()
        spanloom.configure(sample_rate=workers_rate)
        job(header)
    runs = spanloom.search_runs()
    assert 0 < len(runs) < 60
    assert {(run.name, run.span_count) for run in runs} == {("request", 4)}
    spanloom.configure(sample_rate=0)
    job(HEADER)
    assert spanloom.search_runs() == runs


def test_when_disabled_the_header_is_still_text(monkeypatch):
    monkeypatch.setenv("SPANLOOM_DISABLED", "1")
    with spanloom.start_run("job", traceparent=HEADER):
        assert spanloom.traceparent().endswith("-00")
    assert stored_bytes() == b""


def test_the_workers_answer_is_the_runs_only_if_the_caller_has_none():
    with spanloom.start_run("hands over"):
        elsewhere(job, spanloom.traceparent())
    with spanloom.start_run("answers"):
        spanloom.trace(lambda: "Mine")()
        elsewhere(job, spanloom.traceparent())
    assert [run.answer for run in all_runs()] == ["Done", "Mine"]


def test_a_call_that_both_processes_see_is_billed_once(provider, autolog):
    def gateway(header):
        with spanloom.start_run("gateway", traceparent=header):
            return ask(provider, "chat")

    with spanloom.start_run("request"), spanloom.span("gpt-5", kind="model") as call:
        used = elsewhere(gateway, spanloom.traceparent()).usage
        call.set_usage(input_tokens=used.prompt_tokens, output_tokens=used.completion_tokens)
    assert (only_run().cost_usd, only_run().cost_complete) == (provider.billed, True)
