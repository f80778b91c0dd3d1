"""Cut a streamed reply into its events, and put them together again."""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from spanloom._calls.providers.data import parse_json

Frame = tuple[Any, Any]
"""An event's label, and its data: a JSON object, or else text."""

_AWS_PRELUDE, _AWS_CHECKSUM, _AWS_STRING = 12, 4, 7
_SSE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry|):")


def split(reply: bytes, content_type: str) -> tuple[str, list[Frame]] | None:
    """The framing and the events. None if the reply is no stream."""
    if "amazon.eventstream" in content_type:
        return "aws", list(_aws_frames(reply))
    if "event-stream" in content_type or _SSE_START.match(reply):
        return "sse", list(_server_sent_events(reply))
    if "ndjson" in content_type:
        return "lines", [(None, data) for data in map(parse_json, reply.splitlines()) if data]
    if reply[:1] == b"[" and isinstance(items := parse_json(reply), list):
        return "array", [(None, item) for item in items]
    return None


def join(framing: str, frames: list[Frame]) -> bytes:
    if framing == "aws":
        return b"".join(_aws_frame(*frame) for frame in frames)
    if framing == "array":
        return json.dumps([data for _, data in frames]).encode()
    if framing == "lines":
        return "".join(json.dumps(data) + "\n" for _, data in frames).encode()
    lines = []
    for name, data in frames:
        text = data if isinstance(data, str) else json.dumps(data)
        lines += [f"event: {name}"] if name else []
        lines += [*(f"data: {line}" for line in text.split("\n")), ""]
    return "".join(line + "\n" for line in lines).encode()


def _server_sent_events(reply: bytes) -> Iterator[Frame]:
    name: str | None = None
    data: list[bytes] = []
    for line in reply.removeprefix(b"\xef\xbb\xbf").splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip().decode(errors="replace")
        elif not line:
            if data:
                yield name, _data(b"\n".join(data))
            name, data = None, []
    # An event that was left open counts only if it is whole.
    if isinstance(last := _data(b"\n".join(data)), dict) or last == "[DONE]":
        yield name, last


def _data(text: bytes) -> Any:
    value = parse_json(text) if text.lstrip()[:1] == b"{" else None
    return text.decode(errors="replace") if value is None else value


def _aws_frames(reply: bytes) -> Iterator[Frame]:
    start = 0
    while (size := int.from_bytes(reply[start : start + 4])) and start + size <= len(reply):
        at, headers = start + _AWS_PRELUDE, {}
        head_end = at + int.from_bytes(reply[start + 4 : start + 8])
        while at < head_end and reply[(name_end := at + 1 + reply[at])] == _AWS_STRING:
            value_end = name_end + 3 + int.from_bytes(reply[name_end + 1 : name_end + 3])
            headers[reply[at + 1 : name_end].decode()] = reply[name_end + 3 : value_end].decode()
            at = value_end
        start += size
        data = parse_json(reply[head_end : start - _AWS_CHECKSUM]) or {}
        # InvokeModel wraps the model's own events.
        is_wrapped = headers.get(":event-type") == "chunk"
        yield headers, parse_json(base64.b64decode(data["bytes"])) if is_wrapped else data


def _aws_frame(headers: dict[str, str], data: Any) -> bytes:
    payload, head = json.dumps(data).encode(), b""
    if headers.get(":event-type") == "chunk":
        payload = json.dumps({"bytes": base64.b64encode(payload).decode()}).encode()
    for name, value in ((name.encode(), value.encode()) for name, value in headers.items()):
        head += bytes([len(name)]) + name + struct.pack(">BH", _AWS_STRING, len(value)) + value
    size = _AWS_PRELUDE + len(head) + len(payload) + _AWS_CHECKSUM
    return _with_checksum(_with_checksum(struct.pack(">II", size, len(head))) + head + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
