"""A child forked while another thread imports a module waits for ever when it imports it too."""

import contextlib

import pytest

from support.processes import run_program
from support.server import serving_store

PROGRAM = """
    import sys, threading
    import spanloom
    from spanloom._safety.forking import IMPORTS
    from spanloom.adapter import open_span

    def watch(event, details):
        if event == "import" and threading.current_thread().name.startswith("spanloom-"):
            print("held" if IMPORTS._lock._is_owned() else details[0])

    sys.addaudithook(watch)
    with spanloom.start_run("job", input="Grüße, sk-proj-" + "Zq7X" * 9):
        spanloom.log_event("begun")
        open_span("tool", "fails").end(error=ValueError("no"))
        open_span("model", "gpt-5").end(model="gpt-5", usage=spanloom.Usage(10, 10))
    assert spanloom.flush(60)
"""


@pytest.mark.parametrize("store", ["runs.db", "runs.jsonl", "http", "postgresql"])
def test_our_threads_import_only_while_a_fork_waits(store, request):
    with contextlib.ExitStack() as stack:
        if store == "http":
            store = stack.enter_context(serving_store())
        elif store == "postgresql":
            store = request.getfixturevalue("postgres").new_database()
        assert set(run_program(PROGRAM, SPANLOOM_TRACKING_URI=store).stdout.split()) == {"held"}
