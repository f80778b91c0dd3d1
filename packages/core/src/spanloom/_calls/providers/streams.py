"""Cut a streamed reply into its events."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from spanloom._calls.providers.data import Fields, fields, parse_json, text

Located = tuple[int, Fields]
"""An event, with the number of bytes up to its end."""

END_MARKER: Fields = {}
"""Stands for `[DONE]`."""

_AWS_PRELUDE, _AWS_CHECKSUM = 12, 4
_AWS_KIND = re.compile(rb":(event|exception)-type\x07..([A-Za-z]+)", re.S)


def events_in(body: bytes) -> list[Located] | None:
    """None if the body is no stream."""
    if body[:1] == b"\0":
        return list(_aws_events(body))
    head = body[:200].removeprefix(b"\xef\xbb\xbf").lstrip()
    if head.startswith((b"data:", b"event:", b":", b"id:", b"retry:")):
        return list(_server_sent_events(body))
    return None


def json_lines(body: bytes) -> list[Located] | None:
    """Ollama's streams, whose events say that they are not `done`."""
    events, end = [], 0
    for line in body.splitlines(keepends=True):
        end += len(line)
        if event := fields(parse_json(line)):
            events.append((end, event))
    return events if events and events[0][1].get("done") is False else None


def _server_sent_events(body: bytes) -> Iterator[Located]:
    data: list[bytes] = []
    end = 0
    # The extra line ends an event that the stream left open.
    for line in (*body.splitlines(keepends=True), b""):
        end += len(line)
        if (line := line.removeprefix(b"\xef\xbb\xbf")).startswith(b"data:"):
            data.append(line[5:])
        elif data and not line.strip():
            if data[0].strip() == b"[DONE]":
                yield end, END_MARKER
            elif event := fields(parse_json(b"".join(data))):
                yield end, event
            data = []


def _aws_events(body: bytes) -> Iterator[Located]:
    start = 0
    while (size := int.from_bytes(body[start : start + 4])) and start + size <= len(body):
        head_end = start + _AWS_PRELUDE + int.from_bytes(body[start + 4 : start + 8])
        kind = _AWS_KIND.search(body, start + _AWS_PRELUDE, head_end)
        start += size
        if kind:
            payload = fields(parse_json(body[head_end : start - _AWS_CHECKSUM]))
            yield start, _aws_event(kind[1] == b"exception", kind[2].decode(), payload)


def _aws_event(failed: bool, kind: str, payload: Fields) -> dict[str, Any]:
    if failed:
        return {"error": {"type": kind} | payload}
    # InvokeModel wraps the model's own events.
    if kind == "chunk":
        try:
            return fields(parse_json(base64.b64decode(text(payload.get("bytes")) or "")))
        except ValueError:
            return {}
    return {kind: payload}
