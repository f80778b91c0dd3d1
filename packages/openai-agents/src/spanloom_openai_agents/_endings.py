"""How each kind of span ends. The SDK fills in most of a span's data only by then."""

from typing import Any

from agents.tracing import Span

from spanloom import Error
from spanloom.adapter import Attr, OpenSpan, media_part, open_span
from spanloom_openai_agents import _internals, _outcomes
from spanloom_openai_agents._model_calls import ending_of
from spanloom_openai_agents._outcomes import OK, PAUSED, Outcome
from spanloom_openai_agents._steps import Invocation, Root, Step, arguments_of

_HOW_TO_SEE_ERRORS = (
    "The SDK hides why a tool failed. To see it, give the tool a failure_error_function of your own"
)


def end_step(step: Step, source: Span[Any]) -> None:
    """End our span for one of the SDK's, and tell its invocation what has happened."""
    data = source.span_data
    escaping = step.escaping()
    outcome = _reported_outcome(step, source)
    if data.type in ("guardrail", "turn", "agent") and _outcomes.stops_the_run(outcome):
        step.invocation.failure = outcome
    if escaping:
        outcome = _outcomes.of_exception(escaping, step.invocation.shows_content)

    span = step.span
    if span is None:
        return
    if data.type in ("response", "generation"):
        step.invocation.model_ended(data)
        span.end(**outcome._asdict(), **ending_of(data, escaping, span.is_on_wire))
    elif data.type == "agent":
        _end_agent(step, span, data, outcome)
    elif data.type == "function":
        _end_tool(step, span, source, outcome)
    elif data.type == "handoff":
        # The SDK also reports an error on the handoff that it took, if several were asked for.
        if data.to_agent and not escaping:
            outcome = OK
        _end_handoff(step, span, data, outcome)
    else:
        span.end(**outcome._asdict(), **_contents(data))


def _reported_outcome(step: Step, source: Span[Any]) -> Outcome:
    data = source.span_data
    if data.type == "guardrail" and data.triggered:
        return _outcomes.tripped(data.name)
    if source.error:
        return _outcomes.of_span_error(source.error, step.span.kind if step.span else "agent")
    return OK


def _told_to_reader(step: Step, outcome: Outcome) -> Outcome:
    """Return the real failure of a stream, whose reader cancels its work before raising that."""
    failure = step.invocation.failure
    if failure and outcome.status in ("ok", "cancelled") and _internals.reader_will_raise():
        return failure
    return outcome


def _end_agent(step: Step, span: OpenSpan, data: Any, outcome: Outcome) -> None:
    invocation = step.invocation
    outcome = invocation.conclude(_told_to_reader(step, outcome))
    attrs = {"tools": data.tools or [], Attr.HANDOFFS: data.handoffs or []}
    if data.output_type not in (None, "str"):
        attrs["output_type"] = data.output_type
    ending: dict[str, Any] = outcome._asdict()
    has_handed_off = step.parent is not None and step.parent.handing_off is invocation
    if outcome is PAUSED:
        ending["details"] = {Attr.QUESTION: invocation.asked}
    elif outcome is OK and not has_handed_off:
        ending["output"] = invocation.answer()
    span.end(**ending, attrs=attrs)

    caller = step.parent
    while caller is not None and caller.type in ("task", "custom"):
        caller = caller.parent
    if isinstance(caller, Root):
        if not has_handed_off:
            caller.agent_ended(invocation, outcome)
    elif caller and caller.type == "function" and caller.span and outcome is PAUSED:
        caller.invocation.paused_within.add(caller.span)


def _end_tool(step: Step, span: OpenSpan, source: Span[Any], outcome: Outcome) -> None:
    data = source.span_data
    server = (data.mcp_data or {}).get("server")
    if server:
        step.attrs[Attr.SERVER] = server
    ending = {"input": arguments_of(data.input), "output": data.output, "attrs": step.attrs}
    had_mcp_error = _internals.had_mcp_error(data)
    if outcome is OK:
        if had_mcp_error:
            ending["error"] = Error("ToolError", _text_of(data.output) or "the MCP tool failed")
        step.invocation.tool_ended(span, ending)
        return
    is_withheld = data.input is None
    if outcome.status == "error" and not is_withheld and not _internals.detail_of(source.error):
        step.attrs[Attr.HINT] = _HOW_TO_SEE_ERRORS
    span.end(**outcome._asdict(), **ending)


def record_rejected_calls(agent: OpenSpan, invocation: Invocation) -> None:
    """Give a span to each call of a starting agent that a human has rejected."""
    for call in _internals.rejected_calls():
        # The calls of an agent that it uses as a tool are that one's.
        if call.agent.name != agent.name:
            continue
        invocation.resumed = True
        span = open_span(
            "tool",
            call.qualified_name or "tool",
            parent=agent,
            input=arguments_of(call.arguments),
            attrs={Attr.CALL_ID: call.call_id},
        )
        span.end(status="blocked", error=Error("ApprovalRejected", "the call was rejected"))


def _text_of(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    return "\n".join(str(p["text"]) for p in parts if isinstance(p, dict) and "text" in p)


def _end_handoff(step: Step, span: OpenSpan, data: Any, outcome: Outcome) -> None:
    attrs = {Attr.FROM: data.from_agent, Attr.TO: data.to_agent}
    span.end(**outcome._asdict(), name=data.to_agent, attrs=attrs)
    agent = step.parent
    while agent is not None and agent.type != "agent":
        agent = agent.parent
    if outcome is OK and agent is not None and agent.parent is not None:
        agent.parent.handing_off = step.invocation


def _contents(data: Any) -> dict[str, Any]:
    """Return the arguments that end a span of one of the simpler kinds."""
    if data.type == "guardrail":
        return {"attrs": {Attr.TRIGGERED: data.triggered}}
    if data.type == "mcp_tools":
        return {"attrs": {Attr.SERVER: data.server}, "output": data.result}
    if data.type == "transcription":
        return {"input": data.input and media_part("audio", data.input), "output": data.output}
    if data.type == "speech":
        return {"input": data.input, "output": data.output and media_part("audio", data.output)}
    fields = getattr(data, "data", None)
    return {"input": getattr(data, "input", None), "details": fields}


def end_root(root: Root) -> None:
    """End a trace's span, with its first invocation's question and its last one's answer."""
    root.ended = True
    first = root.first or root.invocation
    root.invocation = root.last or root.invocation
    outcome = OK
    escaping = root.escaping()
    if escaping:
        outcome = _outcomes.of_exception(escaping, root.invocation.shows_content)
    outcome = _told_to_reader(root, outcome)
    if outcome is OK and root.waiting:
        outcome = PAUSED
    if root.span is not None:
        root.span.join_thread(f"agents {root.trace_id}", resumed=root.reattached or first.resumed)
        answer = root.invocation.answer() if outcome is OK else None
        root.span.end(**outcome._asdict(), input=first.question, output=answer)
