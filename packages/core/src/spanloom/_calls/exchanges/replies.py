"""A reply as plain data that can be masked, searched and scrubbed, and back.

A stream spells its texts out in pieces, which split a secret anywhere. So each text is kept whole,
beside the lengths of its pieces, and a series of events that differ in nothing else is kept once.
"""

import base64
import functools
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from spanloom._calls.providers import streams
from spanloom._calls.providers.data import Fields, parse_json
from spanloom._calls.providers.messages import without_credentials
from spanloom._privacy.masker import masker_for

_PIECE = "<piece of text>"
_HOLDERS = ("delta", "choices", "candidates", "message", "contentBlockDelta")
_TEXTS = frozenset(
    """delta text content thinking partial_json refusal reasoning reasoning_content arguments input
    transcript response generation outputText completion summary""".split()  # noqa: SIM905
)
_PLACES = ("type", "index", "output_index", "content_index", "summary_index", "contentBlockIndex")
_PADDING = ("obfuscation", "p")
_NUMBER = "sequence_number"
_LOGPROBS = re.compile(rb'"logprobs(?:Result)?":\s*(?:\{|\[\s*\{)')
_LONGEST_STRING = 1_000_000


def pack(reply: bytes, content_type: str) -> Fields:
    """Turn a reply into plain data."""
    packed = _pack(reply, content_type)
    # These spell the text out once more, token by token.
    if _LOGPROBS.search(reply) and masker_for(credentials=True).value(packed) != packed:
        _drop_logprobs(packed)
    return packed


def _pack(reply: bytes, content_type: str) -> Fields:
    stream = streams.split(reply, content_type)
    if stream is not None:
        framing, frames = stream
        return {"framing": framing, **_pack_events(frames)}
    value = parse_json(reply)
    if value is not None:
        _pack_echo(value)
        return {"json": value}
    try:
        return {"text": reply.decode()}
    except UnicodeError:
        text = base64.b64encode(reply).decode()
        starts = range(0, len(text), _LONGEST_STRING)
        return {"binary": [text[start : start + _LONGEST_STRING] for start in starts]}


def unpack(packed: Fields) -> bytes:
    """Turn what `pack` made into a reply that a client reads as it did the first."""
    if "framing" in packed:
        return streams.join(packed["framing"], list(_unpack_events(packed)))
    if "json" in packed:
        return json.dumps(_with_echo(packed["json"])).encode()
    if "binary" in packed:
        return base64.b64decode("".join(packed["binary"]))
    return str(packed["text"]).encode()


def _pack_echo(response: Any) -> None:
    """Turn the tools that a Responses reply repeats into text, which a store keeps once."""
    if type(response) is dict and response.get("tools"):
        response["tools"] = {"json": _tools_as_text(msgspec.json.encode(response["tools"]))}


@functools.lru_cache(maxsize=16)
def _tools_as_text(tools: bytes) -> str:
    return json.dumps(without_credentials(parse_json(tools)), ensure_ascii=False)


def _with_echo(response: Any) -> Any:
    match response:
        case {"tools": {"json": str(tools)}}:
            return response | {"tools": parse_json(tools) or []}
    return response


def _pack_events(frames: list[streams.Frame]) -> Fields:
    """Take the pieces of text out of a stream's events, and count the events that repeat."""
    texts: dict[object, tuple[int, list[str]]] = {}
    series: list[Fields] = []

    def take_pieces(holder: Any, path: tuple[object, ...], keys: Any = None) -> None:
        if type(holder) is list:
            for item in holder:
                take_pieces(item, path)
        elif type(holder) is dict:
            path += (str(holder.get("index")), "thought" in holder)
            for key, item in holder.items():
                if type(item) is str and item and key in _TEXTS:
                    number, pieces = texts.setdefault((path, key), (len(texts), []))
                    pieces.append(item)
                    holder[key] = {_PIECE: number}
                elif type(item) in (dict, list) and (keys is None or key in keys):
                    take_pieces(item, (*path, key))

    for position, (label, data) in enumerate(frames):
        if type(data) is dict:
            for key in _PADDING:
                data.pop(key, None)
            if type(data.get(_NUMBER)) is int:
                data[_NUMBER] -= position
            _pack_echo(data.get("response"))
            take_pieces(data, (str(list(map(data.get, _PLACES))),), _HOLDERS)
        if series and series[-1]["data"] == data and series[-1]["label"] == label:
            series[-1]["times"] += 1
        else:
            series.append({"label": label, "data": data, "times": 1})
    return {
        "events": series,
        "texts": ["".join(pieces) for _, pieces in texts.values()],
        "lengths": [" ".join(str(len(piece)) for piece in pieces) for _, pieces in texts.values()],
    }


def _unpack_events(packed: Fields) -> Iterator[streams.Frame]:
    pieces = [_cut(*each) for each in zip(packed["texts"], packed["lengths"], strict=True)]

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(filled, value))
        if not isinstance(value, dict):
            return value
        if _PIECE in value:
            return next(pieces[value[_PIECE]], "")
        return {key: filled(item) for key, item in value.items()}

    events = (event for event in packed["events"] for _ in range(event["times"]))
    for position, event in enumerate(events):
        data = filled(event["data"])
        if isinstance(data, dict):
            if type(data.get(_NUMBER)) is int:
                data[_NUMBER] += position
            if "response" in data:
                data["response"] = _with_echo(data["response"])
        yield event["label"], data


def _cut(text: str, lengths: str) -> Iterator[str]:
    """Cut a text into its pieces. Masking may have changed it, so the last is all the rest."""
    start = 0
    for length in lengths.split()[:-1]:
        end = start + (int(length) if length.isdecimal() else 0)
        yield text[start:end]
        start = end
    yield text[start:]


def _drop_logprobs(value: Any) -> None:
    if isinstance(value, dict):
        value.update({key: None for key in ("logprobs", "logprobsResult") if value.get(key)})
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _drop_logprobs(item)
