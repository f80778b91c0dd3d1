"""A loopback mock of providers' WebSockets. It shares a `Provider`'s script and ledger."""

import contextlib
import json
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from . import responses, wire

REALTIME_USAGE = {
    "total_tokens": 1300,
    "input_tokens": 1000,
    "output_tokens": 300,
    "input_token_details": {
        "text_tokens": 400,
        "audio_tokens": 600,
        "cached_tokens": 300,
        "cached_tokens_details": {"text_tokens": 100, "audio_tokens": 200},
    },
    "output_token_details": {"text_tokens": 100, "audio_tokens": 200},
}
# On gpt-realtime: fresh text, fresh audio, cached input, text output and audio output.
REALTIME_USD = (300 * 4 + 400 * 32 + 300 * 0.4 + 100 * 16 + 200 * 64) / 1e6
TRANSCRIPTION_USAGE = {
    "type": "tokens",
    "total_tokens": 110,
    "input_tokens": 100,
    "output_tokens": 10,
    "input_token_details": {"text_tokens": 0, "audio_tokens": 100},
}
TRANSCRIPTION_USD = (100 * 6 + 10 * 10) / 1e6  # On gpt-4o-transcribe.
SOUND = "U09VTkRT" * 40


class Peer:
    """The server's end of one socket."""

    def __init__(self, connection, received):
        self.connection = connection
        self._received = received

    def __iter__(self):
        while True:
            yield self.read()

    def read(self):
        event = json.loads(self.connection.recv())
        self._received.append(event)
        return event

    def send(self, *events):
        for event in events:
            self.connection.send(json.dumps(event))


class Sockets:
    """Runs `handler(peer)` for each socket. By default it answers as OpenAI does."""

    def __init__(self, provider):
        self.provider = provider
        self.handler = None
        self.received = []
        self.heard = "Where is order 42?"

    def __enter__(self):
        self._server = serve(self._serve, "127.0.0.1", 0, max_size=None)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()

    def answers(self, *events):
        """Send these after the client's first message."""

        def handler(peer):
            peer.read()
            peer.send(*events)
            list(peer)

        self.handler = handler

    def _serve(self, connection):
        is_realtime = "/realtime" in connection.request.path
        handler = self.handler or (self._realtime if is_realtime else self._responses)
        with contextlib.suppress(ConnectionClosed):
            handler(Peer(connection, self.received))

    def _responses(self, peer):
        for event in peer:
            peer.send(*self.response_events(event))

    def response_events(self, event):
        request = responses.parse(event, {"compact": None, "deployment": None})
        reply = self.provider._reply_to(request)
        lane = {"stream_id": event["stream_id"]} if event.get("stream_id") else {}
        if reply.status >= 400:
            error = {"type": "invalid_request_error", "message": reply.text}
            return [{"type": "error", "status": reply.status, "error": error} | lane]
        events = responses._events(responses.whole(request, reply))
        return [
            {"type": f"response.{kind}", "sequence_number": number} | fields | lane
            for number, (kind, fields) in enumerate(events)
        ]

    def _realtime(self, peer):
        """Each piece of sound is taken for a whole sentence."""
        session = {"type": "realtime", "model": "gpt-realtime"}
        peer.send({"type": "session.created", "event_id": "e", "session": session})
        for event in peer:
            if event["type"] == "session.update":
                session |= event["session"]
                peer.send({"type": "session.updated", "event_id": "e", "session": session})
            elif event["type"] == "input_audio_buffer.append":
                self._hear(peer, session)
            elif event["type"] == "input_audio_buffer.clear":
                peer.send({"type": "input_audio_buffer.cleared", "event_id": "e"})
            elif event["type"] == "response.create":
                self._respond(peer, (event.get("response") or {}).get("metadata"))

    def _hear(self, peer, session):
        item = {"item_id": wire.new_id("item_"), "event_id": "e"}
        peer.send({"type": "input_audio_buffer.committed"} | item)
        if session.get("audio", {}).get("input", {}).get("transcription"):
            kind = "conversation.item.input_audio_transcription.completed"
            heard = {"transcript": self.heard, "usage": TRANSCRIPTION_USAGE, "content_index": 0}
            peer.send({"type": kind} | item | heard)
        if session["type"] == "realtime":
            self._respond(peer, None)

    def _respond(self, peer, metadata):
        peer.send(*realtime_events(self.provider.script(None), metadata))


def realtime_events(reply, metadata=None, **done):
    """The events of one Realtime response, which costs `REALTIME_USD`."""
    response = {"id": wire.new_id("resp_"), "object": "realtime.response", "metadata": metadata}
    items = [
        {"type": "function_call", "call_id": call.id, "name": call.name}
        | {"id": wire.new_id("item_"), "arguments": json.dumps(call.arguments)}
        for call in reply.calls
    ]
    if reply.text:
        content = [{"type": "output_audio", "transcript": reply.text}]
        said = {"type": "message", "role": "assistant", "content": content}
        items.append(said | {"id": wire.new_id("item_")})
    events = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    for index, item in enumerate(items):
        item["status"] = "completed"
        place = {"response_id": response["id"], "output_index": index}
        if item["type"] == "message":
            sound = {"delta": SOUND, "item_id": item["id"], "content_index": 0}
            events.append({"type": "response.output_audio.delta"} | place | sound)
        else:
            called = {key: item[key] for key in ("call_id", "name", "arguments")}
            kind = "response.function_call_arguments.done"
            events.append({"type": kind, "item_id": item["id"]} | place | called)
        events.append({"type": "response.output_item.done", "item": item} | place)
    whole = response | {"status": "completed", "output": items, "usage": REALTIME_USAGE} | done
    events.append({"type": "response.done", "response": whole})
    return [event | {"event_id": "e"} for event in events]
