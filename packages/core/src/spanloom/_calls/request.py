"""A model call's request, parsed no further than each thread needs."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from spanloom._calls.http.attempts import Request
from spanloom._calls.providers.data import Fields, fields, parse_json
from spanloom._calls.providers.model_call import ModelCall
from spanloom._values.formats import MessageCache, MessageFormat

# These grow with a conversation, or recur in each of its calls.
_LISTS = ("messages", "input", "contents", "tools")
_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_parse = msgspec.json.Decoder().decode
_CACHE_MARKER = b'"cache'
_PARSED = MessageFormat(parse_json)


class ModelRequest:
    """Holds a request's bytes. Its messages stay JSON text until someone needs them."""

    def __init__(self, api: str, request: Request) -> None:
        self.api = api
        self.body = request.body
        self.size = len(request.body)
        self._url = request.url
        self.fields = _outline_of(request.body)
        """The body, with its lists of messages and tools as `msgspec.Raw`."""
        self.outline = ModelCall(api, self.fields, request.url, request.headers)
        """Knows the request's model and settings, but none of its messages or tools."""

    @property
    def is_background(self) -> bool:
        """Whether it asks for a response that is fetched later."""
        return bool(self.fields.get("background"))

    def split(self) -> Fields:
        """Return the body, with each of its messages and tools as JSON text."""
        return self.fields | {name: _split_list(items) for name, items in self._lists(_LISTS)}

    def parsed(self, cache: MessageCache) -> Fields:
        """Return the whole body. A message that `cache` has seen is not parsed again."""
        return self.fields | self._parsed_lists(_LISTS, cache)

    def prompt_reader(self, cache: MessageCache) -> ModelCall:
        """Return a new reader that knows the whole request."""
        request = self.outline.request | self._parsed_lists(_LISTS, cache)
        return ModelCall(self.api, request, self._url)

    def reply_reader(self, cache: MessageCache) -> ModelCall:
        """Return a new reader for the reply. The messages bear on that only by cache markers."""
        if isinstance(self.body, bytes) and _CACHE_MARKER in self.body:
            return self.prompt_reader(cache)
        request = self.outline.request | self._parsed_lists(("tools",), cache)
        return ModelCall(self.api, request, self._url)

    def _lists(self, names: tuple[str, ...]) -> list[tuple[str, msgspec.Raw]]:
        fields = self.fields
        return [(name, fields[name]) for name in names if type(fields.get(name)) is msgspec.Raw]

    def _parsed_lists(self, names: tuple[str, ...], cache: MessageCache) -> Fields:
        return {name: _parse_items(items, cache) for name, items in self._lists(names)}


def _outline_of(body: bytes | Mapping[str, Any]) -> Fields:
    """Parse a body, except for its lists of messages and tools."""
    if not isinstance(body, bytes):
        return dict(body)
    try:
        outline: Fields = _split_object(body)
        for name, piece in outline.items():
            if name not in _LISTS or not _LIST_OF_OBJECTS.match(piece):
                outline[name] = _parse(piece)
    except (ValueError, RecursionError, msgspec.DecodeError):
        # Python's own encoder writes some things that only its own decoder takes.
        return fields(parse_json(body))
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
