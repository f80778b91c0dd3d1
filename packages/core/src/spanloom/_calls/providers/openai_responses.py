"""OpenAI Responses, with compaction and background responses."""

from typing import Any

from spanloom._calls.providers import openai_usage
from spanloom._calls.providers.data import Fields, append, count, fields, given, objects, text
from spanloom._calls.providers.hosted_tools import hosted_tool_units, is_billed_search
from spanloom._calls.providers.messages import read_message
from spanloom._calls.providers.reader import Reader, Reply
from spanloom._schema.span import BillingPass, Usage
from spanloom._values.formats import MessageFormat

_FROM_THE_CALLER = ("_output", "_response", "item_reference", "compaction")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_STREAMED_TEXTS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "content",
    "response.function_call_arguments.delta": "arguments",
}


def _read_turn(items: list[Fields]) -> Fields:
    first, *others = map(read_message, items)
    first["parts"] += [part for message in others for part in message["parts"]]
    return first


_TURNS = MessageFormat(_read_turn)


def _as_messages(items: list[Fields]) -> Any:
    """The items of one answer make one message, as in every other API."""
    turns: list[list[Fields]] = []
    is_answering = False
    for item in items:
        role = item.get("role")
        is_answer = role == "assistant" or not (
            role or str(item.get("type")).endswith(_FROM_THE_CALLER)
        )
        if is_answer and is_answering:
            turns[-1].append(item)
        else:
            turns.append([item])
        is_answering = is_answer
    return _TURNS.wrap(turns)


def _read_prompt(request: Fields) -> Any:
    def items(value: Any, role: str) -> list[Fields]:
        return [{"role": role, "content": value}] if text(value) else objects(value)

    said = items(request.get("instructions"), "system") + items(request.get("input"), "user")
    return _as_messages(said)


def _read_reply(body: Fields, request: Fields) -> Reply:
    reply, items = openai_usage.read(body), objects(body.get("output"))
    reply.output = _as_messages(items) if items else None
    cut_short = text(fields(body.get("incomplete_details")).get("reason"))
    reply.finish_reason = "length" if cut_short == "max_output_tokens" else cut_short
    reply.is_pending = body.get("status") in ("queued", "in_progress") and bool(
        request.get("background") or body.get("background")
    )
    _add_hosted_tools(reply, body, items, objects(body.get("tools") or request.get("tools")))
    return reply


def _add_hosted_tools(reply: Reply, body: Fields, items: list[Fields], tools: list[Fields]) -> None:
    hosted = [item for item in items if item.get("type") not in ("message", "function_call")]
    if not (used := fields(body.get("tool_usage"))) and not hosted:
        return
    by_type = {str(tool.get("type")): tool for tool in tools}
    if _add_image_pass(reply, fields(used.get("image_gen")), by_type.get("image_generation", {})):
        hosted = [item for item in hosted if item.get("type") != "image_generation_call"]
    stated = fields(used.get("web_search")).get("num_requests")
    units, missing = hosted_tool_units(hosted, count(stated) if type(stated) is int else None)
    reply.units |= units
    reply.missing = reply.missing or missing
    for item in filter(is_billed_search, hosted):
        if item.get("type") == "web_search_call":
            asked = given(item.get("action"))
            query = asked.get("query") or asked.get("queries")
            reply.searches.append({"tool": "web_search", "input": query})
        elif item.get("type") == "file_search_call":
            reply.searches.append({"tool": "file_search", "input": item.get("queries")})
    is_older = (reply.model or "").startswith("gpt-4")
    if "web_searches" in units and is_older and "web_search_preview" in "".join(by_type):
        reply.missing = "web_search_preview costs more on this model than the known fee"
    if other := next((k for k in used if k not in ("image_gen", "web_search") and used[k]), None):
        reply.missing = f"no rate is known for the reply's tool_usage.{other[:80]}"


def _add_image_pass(reply: Reply, told: Fields, tool: Fields) -> bool:
    """The image tool is another model, with tokens of its own."""
    image = Reply()
    openai_usage.read_counts(image, told)
    if image.usage is None or not (model := text(tool.get("model"))):
        return False
    units = {unit: n for unit, n in image.units.items() if n}
    units.setdefault("output_image_tokens", image.usage.output_tokens)
    reply.passes = (BillingPass("image_generation", image.usage, model, units),)
    reply.usage = (reply.usage or Usage()) + image.usage
    for unit, tokens in units.items():
        reply.units[unit] = reply.units.get(unit, 0) + tokens
    return True


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    if last := next((each for each in reversed(events) if each.get("type") in _LAST_EVENTS), None):
        return fields(last.get("response")), True
    body: Fields = {}
    items: dict[int, Fields] = {}
    for event in events:
        body |= fields(event.get("response"))
        at, kind = count(event.get("output_index")), str(event.get("type"))
        if kind == "error":
            body["error"] = event.get("error") or event
        elif "item" in event:
            items[at] = dict(fields(event["item"]))
        elif kind in _STREAMED_TEXTS and at in items:
            append(items[at], _STREAMED_TEXTS[kind], event.get("delta"))
    return body | {"output": list(items.values())}, False


def _is_call(request: Fields) -> Any:
    """A stored prompt may stand in for the model and the input."""
    stored = str(fields(request.get("prompt")).get("id"))
    return request.get("model") or stored.startswith("pmpt_")


def _reader(operation: str | None) -> Reader:
    return Reader(
        content=("input", "instructions"),
        read_prompt=_read_prompt,
        read_reply=_read_reply,
        join_stream=_join_stream,
        has_token=lambda event: str(event.get("type")).endswith(".delta"),
        is_call=_is_call,
        operation=operation,
    )


READERS = {"responses": _reader(None), "compaction": _reader("compaction")}
