"""The order of runs and of spans, which is the same in every store: largest or newest first."""

import heapq
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from spanloom._schema.events import to_micros
from spanloom._schema.queries import SORTS, RunQuery, SpanQuery, SpanSummary
from spanloom._schema.run import RunSummary
from spanloom._schema.span import Span

T = TypeVar("T")
Measured = RunSummary | SpanSummary | Span

UNKNOWN = -1
"""The sort value of an unknown figure, which puts it last."""


def sort_values(item: Measured) -> tuple[float, float, int]:
    """Return what an item is sorted by: its cost, its duration and its tokens."""
    cost = UNKNOWN if item.cost_usd is None else item.cost_usd
    duration = UNKNOWN if item.duration_ms is None else item.duration_ms
    tokens = UNKNOWN
    if item.usage is not None:
        tokens = item.usage.input_tokens + item.usage.output_tokens
    return cost, duration, tokens


def sort_value(item: Measured, sort: str) -> float:
    """Return an item's value for one of `SORTS`. It is 0 for all items if sorted by start."""
    return (0, *sort_values(item))[SORTS.index(sort)]


def time_so_far(run: RunSummary, now: datetime | None) -> float | None:
    """Return a run's duration or, given `now`, the milliseconds for which it has been running."""
    if now and run.status == "running":
        return max((now - run.started_at) / timedelta(milliseconds=1), 0)
    return run.duration_ms


def run_place(run: RunSummary, sort: str, now: datetime | None = None) -> tuple[float, int, str]:
    """Return what a run is compared by. Its start and its id break ties."""
    ms = time_so_far(run, now) if sort == "duration" else None
    return sort_value(run, sort) if ms is None else ms, to_micros(run.started_at), run.id


def span_place(span: SpanSummary, sort: str) -> tuple[float, int, str, str]:
    """Return what a span is compared by. Its start and its ids break ties."""
    return sort_value(span, sort), to_micros(span.started_at), span.run_id, span.id


def place_before(query: RunQuery) -> tuple[float, int, str] | None:
    """Return the place of the last run on the previous page, or None for a first page."""
    if query.before is None:
        return None
    started_at, run_id = query.before
    return query.before_value, to_micros(started_at), run_id


def after(query: RunQuery, last: RunSummary, now: datetime | None = None) -> RunQuery:
    """Return the query for the page that follows `last`."""
    value, _, _ = run_place(last, query.sort, now)
    return structs.replace(query, before=(last.started_at, last.id), before_value=value)


def unpaged(query: RunQuery) -> RunQuery:
    """Return a query's filters, without its order, page and limit."""
    return structs.replace(query, sort="started", before=None, before_value=0, limit=None)


def first(items: Iterable[T], place: Callable[[T], Any], limit: int | None) -> list[T]:
    """Return the items with the largest places, largest first."""
    if limit is None:
        return sorted(items, key=place, reverse=True)
    return heapq.nlargest(limit, items, place)


def cursor_of(query: RunQuery | SpanQuery) -> str | None:
    """Write where a query's page begins, as the API's `before` takes it."""
    if query.before is None:
        return None
    if isinstance(query, SpanQuery):
        return msgspec.json.encode(query.before).decode()
    started_at, run_id = query.before
    cursor = f"{started_at.isoformat()},{run_id}"
    return f"{cursor},{query.before_value!r}" if query.before_value else cursor
