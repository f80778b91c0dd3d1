"""The documented API."""

import time
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from spanloom import Run
from spanloom.stores import Aggregate, RunPage, RunQuery, encode_batch
from spanloom_server._access import Admin, Reader, Scope, Writer
from spanloom_server._answers import answer, described
from spanloom_server._bodies import Body, events_in

router = APIRouter(prefix="/api")

By = Literal["model", "agent", "node", "project", "session"]
Text = Annotated[str | None, Query(max_length=2000)]
Seconds = Annotated[int | None, Query(ge=1, le=10**9)]
_BATCH = {"content": {"application/x-ndjson": {"schema": {"type": "string"}}}}


def aware(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC)


def _query(
    project: Text = None,
    status: Text = None,
    session_id: Text = None,
    since: datetime | None = None,
    until: datetime | None = None,
    id_prefix: Text = None,
    words: Annotated[Text, Query(description="Each begins a word of the run. Quick.")] = None,
    text: Annotated[Text, Query(description="Stands anywhere in the run. Slow.")] = None,
    before: Annotated[Text, Query(description="The `next` of the previous page.")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> RunQuery:
    moment, _, run_id = (before or "").partition(",")
    try:
        start = aware(datetime.fromisoformat(moment)) if before else None
    except ValueError:
        raise HTTPException(400, "before must be the `next` of a page") from None
    return RunQuery(
        project=project,
        status=status,
        session_id=session_id,
        since=aware(since),
        until=aware(until),
        id_prefix=id_prefix,
        words=words,
        text=text,
        before=(start, run_id) if start else None,
        limit=limit,
    )


Filters = Annotated[RunQuery, Depends(_query)]


def page_of(scope: Scope, query: RunQuery) -> RunPage:
    found = scope.search(msgspec.structs.replace(query, limit=(query.limit or 0) + 1))
    runs = found[: query.limit]
    is_last = len(runs) == len(found)
    return RunPage(runs, None if is_last else RunPage.cursor(runs[-1].started_at, runs[-1].id))


@router.post("/events", openapi_extra={"requestBody": _BATCH})
def send_events(scope: Writer, request: Request, body: Body) -> dict[str, int]:
    """Commit a batch of JSON Lines, plain or gzipped. Sending it again is harmless."""
    request.app.state.written_at = time.monotonic()
    scope.add(events := events_in(request, body))
    return {"stored": len(events)}


@router.put("/events", openapi_extra={"requestBody": _BATCH}, status_code=204)
def replace_events(
    scope: Admin, request: Request, body: Body, run: Annotated[list[str], Query()]
) -> None:
    """Replace all events of the named runs by those in the batch."""
    scope.replace(run, events_in(request, body))


@router.post("/delete")
def delete_runs(scope: Admin, body: Body) -> dict[str, int]:
    """Delete the runs whose ids the body lists, as a JSON array."""
    try:
        run_ids = msgspec.json.decode(body, type=list[str])
    except (msgspec.DecodeError, UnicodeError):
        raise HTTPException(400, "the body must be a JSON array of run ids") from None
    return {"deleted": scope.delete(run_ids)}


@router.get("/runs", responses=described(RunPage))
def list_runs(scope: Reader, query: Filters) -> Response:
    """A page of runs without their spans, newest first."""
    return answer(page_of(scope, query))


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
