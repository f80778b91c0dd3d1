"""One request and what has arrived of its reply. Nothing is parsed until the call ends."""

import contextlib
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from spanloom.adapter import guard, guarded
from spanloom_clients._reply_buffer import Inflate, ReplyBuffer

if TYPE_CHECKING:
    from spanloom import Error
    from spanloom.adapter import ModelCall, OpenSpan

sending: "ContextVar[Attempt | None]" = ContextVar("spanloom_clients", default=None)
"""The request that is being sent. A transport may pass it on, to a library or to a gateway."""

_MEDIA = ("audio/", "application/octet-stream")
_RETRIED = (408, 409, 429)


class Attempt:
    """As a context manager, it stands around the sending of the request."""

    def __init__(
        self, url: str, span: "OpenSpan | None", on_end: Callable[["Attempt"], object] | None
    ) -> None:
        self.url, self._on_end = url, on_end
        self.span = span
        """Only while the request is being sent."""
        self._received = ReplyBuffer()
        self._inflated: tuple[int, ReplyBuffer] | None = None
        """The size of what was inflated, and the result."""
        self._last_chunk_at: float | None = None
        self._inflate: Inflate | None = None
        self._keeps_body = True
        self.request_body: bytes | Mapping[str, Any] = b""
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.error: BaseException | None = None
        self.reached_end = False
        self.ended_at: float | None = None

    def __enter__(self) -> Self:
        self._outer = sending.get()
        sending.set(self)
        self._scope: contextlib.AbstractContextManager[object] | None = None
        if self.span:
            with guard("entering a model call's span"):
                scope = self.span.as_current()
                scope.__enter__()
                self._scope = scope
        return self

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        if self._scope:
            with guard("leaving a model call's span"):
                self._scope.__exit__(None, None, None)
        sending.set(self._outer)
        self.span = self._scope = self._outer = None
        if error is not None:
            self.end(error)

    def respond(self, status: int, headers: Mapping[str, str], inflate: Inflate | None) -> None:
        self.status, self.headers, self._inflate = status, headers, inflate
        self._keeps_body = not self.content_type.startswith(_MEDIA)

    @guarded
    def add(self, chunk: bytes) -> None:
        self._last_chunk_at = time.perf_counter()
        if self._keeps_body:
            self._received.add(chunk, self._last_chunk_at)

    @guarded
    def end(self, error: BaseException | None = None, *, reached_end: bool = False) -> None:
        """A second call does nothing."""
        if self.ended_at is None:
            self.error, self.reached_end, self.ended_at = error, reached_end, time.perf_counter()
            self._tell()

    @guarded
    def drop(self) -> None:
        """The app has let go of the reply, perhaps long after it last read any."""
        if self.ended_at is None:
            self.ended_at = self._last_chunk_at or time.perf_counter()
            self._tell()

    def when_ended(self, on_end: Callable[["Attempt"], object]) -> None:
        self._on_end = on_end
        if self.ended_at is not None:
            self._tell()

    def _tell(self) -> None:
        on_end, self._on_end = self._on_end, None
        if on_end is not None:
            on_end(self)

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")

    @property
    def has_failed(self) -> bool:
        return self.error is not None or self.status >= 300

    @property
    def may_be_retried(self) -> bool:
        """Whether a client might send the request again, unseen by the app."""
        if isinstance(self.error, Exception) and self.status < 300:
            return not (self._received.size and "stream" in self.content_type)
        return self.status >= 500 or self.status in _RETRIED

    def read_into(self, call: "ModelCall") -> float | None:
        """Returns when the first token came, for a stream."""
        if not self.status:
            call.read_failure(self.error or GeneratorExit())
            return None
        reply = self.reply()
        # The last event of a reply that we have cut may be missing through no fault of the server.
        ended = self.reached_end and not reply.is_cut
        call.read_reply(reply.body(self.content_type), self.status, self.headers, ended=ended)
        offset = call.first_token_offset
        return None if offset is None else reply.time_of(offset)

    def reply(self) -> ReplyBuffer:
        """What has arrived so far, inflated."""
        if self._inflate is None:
            return self._received
        if self._inflated is None or self._inflated[0] != self._received.size:
            self._inflated = self._received.size, self._received.inflated(self._inflate)
        return self._inflated[1]

    def outcome(self, call: "ModelCall") -> dict[str, Any]:
        """The status and error of the span, once the reply is read into `call`."""
        error: BaseException | Error | None = call.error or (None if call.is_whole else self.error)
        is_whole = call.is_whole or (self.reached_end and self.reply().is_cut)
        if error is None and not is_whole:
            return {"status": "cancelled"}
        return {"error": error}
