"""Translate the SDK's traces and spans."""

import weakref
from typing import Any

from agents.tracing import (
    FunctionSpanData,
    Span,
    Trace,
    TracingProcessor,
    get_current_span,
    get_current_trace,
)

import spanloom
from spanloom.adapter import (
    Attr,
    OpenSpan,
    guarded,
    keep_private,
    open_span,
    register_content_switch,
    register_outcome,
    register_resolver,
)
from spanloom_openai_agents import _internals
from spanloom_openai_agents._endings import end_root, end_step, record_rejected_calls
from spanloom_openai_agents._outcomes import tripwire_status
from spanloom_openai_agents._steps import Root, Step

_KINDS = {
    "agent": "agent",
    "function": "tool",
    "generation": "model",
    "response": "model",
    "transcription": "model",
    "speech": "model",
    "speech_group": "chain",
    "handoff": "handoff",
    "guardrail": "guardrail",
}
_VOICE = ("transcription", "speech")
_FOLDED = ("task", "turn")
_NAMES = {"mcp_tools": "list MCP tools", "response": "model call"}


def _is_streamed_transcription(data: Any) -> bool:
    return data.type == "transcription" and "turn_detection" in (data.model_config or {})


def _open(kind: str, data: Any, parent: OpenSpan | None) -> OpenSpan:
    """Open our span for one of the SDK's."""
    model = getattr(data, "model", None)
    name = getattr(data, "name", None) or model or _NAMES.get(data.type, data.type)
    session_id = None
    if kind == "agent" and parent and parent.kind == "chain":
        session_id = _internals.session_id()
    return open_span(kind, name, parent=parent, model=model, session_id=session_id)


class Processor(TracingProcessor):
    """Keeps a `Step` for each of the SDK's traces and spans, and opens and ends its span."""

    def __init__(self) -> None:
        self.starts_runs = False
        # A step lives as long as the SDK holds its span or trace, and is found by that one's id.
        self._held: weakref.WeakKeyDictionary[object, Step] = weakref.WeakKeyDictionary()
        self._by_id: weakref.WeakValueDictionary[str, Step] = weakref.WeakValueDictionary()
        register_resolver(self._current_span)
        register_outcome(tripwire_status)
        register_content_switch(self._allows_content)

    def _current_step(self) -> Step | None:
        """Return the step of the SDK's current span, or else of its current trace."""
        for get_current in get_current_span, get_current_trace:
            current = get_current()
            if current is not None:
                step = self._held.get(current)
                if step is not None:
                    return step
        return None

    def _current_span(self) -> OpenSpan | None:
        step = self._current_step()
        return step.anchor if step else None

    def guard_content(self, outgoing: Any) -> None:
        """Withhold the content of a call on the wire where the content switch cannot tell."""
        step = self._current_step()
        if step is None:
            config = None if self._allows_content() else _internals.run_config()
            if config and not config.trace_include_sensitive_data:
                keep_private()
        # A voice pipeline has a switch of its own, and its spans hold what that allows.
        elif step.type in _VOICE:
            outgoing.shows_content = lambda: False
        elif _internals.is_streaming_to_transcribe():
            outgoing.shows_content = lambda: False
            step.has_transcription_socket = True

    def _allows_content(self) -> bool:
        step = self._current_step()
        if step is not None:
            return step.invocation.shows_content
        # A run that the SDK does not report may have been told to withhold it.
        return not self.starts_runs or get_current_trace() is None

    def _open_root(self, trace: Trace, reattached: bool) -> Root:
        # The root comes first, because the content switch asks it.
        root = Root(trace.trace_id, reattached)
        self._held[trace] = self._by_id[trace.trace_id] = root
        name = trace.name
        if _internals.has_default_name(trace):
            name = root.invocation.first_agent or name
        metadata = getattr(trace, "metadata", None)
        root.span = root.anchor = open_span(
            "chain",
            name,
            input=root.invocation.question,
            session_id=getattr(trace, "group_id", None),
            details={Attr.METADATA: metadata} if metadata else None,
        )
        return root

    def _root_for(self, span: Span[Any]) -> Step | None:
        """Return the root of a span's trace. A resumed trace, which reports no start, gets one."""
        # Two traces may share an id, so the current one is asked first.
        trace = get_current_trace()
        if trace is None or trace.trace_id != span.trace_id:
            return self._by_id.get(span.trace_id)
        root = self._held.get(trace)
        is_resumed = root is None or (isinstance(root, Root) and root.reattached and root.ended)
        if is_resumed and self.starts_runs:
            return self._open_root(trace, reattached=True)
        return root

    @guarded
    def on_trace_start(self, trace: Trace) -> None:
        if self.starts_runs:
            self._open_root(trace, reattached=False)

    @guarded
    def on_trace_end(self, trace: Trace) -> None:
        root = self._held.get(trace)
        if isinstance(root, Root):
            end_root(root)

    @guarded
    def on_span_start(self, span: Span[Any]) -> None:
        parent = self._by_id.get(span.parent_id or "") or self._root_for(span)
        if parent is None:
            return
        data = span.span_data
        invocation = parent.invocation_for(data.type)
        kind = _KINDS.get(data.type, "custom")
        if parent.has_transcription_socket and _is_streamed_transcription(data):
            # It is only a stretch of listening. The socket reports the calls, with their usage.
            kind = "chain"
        if kind == "model":
            invocation.model_started()
        elif kind == "tool":
            invocation.tool_started()
            _internals.watch_for_mcp_error(data)
        elif kind == "agent" and parent.type == "task":
            _internals.check_runner()
        opened = None if data.type in _FOLDED else _open(kind, data, parent.anchor)
        step = Step(data.type, parent, opened, invocation)
        self._held[span] = self._by_id[span.span_id] = step
        if opened and kind == "agent" and not invocation.has_called_model:
            record_rejected_calls(opened, invocation)

    @guarded
    def on_function_tool_call_id(self, span: Span[FunctionSpanData], call_id: str) -> None:
        step = self._held.get(span)
        if step is not None:
            step.attrs[Attr.CALL_ID] = call_id

    @guarded
    def on_span_end(self, span: Span[Any]) -> None:
        step = self._held.get(span)
        if step is None:
            return
        end_step(step, span)
        root = step.parent
        if not isinstance(root, Root) or not root.reattached or root.handing_off:
            return
        if step.type in ("task", "agent") or root.last is None:
            end_root(root)

    @guarded
    def shutdown(self) -> None:
        """Spanloom finishes its own queue at exit."""

    @guarded
    def force_flush(self) -> None:
        spanloom.flush()
