"""Inline media is recorded as a note of its type and size, unless the app asks to keep it."""

import binascii
import re
import weakref
from collections.abc import Iterable
from typing import Any

from spanloom._values import limits

SHORTEST = 48
"""No shorter text is taken for media. The smallest GIF is about this long."""
_LONG = 1000
"""From this length, how a text begins is enough to tell."""

_DATA_URI = re.compile(r"data:([\w.+/-]{0,100})(?:;[\w=.-]{1,50}){0,4};base64,")
_MIME_TYPE = re.compile(r"[\w.+-]{1,30}/[\w.+-]{1,80}", re.ASCII)
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{1000}")
_WRAPPED_BASE64 = re.compile(r"[A-Za-z0-9+/_=\r\n-]{1000}")
_ONLY_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]+={0,2}\s*")
_TYPE_KEYS = frozenset({"mime_type", "mimeType", "media_type", "mediaType"})
_BASE64_KEYS = frozenset({"data", "base64", "b64_json", "file_data", "bytes"})
# The signatures below, as they begin in base64.
_ENCODED_STARTS = ("iVBORw0KGg", "/9j/", "_9j_", "R0lGOD", "UklGR", "JVBERi0", "SUQz", "T2dnUw")
_MEDIA_STARTS = ("data:", *_ENCODED_STARTS)
_SIGNATURES = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff[\xdb\xe0-\xef\xfe]": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
    rb"(?s)RIFF....WAVE": "audio/wav",
    rb"%PDF-": "application/pdf",
    rb"ID3[\2-\4]\0": "audio/mpeg",
    rb"OggS\0": "audio/ogg",
}


class Media(dict[str, Any]):
    """A media part whose bytes travel beside it, unseen by masking and JSON. Never changed."""

    __slots__ = ("__weakref__", "content", "uncounted")
    content: bytes
    uncounted: int
    """Its size, until a queue has counted it."""


is_kept = False
"""Whether the bytes are kept. `configure` sets it."""
alive: "weakref.WeakValueDictionary[object, Media]" = weakref.WeakValueDictionary()
"""One image passes through many spans, and is decoded and hashed once."""


def _decoded_size(encoded: str, start: int = 0) -> int:
    return (len(encoded) - start) * 3 // 4 - encoded[-2:].count("=")


def _decoded(encoded: str) -> bytes | None:
    """Decode base64 of either alphabet, wrapped or not. None if it is no base64."""
    plain = "".join(encoded.split()).rstrip("=")
    plain = plain.replace("-", "+").replace("_", "/")
    padding = "=" * (-len(plain) % 4)
    try:
        return binascii.a2b_base64(plain + padding, strict_mode=True)
    except ValueError:
        return None


def _type_of(content: bytes) -> str | None:
    """Return the MIME type that the first bytes show."""
    for signature, mime_type in _SIGNATURES.items():
        if re.match(signature, content):
            return mime_type
    return None


def _kept(source: str | bytes, modality: object, mime_type: object) -> Media | None:
    """Make a part that keeps the bytes. None if none are kept, or these are too large or broken."""
    if not is_kept or len(source) > 2 * limits.MAX_MEDIA_BYTES:
        return None
    key = (source, str(modality), str(mime_type))
    media = alive.get(key)
    if media is not None:
        return media
    content = _content_of(source)
    if not content or len(content) > limits.MAX_MEDIA_BYTES:
        return None
    import hashlib

    if not (isinstance(mime_type, str) and _MIME_TYPE.fullmatch(mime_type)):
        mime_type = None
    mime_type = _type_of(content) or mime_type
    media = Media(
        type="media",
        modality=_modality(modality, mime_type),
        mime_type=mime_type,
        bytes=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
    )
    media.content = content
    media.uncounted = len(content) + len(source)
    alive[key] = media
    return media


def _content_of(source: str | bytes) -> bytes | None:
    if isinstance(source, bytes):
        return source
    # A data URI's base64 follows its comma.
    return _decoded(source[source.find(",") + 1 :])


def _modality(stated: object, mime_type: object) -> object:
    for each in stated, str(mime_type).partition("/")[0]:
        if each in ("image", "audio", "video"):
            return each
    return "file"


def in_place_of_text(
    text: str, key: object = None, other_keys: Iterable[object] = ()
) -> Media | str | None:
    """A part or a note for `text`, if that is inline media.

    `key` is the field that holds it, and `other_keys` are the fields beside that one.
    """
    if key not in _BASE64_KEYS and not text.startswith(_MEDIA_STARTS):
        return None
    uri = _DATA_URI.match(text)
    is_long = len(text) > _LONG
    if not is_long and not _ONLY_BASE64.fullmatch(text, uri.end() if uri else 0):
        return None
    if uri:
        note = f"<{uri[1] or 'media'}, {_decoded_size(text, uri.end())} bytes>"
        return _kept(text, None, uri[1]) or note
    if text.startswith(_ENCODED_STARTS) and (not is_long or _WRAPPED_BASE64.match(text)):
        mime_type = _type_of(_decoded(text[:16]) or b"")
        if mime_type:
            return _kept(text, None, mime_type) or f"<{mime_type}, {_decoded_size(text)} bytes>"
    if key not in _BASE64_KEYS:
        return None
    if is_long:
        head = _BASE64.match(text)
        is_media = head is not None and len(set(head[0])) > 2
    else:
        # Short `data` could as well be an id or a hash, unless a type stands beside it.
        is_media = key != "data" or not _TYPE_KEYS.isdisjoint(other_keys)
    return f"<base64, {_decoded_size(text)} bytes>" if is_media else None


def in_place_of_bytes(value: bytes | bytearray | memoryview) -> Media | str:
    """Return a part for bytes that are media to keep, and otherwise a note of their size."""
    if is_kept and type(value) is bytes and _type_of(value):
        media = _kept(value, None, None)
        if media is not None:
            return media
    return f"<binary, {memoryview(value).nbytes} bytes>"


def media_part(modality: str, source: object, mime_type: str | None = None) -> dict[str, Any]:
    """Make the message part for an image, a sound or a file. `source` is a URL, base64 or bytes."""
    part: dict[str, Any] = {"type": "media", "modality": modality, "mime_type": mime_type}
    if isinstance(source, bytes):
        part["bytes"] = len(source)
    elif not isinstance(source, str):
        return part
    elif uri := _DATA_URI.match(source):
        part.update(mime_type=uri[1] or mime_type, bytes=_decoded_size(source, uri.end()))
    elif ":" in source[:20]:
        return part | {"uri": source}
    else:
        part["bytes"] = _decoded_size(source)
    return _kept(source, modality, part["mime_type"]) or part
