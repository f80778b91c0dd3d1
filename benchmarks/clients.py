"""What the wire adds to the CPU of a plain model call, and of other HTTP traffic."""

import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import httpx
import openai

import spanloom
from benchmarks._common import prose, report, scratch_folder
from support.provider import Provider, Reply

CALLS = 50


def serve(pipe: Connection) -> None:
    """In another process, so that the mock's CPU is not counted."""
    with Provider() as provider:
        provider.script = lambda request: Reply(prose(200))
        pipe.send(provider.url)
        pipe.recv()


def cpu_seconds(
    work: Callable[[], object], calls: int, traced: bool, **options: bool
) -> tuple[float, float]:
    """Of the whole process, and of the calling thread."""
    spanloom.autolog(disable=not traced, adapters=["clients"], **options)
    process, thread = time.process_time(), time.thread_time()
    for _ in range(calls):
        work()
    spanloom.flush(60)
    return time.process_time() - process, time.thread_time() - thread


def added_percent(
    work: Callable[[], object], rounds: int, calls: int, **options: bool
) -> list[float]:
    """In all, and on the calling thread."""
    cpu_seconds(work, calls, True, **options)
    shares = []
    for number in range(rounds):
        order = (True, False) if number % 2 else (False, True)
        seconds = {traced: cpu_seconds(work, calls, traced, **options) for traced in order}
        shares.append([each / seconds[False][0] - 1 for each in seconds[True]])
    return [statistics.median(each) * 100 for each in zip(*shares, strict=True)]


def main() -> None:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    url, system = ours.recv(), prose(2000)
    with scratch_folder(), httpx.Client(trust_env=False) as http:
        create = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create

        def ask() -> None:
            create(
                model="gpt-5",
                messages=[
                    {"role": "system", "content": system},
                    {"role": "user", "content": prose(200)},
                ],
            )

        untraced = statistics.median(cpu_seconds(ask, CALLS, traced=False)[0] for _ in range(5))
        report("A plain `openai` call, untraced", untraced * 1000 / CALLS, "ms")
        for replayable in True, False:
            in_all, on_its_thread = added_percent(ask, 61, CALLS, replayable=replayable)
            report(f"Added to it with `replayable={replayable}`, storing included", in_all, "%")
            report("The calling thread's part", on_its_thread, "%")
        # So small a share needs pairs that lie close together in time.
        other = functools.partial(http.post, f"{url}/orders/42/items", json={})
        report("Added to other traffic", added_percent(other, 1001, 10)[0], "%")


if __name__ == "__main__":
    main()
