"""OpenAI's Responses API over HTTP and over a WebSocket, with the tools that OpenAI runs itself."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from spanloom._calls.providers import openai
from spanloom._calls.providers.conversation import MOST_OPEN, Conversation, Observer, Turn
from spanloom._calls.providers.data import Fields, append, count, fields, given, objects, text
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

_UNITS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
# The app runs these, or they cost only their tokens. Any other call may have a fee.
_WITHOUT_FEE = frozenset(
    {
        *("function_call", "custom_tool_call", "computer_call", "apply_patch_call"),
        *("local_shell_call", "mcp_call", "tool_search_call", "clock_call"),
        *("video_metadata_call", "video_read_call"),
        # LangChain's names for its own blocks.
        *("tool_call", "invalid_tool_call", "server_tool_call"),
    }
)


def _read_turn(items: list[Fields]) -> Fields:
    first, *others = map(read_message, items)
    first["parts"] += [part for message in others for part in message["parts"]]
    return first


_TURNS = MessageFormat(_read_turn)


def _as_messages(items: list[Fields]) -> Any:
    """Convert items to messages. The items of one answer make one, as in every other API."""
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
    reply = openai.read_common(body)
    items = objects(body.get("output"))
    if items:
        reply.output = _as_messages(items)
    reply.finish_reason = text(fields(body.get("incomplete_details")).get("reason"))
    if reply.finish_reason == "max_output_tokens":
        reply.finish_reason = "length"
    if body.get("status") in ("queued", "in_progress"):
        reply.is_pending = bool(request.get("background") or body.get("background"))
    _add_hosted_tools(reply, body, items, objects(body.get("tools") or request.get("tools")))
    return reply


def _add_hosted_tools(reply: Reply, body: Fields, items: list[Fields], tools: list[Fields]) -> None:
    """Add the uses of the tools that OpenAI ran, and note any whose fee is unknown."""
    hosted = [item for item in items if item.get("type") not in ("message", "function_call")]
    used = fields(body.get("tool_usage"))
    if not used and not hosted:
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
    others = [name for name in used if used[name] and name not in ("image_gen", "web_search")]
    if others:
        reply.missing = f"no rate is known for the reply's tool_usage.{others[0][:80]}"


def _add_image_pass(reply: Reply, usage: Fields, tool: Fields) -> bool:
    """Add the image tool's tokens, which are another model's. Returns whether it had any."""
    image = Reply()
    openai.read_counts(image, usage)
    model = text(tool.get("model"))
    if image.usage is None or model is None:
        return False
    units = {unit: n for unit, n in image.units.items() if n}
    units.setdefault("output_image_tokens", image.usage.output_tokens)
    reply.passes = (BillingPass("image_generation", image.usage, model, units),)
    reply.usage = (reply.usage or Usage()) + image.usage
    for unit, tokens in units.items():
        reply.units[unit] = reply.units.get(unit, 0) + tokens
    return True


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    for event in reversed(events):
        if event.get("type") in _LAST_EVENTS:
            return fields(event.get("response")), True
    body: Fields = {}
    items: dict[int, Fields] = {}
    for event in events:
        body |= fields(event.get("response"))
        at = count(event.get("output_index"))
        kind = str(event.get("type"))
        if kind == "error":
            body["error"] = event.get("error") or event
        elif "item" in event:
            items[at] = dict(fields(event["item"]))
        elif kind in _STREAMED_TEXTS and at in items:
            append(items[at], _STREAMED_TEXTS[kind], event.get("delta"))
    return body | {"output": list(items.values())}, False


def _is_call(request: Fields) -> Any:
    """Whether a request names a model, or a stored prompt that stands in for one."""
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


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


def _may_have_a_fee(item: Any) -> bool:
    kind = _field(item, "type")
    if kind == "shell_call":
        return _field(_field(item, "environment"), "type") not in (None, "local")
    if kind == "shell_call_output":
        # The app sends the output of its own shell with the next request.
        return True
    if kind == "web_search_call":
        # Opening a page is free.
        return _field(_field(item, "action"), "type") in (None, "search")
    return isinstance(kind, str) and kind.endswith("_call") and kind not in _WITHOUT_FEE


def is_billed_search(item: Any) -> bool:
    """Whether an output item is a search that ran to its end."""
    is_done = _field(item, "status") in (None, "completed")
    return _may_have_a_fee(item) and _field(item, "type") in _UNITS and is_done


def hosted_tool_units(
    items: Iterable[Any], web_searches: object = None
) -> tuple[dict[str, int], str | None]:
    """Work out `Billing.units` and `Billing.missing` from the output items of a reply.

    `web_searches` is the provider's own count, which wins where the reply has one.
    """
    units: Counter[str] = Counter()
    unpriced = []
    for item in filter(_may_have_a_fee, items):
        kind = _field(item, "type")
        if is_billed_search(item):
            units[_UNITS[kind]] += 1
        elif kind != "web_search_call" or type(web_searches) is not int:
            unpriced.append(kind)
    if type(web_searches) is int:
        units["web_searches"] = web_searches
    missing = f"the reply does not say what its {unpriced[0][:80]} cost" if unpriced else None
    return dict(+units), missing


def read_stream_event(turn: Turn, event: Fields) -> None:
    """Add an event of a Responses stream to the turn's reply."""
    kind = str(event.get("type"))
    if kind.endswith(".delta"):
        turn.note_token()
    elif kind == "response.output_item.done":
        turn.reply.setdefault("output", []).append(fields(event.get("item")))
    else:
        response = fields(event.get("response"))
        if not response:
            return
        # Some servers send the items only one by one.
        output = response.get("output") or turn.reply.get("output")
        turn.reply = response | {"output": output if isinstance(output, list) else []}
        turn.is_whole = kind in _LAST_EVENTS


class _Lane(Struct):
    waiting: deque[Turn] = field(default_factory=deque)
    active: Turn | None = None


class ResponsesSocket(Conversation):
    """Reads Responses over a WebSocket. Each lane, named by `stream_id`, answers in order."""

    def __init__(self, url: str, observer: Observer, opener: object) -> None:
        super().__init__(url, observer, opener)
        self._lanes: dict[str | None, _Lane] = {}
        self._successors: dict[str | None, Turn] = {}
        """What the server will start after each response that was steered."""

    @staticmethod
    def recognizes(event: Fields) -> bool:
        return event.get("type") in ("response.create", "response.created")

    def read_sent(self, event: Fields, sender: object) -> None:
        if event.get("type") == "response.create":
            request = {key: value for key, value in event.items() if key != "type"}
            turn = Turn("responses", request, sender)
            self.observer.turn_requested(turn)
            self._lanes.setdefault(text(event.get("stream_id")), _Lane()).waiting.append(turn)
        elif event.get("type") == "response.steer":
            self.observer.input_offered(sender)
            steered = text(event.get("previous_response_id"))
            request = {"input": event.get("input"), "previous_response_id": steered}
            self._successors[steered] = Turn("responses", request, sender)
            if len(self._successors) > MOST_OPEN:
                del self._successors[next(iter(self._successors))]
        self.sender = sender

    def read_received(self, event: Fields) -> None:
        name = text(event.get("stream_id"))
        lane = self._lanes.setdefault(name, _Lane())
        if event.get("type") in ("error", "response.error"):
            self._read_error(lane, event)
        else:
            self._read_progress(lane, event)
        if lane.active is None and not lane.waiting:
            del self._lanes[name]

    def _read_progress(self, lane: _Lane, event: Fields) -> None:
        response = fields(event.get("response"))
        if event.get("type") == "response.created":
            self._end_active(lane)
        if response and lane.active is None:
            lane.active = self._next_turn(lane, response)
        if lane.active is not None:
            read_stream_event(lane.active, event)
            if lane.active.is_whole:
                self._end_active(lane)

    def _next_turn(self, lane: _Lane, response: Fields) -> Turn:
        previous = text(response.get("previous_response_id"))
        successor = self._successors.pop(previous, None)
        if lane.waiting:
            is_continued = lane.waiting[0].request.get("previous_response_id") == previous
            if successor is None or is_continued:
                return lane.waiting.popleft()
        turn = successor or Turn("responses", {}, self.sender)
        turn.request["model"] = response.get("model")
        self.observer.turn_started(turn)
        return turn

    def _read_error(self, lane: _Lane, event: Fields) -> None:
        error = event.get("error") or event
        is_of_stream = event.get("sequence_number") is not None or not lane.waiting
        if lane.active is not None and is_of_stream:
            # `response.failed` may follow, with the usage.
            lane.active.reply["error"] = error
        elif lane.waiting:
            turn = lane.waiting.popleft()
            turn.reply = {"error": error}
            turn.http_status = count(event.get("status")) or 200
            self.observer.turn_ended(turn)

    def _end_active(self, lane: _Lane) -> None:
        if lane.active is not None:
            self.observer.turn_ended(lane.active)
            lane.active = None

    def close(self, is_clean: bool) -> None:
        for lane in self._lanes.values():
            self._end_active(lane)
            for turn in lane.waiting:
                self.observer.turn_ended(turn)
        if not is_clean:
            for turn in self._successors.values():
                self.observer.usage_missed(turn)


READERS = {
    "responses": _reader(None),
    "compaction": _reader("compaction"),
}
