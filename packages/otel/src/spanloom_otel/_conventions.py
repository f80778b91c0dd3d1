"""The names that sending and receiving share. The GenAI conventions are still in development."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from spanloom import Billing, Error, Usage

ACTOR = "otel"
"""The actor of what another tracer recorded."""

PROJECT = "spanloom.project"
RECORDED_IN = "spanloom.recorded_in"
"""On Claude Code's resource: the fingerprints of the stores that spanloom-claude-agent writes."""
OWN_SPAN = "spanloom.span"
OWN_MARK = "spanloom.mark"
MARKED_RUN = "spanloom.run_id"
MARKED_SPAN = "spanloom.span_id"
"""These two are on a span that only carries a mark, whose own span could not."""
OWN_ATTRS = "spanloom.attrs."
JSON = "application/json"
PROTOBUF = "application/x-protobuf"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# The conventions' name for a provider, then the name that the prices know, then others in use.
_PROVIDERS = (
    ("aws.bedrock", "aws", "bedrock", "bedrock_converse", "amazon_bedrock", "amazon"),
    ("azure.ai.openai", "azure", "az.ai.openai", "azure_openai"),
    ("azure.ai.inference", "azure_ai", "az.ai.inference"),
    ("gcp.gemini", "gemini", "google_genai", "google-gla"),
    ("gcp.vertex_ai", "vertex_ai", "vertexai", "google_vertexai", "google-vertex"),
    ("gcp.gen_ai", "google"),
    ("ibm.watsonx.ai", "watsonx", "ibm"),
    ("mistral_ai", "mistral", "mistralai"),
    ("x_ai", "x-ai", "xai"),
)
THEIR_PROVIDER = {name: names[0] for names in _PROVIDERS for name in names}
OUR_PROVIDER = {name: names[1] for names in _PROVIDERS for name in names}


class OwnSpan(Struct, omit_defaults=True):
    """What the conventions cannot hold of one of our spans. With it, the span reads back whole."""

    name: str
    actor: str
    encoded: list[str] = []
    """The keys of `attrs` whose values are written as JSON."""
    error: Error | None = None
    model: str | None = None
    usage: Usage | None = None
    billing: Billing | None = None
    price_source: str | None = None
    cost_note: str | None = None
    run: Any = None
    cost_usd: float | None = None
    """What the span stated, if other spans hold some of it."""


class OwnMark(Struct, omit_defaults=True):
    """What a span event cannot hold of one of our marks."""

    id: str
    actor: str
    encoded: list[str] = []
    has_span: bool = True


def derived_id(span_id: str, key: object) -> str:
    """Make an id for something within a span. It is the same when the span is sent again."""
    return hashlib.sha256(f"{span_id} {key}".encode()).hexdigest()[:16]


def to_nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND * 1000


def to_time(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(0, 0, nanoseconds // 1000)


def is_conversation(value: Any) -> bool:
    """Tell whether this is a list of messages, in the shape that the conventions and we share."""
    if type(value) is not list or not value:
        return False
    return all(
        isinstance(each, dict) and "role" in each and type(each.get("parts")) is list
        for each in value
    )
