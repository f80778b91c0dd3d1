"""What it costs the server to keep the page of a 10,000-span run current."""

import time
from typing import Any

from fastapi.testclient import TestClient

import spanloom
from benchmarks._common import add_steps, report, scratch_folder
from spanloom.adapter import open_span
from spanloom_server import create_app


def main() -> None:
    root = open_span("chain", "batch")
    add_steps(root, 3333)
    app = create_app(spanloom.get_tracking_uri(), auth=False)
    client = TestClient(app, base_url="http://localhost")

    def poll(label: str, last: Any = None, stamp: str = "") -> Any:
        pieces = " ".join(name for name, _ in last["pieces"]) if last else ""
        began = time.process_time()
        answer = client.get(
            f"/api/ui/stories/{root.run_id}/update", params={"pieces": pieces, "stamp": stamp}
        )
        report(f"{label}: CPU time", (time.process_time() - began) * 1000, "ms")
        report(f"{label}: JSON", len(answer.content) / 1000, "kB")
        return answer.raise_for_status().json()

    last = poll("Opening a running run of 10,000 spans")
    add_steps(root, 10)
    last = poll("A poll after 30 more spans", last)
    root.end()
    spanloom.flush(60)
    client.get("/api/costs").raise_for_status()  # Has the run indexed, as a server soon would.
    last = poll("The poll that sees it end", last)
    poll("A later poll", last, last["stamp"])


if __name__ == "__main__":
    with scratch_folder():
        main()
