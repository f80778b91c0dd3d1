"""Agent frameworks that follow the GenAI conventions, each with additions of its own."""

from spanloom_otel._spans.model import Dialect, OtelEvent, OtelSpan, take

_PYDANTIC_AI_NAMES = {
    "tool_arguments": "gen_ai.tool.call.arguments",
    "tool_response": "gen_ai.tool.call.result",
    "final_result": "output.value",
}


def _translate_pydantic_ai(span: OtelSpan) -> None:
    span.rename(_PYDANTIC_AI_NAMES)
    # These repeat the span's content, or say how to display it.
    take(span.attributes, "logfire.json_schema", "logfire.msg", "pydantic_ai.all_messages")
    deferral = take(span.attributes, "pydantic_ai.tool.deferral.name")
    if deferral:
        span.events = [*span.events, OtelEvent("exception", span.end, {"exception.type": deferral})]


PYDANTIC_AI = Dialect(
    _translate_pydantic_ai, attributes=("logfire.", "pydantic_ai.", *_PYDANTIC_AI_NAMES)
)
