"""A form's stored fields, which a replay compares with those of older recordings."""

import hashlib

import httpx
import pytest

from spanloom.traffic import Exchange

EMAIL = b"Content-Type: multipart/mixed; boundary=x\r\n\r\n--x\r\n\r\nHi\r\n--x--\r\n"


@pytest.mark.parametrize("content", [b"", b"\r", b"a\n", b"\r\n\r\n", bytes(range(256)), EMAIL])
@pytest.mark.parametrize(
    "mime_type", ["audio/wav", "message/rfc822", "multipart/mixed; boundary=x"]
)
def test_a_file_is_known_by_the_hash_of_exactly_its_bytes(content, mime_type):
    file = "größe.bin", content, mime_type, {"Content-Transfer-Encoding": "base64"}
    fields = {"prompt": "één\ntwee", "include[]": ["a", "b"]}
    request = httpx.Request("POST", "http://127.0.0.1", data=fields, files={"file": file})
    body_type = request.headers["content-type"]
    exchange = Exchange(method="POST", url="", body=request.read(), body_type=body_type)
    digest = hashlib.sha256(content).hexdigest()[:16]
    stored = f"<file of {len(content)} bytes, SHA-256 {digest}>"
    assert exchange.read_body() == fields | {"file": stored}
