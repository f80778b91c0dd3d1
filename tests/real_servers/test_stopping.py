"""Real servers, stopped under load. Each must end as it does untraced, and lose no answer."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

import spanloom
from support.processes import environment, wait_for
from support.provider import Reply

pytestmark = pytest.mark.slow

APP = "support.apps.service"
GUNICORN = [
    "gunicorn",
    "--bind=fd://{fd}",
    "--workers=2",
    "--no-control-socket",
    "--config=python:support.apps.gunicorn_config",
]
WORKERS = {
    "sync": [f"{APP}:wsgi"],
    "gevent": ["--worker-class=gevent", f"{APP}:wsgi"],
    "uvicorn": ["--worker-class=uvicorn_worker.UvicornWorker", f"{APP}:asgi"],
}
UVICORN = ["uvicorn", "--fd={fd}", "--no-access-log", f"{APP}:asgi"]
SERVERS = {
    **{f"gunicorn {name}": (GUNICORN + more, {}) for name, more in WORKERS.items()},
    **{f"preload {name}": ([*GUNICORN, "--preload", *more], {}) for name, more in WORKERS.items()},
    "preload patched": ([*GUNICORN, "--preload", *WORKERS["gevent"]], {"PATCH_FIRST": "1"}),
    "uvicorn": (UVICORN, {}),
    "uvicorn, own handlers": (UVICORN, {"OWN_HANDLERS": "1"}),
}


@contextlib.contextmanager
def started(arguments, provider, is_traced, pass_fds=(), **env):
    provider.reset()
    provider.script = lambda request: Reply("ok", delay=0.03)
    env = environment(TRACED="1" * is_traced, PROVIDER=provider.url, **env)
    with open("log", "w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            env=env,
            pass_fds=pass_fds,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def stop_in_a_call(process, provider):
    """Returns the exit status, and the name of a job that was under way at the signal."""
    caught, is_stopping = [], threading.Event()

    def hold(request):
        caught.append(request.body["messages"][0]["content"])
        is_stopping.wait()
        return Reply("ok", delay=0.3)

    provider.script = hold
    wait_for(lambda: caught or process.poll() is not None)
    process.terminate()
    is_stopping.set()
    return process.wait(), caught[0]


def serve(name, provider, is_traced):
    """Returns how the server ended, and the requests that it answered."""
    arguments, env = SERVERS[name]
    answered, numbers = [], itertools.count()

    def ask(port):
        with contextlib.suppress(httpx.TransportError):
            while True:
                url = f"http://127.0.0.1:{port}/{next(numbers)}"
                answered.append(httpx.get(url, timeout=60, verify=False).raise_for_status().text)

    listener = socket.create_server(("127.0.0.1", 0))
    port, fd = listener.getsockname()[1], listener.fileno()
    arguments = [each.format(fd=fd) for each in arguments]
    with ThreadPoolExecutor() as pool, started(arguments, provider, is_traced, [fd], **env) as app:
        listener.close()
        clients = [pool.submit(ask, port) for _ in range(4)]
        wait_for(lambda: len(answered) >= 12 or app.poll() is not None)
        assert app.poll() is None, Path("log").read_text()
        if arguments[0] == "gunicorn":
            # Traced or not, a worker that is still booting misses the signal, and is later killed.
            wait_for(lambda: Path("log").read_text().count("Worker ready") == 2)
        status, in_flight = stop_in_a_call(app, provider)
    assert [client.result() for client in clients] == [None] * 4
    assert in_flight in answered
    handled = Path("handled").exists() and Path("handled").read_text()
    Path("handled").unlink(missing_ok=True)
    return (status, handled, Path("log").read_text().count("Traceback")), answered


def assert_stored_once(answered, provider):
    assert "spanloom:" not in Path("log").read_text()
    runs = [run for run in spanloom.search_runs(limit=None) if run.name != "imported"]
    billed = {
        request.body["messages"][0]["content"]: provider.ledger[0].usd
        for request in provider.requests
    }
    assert set(answered) <= billed.keys()
    assert sorted(run.name for run in runs) == sorted(billed)
    for run in runs:
        assert (run.status, run.span_count, run.cost_complete) == ("ok", 2, True)
        assert run.cost_usd == pytest.approx(billed[run.name])
    assert sum(run.cost_usd for run in runs) == pytest.approx(provider.billed)


@pytest.mark.parametrize("name", SERVERS)
def test_a_web_server(name, provider):
    control, _ = serve(name, provider, is_traced=False)
    ending, answered = serve(name, provider, is_traced=True)
    assert ending == control
    assert ending[1] == ("own handlers" in name and "SIGTERM")
    assert_stored_once(answered, provider)


@pytest.mark.parametrize("case", ["refused", "own handlers"])
def test_uvicorn_stopped_straight_after_its_first_request(case, provider):
    env = {"OWN_HANDLERS": "1"} if case == "own handlers" else {}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        with started([e.format(fd=fd) for e in UVICORN], provider, True, [fd], **env) as app:
            if case == "refused":
                provider.replies(Reply("Slow down", status=429))
            httpx.get(f"http://127.0.0.1:{port}/{case}", timeout=60, verify=False)
            app.terminate()
            assert app.wait() == -signal.SIGTERM
    run = spanloom.get_run("last")
    assert (run.status, run.cost_complete) == ("error" if case == "refused" else "ok", True)
    assert run.cost_usd == pytest.approx(provider.billed)


def work(provider, is_traced):
    from celery import Celery

    Path(folder := f"traced-{is_traced}").mkdir()
    with contextlib.chdir(folder):
        Path("broker").mkdir()
        Path("answered").mkdir()
        options = dict.fromkeys(["data_folder_in", "data_folder_out"], "broker")
        with Celery(broker="filesystem://", broker_transport_options=options) as sender:
            for number in range(100):
                sender.send_task("answer", [str(number)])
        worker = ["celery", f"--app={APP}:celery", "worker", "--pool=prefork", "--concurrency=2"]
        worker += ["--prefetch-multiplier=50", "--without-gossip", "--without-mingle"]
        with started(worker, provider, is_traced, CELERY="1") as app:
            wait_for(lambda: len(os.listdir("answered")) >= 12 or app.poll() is not None)
            status, in_flight = stop_in_a_call(app, provider)
        answered = os.listdir("answered")
        assert in_flight in answered
        return status, answered


def test_celerys_prefork_pool(provider):
    control, _ = work(provider, is_traced=False)
    status, answered = work(provider, is_traced=True)
    assert status == control
    os.chdir("traced-True")
    assert_stored_once(answered, provider)
