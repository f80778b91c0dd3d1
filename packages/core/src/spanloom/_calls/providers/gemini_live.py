"""Gemini's Live API, and its live interactions."""

from spanloom._calls.providers.conversation import (
    MOST_OPEN,
    Conversation,
    Observer,
    Turn,
    add_words,
)
from spanloom._calls.providers.data import Fields, fields, objects, text
from spanloom._calls.providers.gemini import camel_cased

# The Live API's names for what generateContent reports too.
_RENAMED = {
    "responseTokenCount": "candidatesTokenCount",
    "responseTokensDetails": "candidatesTokensDetails",
}
_INPUTS = ("audio", "video", "mediaChunks", "activityEnd")
_UNFINISHED = "the turn was not read to its end"
_DISAGREEING = "the turn reported several prompts, and only the last is counted"
_LAST_EVENTS = ("interaction.completed", "interaction.canceled", "interaction.cancelled")


def _without_audio(content: Fields) -> Fields:
    parts = []
    for part in objects(content.get("parts")):
        media = camel_cased(camel_cased(part).get("inlineData"))
        is_audio = str(media.get("mimeType")).startswith("audio/")
        parts.append({"text": "<audio>"} if is_audio else part)
    return content | {"parts": parts}


def _words(said: str) -> Fields:
    return {"role": "user", "parts": [{"text": said}]}


class GeminiLiveSession(Conversation):
    """Reads a Live session. Each turn has its own usage, whose prompt is all said so far."""

    session_name = "voice session"

    def __init__(self, url: str, observer: Observer, opener: object) -> None:
        super().__init__(url, observer, opener)
        self._settings: Fields = {}
        self._turn: Turn | None = None
        self._heard: Fields = {}
        self._last_usage: Fields = {}
        self._has_new_media = False
        self._has_new_question = False

    @staticmethod
    def recognizes(event: Fields) -> bool:
        return not event.keys().isdisjoint(("setup", "setupComplete", "serverContent"))

    def read_sent(self, event: Fields, sender: object) -> None:
        event = camel_cased(event)
        if event.get("setup"):
            setup = camel_cased(event["setup"])
            self._settings = {key: setup.get(key) for key in ("systemInstruction", "tools")}
            self._settings["model"] = str(setup.get("model")).rpartition("models/")[2]
        elif event.get("clientContent"):
            content = camel_cased(event["clientContent"])
            said = list(map(_without_audio, objects(content.get("turns"))))
            self._send(sender, said, asks_for_turn=bool(content.get("turnComplete")))
        elif event.get("realtimeInput"):
            self._send_live(sender, camel_cased(event["realtimeInput"]))
        elif event.get("toolResponse"):
            results = camel_cased(event["toolResponse"]).get("functionResponses")
            self._send_results(sender, objects(results))

    def _send_live(self, sender: object, live: Fields) -> None:
        words = text(live.get("text"))
        if words:
            self._send(sender, [_words(words)], asks_for_turn=True)
        elif not live.keys().isdisjoint(_INPUTS):
            if not self._is_answering():
                self.observer.input_offered(sender)
            self._has_new_media = True
            self.sender = sender

    def _is_answering(self) -> bool:
        return self._turn is not None and not self._turn.is_whole

    def _send(self, sender: object, said: list[Fields], asks_for_turn: bool) -> None:
        if asks_for_turn and not self._is_answering():
            self._end_turn()
            turn = self._new_turn(sender)
            turn.request["contents"] += said
            self.observer.turn_requested(turn)
            self._begin(turn)
        else:
            if asks_for_turn:
                self.observer.input_offered(sender)
                self._has_new_question = True
            for content in said:
                self.add_input(sender, content)
        self.sender = sender

    def _send_results(self, sender: object, results: list[Fields]) -> None:
        for result in results:
            self.observer.tool_answered(sender, _call_id(result), result.get("response"))
        # Most models report a tool's call and the answer after it as one turn. Some do not.
        if self._turn is not None and self._turn.reply.get("usageMetadata"):
            self._turn.is_whole = True
            self._end_turn()
        if not self._is_answering():
            self.observer.input_offered(sender)
            self.add_input(sender, {"parts": [{"functionResponse": each} for each in results]})
            self._has_new_question = True

    def _new_turn(self, sender: object) -> Turn:
        request = self._settings | {"contents": self.inputs_of(sender)}
        return Turn("gemini", request, sender, {"candidates": [{"content": {"parts": []}}]})

    def _begin(self, turn: Turn) -> None:
        self.drop_inputs_of(turn.sender)
        self._turn = turn
        self._has_new_question = False
        self._add_heard(turn)

    def _add_heard(self, turn: Turn) -> None:
        """Move what has been transcribed into the turn's prompt, if its sender said it."""
        if turn.sender == self.sender and self._heard.get("text"):
            turn.request["contents"].append(_words(self._heard.pop("text")))

    def _answering_turn(self) -> Turn:
        if self._turn is not None and not self._turn.is_whole:
            return self._turn
        self._end_turn()
        turn = self._new_turn(self.sender)
        self._begin(turn)
        self.observer.turn_started(turn)
        return turn

    def read_received(self, event: Fields) -> None:
        content = fields(event.get("serverContent"))
        add_words(self._heard, "text", fields(content.get("inputTranscription")).get("text"))
        parts = objects(fields(content.get("modelTurn")).get("parts"))
        spoken = text(fields(content.get("outputTranscription")).get("text"))
        if spoken:
            parts.append({"text": spoken})
        calls = objects(fields(event.get("toolCall")).get("functionCalls"))
        if parts or calls:
            self._read_answer(self._answering_turn(), parts, calls)
        usage = fields(event.get("usageMetadata"))
        if usage:
            self._read_usage(usage)
        if self._turn is not None:
            self._read_status(self._turn, content)

    def _read_answer(self, turn: Turn, parts: list[Fields], calls: list[Fields]) -> None:
        turn.note_token()
        kept = turn.reply["candidates"][0]["content"]["parts"]
        for part in parts + [{"functionCall": call} for call in calls]:
            is_alike = kept and kept[-1].get("thought") == part.get("thought")
            if is_alike and "text" in part and text(kept[-1].get("text")):
                add_words(kept[-1], "text", part["text"])
            elif "inlineData" not in part and len(kept) < MOST_OPEN:
                kept.append(dict(part))
        for call in calls:
            name = text(call.get("name")) or "tool"
            self.observer.tool_called(turn, _call_id(call), name, call.get("args"))

    def _read_usage(self, usage: Fields) -> None:
        """Take a turn's usage. Within a turn, a later report replaces an earlier one."""
        if self._turn is None and usage == self._last_usage:
            return
        turn = self._turn or self._answering_turn()
        earlier = fields(turn.reply.get("usageMetadata"))
        prompt = earlier.get("promptTokenCount")
        if prompt and prompt != usage.get("promptTokenCount", prompt):
            turn.missing = _DISAGREEING
        renamed = {_RENAMED.get(key, key): value for key, value in usage.items()}
        turn.reply["usageMetadata"] = earlier | renamed
        self._last_usage = usage

    def _read_status(self, turn: Turn, content: Fields) -> None:
        grounding = content.get("groundingMetadata")
        if grounding:
            turn.reply["candidates"][0]["groundingMetadata"] = grounding
        turn.is_interrupted |= bool(content.get("interrupted"))
        if content.get("turnComplete"):
            turn.is_whole = True
            turn.reply["candidates"][0]["finishReason"] = content.get("turnCompleteReason", "STOP")
        # The usage may come in a message of its own, after the turn is complete.
        if turn.is_whole and turn.reply.get("usageMetadata"):
            self._end_turn()

    def _end_turn(self) -> None:
        turn = self._turn
        if turn is None:
            return
        self._turn = None
        self._has_new_media = False
        # What interrupted a turn belongs to the next one.
        if not turn.is_interrupted:
            self._add_heard(turn)
        if not turn.is_whole:
            turn.missing = _UNFINISHED
        self.observer.turn_ended(turn)

    def close(self, is_clean: bool) -> None:
        self._end_turn()
        # Gemini does not announce a turn, so even a clean close may have cut one off.
        if self._has_new_media or self._has_new_question:
            turn = self._new_turn(self.sender)
            self._add_heard(turn)
            self.observer.usage_missed(turn)


def _call_id(call: Fields) -> str:
    """Return the id of a tool's call, or its name at Vertex, which gives no id."""
    return str(call.get("id") or call.get("name"))


class LiveInteraction(Conversation):
    """A connection to one interaction, which reports its usage once, at its end."""

    session_name = "voice session"

    def __init__(self, url: str, observer: Observer, opener: object) -> None:
        super().__init__(url, observer, opener)
        self._turn: Turn | None = None
        self._heard: Fields = {"type": "user_input"}
        self._said: Fields = {"type": "model_output"}
        self._is_hearing = False

    @staticmethod
    def recognizes(event: Fields) -> bool:
        return event.get("event_type") == "interaction.connect"

    def read_sent(self, event: Fields, sender: object) -> None:
        for each in objects(event.get("events")) or [event]:
            if each.get("event_type") == "interaction.connect" and self._turn is None:
                reply = {"id": each.get("id"), "steps": [self._said]}
                turn = Turn("gemini-interactions", {"input": [self._heard]}, sender, reply)
                self.observer.turn_requested(turn)
                self._turn = turn
            elif self._turn is not None and self._turn.sender == sender:
                for part in objects(each.get("content")):
                    add_words(self._heard, "content", part.get("text"))

    def read_received(self, event: Fields) -> None:
        for each in objects(event.get("events")) or [event]:
            if self._turn is not None:
                self._read_event(self._turn, each)

    def _read_event(self, turn: Turn, event: Fields) -> None:
        stated = fields(event.get("interaction")) | event
        turn.reply |= {key: stated[key] for key in ("model", "usage", "error") if stated.get(key)}
        step = fields(event.get("step"))
        if step:
            self._is_hearing = step.get("type") == "user_input"
        delta = fields(event.get("delta"))
        if delta:
            turn.note_token()
            add_words(self._heard if self._is_hearing else self._said, "content", delta.get("text"))
        if event.get("event_type") in _LAST_EVENTS:
            turn.is_whole = True
            turn.is_interrupted = event["event_type"] != "interaction.completed"
            self._turn = None
            self.observer.turn_ended(turn)

    def close(self, is_clean: bool) -> None:
        if self._turn is not None:
            self._turn.missing = _UNFINISHED
            self.observer.turn_ended(self._turn)
