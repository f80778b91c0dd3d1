"""The documented API."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response

from spanloom import Run, SettingError
from spanloom.stores import (
    Aggregate,
    CostQuery,
    CostReport,
    RunPage,
    RunQuery,
    SpanPage,
    encode_batch,
    next_page,
)
from spanloom_server._access import Admin, Reader, Writer
from spanloom_server._answers import answer, described
from spanloom_server._bodies import Body, events_in
from spanloom_server._filters import Filters, Runs, Spans, Text, aware, cursor_of
from spanloom_server._scope import Scope

router = APIRouter(prefix="/api")

By = Literal["model", "agent", "node", "tool", "project", "session"]
Seconds = Annotated[int | None, Query(ge=1, le=10**9)]
_Spellings = Annotated[
    list[Annotated[str, msgspec.Meta(min_length=1)]], msgspec.Meta(min_length=1, max_length=20)
]
_BATCH = {"content": {"application/x-ndjson": {"schema": {"type": "string"}}}}


def _page(query: Any, search: Callable[[Any], list[Any]]) -> tuple[list[Any], str | None]:
    found = search(msgspec.structs.replace(query, limit=query.limit + 1))
    shown = found[: query.limit]
    return shown, cursor_of(next_page(query, shown[-1])) if len(shown) < len(found) else None


def page_of(scope: Scope, query: RunQuery) -> RunPage:
    return RunPage(*_page(query, scope.search))


@router.post("/events", openapi_extra={"requestBody": _BATCH})
def send_events(scope: Writer, request: Request, body: Body) -> dict[str, int]:
    """Commit a batch of JSON Lines, plain or gzipped. Sending it again is harmless."""
    request.app.state.written_at = time.monotonic()
    scope.add(events := events_in(request, body))
    # Once OTLP has come in, it may hold copies of these calls.
    for receiver in getattr(request.app.state, "receivers", ()):
        for mark in receiver.copies_of(events):
            scope.add([mark])
    return {"stored": len(events)}


@router.put("/events", openapi_extra={"requestBody": _BATCH}, status_code=204)
def replace_events(
    scope: Admin, request: Request, body: Body, run: Annotated[list[str], Query()], format: int = 1
) -> None:
    """Replace all events of the named runs by those in the batch.

    `format` is the newest that the sender knows. Format 1 has no users or metadata.
    """
    scope.replace(run, events_in(request, body), knows_labels=format > 1)


@router.post("/delete")
def delete_runs(scope: Admin, body: Body) -> dict[str, int]:
    """Delete the runs whose ids the body lists, as a JSON array."""
    try:
        run_ids = msgspec.json.decode(body, type=list[str])
    except (msgspec.DecodeError, UnicodeError):
        raise HTTPException(400, "the body must be a JSON array of run ids") from None
    return {"deleted": scope.delete(run_ids)}


@router.post("/holding")
def find_holders(scope: Admin, body: Body) -> list[str]:
    """The runs that brought stored text with one of the texts that the body lists, as JSON.

    That includes text which they no longer show, and which replacing their events erases.
    """
    try:
        spellings = msgspec.json.decode(body, type=_Spellings)
    except (msgspec.DecodeError, UnicodeError):
        raise HTTPException(400, "the body must be a JSON array of 1 to 20 texts") from None
    return scope.holding(spellings)


@router.get("/runs", responses=described(RunPage))
def list_runs(scope: Reader, query: Runs) -> Response:
    """A page of runs without their spans, newest or largest first."""
    return answer(page_of(scope, query))


@router.get("/spans", responses=described(SpanPage))
def list_spans(scope: Reader, query: Spans) -> Response:
    """A page of spans without their content, from the runs that the filters choose."""
    return answer(SpanPage(*_page(query, scope.search_spans)))


@router.get("/costs", responses=described(CostReport))
def get_costs(
    scope: Reader,
    runs: Filters,
    by: Annotated[str, Query(max_length=2000, description="As in `spanloom cost`.")] = "model",
    tz: Annotated[str, Query(max_length=8000, description="Whose days count.")] = "UTC",
    limit: Annotated[int | None, Query(ge=0, le=10**9)] = None,
) -> Response:
    """The model calls of the matching runs, added up, with the most expensive row first."""
    try:
        return answer(scope.costs(CostQuery(runs=runs, by=by, zone=tz, limit=limit)))
    except SettingError as error:
        raise HTTPException(400, str(error)) from None


@router.get("/findings")
def get_findings(
    scope: Reader, run: Annotated[list[str], Query(max_length=100)]
) -> dict[str, list[str] | None]:
    """The kinds of findings in each of these runs, or null for one too large to inspect here."""
    return scope.finding_kinds(run)


@router.get("/runs/{run_id}", responses=described(Run))
def get_run(scope: Reader, run_id: str) -> Response:
    """A whole run."""
    return answer(scope.run(run_id))


@router.get("/runs/{run_id}/events", response_class=Response, responses={200: _BATCH})
def get_events(scope: Reader, run_id: str, content: bool = True) -> Response:
    """A run's events as a batch, which is empty if there is no such run."""
    return Response(encode_batch(scope.events(run_id, content)), media_type="application/x-ndjson")


@router.get("/aggregates", responses=described(list[Aggregate]))
def get_aggregates(
    scope: Reader,
    by: By,
    project: Text = None,
    since: datetime | None = None,
    until: datetime | None = None,
    seconds: Seconds = None,
) -> Response:
    """Counts, time, tokens and cost for each key, in periods of `seconds` if that is given."""
    return answer(
        scope.aggregate(by, project, since=aware(since), until=aware(until), seconds=seconds)
    )


@router.get("/health")
def health(request: Request) -> dict[str, str]:
    """200 while the store answers. Needs no key."""
    request.app.state.store.search(RunQuery(id_prefix="-", limit=1))
    return {"status": "ok"}
