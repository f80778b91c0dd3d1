"""OpenAI's voice sessions: Realtime, which is billed by the token, and Live, by the second."""

from urllib.parse import parse_qs, urlsplit

from msgspec import structs

from spanloom._calls.providers import openai_responses
from spanloom._calls.providers.conversation import (
    MOST_OPEN,
    Conversation,
    Observer,
    Turn,
    add_words,
)
from spanloom._calls.providers.data import Fields, count, fields, given, objects, text
from spanloom._calls.providers.messages import MESSAGES
from spanloom._calls.providers.openai_responses import read_stream_event
from spanloom._calls.providers.reader import Reader, Reply
from spanloom._schema.span import Usage

_FIRST_REALTIME_EVENTS = (
    *("session.created", "session.update", "transcription_session.created", "response.create"),
    *("response.created", "response.done", "input_audio_buffer.append", "conversation.item.create"),
)
_SESSION_EVENTS = (
    *("session.created", "session.updated"),
    *("transcription_session.created", "transcription_session.updated"),
)
_TRANSCRIPTION = "conversation.item.input_audio_transcription."
_SETTINGS = ("model", "instructions", "tools", "tool_choice", "max_output_tokens", "reasoning")
_AUDIO = ("audio", "input_audio", "output_audio")
_ATTACHED = "the call may have had turns before or after this connection to it"
_UNTRANSCRIBED = {"role": "user", "content": "<audio>"}
_RESPONSES = openai_responses.READERS["responses"]

_FIRST_LIVE_EVENTS = (
    *("session.start", "session.started", "session.usage.updated", "session.closed"),
    *("session.input_transcript.delta", "session.output_transcript.delta", "response.event"),
)
_JOINED_LATE = "the session had begun before this connection was attached to it"


def _without_audio(item: Fields) -> Fields:
    """Return a conversation's item with each sound replaced by its transcript."""
    if not isinstance(item.get("content"), list):
        return item
    content = []
    for part in objects(item["content"]):
        if part.get("type") in _AUDIO:
            content.append({"type": "text", "text": part.get("transcript") or "<audio>"})
        else:
            content.append(part)
    return item | {"content": content}


def _read_realtime_reply(body: Fields, request: Fields) -> Reply:
    output = list(map(_without_audio, objects(body.get("output"))))
    reply = _RESPONSES.read_reply(body | {"output": output}, request)
    if body.get("status") == "incomplete":
        reply.finish_reason = text(fields(body.get("status_details")).get("reason"))
    # A response that the caller interrupts at once has used nothing, and says so.
    if body.get("status") == "cancelled" and fields(body.get("usage")).get("total_tokens") == 0:
        reply.usage = reply.usage or Usage()
    return reply


class RealtimeSession(Conversation):
    """Reads a Realtime session: its responses, and the transcriptions of what it hears."""

    session_name = "voice session"

    def __init__(self, url: str, observer: Observer, opener: object) -> None:
        super().__init__(url, observer, opener)
        query = parse_qs(urlsplit(url).query)
        named = query.get("model") or query.get("deployment")
        self._settings: Fields = {"model": named[0]} if named else {}
        self._is_attached = "call_id" in query
        """Whether the socket only listens in on a SIP or WebRTC call."""
        self._transcription: Fields = {}
        self._waiting: list[tuple[str | None, Turn]] = []
        """Responses that were asked for and have not begun, each with its `event_id`."""
        self._responses: dict[str | None, Turn] = {}
        self._transcriptions: dict[str | None, tuple[Turn, Fields]] = {}
        """By item, with the message that stands for that sound in the next response's prompt."""
        self._has_new_audio = False

    @staticmethod
    def recognizes(event: Fields) -> bool:
        return event.get("type") in _FIRST_REALTIME_EVENTS

    def read_sent(self, event: Fields, sender: object) -> None:
        kind = event.get("type")
        if kind == "response.create":
            self._request_response(event, sender)
        elif kind in ("input_audio_buffer.append", "input_audio_buffer.commit"):
            # A microphone goes on sending while an admitted turn is being answered.
            if not (self._waiting or self._responses or self._transcriptions):
                self.observer.input_offered(sender)
            self._has_new_audio = True
            self.sender = sender
        elif kind == "conversation.item.create":
            item = _without_audio(fields(event.get("item")))
            self.add_input(sender, item)
            if item.get("type") == "function_call_output":
                self.observer.tool_answered(sender, str(item.get("call_id")), item.get("output"))
        elif kind in ("session.update", "transcription_session.update"):
            self._read_session(fields(event.get("session")))

    def _request_response(self, event: Fields, sender: object) -> None:
        options = given(event.get("response"))
        has_own_input = "input" in options
        if has_own_input:
            items = list(map(_without_audio, objects(options["input"])))
        else:
            items = self.inputs_of(sender)
        turn = Turn("realtime", self._settings | options | {"input": items}, sender)
        self.observer.turn_requested(turn)
        if not has_own_input:
            self.drop_inputs_of(sender)
        self._waiting.append((text(event.get("event_id")), turn))
        if len(self._waiting) > MOST_OPEN:
            self.observer.turn_ended(self._waiting.pop(0)[1])

    def _read_session(self, session: Fields) -> None:
        self._settings |= {key: session[key] for key in _SETTINGS if session.get(key) is not None}
        heard = fields(fields(session.get("audio")).get("input"))
        if "transcription" in heard:
            self._transcription = given(heard["transcription"])
        elif "input_audio_transcription" in session:
            self._transcription = given(session["input_audio_transcription"])

    def read_received(self, event: Fields) -> None:
        kind = str(event.get("type"))
        if kind in _SESSION_EVENTS:
            self._read_session(fields(event.get("session")))
        elif kind == "input_audio_buffer.committed":
            self._hear(text(event.get("item_id")))
        elif kind == f"{_TRANSCRIPTION}delta":
            # Some models transcribe sound that is not committed yet.
            self._message_for(text(event.get("item_id")))
        elif kind in (f"{_TRANSCRIPTION}completed", f"{_TRANSCRIPTION}failed"):
            self._end_transcription(event)
        elif kind == "response.created":
            self._turn_of(fields(event.get("response")))
        elif kind == "response.done":
            self._end_response(fields(event.get("response")))
        elif kind == "error":
            self._read_error(fields(event.get("error")))
        else:
            turn = self._responses.get(text(event.get("response_id")))
            if turn:
                self._read_progress(turn, kind, event)

    def _hear(self, item_id: str | None) -> None:
        self._has_new_audio = False
        if self._transcription:
            self.add_input(self.sender, self._message_for(item_id))
        else:
            self.add_input(self.sender, dict(_UNTRANSCRIBED))

    def _message_for(self, item_id: str | None) -> Fields:
        """Return the message that the item's transcription will fill, starting that if need be."""
        if item_id not in self._transcriptions:
            self._transcriptions[item_id] = self._start_transcription(), dict(_UNTRANSCRIBED)
            if len(self._transcriptions) > MOST_OPEN:
                oldest, _ = self._transcriptions.pop(next(iter(self._transcriptions)))
                self.observer.turn_ended(oldest)
        return self._transcriptions[item_id][1]

    def _start_transcription(self) -> Turn:
        turn = Turn("transcription", dict(self._transcription), self.sender)
        self.observer.turn_started(turn)
        return turn

    def _end_transcription(self, event: Fields) -> None:
        started = self._transcriptions.pop(text(event.get("item_id")), None)
        turn, message = started or (self._start_transcription(), {})
        message["content"] = text(event.get("transcript")) or "<audio>"
        turn.reply = {
            "text": event.get("transcript"),
            "usage": event.get("usage"),
            "error": event.get("error"),
        }
        turn.is_whole = True
        if not event.get("usage"):
            turn.missing = "the transcription reported no usage"
        self.observer.turn_ended(turn)

    def _turn_of(self, response: Fields) -> Turn:
        response_id = text(response.get("id"))
        if response_id not in self._responses:
            turn = self._take_waiting(response) or self._start_response()
            # The server may have named the model only after the request was sent.
            turn.reply = {"id": response_id, "model": self._settings.get("model"), "output": []}
            self._responses[response_id] = turn
            if len(self._responses) > MOST_OPEN:
                self.observer.turn_ended(self._responses.pop(next(iter(self._responses))))
        return self._responses[response_id]

    def _take_waiting(self, response: Fields) -> Turn | None:
        """Find the request for a response, by the metadata: it repeats nothing else of it."""
        for place, (_, turn) in enumerate(self._waiting):
            is_alike = fields(turn.request.get("metadata")) == fields(response.get("metadata"))
            if is_alike or "metadata" not in response:
                del self._waiting[place]
                return turn
        return None

    def _start_response(self) -> Turn:
        request = self._settings | {"input": self.inputs_of(self.sender)}
        self.drop_inputs_of(self.sender)
        turn = Turn("realtime", request, self.sender)
        self.observer.turn_started(turn)
        return turn

    def _read_progress(self, turn: Turn, kind: str, event: Fields) -> None:
        if kind.endswith(".delta"):
            turn.note_token()
        elif kind == "response.output_item.done":
            # A program may answer a tool's call before the response is done.
            item = _without_audio(fields(event.get("item")))
            turn.reply["output"].append(item)
            _report_tool_call(self.observer, turn, item)

    def _end_response(self, response: Fields) -> None:
        turn = self._turn_of(response)
        del self._responses[text(response.get("id"))]
        reported = [item.get("call_id") for item in turn.reply["output"]]
        error = fields(response.get("status_details")).get("error")
        turn.reply = turn.reply | response | {"error": error}
        turn.is_whole = True
        turn.is_interrupted = response.get("status") == "cancelled"
        self.observer.turn_ended(turn)
        for item in objects(response.get("output")):
            if item.get("call_id") not in reported:
                _report_tool_call(self.observer, turn, item)

    def _read_error(self, error: Fields) -> None:
        """End the request that the server has refused, if the error is about one."""
        event_id = text(error.get("event_id"))
        is_about_response = error.get("code") == "conversation_already_has_active_response" or (
            str(error.get("param")).startswith("response.")
        )
        if event_id is None and not is_about_response:
            return
        for place, (sent_id, turn) in enumerate(self._waiting):
            if sent_id == event_id:
                del self._waiting[place]
                turn.reply = {"error": error}
                if error.get("type") == "invalid_request_error":
                    turn.http_status = 400
                self.observer.turn_ended(turn)
                return

    def close(self, is_clean: bool) -> None:
        for turn in self._responses.values():
            self.observer.turn_ended(turn)
        for _, turn in self._waiting:
            self.observer.turn_ended(turn)
        for turn, _ in self._transcriptions.values():
            self.observer.turn_ended(turn)
        unseen = Turn("realtime", {"model": self._settings.get("model")}, self.sender)
        if self._is_attached:
            unseen.missing = _ATTACHED
        if self._is_attached or (self._has_new_audio and not is_clean):
            self.observer.usage_missed(unseen)


def _report_tool_call(observer: Observer, turn: Turn, item: Fields) -> None:
    """Tell the observer of an output item that asks the program to run a tool."""
    if item.get("type") == "function_call" and item.get("status") != "incomplete":
        name = text(item.get("name")) or "tool"
        observer.tool_called(turn, str(item.get("call_id")), name, item.get("arguments"))


def _said(role: str, words: object) -> list[Fields]:
    return [{"role": role, "content": words}] if text(words) else []


def _read_live_prompt(request: Fields) -> object:
    said = _said("system", request.get("instructions")) + _said("user", request.get("heard"))
    return MESSAGES.wrap(said)


def _read_live_reply(body: Fields, request: Fields) -> Reply:
    reply = Reply(id=text(body.get("id")))
    said = _said("assistant", body.get("said"))
    if said:
        reply.output = MESSAGES.wrap(said)
    if "seconds" in body:
        reply.usage = Usage()
        reply.units["audio_seconds"] = count(body["seconds"])
    return reply


class LiveSession(Conversation):
    """Reads a Live session, whose delegated work is billed apart.

    The server reports the seconds as a running total. Each report ends one turn, which has the
    seconds and the words since the report before, so that a budget counts them as they pass.
    """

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
        return event.get("type") in _FIRST_LIVE_EVENTS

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
            item = _without_audio(fields(event.get("item")))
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
            session_id = text(self._session.get("id"))
            if session_id:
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
            _report_tool_call(self.observer, turn, fields(event.get("item")))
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


READERS = {
    "realtime": structs.replace(_RESPONSES, read_reply=_read_realtime_reply),
    "live": Reader(
        content=("instructions", "heard"),
        read_prompt=_read_live_prompt,
        read_reply=_read_live_reply,
    ),
}
