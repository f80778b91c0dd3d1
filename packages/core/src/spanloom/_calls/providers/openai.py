"""OpenAI's Chat Completions, embeddings, images and audio, and the `usage` that they share.

Azure, gateways and most other hosts serve the same routes, and add counts of their own.
"""

from typing import Any

import msgspec

from spanloom._calls.providers import finish_reasons
from spanloom._calls.providers.data import (
    Fields,
    append,
    count,
    fields,
    given,
    objects,
    parse_json,
    text,
)
from spanloom._calls.providers.messages import MESSAGES
from spanloom._calls.providers.reader import Counts, Reader, Reply
from spanloom._schema.span import Usage
from spanloom._values.media import media_part

# What a server on the user's own hardware says of itself in `system_fingerprint`.
_SELF_HOSTED = {"fp_ollama": "ollama", "vllm": "vllm"}

_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")
_CACHE_READS = (
    "cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",  # DeepSeek
    "num_cached_tokens",  # Mistral
    "prompt_token_details.cached_tokens",  # Mistral
    "cached_prompt_text_tokens",  # xAI
)
_WEB_SEARCHES = (
    "server_tool_use.web_search_requests",
    "num_search_queries",  # Perplexity
    "tool_calls_details.search_web.invocation",  # Perplexity
)
_GROUNDINGS = ("web_search_requests", "google_maps_grounding_requests")
_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")
_NO_USAGE = 'the reply reported no usage; for a stream, pass stream_options={"include_usage": True}'

_BASE64_PER_FLOAT = 16 / 3


def read_common(body: Fields) -> Reply:
    """Read what the replies of all these routes have: the id, the model and the usage."""
    usage = fields(fields(body.get("x_groq")).get("usage")) | given(body.get("usage"))
    reply = Reply(
        id=text(body.get("id")),
        model=text(body.get("model")),
        tier=text(body.get("service_tier")),
        provider=_own_server(body),
    )
    if usage:
        read_counts(reply, usage)
    return reply


def _own_server(body: Fields) -> str | None:
    """Name the kind of server, if the reply shows that it runs on the user's own hardware."""
    if "predicted_n" in fields(body.get("timings")):
        return "llamacpp"
    return _SELF_HOSTED.get(str(body.get("system_fingerprint")).partition("-")[0])


def read_counts(reply: Reply, usage: Fields) -> None:
    """Give a reply the tokens and units of a `usage`, under any host's names for them."""
    counts = Counts(usage)
    inputs = next(filter(usage.get, _INPUT_DETAILS), "")
    outputs = next(filter(usage.get, _OUTPUT_DETAILS), "")
    input_tokens = counts.take("prompt_tokens", "input_tokens")
    output_tokens = counts.take("completion_tokens", "output_tokens")
    total = counts.take("total_tokens")
    reads = counts.take(
        f"{inputs}.cached_tokens", *_CACHE_READS, f"{inputs}.cache_read_input_tokens"
    )
    writes = counts.take(
        f"{inputs}.cache_write_tokens",
        f"{inputs}.cache_creation_tokens",
        f"{inputs}.cache_creation_input_tokens",
        "cache_creation_input_tokens",
    )
    reasoning = counts.take(f"{outputs}.reasoning_tokens", "reasoning_tokens")

    # Some hosts count outside the input or output what OpenAI counts within. The total tells.
    beyond = total - input_tokens - output_tokens
    if reasoning and (beyond == reasoning or reasoning > output_tokens):
        output_tokens += reasoning
    elif beyond > 0:
        if beyond == reads + writes or not (input_tokens or output_tokens):
            input_tokens += beyond
        elif "gemini" not in (reply.model or ""):
            reply.units["tokens outside the input and output"] = beyond
        # LiteLLM's total includes what Google's searches retrieved, which is not charged.
        elif not any(map(fields(usage.get(inputs)).get, _GROUNDINGS)):
            output_tokens += beyond
            reasoning += beyond

    # Some clients and gateways fill in zeros for a reply that had no usage.
    if input_tokens or output_tokens:
        reply.usage = Usage(input_tokens, output_tokens, reads, writes, reasoning)
    if counts:
        _read_units(reply, counts, inputs, outputs)


def _read_units(reply: Reply, counts: Counts, inputs: str, outputs: str) -> None:
    """Read the counts that are left. `inputs` and `outputs` name the objects of details."""
    for modality in "audio", "image", "video":
        reply.units[f"input_{modality}_tokens"] = counts.take(f"{inputs}.{modality}_tokens")
        reply.units[f"output_{modality}_tokens"] = counts.take(f"{outputs}.{modality}_tokens")
    for modality in "audio", "image":
        reply.units[f"cache_{modality}_read_tokens"] = counts.take(
            f"{inputs}.cached_tokens_details.{modality}_tokens",
            f"cached_tokens_details.cached_{modality}_tokens",
        )
    reply.units["web_searches"] = counts.take(*_WEB_SEARCHES, f"{inputs}.web_search_requests")
    reply.add_cache_writes(counts.take_cache_lifetimes())
    # These are parts of other counts, at the same rate.
    counts.take(
        "prompt_cache_miss_tokens",
        "requests",
        "cached_tokens_details.cached_text_tokens",
        f"{inputs}.text_tokens",
        f"{inputs}.cached_tokens_details.text_tokens",
        f"{outputs}.text_tokens",
        f"{outputs}.accepted_prediction_tokens",
        f"{outputs}.rejected_prediction_tokens",
    )
    reply.units |= counts.unknown()


def _index(item: Fields) -> int:
    """Return the `index` of a choice or a tool's call in a stream."""
    return count(item.get("index"))


def _read_prompts(request: Fields) -> Any:
    prompt = request.get("prompt")
    prompts = prompt if isinstance(prompt, list) else [prompt]
    return MESSAGES.wrap({"role": "user", "content": each} for each in prompts if text(each))


def _native_reason(choice: Fields) -> Any:
    """Return the provider's own finish reason, where a gateway has turned it into `stop`."""
    holder = fields(choice.get("provider_specific_fields")) | choice
    return holder.get("native_finish_reason")


def _read_chat(body: Fields, request: Fields) -> Reply:
    reply = read_common(body)
    choices = objects(body.get("choices"))
    if choices:
        reply.output = MESSAGES.wrap(
            fields(each.get("message")) or {"content": each.get("text")} for each in choices
        )
        reply.finish_reason = finish_reasons.most_telling(
            reason
            for each in choices
            for reason in (each.get("finish_reason"), _native_reason(each))
        )
    if any(fields(each.get("message")).get("executed_tools") for each in choices):
        reply.missing = "the reply does not say what the tools that Groq ran cost"
    # These models search on every call, for a fee that the usage does not show.
    model = reply.model or ""
    if "-search-preview" in model or "-search-api" in model:
        reply.units["web_searches"] = 1
    return reply


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    body: Fields = {}
    choices: dict[int, Fields] = {}
    calls: dict[int, dict[Any, Fields]] = {}
    for event in events:
        body |= {key: value for key, value in event.items() if value}
        for piece in objects(event.get("choices")):
            choice = choices.setdefault(_index(piece), {"message": {}})
            choice["finish_reason"] = piece.get("finish_reason") or choice.get("finish_reason")
            choice["native_finish_reason"] = _native_reason(piece) or _native_reason(choice)
            # Moonshot puts the usage in the last choice.
            body["usage"] = body.get("usage") or piece.get("usage")
            delta = fields(piece.get("delta")) or {"content": piece.get("text")}
            _add_delta(choice["message"], delta, calls.setdefault(_index(piece), {}))
    for index, choice in choices.items():
        choice["message"] |= {"role": "assistant", "tool_calls": list(calls[index].values())}
    is_whole = bool(choices) and all(choice["finish_reason"] for choice in choices.values())
    return body | {"choices": [choices[index] for index in sorted(choices)]}, is_whole


def _add_delta(message: Fields, delta: Fields, calls: dict[Any, Fields]) -> None:
    for key, value in delta.items():
        if key in _TEXTS:
            append(message, key, value)
        elif key in ("audio", "function_call"):
            for name, piece in fields(value).items():
                append(message.setdefault(key, {}), name, piece)
        elif key in ("images", "executed_tools"):
            message[key] = message.get(key, []) + objects(value)
    for piece in objects(delta.get("tool_calls")):
        _add_call_piece(calls, piece)


def _add_call_piece(calls: dict[Any, Fields], piece: Fields) -> None:
    index = _index(piece)
    call_id = text(piece.get("id"))
    # Some hosts give every call the same index, and only a new id.
    if index in calls and call_id and calls[index]["id"] not in (None, call_id):
        earlier = calls.pop(index)
        calls[earlier["id"]] = earlier
    call = calls.setdefault(index, {"id": None, "function": {}})
    function = fields(piece.get("function") or piece.get("custom"))
    call["id"] = call["id"] or call_id
    call["function"]["name"] = call["function"].get("name") or function.get("name")
    append(call["function"], "arguments", function.get("arguments", function.get("input")))


def _has_token(event: Fields) -> bool:
    return any(
        choice.get("text") or any(v for k, v in fields(choice.get("delta")).items() if k != "role")
        for choice in objects(event.get("choices"))
    )


def _asks_for_usage(request: Fields) -> Any:
    return fields(request.get("stream_options")).get("include_usage")


class _Vector(msgspec.Struct):
    embedding: msgspec.Raw


class _Embeddings(msgspec.Struct):
    data: list[_Vector]
    model: Any = None
    usage: Any = None


def _parse_embeddings(body: bytes) -> Any:
    """Parse a reply, but only the first of its vectors, which are most of its bytes."""
    try:
        found = msgspec.json.decode(body, type=_Embeddings)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return parse_json(body)
    first = [{"embedding": parse_json(bytes(each.embedding))} for each in found.data[:1]]
    return {"data": first * len(found.data), "model": found.model, "usage": found.usage}


def embedded_texts(texts: Any) -> Any:
    """Return the texts of a request for embeddings. Token ids are noted by their number."""
    if not isinstance(texts, list) or not texts:
        return texts
    if type(texts[0]) is int:
        return f"<{len(texts)} token ids>"
    shown = list(map(embedded_texts, texts))
    return shown[0] if len(shown) == 1 else shown


def vectors_note(vectors: list[Any]) -> Fields | None:
    """Describe the vectors of a reply, which are too large to keep."""
    if not vectors:
        return None
    first = vectors[0]
    size = len(first) if isinstance(first, list) else None
    if isinstance(first, str):
        size = int(len(first.rstrip("=")) / _BASE64_PER_FLOAT)
    return {"vectors": len(vectors), "dimensions": size}


def _read_embeddings(body: Fields, request: Fields) -> Reply:
    reply = read_common(body)
    reply.output = vectors_note([each.get("embedding") for each in objects(body.get("data"))])
    return reply


def _read_images(body: Fields, request: Fields) -> Reply:
    reply = read_common(body)
    images = objects(body.get("data"))
    if not images and "b64_json" in body:
        images = [body]
    reply.output = [media_part("image", i.get("b64_json") or i.get("url")) for i in images] or None
    if reply.usage and not fields(body.get("usage")).get("output_tokens_details"):
        reply.units["output_image_tokens"] = reply.usage.output_tokens
    if body.get("svg_usage"):
        reply.missing = "no rate is known for the reply's svg_usage"
    return reply


def _read_speech(body: Fields, request: Fields) -> Reply:
    """Read a reply that may be sound alone. Older models bill the characters that were sent."""
    reply = read_common(body)
    reply.output = media_part("audio", None)
    if reply.usage is None:
        reply.usage = Usage()
        reply.units["input_characters"] = len(text(request.get("input")) or "")
    return reply


def _read_transcription(body: Fields, request: Fields) -> Reply:
    """Read a transcription, which is billed by the token or by the second."""
    usage = fields(body.get("usage"))
    if usage and usage.get("type") != "duration":
        reply = read_common(body)
    else:
        reply = read_common(body | {"usage": None})
        seconds = count(usage.get("seconds", body.get("duration")))
        if seconds:
            reply.usage = Usage()
            reply.units["input_audio_seconds"] = seconds
    reply.output = body.get("text")
    return reply


READERS = {
    "chat": Reader(
        content=("messages",),
        read_prompt=lambda request: MESSAGES.wrap(objects(request.get("messages"))),
        read_reply=_read_chat,
        join_stream=_join_stream,
        has_token=_has_token,
        read_tools=lambda request: request.get("tools") or request.get("functions"),
        is_call=lambda request: "messages" in request or not request,
        no_usage=_NO_USAGE,
        asks_for_usage=_asks_for_usage,
    ),
    "completions": Reader(
        content=("prompt",),
        read_prompt=_read_prompts,
        read_reply=_read_chat,
        join_stream=_join_stream,
        has_token=_has_token,
        no_usage=_NO_USAGE,
        asks_for_usage=_asks_for_usage,
    ),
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
