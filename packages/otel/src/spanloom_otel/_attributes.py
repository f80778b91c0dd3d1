"""A span's name and attributes in the GenAI conventions."""

import math
from typing import Any

import msgspec

from spanloom import Span, SpanEnd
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

# For each kind: its operation, and the kind by which Phoenix and MLflow know it.
_KINDS = {
    "model": ("chat", "LLM"),
    "tool": ("execute_tool", "TOOL"),
    "agent": ("invoke_agent", "AGENT"),
    "retriever": ("retrieval", "RETRIEVER"),
    "guardrail": (None, "GUARDRAIL"),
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
# The client or the host often does not say who provides the model.
_PROVIDER_HINTS = (
    *(("azure.com", "azure.ai.openai"), ("amazonaws.com", "aws.bedrock")),
    *(("aiplatform", "gcp.vertex_ai"), ("generativelanguage", "gcp.gemini")),
    *(("api.x.ai", "x_ai"), ("mistral.ai", "mistral_ai"), ("groq.com", "groq")),
    *(("deepseek.com", "deepseek"), ("perplexity.ai", "perplexity"), ("cohere.", "cohere")),
)


def text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def flat(fields: dict[str, Any], prefix: str = "") -> tuple[Attributes, list[str]]:
    """With the names of the values that had to be written as JSON."""
    encoded = [name for name, value in fields.items() if not _is_plain(value)]
    written = fields | {name: msgspec.json.encode(fields[name]).decode() for name in encoded}
    return {prefix + name: value for name, value in written.items()}, encoded


def _is_plain(value: Any) -> bool:
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, str) or (isinstance(value, float) and math.isfinite(value))


def _operation(span: Span) -> str | None:
    if span.kind == "model":
        return str(span.attrs.get(Attr.OPERATION, "chat"))
    return _KINDS.get(span.kind, ("invoke_workflow" if span.parent_id is None else None,))[0]


def name_of(span: Span) -> str:
    subject = _requested_model(span) if span.kind == "model" else span.name
    return " ".join(filter(None, (_operation(span), subject)))


def _requested_model(span: Span) -> str | None:
    return (span.billing and span.billing.requested_model) or span.model


def attributes_of(event: SpanEnd, span: Span, session_id: str | None) -> Attributes:
    """The conventions tell of `span`, as it counts in a sum. Ours tell what was recorded."""
    given, run = event.span, event.run
    own_attrs, encoded = flat(given.attrs, OWN_ATTRS)
    own = OwnSpan(
        *(given.name, given.actor, encoded, given.error, given.model, given.usage, given.billing),
        *(given.price_source, given.cost_note, run),
        cost_usd=None if given.cost_usd == span.cost_usd else given.cost_usd,
    )
    operation = _operation(span)
    is_embedding = operation == "embeddings"
    kind = "EMBEDDING" if is_embedding else _KINDS.get(span.kind, (None, "CHAIN"))[1]
    fields = {
        "gen_ai.operation.name": operation,
        "gen_ai.conversation.id": session_id,
        "openinference.span.kind": kind,
        "error.type": span.error and span.error.type,
        "spanloom.kind": given.kind,
        "spanloom.status": span.status,
        OWN_SPAN: text(own),
    }
    if run:
        fields |= {"user.id": run.user_id, "spanloom.tags": text(run.tags)}
        fields |= flat(run.metadata, "spanloom.metadata.")[0]
    if span.kind == "model":
        fields |= _call(span)
    else:
        fields |= _value("input", span.input) | _value("output", span.output)
    if span.kind == "agent":
        fields["gen_ai.agent.name"] = span.name
    elif operation == "invoke_workflow":
        fields["gen_ai.workflow.name"] = span.name
    elif span.kind == "tool":
        fields |= {
            "gen_ai.tool.name": span.name,
            "gen_ai.tool.call.id": text(span.attrs.get(Attr.CALL_ID)),
            "gen_ai.tool.call.arguments": fields.get("input.value"),
            "gen_ai.tool.call.result": fields.get("output.value"),
        }
    # First the conventions' own, since a back end may keep only so many.
    return {name: value for name, value in fields.items() if value is not None} | own_attrs


def _value(side: str, value: Any) -> Attributes:
    is_text = value is None or isinstance(value, str)
    return {f"{side}.value": text(value), f"{side}.mime_type": None if is_text else JSON}


def _call(span: Span) -> Attributes:
    """Only model spans get tokens: a back end would add another span's to the total."""
    billing, usage, reason = span.billing, span.usage, _finish_reason(span)
    waited = span.attrs.get(Attr.TIME_TO_FIRST_TOKEN_MS)
    fields: Attributes = {
        "gen_ai.provider.name": _provider(span),
        "gen_ai.request.model": _requested_model(span),
        "gen_ai.response.model": span.model,
        "gen_ai.response.id": text(span.attrs.get(Attr.RESPONSE_ID)),
        "gen_ai.response.finish_reasons": reason and [reason],
        "gen_ai.response.time_to_first_chunk": waited / 1000 if type(waited) is float else None,
        "spanloom.cost_usd": span.cost_usd,
    }
    for side, value, more in (
        ("input", span.input, {}),
        ("output", span.output, {"finish_reason": reason}),
    ):
        if is_conversation(value):
            said = [each | {"parts": list(map(_part, each["parts"]))} | more for each in value]
            fields[f"gen_ai.{side}.messages"] = text(said)
        else:
            fields |= _value(side, value)
    settings = span.attrs.get(Attr.SETTINGS)
    for name, value in settings.items() if isinstance(settings, dict) else ():
        if name in _SETTINGS and type(value) in (int, float) and _is_plain(value):
            fields[f"gen_ai.request.{_SETTINGS[name]}"] = value
    if billing and billing.host:
        host, _, port = billing.host.partition("/")[0].rpartition(":")
        host, port = (host, port) if port.isdecimal() and len(port) < 6 else (billing.host, "443")
        fields |= {"server.address": host, "server.port": int(port)}
    if usage:
        fields |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
            # The older name, which is the only one that Phoenix reads.
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
    return fields


def _provider(span: Span) -> str | None:
    """The conventions name the API's maker when the true provider is not known."""
    if span.billing is None:
        return None
    host, named = span.billing.host or "", span.billing.provider
    hinted = next((provider for hint, provider in _PROVIDER_HINTS if hint in host), None)
    return hinted or (THEIR_PROVIDER.get(named, named) if named else "openai" if host else None)


def _finish_reason(span: Span) -> str | None:
    """Each output message must have one, though the Responses API gives none for a whole reply."""
    parts = span.output[-1]["parts"] if is_conversation(span.output) else None
    calls_tools = any(isinstance(p, dict) and p.get("type") == "tool_call" for p in parts or ())
    given = str(span.attrs.get(Attr.FINISH_REASON) or "").lower()
    if not given and parts is not None:
        given = "stop" if span.status == "ok" else "error"
    reason = _FINISH_REASONS.get(given, given)
    return "tool_call" if reason == "stop" and calls_tools else reason or None


def _part(part: Any) -> Any:
    """Media of which only the size was kept has no counterpart, and goes as a part of our own."""
    match part:
        case {"type": "media", "uri": str()}:
            return part | {"type": "uri"}
        case {"type": "server_tool_call", "arguments": arguments}:
            call = {"type": part.get("name"), "arguments": arguments}
            return {k: v for k, v in part.items() if k != "arguments"} | {"server_tool_call": call}
    return part
