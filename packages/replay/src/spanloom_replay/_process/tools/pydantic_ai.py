"""Pydantic AI's tools, of any toolset, and its output functions.

A span holds a result as the app's hooks left it. So an outer capability asks the session and
returns that result, whatever the hooks make of it this time. An inner one stands in for the tool.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai import ModelRetry, RunContext, ToolCallPart, exceptions
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, DurableTraits
from pydantic_ai.toolsets import WrapperToolset

from spanloom_replay._process.tools import calls, functions
from spanloom_replay._process.tools.values import (
    Types,
    exception_of,
    value_for_the_model,
    value_or_stop,
)
from spanloom_replay._protocol import ToolResult

_stand_in: ContextVar[Callable[[], Any] | None] = ContextVar("spanloom_answer", default=None)
"""Gives the recorded result of the current call. None if the tool is to run."""


def _wrap_iter(iterate: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **given: Any) -> Any:
        if calls.sessions:
            theirs = given.get("capabilities") or ()
            given["capabilities"] = [SpanloomReplay(), *theirs, SpanloomReplayOutputs()]
        return iterate(*args, **given)

    return wrapper


def _wrap_choice(execute: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(action: Any) -> Any:
        name = getattr(action, "__name__", type(action).__name__)
        if name not in functions.names:
            reason = f"the model picks the action {name}, which has no span to answer it from"
            calls.stop_unless_allowed(name, reason)
        return await execute(action)

    return wrapper


WRAPPERS = {
    "pydantic_ai": {"Agent.iter": _wrap_iter, "_output.execute_choice_action": _wrap_choice}
}


class _Capability(AbstractCapability[Any]):
    def durable_traits(self) -> DurableTraits:
        return DurableTraits(safe_at_runtime=True)


class SpanloomReplay(_Capability):
    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: Any) -> "_AnsweringToolset":
        return _AnsweringToolset(toolset)

    async def wrap_tool_execute(self, ctx: Any, *, call: ToolCallPart, **step: Any) -> Any:
        name = call.tool_name
        result = calls.result_of(
            "pydantic-ai",
            name,
            call.tool_call_id,
            call.args_as_dict(),
            can_pause=not ctx.tool_call_approved,
        )

        def answer() -> Any:
            assert result is not None
            _raise_as_recorded(name, result)
            return value_for_the_model(name, result, result.output)

        return await _handle(step["handler"], step["args"], answer if result else None)

    async def wrap_output_process(self, ctx: Any, *, output: Any, **step: Any) -> Any:
        told = step["output_context"]
        if not told.has_function:
            return await _handle(step["handler"], output, None)
        call = told.tool_call or ToolCallPart(told.function_name or "output", {"output": output})
        name = call.tool_name
        if ctx.partial_output and not calls.lets_run(name):
            # Only the final call is recorded. A stream skips an output that asks for a retry.
            raise ModelRetry("A replay gives only the final output.")
        call_id = told.tool_call and call.tool_call_id
        result = calls.result_of("pydantic-ai", name, call_id, call.args_as_dict())

        def answer() -> Any:
            assert result is not None
            _raise_as_recorded(name, result)
            types = Types.of(result, "result")
            if types.name is None:
                calls.stop(name, f"the recording does not say which class {name} returned")
            return value_or_stop(name, result.output, types)

        return await _handle(step["handler"], output, answer if result else None)


class SpanloomReplayOutputs(_Capability):
    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        parameters = request_context.model_request_parameters
        for tool in (*parameters.function_tools, *parameters.output_tools):
            names = calls.deferred if tool.kind == "external" else calls.intercepted
            names.add(tool.name)
        return request_context

    async def wrap_output_process(self, ctx: Any, *, output: Any, **step: Any) -> Any:
        answer = _stand_in.get()
        return answer() if answer else await step["handler"](output)


@dataclass
class _AnsweringToolset(WrapperToolset[Any]):
    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any
    ) -> Any:
        answer = _stand_in.get()
        if answer:
            return answer()
        with calls.running():
            return await super().call_tool(name, tool_args, ctx, tool)


async def _handle(
    handler: Callable[[Any], Awaitable[Any]], given: Any, answer: Callable[[], Any] | None
) -> Any:
    token = _stand_in.set(answer)
    try:
        handled = await handler(given)
    finally:
        _stand_in.reset(token)
    return answer() if answer else handled


def _raise_as_recorded(name: str, result: ToolResult) -> None:
    if result.status == "ok":
        return
    if result.status == "paused":
        _pause(name, result)
    if result.error is None:
        raise exceptions.ToolFailed(str(result.seen))
    # Pydantic AI had wrapped these two by the time that the span saw them.
    if result.error.type in ("ToolRetryError", "ModelRetry"):
        raise ModelRetry(result.error.message)
    if result.error.type == "ToolFailedError":
        raise exceptions.ToolFailed(result.error.message)
    raise exception_of(name, result)


def _pause(name: str, result: ToolResult) -> None:
    types = Types.of(result, "error")
    if types.name is None or types.inner:
        calls.stop(name, f"the tool {name} paused, and the recording lacks what it asked for")
    pause = exception_of(name, result)
    is_deferred = isinstance(pause, exceptions.CallDeferred) and pause.kind == "external"
    if is_deferred and result.seen is not None and name not in functions.names:
        reason = (
            f"the tool {name} is deferred, and the program's own code would then run it. "
            f'A function with @spanloom.trace("{name}", kind="tool") is answered from the recording'
        )
        calls.stop(name, reason)
    raise pause
