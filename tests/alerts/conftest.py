import http.server
import json
import threading

import pytest


class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_down = self.path in self.server.down
        if not is_down:
            self.server.messages.append(body | {"path": self.path})
            self.server.has_message.set()
        self.send_response(500 if is_down else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hook():
    """A webhook that keeps its `messages`, and fails at the paths that are `down`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.url = f"json://127.0.0.1:{server.server_port}"
        server.messages = []
        server.down = set()
        server.has_message = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
