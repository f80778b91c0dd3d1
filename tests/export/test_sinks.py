"""Sinks that fail, stall or fall behind."""

import signal
import threading
import time
from pathlib import Path

import pytest

import spanloom
from spanloom import MemorySink
from spanloom._export import delivery, pool
from spanloom._record.unfinished import send_heartbeats
from spanloom.adapter import RunOptions, open_span, warn_once
from support.cli import cli
from support.processes import run_program, wait_for
from support.runs import record_call


class Faulty(MemorySink):
    """Calls `fault` with each batch, and then keeps it."""

    def __init__(self, fault):
        super().__init__(None)
        self.fault = fault
        self.received = []

    def emit(self, events):
        self.fault(events)
        self.received += events
        super().emit(events)


@pytest.fixture
def gate():
    yield (opened := threading.Event())
    opened.set()


def names(sink):
    return [run.name for run in spanloom.search_runs(uri=sink, limit=None)]


@pytest.mark.parametrize("error", [OSError("down"), SystemExit(), KeyboardInterrupt()], ids=repr)
def test_a_sink_that_fails_and_recovers_loses_and_doubles_nothing(warned, error):
    failures = [error] * 3

    def fault(events):
        if failures:
            raise failures.pop()

    spanloom.configure(sinks=[sink := Faulty(fault)])
    for name in "ab":
        spanloom.log_event(name)
        assert spanloom.flush(60)
    assert (names(sink), len(sink.received)) == (["b", "a"], 6)
    assert (len(warned()), spanloom.stats().sink_errors) == (1, 3)


def test_a_store_that_stays_busy_is_warned_of(monkeypatch, warned, gate):
    def fault(events):
        if not gate.is_set():
            raise spanloom.StoreBusyError("the server is read-only")

    monkeypatch.setattr("spanloom._export.exporter._QUIET_OUTAGE_SECONDS", 3600)
    spanloom.configure(sinks=[Faulty(fault)])
    spanloom.log_event("a")
    wait_for(lambda: spanloom.stats().sink_errors > 1)
    assert warned() == []
    monkeypatch.setattr("spanloom._export.exporter._QUIET_OUTAGE_SECONDS", 0)
    wait_for(warned)
    assert warned() == ["spanloom: runs are waiting to be stored: the server is read-only"]


def test_a_stalled_sink_holds_up_neither_the_app_nor_other_sinks(gate):
    spanloom.configure(sinks=[stalled := Faulty(lambda _: gate.wait()), healthy := MemorySink()])
    for name in "ab":
        spanloom.log_event(name)
        assert spanloom.flush(0.05) is False
    assert (names(healthy), stalled.received) == (["b", "a"], [])
    gate.set()
    assert spanloom.flush(60)
    assert names(stalled) == ["b", "a"]


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name == "spanloom-exporter"]


@pytest.mark.parametrize("stalled_in", ["emit", "flush"])
@pytest.mark.parametrize("count", [8, 300])
def test_any_number_of_stalled_sinks_cost_a_healthy_one_nothing(gate, count, stalled_in):
    stalled = [MemorySink() for _ in range(count)]
    for sink in stalled:
        setattr(sink, stalled_in, lambda _: gate.wait())
    spanloom.configure(sinks=[*stalled, healthy := MemorySink()])
    for number in range(5):
        spanloom.log_event(str(number))
        assert len(names(healthy)) == number + 1
    gate.set()
    assert spanloom.flush(60)
    wait_for(lambda: len(our_threads()) <= pool.USUAL_THREADS + 2)


def run_with_own_sink(sink):
    open_span("custom", "job", options=RunOptions(sinks=[sink], default_sinks="never")).end()


def test_stalled_sinks_of_single_runs_leave_threads_for_other_runs(gate):
    for _ in range(40):
        run_with_own_sink(Faulty(lambda _: gate.wait()))
    run_with_own_sink(healthy := MemorySink())
    assert names(healthy) == ["job"]


def test_sinks_of_single_runs_take_only_so_many_threads_and_none_of_the_stores(gate, monkeypatch):
    monkeypatch.setattr(pool, "MAX_THREADS", 20)
    entered = []
    sinks = [Faulty(lambda events: entered.append(events) or gate.wait()) for _ in range(60)]
    for sink in sinks:
        run_with_own_sink(sink)
    wait_for(lambda: len(entered) >= 20)
    spanloom.log_event("stored")
    assert (names("spanloom.db"), len(entered)) == (["stored"], 20)
    gate.set()
    assert spanloom.flush(60)
    assert all(names(sink) == ["job"] for sink in sinks)


def test_a_run_still_shows_that_it_lives_beside_stalled_sinks(gate, monkeypatch):
    monkeypatch.setattr("spanloom._record.unfinished.HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setitem(pool.alarms, send_heartbeats, 0.0)
    stalled = [Faulty(lambda _: gate.wait()) for _ in range(12)]
    spanloom.configure(sinks=[*stalled, healthy := Faulty(lambda _: None)])
    with spanloom.start_run("slow"):
        wait_for(lambda: len(healthy.received) > 5)
    assert {event.name for event in healthy.received[1:5]} == {"spanloom.heartbeat"}


def test_ctrl_c_ends_a_wait_for_a_stalled_sink(gate, request):
    # A shell starts its background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def fault(events):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        gate.wait()

    def app():
        spanloom.log_event("a")
        spanloom.flush(None)

    spanloom.configure(sinks=[Faulty(fault)])
    with pytest.raises(KeyboardInterrupt):
        app()


@pytest.mark.slow
def test_a_sink_that_never_answers_cannot_hold_up_the_exit():
    done = run_program("""
        import threading, spanloom, spanloom._export.shutdown as shutdown
        shutdown.EXIT_SECONDS = 2
        class Stuck(spanloom.MemorySink):
            def emit(self, events):
                threading.Event().wait()
        spanloom.configure(sinks=[Stuck(), "spanloom.db"])
        spanloom.log_event("last words")
    """)
    assert (
        done.stderr == "spanloom: 3 events were not stored: the sink Stuck did not answer in time\n"
    )
    assert names("spanloom.db") == ["last words"]


def test_one_event_that_a_sink_keeps_refusing_does_not_block_the_rest():
    def fault(events):
        if any(getattr(event, "name", "") == "poison" for event in events):
            raise ValueError("cannot take it")

    spanloom.configure(sinks=[sink := Faulty(fault)])
    with spanloom.start_run("job") as run:
        spanloom.log_event("poison")
    while not spanloom.stats().dropped_events:
        spanloom.log_event("later")
        spanloom.flush(0.05)
    stored = spanloom.get_run(run.id, uri=sink)
    assert (stored.status, stored.marks, stored.losses.events) == ("ok", [], 1)


@pytest.mark.parametrize("name", ["spanloom.score", "spanloom.labels"])
def test_a_refused_score_or_label_is_counted_and_flush_says_so(name):
    def fault(events):
        if any(getattr(event, "name", "") == name for event in events):
            raise ValueError("cannot take it")

    spanloom.configure(sinks=[Faulty(fault)])
    with spanloom.start_run("job") as run:
        spanloom.update_run(user_id="ann")
    spanloom.score(run.id, "thumb", True)
    while not spanloom.stats().dropped_events:
        spanloom.log_event("later")
        time.sleep(0.02)
    assert (spanloom.flush(60), spanloom.stats().dropped_events) == (False, 1)
    assert spanloom.flush(60)


def test_a_score_that_is_not_valid_is_counted_as_dropped():
    spanloom.score("0" * 31 + "1", "thumb", object())
    assert (spanloom.flush(60), spanloom.stats().dropped_events) == (False, 1)


@pytest.mark.slow
@pytest.mark.parametrize("uri", ["sqlite://", "nowhere://runs"])
def test_a_tracking_uri_that_names_no_store_fails_the_flush(uri):
    program = "import spanloom\nspanloom.log_event('a')\nprint(spanloom.flush())"
    done = run_program(program, SPANLOOM_TRACKING_URI=uri)
    warning, last_line = done.stderr.splitlines()
    assert (done.stdout, last_line) == ("False\n", f"spanloom: 1 run was not stored in {uri}")
    assert warning.startswith("spanloom: runs are not being stored: ")


def test_a_flush_of_one_runs_sinks_tells_of_their_drops(monkeypatch, gate):
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 1000)
    options = RunOptions(sinks=[Faulty(lambda _: gate.wait())], default_sinks="never")
    open_span("custom", "job", input="long " * 1000, options=options).end(output="lost")
    gate.set()
    assert (options.flush(60), options.flush(60)) == (False, True)


@pytest.mark.parametrize("stalled", ["sink", "anonymizer"])
def test_under_pressure_content_goes_before_structure_and_cost(monkeypatch, warned, gate, stalled):
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 2_000_000)
    sink = Faulty(lambda _: stalled == "sink" and gate.wait())
    anonymizer = (lambda value: gate.wait() and value) if stalled == "anonymizer" else None
    spanloom.configure(sinks=[sink], anonymizer=anonymizer)
    with spanloom.start_run("job"):
        for number in range(100):
            record_call(output=f"{number} " * 15_000)
            spanloom.flush(0.005)
    assert spanloom.stats().queued_bytes < 3_000_000
    gate.set()
    run = spanloom.get_run("last")
    dropped = sum(span.output == "<dropped: the queue was full>" for span in run.spans)
    assert (run.span_count, run.status, run.cost_usd) == (101, "ok", pytest.approx(0.225))
    assert 30 < dropped <= run.losses.contents == spanloom.stats().dropped_contents
    assert "Dropped before they could be stored" in cli("show").out
    assert len(warned()) == 1


def test_when_even_calls_are_dropped_the_total_says_so(monkeypatch, gate):
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 20_000)
    spanloom.configure(sinks=[Faulty(lambda _: gate.wait())])
    with spanloom.start_run("job"):
        for _ in range(200):
            record_call()
        gate.set()
        assert spanloom.flush(60) is False
    run = spanloom.get_run("last")
    assert (run.status, run.cost_complete) == ("ok", False)
    assert run.losses.events == spanloom.stats().dropped_events > 0


def test_after_a_long_outage_every_run_is_whole_or_marked_or_counted(monkeypatch, warned):
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 100_000)
    is_full = True

    def fault(events):
        if is_full:
            raise spanloom.StoreError("the disk is full")

    spanloom.configure(sinks=[sink := Faulty(fault)])
    for number in range(12_000):
        with spanloom.start_run(str(number)):
            record_call()
            record_call()
        if number == 0:
            assert spanloom.flush(60) is False
    # Only a run of which something is kept takes memory.
    assert len(delivery.existing(sink).queue.losses.unmarked) < 200
    is_full = False
    spanloom.flush(60)
    runs = spanloom.search_runs(uri=sink, limit=None)
    whole = [run for run in runs if run.cost_complete]
    assert {(run.status, run.span_count, run.cost_usd) for run in whole} == {("ok", 3, 0.0045)}
    assert 0 < len(whole) < len(runs)
    assert warned() == [
        "spanloom: runs are not being stored: the disk is full",
        f"spanloom: the sink Faulty has caught up. Events dropped: "
        f"{spanloom.stats().dropped_events:,}. Runs missing: {12_000 - len(runs):,}. "
        f"Runs marked as incomplete: {len(runs) - len(whole)}",
    ]


def test_the_failing_sinks_of_single_runs_cost_the_apps_store_nothing(monkeypatch, warned):
    monkeypatch.setattr("spanloom._export.exporter.MAX_FAILING", 2)
    is_full = True

    def fault(events):
        if is_full:
            raise spanloom.StoreError("the disk is full")

    spanloom.configure(sinks=[store := Faulty(fault)])
    spanloom.log_event("waits")
    spanloom.flush(60)
    for _ in range(3):
        open_span("run", "own", options=RunOptions(sinks=[Faulty(fault)])).end()
        spanloom.flush(60)
    is_full = False
    assert "waits" in names(store)
    assert any("over 2 sinks are failing" in warning for warning in warned())


def test_a_stalled_sink_loses_nothing_for_the_others(monkeypatch, gate):
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 100_000)
    spanloom.configure(sinks=[Faulty(lambda _: gate.wait()), healthy := MemorySink()])
    for _ in range(10):
        record_call(output="long " * 6_000)
        assert spanloom.get_run("last", uri=healthy).spans[0].output == "long " * 6_000
    assert spanloom.stats().dropped_contents > 0


@pytest.mark.parametrize("way", ["start_run", "update_run"])
def test_a_full_queue_leaves_the_others_their_labels(monkeypatch, gate, way):
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 100_000)
    spanloom.configure(sinks=[Faulty(lambda _: gate.wait()), healthy := MemorySink()])
    for number in range(20):
        labels = {"tags": ["web"], "metadata": {"notes": f"{number:03} " * 3_000}}
        with spanloom.start_run("job", **labels if way == "start_run" else {}):
            spanloom.update_run(**labels if way == "update_run" else {})
        run = spanloom.get_run("last", uri=healthy)
        assert ({"tags": run.tags, "metadata": run.metadata}, run.cost_complete) == (labels, True)
    assert spanloom.stats().dropped_contents > 0


def test_starts_that_a_failing_sink_never_gets_still_count_toward_its_limit(monkeypatch):
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 100_000)
    is_full = True

    class Merging(Faulty):
        merges_events = True

    def fault(events):
        if is_full:
            raise spanloom.StoreError("the disk is full")

    spanloom.configure(sinks=[sink := Merging(fault)])
    for _ in range(20):
        with spanloom.span("step", input="long " * 6_000):
            pass
        spanloom.flush(60)
    is_full = False
    kept = [spanloom.get_run(run.id).spans[0].input for run in spanloom.search_runs(uri=sink)]
    assert kept.count("long " * 6_000) <= 4


@pytest.mark.parametrize("way", ["start_run", "update_run"])
def test_a_runs_labels_count_toward_the_limit(monkeypatch, gate, way):
    monkeypatch.setattr("spanloom._export.sink_queue.MAX_BYTES", 100_000)
    spanloom.configure(sinks=[sink := Faulty(lambda _: gate.wait())])
    for number in range(20):
        labels = {"metadata": {"notes": f"{number:03} " * 7_500}}
        with spanloom.start_run("job", **labels if way == "start_run" else {}):
            spanloom.update_run(**labels if way == "update_run" else {})
    gate.set()
    runs = spanloom.search_runs(uri=sink)
    kept = [run for run in runs if run.metadata]
    assert (len(runs), 0 < len(kept) <= 5) == (20, True)
    assert not any(run.cost_complete for run in runs if not run.metadata)


def test_a_run_whose_sink_was_given_up_for_a_while_is_marked():
    spanloom.configure(sinks=[sink := Faulty(lambda _: is_down and 1 / 0)])
    is_down = False
    with spanloom.start_run("job"):
        record_call()
        assert spanloom.flush(60)
        is_down = True
        record_call()
        wait_for(lambda: spanloom.stats().sink_errors)
        delivery.existing(sink).abandon()
        is_down = False
    run = spanloom.get_run("last")
    assert (run.status, run.losses.events > 0, run.cost_complete) == ("ok", True, False)


def test_a_thousand_lesser_warnings_do_not_silence_a_loss(warned):
    for number in range(1001):
        warn_once(str(number))
    Path("file").touch()
    spanloom.set_tracking_uri("file/runs.db")
    spanloom.log_event("a")
    assert spanloom.flush(60) is False
    assert "runs are not being stored" in warned()[-1]


def test_a_warning_shows_control_characters_as_text(warned):
    record_call(model="\x1b[31mRED\nforged")
    spanloom.flush(60)
    [warning] = warned()
    assert "[31m" in warning
    assert warning.isprintable()


def test_a_sink_may_itself_be_traced_and_flush():
    spanloom.configure(sinks=[sink := Faulty(spanloom.trace(lambda _: spanloom.flush(None)))])
    spanloom.log_event("a")
    assert spanloom.flush(60)
    assert names(sink) == ["a"]


@pytest.mark.slow
def test_the_apps_thread_touches_no_file_or_socket():
    program = """
        import contextlib, sys, threading
        from langchain_core.language_models import FakeListChatModel
        from langchain_core.runnables import RunnableLambda
        import spanloom.auto

        def job():
            with contextlib.suppress(ZeroDivisionError), spanloom.start_run("job"):
                chain.invoke("Hi")

        def audit(event, arguments):
            is_io = event.startswith(("open", "os.", "socket.", "sqlite3."))
            if is_io and threading.current_thread() is threading.main_thread():
                touched.append((event, arguments))

        chain = FakeListChatModel(responses=["Hello"]) | RunnableLambda(lambda _: 1 / 0)
        with spanloom.untraced():
            job()  # LangChain loads some modules at its first call.
        touched = []
        sys.addaudithook(audit)
        job()
        assert spanloom.flush(60)
        print(touched)
    """
    assert run_program(program).stdout == "[]\n"
    assert spanloom.get_run("last").error.traceback.count("1 / 0") == 1
