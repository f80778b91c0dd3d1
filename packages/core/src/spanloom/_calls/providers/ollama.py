"""Ollama's own API: chat, generate and embed."""

from typing import Any

from spanloom._calls.providers import openai, streams
from spanloom._calls.providers.data import Fields, append, count, fields, objects, text
from spanloom._calls.providers.messages import MESSAGES, system_message
from spanloom._calls.providers.openai import embedded_texts, vectors_note
from spanloom._calls.providers.reader import Reader, Reply
from spanloom._schema.span import Usage


def _as_openai(message: Fields) -> Fields:
    images = message.get("images")
    blocks = [{"type": "image", "data": each} for each in images] if type(images) is list else []
    return message | {"reasoning": message.get("thinking"), "images": blocks}


def _read_prompt(request: Fields) -> Any:
    messages = objects(request.get("messages"))
    if not messages:
        messages = [
            {"role": "user", "content": request.get("prompt"), "images": request.get("images")}
        ]
    return MESSAGES.wrap(map(_as_openai, system_message(request.get("system")) + messages))


def _counted(body: Fields) -> Reply:
    reply = Reply(model=text(body.get("model")), finish_reason=text(body.get("done_reason")))
    input_tokens = count(body.get("prompt_eval_count"))
    output_tokens = count(body.get("eval_count"))
    if input_tokens or output_tokens:
        reply.usage = Usage(input_tokens, output_tokens)
    # An app's own server may have the same paths.
    if reply.usage or "done" in body or "embedding" in body:
        reply.provider = "ollama"
    return reply


def _message_in(body: Fields) -> Fields:
    generated = {"content": body.get("response"), "thinking": body.get("thinking")}
    return fields(body.get("message")) or generated


def _read_reply(body: Fields, request: Fields) -> Reply:
    reply = _counted(body)
    reply.output = MESSAGES.wrap([_as_openai(_message_in(body))]) if reply.provider else None
    return reply


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    message: Fields = {"role": "assistant", "tool_calls": []}
    for piece in map(_message_in, events):
        append(message, "content", piece.get("content"))
        append(message, "thinking", piece.get("thinking"))
        message["tool_calls"] += objects(piece.get("tool_calls"))
    last = events[-1] if events else {}
    return last | {"message": message}, last.get("done") is not False


def _read_embeddings(body: Fields, request: Fields) -> Reply:
    # Open WebUI answers on the same path in OpenAI's format.
    if "data" in body:
        return openai.READERS["embeddings"].read_reply(body, request)
    reply = _counted(body)
    vectors = [body["embedding"]] if "embedding" in body else body.get("embeddings")
    reply.output = vectors_note(vectors) if isinstance(vectors, list) else None
    return reply


READERS = {
    "ollama": Reader(
        content=("messages", "prompt", "system", "images", "context"),
        read_prompt=_read_prompt,
        read_reply=_read_reply,
        split_stream=streams.json_lines,
        join_stream=_join_stream,
        # Without a prompt, the request only loads the model.
        is_call=lambda asked: asked.get("model") and (asked.get("messages") or asked.get("prompt")),
    ),
    "ollama-embeddings": Reader(
        content=("input", "prompt"),
        read_prompt=lambda request: embedded_texts(request.get("input") or request.get("prompt")),
        read_reply=_read_embeddings,
        operation="embeddings",
    ),
}
