"""OpenAI Responses over a WebSocket. Each lane, named by `stream_id`, answers in order."""

from collections import deque

from msgspec import Struct, field

from spanloom._calls.providers.conversation import MOST_OPEN, Conversation, Observer, Turn
from spanloom._calls.providers.data import Fields, count, fields, text

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read_stream_event(turn: Turn, event: Fields) -> None:
    """Add an event of a Responses stream to the turn's reply."""
    kind = str(event.get("type"))
    if kind.endswith(".delta"):
        turn.note_token()
    elif kind == "response.output_item.done":
        turn.reply.setdefault("output", []).append(fields(event.get("item")))
    elif response := fields(event.get("response")):
        # Some servers send the items only one by one.
        output = response.get("output") or turn.reply.get("output")
        turn.reply = response | {"output": output if isinstance(output, list) else []}
        turn.is_whole = kind in LAST_EVENTS


class _Lane(Struct):
    waiting: deque[Turn] = field(default_factory=deque)
    active: Turn | None = None


class ResponsesSocket(Conversation):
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
