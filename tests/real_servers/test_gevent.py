"""gevent's monkey-patch, at each moment at which an app may apply it."""

import pytest

from support.processes import run_program
from support.runs import all_runs

pytestmark = pytest.mark.slow

PROGRAM = """
    import sys, time
    from gevent import monkey
    when = sys.argv[1]
    if when == "first":
        monkey.patch_all()
    import spanloom
    spanloom.start_run, spanloom.flush
    if when in ("after a run", "during a batch"):
        spanloom.log_event("before")
    if when == "after a run":
        assert spanloom.flush(60)
    if when != "first":
        monkey.patch_all()

    # From Python 3.13, gevent fails at each fork on a native thread that outlived its patch.
    import psutil
    while psutil.Process().num_threads() > 1:
        monkey.get_original("time", "sleep")(0.01)

    import gevent
    def job(name):
        with spanloom.start_run(name), spanloom.span("step"):
            time.sleep(0.01)
    gevent.joinall([gevent.spawn(job, str(n)) for n in range(3)], raise_error=True)
    # Nothing waits for the runs, and another process sees them.
    import subprocess
    count = "import spanloom; print(len(spanloom.search_runs(status='ok')))"
    while int(subprocess.check_output([sys.executable, "-c", count])) < int(sys.argv[2]):
        time.sleep(0.05)
    job("last")
"""


@pytest.mark.parametrize("when", ["first", "after the import", "after a run", "during a batch"])
def test_the_app_runs_on_and_its_runs_are_stored(when):
    before = [("before", 1)] * (when in ("after a run", "during a batch"))
    assert run_program(PROGRAM, when, 3 + len(before)).stderr == ""
    runs = [(run.name, run.span_count) for run in all_runs()]
    assert runs == [*before, ("0", 2), ("1", 2), ("2", 2), ("last", 2)]


def test_autolog_loads_the_prices_so_that_no_request_waits_for_them():
    done = run_program("""
        from gevent import monkey
        monkey.patch_all()
        import sys, spanloom
        spanloom.autolog()
        before = set(sys.modules)
        with spanloom.span("gpt-5", kind="model") as call:
            call.set_usage(input_tokens=1000, output_tokens=100)
        assert spanloom.flush(60)
        print(sys.modules.keys() - before - sys.stdlib_module_names)
    """)
    assert (done.stdout, all_runs()[0].cost_usd) == ("set()\n", 0.00225)


def test_the_app_runs_on_while_another_program_has_locked_the_store():
    run_program("""
        from gevent import monkey
        monkey.patch_all()
        import sqlite3, spanloom, spanloom._stores.sqlite.database as database
        database._BUSY_SECONDS = 60
        spanloom.log_event("first")
        assert spanloom.flush(60)
        other = sqlite3.connect("spanloom.db", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        spanloom.log_event("second")
        # If our greenlet waited inside SQLite, this would return only once that had given up.
        assert not spanloom.flush(0.3)
        other.execute("COMMIT")
        assert spanloom.flush(60)
        assert spanloom.stats().sink_errors == 0
    """)


def test_a_driver_is_not_imported_ahead_of_the_patch(postgres):
    program = """
        from gevent import monkey
        import spanloom
        spanloom.autolog()
        monkey.patch_all()
        spanloom.log_event("stored")
        assert spanloom.flush(60)
        import psycopg.waiting
        print(psycopg.waiting.wait is psycopg.waiting.wait_c)
    """
    done = run_program(program, SPANLOOM_TRACKING_URI=postgres.new_database())
    assert (done.stdout, done.stderr) == ("False\n", "")
