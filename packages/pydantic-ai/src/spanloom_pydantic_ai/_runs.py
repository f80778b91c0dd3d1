"""An agent's run and its tool calls, recorded by a capability that each run is given."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.trace import NoOpTracer
from pydantic_ai import Agent, DeferredToolRequests, RunContext, ToolCallPart, UserPromptPart
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, DurableTraits
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, RunCancelled

from spanloom.adapter import (
    Attr,
    OpenSpan,
    guard,
    guarded,
    keep_private,
    open_span,
    register_content_switch,
    register_outcome,
)
from spanloom_pydantic_ai._block import Block
from spanloom_pydantic_ai._calls import MESSAGES, RecordedModel

_is_on = False
_shows_content = ContextVar("spanloom_pydantic_ai_content", default=True)


def switch(is_on: bool) -> None:
    """Start or stop recording the runs that begin from now on."""
    global _is_on
    _is_on = is_on
    if is_on:
        wrap_agents()


@functools.cache
def wrap_agents() -> None:
    """Give every run our capabilities. This is never undone: another library may wrap ours."""
    original = Agent.iter

    @functools.wraps(original)
    def iterate(*args: Any, **given: Any) -> Any:
        if _is_on:
            with guard("joining a run of Pydantic AI"):
                ours = Spanloom(is_resumed=given.get("deferred_tool_results") is not None)
                given["capabilities"] = [*(given.get("capabilities") or ()), ours, SpanloomModels()]
        return original(*args, **given)

    Agent.iter = iterate  # type: ignore[method-assign]
    register_outcome(_outcome)


def _outcome(error: BaseException) -> str | None:
    if isinstance(error, ApprovalRequired | CallDeferred):
        return "paused"
    return "cancelled" if type(error) is RunCancelled else None


class _Capability(AbstractCapability[Any]):
    def durable_traits(self) -> DurableTraits:
        return DurableTraits(safe_at_runtime=True)

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        """Stay out of a durable workflow, whose replays would each be recorded again."""
        return AbstractCapability() if ctx.in_durable_context else self


class SpanloomModels(_Capability):
    """Wraps the model last, since a wrapper of the app may answer without calling it."""

    def get_wrapper_model(self, model: Any) -> Any:
        with guard("wrapping a model"):
            return RecordedModel(model)
        return model


@dataclass
class Spanloom(_Capability):
    """Records one run of an agent, with its tool calls."""

    is_resumed: bool = False
    paused: set[str] = field(default_factory=set)

    def get_ordering(self) -> CapabilityOrdering:
        """Come first, since the app's capabilities may refuse or change any result."""
        return CapabilityOrdering(position="outermost")

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        span = self._open_run(ctx)
        with Block(span, _fail):
            result = await handler()
        if span:
            self._end_run(span, result)
        return result

    async def wrap_tool_validate(self, ctx: Any, *, call: ToolCallPart, **step: Any) -> Any:
        try:
            return await step["handler"](step["args"])
        except Exception as error:
            self._record_stopped_call(call, error)
            raise

    async def wrap_tool_execute(self, ctx: Any, *, call: ToolCallPart, **step: Any) -> Any:
        span = _open_tool(call)
        with Block(span, functools.partial(self._fail_tool, call)):
            result = await step["handler"](step["args"])
        _end_tool(span, result)
        return result

    async def wrap_output_process(self, ctx: Any, *, output: Any, **step: Any) -> Any:
        span = _open_output_function(ctx, output, step)
        with Block(span, _fail):
            result = await step["handler"](output)
        _end_tool(span, result)
        return result

    @guarded
    def _open_run(self, ctx: RunContext[Any]) -> OpenSpan:
        labels = {"conversation_id": ctx.conversation_id, "user_id": ctx.user_id}
        metadata = {name: value for name, value in labels.items() if value}
        details = {Attr.METADATA: metadata | (ctx.metadata or {})}
        name = getattr(ctx.agent, "name", None) or "agent"
        question = MESSAGES.wrap([UserPromptPart(ctx.prompt)]) if ctx.prompt else None
        with _content_switch_of(ctx):
            span = open_span("agent", name, input=question, details=details)
        span.join_thread(f"pydantic-ai {ctx.conversation_id}", resumed=self.is_resumed)
        return span

    @guarded
    def _end_run(self, span: OpenSpan, result: Any) -> None:
        output = result.output
        if not isinstance(output, DeferredToolRequests):
            span.end(output=output)
            return
        with Block(span):
            for call in (*output.approvals, *output.calls):
                if call.tool_call_id not in self.paused:
                    self._record_stopped_call(call, ApprovalRequired())
        span.end(status="paused")

    @guarded
    def _record_stopped_call(self, call: ToolCallPart, error: BaseException) -> None:
        """Give a span to a call that never reached its tool."""
        span = _open_tool(call)
        if span is not None:
            self._fail_tool(call, span, error)

    def _fail_tool(self, call: ToolCallPart, span: OpenSpan, error: BaseException) -> None:
        if _outcome(error) != "paused":
            span.end(error=error)
            return
        self.paused.add(call.tool_call_id)
        question = {"tool": call.tool_name, "arguments": call.args_as_dict()}
        span.end(error=error, details={Attr.QUESTION: question})


@contextlib.contextmanager
def _content_switch_of(ctx: RunContext[Any]) -> Iterator[None]:
    """Apply the app's `include_content=False` to a span that opens here, and to all under it."""
    # Without instrumentation, the run has this tracer, and the flag is false too.
    if ctx.trace_include_content or isinstance(ctx.tracer, NoOpTracer):
        yield
        return
    keep_private()
    register_content_switch(_allows_content)
    token = _shows_content.set(False)
    try:
        yield
    finally:
        _shows_content.reset(token)


def _allows_content() -> bool:
    return _shows_content.get()


def _fail(span: OpenSpan, error: BaseException) -> None:
    span.end(error=error)


@guarded
def _open_tool(call: ToolCallPart) -> OpenSpan:
    """Open a tool's span, under an actor by which a replay knows whose tool it is."""
    given = call.args_as_dict()
    attrs = {Attr.CALL_ID: call.tool_call_id}
    return open_span("tool", call.tool_name, input=given, attrs=attrs, actor="pydantic-ai")


@guarded
def _open_output_function(ctx: Any, output: Any, step: dict[str, Any]) -> OpenSpan | None:
    """Open the span of an output function, which runs the app's code as a tool does."""
    told = step["output_context"]
    if not told.has_function or ctx.partial_output:
        return None
    call = told.tool_call or ToolCallPart(told.function_name or "output", {"output": output})
    return _open_tool(call)


@guarded
def _end_tool(span: OpenSpan | None, result: Any) -> None:
    if span:
        span.end(output=result)
