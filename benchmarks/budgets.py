"""What a budget with a key adds to a model call, over one without.

The model answers from within the process, after 10 ms that are not counted. The two kinds of budget
take turns, and every run is stored meanwhile. A distant server is one that waits before it answers.
"""

import asyncio
import contextlib
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpx
import uvicorn

import spanloom
from benchmarks._common import report, scratch_folder
from spanloom_server import create_app

_MODEL_SECONDS = 0.01
_DISTANCE_SECONDS = 0.05
_URL = "http://127.0.0.1/v1/chat/completions"
_QUESTION = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}
_REPLY = {
    "model": "gpt-5",
    "choices": [{"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
}


def _model(request: httpx.Request) -> httpx.Response:
    began = time.perf_counter()
    time.sleep(_MODEL_SECONDS)
    return httpx.Response(200, json=_REPLY, extensions={"slept": time.perf_counter() - began})


class _Cost(NamedTuple):
    wall_ms: float
    cpu_ms: float
    """Of all threads. A busy machine changes this far less."""


def _call(client: httpx.Client, **sharing: Any) -> _Cost:
    cpu_began = time.process_time()
    began = time.perf_counter()
    with spanloom.budget(usd=1000, **sharing):
        reply = client.post(_URL, json=_QUESTION)
    wall = time.perf_counter() - began - reply.extensions["slept"]
    return _Cost(wall * 1000, (time.process_time() - cpu_began) * 1000)


def _added(uri: str, calls: int) -> _Cost:
    """Compare the medians of rounds of ten calls in a row."""
    spanloom.set_tracking_uri(uri)
    plain = []
    shared = []
    with httpx.Client(transport=httpx.MockTransport(_model)) as client:
        for _ in range(calls // 10):
            plain += [_call(client) for _ in range(10)]
            shared += [_call(client, key="user:ann", per="day") for _ in range(10)]
    spanloom.flush(60)
    without = _median(plain)
    with_key = _median(shared)
    return _Cost(with_key.wall_ms - without.wall_ms, with_key.cpu_ms - without.cpu_ms)


def _median(costs: list[_Cost]) -> _Cost:
    return _Cost(*map(statistics.median, zip(*costs, strict=True)))


@contextlib.contextmanager
def _server(delay: float) -> Iterator[str]:
    app = create_app("server.db", auth=False)

    async def distant(scope: Any, receive: Any, send: Any) -> None:
        await asyncio.sleep(delay)
        await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(distant, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def main() -> None:
    spanloom.autolog()
    with scratch_folder():
        added = _added("spanloom.db", 300)
        report("A shared budget adds to a call, on SQLite", added.wall_ms, "ms")
        report("The same, in CPU time", added.cpu_ms, "ms")
        with _server(0) as url:
            near = _added(url, 100).wall_ms
        with _server(_DISTANCE_SECONDS) as url:
            far = _added(url, 50).wall_ms
        report("Through a server on this machine", near, "ms")
        report("Round trips that a call waits for", (far - near) / 1000 / _DISTANCE_SECONDS, "")


if __name__ == "__main__":
    main()
