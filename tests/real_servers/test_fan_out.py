"""Twenty users at once each get one run with their own bill, however the work is handed off.

`APP_PYTHON` names another Python for the app, such as one with only the core and one adapter.
"""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import spanloom
from support.processes import environment
from support.provider import Reply, Tokens
from support.runs import all_runs, spans

pytestmark = pytest.mark.slow

USERS = [f"user-{number}" for number in range(1, 21)]


def test_each_users_total_equals_the_ledger(provider, sockets):
    def script(request):
        tokens = Tokens(1000 * int(request.user.partition("-")[2]), 100)
        return Reply("Hello there", tokens=tokens, delay=0.02)

    provider.script = script
    python = os.environ.get("APP_PYTHON", sys.executable)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/chat"
        command = [python, "-m", "uvicorn", "--log-level=warning", f"--fd={listener.fileno()}"]
        service = subprocess.Popen(
            [*command, "support.apps.fan_out:app"],
            env=environment(PROVIDER=f"{provider.url}/v1", SOCKETS=f"{sockets.url}/v1"),
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )

    def ask(user):
        return httpx.get(url, params={"user": user}, timeout=120).text

    try:
        with ThreadPoolExecutor(len(USERS)) as users:
            answers = set(users.map(ask, USERS))
    finally:
        service.terminate()
        log = service.communicate()[1]
    assert (answers, log) == ({"Hello there"}, "")
    assert len(all_runs()) == len(USERS)
    for user in USERS:
        [found] = spanloom.search_runs(user_id=user)
        run = spanloom.get_run(found.id)
        billed = sum(entry.usd for entry in provider.ledger if entry.request.user == user)
        assert (run.status, run.cost_usd, run.cost_complete) == ("ok", pytest.approx(billed), True)
        assert [call.input[0]["parts"][0]["content"] for call in spans(run, "model")] == [user] * 5
