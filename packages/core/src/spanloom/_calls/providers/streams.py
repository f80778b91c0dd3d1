"""Cut a streamed reply into its events, and put them together again.

The readers want each event as a JSON object, from `events_in`. A recording wants the frames as they
were sent, from `split`, so that `join` can send them again.
"""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from spanloom._calls.providers.data import Fields, fields, parse_json, text

Frame = tuple[Any, Any]
"""An event's label, and its data: a JSON object, or else text."""
Located = tuple[int, Fields]
"""An event, with the number of bytes up to its end."""
_LocatedFrame = tuple[int, Any, Any]

END_MARKER: Fields = {}
"""Stands for `[DONE]`."""

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SSE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry|):")
_AWS_PRELUDE = 12
_AWS_CHECKSUM = 4
_AWS_STRING = 7
# By a header's type, the bytes of its value. The other types state their length.
_AWS_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def events_in(body: bytes) -> list[Located] | None:
    """Return the events of server-sent events or of an AWS stream. None for any other body."""
    if body[:1] == b"\0":
        return [(end, _aws_event(headers, data)) for end, headers, data in _aws_frames(body)]
    if not _SSE_START.match(body):
        return None
    events = []
    for end, _, data in _sse_frames(body):
        if type(data) is dict:
            if data:
                events.append((end, data))
        elif data.strip() == "[DONE]":
            events.append((end, END_MARKER))
    return events


def json_lines(body: bytes) -> list[Located] | None:
    """Return the events of Ollama's stream, whose first is not `done`. None for a whole reply."""
    events = [(end, data) for end, _, data in _line_frames(body) if isinstance(data, dict)]
    if events and events[0][1].get("done") is False:
        return events
    return None


def split(reply: bytes, content_type: str) -> tuple[str, list[Frame]] | None:
    """Return the name of a reply's framing, and its frames. None if the reply is no stream."""
    if "amazon.eventstream" in content_type:
        return "aws", _without_places(_aws_frames(reply))
    if "event-stream" in content_type or _SSE_START.match(reply):
        return "sse", _without_places(_sse_frames(reply))
    if "ndjson" in content_type:
        return "lines", _without_places(_line_frames(reply))
    if reply[:1] == b"[":
        items = parse_json(reply)
        if isinstance(items, list):
            return "array", [(None, item) for item in items]
    return None


def join(framing: str, frames: list[Frame]) -> bytes:
    """Undo `split`."""
    if framing == "aws":
        return b"".join(_write_aws_frame(*frame) for frame in frames)
    if framing == "array":
        return json.dumps([data for _, data in frames]).encode()
    if framing == "lines":
        return "".join(json.dumps(data) + "\n" for _, data in frames).encode()
    return "".join(_write_sse_frame(*frame) for frame in frames).encode()


def _without_places(frames: Iterator[_LocatedFrame]) -> list[Frame]:
    return [(label, data) for _, label, data in frames]


def _line_frames(body: bytes) -> Iterator[_LocatedFrame]:
    end = 0
    for line in body.splitlines(keepends=True):
        end += len(line)
        data = parse_json(line)
        if data:
            yield end, None, data


def _sse_frames(body: bytes) -> Iterator[_LocatedFrame]:
    """Yield each server-sent event: the offset of its end, its name and its data."""
    stream = body.removeprefix(_BYTE_ORDER_MARK)
    end = len(body) - len(stream)
    name = None
    lines: list[bytes] = []
    for line in stream.splitlines(keepends=True):
        end += len(line)
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if field == b"data":
            lines.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip().decode(errors="replace")
        elif line.isspace():
            if lines:
                yield end, name, _sse_data(lines)
            name = None
            lines = []
    # An event that was left open counts only if it is whole.
    last = _sse_data(lines)
    if isinstance(last, dict) or last == "[DONE]":
        yield end, name, last


def _sse_data(lines: list[bytes]) -> Any:
    data = b"\n".join(lines)
    if data.lstrip()[:1] == b"{":
        parsed = parse_json(data)
        if parsed is not None:
            return parsed
    return data.decode(errors="replace")


def _write_sse_frame(name: str | None, data: Any) -> str:
    if not isinstance(data, str):
        data = json.dumps(data)
    lines = [f"event: {name}\n"] if name else []
    lines += [f"data: {line}\n" for line in data.split("\n")]
    return "".join(lines) + "\n"


def _aws_frames(body: bytes) -> Iterator[_LocatedFrame]:
    """Yield each whole frame of an AWS stream: the offset of its end, its headers and its data."""
    start = 0
    while True:
        size = int.from_bytes(body[start : start + 4])
        frame = body[start : start + size]
        if size < _AWS_PRELUDE + _AWS_CHECKSUM or len(frame) < size:
            return
        start += size
        head_end = _AWS_PRELUDE + int.from_bytes(frame[4:8])
        headers = _aws_headers(frame[_AWS_PRELUDE:head_end])
        data = parse_json(frame[head_end:-_AWS_CHECKSUM]) or {}
        if _is_wrapped(headers):
            data = _unwrapped(fields(data))
        yield start, headers, data


def _aws_headers(head: bytes) -> dict[str, str]:
    """Return a frame's headers that are text."""
    headers = {}
    at = 0
    while at < len(head):
        name = head[at + 1 : at + 1 + head[at]]
        at += 1 + len(name)
        kind = int.from_bytes(head[at : at + 1])
        at += 1
        if kind in _AWS_VALUE_SIZES:
            at += _AWS_VALUE_SIZES[kind]
            continue
        value = head[at + 2 : at + 2 + int.from_bytes(head[at : at + 2])]
        at += 2 + len(value)
        if kind == _AWS_STRING:
            headers[name.decode(errors="replace")] = value.decode(errors="replace")
    return headers


def _is_wrapped(headers: dict[str, str]) -> bool:
    """Whether a frame holds one of the model's own events in base64, as InvokeModel's do."""
    return headers.get(":event-type") == "chunk"


def _unwrapped(chunk: Fields) -> Any:
    try:
        return parse_json(base64.b64decode(text(chunk.get("bytes")) or ""))
    except ValueError:
        return None


def _aws_event(headers: dict[str, str], data: Any) -> Fields:
    """Return a frame as boto3 would give it, with a failure under `error`."""
    if ":exception-type" in headers:
        return {"error": {"type": headers[":exception-type"]} | fields(data)}
    if _is_wrapped(headers):
        return fields(data)
    if ":event-type" in headers:
        return {headers[":event-type"]: fields(data)}
    return {}


def _write_aws_frame(headers: dict[str, str], data: Any) -> bytes:
    payload = json.dumps(data).encode()
    if _is_wrapped(headers):
        payload = json.dumps({"bytes": base64.b64encode(payload).decode()}).encode()
    head = b""
    for name, value in headers.items():
        head += struct.pack(">B", len(name.encode())) + name.encode()
        head += struct.pack(">BH", _AWS_STRING, len(value.encode())) + value.encode()
    size = _AWS_PRELUDE + len(head) + len(payload) + _AWS_CHECKSUM
    prelude = _with_checksum(struct.pack(">II", size, len(head)))
    return _with_checksum(prelude + head + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
