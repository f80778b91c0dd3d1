"""How `scrub` and `reprice` grow with one conversation, directly and through a server."""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

import spanloom
from benchmarks._common import prose, report, scratch_folder
from support.provider import Provider, Reply
from support.server import ServerProcess

COMMANDS = {"scrub": ["scrub", "--match", "C-1042"], "reprice": ["reprice"]}
PRICES = '[tool.spanloom.prices."gpt-5"]\ninput_per_1m = 1\noutput_per_1m = 2\n'
# A child's peak of memory is at least its parent's, so a small program starts the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "spanloom", *sys.argv[1:]], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""


def record(path: Path, turns: int) -> None:
    """Each call sends the whole history, whose first question holds the text to scrub."""
    spanloom.set_tracking_uri(path)
    history = [{"role": "user", "content": "I am customer C-1042."}]
    with Provider() as provider, httpx.Client(trust_env=False) as http, spanloom.start_run("chat"):
        provider.script = lambda request: Reply(prose(200))
        for _ in range(turns):
            asked = {"model": "gpt-5", "messages": history}
            reply = http.post(f"{provider.url}/v1/chat/completions", json=asked).json()
            answer = reply["choices"][0]["message"]["content"]
            history.append({"role": "assistant", "content": answer})
            history.append({"role": "user", "content": prose(100)})
            provider.received.clear()
            spanloom.flush(60)
    spanloom.flush(60)
    subprocess.run([sys.executable, "-m", "spanloom", "export", "--uri", path, "-o", f"{turns}.db"])


def measure(arguments: list[str], uri: str) -> tuple[float, float]:
    """Seconds of CPU, and the peak of memory in MB."""
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *arguments, "--uri", uri])
    seconds, megabytes = map(float, printed.split())
    return seconds, megabytes


def compare(name: str, turns: int) -> None:
    what = f"`{name}` of {turns:,} turns"
    direct = shutil.copyfile(f"{turns}.db", f"{name}-{turns}.db")
    seconds, megabytes = measure(COMMANDS[name], direct)
    report(f"{what}, CPU", seconds, "s")
    report(f"{what}, memory", megabytes, "MB")

    served = shutil.copyfile(f"{turns}.db", f"{name}-{turns}-served.db")
    with ServerProcess("--uri", served) as server:
        process = psutil.Process(server.process.pid)
        # Until the server has indexed the run.
        while process.cpu_percent(0.5) > 5:
            pass
        before = sum(process.cpu_times()[:2])
        seconds, megabytes = measure(COMMANDS[name], server.url)
        seconds += sum(process.cpu_times()[:2]) - before
        report(f"{what} through a server, CPU of both", seconds, "s")
        report(f"{what} through a server, the command's memory", megabytes, "MB")
        report(f"{what}, the server's memory afterwards", process.memory_info().rss / 1e6, "MB")


def main() -> None:
    with scratch_folder():
        spanloom.autolog(adapters=["clients"])
        for turns in 100, 1000:
            record(Path(f"recorded-{turns}.db"), turns)
        spanloom.autolog(disable=True)
        Path("pyproject.toml").write_text(PRICES)
        for name in COMMANDS:
            for turns in 100, 1000:
                compare(name, turns)


if __name__ == "__main__":
    main()
