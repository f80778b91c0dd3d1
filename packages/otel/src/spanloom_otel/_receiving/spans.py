"""Our span for one in the GenAI conventions, OpenInference's or OpenLLMetry's, or in none.

Each reader takes its attributes out. What is left at the end is kept as it came.
"""

from typing import Any

from spanloom import Span
from spanloom.adapter import Attr, without_credentials
from spanloom_otel._conventions import JSON
from spanloom_otel._receiving import labels, messages, outcomes, usage
from spanloom_otel._receiving.model import (
    Attributes,
    OtlpEvent,
    OtlpSpan,
    take,
    take_text,
    take_under,
)
from spanloom_otel._receiving.values import dig, fields, nested, numbered, parsed

_GENERATING = ("chat", "generate_content", "text_completion", "completion", "llm")
_EMBEDDING = ("embeddings", "embedding")
# The three conventions' words for what a span does. They never contradict each other.
_KINDS = {
    **dict.fromkeys((*_GENERATING, *_EMBEDDING), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("retrieval", "retriever", "reranker", "rerank"), "retriever"),
    **dict.fromkeys(("invoke_workflow", "workflow", "execute_task", "task", "chain"), "chain"),
    **dict.fromkeys(("guardrail", "guardrail_check"), "guardrail"),
    **dict.fromkeys(("handoff", "agent_handoff"), "handoff"),
}
_OPERATIONS = (
    *("openinference.span.kind", "gen_ai.operation.name"),
    *("traceloop.span.kind", "llm.request.type"),
)
_NAMES = {
    "tool": ("gen_ai.tool.name", "tool.name", "traceloop.entity.name"),
    "agent": ("gen_ai.agent.name", "agent.name", "traceloop.entity.name"),
    "chain": ("gen_ai.workflow.name", "gen_ai.task.name", "traceloop.entity.name"),
}
_INPUTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.retrieval.query.text", "tool_arguments"),
    *("input.value", "traceloop.entity.input", "gen_ai.task.input"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "gen_ai.retrieval.documents", "tool_response", "final_result"),
    *("output.value", "traceloop.entity.output", "gen_ai.task.output"),
)
# These repeat the span's content, or say how to display it.
_REPEATS = ("logfire.json_schema", "logfire.msg", "pydantic_ai.all_messages")
_DETAILS_EVENTS = (
    *("gen_ai.client.inference.operation.details", "gen_ai.content.prompt"),
    "gen_ai.content.completion",
)
_CHUNK_EVENTS = ("First Token Stream Event", "llm.content.completion.chunk")
_READ_EVENTS = frozenset(
    {*_DETAILS_EVENTS, *_CHUNK_EVENTS, *messages.MESSAGE_EVENTS, messages.CHOICE_EVENT}
)
_OUR_KEYS = frozenset(value for name, value in vars(Attr).items() if name.isupper())


def fill(span: Span, told: OtlpSpan) -> tuple[dict[str, Any], list[OtlpEvent]]:
    """Returns the run's labels, and the events that have not become a part of the span."""
    attributes, events = told.attributes, told.events
    for event in events:
        if event.name in _DETAILS_EVENTS:
            attributes = event.attributes | attributes
    if outcomes.take_status(span, told, attributes):
        events = [event for event in events if event.name != "exception"]
    metadata = labels.take_metadata(attributes)
    found = labels.take_labels(attributes, metadata, told.resource)
    operation = _take_operation(attributes)
    span.kind = _KINDS.get(operation, "custom")
    if span.kind == "model":
        _fill_call(span, attributes, told, operation)
    else:
        _fill_step(span, attributes, events, metadata)
    take(attributes, *_REPEATS)
    if service := told.resource.get("service.name"):
        attributes["service.name"] = service
    for name in _OUR_KEYS.intersection(attributes):
        attributes[f"otel.{name}"] = attributes.pop(name)
    span.attrs |= attributes
    return found, events and [event for event in events if event.name not in _READ_EVENTS]


def _take_operation(attributes: Attributes) -> str:
    for name in _OPERATIONS:
        if name in attributes and (operation := str(attributes[name]).lower()) in _KINDS:
            take(attributes, *_OPERATIONS)
            return operation
    names_a_model = "gen_ai.request.model" in attributes or "llm.model_name" in attributes
    is_told = "gen_ai.operation.name" in attributes
    return "chat" if names_a_model and (not is_told or usage.has_usage(attributes)) else ""


def _take_value(attributes: Attributes, names: tuple[str, ...], mime_type: str) -> Any:
    is_wrapped = names[-2] in attributes
    value, mime = take(attributes, *names), take(attributes, mime_type)
    if mime != "text/plain":
        value = parsed(value, is_json=mime == JSON or is_wrapped)
    # OpenLLMetry puts LangChain's callback arguments around the value.
    if is_wrapped and "kwargs" in fields(value):
        keys = "inputs", "input_str", "outputs", "output"
        return next((value[key] for key in keys if value.get(key) is not None), value)
    return value


def _fill_step(
    span: Span, attributes: Attributes, events: list[OtlpEvent], metadata: dict[str, Any]
) -> None:
    if not attributes:
        return
    span.name = take_text(attributes, *_NAMES.get(span.kind, ())) or span.name
    if span.kind == "chain" and metadata.get("langgraph_node") == span.name:
        span.kind = "node"
        if type(step := metadata.get("langgraph_step")) is int:
            span.attrs[Attr.STEP] = step
    if call_id := take_text(attributes, "gen_ai.tool.call.id", "tool.id", "tool_call.id"):
        span.attrs[Attr.CALL_ID] = call_id
    given = messages.with_messages(_take_value(attributes, _INPUTS, "input.mime_type"))
    result = messages.with_messages(_take_value(attributes, _OUTPUTS, "output.mime_type"))
    span.input, span.output = given, result
    if not (attributes or events):
        return
    if span.kind == "retriever" and (found := take_under(attributes, "retrieval.documents.")):
        span.output = numbered(nested(found), "document")
    prompt = messages.take_prompt(attributes, events)
    reply, _ = messages.take_reply(attributes, events)
    span.input = prompt if given is None else given
    span.output = reply if span.output is None else span.output
    # These are totals of the calls within it, unless no call is ever reported.
    if usage.has_usage(attributes):
        usage.take_bill(span, attributes, {}, None)


def _fill_call(span: Span, attributes: Attributes, told: OtlpSpan, operation: str) -> None:
    names = "llm.invocation_parameters", "embedding.invocation_parameters"
    settings = dict(fields(parsed(take(attributes, *names))))
    given = take(attributes, *_INPUTS, "input.mime_type") if "input.value" in attributes else None
    result = _take_value(attributes, _OUTPUTS, "output.mime_type")
    usage.take_bill(span, attributes, settings, result)
    span.name = (span.billing and span.billing.requested_model) or span.model or span.name
    span.input = messages.take_prompt(attributes, told.events) or without_credentials(parsed(given))
    span.output, reason = messages.take_reply(attributes, told.events)
    if operation in _EMBEDDING:
        span.attrs[Attr.OPERATION] = "embeddings"
        embedded = numbered(nested(take_under(attributes, "embedding.embeddings.")), "embedding")
        span.input = [each["text"] for each in embedded if "text" in each] or span.input
    elif span.output is None:
        span.output = result

    keys = "gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "llm.finish_reason"
    reasons = parsed(take(attributes, *keys, "gen_ai.response.stop_reason")) or reason
    if isinstance(reasons, list):
        reasons = "length" if "length" in reasons else reasons[0]
    waited = take(attributes, "gen_ai.response.time_to_first_chunk")
    chunks = [event.time for event in told.events if event.name in _CHUNK_EVENTS]
    if type(waited) not in (int, float):
        waited = max(min(chunks) - told.start, 0) / 1e9 if chunks else None
    if waited is not None:
        span.attrs[Attr.TIME_TO_FIRST_TOKEN_MS] = round(waited * 1000, 3)
    tools = _take_tools(attributes)
    take(settings, "tools", "stream", "_type")
    settings |= take_under(attributes, "gen_ai.request.")
    settings = {name: value for name, value in settings.items() if value is not None}
    known = {
        Attr.FINISH_REASON: reasons if isinstance(reasons, str) else None,
        Attr.SETTINGS: settings and without_credentials(settings),
        Attr.TOOLS: tools,
    }
    span.attrs |= {key: value for key, value in known.items() if value}


def _take_tools(attributes: Attributes) -> Any:
    tools = parsed(take(attributes, "gen_ai.tool.definitions"))
    if listed := take_under(attributes, "llm.tools."):
        tools = [parsed(dig(each, "tool", "json_schema")) for each in numbered(nested(listed))]
    elif listed := take_under(attributes, "llm.request.functions."):
        tools = [{k: parsed(v) for k, v in each.items()} for each in numbered(nested(listed))]
    is_plain = type(tools) is list and tools and all(type(each) is dict for each in tools)
    return messages.TOOL_SCHEMAS.wrap(tools) if is_plain else None
