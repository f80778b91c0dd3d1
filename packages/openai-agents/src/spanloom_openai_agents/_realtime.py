"""An `agent` span for each session of a `RealtimeRunner`, of which the SDK's tracing says nothing.

The wire records the session's turns and tools. This span holds them, and whatever the tools call,
in one run: the session's tasks start within it, and so inherit it.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from spanloom.adapter import OpenSpan, current_span, guarded, open_span
from spanloom_openai_agents import _internals
from spanloom_openai_agents._processor import Processor

Method = Callable[..., Any]

# Each of these may start a turn or run a tool, in its caller's context.
_REQUESTS = ("send_message", "send_audio", "approve_tool_call", "reject_tool_call")

_spans: "weakref.WeakKeyDictionary[Any, OpenSpan]" = weakref.WeakKeyDictionary()


@functools.cache
def watch_sessions(processor: Processor) -> None:
    """Wrap the sessions' methods once the app imports them. `processor` says whether to record."""
    wrap = functools.partial(_wrap_sessions, processor)
    wrapt.register_post_import_hook(wrap, "agents.realtime.session")


@guarded
def _wrap_sessions(processor: Processor, module: ModuleType) -> None:
    cls = module.RealtimeSession
    cls.__aenter__ = _wrap_enter(cls.__aenter__, processor)
    cls.close = _wrap_close(cls.close)
    for name in _REQUESTS:
        setattr(cls, name, _wrap_request(getattr(cls, name)))


def _wrap_enter(enter: Method, processor: Processor) -> Method:
    @functools.wraps(enter)
    async def wrapper(self: Any) -> Any:
        if not (processor.starts_runs and _open(self)):
            return await enter(self)
        try:
            with _block_for(self) or contextlib.nullcontext():
                return await enter(self)
        except BaseException as error:
            _end(self, error)
            raise

    return wrapper


def _wrap_request(request: Method) -> Method:
    @functools.wraps(request)
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _block_for(self) or contextlib.nullcontext():
            return await request(self, *args, **kwargs)

    return wrapper


def _wrap_close(close: Method) -> Method:
    @functools.wraps(close)
    async def wrapper(self: Any) -> Any:
        try:
            return await close(self)
        finally:
            _end(self, None)

    return wrapper


@guarded
def _open(session: Any) -> bool:
    """Open the session's span. Returns false if it has one already."""
    if session in _spans:
        return False
    _spans[session] = open_span("agent", _internals.realtime_agent_name(session))
    return True


@guarded
def _block_for(session: Any) -> contextlib.AbstractContextManager[object] | None:
    """Return a block in which the session's span is current, unless the caller has its own."""
    span = _spans.get(session)
    if span is None or current_span() is not span.parent:
        return None
    return span.as_current()


@guarded
def _end(session: Any, error: BaseException | None) -> None:
    """End the session's span, with the user's first words and the agent's last."""
    span = _spans.pop(session, None)
    if span is None:
        return
    questions = _internals.realtime_words(session, "user") or [None]
    answers = _internals.realtime_words(session, "assistant") or [None]
    span.end(error=error, input=questions[0], output=answers[-1])
