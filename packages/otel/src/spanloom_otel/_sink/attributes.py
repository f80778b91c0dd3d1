"""Writes a span's name and attributes in the GenAI conventions."""

import math
from typing import Any

import msgspec

from spanloom import Span, SpanEnd, Usage
from spanloom.adapter import Attr
from spanloom_otel._conventions import (
    JSON,
    OWN_ATTRS,
    OWN_SPAN,
    THEIR_PROVIDER,
    OwnSpan,
    is_conversation,
)

Attributes = dict[str, Any]

_OPERATIONS = {"tool": "execute_tool", "agent": "invoke_agent", "retriever": "retrieval"}
# Phoenix and MLflow know a span's kind by these.
_OPENINFERENCE_KINDS = {
    "model": "LLM",
    "tool": "TOOL",
    "agent": "AGENT",
    "retriever": "RETRIEVER",
    "guardrail": "GUARDRAIL",
}
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "completed"), "stop"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "tool_call"),
    **dict.fromkeys(("refusal", "safety", "recitation", "blocklist", "spii"), "content_filter"),
    **dict.fromkeys(("prohibited_content", "guardrail_intervened"), "content_filter"),
    "content_filtered": "content_filter",
}
_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed", "max_tokens")},
    **{name: name for name in ("frequency_penalty", "presence_penalty")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), "max_tokens"),
}
# By a part of the host. The client often does not say who provides the model.
_PROVIDER_AT = {
    "azure.com": "azure.ai.openai",
    "amazonaws.com": "aws.bedrock",
    "aiplatform": "gcp.vertex_ai",
    "generativelanguage": "gcp.gemini",
    "api.x.ai": "x_ai",
    "mistral.ai": "mistral_ai",
    "groq.com": "groq",
    "deepseek.com": "deepseek",
    "perplexity.ai": "perplexity",
    "cohere.": "cohere",
}


def as_text(value: Any) -> str | None:
    """Return text or None as it is, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode()


def flattened(fields: dict[str, Any], prefix: str = "") -> tuple[Attributes, list[str]]:
    """Make attributes of any values, and list the names of those that are written as JSON."""
    attributes = {}
    encoded = []
    for name, value in fields.items():
        if _is_plain(value):
            attributes[prefix + name] = value
        else:
            attributes[prefix + name] = msgspec.json.encode(value).decode()
            encoded.append(name)
    return attributes, encoded


def _is_plain(value: Any) -> bool:
    """Tell whether an attribute can hold a value as it is."""
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, str) or (isinstance(value, float) and math.isfinite(value))


def name_of(span: Span) -> str:
    """Name a span as the conventions ask, such as `chat gpt-5`."""
    subject = _requested_model(span) if span.kind == "model" else span.name
    return " ".join(filter(None, (_operation(span), subject)))


def _operation(span: Span) -> str | None:
    if span.kind == "model":
        return str(span.attrs.get(Attr.OPERATION, "chat"))
    if span.parent_id is None and span.kind not in _OPENINFERENCE_KINDS:
        return "invoke_workflow"
    return _OPERATIONS.get(span.kind)


def _requested_model(span: Span) -> str | None:
    return (span.billing and span.billing.requested_model) or span.model


def attributes_of(event: SpanEnd, span: Span, session_id: str | None) -> Attributes:
    """Write a span's attributes.

    Those of the conventions tell of `span`, as it counts in a sum. Ours tell what was recorded.
    """
    own_attrs, encoded = flattened(event.span.attrs, OWN_ATTRS)
    operation = _operation(span)
    kind = _OPENINFERENCE_KINDS.get(span.kind, "CHAIN")
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.conversation.id": session_id,
        "openinference.span.kind": "EMBEDDING" if operation == "embeddings" else kind,
        "error.type": span.error and span.error.type,
        "spanloom.kind": event.span.kind,
        "spanloom.status": span.status,
        OWN_SPAN: as_text(_own_span(event, span, encoded)),
    }
    if event.run:
        metadata, _ = flattened(event.run.metadata, "spanloom.metadata.")
        attributes["user.id"] = event.run.user_id
        attributes["spanloom.tags"] = as_text(event.run.tags)
        attributes |= metadata
    attributes |= _of_a_call(span) if span.kind == "model" else _of_a_step(span)
    # First the conventions' own, since a back end may keep only so many.
    return {name: value for name, value in attributes.items() if value is not None} | own_attrs


def _own_span(event: SpanEnd, billed: Span, encoded: list[str]) -> OwnSpan:
    recorded = event.span
    return OwnSpan(
        name=recorded.name,
        actor=recorded.actor,
        encoded=encoded,
        error=recorded.error,
        model=recorded.model,
        usage=recorded.usage,
        billing=recorded.billing,
        price_source=recorded.price_source,
        cost_note=recorded.cost_note,
        run=event.run,
        cost_usd=None if recorded.cost_usd == billed.cost_usd else recorded.cost_usd,
    )


def _of_a_step(span: Span) -> Attributes:
    attributes = _value("input", span.input) | _value("output", span.output)
    attributes["spanloom.cost_usd"] = span.cost_usd
    if span.kind == "agent":
        attributes["gen_ai.agent.name"] = span.name
    elif span.kind == "tool":
        attributes["gen_ai.tool.name"] = span.name
        attributes["gen_ai.tool.call.id"] = as_text(span.attrs.get(Attr.CALL_ID))
        attributes["gen_ai.tool.call.arguments"] = attributes["input.value"]
        attributes["gen_ai.tool.call.result"] = attributes["output.value"]
    elif _operation(span) == "invoke_workflow":
        attributes["gen_ai.workflow.name"] = span.name
    return attributes


def _value(side: str, value: Any) -> Attributes:
    is_text = value is None or isinstance(value, str)
    return {f"{side}.value": as_text(value), f"{side}.mime_type": None if is_text else JSON}


def _of_a_call(span: Span) -> Attributes:
    """Write a call's attributes. Only calls get tokens: a back end would add up any others too."""
    reason = _finish_reason(span)
    attributes: Attributes = {
        "gen_ai.provider.name": _provider(span),
        "gen_ai.request.model": _requested_model(span),
        "gen_ai.response.model": span.model,
        "gen_ai.response.id": as_text(span.attrs.get(Attr.RESPONSE_ID)),
        "gen_ai.response.finish_reasons": reason and [reason],
        "spanloom.cost_usd": span.cost_usd,
    }
    waited = span.attrs.get(Attr.TIME_TO_FIRST_TOKEN_MS)
    if type(waited) is float:
        attributes["gen_ai.response.time_to_first_chunk"] = waited / 1000
    attributes |= _messages("input", span.input)
    attributes |= _messages("output", span.output, finish_reason=reason)
    settings = span.attrs.get(Attr.SETTINGS)
    if isinstance(settings, dict):
        attributes |= _settings(settings)
    if span.billing and span.billing.host:
        attributes |= _server(span.billing.host)
    if span.usage:
        attributes |= _usage(span.usage)
    return attributes


def _messages(side: str, value: Any, **for_each: Any) -> Attributes:
    if not is_conversation(value):
        return _value(side, value)
    said = [each | {"parts": list(map(_part, each["parts"]))} | for_each for each in value]
    return {f"gen_ai.{side}.messages": as_text(said)}


def _part(part: Any) -> Any:
    """Convert a part of a message. Media of which only the size was kept goes as it is."""
    match part:
        case {"type": "media", "uri": str()}:
            return part | {"type": "uri"}
        case {"type": "server_tool_call", "arguments": arguments}:
            call = {"type": part.get("name"), "arguments": arguments}
            return {k: v for k, v in part.items() if k != "arguments"} | {"server_tool_call": call}
    return part


def _settings(settings: Attributes) -> Attributes:
    return {
        f"gen_ai.request.{_SETTINGS[name]}": value
        for name, value in settings.items()
        if name in _SETTINGS and type(value) in (int, float) and _is_plain(value)
    }


def _server(host: str) -> Attributes:
    address, _, port = host.partition("/")[0].rpartition(":")
    if port.isdecimal() and len(port) < 6:
        return {"server.address": address, "server.port": int(port)}
    return {"server.address": host, "server.port": 443}


def _usage(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        # The older name, which is the only one that Phoenix reads.
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }


def _provider(span: Span) -> str | None:
    """Name a call's provider. If that is not known, the conventions name the API's maker."""
    if span.billing is None:
        return None
    host = span.billing.host or ""
    for hint, provider in _PROVIDER_AT.items():
        if hint in host:
            return provider
    named = span.billing.provider
    if named:
        return THEIR_PROVIDER.get(named, named)
    return "openai" if host else None


def _finish_reason(span: Span) -> str | None:
    """Name why a reply ended. Each output message must say so, though some APIs do not."""
    given = str(span.attrs.get(Attr.FINISH_REASON) or "").lower()
    reason = _FINISH_REASONS.get(given, given)
    if not is_conversation(span.output):
        return reason or None
    if not reason:
        reason = "stop" if span.status == "ok" else "error"
    parts = span.output[-1]["parts"]
    calls_tools = any(isinstance(part, dict) and part.get("type") == "tool_call" for part in parts)
    return "tool_call" if reason == "stop" and calls_tools else reason
