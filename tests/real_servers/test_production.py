"""A service starts cold under load, again and again, while its store is being cleaned."""

import itertools
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import spanloom
from spanloom.adapter import open_span
from support.cli import cli_json
from support.processes import environment
from support.provider import Reply
from support.server import ServerProcess

pytestmark = pytest.mark.slow

STARTS = 20
USERS = 8
REQUESTS = 2
SERVICE = [sys.executable, "-m", "uvicorn", "--log-level=warning", "support.apps.production:app"]
# The runs that are erased have this text too, which the store keeps only once.
ANSWER = "Your parcel left our warehouse this morning. " * 10


def serve_once(provider, server, key):
    """Start the service with requests already waiting, and stop it when they are answered."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/chat"
        env = environment(
            PROVIDER=f"{provider.url}/v1", SPANLOOM_TRACKING_URI=server.url, SPANLOOM_API_KEY=key
        )
        command = [*SERVICE, f"--fd={listener.fileno()}"]
        service = subprocess.Popen(
            command, env=env, pass_fds=[listener.fileno()], stderr=subprocess.PIPE, text=True
        )

    def ask(user):
        asked = {"user": f"user-{user}", "question": "Where is the order of customer C-1042?"}
        with httpx.Client(timeout=120) as client:
            return [client.get(url, params=asked).status_code for _ in range(REQUESTS)]

    try:
        with ThreadPoolExecutor(USERS) as users:
            statuses = set(itertools.chain(*users.map(ask, range(USERS))))
    finally:
        service.terminate()
        log = service.communicate()[1]
    assert (statuses, log) == ({200}, "")


def clean_until(is_done, server, key):
    """Store a run to prune and a user to erase, and run the three commands, round after round."""
    env = environment(SPANLOOM_TRACKING_URI=server.url, SPANLOOM_API_KEY=key)

    def run(*arguments):
        command = [sys.executable, "-m", "spanloom", *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    spanloom.configure(sinks=[spanloom.HttpSink(server.url, key)])
    number, is_last = 0, False
    while not is_last:
        number += 1
        is_last = is_done.is_set()
        long_ago = time.time() - 40 * 86_400
        open_span("custom", "old", input=ANSWER, started_at=long_ago).end()
        open_span("custom", "erased", input=ANSWER, user_id=f"leaver-{number}").end()
        assert spanloom.flush(60)
        run("scrub", "--match", "C-1042")
        run("prune", "--older-than", "30d")
        run("delete", "--user", f"leaver-{number}")
    return number


@pytest.mark.timeout(600)
def test_no_call_fails_and_the_total_is_exact(provider, postgres):
    # A run then arrives in several batches, between which a command may read it.
    provider.script = lambda request: Reply(ANSWER, delay=0.2)
    store = postgres.new_database()
    keys = {
        role: cli_json("keys", "create", "--project=shop", f"--role={role}", "--uri", store)["key"]
        for role in ("write", "admin")
    }
    is_done = threading.Event()
    with ServerProcess("--auth", "--uri", store) as server, ThreadPoolExecutor(1) as beside:
        cleaning = beside.submit(clean_until, is_done, server, keys["admin"])
        try:
            for _ in range(STARTS):
                serve_once(provider, server, keys["write"])
        finally:
            is_done.set()
        assert cleaning.result() > 2

    found = spanloom.search_runs(uri=store, limit=None)
    runs = [spanloom.get_run(each.id, uri=store) for each in found]
    assert len(runs) == STARTS * USERS * REQUESTS
    assert {(run.status, run.span_count, run.cost_complete, run.question) for run in runs} == {
        ("ok", 3, True, "Where is the order of customer [scrubbed]?")
    }
    assert {run.spans[-1].output[0]["parts"][0]["content"] for run in runs} == {ANSWER}
    assert sum(run.cost_usd for run in runs) == pytest.approx(provider.billed)
