"""OpenAI Chat Completions and the older Completions, as Azure and other hosts serve them too."""

from typing import Any

from spanloom._calls.providers import finish_reasons, openai_usage
from spanloom._calls.providers.data import Fields, append, fields, objects, text
from spanloom._calls.providers.messages import MESSAGES
from spanloom._calls.providers.openai_usage import place
from spanloom._calls.providers.reader import Reader, Reply

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")
_NO_USAGE = 'the reply reported no usage; for a stream, pass stream_options={"include_usage": True}'


def _read_prompts(request: Fields) -> Any:
    prompt = request.get("prompt")
    prompts = prompt if isinstance(prompt, list) else [prompt]
    return MESSAGES.wrap({"role": "user", "content": each} for each in prompts if text(each))


def _native_reason(choice: Fields) -> Any:
    """Gateways turn most reasons into `stop`. OpenRouter and LiteLLM pass the provider's on."""
    holder = fields(choice.get("provider_specific_fields")) | choice
    return holder.get("native_finish_reason")


def _read_reply(body: Fields, request: Fields) -> Reply:
    reply, choices = openai_usage.read(body), objects(body.get("choices"))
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
            choice = choices.setdefault(place(piece), {"message": {}})
            choice["finish_reason"] = piece.get("finish_reason") or choice.get("finish_reason")
            choice["native_finish_reason"] = _native_reason(piece) or _native_reason(choice)
            # Moonshot puts the usage in the last choice.
            body["usage"] = body.get("usage") or piece.get("usage")
            delta = fields(piece.get("delta")) or {"content": piece.get("text")}
            _add_delta(choice["message"], delta, calls.setdefault(place(piece), {}))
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
        # Some hosts give every call the same index, and only a new id.
        call_id, known = text(piece.get("id")), calls.get(place(piece))
        if known and call_id and known["id"] not in (None, call_id):
            calls[known["id"]] = calls.pop(place(piece))
        call = calls.setdefault(place(piece), {"id": None, "function": {}})
        named = fields(piece.get("function") or piece.get("custom"))
        call["id"] = call["id"] or call_id
        call["function"]["name"] = call["function"].get("name") or named.get("name")
        append(call["function"], "arguments", named.get("arguments", named.get("input")))


def _has_token(event: Fields) -> bool:
    return any(
        choice.get("text") or any(v for k, v in fields(choice.get("delta")).items() if k != "role")
        for choice in objects(event.get("choices"))
    )


def _asks_for_usage(request: Fields) -> Any:
    return fields(request.get("stream_options")).get("include_usage")


READERS = {
    "chat": Reader(
        content=("messages",),
        read_prompt=lambda request: MESSAGES.wrap(objects(request.get("messages"))),
        read_reply=_read_reply,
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
        read_reply=_read_reply,
        join_stream=_join_stream,
        has_token=_has_token,
        no_usage=_NO_USAGE,
        asks_for_usage=_asks_for_usage,
    ),
}
