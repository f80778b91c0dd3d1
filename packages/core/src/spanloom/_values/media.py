"""Inline media is recorded as a note of its type and size."""

import re
from typing import Any

_DATA_URI = re.compile(r"data:([\w.+/-]{0,100})(?:;[\w=.-]{1,50}){0,4};base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{1000}")
_BASE64_KEYS = frozenset({"data", "base64", "b64_json", "file_data", "bytes"})


def _decoded_size(encoded: str, start: int = 0) -> int:
    return (len(encoded) - start) * 3 // 4 - encoded[-2:].count("=")


def media_note(text: str, key: object = None) -> str | None:
    """A note in place of `text`, if that is inline media. `key` is the field that holds it."""
    if uri := _DATA_URI.match(text):
        return f"<{uri[1] or 'media'}, {_decoded_size(text, uri.end())} bytes>"
    if key in _BASE64_KEYS and (head := _BASE64.match(text)) and len(set(head[0])) > 2:
        return f"<base64, {_decoded_size(text)} bytes>"
    return None


def media_part(modality: str, source: object, mime_type: str | None = None) -> dict[str, Any]:
    """The message part for an image, a sound or a file. `source` is a URL, base64 or bytes."""
    part: dict[str, Any] = {"type": "media", "modality": modality, "mime_type": mime_type}
    if isinstance(source, bytes):
        part["bytes"] = len(source)
    elif isinstance(source, str):
        if uri := _DATA_URI.match(source):
            part.update(mime_type=uri[1] or mime_type, bytes=_decoded_size(source, uri.end()))
        elif ":" in source[:20]:
            part["uri"] = source
        else:
            part["bytes"] = _decoded_size(source)
    return part
