"""One run a request, for servers that keep their agent between requests."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any, Self
from uuid import UUID

import spanloom
from spanloom import Error, SettingError, TraceSink
from spanloom.adapter import (
    PHRASES,
    Attr,
    OpenSpan,
    guard,
    guarded,
    open_span,
    snapshot,
)
from spanloom_langchain._handler import SpanloomCallbackHandler
from spanloom_langchain._runs import ChainRun, RecordedRun

__all__ = ["ChainRun", "RequestHandler", "SpanloomCallbackHandler"]

_NO_RUN = "0" * 32


class RequestHandler(SpanloomCallbackHandler):
    """Records all the LangChain invocations of one request as one run.

    Make one for each request, and pass it to every invocation that belongs to that request.

    `sink` replaces the process-wide sinks; it may be shared, and is never closed. `tool_server`
    gives each tool's server. `phrases` replaces labels in the lanes.
    """

    def __init__(
        self,
        name: str = "request",
        *,
        sink: TraceSink | str | os.PathLike[str] | None = None,
        session_id: str | None = None,
        tags: Any = None,
        anonymizer: Callable[[Any], Any] | None = None,
        orchestrator: str | None = None,
        tool_server: Mapping[str, str] | Callable[[str], str | None] | None = None,
        phrases: Mapping[str, str] | None = None,
        user_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        unknown = set(phrases or ()) - set(PHRASES)
        if unknown:
            raise SettingError(f"unknown phrase {min(unknown)!r}; choose from {', '.join(PHRASES)}")
        sinks = None if sink is None else [sink]
        super().__init__(orchestrator=orchestrator, anonymizer=anonymizer, sinks=sinks)
        self._has_own_sink = sink is not None
        self._server_of = tool_server.get if isinstance(tool_server, Mapping) else tool_server
        attrs = {Attr.ORCHESTRATOR: orchestrator, Attr.PHRASES: phrases}
        self._start: dict[str, Any] = {
            "name": name,
            "session_id": session_id,
            "tags": tags,
            "user_id": user_id,
            "metadata": metadata,
            "attrs": {key: value for key, value in attrs.items() if value},
        }
        self._span: OpenSpan | None = None
        self._blocks: list[contextlib.AbstractContextManager[object]] = []
        self._question: str | None = None
        self._approval: dict[str, Any] | None = None
        self._error = ""
        self._is_finished = False

    def _root(self) -> OpenSpan:
        """Return the request's own span, which opens when it is first needed."""
        if self._span is None:
            self._span = open_span(
                "run", input=self._question, actor="app", options=self._options, **self._start
            )
        return self._span

    @property
    def run_id(self) -> str:
        with guard("starting a request's run"):
            return self._root().run_id
        return _NO_RUN

    def _begin(self, kind: str, serialized: Any, run_id: UUID, given: Any) -> RecordedRun | None:
        run = super()._begin(kind, serialized, run_id, given)
        if run and run.is_first_for(self):
            run.anchor = self._root()
        if run and kind == "tool" and self._server_of:
            server = guarded(self._server_of)(run.name)
            if server:
                run.attrs[Attr.SERVER] = server
        return run

    @guarded
    def on_user_message(self, text: str) -> None:
        """Set the question that this request asks."""
        self._question = text
        self._root()

    @guarded
    def approval_required(self, info: Any = None) -> None:
        """Have the request end as paused, asking `info`."""
        self._approval = {Attr.QUESTION: snapshot(info)}

    @guarded
    def on_error(self, message: str) -> None:
        """Note an error. It is the run's own if `finish` is then told of a failure."""
        self._error = str(message)
        self._root().mark("error", {"message": self._error}, actor="app")

    async def finish(self, status: str = "ok", answer: Any = None) -> None:
        """End the run, without waiting for delivery.

        "failed" and "error" mean that it failed. "cancelled", "blocked" and "paused" are kept as
        they are, and any other word is a success.
        """
        if status in ("failed", "error"):
            self._end(output=answer, error=Error("RequestFailed", self._error))
        elif status in ("cancelled", "blocked"):
            self._end(output=answer, status=status)
        elif status == "paused":
            self._end(output=answer, status=status, details=self._approval)
        else:
            self._end(output=answer)

    @guarded
    def _end(self, **outcome: Any) -> None:
        self._is_finished = True
        if self._approval and not any(map(outcome.get, ("error", "status"))):
            outcome |= {"status": "paused", "details": self._approval}
        self._root().end(input=self._question, **outcome)

    async def aclose(self, timeout: float = 10) -> bool:
        """Wait until the run is stored. One that was not finished counts as cancelled."""
        if not self._is_finished:
            self._end(status="cancelled")
        flush = self._options.flush if self._options and self._has_own_sink else spanloom.flush
        return await asyncio.to_thread(guarded(flush), timeout) or False

    def __enter__(self) -> Self:
        with guard("entering a request's run"):
            block = self._root().as_current()
            block.__enter__()
            self._blocks.append(block)
        return self

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        with guard("leaving a request's run"):
            while self._blocks:
                self._blocks.pop().__exit__(None, None, None)
        self._end(error=error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(cls, error, traceback)
