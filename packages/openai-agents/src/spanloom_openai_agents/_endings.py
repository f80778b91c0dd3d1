"""End each kind of span. The SDK fills in most of a span's data only by then."""

from typing import Any

from agents.tracing import Span

from spanloom import Error
from spanloom.adapter import Attr, OpenSpan, media_part, open_span
from spanloom_openai_agents import _internals, _outcomes
from spanloom_openai_agents._model_calls import ending_of
from spanloom_openai_agents._outcomes import OK, PAUSED, Outcome
from spanloom_openai_agents._state import Invocation, Root, Step, arguments_of

_HOW_TO_SEE_ERRORS = (
    "The SDK hides why a tool failed. To see it, give the tool a failure_error_function of your own"
)


def end_step(step: Step, source: Span[Any]) -> None:
    data, invocation, escaping = source.span_data, step.invocation, step.escaping()
    reported = (
        _outcomes.of_span_error(source.error, step.span.kind if step.span else "agent")
        if source.error
        else OK
    )
    if data.type == "guardrail" and data.triggered:
        reported = _outcomes.tripped(data.name)
    if data.type in ("guardrail", "turn", "agent") and _outcomes.stops_the_run(reported):
        invocation.failure = reported
    outcome = _outcomes.of_exception(escaping, invocation.shows_content) if escaping else reported

    if (span := step.span) is None:
        return
    if data.type in ("response", "generation"):
        invocation.model_ended(data)
        span.end(**outcome._asdict(), **ending_of(data, escaping, span.is_on_wire))
    elif data.type == "agent":
        _end_agent(step, span, data, outcome)
    elif data.type == "function":
        _end_tool(step, span, source, outcome)
    elif data.type == "handoff":
        _end_handoff(step, span, data, outcome if escaping or not data.to_agent else OK)
    else:
        span.end(**outcome._asdict(), **_contents(data))


def _told_to_reader(step: Step, outcome: Outcome) -> Outcome:
    """The reader of a stream cancels its work on the way to raising the real failure."""
    failure = step.invocation.failure
    is_quiet = outcome.status in ("ok", "cancelled")
    return failure if failure and is_quiet and _internals.reader_will_raise() else outcome


def _end_agent(step: Step, span: OpenSpan, data: Any, outcome: Outcome) -> None:
    invocation = step.invocation
    outcome = invocation.conclude(_told_to_reader(step, outcome))
    attrs = {"tools": data.tools or [], Attr.HANDOFFS: data.handoffs or []}
    attrs |= {} if data.output_type in (None, "str") else {"output_type": data.output_type}
    handed_off = step.parent is not None and step.parent.handing_off is invocation
    span.end(
        **outcome._asdict(),
        output=invocation.answer() if outcome is OK and not handed_off else None,
        attrs=attrs,
        details={Attr.QUESTION: invocation.asked} if outcome is PAUSED else None,
    )
    top = step.parent
    while top is not None and top.type in ("task", "custom"):
        top = top.parent
    if top is not None and top.type == "function" and top.span and outcome is PAUSED:
        top.invocation.paused_within.add(top.span)
    if isinstance(top, Root) and not handed_off:
        top.waiting = max(top.waiting - invocation.resumed, 0) + (outcome is PAUSED)


def _end_tool(step: Step, span: OpenSpan, source: Span[Any], outcome: Outcome) -> None:
    data, attrs = source.span_data, step.attrs
    if server := (data.mcp_data or {}).get("server"):
        attrs[Attr.SERVER] = server
    withheld = data.input is None
    ending = {"input": arguments_of(data.input), "output": data.output, "attrs": attrs}
    if _internals.had_mcp_error(data) and outcome is OK:
        ending["error"] = Error("ToolError", _text_of(data.output) or "the MCP tool failed")
    if outcome is OK:
        step.invocation.tool_ended(span, ending)
        return
    if outcome.status == "error" and not withheld and not _internals.detail_of(source.error):
        attrs[Attr.HINT] = _HOW_TO_SEE_ERRORS
    span.end(**outcome._asdict(), **ending)


def record_rejected_calls(agent: OpenSpan, invocation: Invocation) -> None:
    """At an agent's start. The calls of an agent that it uses as a tool are that one's."""
    for call in _internals.rejected_calls():
        if call.agent.name == agent.name:
            invocation.resumed = True
            given, attrs = arguments_of(call.arguments), {Attr.CALL_ID: call.call_id}
            span = open_span(
                "tool", call.qualified_name or "tool", parent=agent, input=given, attrs=attrs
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
    root.ended = True
    first, root.invocation = root.first or root.invocation, root.last or root.invocation
    escaping = root.escaping()
    shows_content = root.invocation.shows_content
    outcome = _outcomes.of_exception(escaping, shows_content) if escaping else OK
    outcome = _told_to_reader(root, outcome)
    if outcome is OK and root.waiting:
        outcome = PAUSED
    if root.span is not None:
        root.span.join_thread(f"agents {root.trace_id}", resumed=root.reattached or first.resumed)
        answer = root.invocation.answer() if outcome is OK else None
        root.span.end(**outcome._asdict(), input=first.question, output=answer)
