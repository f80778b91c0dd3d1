"""What the recording proxy adds to the time to a stream's first token."""

import os
import statistics
import subprocess
import sys
import time

import httpx

from benchmarks._common import prose, report, scratch_folder
from support.provider import Provider, Reply

CALLS = 200


def first_token_ms(client: httpx.Client, base_url: str) -> float:
    request = {"model": "gpt-5", "stream": True, "input": prose(8000)}
    began, first = time.perf_counter(), None
    with client.stream("POST", f"{base_url}/responses", json=request) as response:
        for line in response.raise_for_status().iter_lines():
            if first is None and "output_text.delta" in line:
                first = time.perf_counter()
    assert first is not None
    return (first - began) * 1000


def compare(direct: str) -> None:
    """Runs under `spanloom record`."""
    with httpx.Client(trust_env=False) as client:
        added = [
            first_token_ms(client, os.environ["OPENAI_BASE_URL"]) - first_token_ms(client, direct)
            for _ in range(CALLS)
        ]
    report("Added to the first token by the proxy", statistics.median(added), "ms")


def main() -> None:
    with scratch_folder(), Provider() as provider:
        provider.replies(*[Reply(prose(200))] * 2 * CALLS)
        direct = f"{provider.url}/v1"
        command = sys.executable, "-m", "benchmarks.proxy", direct
        subprocess.run(
            [sys.executable, "-m", "spanloom", "record", "--", *command],
            env=os.environ | {"OPENAI_BASE_URL": direct},
            check=True,
        )


if __name__ == "__main__":
    compare(sys.argv[1]) if sys.argv[1:] else main()
