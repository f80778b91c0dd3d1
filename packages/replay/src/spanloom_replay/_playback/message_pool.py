"""Hold each message once. Every request repeats the conversation, so copies grow quadratically."""

from typing import Any

import msgspec

from spanloom.traffic import Exchange

_CONVERSATIONS = ("messages", "input", "contents")
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


class MessagePool:
    """The messages of a replay's requests, each parsed and masked once."""

    def __init__(self) -> None:
        self._parsed: dict[bytes, Any] = {}
        self._stored: dict[int, Any] = {}
        """The stored form of each message, by the message's id."""
        self._originals: list[Any] = []
        """Those messages, so that their ids stay taken."""

    def compact(self, exchange: Exchange) -> Exchange:
        """Return a copy whose request shares its messages with the others, and that has no body."""
        if exchange.body_type.startswith("multipart/"):
            return exchange
        try:
            fields = _split_object(exchange.body)
            request = {name: self._parse(name, raw) for name, raw in fields.items()}
        except (msgspec.DecodeError, ValueError, RecursionError):
            return exchange
        return msgspec.structs.replace(exchange, request=request, body=b"")

    def _parse(self, name: str, raw: msgspec.Raw) -> Any:
        if name not in _CONVERSATIONS or memoryview(raw)[0] != ord("["):
            return self._shared(bytes(raw))
        return [self._shared(text) for text in map(bytes, _split_list(raw))]

    def _shared(self, text: bytes) -> Any:
        value = self._parsed.get(text)
        if value is None:
            value = self._parsed[text] = msgspec.json.decode(text)
        return value

    def stored_request(self, exchange: Exchange) -> Any:
        """Return `exchange.stored_request()`, having masked only the messages that are new."""
        request = exchange.read_body()
        if not isinstance(request, dict):
            return exchange.stored_request()
        conversations = {
            name: request[name] for name in _CONVERSATIONS if _is_conversation(request.get(name))
        }
        settings = {name: value for name, value in request.items() if name not in conversations}
        stored = _as_stored(settings)
        for name, messages in conversations.items():
            stored[name] = self._stored_messages(name, messages)
        return stored

    def _stored_messages(self, name: str, messages: list[Any]) -> list[Any]:
        found = list(map(self._stored.get, map(id, messages)))
        for place in [place for place, stored in enumerate(found) if stored is None]:
            message = messages[place]
            [stored] = _as_stored({name: [dict(message)]})[name]
            # Equal messages become one object, which a comparison need not look into.
            found[place] = self._shared(msgspec.json.encode(stored, order="sorted"))
            self._stored[id(message)] = found[place]
            self._originals.append(message)
        return found


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and all(issubclass(cls, dict) for cls in set(map(type, value)))


def _as_stored(request: dict[str, Any]) -> dict[str, Any]:
    return dict(Exchange(method="", url="", request=request).stored_request())
