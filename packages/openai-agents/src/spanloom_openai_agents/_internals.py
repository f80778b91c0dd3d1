"""All that we read of the SDK without a public hook: its frames, and the wording of its errors.

tests/openai_agents/test_internals.py fails, and names the function, when the SDK changes one.
"""

import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from agents import RunConfig, RunResultStreaming, RunState, ToolApprovalItem, tracing
from agents.tracing import SpanError, Trace

from spanloom import adapter


def _frames_in(package: str) -> Iterator[FrameType]:
    """Yield the callers whose module's name begins so, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(package):
            yield frame
        frame = frame.f_back


def _runner_frames() -> Iterator[FrameType]:
    return _frames_in("agents.run")


def run_config() -> RunConfig | None:
    """That of the run whose code is calling. No trace or span has it."""
    configs = (frame.f_locals.get("run_config") for frame in _runner_frames())
    return next((config for config in configs if isinstance(config, RunConfig)), None)


def includes_sensitive_data() -> bool:
    """Outside the runner, this is the environment's switch. A runner without a config gets a no."""
    config = run_config() or (None if any(_runner_frames()) else RunConfig())
    return bool(config and config.trace_include_sensitive_data)


def first_agent_and_input() -> tuple[str | None, Any]:
    """What the Runner was called with. A span has the input only once a model call has ended."""
    for frame in _runner_frames():
        if "starting_agent" in frame.f_code.co_varnames:
            given = frame.f_locals
            name = getattr(given.get("starting_agent"), "name", None)
            return name, given.get("starting_input", given.get("input"))
    return None, None


def is_streaming_to_transcribe() -> bool:
    """Whether the caller is a voice pipeline's listener, whose spans are never current."""
    module = "agents.voice.models.openai_stt"
    return module in sys.modules and any(_frames_in(module))


def has_default_name(trace: Trace) -> bool:
    return trace.name == "Agent workflow"


def session_id() -> object:
    """That of the run's memory, in a `Session` or at OpenAI. No trace or span has it."""
    given = next((f.f_locals for f in _runner_frames() if "session" in f.f_code.co_varnames), {})
    try:
        return getattr(given.get("session"), "session_id", None) or given.get("conversation_id")
    except ValueError:  # A conversation that OpenAI has yet to create.
        return None


def reader_will_raise() -> bool:
    """Whether this is a streamed run without a result: it fails only later, in its reader.

    No span says so. An error handler's result looks the same there, as does an unstreamed run.
    """
    for frame in _runner_frames():
        if isinstance(result := frame.f_locals.get("streamed_result"), RunResultStreaming):
            return result.final_output is None
    return False


def _runner_local(name: str) -> Any:
    """The variable of that name in the innermost of the runner's frames that has one."""
    for frame in _runner_frames():
        if name in frame.f_code.co_varnames or name in frame.f_code.co_cellvars:
            return frame.f_locals.get(name)
    return None


def pending_approvals() -> list[ToolApprovalItem]:
    """As an agent's span ends: the calls that its last turn has left waiting.

    Their spans look like those of tools that returned None.
    """
    next_step = getattr(_runner_local("turn_result"), "next_step", None)
    return list(getattr(next_step, "interruptions", ()))


def rejected_calls() -> list[ToolApprovalItem]:
    """As an agent's span starts: the waiting calls that a human has rejected. None gets a span."""
    state = _runner_local("run_state")
    if not isinstance(state, RunState) or state._context is None:
        return []
    return [
        call
        for call in getattr(state._current_step, "interruptions", ())
        if state._context.is_tool_approved(call.qualified_name, call.call_id) is False
    ]


class FunctionSpanData(tracing.FunctionSpanData):
    """The SDK drops an MCP result's `isError`. It has the result at hand as it names the server."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "mcp_data":
            _note_mcp_result(self, sys._getframe(1))


@adapter.guarded
def _note_mcp_result(data: FunctionSpanData, caller: FrameType) -> None:
    result = caller.f_locals.get("result")
    if getattr(result, "is_error", None) or getattr(result, "isError", None):
        _failed_mcp_calls.add(data)


_failed_mcp_calls: "weakref.WeakSet[object]" = weakref.WeakSet()


def watch_for_mcp_error(data: Any) -> None:
    """At the start of a function span, in a program that uses MCP."""
    if "mcp" in sys.modules and type(data) is tracing.FunctionSpanData:
        data.__class__ = FunctionSpanData


def had_mcp_error(data: Any) -> bool:
    """At its end."""
    if type(data) is not FunctionSpanData:
        return False
    data.__class__ = tracing.FunctionSpanData  # type: ignore[assignment]
    return data in _failed_mcp_calls


def detail_of(error: SpanError | None) -> str | None:
    """The error's own text, unless the SDK has put a notice in its place."""
    detail = ((error and error.get("data")) or {}).get("error")
    return detail if isinstance(detail, str) and "are redacted" not in detail else None


def is_cancellation(error: SpanError) -> bool:
    return error["message"] in ("Function span cancelled", "Tool execution cancelled")


def is_rejection(error: SpanError) -> bool:
    return (detail_of(error) or "").endswith("manually rejected by user.")


def was_cut_off(error: BaseException) -> bool:
    """The SDK raises on a response that hit its token limit, and keeps only the usage."""
    return "'max_output_tokens'" in str(error)
