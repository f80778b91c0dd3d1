"""Questions across runs, and their answers."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol, runtime_checkable

from msgspec import Struct

from spanloom._schema.sinks import Aggregate, RunQuery, Store
from spanloom._schema.span import Error, Usage

SORTS = ("started", "cost", "duration", "tokens")
GROUPINGS = (
    "node",
    "agent",
    "model",
    "provider",
    "project",
    "release",
    "session",
    "day",
    "user",
    "tag",
)
METADATA = "meta."
"""Begins the grouping, and the label, of a metadata key."""
CostKey = str | tuple[str | None, str | None] | None


class SpanQuery(Struct, frozen=True, kw_only=True):
    """Which spans to find. A field left as None matches every span."""

    runs: RunQuery = RunQuery()
    """The runs to look in. Its order and limit are not used."""
    kind: str | None = None
    name: str | None = None
    status: str | None = None
    model: str | None = None
    sort: str = "started"
    before: tuple[float, int, str, str] | None = None
    """The last span of the previous page: its sort value, start in microseconds, run and id."""
    limit: int | None = None


class SpanSummary(Struct, kw_only=True):
    """A span without its content, and the run that it is in."""

    run_id: str
    project: str
    id: str
    parent_id: str | None
    kind: str
    name: str
    status: str
    started_at: datetime
    duration_ms: float | None
    model: str | None
    usage: Usage | None
    cost_usd: float | None
    cost_note: str | None
    error: Error | None
    """Without its traceback."""


class SpanPage(Struct, frozen=True):
    """One page of spans from the HTTP API."""

    spans: list[SpanSummary]
    next: str | None
    """Pass this as `before` to get the next page."""


class CostQuery(Struct, frozen=True, kw_only=True):
    """How to add up the model calls of some runs."""

    runs: RunQuery = RunQuery()
    """Its order and limit are not used."""
    by: str = "model"
    zone: str = "UTC"
    """Whose days count: a name such as Europe/Oslo, or an offset such as +05:30."""
    limit: int | None = None
    """Of rows, which come most expensive first. The total covers them all."""
    then_by: str | None = None
    """A second key. There is then a row for each pair."""


class CostRow(Struct, frozen=True):
    """The calls, tokens and cost of one key, such as a model or a user."""

    key: CostKey
    """A pair, if the query has two keys."""
    calls: int
    usage: Usage | None
    cost_usd: float | None
    cost_complete: bool
    cached_share: float | None
    """The part of the input that was read from the cache."""
    cost_share: float | None
    """The row's part of the priced total."""
    p50_ms: float | None
    p95_ms: float | None
    runs: int = 0
    cost_per_run: float | None = None
    tokens_per_call: float | None = None
    project: str | None = None
    """Of a session, since two projects may use one id."""
    failed_runs: int | None = None
    """Those of `runs` that ended in an error or were lost. None if the store does not tell."""
    scores: dict[str, float] | None = None
    """The mean of each score of those runs, with true as 1. None if the store does not tell."""


class CostReport(Struct, frozen=True):
    """The answer to a `CostQuery`: a row for each key, and their total."""

    rows: list[CostRow]
    total: CostRow
    """Of every matching run, without percentiles."""
    price_sources: list[str]
    damaged_runs: int
    """Those that lost something, so that calls may be missing."""


class SessionAggregate(Aggregate, frozen=True):
    """The sums of a session, which belongs to its project."""

    project: str | None = None


@runtime_checkable
class QueryStore(Store, Protocol):
    """A store that answers questions across runs itself. Any other is read run by run.

    Its `search` honours every field of the query.
    """

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        """The matching spans, largest or newest first."""

    def costs(self, query: CostQuery) -> CostReport: ...

    def holding(self, spellings: Sequence[str]) -> list[str]:
        """For `scrub`: the runs that brought JSON with one of these texts, in any case.

        What a run still shows may be left out, since `search` finds that.
        """
