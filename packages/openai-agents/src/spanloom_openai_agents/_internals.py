"""All that we read of the SDK without a public hook: its frames, and the wording of its errors.

tests/adapters/openai_agents/test_internals.py names each function that a new SDK breaks.
"""

import functools
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import agents
from agents import RunConfig, RunResultStreaming, RunState, ToolApprovalItem, tracing
from agents.tracing import SpanError, Trace

from spanloom import adapter

_RUNNER_VARIABLES = ("run_config", "starting_agent", "session", "run_state", "turn_result")


def _frames_in(package: str) -> Iterator[FrameType]:
    """Yield the callers whose module's name begins so, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(package):
            yield frame
        frame = frame.f_back


def _runner_frames() -> Iterator[FrameType]:
    return _frames_in("agents.run")


def _warn_of_change(missing: str) -> None:
    adapter.warn_once(
        f"cannot find {missing} in openai-agents {agents.__version__}, so its runs may lack "
        "content, a name, a session, a pause or a tool's failure"
    )


@functools.cache
def check_runner() -> None:
    """Warn if the Runner, which is starting an agent, lacks a variable that this file reads."""
    known: set[str] = set()
    for frame in _runner_frames():
        known.update(frame.f_code.co_varnames, frame.f_code.co_cellvars)
    missing = [name for name in _RUNNER_VARIABLES if name not in known]
    if missing:
        _warn_of_change(f"the Runner's {', '.join(missing)}")


def run_config() -> RunConfig | None:
    """Return the config of the run whose code is calling. No trace or span has it."""
    for frame in _runner_frames():
        config = frame.f_locals.get("run_config")
        if isinstance(config, RunConfig):
            return config
    return None


def includes_sensitive_data() -> bool:
    """Whether the SDK may trace content here. A runner whose config is not found gets a no."""
    config = run_config()
    if config is None:
        if any(_runner_frames()):
            return False
        # This reads the environment's switch.
        config = RunConfig()
    return config.trace_include_sensitive_data


def realtime_agent_name(session: Any) -> str:
    """Return the name of the agent that a realtime session begins with."""
    if not hasattr(session, "_current_agent"):
        _warn_of_change("the agent of a realtime session")
        return "agent"
    return str(session._current_agent.name)


def first_agent_and_input() -> tuple[str | None, Any]:
    """Return what the Runner was called with. A span has the input only after a model call."""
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


def realtime_words(session: Any, role: str) -> list[Any]:
    """Return what `user` or `assistant` has written or said in a realtime session, in order."""
    if not hasattr(session, "_history"):
        _warn_of_change("the history of a realtime session")
        return []
    words = []
    for item in session._history:
        if getattr(item, "role", None) == role:
            for part in item.content:
                words.append(getattr(part, "text", None) or getattr(part, "transcript", None))
    return [each for each in words if each]


def session_id() -> object:
    """Return the id of the run's memory, in a `Session` or at OpenAI. No trace or span has it."""
    for frame in _runner_frames():
        if "session" in frame.f_code.co_varnames:
            given = frame.f_locals
            try:
                own_id = getattr(given.get("session"), "session_id", None)
            except ValueError:  # A conversation that OpenAI has yet to create.
                return None
            return own_id or given.get("conversation_id")
    return None


def reader_will_raise() -> bool:
    """Whether this is a streamed run without a result: it fails only later, in its reader.

    No span says so. An error handler's result looks the same there, as does an unstreamed run.
    """
    for frame in _runner_frames():
        result = frame.f_locals.get("streamed_result")
        if isinstance(result, RunResultStreaming):
            return result.final_output is None
    return False


def _runner_local(name: str) -> Any:
    """Return the variable of that name in the innermost of the runner's frames that has one."""
    for frame in _runner_frames():
        if name in frame.f_code.co_varnames or name in frame.f_code.co_cellvars:
            return frame.f_locals.get(name)
    return None


def pending_approvals() -> list[ToolApprovalItem]:
    """Return the calls that an agent's last turn has left waiting, as its span ends.

    Their spans look like those of tools that returned None.
    """
    next_step = getattr(_runner_local("turn_result"), "next_step", None)
    return list(getattr(next_step, "interruptions", ()))


def rejected_calls() -> list[ToolApprovalItem]:
    """Return the calls that a human has rejected, as an agent's span starts. None gets a span."""
    state = _runner_local("run_state")
    if not isinstance(state, RunState) or state._context is None:
        return []
    return [
        call
        for call in getattr(state._current_step, "interruptions", ())
        if state._context.is_tool_approved(call.qualified_name, call.call_id) is False
    ]


class FunctionSpanData(tracing.FunctionSpanData):
    """Notes an MCP result's `isError`, which the SDK has at hand as it names the server."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "mcp_data":
            _note_mcp_result(self, sys._getframe(1))


@adapter.guarded
def _note_mcp_result(data: FunctionSpanData, caller: FrameType) -> None:
    if "result" not in caller.f_locals and data.mcp_data:
        _warn_of_change("the result of an MCP tool")
    result = caller.f_locals.get("result")
    if getattr(result, "is_error", None) or getattr(result, "isError", None):
        _failed_mcp_calls.add(data)


_failed_mcp_calls: "weakref.WeakSet[object]" = weakref.WeakSet()


def watch_for_mcp_error(data: Any) -> None:
    """Have a function span that is starting note a failure, in a program that uses MCP."""
    if "mcp" in sys.modules and type(data) is tracing.FunctionSpanData:
        data.__class__ = FunctionSpanData


def had_mcp_error(data: Any) -> bool:
    """Undo `watch_for_mcp_error` as the span ends, and return whether its MCP tool failed."""
    if type(data) is not FunctionSpanData:
        return False
    data.__class__ = tracing.FunctionSpanData  # type: ignore[assignment]
    return data in _failed_mcp_calls


def detail_of(error: SpanError | None) -> str | None:
    """Return the error's own text, unless the SDK has put a notice in its place."""
    if error is None:
        return None
    detail = (error.get("data") or {}).get("error")
    if isinstance(detail, str) and "are redacted" not in detail:
        return detail
    return None


def is_cancellation(error: SpanError) -> bool:
    return error["message"] in ("Function span cancelled", "Tool execution cancelled")


def is_rejection(error: SpanError) -> bool:
    return (detail_of(error) or "").endswith("manually rejected by user.")


def was_cut_off(error: BaseException) -> bool:
    """Whether the SDK raised because a response hit its token limit. It keeps only the usage."""
    return "'max_output_tokens'" in str(error)
