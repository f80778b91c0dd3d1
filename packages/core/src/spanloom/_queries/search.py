"""Find runs, spans and sessions across a store."""

import functools
import heapq
import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from spanloom._queries.lookup import Source, opened
from spanloom._runs.days import read_moment
from spanloom._runs.dialogue import as_text
from spanloom._runs.order import after, place_before, run_place, span_place, unpaged
from spanloom._runs.run_info import tags_in
from spanloom._runs.scores import score_filter
from spanloom._schema.errors import RunNotFoundError, SettingError
from spanloom._schema.queries import SORTS, RunQuery, SpanQuery, SpanSummary
from spanloom._schema.run import FAILED, RunSummary
from spanloom._schema.scores import AWAITED
from spanloom._schema.sinks import QueryStore, Store
from spanloom._stores.queries import queryable

STATUSES = ("running", "ok", "error", "blocked", "paused", "cancelled", "lost", AWAITED)
RUN_STATUSES = (*STATUSES, FAILED)
_PAGE = 5000


def _check_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise SettingError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def _check_order(query: RunQuery | SpanQuery) -> None:
    _check_choice("status", query.status, RUN_STATUSES if isinstance(query, RunQuery) else STATUSES)
    _check_choice("sort", query.sort or "", SORTS)
    if query.limit is not None and (not isinstance(query.limit, int) or query.limit < 0):
        raise SettingError(f"limit must be a whole number, 0 or more, not {query.limit!r}")
    for name in query.__struct_fields__:
        try:
            "".join(_texts(getattr(query, name))).encode()
        except UnicodeError:
            raise SettingError(f"the {name} to look for is not valid UTF-8") from None


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple):
        yield from (text for item in value for text in _texts(item))


def check_query(query: RunQuery) -> RunQuery:
    """Return the query, or raise SettingError for a value that no store can take."""
    _check_order(query)
    if query.since and query.until and query.until <= query.since:
        raise SettingError(
            "the period must end after it begins: give an until that is later than since. "
            "A date alone means 00:00, so one day ends with the next day's date"
        )
    cost = query.min_cost
    if cost is not None and not (isinstance(cost, int | float) and math.isfinite(cost)):
        raise SettingError(f"the least cost must be a number of dollars, such as 0.05, not {cost}")
    return query


def check_span_query(query: SpanQuery) -> SpanQuery:
    _check_order(query)
    check_query(query.runs)
    return query


def next_page(query: Any, last: Any) -> Any:
    """Make the `RunQuery` or `SpanQuery` for the page that follows the run or span `last`."""
    if isinstance(query, RunQuery):
        return after(query, last)
    return structs.replace(query, before=span_place(last, query.sort))


def each_found(store: Store, query: RunQuery | SpanQuery) -> Iterator[Any]:
    """Yield the matching runs or spans, of which only a page is in memory."""
    if isinstance(query, RunQuery):
        return found_runs(store, query, datetime.now(UTC))
    return _paged(store, query)


def found_runs(store: Store, query: RunQuery, now: datetime) -> Iterator[RunSummary]:
    """Yield the matching runs. By duration, one that is running stands at its time so far."""
    if query.sort != "duration" or query.status not in (None, "running"):
        return _paged(store, query)
    # A store puts these last, since an order that changes by itself cannot be paged through.
    running = list(_paged(store, structs.replace(unpaged(query), status="running")))
    running_ids = {run.id for run in running}
    widened = structs.replace(query, limit=query.limit and query.limit + len(running))
    others = (run for run in _paged(store, widened) if run.id not in running_ids)
    place = functools.partial(run_place, sort=query.sort, now=now)
    before = place_before(query)
    due = [run for run in running if before is None or place(run) < before]
    merged = heapq.merge(sorted(due, key=place, reverse=True), others, key=place, reverse=True)
    return itertools.islice(merged, query.limit and min(query.limit, sys.maxsize))


def _paged(store: Store, query: RunQuery | SpanQuery) -> Iterator[Any]:
    asked = queryable(store)
    search: Any = asked.search if isinstance(query, RunQuery) else asked.search_spans
    if (query.limit or 0) > sys.maxsize:
        query = structs.replace(query, limit=None)
    # A store that is read run by run would be read again for each page.
    if query.limit is not None or not isinstance(store, QueryStore):
        yield from search(query)
        return
    query = structs.replace(query, limit=_PAGE)
    while True:
        page = search(query)
        yield from page
        if len(page) < _PAGE:
            return
        query = next_page(query, page[-1])


def _moment(value: datetime | str | None, name: str) -> datetime | None:
    if isinstance(value, str):
        return read_moment(value, name)
    if value is not None and not isinstance(value, datetime):
        raise SettingError(f'{name} must be a datetime, or text such as "7d", not {value!r}')
    return value and value.astimezone()


def _as_list(given: Any) -> list[Any]:
    """Take none, one or several values."""
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if is_several else [given]


def run_query(
    *,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    user_id: object = None,
    tags: Any = None,
    metadata: Mapping[str, Any] | None = None,
    score: str | Iterable[str] | None = None,
    **rest: Any,
) -> RunQuery:
    """Make a query from filters as `search_runs` takes them, or raise SettingError."""
    if not isinstance(metadata, Mapping | None):
        raise SettingError(f"metadata must map keys to values, not {metadata!r}")
    listed = tags if isinstance(tags, dict) else _as_list(tags)
    try:
        pairs = tuple((str(key), as_text(value)) for key, value in (metadata or {}).items())
        wanted = tuple(tags_in(listed))
    except TypeError as error:
        raise SettingError(f"tags and metadata must be plain values: {error}") from None
    query = RunQuery(
        since=_moment(since, "since"),
        until=_moment(until, "until"),
        user_id=None if user_id is None else str(user_id),
        tags=wanted,
        metadata=pairs,
        scores=tuple(map(score_filter, _as_list(score))),
        **rest,
    )
    return check_query(query)


def search_runs(
    project: str | None = None,
    limit: int | None = 100,
    *,
    status: str | None = None,
    session_id: str | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    text: str | None = None,
    uri: Source = None,
    user_id: str | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    model: str | None = None,
    tool: str | None = None,
    min_cost: float | None = None,
    score: str | Iterable[str] | None = None,
    sort: str = "started",
    release: str | None = None,
) -> list[RunSummary]:
    """Find the runs that match every filter given, from all projects by default, without spans.

    `since` and `until` are datetimes, ages such as "7d", or dates such as "2026-01-31". The status
    "failed" stands for both error and lost. `score` is a filter such as "accuracy<0.5", or several.
    `sort` is started, cost, duration or tokens. The newest or largest comes first.
    """
    query = run_query(
        since=since,
        until=until,
        user_id=user_id,
        tags=tags,
        metadata=metadata,
        score=score,
        project=project,
        limit=limit,
        status=status,
        session_id=session_id,
        text=text,
        model=model,
        tool=tool,
        min_cost=min_cost,
        release=release,
        sort=sort,
    )
    with opened(uri) as store:
        if sort == "duration":
            return list(each_found(store, query))
        return queryable(store).search(query)


def search_spans(
    project: str | None = None,
    limit: int | None = 100,
    *,
    kind: str | None = None,
    name: str | None = None,
    status: str | None = None,
    model: str | None = None,
    sort: str = "started",
    run_status: str | None = None,
    session_id: str | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    text: str | None = None,
    user_id: str | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    tool: str | None = None,
    min_cost: float | None = None,
    score: str | Iterable[str] | None = None,
    release: str | None = None,
    uri: Source = None,
) -> list[SpanSummary]:
    """Find spans across runs, without their content.

    `kind`, `name`, `status`, `model` and `sort` are the span's. The other filters choose the runs.
    """
    runs = run_query(
        since=since,
        until=until,
        user_id=user_id,
        tags=tags,
        metadata=metadata,
        score=score,
        project=project,
        status=run_status,
        session_id=session_id,
        text=text,
        tool=tool,
        min_cost=min_cost,
        release=release,
    )
    query = SpanQuery(
        runs=runs, kind=kind, name=name, status=status, model=model, sort=sort, limit=limit
    )
    with opened(uri) as store:
        return queryable(store).search_spans(check_span_query(query))


def session_runs(store: Store, session_id: str, project: str | None = None) -> list[RunSummary]:
    """Find a session's runs, oldest first. An id that two projects use needs `project`."""
    found = list(each_found(store, check_query(RunQuery(session_id=session_id, project=project))))
    if not found:
        where = "" if project is None else f" in the project {project}"
        raise RunNotFoundError(
            f"there is no session {session_id}{where}; `spanloom cost --by session` lists them"
        )
    projects = sorted({run.project for run in found})
    if len(projects) > 1:
        raise SettingError(
            f"the projects {', '.join(projects)} each have a session {session_id}; "
            "choose one with --project"
        )
    return found[::-1]
