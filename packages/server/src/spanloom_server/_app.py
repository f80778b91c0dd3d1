"""Put the server together. All its data is in the store, so any number can share one."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spanloom import Store, StoreError, get_tracking_uri
from spanloom.adapter import extensions
from spanloom.stores import SharedStore, SqlStore, open_store
from spanloom_server import _api, _keys, _pages, _traces
from spanloom_server._access import check_site
from spanloom_server._bodies import logger, store_failure
from spanloom_server._jobs import StartedJob, start_jobs

_HEADERS = {
    "Cache-Control": "no-store",
    # Without it, an app on release 0.2 would warn that its users and metadata are dropped.
    "Spanloom-Format": "2",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_RESTART_SECONDS = 1.0


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        described = super().openapi()
        described["components"]["schemas"] |= _api.COMPONENTS
        return described


def create_app(
    store: Store | str | os.PathLike[str] | None = None, *, auth: bool | None = None, **options: Any
) -> FastAPI:
    """Make the server as an ASGI app, over a store or URI; by default, the tracking URI's.

    By default it takes new runs from this machine, and all else needs an API key.
    With `auth=True` every request needs a key, and may come from anywhere.
    With `auth=False` none does, and only requests addressed to localhost are answered.
    `options` are those that plug-ins add to `spanloom ui`, such as `rules`.
    """
    # This imports protobuf. On a worker thread, the app around us could meet it half loaded.
    extensions("otlp")
    with contextlib.ExitStack() as stack:
        opened = stack.enter_context(open_store(store))
        jobs = start_jobs(opened, options)
        resources = stack.pop_all()

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with resources:
            task = asyncio.create_task(_supervise("indexing", _keep_indexes, app))
            rounds = [asyncio.create_task(_repeat(job, app)) for job in jobs]
            yield
            for each in task, *rounds:
                each.cancel()
            await asyncio.gather(*rounds, return_exceptions=True)

    # FastAPI's own documentation pages load their scripts from another site.
    app = _App(
        title="Spanloom",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        dependencies=[Depends(check_site)],
        exception_handlers={StoreError: _store_failed},
    )
    app.state.store = _keys.keeper(opened) if auth else opened
    location = get_tracking_uri() if store is None else store
    app.state.uris = [location] if isinstance(location, str | os.PathLike) else []
    app.state.auth = auth
    app.state.token = None
    app.state.address = None
    app.state.written_at = 0.0
    app.include_router(_api.router)
    app.include_router(_pages.router)
    app.include_router(_traces.router)
    app.add_middleware(GZipMiddleware, compresslevel=3)
    app.add_middleware(_with_headers)
    return app


async def _store_failed(request: Request, error: Exception) -> Response:
    refusal = store_failure(error)
    return JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def add_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, add_headers)

    return wrapped


async def _supervise(name: str, job: Callable[[FastAPI], Awaitable[None]], app: FastAPI) -> None:
    """Run a background job, and start it again whenever it fails.

    Each kind of failure is logged once, since it may come back every second.
    """
    logged: set[type[Exception]] = set()
    while True:
        try:
            await job(app)
            return
        except Exception as error:
            if type(error) not in logged:
                logged.add(type(error))
                logger.exception("spanloom: %s failed, and will be tried again", name)
        await asyncio.sleep(_RESTART_SECONDS)


async def _repeat(job: StartedJob, app: FastAPI) -> None:
    """Run a plug-in's job now, and again after each pause, whether or not it fails."""
    while True:
        try:
            await job.run(app.state.address)
        except StoreError as error:
            logger.warning("spanloom: %s failed, and will be tried again: %s", job.name, error)
        except Exception:
            logger.exception("spanloom: %s failed, and will be tried again", job.name)
        await asyncio.sleep(job.seconds)


async def _keep_indexes(app: FastAPI) -> None:
    """Fill the store's index, so that a search need not wait for it."""
    store = app.state.store
    if not isinstance(store, SharedStore):
        return
    while True:
        began = time.monotonic()
        has_more = False
        # The requests that meet an outage report it.
        with contextlib.suppress(StoreError):
            has_more = await asyncio.to_thread(store.catch_up)
        took = time.monotonic() - began
        if not has_more:
            await asyncio.sleep(1)
        elif isinstance(store, SqlStore) and time.monotonic() - app.state.written_at < 1:
            # Arriving runs come before their words, which are all that a SQL store has left.
            await asyncio.sleep(took * 9)
        else:
            await asyncio.sleep(took / 10)
