"""Stands in for the peers' servers, on loopback. It takes anything, and counts the bytes."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

received = Counter[str]()
"""Bytes of request bodies, by the first part of the path."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def _answer(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        # LangSmith's hosted service allows compression, so this does too.
        self._answer(b'{"instance_flags": {"zstd_compression_enabled": true}}')

    def do_POST(self) -> None:
        sender = self.path.split("/")[1]
        received[sender] += len(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(b"")

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


@contextlib.contextmanager
def running_receiver() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
