"""Reads one span: its kind, name, outcome, labels, content and bill.

The dialects first rewrite it in the GenAI conventions. Each step then takes out the attributes
that it reads, and what is left at the end is kept as it came.
"""

from typing import Any

from msgspec import Struct

from spanloom import Billing, Error, Usage
from spanloom.adapter import Attr, MessageFormat, without_credentials
from spanloom_otel._conventions import JSON
from spanloom_otel._spans import billing, messages
from spanloom_otel._spans.dialects.table import DialectTable
from spanloom_otel._spans.model import (
    FIRST_CHUNK,
    KINDS,
    OPERATION,
    SETTINGS,
    TOOL_DEFINITIONS,
    Attributes,
    OtelEvent,
    OtelSpan,
    fields,
    objects,
    parsed,
    take,
    take_text,
    take_under,
)

_NAMES = {
    "tool": ("gen_ai.tool.name",),
    "agent": ("gen_ai.agent.name",),
    "chain": ("gen_ai.workflow.name", "gen_ai.task.name"),
}
_INPUTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.retrieval.query.text"),
    *("input.value", "gen_ai.task.input"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "gen_ai.retrieval.documents"),
    *("output.value", "gen_ai.task.output"),
)
_FINISH_REASONS = (
    *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason"),
    "gen_ai.response.stop_reason",
)

_FIRST_CHUNKS = (FIRST_CHUNK, "gen_ai.client.operation.time_to_first_chunk")

_SESSION = ("session.id", "gen_ai.conversation.id")
_USER = ("user.id", "enduser.id", "gen_ai.user")
_RELEASE = "service.version"
_LABELS = frozenset({*_SESSION, *_USER, _RELEASE, "tag.tags", "metadata"})
# LangChain's own entries in the metadata describe one step, and not the run.
_OF_A_STEP = ("langgraph_", "ls_", "lc_", "checkpoint_")

# Exceptions that are no failure, by their class's own name.
_STATUSES = {
    **dict.fromkeys(("GraphInterrupt", "NodeInterrupt"), "paused"),
    **dict.fromkeys(("ApprovalRequired", "CallDeferred"), "paused"),
    **dict.fromkeys(("CancelledError", "GeneratorExit", "KeyboardInterrupt"), "cancelled"),
    "RunCancelled": "cancelled",
    "ParentCommand": "ok",
}

_DETAILS_EVENTS = (
    *("gen_ai.client.inference.operation.details", "gen_ai.content.prompt"),
    "gen_ai.content.completion",
)
_CHUNK_EVENTS = ("First Token Stream Event", "llm.content.completion.chunk")
_READ_EVENTS = frozenset(
    {*_DETAILS_EVENTS, *_CHUNK_EVENTS, *messages.MESSAGE_EVENTS, messages.CHOICE_EVENT}
)
_OUR_KEYS = frozenset(value for name, value in vars(Attr).items() if name.isupper())
_TOOL_SCHEMAS = MessageFormat(without_credentials)


class Reading(Struct, kw_only=True):
    """What a span says, in our terms. The fields are those of `open_span` and `OpenSpan.end`."""

    kind: str = "custom"
    name: str
    status: str = "ok"
    error: Error | None = None
    input: Any = None
    output: Any = None
    attrs: Attributes = {}
    details: Attributes = {}
    """A call's settings and tools, and each attribute that was not read."""
    model: str | None = None
    usage: Usage | None = None
    """On a span that is no model call, this is its sender's total for the calls within it."""
    billing: Billing | None = None
    labels: dict[str, Any] = {}
    """Those of `session_id`, `user_id`, `release`, `tags` and `metadata` that it gives its run."""
    events: list[OtelEvent] = []
    """Those that have not become a part of the span."""

    @property
    def has_totals(self) -> bool:
        """Whether it is no model call, but states the tokens of the calls within it."""
        if self.kind == "model" or self.usage is None:
            return False
        return bool(self.usage.input_tokens or self.usage.output_tokens)

    @property
    def totals_name(self) -> str:
        """The name of the model span that stands for those calls."""
        return self.model or "model calls"

    def cost_of_tool(self) -> Billing | None:
        """Give the cost that a tool states as its own. With tokens, it is that of its calls."""
        usd = self.billing.reported_usd if self.billing else None
        if self.kind != "tool" or self.has_totals or not usd:
            return None
        return Billing(reported_usd=usd)


class SpanReader:
    """Reads spans in every dialect. Making one loads the plug-ins, so keep it."""

    def __init__(self) -> None:
        self._dialects = DialectTable()

    def read(self, span: OtelSpan) -> Reading:
        """Read a span, at its start or its end. This uses up its attributes: give it a copy."""
        for event in span.events:
            if event.name in _DETAILS_EVENTS:
                span.attributes = event.attributes | span.attributes
        self._dialects.translate(span)
        attributes = span.attributes
        reading = Reading(name=span.name or "unnamed")
        if span.has_failed or span.events:
            _read_outcome(reading, span)
        metadata = {}
        if not (_LABELS.isdisjoint(attributes) and _LABELS.isdisjoint(span.resource)):
            metadata = _take_metadata(attributes)
            reading.labels = _take_labels(attributes, metadata, span.resource)
        operation = _take_operation(attributes)
        reading.kind = KINDS.get(operation, "custom")
        if reading.kind == "model":
            _read_call(reading, span, is_embedding=operation.startswith("embedding"))
        elif attributes or span.events:
            _read_step(reading, span, metadata)
        _keep_the_rest(reading, span)
        return reading


def _read_outcome(reading: Reading, span: OtelSpan) -> None:
    """Work out how a span ended. OpenTelemetry knows only success and failure, and no pause."""
    raised = [event.attributes for event in span.events if event.name == "exception"]
    last = dict(raised[-1]) if raised else {}
    stated = take_text(span.attributes, "error.type") if span.has_failed else None
    error_type = take_text(last, "exception.type") or stated or "Error"
    status = _STATUSES.get(error_type.rpartition(".")[2])
    # A span that has not failed may have caught a cancellation, and gone on.
    if status and (span.has_failed or status != "cancelled"):
        reading.status = status
    elif span.has_failed:
        message = take_text(last, "exception.message") or span.status_message
        reading.status = "error"
        reading.error = Error(error_type, message, take_text(last, "exception.stacktrace"))
    else:
        return
    span.events = [event for event in span.events if event.name != "exception"]


def _take_metadata(attributes: Attributes) -> Attributes:
    if "metadata" not in attributes:
        return {}
    metadata = fields(parsed(attributes["metadata"]))
    if metadata:
        del attributes["metadata"]
    return metadata


def _take_labels(attributes: Attributes, metadata: Attributes, resource: Attributes) -> Attributes:
    """Take the session, user, release, tags and metadata that a span gives its run."""
    tags = parsed(take(attributes, "tag.tags"))
    labels = {
        "session_id": take_text(attributes, *_SESSION) or _text_in(resource, *_SESSION),
        "user_id": take_text(attributes, *_USER) or _text_in(resource, *_USER),
        "release": take_text(attributes, _RELEASE) or _text_in(resource, _RELEASE),
        "tags": [tags] if isinstance(tags, str) else tags,
        "metadata": {k: v for k, v in metadata.items() if not k.startswith(_OF_A_STEP)},
    }
    # Some senders give these as metadata, which is not kept when content is off.
    for name in "session_id", "user_id":
        labels[name] = labels[name] or _text_in(metadata, name)
    return {name: value for name, value in labels.items() if value}


def _text_in(shared: Attributes, *names: str) -> str | None:
    if shared.keys().isdisjoint(names):
        return None
    return take_text(dict(shared), *names)


def _take_operation(attributes: Attributes) -> str:
    """Take the span's operation, as a key of `KINDS`. It is "" if there is no known one."""
    operation = str(attributes.get(OPERATION, "")).lower()
    if operation in KINDS:
        del attributes[OPERATION]
        return operation
    names_a_model = "gen_ai.request.model" in attributes or "gen_ai.response.model" in attributes
    if names_a_model and (not operation or billing.has_usage(attributes)):
        return "chat"
    return ""


def _take_value(attributes: Attributes, names: tuple[str, ...], mime_type_name: str) -> Any:
    value = take(attributes, *names)
    mime_type = attributes.pop(mime_type_name, None)
    if value is None or mime_type == "text/plain":
        return value
    return parsed(value, is_json=mime_type == JSON)


def _read_step(reading: Reading, span: OtelSpan, metadata: Attributes) -> None:
    """Read a span that is no model call."""
    attributes = span.attributes
    reading.name = take_text(attributes, *_NAMES.get(reading.kind, ())) or reading.name
    call_id = take_text(attributes, "gen_ai.tool.call.id")
    if call_id:
        reading.attrs[Attr.CALL_ID] = call_id
    if reading.kind == "chain" and metadata.get("langgraph_node") == reading.name:
        reading.kind = "node"
        if type(metadata.get("langgraph_step")) is int:
            reading.attrs[Attr.STEP] = metadata["langgraph_step"]
    reading.input = messages.with_messages(_take_value(attributes, _INPUTS, "input.mime_type"))
    reading.output = messages.with_messages(_take_value(attributes, _OUTPUTS, "output.mime_type"))
    if not (attributes or span.events):
        return
    prompt = messages.take_prompt(attributes, span.events)
    reply, _ = messages.take_reply(attributes, span.events)
    if reading.input is None:
        reading.input = prompt
    if reading.output is None:
        reading.output = reply
    if billing.has_usage(attributes):
        _add_bill(reading, billing.take_bill(attributes, settings={}, error=reading.error))


def _read_call(reading: Reading, span: OtelSpan, is_embedding: bool) -> None:
    """Read a model call."""
    attributes = span.attributes
    settings = dict(fields(parsed(take(attributes, SETTINGS))))
    given = _take_value(attributes, _INPUTS, "input.mime_type")
    result = _take_value(attributes, _OUTPUTS, "output.mime_type")
    among_settings = take(settings, "tools")
    tools = objects(parsed(take(attributes, TOOL_DEFINITIONS)) or among_settings)
    bill = billing.take_bill(
        attributes,
        settings=settings,
        tools=tools,
        output=result,
        error=reading.error,
        is_embedding=is_embedding,
    )
    _add_bill(reading, bill)
    reading.name = bill.billing.requested_model or bill.model or reading.name
    reading.input = messages.take_prompt(attributes, span.events) or without_credentials(given)
    reading.output, reason = messages.take_reply(attributes, span.events)
    if is_embedding:
        reading.attrs[Attr.OPERATION] = "embeddings"
    elif reading.output is None:
        reading.output = result

    reason = parsed(take(attributes, *_FINISH_REASONS)) or reason
    if reason and isinstance(reason, list):
        reason = "length" if "length" in reason else reason[0]
    if reason and isinstance(reason, str):
        reading.attrs[Attr.FINISH_REASON] = reason
    waited = _take_seconds_to_first_token(span)
    if waited is not None:
        reading.attrs[Attr.TIME_TO_FIRST_TOKEN_MS] = round(waited * 1000, 3)
    if tools:
        reading.details[Attr.TOOLS] = _TOOL_SCHEMAS.wrap(tools)
    _read_settings(reading, attributes, settings)


def _add_bill(reading: Reading, bill: billing.Bill) -> None:
    reading.model = bill.model
    reading.usage = bill.usage
    reading.billing = bill.billing
    reading.attrs |= bill.attrs


def _take_seconds_to_first_token(span: OtelSpan) -> float | None:
    stated: float | None = take(span.attributes, *_FIRST_CHUNKS)
    if type(stated) in (int, float):
        return stated
    chunks = [event.time for event in span.events if event.name in _CHUNK_EVENTS]
    if not chunks:
        return None
    return max(min(chunks) - span.start, 0) / 1e9


def _read_settings(reading: Reading, attributes: Attributes, settings: Attributes) -> None:
    settings |= take_under(attributes, "gen_ai.request.")
    take(settings, "stream", "_type")
    settings = {name: value for name, value in settings.items() if value is not None}
    if settings:
        reading.details[Attr.SETTINGS] = without_credentials(settings)


def _keep_the_rest(reading: Reading, span: OtelSpan) -> None:
    """Keep what was not read. A sender's attribute must not pass for one of ours."""
    attributes = span.attributes
    service = span.resource.get("service.name")
    if service:
        attributes["service.name"] = service
    if attributes:
        for name in _OUR_KEYS.intersection(attributes):
            attributes[f"otel.{name}"] = attributes.pop(name)
        reading.details |= attributes
    if span.events:
        reading.events = [event for event in span.events if event.name not in _READ_EVENTS]
