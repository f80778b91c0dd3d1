"""The viewer's page, and the private routes that feed it."""

from datetime import UTC, datetime

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from spanloom import RunNotFoundError, render_html, viewer
from spanloom_server._access import Reader
from spanloom_server._bodies import answer, refusing_bad_values
from spanloom_server._filters import Runs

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
    return answer(viewer.story_view(scope.story(run_id), now=datetime.now(UTC)))


@router.get("/api/ui/stories/{run_id}/diff")
def diff(scope: Reader, run_id: str, against: str) -> Response:
    related = {run.id: run for each in (against, run_id) for run in scope.story(each)}
    old, new = sorted([related[against], related[run_id]], key=lambda run: run.started_at)
    return answer(viewer.diff_view(old, new, list(related.values())))


@router.get("/api/ui/stories/{run_id}/html")
def download(scope: Reader, run_id: str) -> HTMLResponse:
    html = render_html(scope.story(run_id))
    return HTMLResponse(
        html, headers={"Content-Disposition": f'attachment; filename="{run_id[:8]}.html"'}
    )
