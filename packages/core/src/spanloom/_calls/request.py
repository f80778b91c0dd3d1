"""A model call's request, parsed no further than each thread needs."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from spanloom._calls.http.attempts import Request
from spanloom._calls.providers.call import ModelCall
from spanloom._calls.providers.data import Fields, fields, parse_json
from spanloom._values.formats import MessageFormat
from spanloom._values.message_cache import MessageCache

# These grow with a conversation, or recur in each of its calls.
_LISTS = ("messages", "input", "contents", "tools")
_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_PARSED = MessageFormat(parse_json)


class ModelRequest:
    """Holds a request's bytes. Its messages stay unparsed until `model_call` is asked for."""

    def __init__(self, api: str, request: Request) -> None:
        self.api = api
        self.body = request.body
        self.size = len(request.body)
        self._url = request.url
        self._fields = _outline_of(request.body)
        self.outline = ModelCall(api, self._fields, request.url, request.headers)
        """Knows the request's model and settings, but none of its messages or tools."""

    @property
    def is_background(self) -> bool:
        """Whether it asks for a response that is fetched later."""
        return bool(self._fields.get("background"))

    def parsed(self, cache: MessageCache) -> Fields:
        """Return the whole body. A message that `cache` has seen is not parsed again."""
        return self._fields | self._lists(cache)

    def model_call(self, cache: MessageCache) -> ModelCall:
        """Return a new reader for the whole request and its reply."""
        return ModelCall(self.api, self.outline.request | self._lists(cache), self._url)

    def _lists(self, cache: MessageCache) -> Fields:
        return {
            name: _parse_items(value, cache)
            for name, value in self._fields.items()
            if type(value) is msgspec.Raw
        }


def _outline_of(body: bytes | Mapping[str, Any]) -> Fields:
    """Parse a body, except for its lists of messages and tools."""
    if not isinstance(body, bytes):
        return dict(body)
    try:
        pieces = _split_object(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return fields(parse_json(body))
    outline: Fields = {}
    for name, piece in pieces.items():
        if name in _LISTS and _LIST_OF_OBJECTS.match(piece):
            outline[name] = piece
        else:
            outline[name] = parse_json(bytes(piece))
    return outline


def _parse_items(items: msgspec.Raw, cache: MessageCache) -> list[Any]:
    known = cache[_PARSED]
    parsed = []
    for text in map(bytes, _split_list(items)):
        item = known.get(text)
        if item is None:
            item = parse_json(text)
            cache.add(_PARSED, text, item, 2 * len(text))
        parsed.append(item)
    return parsed
