"""One request, and what has arrived of its reply. Nothing is parsed here."""

import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self

import wrapt
from msgspec import Struct

from spanloom._calls.http.buffer import Inflate, ReplyBuffer
from spanloom._calls.providers import refusals
from spanloom._safety.guard import guarded

_MEDIA_TYPES = ("audio/", "application/octet-stream")
_RETRIED_STATUSES = (408, 409, 429)


class Request(Struct):
    method: str
    url: str
    body: bytes | Mapping[str, Any]
    """Its bytes, or the fields of a form."""
    headers: Mapping[str, Any]
    stack: str | None = None
    """Names libraries that are built on each other, so that one request passes several hooks."""


sending: "ContextVar[Attempt | None]" = ContextVar("spanloom_sending", default=None)
"""The request that is being sent. A transport may pass it on, to a library or to a gateway."""


class Attempt:
    """One request and its reply.

    As a context manager, it stands around the sending of the request.

    Once it has ended nothing changes it, so another thread can read it.
    """

    def __init__(self, request: Request) -> None:
        self.method = request.method
        self.url = request.url
        self.stack = request.stack
        self.span_id: str | None = None
        """The model span whose call this is."""
        self.is_relayed = False
        """Whether a gateway in this process has answered it with a call of its own."""
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.content_type = ""
        self.reached_end = False
        self.error: BaseException | None = None
        self.error_type: str | None = None
        """The class of the exception that broke it. Cancelling a task breaks nothing."""
        self.free_because: str | None = None
        """Why a request that got no reply cost nothing, if that is known."""
        self.started_at = time.perf_counter()
        self.ended_at: float | None = None
        self._clock_offset = time.time() - self.started_at
        self._received = ReplyBuffer()
        self._inflate: Inflate | None = None
        self._inflated: tuple[int, ReplyBuffer] | None = None
        """The size of what was inflated, and the result."""
        self._header_fields: dict[str, str] | None = None
        self._keeps_body = True
        self._last_chunk_at: float | None = None
        self._on_end: Callable[[Attempt], object] | None = None
        self._outer: Attempt | None = None

    def __enter__(self) -> Self:
        self._outer = sending.get()
        sending.set(self)
        return self

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        sending.set(self._outer)
        self._outer = None
        if error is not None:
            self.end(error)

    def respond(self, status: int, headers: Mapping[str, str], inflate: Inflate | None) -> None:
        """Note the head of the reply. `inflate` decodes the chunks of its body."""
        self.status = status
        self.headers = headers
        self._header_fields = None
        self.content_type = headers.get("content-type", "")
        self._inflate = inflate
        self._keeps_body = not self.content_type.startswith(_MEDIA_TYPES)

    @guarded
    def add(self, chunk: bytes) -> None:
        self._last_chunk_at = time.perf_counter()
        if self._keeps_body and self.ended_at is None:
            self._received.add(chunk, self._last_chunk_at)

    @guarded
    def end(self, error: BaseException | None = None, *, reached_end: bool = False) -> None:
        """End the attempt. A second call does nothing."""
        if self.ended_at is not None:
            return
        self.ended_at = time.perf_counter()
        self.reached_end = reached_end
        self.error = error
        if isinstance(error, Exception):
            self.error_type = type(error).__name__
            self.free_because = refusals.why_free(error)
        self._report_end()

    @guarded
    def drop(self) -> None:
        """End the attempt when the app last read from it, which may be long before it let go."""
        if self.ended_at is None:
            self.ended_at = self._last_chunk_at or time.perf_counter()
            self._report_end()

    def when_ended(self, on_end: Callable[["Attempt"], object] | None) -> None:
        self._on_end = on_end
        if self.ended_at is not None:
            self._report_end()

    def _report_end(self) -> None:
        on_end = self._on_end
        self._on_end = None
        if on_end is not None:
            on_end(self)

    def take_error(self) -> BaseException | None:
        """Return the exception and let go of it, since its traceback holds the app's frames."""
        error = self.error
        self.error = None
        return error

    def header_fields(self) -> dict[str, str]:
        """Return the reply's headers, with their names in lower case."""
        if self._header_fields is None:
            self._header_fields = {name.lower(): value for name, value in self.headers.items()}
        return self._header_fields

    def ms_since_end(self) -> float:
        return (time.perf_counter() - (self.ended_at or math.inf)) * 1000

    def wall_time(self, moment: float) -> float:
        """Convert one of this attempt's times to what `time.time()` gave then."""
        return round(self._clock_offset + moment, 6)

    @property
    def size(self) -> int:
        """The bytes of the reply that are held."""
        return self._received.held

    @property
    def has_failed(self) -> bool:
        return self.error is not None or self.status >= 300

    @property
    def may_be_retried(self) -> bool:
        """Whether a client might send the request again, unseen by the app."""
        if self.error_type and self.status < 300:
            return not (self._received.size and "stream" in self.content_type)
        return self.status >= 500 or self.status in _RETRIED_STATUSES

    def reply(self) -> ReplyBuffer:
        """Return what has arrived so far, inflated."""
        if self._inflate is None:
            return self._received
        if self._inflated is None or self._inflated[0] != self._received.size:
            self._inflated = self._received.size, self._received.inflated(self._inflate)
        return self._inflated[1]


class BodyProxy(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Stands in for a reply's body, and notes what the app reads of it."""

    def __init__(self, body: Any, attempt: Attempt) -> None:
        super().__init__(body)
        self._self_attempt = attempt

    def __del__(self) -> None:
        self._self_attempt.drop()

    def _noting(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                self._self_attempt.add(chunk)
                yield chunk
        except BaseException as error:
            self._stop(error)
            raise
        self._self_attempt.end(reached_end=True)

    async def _noting_async(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        source = aiter(chunks)
        try:
            async for chunk in source:
                self._self_attempt.add(chunk)
                yield chunk
        except BaseException as error:
            self._stop(error)
            raise
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()
        self._self_attempt.end(reached_end=True)

    def _noting_read(self, read: Callable[..., bytes], *args: Any, **kwargs: Any) -> bytes:
        try:
            chunk = read(*args, **kwargs)
        except BaseException as error:
            self._stop(error)
            raise
        self._self_attempt.add(chunk)
        return chunk

    @guarded
    def _stop(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            self._self_attempt.drop()
        else:
            self._self_attempt.end(error)
