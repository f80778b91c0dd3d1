"""A request's body as plain data, and how a conversation is kept in linear room."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from spanloom._calls.providers.data import parse_json
from spanloom._calls.providers.messages import without_credentials
from spanloom._schema.values import Shared
from spanloom._values import limits
from spanloom._values.formats import MessageFormat
from spanloom._values.snapshot import snapshot

_CONVERSATIONS = ("messages", "input", "contents")
# A cache marker moves along the last messages. Those before them stay the same from call to call.
_CHANGING = 4
_SHORTEST_MEDIA = 48
_LONG = 1000
_MEDIA = re.compile(r"data:[\w.+/;=-]{0,200};base64,|[A-Za-z0-9+/_-]{1000}")
_BASE64 = re.compile(r"[\w+/=;,:.-]+")
_MAY_BE_MEDIA = re.compile(rb'"[\w+/=;,:.\\-]{48}')
_MOST_CONTAINERS = 50
_FORM = re.compile("multipart/.*boundary=", re.I)


def read_body(body: bytes, content_type: str) -> Any:
    """Read a body as JSON, a form's fields, or text. A file is known by its hash."""
    if _FORM.match(content_type):
        return _form(body, content_type)
    value = parse_json(body)
    if value is None:
        return _text_or_hash(body)
    return value


def _form(body: bytes, content_type: str) -> dict[str, Any]:
    # The parser is slow to import, and only a recording reads forms.
    from spanloom._calls.exchanges.forms import fields_in

    found: dict[str, list[str]] = {}
    for name, content, is_file in fields_in(body, content_type):
        value = _hashed("file", content) if is_file else _text_or_hash(content)
        found.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _text_or_hash(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeError:
        return _hashed("file", content)


def _hashed(kind: str, content: bytes) -> str:
    return f"<{kind} of {len(content)} bytes, SHA-256 {hashlib.sha256(content).hexdigest()[:16]}>"


def _without_media(value: Any, key: str = "", other_keys: Iterable[str] = ()) -> Any:
    """Put a hash in the place of each piece of media, so that a replay can tell them apart."""
    if isinstance(value, dict):
        return {name: _without_media(item, name, value) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_media, value))
    if type(value) is str and len(value) >= _SHORTEST_MEDIA and _is_media(value, key, other_keys):
        return _hashed("base64", value.encode())
    return value


def _is_media(text: str, key: str, other_keys: Iterable[str]) -> bool:
    if len(text) > _LONG:
        return bool(_MEDIA.match(text) and _BASE64.fullmatch(text))
    if not _BASE64.fullmatch(text):
        return False
    # A short text is media if a span would leave it out.
    return bool(snapshot(dict.fromkeys(other_keys) | {key: text})[key] != text)


def is_ordinary(text: bytes) -> bool:
    """Whether JSON is too small and too shallow for any limit on a value to cut it."""
    return len(text) < limits.MAX_ITEMS and text.count(b"{") + text.count(b"[") < _MOST_CONTAINERS


def _read_message(raw: msgspec.Raw) -> Any:
    text = bytes(raw)
    message = parse_json(text)
    if not isinstance(message, dict):
        return {"unreadable": message}
    if is_ordinary(text) and not _MAY_BE_MEDIA.search(text):
        return Shared(message)
    return _without_media(message)


_MESSAGES = MessageFormat(_without_media)
_TOOLS = MessageFormat(without_credentials)
_SENT_MESSAGES = MessageFormat(_read_message, key=bytes)
_SENT_TOOLS = MessageFormat(lambda raw: without_credentials(parse_json(bytes(raw))), key=bytes)


def split(request: Any) -> tuple[Any, dict[str, list[object]]]:
    """Return the settings, and the lists that recur from call to call, in parts for `snapshot`.

    The items of such a list may still be JSON text.
    """
    if not isinstance(request, dict):
        return _without_media(request), {}
    settings = {}
    lists = {}
    for key, value in request.items():
        kinds = set(map(type, value)) if type(value) is list else None
        is_text = kinds == {msgspec.Raw}
        if not (is_text or kinds == {dict}):
            settings[key] = value
        elif key == "tools":
            lists[key] = [(_SENT_TOOLS if is_text else _TOOLS).wrap(value)]
        elif key in _CONVERSATIONS:
            messages = _SENT_MESSAGES if is_text else _MESSAGES
            parts = value[:-_CHANGING], value[-_CHANGING:]
            lists[key] = [messages.wrap(part) for part in parts if part]
        else:
            settings[key] = value
    return _without_media(without_credentials(settings)), lists


def join(settings: Any, lists: dict[str, list[list[Any]]]) -> Any:
    """Put a request together from the two parts that `split` gave."""
    whole = {key: [item for part in parts for item in part] for key, parts in lists.items()}
    return settings | whole if whole else settings
