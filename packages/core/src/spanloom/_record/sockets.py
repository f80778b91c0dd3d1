"""The spans of WebSockets: a model span for each turn, under one for the voice session if any."""

import atexit
import functools
import threading
import time
import weakref
from typing import cast

from msgspec import structs

from spanloom._calls.http.attempts import Request
from spanloom._calls.http.hooks import Held
from spanloom._calls.providers import routes
from spanloom._calls.providers.conversation import MOST_OPEN, Conversation, Turn
from spanloom._calls.providers.data import Fields, fields, parse_json
from spanloom._calls.providers.model_call import ModelCall
from spanloom._calls.request import ModelRequest
from spanloom._record import budgets, calls, wire
from spanloom._record.calls import Sender
from spanloom._record.context import find_span
from spanloom._record.live_span import LiveSpan
from spanloom._record.model_span import ModelSpan
from spanloom._record.parents import start_span
from spanloom._safety.forks import in_forked_child
from spanloom._safety.guard import guarded, muted
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.span import Error

_MOST_STRANGE_MESSAGES = 10
_CUT_OFF = "the socket closed before the provider reported what the last input cost"

_watchers: "weakref.WeakSet[SocketSpans]" = weakref.WeakSet()
in_forked_child(_watchers.clear)


class _TurnSpan:
    """A turn's span: a framework's that it has joined, or one of its own."""

    def __init__(self, turn: Turn, url: str, shows_content: bool = True) -> None:
        self.shows_content = shows_content and _sender_of(turn).shows_content
        self._turn = turn
        self._url = url
        self._began_at = time.perf_counter()
        self._joined: weakref.ref[ModelSpan] | None = None
        self._own: LiveSpan | None = None

    def join(self, span: ModelSpan) -> None:
        # A span that its framework drops must be free to end.
        self._joined = weakref.ref(span)
        span.join_reply(self._reply_so_far)

    def open(self, parent: LiveSpan | None = None) -> LiveSpan:
        opening = self._call().opening(content=self.shows_content)
        if parent is not None:
            opening["started_at"] = time.time() - (time.perf_counter() - self._began_at)
        self._own = _sender_of(self._turn).start_span("model", parent=parent, **opening)
        return self._own

    def end(self, stop: BaseException | None) -> Fields:
        """End the turn's own span, and return the arguments for that. A framework ends its own."""
        ending = self._ending()
        if stop is not None and not self._turn.is_whole:
            ending |= {"status": "blocked", "error": stop}
        joined = self._joined() if self._joined else None
        if joined is not None and not joined.ended:
            if self._turn.is_whole and "error" not in ending:
                return ending
            # The framework may try again within the same span.
            joined.leave_reply()
        elif self._own is None and ending["usage"] is None:
            return ending
        if self._own is None:
            self.open(joined).admit_late()
        span = cast(LiveSpan, self._own)
        if isinstance(ending.get("error"), Error) and not span.scope.policy.capture_content:
            ending["error"] = Error(ending["error"].type)
        span.end(**ending)
        return ending

    def _call(self) -> ModelCall:
        return ModelCall(self._turn.api, self._turn.request, self._url)

    def _reply_so_far(self) -> Fields:
        ending = self._ending()
        if not self._turn.is_whole:
            # If the rest still comes, it gets a span under this one, which then has the bill.
            ending["billing"] = structs.replace(ending["billing"], on_wire=False)
        return ending

    def _ending(self) -> Fields:
        """Return what has arrived so far, as the arguments of `OpenSpan.end`."""
        turn = self._turn
        call = self._call()
        call.read_reply(turn.reply, turn.http_status)
        ending = call.ending(content=self.shows_content)
        missing = turn.missing or ending["billing"].missing
        ending["billing"] = structs.replace(ending["billing"], missing=missing, on_wire=True)
        if self.shows_content:
            # What the user said is often transcribed only after the turn has begun.
            opening = call.opening()
            ending["input"] = opening["input"]
            ending["details"] = opening["details"] | ending["details"]
        if turn.first_token_at is not None:
            waited = max(turn.first_token_at - self._began_at, 0)
            ending["attrs"][Attr.TIME_TO_FIRST_TOKEN_MS] = round(waited * 1000, 3)
        if call.error is not None:
            ending["error"] = call.error if self.shows_content else Error(call.error.type)
        elif turn.is_interrupted or not turn.is_whole:
            ending["status"] = "cancelled"
        return ending


class SocketSpans:
    """Gives one socket's messages to its reader, and makes spans of what that finds."""

    def __init__(self, url: str, conversation: type[Conversation]) -> None:
        self.stop: BaseException | None = None
        self._url = url
        self._lock = threading.RLock()
        request = ModelRequest("responses", Request("GET", url, {}, {}))
        self._shows_content = calls.outgoing_call(request, find_span()).shows_content()
        self._opener = Sender(None, self._shows_content)
        self._conversation = conversation(url, self, self._opener)
        self._is_recognized = False
        self._strange_messages = 0
        self._is_over = False
        self._session: LiveSpan | None = None
        self._summary: Fields = {}
        """What the session's span ends with: the first prompt, the last answer, a refusal."""
        self._turns: dict[Turn, _TurnSpan] = {}
        self._tools: dict[str, tuple[Sender, LiveSpan]] = {}
        self._held: Held | None = None
        _watchers.add(self)

    # What the hooks report.

    def sending(self, message: object) -> Held | None:
        try:
            with self._lock:
                event = self._event_in(message)
                if event:
                    self._conversation.read_sent(event, self._current_sender())
                held = self._held
                self._held = None
        except BudgetExceeded as refusal:
            self._note_refusal(refusal)
            raise
        return held

    def received(self, message: bytes) -> None:
        with self._lock:
            event = self._event_in(message)
            if event:
                self._conversation.read_received(event)

    @guarded
    def closed(self, is_clean: bool) -> None:
        with self._lock:
            if self._is_over:
                return
            self._is_over = True
            if self._is_recognized:
                self._conversation.close(is_clean)
            elif self._strange_messages and routes.is_model_socket(self._url):
                self.usage_missed(Turn("unknown", {}, self._opener))
            for _, tool in self._tools.values():
                tool.end(status="cancelled")
            self._end_session()

    def _event_in(self, message: object) -> Fields | None:
        """Parse a message, and begin the session at the first that is a provider's.

        None for a message that is not to be read.
        """
        if self._is_over:
            return None
        if not self._is_recognized and self._strange_messages >= _MOST_STRANGE_MESSAGES:
            return None
        if isinstance(message, bytearray | memoryview):
            message = bytes(message)
        event = fields(parse_json(message)) if isinstance(message, str | bytes) else {}
        if not self._is_recognized:
            if not self._conversation.recognizes(event):
                self._strange_messages += 1
                return None
            self._is_recognized = True
            self._opener.run(self._open_session)
            self._conversation.sender = self._opener
        return event

    # The session.

    def _open_session(self) -> None:
        name = self._conversation.session_name
        outer = find_span()
        # A framework's model span may open a session for its one call.
        if name is not None and not (outer and outer.kind == "model"):
            self._session = start_span("agent", name, actor="client")
        self._opener = Sender(self._session, self._shows_content)

    def _end_session(self) -> None:
        if self._session is not None:
            self._session.end(**self._summary)
        self._session = None
        self._summary = {}

    def _current_sender(self) -> Sender:
        """Return the caller as a sender. Work with no span of its own belongs to the session."""
        span = find_span()
        session = self._session
        if session is None or (span is not None and span is not session.parent):
            return Sender(None, self._shows_content)
        # The run or the `untraced` block in which the socket was opened may be over.
        is_left = (span is None and session.scope.trace.ended) or self._opener.context.is_untraced
        if is_left and not muted.get() and wire.is_recorded_here():
            self._end_session()
            self._open_session()
        return Sender(self._session, self._shows_content)

    def _note_refusal(self, refusal: BudgetExceeded) -> None:
        # A copy, since the one that is raised would keep the program's frames alive.
        if self._opener.run(lambda: budgets.refusal_now(self._session)):
            self._summary["error"] = BudgetExceeded(*refusal.args)

    # What the conversation finds.

    def turn_requested(self, turn: Turn) -> None:
        """Give a turn a framework's span if one is free, or else its own. Raises a refusal."""
        request = ModelRequest(turn.api, Request("GET", self._url, turn.request, {}))
        outgoing = calls.outgoing_call(request, find_span())
        opened = _TurnSpan(turn, self._url, outgoing.shows_content())
        claimed = None
        if not _sender_of(turn).context.is_untraced:
            claimed = calls.claim_span(outgoing.spans, request)
        try:
            joined = claimed if claimed and claimed.call is None else None
            span = joined or opened.open()
            refusal = span.admit()
            if refusal:
                raise refusal
            if span.meter and span.meter.pending:
                self._held = Held(span.meter.pending, functools.partial(self._hear_store, span))
            if joined is not None:
                opened.join(joined)
        finally:
            if claimed is not None:
                claimed.release_claim()
        self._turns[turn] = opened

    def _hear_store(self, span: LiveSpan) -> None:
        """Cut the socket if a shared budget refuses a turn, which the reader already awaits."""
        refusal = span.admit()
        if refusal:
            self.stop = refusal
            self._note_refusal(refusal)

    def input_offered(self, sender: object) -> None:
        assert isinstance(sender, Sender)
        refusal = budgets.refusal_now(sender.session or find_span())
        if refusal:
            raise refusal

    def turn_started(self, turn: Turn) -> None:
        """Open the span of a turn that the provider began. A budget can only cut the socket."""
        opened = _TurnSpan(turn, self._url)
        self._turns[turn] = opened
        refusal = opened.open().admit_late()
        if refusal:
            self.stop = refusal
            self._note_refusal(refusal)

    def turn_ended(self, turn: Turn) -> None:
        ending = self._turns.pop(turn).end(self.stop)
        if turn.sender == self._opener and "input" in ending and turn.api != "transcription":
            self._summary.setdefault("input", ending["input"])
            self._summary["output"] = ending["output"] or self._summary.get("output")

    def usage_missed(self, turn: Turn) -> None:
        """Record a turn that may have been billed, and whose cost is unknown."""
        call = ModelCall(turn.api, turn.request, self._url)
        sender = _sender_of(turn)
        span = sender.start_span("model", **call.opening(content=sender.shows_content))
        span.admit_late()
        billing = structs.replace(call.ending()["billing"], missing=turn.missing or _CUT_OFF)
        span.end(billing=billing)

    def tool_called(self, turn: Turn, call_id: str, name: str, arguments: object) -> None:
        sender = _sender_of(turn)
        if not sender.shows_content:
            arguments = None
        elif isinstance(arguments, str):
            parsed = parse_json(arguments)
            arguments = arguments if parsed is None else parsed
        span = sender.start_span("tool", name, input=arguments, attrs={Attr.CALL_ID: call_id})
        self._tools[call_id] = sender, span
        if len(self._tools) > MOST_OPEN:
            _, oldest = self._tools.pop(next(iter(self._tools)))
            oldest.end(status="cancelled")

    def tool_answered(self, sender: object, call_id: str, output: object) -> None:
        if call_id in self._tools:
            caller, span = self._tools.pop(call_id)
            is_shown = caller.shows_content and sender == caller
            span.end(output=output if is_shown else None)


def _sender_of(turn: Turn) -> Sender:
    assert isinstance(turn.sender, Sender)
    return turn.sender


@atexit.register
def _close_open_sockets() -> None:
    for watcher in list(_watchers):
        watcher.closed(is_clean=False)
