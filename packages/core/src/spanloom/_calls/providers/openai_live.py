"""OpenAI's Live sessions. They are billed by the second, and delegate work that is billed apart.

The server reports the seconds as a running total. Each report ends one turn, which has the seconds
and the words since the report before, so that a budget counts them while the session lasts.
"""

from urllib.parse import urlsplit

from spanloom._calls.providers.conversation import Conversation, Observer, Turn, add_words
from spanloom._calls.providers.data import Fields, count, fields, objects, text
from spanloom._calls.providers.messages import MESSAGES
from spanloom._calls.providers.reader import Reader, Reply
from spanloom._calls.providers.realtime import report_tool_call, without_audio
from spanloom._calls.providers.responses_socket import read_stream_event
from spanloom._schema.span import Usage

_FIRST_EVENTS = (
    *("session.start", "session.started", "session.usage.updated", "session.closed"),
    *("session.input_transcript.delta", "session.output_transcript.delta", "response.event"),
)
_JOINED_LATE = "the session had begun before this connection was attached to it"


def _said(role: str, words: object) -> list[Fields]:
    return [{"role": role, "content": words}] if text(words) else []


def _read_prompt(request: Fields) -> object:
    said = _said("system", request.get("instructions")) + _said("user", request.get("heard"))
    return MESSAGES.wrap(said)


def _read_reply(body: Fields, request: Fields) -> Reply:
    reply = Reply(id=text(body.get("id")))
    if said := _said("assistant", body.get("said")):
        reply.output = MESSAGES.wrap(said)
    if "seconds" in body:
        reply.usage = Usage()
        reply.units["audio_seconds"] = count(body["seconds"])
    return reply


READERS = {
    "live": Reader(
        content=("instructions", "heard"), read_prompt=_read_prompt, read_reply=_read_reply
    )
}


class LiveSession(Conversation):
    session_name = "voice session"

    def __init__(self, url: str, observer: Observer, opener: object) -> None:
        super().__init__(url, observer, opener)
        self._session: Fields = {}
        self._seconds: int | None = 0
        """The total so far. None for a connection that joins a session which is under way."""
        if urlsplit(url).path.endswith("/attach"):
            self._seconds = None
        self._stretch: Turn | None = None
        self._is_over = False
        self._delegated: dict[str | None, Turn] = {}

    @staticmethod
    def recognizes(event: Fields) -> bool:
        return event.get("type") in _FIRST_EVENTS

    def read_sent(self, event: Fields, sender: object) -> None:
        kind = event.get("type")
        if kind == "session.start" and self._stretch is None:
            self._session = fields(event.get("session"))
            turn = self._new_stretch(sender)
            self.observer.turn_requested(turn)
            self._stretch = turn
            self.sender = sender
        elif kind in ("response.create", "decision.create"):
            self.observer.input_offered(sender)
        elif kind == "response.item.create":
            item = without_audio(fields(event.get("item")))
            self.add_input(sender, item)
            if item.get("type") == "function_call_output":
                self.observer.tool_answered(sender, str(item.get("call_id")), item.get("output"))

    def _new_stretch(self, sender: object) -> Turn:
        request = {key: self._session.get(key) for key in ("model", "instructions")}
        return Turn("live", request, sender)

    def _current_stretch(self) -> Turn:
        if self._stretch is None:
            self._stretch = self._new_stretch(self.sender)
            self.observer.turn_started(self._stretch)
        return self._stretch

    def read_received(self, event: Fields) -> None:
        kind = event.get("type")
        self._session = self._session | fields(event.get("session"))
        if kind == "response.event":
            self._read_delegated(text(event.get("delegation_id")), fields(event.get("event")))
        elif kind == "decision.event":
            self._read_decision(fields(fields(event.get("event")).get("decision")))
        elif self._is_over:
            return
        elif kind == "session.input_transcript.delta":
            add_words(self._current_stretch().request, "heard", event.get("delta"))
        elif kind == "session.output_transcript.delta":
            add_words(self._current_stretch().reply, "said", event.get("delta"))
        elif kind in ("session.usage.updated", "session.closed"):
            self._is_over = kind == "session.closed"
            self._read_total(fields(event.get("usage")))
        elif kind == "error" and self._stretch and "id" not in self._session:
            self._stretch.reply["error"] = event.get("error")
        else:
            self._current_stretch()

    def _read_total(self, usage: Fields) -> None:
        total = count(usage.get("seconds"))
        if not self._is_over and self._seconds is not None and total <= self._seconds:
            return
        turn = self._current_stretch()
        turn.request["model"] = self._session.get("model")
        turn.is_whole = True
        if self._seconds is None:
            turn.missing = _JOINED_LATE
        elif "seconds" in usage:
            turn.reply["seconds"] = max(total - self._seconds, 0)
            # Another connection to the session gets the same reports.
            if session_id := text(self._session.get("id")):
                turn.reply["id"] = f"{session_id}:{self._seconds}-{total}"
        self._seconds = total
        self._stretch = None
        self.observer.turn_ended(turn)
        if not self._is_over:
            self._current_stretch()

    def _read_delegated(self, delegation: str | None, event: Fields) -> None:
        response = fields(event.get("response"))
        turn = self._delegated.get(delegation)
        if turn and response and response.get("id") != turn.reply.get("id"):
            delegation, turn = self._find_delegated(response)
        if turn is None:
            if not response:
                return
            request = {"model": response.get("model"), "input": self.inputs_of(self.sender)}
            self.drop_inputs_of(self.sender)
            turn = self._delegated[delegation] = Turn("responses", request, self.sender)
            self.observer.turn_started(turn)
        read_stream_event(turn, event)
        if event.get("type") == "response.output_item.done":
            report_tool_call(self.observer, turn, fields(event.get("item")))
        if turn.is_whole:
            self.observer.turn_ended(self._delegated.pop(delegation))

    def _find_delegated(self, response: Fields) -> tuple[str | None, Turn | None]:
        """Keep a response under its own id, since another of its delegation is still open."""
        response_id = text(response.get("id"))
        return response_id, self._delegated.get(response_id)

    def _read_decision(self, decision: Fields) -> None:
        request = {"model": decision.get("model")}
        reply = decision | {"answers": objects(decision.get("answers"))}
        turn = Turn("other", request, self.sender, reply, is_whole=True)
        self.observer.turn_started(turn)
        self.observer.turn_ended(turn)

    def close(self, is_clean: bool) -> None:
        for turn in self._delegated.values():
            self.observer.turn_ended(turn)
        if self._stretch is not None:
            self.observer.turn_ended(self._stretch)
