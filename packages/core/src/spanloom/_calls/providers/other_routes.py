"""Billed routes that have no reader of their own. A call to one is still in the total."""

import re
from collections.abc import Callable
from typing import Any

from spanloom._calls.providers import openai
from spanloom._calls.providers.data import Fields, count, fields, objects, text
from spanloom._calls.providers.reader import Counts, Reader, Reply
from spanloom._schema.span import Usage

_CONTENT = (
    *("input", "inputText", "messages", "prompt", "texts", "query", "queries", "documents"),
    *("message", "document", "instances", "inputs", "events"),
)
_BULK = ("requests", "batch", "contents", "systemInstruction", "data_source", "modelInput")
_ANNOTATIONS = ("document_annotation_format", "bbox_annotation_format")
_TURN = re.compile(r"user\.message|agent\.session\.input\.message")


def _read_prompt(request: Fields) -> Any:
    return {key: request[key] for key in _CONTENT if key in request} or None


def _read_reply(body: Fields, request: Fields) -> Reply:
    """Read a reply that counts as OpenAI does, or as Cohere does in `billed_units`."""
    usage = fields(body.get("usage") or body.get("meta"))
    billed = dict(fields(usage.get("billed_units")) or usage)
    searches = count(billed.pop("search_units", None))
    reply = openai.read_common(body | {"usage": billed})
    if searches:
        reply.usage = reply.usage or Usage()
        reply.units["rerank_searches"] = searches
    _add_pages(reply, fields(body.get("usage_info")), request)
    reply.finish_reason = text(body.get("finish_reason"))
    reply.output = body.get("message") or body.get("results") or body.get("answers")
    return reply


def _add_pages(reply: Reply, usage: Fields, request: Fields) -> None:
    """Add the pages of Mistral's OCR, of which the annotated ones cost more."""
    counts = Counts(usage)
    pages = counts.take("pages_processed")
    # Azure counts the annotated pages apart from the others.
    annotated = counts.take("pages_processed_annotation")
    if not pages and not annotated:
        return
    reply.usage = reply.usage or Usage()
    reply.units["input_document_pages"] = pages + annotated
    if not annotated and any(map(request.get, _ANNOTATIONS)):
        annotated = pages
    reply.units["input_annotated_document_pages"] = annotated
    counts.take("doc_size_bytes")
    reply.units |= counts.unknown()


def _join_stream(events: list[Fields]) -> tuple[Fields, bool | None]:
    ends = (fields(event.get("delta")) or event for event in reversed(events))
    last = next((each for each in ends if each.get("usage")), {})
    return last, bool(last) or None


def _is_job(request: Fields) -> bool:
    """Whether a request starts a batch, a video or one of Google's predictions."""
    requests = request.get("requests")
    if requests and isinstance(requests, list):
        return "custom_id" in fields(requests[0])
    is_video = "prompt" in request and "sora" in str(request.get("model", "sora"))
    is_googles = request.get("model") and ("instances" in request or "batch" in request)
    return bool(is_video or is_googles or "input_file_id" in request)


def _is_hosted_run(request: Fields) -> bool:
    """Whether a request starts an eval, or a turn of an agent that the provider hosts."""
    is_turn = any(_TURN.match(str(each.get("type"))) for each in objects(request.get("events")))
    return is_turn or "foundationModel" in request or isinstance(request.get("data_source"), dict)


def _is_graph_run(request: Fields) -> bool:
    """Whether a request makes a LangGraph server run a graph, as a `RemoteGraph`'s do."""
    return "assistant_id" in request or request.get("method") in ("run.start", "input.respond")


def _read_job(body: Fields, request: Fields) -> Reply:
    answer = text(fields(body.get("output")).get("text"))
    reply = Reply(id=text(body.get("id")), model=text(body.get("model")), output=answer)
    is_googles_batch = str(body.get("name")).startswith("batches/")
    if is_googles_batch:
        reply.id = body["name"]
    if is_googles_batch or body.get("object") == "batch" or body.get("type") == "message_batch":
        reply.tier = "batch"
        reply.missing = "a batch does not say what it costs until its results are read"
    return reply


def _job_reader(is_call: Callable[[Fields], bool]) -> Reader:
    return Reader(
        content=_CONTENT + _BULK,
        read_prompt=_read_prompt,
        read_reply=_read_job,
        is_call=is_call,
        operation="job",
        no_usage="the reply to this kind of request does not say what it costs",
    )


READERS = {
    "other": Reader(
        content=(*_CONTENT, "sources"),
        read_prompt=_read_prompt,
        read_reply=_read_reply,
        join_stream=_join_stream,
        is_call=lambda request: (
            "rerankingConfiguration" in request or (request.get("model") and _read_prompt(request))
        ),
        operation="other",
    ),
    "job": _job_reader(_is_job),
    "hosted-run": _job_reader(_is_hosted_run),
    "service": _job_reader(lambda request: True),
    "unknown": Reader(
        content=_CONTENT + _BULK,
        read_prompt=_read_prompt,
        read_reply=lambda body, request: Reply(),
        is_call=lambda request: True,
        operation="unknown route",
        no_usage="Spanloom cannot read this route, and does not know it to be free",
    ),
    "remote-graph": Reader(
        content=("input", "command", "params", "config", "context", "metadata", "webhook"),
        read_prompt=_read_prompt,
        read_reply=lambda body, request: Reply(),
        is_call=_is_graph_run,
        operation="remote graph",
        no_usage="a remote graph does not say what it costs; trace its server to see that",
    ),
}
