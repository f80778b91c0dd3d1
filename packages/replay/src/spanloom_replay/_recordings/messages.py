"""Hold each message once. Every request repeats the conversation, so copies grow quadratically."""

from typing import Any

import msgspec

from spanloom_clients.traffic import Exchange

_CONVERSATIONS = ("messages", "input", "contents")
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


class MessagePool:
    def __init__(self) -> None:
        self._parsed: dict[bytes, Any] = {}
        self._stored: dict[int, tuple[Any, Any]] = {}
        """By a message's id: the message, which keeps that id taken, and its stored form."""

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
        if name not in _CONVERSATIONS or memoryview(raw)[:1] != b"[":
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
            name: value
            for name, value in request.items()
            if name in _CONVERSATIONS and type(value) is list and set(map(type, value)) == {dict}
        }
        settings = {name: value for name, value in request.items() if name not in conversations}
        stored = _as_stored(settings)
        for name, messages in conversations.items():
            for message in messages:
                if id(message) not in self._stored:
                    self._stored[id(message)] = message, _as_stored({name: [message]})[name][0]
            stored[name] = [self._stored[id(message)][1] for message in messages]
        return stored


def _as_stored(request: dict[str, Any]) -> dict[str, Any]:
    return dict(Exchange(method="", url="", request=request).stored_request())
