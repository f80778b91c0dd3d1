"""The documented API."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response

from spanloom import Run, RunSummary
from spanloom.stores import (
    Aggregate,
    BudgetReport,
    BudgetStatus,
    CostQuery,
    CostReport,
    Grouping,
    Patch,
    RunPage,
    RunQuery,
    SpanPage,
    Tallied,
    cursor_of,
    encode_batch,
    encode_snapshot,
    next_page,
    score_event,
)
from spanloom_server._access import Admin, Reader, Writer
from spanloom_server._bodies import (
    Body,
    answer,
    events_in,
    inflated,
    parsed,
    refusing,
    refusing_bad_values,
)
from spanloom_server._filters import Filters, Runs, Spans, Text, period

router = APIRouter(prefix="/api")

By = Literal["model", "agent", "node", "tool", "project", "session"]
Seconds = Annotated[int | None, Query(ge=1, le=10**9)]
_Spellings = Annotated[
    list[Annotated[str, msgspec.Meta(min_length=1)]], msgspec.Meta(min_length=1, max_length=20)
]
_BATCH = {"content": {"application/x-ndjson": {"schema": {"type": "string"}}}}
_RunKeys = list[tuple[str, str]]
_RUN_KEYS = "a JSON array of pairs: a project and a run id"
_LARGEST_SCORE_BYTES = 100_000
_Groupings = Annotated[list[Grouping], msgspec.Meta(max_length=20)]
_LARGEST_GROUPINGS_BYTES = 50_000
_Reports = Annotated[list[BudgetReport], msgspec.Meta(max_length=200)]

_ANSWERS = (
    Run,
    RunPage,
    SpanPage,
    CostReport,
    Tallied,
    list[Aggregate],
    list[RunSummary],
    list[BudgetStatus],
)
_SCHEMAS, COMPONENTS = msgspec.json.schema_components(
    _ANSWERS, ref_template="#/components/schemas/{name}"
)


class NewScore(msgspec.Struct, forbid_unknown_fields=True):
    run_id: str
    name: str
    value: bool | int | float | str
    comment: str | None = None
    span_id: str | None = None


_SCORE_SCHEMA = msgspec.json.schema(NewScore)["$defs"]["NewScore"]
_SCORE = {"required": True, "content": {"application/json": {"schema": _SCORE_SCHEMA}}}


class _User(msgspec.Struct, forbid_unknown_fields=True):
    user_id: Annotated[str, msgspec.Meta(min_length=1)]
    project: str | None = None


class _Swap(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    old: str | None
    new: Annotated[str, msgspec.Meta(max_length=100_000)] | None


class _Match(msgspec.Struct, forbid_unknown_fields=True):
    text: Annotated[str, msgspec.Meta(min_length=1)]
    project: str | None = None


def _described(cls: Any) -> dict[int | str, dict[str, Any]]:
    """Describe an answer for OpenAPI. FastAPI cannot do that for msgspec's structs."""
    return {200: {"content": {"application/json": {"schema": _SCHEMAS[_ANSWERS.index(cls)]}}}}


def _page(query: Any, search: Callable[[Any], list[Any]]) -> tuple[list[Any], str | None]:
    """Search for one page of runs or spans, and give the cursor of the next if there is one."""
    found = search(msgspec.structs.replace(query, limit=query.limit + 1))
    shown = found[: query.limit]
    if len(shown) == len(found):
        return shown, None
    return shown, cursor_of(next_page(query, shown[-1]))


@router.post("/events", openapi_extra={"requestBody": _BATCH})
def send_events(scope: Writer, request: Request, body: Body) -> dict[str, int | str]:
    """Commit a batch of JSON Lines, plain or gzipped. Sending it again is harmless.

    Events of erased runs and users are dropped, though they count as `stored`. With a key, the
    answer names its `project`. If scores were left out because their run is another project's, it
    counts them in `foreign_scores`.
    """
    request.app.state.written_at = time.monotonic()
    events = events_in(request, body)
    scope.add(events)
    receipt: dict[str, int | str] = {"stored": len(events)}
    if scope.key:
        receipt["project"] = scope.key.project
    foreign_scores = scope.count_foreign_scores(events)
    if foreign_scores:
        receipt["foreign_scores"] = foreign_scores
    return receipt


@router.post("/scores", openapi_extra={"requestBody": _SCORE})
def add_score(scope: Writer, body: Body) -> dict[str, int]:
    """Commit a score on a run or a span. If the run has not arrived yet, the score waits for it."""
    if len(body) > _LARGEST_SCORE_BYTES:
        raise HTTPException(413, f"a score is over {_LARGEST_SCORE_BYTES:,} bytes")
    try:
        given = msgspec.json.decode(body.decode("utf-8-sig"), type=NewScore)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise HTTPException(400, f"the body is not a score in JSON: {error}") from None
    with refusing_bad_values():
        event = score_event(given.run_id, given.name, given.value, given.comment, given.span_id)
    scope.add_score(event)
    return {"stored": 1}


@router.patch("/events", openapi_extra={"requestBody": _BATCH})
def patch_events(scope: Admin, request: Request, body: Body) -> dict[str, list[str]]:
    """Replace some events of some runs, and leave all others as they are.

    The first line has, for each run's id, its snapshot's fingerprints of the events to take out.
    A batch of the events to put in follows. A run in which one of the former has been edited since
    stays as it is, and is listed in `conflicts`.
    """
    with refusing():
        patch = Patch.decode(inflated(request, body))
    scope.patch(patch)
    return {"conflicts": sorted(patch.conflicts)}


@router.post("/delete")
def delete_runs(scope: Admin, body: Body) -> dict[str, int | bool]:
    """Delete the runs whose ids the body lists, as a JSON array.

    `remembered` says whether the store drops what arrives for them later.
    """
    deleted = scope.delete(parsed(body, list[str], "a JSON array of run ids"))
    return {"deleted": deleted, "remembered": scope.remembers_erasures}


@router.post("/delete-user")
def delete_user(scope: Admin, body: Body) -> Response:
    """Delete the `runs` of the `user_id` that the body's JSON names, in one `project` or in all.

    `remembered` says whether the store drops those of the user's earlier runs that arrive later.
    """
    user = parsed(body, _User, "a JSON object with a user_id, and maybe a project")
    runs = scope.delete_user(user.user_id, user.project)
    return answer({"runs": runs, "remembered": scope.remembers_erasures})


@router.post("/erased")
def find_erased(scope: Admin, body: Body) -> dict[str, bool]:
    """Which of the body's pairs of project and run id are erased, and whether with their user."""
    return scope.erased(parsed(body, _RunKeys, _RUN_KEYS))


@router.post("/restore", status_code=204)
def restore_runs(scope: Admin, body: Body) -> None:
    """Take events again for the body's pairs of project and run id, unless their user is erased."""
    scope.restore(parsed(body, _RunKeys, _RUN_KEYS))


@router.post("/holding")
def find_holders(scope: Admin, body: Body) -> list[str]:
    """The runs that brought stored text with one of the texts that the body lists, as JSON.

    That includes text which they no longer show, and which replacing their events erases.
    """
    return scope.holding(parsed(body, _Spellings, "a JSON array of 1 to 20 texts"))


@router.get("/values")
def get_values(scope: Reader, prefix: str = "") -> dict[str, str]:
    """The shared values whose names begin with `prefix`. Each project's keys have their own."""
    return scope.shared_values(prefix)


@router.post("/values")
def swap_value(scope: Admin, body: Body) -> dict[str, bool]:
    """Set the shared value `name` to `new`, if it is still `old`. Null is no value."""
    swap = parsed(body, _Swap, "a JSON object with a short name, and the texts old and new")
    return {"swapped": scope.swap_value(swap.name, swap.old, swap.new)}


@router.post("/budgets")
def spend(scope: Writer, body: Body) -> Response:
    """Take a process's reports on shared budgets, and grant the calls that fit.

    Sending them again is harmless. This takes a key or the token, also from this machine.
    """
    return answer(scope.spend(parsed(body, _Reports, "a JSON array of at most 200 reports")))


@router.get("/budgets", responses=_described(list[BudgetStatus]))
def list_budgets(scope: Reader, project: Text = None) -> Response:
    """The shared budgets in their current periods, those nearest their limit first."""
    return answer(scope.budgets(project))


@router.post("/scrub-budgets", status_code=204)
def scrub_budgets(scope: Admin, body: Body) -> None:
    """Take the `text` that the body's JSON names out of the keys, in one `project` or in all."""
    match = parsed(body, _Match, "a JSON object with a text, and maybe a project")
    scope.scrub_budgets(match.text, match.project)


@router.get("/runs", responses=_described(RunPage))
def list_runs(scope: Reader, query: Runs) -> Response:
    """A page of runs without their spans, newest or largest first."""
    return answer(RunPage(*_page(query, scope.search)))


@router.get("/spans", responses=_described(SpanPage))
def list_spans(scope: Reader, query: Spans) -> Response:
    """A page of spans without their content, from the runs that the filters choose."""
    return answer(SpanPage(*_page(query, scope.search_spans)))


@router.get("/costs", responses=_described(CostReport))
def get_costs(
    scope: Reader,
    runs: Filters,
    by: Annotated[
        list[str] | None, Query(max_length=2, description="As in `spanloom cost`: once or twice.")
    ] = None,
    tz: Annotated[str, Query(max_length=8000, description="Whose days count.")] = "UTC",
    limit: Annotated[int | None, Query(ge=0, le=10**9)] = None,
) -> Response:
    """The model calls of the matching runs, added up, with the most expensive row first."""
    first, *more = by or ["model"]
    query = CostQuery(runs=runs, by=first, then_by=more[0] if more else None, zone=tz, limit=limit)
    with refusing_bad_values():
        return answer(scope.costs(query))


@router.post("/sums", responses=_described(Tallied))
def get_sums(scope: Reader, runs: Filters, body: Body, timed: bool = False) -> Response:
    """The matching runs, added up for each `Grouping` that the body lists as JSON.

    `/costs` and `/aggregates` are views of this. `timed` adds p50 and p95 of the runs' durations.
    """
    if len(body) > _LARGEST_GROUPINGS_BYTES:
        raise HTTPException(413, f"the groupings are over {_LARGEST_GROUPINGS_BYTES:,} bytes")
    with refusing_bad_values():
        groupings = parsed(body, _Groupings, "a JSON array of at most 20 valid groupings")
        return answer(scope.tally(runs, groupings, timed))


@router.get("/findings")
def get_findings(
    scope: Reader, run: Annotated[list[str], Query(max_length=100)]
) -> dict[str, list[str] | None]:
    """The kinds of findings in each of these runs, or null for one too large to inspect here."""
    return scope.finding_kinds(run)


@router.get("/runs/{run_id}", responses=_described(Run))
def get_run(scope: Reader, run_id: str) -> Response:
    """A whole run."""
    return answer(scope.run(run_id))


@router.get("/runs/{run_id}/story", responses=_described(list[RunSummary]))
def get_story(scope: Reader, run_id: str) -> Response:
    """A run, the paused runs that led to it and those that resumed it, without their spans."""
    return answer(scope.story_summaries(run_id))


@router.get("/runs/{run_id}/events", response_class=Response, responses={200: _BATCH})
def get_events(scope: Reader, run_id: str, content: bool = True) -> Response:
    """A run's events as a batch, which is empty if there is no such run."""
    return Response(encode_batch(scope.events(run_id, content)), media_type="application/x-ndjson")


@router.get("/runs/{run_id}/snapshot", response_class=Response, responses={200: _BATCH})
def get_snapshot(scope: Admin, run_id: str) -> Response:
    """A line with a fingerprint for each of a run's events, and then the events as a batch."""
    events = scope.events(run_id, content=True)
    return Response(encode_snapshot(events), media_type="application/x-ndjson")


@router.get("/aggregates", responses=_described(list[Aggregate]))
def get_aggregates(
    scope: Reader,
    by: By,
    project: Text = None,
    since: datetime | None = None,
    until: datetime | None = None,
    seconds: Seconds = None,
) -> Response:
    """Counts, time, tokens and cost for each key, in periods of `seconds` if that is given."""
    since, until = period(since, until)
    return answer(scope.aggregate(by, project, since=since, until=until, seconds=seconds))


@router.get("/health")
def health(request: Request) -> dict[str, str]:
    """200 while the store answers. Needs no key."""
    request.app.state.store.search(RunQuery(id_prefix="-", limit=1))
    return {"status": "ok"}
