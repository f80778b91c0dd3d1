"""OpenAI's embeddings, images, speech and transcription."""

from typing import Any

import msgspec

from spanloom._calls.providers import openai_usage
from spanloom._calls.providers.data import Fields, count, fields, objects, parse_json, text
from spanloom._calls.providers.reader import Reader, Reply
from spanloom._schema.span import Usage
from spanloom._values.media import media_part

_BASE64_PER_FLOAT = 16 / 3


class _Vector(msgspec.Struct):
    embedding: msgspec.Raw


class _Embeddings(msgspec.Struct):
    data: list[_Vector]
    model: Any = None
    usage: Any = None


def _parse_embeddings(body: bytes) -> Any:
    """The vectors are most of the reply, and only the first is looked at."""
    try:
        found = msgspec.json.decode(body, type=_Embeddings)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return parse_json(body)
    first = [{"embedding": parse_json(bytes(each.embedding))} for each in found.data[:1]]
    return {"data": first * len(found.data), "model": found.model, "usage": found.usage}


def embedded_texts(texts: Any) -> Any:
    """LangChain sends token ids, which are noted by their number."""
    if not isinstance(texts, list) or not texts:
        return texts
    if type(texts[0]) is int:
        return f"<{len(texts)} token ids>"
    shown = list(map(embedded_texts, texts))
    return shown[0] if len(shown) == 1 else shown


def vectors_note(vectors: list[Any]) -> Fields | None:
    if not vectors:
        return None
    first = vectors[0]
    size = len(first) if isinstance(first, list) else None
    if isinstance(first, str):
        size = int(len(first.rstrip("=")) / _BASE64_PER_FLOAT)
    return {"vectors": len(vectors), "dimensions": size}


def _read_embeddings(body: Fields, request: Fields) -> Reply:
    reply = openai_usage.read(body)
    reply.output = vectors_note([each.get("embedding") for each in objects(body.get("data"))])
    return reply


def _read_images(body: Fields, request: Fields) -> Reply:
    reply = openai_usage.read(body)
    images = objects(body.get("data")) or [body] * ("b64_json" in body)
    reply.output = [media_part("image", i.get("b64_json") or i.get("url")) for i in images] or None
    if reply.usage and not fields(body.get("usage")).get("output_tokens_details"):
        reply.units["output_image_tokens"] = reply.usage.output_tokens
    if body.get("svg_usage"):
        reply.missing = "no rate is known for the reply's svg_usage"
    return reply


def _read_speech(body: Fields, request: Fields) -> Reply:
    """Most replies are sound alone. The older models bill the characters that were sent."""
    reply = openai_usage.read(body)
    reply.output = media_part("audio", None)
    if reply.usage is None:
        reply.usage = Usage()
        reply.units["input_characters"] = len(text(request.get("input")) or "")
    return reply


def _read_transcription(body: Fields, request: Fields) -> Reply:
    told = fields(body.get("usage"))
    by_time = told.get("type") == "duration" or not told
    reply = openai_usage.read(body | {"usage": None} if by_time else body)
    reply.output = body.get("text")
    if by_time and (seconds := count(told.get("seconds", body.get("duration")))):
        reply.usage, reply.units["input_audio_seconds"] = Usage(), seconds
    return reply


READERS = {
    "embeddings": Reader(
        content=("input",),
        read_prompt=lambda request: embedded_texts(request.get("input")),
        read_reply=_read_embeddings,
        parse=_parse_embeddings,
        operation="embeddings",
    ),
    "images": Reader(
        content=("prompt", "image", "images", "mask"),
        read_prompt=lambda request: request.get("prompt"),
        read_reply=_read_images,
        is_call=lambda request: "prompt" in request or "image" in request,
        operation="image_generation",
    ),
    "speech": Reader(
        content=("input",),
        read_prompt=lambda request: request.get("input"),
        read_reply=_read_speech,
        operation="speech",
    ),
    "transcription": Reader(
        content=("file",),
        read_prompt=lambda request: media_part("audio", None),
        read_reply=_read_transcription,
        operation="transcription",
        no_usage='the reply reported no usage; response_format="json" has it',
    ),
}
