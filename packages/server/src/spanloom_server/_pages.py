"""The viewer's page, and the private routes that feed it."""

from datetime import UTC, datetime

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from spanloom import RunNotFoundError, RunSummary, render_html, viewer
from spanloom_server._access import Reader
from spanloom_server._bodies import answer, refusing_bad_values
from spanloom_server._filters import Runs
from spanloom_server._scope import Scope
from spanloom_server._updates import Known

router = APIRouter(include_in_schema=False)


@router.get("/")
def page() -> HTMLResponse:
    return HTMLResponse(viewer.served_page())


@router.get("/api/ui/key")
def key(scope: Reader) -> Response:
    """The role and project of the key that asks. Null for the token, and on an open server."""
    if scope.key is None:
        return answer(None)
    return answer({"role": scope.key.role, "project": scope.key.project})


@router.get("/api/ui/screens/{name}")
def screen(scope: Reader, name: str, query: Runs, request: Request) -> Response:
    try:
        with refusing_bad_values():
            return answer(scope.screen(name, query, request.query_params))
    except RunNotFoundError as error:
        raise HTTPException(404, str(error)) from None


@router.get("/api/ui/stories/{run_id}")
def story(scope: Reader, run_id: str) -> Response:
    return answer(_story_view(scope, scope.story_of(scope.named(run_id))))


@router.get("/api/ui/stories/{run_id}/update")
def story_update(scope: Reader, run_id: str, known: Known) -> Response:
    runs = scope.story_of(scope.named(run_id))
    return answer(known.update(runs, lambda: _story_view(scope, runs)))


def _story_view(scope: Scope, runs: list[RunSummary]) -> object:
    return viewer.story_view(scope.load(runs), now=datetime.now(UTC))


@router.get("/api/ui/stories/{run_id}/diff")
def diff_update(
    scope: Reader, run_id: str, against: str, known: Known, by_start: bool = False
) -> Response:
    """`against` is the old run. With `by_start`, whichever of the two began first is."""
    old = scope.named(against)
    new = scope.named(run_id)
    if by_start and new.started_at < old.started_at:
        old, new = new, old
    related = [*scope.story_of(old), *scope.story_of(new)]

    def view() -> object:
        runs = {run.id: run for run in scope.load(related)}
        if old.id not in runs or new.id not in runs:
            raise HTTPException(404, "there is no such run")
        return viewer.diff_view(runs[old.id], runs[new.id], list(runs.values()))

    return answer(known.update(related, view))


@router.get("/api/ui/stories/{run_id}/html")
def download(scope: Reader, run_id: str) -> HTMLResponse:
    run = scope.named(run_id)
    html = render_html(scope.load(scope.story_of(run)))
    return HTMLResponse(
        html, headers={"Content-Disposition": f'attachment; filename="{run.id[:8]}.html"'}
    )
