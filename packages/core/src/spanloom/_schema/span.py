"""A span: one step of a run."""

from datetime import datetime
from typing import Annotated, Any, Self

from msgspec import Meta, Struct

# These limits are checked wherever events are read from outside.
SpanId = Annotated[str, Meta(pattern="^[0-9a-f]{16}$", max_length=16)]
Time = Annotated[datetime, Meta(tz=True)]
MOST_TOKENS = 10**12
"""Of one call. A sum has no limit, so the reader of events checks this one."""
_Count = Annotated[int, Meta(ge=0, extra_json_schema={"maximum": MOST_TOKENS})]
_Amount = Annotated[float, Meta(ge=0, le=10**12)]


class Usage(Struct, frozen=True):
    """Tokens as the provider counted them.

    The input includes cache reads and writes, and the output includes reasoning.
    """

    input_tokens: _Count = 0
    output_tokens: _Count = 0
    cache_read_tokens: _Count = 0
    cache_write_tokens: _Count = 0
    reasoning_tokens: _Count = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


class BillingPass(Struct, frozen=True, omit_defaults=True):
    """A part of a call that is priced by itself, such as a compaction or an advisor's turn."""

    kind: str
    usage: Usage
    model: str | None = None
    """None for the call's own."""
    units: dict[str, int] = {}


class Billing(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What decides the price of a call, besides its model and tokens."""

    provider: str | None = None
    requested_model: str | None = None
    service_tier: str | None = None
    units: dict[str, int] = {}
    """Other counts, such as `web_searches`. One without a known rate makes a lower bound."""
    reported_usd: float | None = None
    """The cost that a gateway stated in its reply."""
    free: str | None = None
    """Why nothing was billed, such as `cache hit` or `refused`."""
    missing: str | None = None
    """What the client did not report, and how to get it."""
    host: str | None = None
    """The server that was called. It decides whose prices apply."""
    region: str | None = None
    """Where the reply says that the call was kept, if that costs more."""
    passes: tuple[BillingPass, ...] = ()
    """The call's usage and units include these."""
    on_wire: bool | None = None
    """Whether the figures are from the reply to this span's own request. None if not noted."""
    is_unnamed: bool = False
    """Whether the span's name stands in for a model's, on a span that has others within it."""
    fees_usd: dict[str, float | None] = {}
    """Filled in by pricing: the part of the cost that went to each hosted tool, by its unit."""
    cache_saving_usd: float | None = None
    """Filled in by pricing, for a long prompt: what reading all of it from the cache would save."""


class Error(Struct, frozen=True):
    """What went wrong."""

    type: str
    message: str = ""
    traceback: str | None = None


class Span(Struct, kw_only=True):
    """One step of a run. Kinds and statuses are strings, since new ones may be added."""

    id: SpanId
    parent_id: SpanId | None = None
    kind: str
    name: str
    status: str = "running"
    actor: str = "framework"
    started_at: Time
    duration_ms: _Amount | None = None
    input: Any = None
    output: Any = None
    error: Error | None = None
    attrs: dict[str, Any] = {}
    model: str | None = None
    usage: Usage | None = None
    billing: Billing | None = None
    cost_usd: _Amount | None = None
    price_source: str | None = None
    cost_note: str | None = None
    """Why the cost is unknown, or only a lower bound."""
