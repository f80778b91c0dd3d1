"""What it costs the server to keep the page of a 10,000-span run current."""

import time
from typing import Any

from fastapi.testclient import TestClient

import spanloom
from benchmarks._common import prose, report, scratch_folder
from spanloom.adapter import OpenSpan, open_span
from spanloom_server import create_app


def add_steps(root: OpenSpan, count: int) -> None:
    for item in range(count):
        node = open_span("node", f"step {item % 5}", parent=root, attrs={"step": item})
        call = open_span("model", "gpt-5", parent=node, input=prose(100))
        call.end(output=prose(100), model="gpt-5", usage=spanloom.Usage(500, 50))
        open_span("tool", "save", parent=node, input={"item": item}).end(output="saved")
        node.end()
        if item % 1000 == 0:
            spanloom.flush(60)
    spanloom.flush(60)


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
