"""Questions across runs, and their answers."""

from datetime import datetime

from msgspec import Struct

from spanloom._schema.run import RunSummary
from spanloom._schema.span import Error, Usage

SORTS = ("started", "cost", "duration", "tokens")
GROUPINGS = (
    "node",
    "agent",
    "model",
    "provider",
    "tool",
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

ScoreFilter = tuple[str, str, float | str]
"""A name, one of < <= = >= >, and a number or, after =, a label."""


class RunQuery(Struct, frozen=True, kw_only=True):
    """Which runs to find. A field left as None matches every run."""

    id_prefix: str | None = None
    project: str | None = None
    session_id: str | None = None
    status: str | None = None
    """A run's status, or `failed` for both error and lost."""
    since: datetime | None = None
    until: datetime | None = None
    text: str | None = None
    """Stands anywhere in the run, case and accents aside. Every run must be read to tell."""
    words: str | None = None
    """Each of these begins a word of the run. Those in quotes, or without a space, are a phrase."""
    before: tuple[datetime, str] | None = None
    """The start and id of the last run on the previous page."""
    limit: int | None = None
    # Only a `QueryStore` is given the rest.
    user_id: str | None = None
    tags: tuple[str, ...] = ()
    """The run has each of these."""
    metadata: tuple[tuple[str, str], ...] = ()
    """The run has each of these keys and values. A value that is no text is written as JSON."""
    model: str | None = None
    tool: str | None = None
    min_cost: float | None = None
    labels: tuple[tuple[str, str], ...] = ()
    """The run has each of these labels of its `Digest`, such as ("finding", "loop")."""
    sort: str = "started"
    """Or cost, duration or tokens. The largest comes first, and an unknown one last."""
    before_value: float = 0
    """What the last run on the previous page was sorted by, if not its start; -1 if unknown."""
    scores: tuple[ScoreFilter, ...] = ()
    """The run has a score that passes each. Of one name on one span, the latest counts."""
    release: str | None = None
    """Any store but a `SumStore` is given this, and the status `failed`, among `labels`."""
    content_removed: bool | None = None


class RunPage(Struct, frozen=True):
    """One page of runs from the HTTP API."""

    runs: list[RunSummary]
    next: str | None
    """Pass this as `before` to get the next page."""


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


class Aggregate(Struct, frozen=True):
    """Sums for one key, over the runs that started in one period."""

    key: str | None
    period: datetime | None
    last_at: datetime
    count: int
    """Of runs for a project or session, and otherwise of spans of that kind."""
    errors: int
    ended: int
    duration_ms: float
    """The sum over those that have ended."""
    calls: int
    unpriced: int
    """The calls whose cost is unknown, or only a lower bound. Each damaged run adds one."""
    input_tokens: int
    output_tokens: int
    known_usd: float


class SessionAggregate(Aggregate, frozen=True):
    """The sums of a session, which belongs to its project."""

    project: str | None = None
