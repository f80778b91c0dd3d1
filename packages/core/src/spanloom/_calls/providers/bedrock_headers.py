"""InvokeModel's bodies are the model maker's, so Bedrock puts its own fields in headers."""

from collections.abc import Mapping
from typing import Any

from spanloom._calls.providers.data import Fields, fields, parse_json, text
from spanloom._calls.providers.reader import Reply

METRICS = "amazon-bedrock-invocationMetrics"
_COUNTS = {
    "input-token-count": "inputTokenCount",
    "output-token-count": "outputTokenCount",
    "cache-read-input-token-count": "cacheReadInputTokenCount",
    "cache-write-input-token-count": "cacheWriteInputTokenCount",
}


def _header(headers: Mapping[str, Any], name: str) -> str | None:
    value = headers.get(f"x-amzn-bedrock-{name}")
    return text(value.decode(errors="replace") if isinstance(value, bytes) else value)


def settings_in(headers: Mapping[str, Any]) -> Fields:
    """Under the names that Converse has for them."""
    found = {}
    for name, setting, key in (
        ("service-tier", "serviceTier", "type"),
        ("performanceconfig-latency", "performanceConfig", "latency"),
        ("guardrailidentifier", "guardrailConfig", "guardrailIdentifier"),
    ):
        if value := _header(headers, name):
            found[setting] = {key: value[:200]}
    return found


def reply_fields_in(headers: Mapping[str, Any]) -> Fields:
    """The counts are named as in the last event of a stream."""
    counts = {key: parse_json(_header(headers, name) or "0") for name, key in _COUNTS.items()}
    return settings_in(headers) | {METRICS: counts}


def add_extras(reply: Reply, body: Fields, request: Fields) -> None:
    """What decides the price besides the counts. The reply's word wins over the request's."""
    latency = fields(body.get("performanceConfig") or request.get("performanceConfig"))
    tier = text(fields(body.get("serviceTier") or request.get("serviceTier")).get("type"))
    reply.provider = "aws"
    reply.tier = tier or reply.tier
    # Another tier may cost less, so it must not be hidden by this dearer one.
    if latency.get("latency") == "optimized" and reply.tier in (
        None,
        "default",
        "standard",
        "priority",
    ):
        reply.tier = "latency-optimized"
    # The price goes by Bedrock's id for the model, not by its maker's. A router names it.
    reply.model = text(fields(fields(body.get("trace")).get("promptRouter")).get("invokedModelId"))
    if request.get("guardrailConfig") or "amazon-bedrock-guardrailAction" in body:
        reply.missing = "no rate is known for the call's Bedrock guardrail"
